"""Runs an Input that pulls.

Each `Read` is committed before the next one is asked for. Its messages, dead letters and checkpoints go into one Kafka
transaction. After a failure that transaction is aborted, and a new instance of the node starts from the last committed
checkpoints, so nothing is lost or repeated.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from duto_i18n import tr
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
                if read.survey:
                    copy.status.surveyed(read.survey)
                wait, ahead = read.wait, read.ahead
                if read.messages or read.checkpoints or read.rejected:
                    written, rejected = self._send(writer, read)
                    del read  # The producer has its own copy, and `ahead` may need as much memory again.
                    _commit(writer, ahead)
                    copy.status.meter.count(0, written, rejected)
                self.mark_working()
                copy.status.meter.beat(wait)
                copy.stopping.wait(wait)

    def _send(self, writer: Writer, read: Read) -> tuple[int, int]:
        """Begins the transaction, and sends everything. Returns the numbers of messages and of dead letters."""
        copy = self.copy
        unsent = dict(unsendable(read.messages, copy.spec.targets))
        messages = [message for index, message in enumerate(read.messages) if index not in unsent]
        rejected_by_runtime = [(read.messages[index], reason) for index, reason in unsent.items()]
        rejected = [*read.rejected, *rejected_by_runtime]
        if rejected and copy.spec.on_error == "halt":
            _, reason = rejected[0]
            raise Stuck(tr("halted: {reason}. Fix the cause and then pause and resume the node", reason=reason))
        size = copy.disk.size_of(read.messages) + copy.disk.size_of(message for message, _ in read.rejected)
        copy.disk.require(size)
        writer.producer.begin_transaction()
        writer.send(messages)
        writer.store(copy.spec.dead_letter_topic, copy.dead_letters(read.rejected))
        writer.store(copy.spec.dead_letter_topic, copy.dead_letters(rejected_by_runtime, has_origin=False))
        writer.store(copy.spec.state_topic, copy.state.records(read.checkpoints))
        return len(messages), len(rejected)


def _commit(writer: Writer, ahead: Callable[[], None] | None) -> None:
    if ahead is None:
        writer.commit()
        return
    with ThreadPoolExecutor(1) as pool:
        committing = pool.submit(writer.commit)
        ahead()
        committing.result()
