"""Starts the process that runs a function, exchanges messages with it, and explains why it died."""

import os
import re
import signal
import socket
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeVar, cast

import msgspec

from duto_i18n import tr
from duto_nodes.transforms.function.config import FunctionConfig
from duto_nodes.transforms.function.memory_monitor import MemoryMonitor
from duto_nodes.transforms.function.protocol import (
    CHANNEL_VARIABLE,
    FAILED,
    GREETINGS,
    RETRY,
    Notice,
    Request,
    SharedResultBuffer,
)
from duto_nodes.transforms.function.stdout_logger import StdoutLogger
from duto_runtime import sandbox
from duto_runtime.sdk.errors import Misconfigured, Unavailable
from duto_runtime.sdk.memory import format_size
from duto_runtime.sdk.node import Context

Argument = TypeVar("Argument")
Transferred = TypeVar("Transferred")

_TICK_SECONDS = 0.05
_GRACE_SECONDS = 0.15
"""The time that is added to `timeout` for the child's own work around a message."""
_LAUNCH_SECONDS = 30
_MAX_REASON_CHARACTERS = 1000
_decode_notice = msgspec.msgpack.Decoder(Notice).decode


@dataclass(frozen=True)
class Program:
    """Describes how to run a function of one language."""

    command: Sequence[str]
    crash_start: re.Pattern[str]
    """The pattern that finds the start of a crash report in what the child prints."""
    explain: Callable[[int, list[str]], str | None]
    """Takes the exit status and the lines of the last crash report, and returns why the child died, or None."""
    files: Sequence[str | Path] = ()
    """The files that it must be able to read, besides its executable and the system's files."""


class ChildDied(Exception):
    """The child process has ended. The error's text says why."""


class TimedOut(ChildDied):
    """The child was killed for spending too long on the first message that it had not yet handled."""


class OutOfMemory(ChildDied):
    """The child was killed for using too much memory, which earlier messages may have leaked."""


class RetryRequested(Unavailable):
    """The function has asked for a retry, while it started or on the first message that it has not handled."""

    def __init__(self, reason: str) -> None:
        if len(reason) > _MAX_REASON_CHARACTERS:  # It is cut between words, since half a secret would not be redacted.
            reason = reason[:_MAX_REASON_CHARACTERS].rpartition(" ")[0] + "…"
        super().__init__(tr("the function asked for a retry: {reason}", reason=reason or tr("no reason given")))


class ChildProcess:
    """One run of a function's process.

    It is sandboxed and has its own process group, so that whatever the function starts ends with it.
    """

    def __init__(self, program: Program, config: FunctionConfig, context: Context, buffer: SharedResultBuffer) -> None:
        self._program = program
        self._timeout = config.timeout
        self._buffer = buffer
        self._meanwhile = context.meanwhile
        self._received = bytearray()
        self._closed = False
        self._channel, child_socket = socket.socketpair()
        self._channel.settimeout(_TICK_SECONDS)
        descriptors = (child_socket.fileno(), buffer.file.fileno())
        # The node writes in `scratch` from outside the sandbox, so the function must not be able to put links there.
        folder = context.scratch.absolute() / "work"
        variables = {**os.environ, **sandbox.folder_variables(folder), **config.env}
        with child_socket:
            try:
                folder.mkdir(exist_ok=True)
                self._process = sandbox.spawn(
                    program.command,
                    variables | {CHANNEL_VARIABLE: " ".join(map(str, descriptors))},
                    sandbox.Grants.inherited(),
                    read=program.files,
                    write=[folder],
                    cwd=folder,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    pass_fds=descriptors,
                    start_new_session=True,
                )
            except OSError as error:
                self._channel.close()
                raise Misconfigured(tr("the function cannot be started: {error}", error=error)) from error
        self.memory = MemoryMonitor(self._process.pid, context.memory, self._kill)
        self._stdout = StdoutLogger(cast("IO[bytes]", self._process.stdout), context.log, program.crash_start)

    def wait_until_ready(self) -> None:
        """Waits for the function to initialize, and raises `Misconfigured` or `RetryRequested` if it does not."""
        try:
            if self._receive(len(GREETINGS[0]), _LAUNCH_SECONDS) not in GREETINGS:
                raise Misconfigured(tr("the function was built by another version of Duto: publish the pipeline again"))
            notice = self._receive_notice()
            if not self.memory.check():
                raise self._close_and_explain()
        except ChildDied as error:
            raise Misconfigured(tr("the function did not start: {cause}", cause=error)) from None
        if notice.kind == FAILED:
            raise Misconfigured(tr("the function did not start: {cause}", cause=notice.reason))
        if notice.kind == RETRY:
            raise RetryRequested(notice.reason)
        self.memory.busy.clear()

    def run(self, request: Request, rejections: list[Notice]) -> None:
        """Has the child handle a request, or raises `ChildDied` or `RetryRequested`.

        In each case, the buffer and `rejections` hold its work.
        """
        frame = bytearray(4)
        msgspec.msgpack.Encoder().encode_into(request, frame, 4)
        frame[:4] = (len(frame) - 4).to_bytes(4)
        unsent = memoryview(frame)
        self.memory.busy.set()
        while unsent:
            unsent = unsent[self._send(unsent) :]
        self._meanwhile()
        while (notice := self._receive_notice()).kind == FAILED:
            rejections.append(notice)
        if notice.kind == RETRY:
            raise RetryRequested(notice.reason)
        self.memory.busy.clear()

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._kill()
        self.memory.close()
        self._process.wait()
        self._channel.close()
        self._stdout.flush()

    def _kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS refuses to signal a group of zombies.
            os.killpg(self._process.pid, signal.SIGKILL)

    def _send(self, data: memoryview) -> int:
        try:
            return self._transfer(self._channel.send, data, _LAUNCH_SECONDS)
        except TimedOut:
            raise ChildDied(tr("it stopped taking messages")) from None

    def _receive_notice(self) -> Notice:
        """Receives the child's next notice.

        A damaged or partial notice may hide rejections of messages that the buffer counts as handled. So it fails the
        whole batch, with `Misconfigured`.
        """
        size = None
        try:
            size = int.from_bytes(self._receive(4, self._timeout))
            return _decode_notice(self._receive(size, self._timeout))
        except ChildDied:
            died_between_notices = size is None and not self._received
            if died_between_notices:
                raise
        except (msgspec.DecodeError, UnicodeDecodeError):
            self.close()
        raise Misconfigured(
            tr("the function's answer is damaged. It must write only to descriptors that it has opened")
        )

    def _receive(self, size: int, limit: float) -> bytearray:
        while len(self._received) < size:
            self._received += self._transfer(self._channel.recv, 65536, limit)
        data = self._received[:size]
        del self._received[:size]
        return data

    def _transfer(self, transfer: Callable[[Argument], Transferred], argument: Argument, limit: float) -> Transferred:
        """Sends or receives, for as long as the child lives and finishes a message every `limit` seconds.

        Time is counted in socket timeouts, so that a suspended machine is not mistaken for a slow function.
        """
        handled, ticks = self._buffer.handled, 0
        while True:
            try:
                if transferred := transfer(argument):
                    return transferred
                raise self._close_and_explain()
            except ConnectionError:
                raise self._close_and_explain() from None
            except TimeoutError:
                ticks += 1
            if self._buffer.handled != handled:
                handled, ticks = self._buffer.handled, 0
            elif ticks * _TICK_SECONDS >= limit + _GRACE_SECONDS:
                self.close()
                # If the slow message finished just before the kill, the next one must not be blamed for it.
                kind = TimedOut if self._buffer.handled == handled else ChildDied
                raise kind(tr("it ran for longer than the `timeout` of {seconds:g} s", seconds=limit))

    def _close_and_explain(self) -> ChildDied:
        self.close()
        if allowance := self.memory.exceeded:
            return OutOfMemory(
                tr("it took more than the {size} that the node's `memory` leaves it", size=format_size(allowance))
            )
        status = self._process.returncode
        if explanation := self._program.explain(status, self._stdout.crash):
            return ChildDied(explanation)
        if status < 0:
            return ChildDied(
                tr("it was killed by signal {number} ({name})", number=-status, name=signal.strsignal(-status))
            )
        return ChildDied(tr("it exited with status {status}", status=status))
