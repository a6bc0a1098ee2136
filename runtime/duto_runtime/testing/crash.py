"""Runs a copy that kills itself at a chosen point: `python -m duto_runtime.testing.crash POINT ARGS…`.

| POINT | For | When |
|---|---|---|
| `written` | an Output | just after its first `write` |
| `delivered` | an Output | just before Kafka is first told of a delivery |
| `uncommitted`, `committed` | an Input or a Transform | just before or after its first messages' commit |
"""

import os
import signal
import sys
from collections.abc import Iterable, Sequence
from typing import Any
from unittest.mock import patch

from duto_runtime.__main__ import main
from duto_runtime.delivery.output import OutputHandler
from duto_runtime.kafka.reader import Reader
from duto_runtime.kafka.writer import Outgoing, Writer
from duto_runtime.loops.listener_producer import ListenerProducer
from duto_runtime.sdk.message import Batch, Message


def _die(*_: object) -> None:
    os.kill(os.getpid(), signal.SIGKILL)


def _patch_output(point: str) -> None:
    write = OutputHandler.handle

    def write_then_die(self: OutputHandler, batch: Batch) -> None:
        write(self, batch)
        if point == "written":
            _die()
        patch.object(Reader, "commit", _die).start()

    patch.object(OutputHandler, "handle", write_then_die).start()


def _patch_writer(point: str) -> None:
    send, commit, emit = Writer.send, Writer.commit, ListenerProducer.emit

    def die_at_commit(self: Writer) -> None:
        self.producer.flush()
        if point == "committed":
            commit(self)
        _die()

    def send_then_die(self: Writer, messages: Iterable[Outgoing], *more: Any) -> None:
        send(self, messages := list(messages), *more)
        if messages:
            patch.object(Writer, "commit", die_at_commit).start()

    async def emit_then_die(self: Any, messages: Sequence[Message], *_: object) -> None:
        if point == "committed":
            await emit(self, messages)
        _die()

    patch.object(Writer, "send", send_then_die).start()
    patch.object(ListenerProducer, "emit", emit_then_die).start()


if __name__ == "__main__":
    point = sys.argv.pop(1)
    (_patch_output if point in ("written", "delivered") else _patch_writer)(point)
    sys.exit(main())
