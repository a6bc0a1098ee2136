"""The loop of an Input that pulls: messages, dead letters and checkpoints go into one Kafka transaction."""

from typing import Any

from duto_runtime.kafka.decisions import Decisions
from duto_runtime.kafka.lost_checkpoints import require_first_start
from duto_runtime.kafka.starts import Start, record_start
from duto_runtime.kafka.writer import Writer, unsendable
from duto_runtime.loops.retry import Loop
from duto_runtime.process.node_copy import Copy
from duto_runtime.sdk.errors import Stuck
from duto_runtime.sdk.node import Input, Read


class InputLoop(Loop):
    def __init__(self, copy: Copy, kind: type[Input[Any]]) -> None:
        super().__init__(copy)
        self._kind = kind

    def attempt(self) -> None:
        copy = self.copy
        copy.take_slot()
        writer = copy.writer()
        record_start(copy.state, copy.slot, Start(oldest_unread=0, changes=copy.config.traits().changes))
        if not (checkpoints := copy.state.checkpoints()):
            decisions = Decisions(copy.spec, copy.state, copy.status.warn)
            require_first_start(copy.cluster, copy.spec, copy.state, decisions)
        with copy.opened(self._kind, checkpoints=checkpoints, reload=copy.spec.reload) as node:
            while not copy.stopping.is_set():
                copy.disk.require()
                read = node.read()
                if read.warning:
                    copy.status.warn(copy.redact(read.warning))
                if read.messages or read.checkpoints or read.rejected:
                    self._commit(writer, read)
                self.working()
                copy.status.meter.beat(read.wait)
                copy.stopping.wait(read.wait)

    def _commit(self, writer: Writer, read: Read) -> None:
        copy = self.copy
        refused = dict(unsendable(read.messages, copy.spec.targets))
        messages = [message for index, message in enumerate(read.messages) if index not in refused]
        refusals = [(read.messages[index], reason) for index, reason in refused.items()]
        rejected = [*read.rejected, *refusals]
        if rejected and copy.spec.on_error == "halt":
            raise Stuck(f"halted: {rejected[0][1]}. Fix the cause and then pause and resume the node")
        copy.disk.require(copy.disk.weigh(read.messages) + copy.disk.weigh(each for each, _ in read.rejected))
        with writer.transaction():
            writer.send(messages)
            writer.store(copy.spec.dead_letter_topic, copy.dead_letters(read.rejected))
            writer.store(copy.spec.dead_letter_topic, copy.dead_letters(refusals, has_origin=False))
            writer.store(copy.spec.state_topic, copy.state.records(read.checkpoints))
        copy.status.meter.count(0, len(messages), len(rejected))
