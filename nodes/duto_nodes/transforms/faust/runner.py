"""Running the user's coroutines one message at a time, so that each failure has exactly one message to blame."""

import asyncio
import os
import signal
import time
import traceback
from collections.abc import AsyncIterable, Awaitable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, cast

from duto_i18n import tr
from duto_nodes.transforms.faust.app import Stream
from duto_nodes.transforms.faust.config import FILENAME
from duto_runtime.sdk.errors import Failure, Misconfigured, Rejected
from duto_runtime.sdk.memory import in_words, used_by

_WATCH_SECONDS = 0.05


class Overdue(BaseException):
    """No `Exception`, so that the user's own handlers let it pass."""


def explain(error: BaseException) -> str:
    """With the innermost line of the user's source that it came through."""
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == FILENAME]
    cause = str(error) if isinstance(error, Failure | Overdue) else f"{type(error).__name__}: {error}"
    return f"line {lines[-1]}: {cause}" if lines else cause


class Watchdog:
    """Interrupts the user's code when it overruns its time or its memory, whether it computes, blocks or awaits."""

    def __init__(self, loop: asyncio.AbstractEventLoop, seconds: float) -> None:
        self.room: tuple[int, int] | None = None
        """During a message, the bytes that the process had before it, and how many more it may take."""
        self._loop = loop
        self._seconds = seconds
        self._deadline = 0.0
        self._task: asyncio.Task[Any] | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        handler = signal.signal(signal.SIGALRM, self._look)
        timer = signal.setitimer(signal.ITIMER_REAL, _WATCH_SECONDS, _WATCH_SECONDS)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, *timer)
            signal.signal(signal.SIGALRM, handler)

    def time(self, task: "asyncio.Task[Any] | None") -> None:
        self._task, self._deadline = task, time.monotonic() + self._seconds

    async def outcome(self, work: Awaitable[object]) -> BaseException | None:
        """Await it in the current task, under the time limit, and return what it raised."""
        self.time(asyncio.current_task())
        try:
            await work
        except asyncio.CancelledError as error:
            return self._overdue().with_traceback(error.__traceback__) if self._is_late() else error
        except BaseException as error:
            return error
        finally:
            self._task = None
        return None

    def _is_late(self) -> bool:
        return self._task is not None and time.monotonic() > self._deadline

    def _overdue(self) -> Overdue:
        return Overdue(tr("it took more than {seconds:g} s. Mend it, or raise `timeout`", seconds=self._seconds))

    def _look(self, _signal: int, frame: FrameType | None) -> None:
        if self._task is None:
            return
        in_source = any(each.f_code.co_filename == FILENAME for each, _ in traceback.walk_stack(frame))
        if in_source and self.room and used_by(os.getpid()) > sum(self.room):
            raise Overdue(f"it took more than the {in_words(self.room[1])} that the node's `memory` leaves it")
        if not self._is_late():
            return
        if in_source:
            raise self._overdue()
        self._loop.call_soon_threadsafe(self._cancel_if_late)

    def _cancel_if_late(self) -> None:
        if self._task is not None and self._is_late():
            self._task.cancel()


class Worker:
    """One agent. It is started again after it fails or returns."""

    def __init__(self, agent: Any, watchdog: Watchdog) -> None:
        self.agent = agent
        self.name = agent.fun.__name__
        self._watchdog = watchdog
        self._loop = asyncio.get_running_loop()
        self._task: asyncio.Task[None] | None = None
        self._event: asyncio.Future[Any] = self._loop.create_future()
        self._done: asyncio.Future[BaseException | None] = self._loop.create_future()

    async def start(self) -> None:
        """Run the agent up to its first request for a message, unless it is there."""
        if self._task is None:
            self._done = self._loop.create_future()
            self._task = self._loop.create_task(self._run())
            if (error := await self._done) or self._task is None:
                cause = explain(error) if error else tr("it must loop over its stream with `async for`")
                raise Misconfigured(tr("agent {name} did not start: {cause}", name=self.name, cause=cause))

    async def handle(self, message: Any) -> None:
        """Return once the agent is done with the message, or raise `Rejected`."""
        try:
            event = await self.agent.channel.decode(message, propagate=True)
        except Exception as failure:
            raise Rejected(f"agent {self.name} cannot decode it: {explain(failure)}") from None
        self._done = self._loop.create_future()
        self._watchdog.time(self._task)
        self._event.set_result(event)
        if error := await self._done:
            kind = Misconfigured if isinstance(error, Misconfigured) else Rejected
            raise kind(f"agent {self.name}: {explain(error)}")

    async def next_event(self) -> Any:
        if self._done.done():
            raise Misconfigured(tr("an agent's stream can be read in one place at a time"))
        self._watchdog.time(None)
        self._event = self._loop.create_future()
        self._done.set_result(None)
        return await self._event

    async def _run(self) -> None:
        error = await self._watchdog.outcome(self._act())
        self._task = None
        if not self._done.done():
            self._done.set_result(error)

    async def _act(self) -> None:
        running = self.agent.fun(Stream(cast("Any", self), app=self.agent.app))
        if isinstance(running, AsyncIterable):
            async for value in running:
                await self.agent._delegate_to_sinks(value)
        else:
            await running
