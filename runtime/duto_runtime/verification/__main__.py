"""Runs one Output's verification, as `protocol` describes."""

import duto_runtime.process.startup  # noqa: F401

# isort: split
import os
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from queue import SimpleQueue
from typing import BinaryIO

import msgspec

from duto_i18n.wire import to_wire
from duto_runtime.process.logs import configure_logs
from duto_runtime.process.node_copy import classify_error
from duto_runtime.sandbox import scratch_folder
from duto_runtime.secrets.redaction import Redactor
from duto_runtime.verification.pace import Pace
from duto_runtime.verification.protocol import Command, Request, Update
from duto_runtime.verification.session import Session


def serve(read: Callable[[], bytes], output: BinaryIO) -> None:
    def send(update: Update) -> None:
        output.write(msgspec.json.encode(to_wire(update)) + b"\n")
        output.flush()

    configure_logs(redact := Redactor())
    request = msgspec.json.decode(read(), type=Request)
    pace = Pace(request.rows_per_second, request.timeout, lambda text: send(Update(progress=redact(text))))
    session = None
    try:
        with ExitStack() as stack:
            session = Session(request, redact, stack.enter_context(scratch_folder("duto-verify-")), pace, stack)
            session.compare()
            while True:
                send(Update(done=True, tables=list(session.reports.values())))
                command = msgspec.json.decode(read(), type=Command)
                if command.action == "repair":
                    session.request_repairs(command.no_deletes)
                else:
                    session.recheck()
    except Exception as error:
        tables = list(session.reports.values()) if session else []
        send(Update(done=True, tables=tables, error=redact(str(classify_error(error)))))


def main() -> None:
    lines: SimpleQueue[bytes] = SimpleQueue()

    def read_until_closed() -> None:
        with os.fdopen(os.dup(sys.stdin.fileno()), "rb") as stdin:
            for line in stdin:
                lines.put(line)
        os._exit(0)

    threading.Thread(target=read_until_closed, daemon=True).start()
    # Whatever a driver prints must not end up in the replies.
    with os.fdopen(os.dup(1), "wb") as output:
        os.dup2(2, 1)
        serve(lines.get, output)


if __name__ == "__main__":
    main()
