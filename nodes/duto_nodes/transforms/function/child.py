"""One life of the process that runs a function."""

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
from duto_nodes.transforms.function.memory_monitor import MemoryGauge
from duto_nodes.transforms.function.protocol import CHANNEL_VARIABLE, FAILED, GREETING, Ledger, Notice, Request
from duto_nodes.transforms.function.stdout_logger import Printout
from duto_runtime import sandbox
from duto_runtime.sdk.errors import Misconfigured
from duto_runtime.sdk.memory import in_words
from duto_runtime.sdk.node import Context

Given = TypeVar("Given")
Moved = TypeVar("Moved")

_TICK_SECONDS = 0.05
_GRACE_SECONDS = 0.15
"""For the child's own work around a message."""
_LAUNCH_SECONDS = 30
_decode_notice = msgspec.msgpack.Decoder(Notice).decode


@dataclass(frozen=True)
class Program:
    """How to run a function of one language."""

    command: Sequence[str]
    crash_start: re.Pattern[str]
    """Finds where a crash report starts in what the child prints."""
    explain: Callable[[int, list[str]], str | None]
    """Given an exit status and the lines of the last such report, says why the child died, if they tell."""
    files: Sequence[str | Path] = ()
    """What it must read, beside its executable and the system's files."""


class Died(Exception):
    """The child is gone. The text says why."""


class TimedOut(Died):
    """The child was killed for spending too long on the message that its ledger has next."""


class OutOfMemory(Died):
    """The child was killed for its size, which earlier messages may have caused."""


class Child:
    """Runs in the sandbox, and in a process group of its own, so that whatever the function starts ends with it."""

    def __init__(self, program: Program, config: FunctionConfig, context: Context, ledger: Ledger) -> None:
        self._program = program
        self._timeout = config.timeout
        self._ledger = ledger
        self._meanwhile = context.meanwhile
        self._received = bytearray()
        self._closed = False
        self._channel, theirs = socket.socketpair()
        self._channel.settimeout(_TICK_SECONDS)
        descriptors = (theirs.fileno(), ledger.file.fileno())
        # The node writes in `scratch` from outside the sandbox, so the function must not be able to put links there.
        folder = context.scratch.absolute() / "work"
        variables = {**os.environ, **sandbox.folder_variables(folder), **config.env}
        with theirs:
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
        self.gauge = MemoryGauge(self._process.pid, context.memory, self._kill)
        self._printout = Printout(cast("IO[bytes]", self._process.stdout), context.log, program.crash_start)

    def await_ready(self) -> None:
        """Wait for the function's own setting up."""
        try:
            if self._take(len(GREETING), _LAUNCH_SECONDS) != GREETING:
                raise Misconfigured(tr("the function was built by another version of Duto: publish the pipeline again"))
            notice = self._notice()
            if not self.gauge.check():
                raise self._death()
        except Died as death:
            raise Misconfigured(tr("the function did not start: {death}", death=death)) from None
        if notice.kind == FAILED:
            raise Misconfigured(tr("the function did not start: {reason}", reason=notice.reason))
        self.gauge.busy.clear()

    def run(self, request: Request, rejections: list[Notice]) -> None:
        """Have messages handled, or raise `Died`. Either way the ledger and `rejections` hold what was done."""
        frame = bytearray(4)
        msgspec.msgpack.Encoder().encode_into(request, frame, 4)
        frame[:4] = (len(frame) - 4).to_bytes(4)
        unsent = memoryview(frame)
        self.gauge.busy.set()
        while unsent:
            unsent = unsent[self._send(unsent) :]
        self._meanwhile()
        while (notice := self._notice()).kind == FAILED:
            rejections.append(notice)
        self.gauge.busy.clear()

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._kill()
        self.gauge.close()
        self._process.wait()
        self._channel.close()
        self._printout.flush()

    def _kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS refuses to signal a group of zombies.
            os.killpg(self._process.pid, signal.SIGKILL)

    def _send(self, data: memoryview) -> int:
        try:
            return self._watch(self._channel.send, data, _LAUNCH_SECONDS)
        except TimedOut:
            raise Died(tr("it stopped taking messages")) from None

    def _notice(self) -> Notice:
        """A damaged one may hide rejections that the ledger counts as handled, so it fails the whole batch."""
        size = None
        try:
            size = int.from_bytes(self._take(4, self._timeout))
            return _decode_notice(self._take(size, self._timeout))
        except Died:
            if size is None and not self._received:
                raise
        except (msgspec.DecodeError, UnicodeDecodeError):
            self.close()
        raise Misconfigured(
            tr("the function's answer is damaged. It must write only to descriptors that it has opened")
        )

    def _take(self, size: int, limit: float) -> bytearray:
        while len(self._received) < size:
            self._received += self._watch(self._channel.recv, 65536, limit)
        taken = self._received[:size]
        del self._received[:size]
        return taken

    def _watch(self, transfer: Callable[[Given], Moved], argument: Given, limit: float) -> Moved:
        """Send or receive, for as long as the child lives and finishes a message every `limit` seconds.

        Time is counted in ticks, so that a suspended machine is not taken for a slow function.
        """
        handled, ticks = self._ledger.handled, 0
        while True:
            try:
                if moved := transfer(argument):
                    return moved
                raise self._death()
            except ConnectionError:
                raise self._death() from None
            except TimeoutError:
                ticks += 1
            if self._ledger.handled != handled:
                handled, ticks = self._ledger.handled, 0
            elif ticks * _TICK_SECONDS >= limit + _GRACE_SECONDS:
                self.close()
                kind = TimedOut if self._ledger.handled == handled else Died
                raise kind(tr("it ran for longer than the `timeout` of {limit:g} s", limit=limit))

    def _death(self) -> Died:
        self.close()
        if allowance := self.gauge.exceeded:
            return OutOfMemory(f"it took more than the {in_words(allowance)} that the node's `memory` leaves it")
        status = self._process.returncode
        if explained := self._program.explain(status, self._printout.crash):
            return Died(explained)
        if status < 0:
            return Died(f"it was killed by signal {-status} ({signal.strsignal(-status)})")
        return Died(tr("it exited with status {status}", status=status))
