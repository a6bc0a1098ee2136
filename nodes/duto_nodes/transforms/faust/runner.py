"""Runs the user's agents one message at a time, so that each failure belongs to exactly one message."""

import asyncio
import os
import signal
import time
import traceback
from collections.abc import AsyncIterable, Awaitable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, cast

from duto_i18n import join, tr
from duto_nodes.transforms.faust.app import Stream
from duto_nodes.transforms.faust.config import FILENAME
from duto_runtime.sdk.errors import Failure, Misconfigured, Rejected
from duto_runtime.sdk.memory import format_size, used_by

_WATCH_SECONDS = 0.05


class LimitExceeded(BaseException):
    """The user's code exceeded its time or memory. It is no `Exception`, so the user's handlers do not catch it."""


def describe_error(error: BaseException) -> str:
    """Describes an error, with the innermost line of the user's source in its traceback."""
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == FILENAME]
    cause = str(error) if isinstance(error, Failure | LimitExceeded) else join(": ", [type(error).__name__, error])
    return tr("line {line}: {error}", line=lines[-1], error=cause) if lines else cause


class Watchdog:
    """Interrupts the user's code when it overruns its time or its memory, whether it computes, blocks or awaits."""

    def __init__(self, loop: asyncio.AbstractEventLoop, seconds: float) -> None:
        self.memory_budget: tuple[int, int] | None = None
        """While a message is handled: the bytes that the process used before it, and how many more it may use."""
        self._loop = loop
        self._seconds = seconds
        self._deadline = 0.0
        self._task: asyncio.Task[Any] | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        handler = signal.signal(signal.SIGALRM, self._on_alarm)
        timer = signal.setitimer(signal.ITIMER_REAL, _WATCH_SECONDS, _WATCH_SECONDS)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, *timer)
            signal.signal(signal.SIGALRM, handler)

    def start_timing(self, task: "asyncio.Task[Any] | None") -> None:
        """Starts the time limit for a task, or stops timing if it is None."""
        self._task, self._deadline = task, time.monotonic() + self._seconds

    async def run_guarded(self, work: Awaitable[object]) -> BaseException | None:
        """Awaits the work in the current task, under the time limit, and returns what it raised."""
        self.start_timing(asyncio.current_task())
        try:
            await work
        except asyncio.CancelledError as error:
            return self._timeout_error().with_traceback(error.__traceback__) if self._is_late() else error
        except BaseException as error:
            return error
        finally:
            self._task = None
        return None

    def _is_late(self) -> bool:
        return self._task is not None and time.monotonic() > self._deadline

    def _timeout_error(self) -> LimitExceeded:
        return LimitExceeded(
            tr("it took more than {seconds:g} s. Make it faster, or raise `timeout`", seconds=self._seconds)
        )

    def _on_alarm(self, _signal: int, frame: FrameType | None) -> None:
        if self._task is None:
            return
        is_in_user_code = any(each.f_code.co_filename == FILENAME for each, _ in traceback.walk_stack(frame))
        if is_in_user_code and self.memory_budget and used_by(os.getpid()) > sum(self.memory_budget):
            size = format_size(self.memory_budget[1])
            raise LimitExceeded(tr("it took more than the {size} that the node's `memory` leaves it", size=size))
        if not self._is_late():
            return
        if is_in_user_code:
            raise self._timeout_error()
        self._loop.call_soon_threadsafe(self._cancel_if_late)

    def _cancel_if_late(self) -> None:
        if self._task is not None and self._is_late():
            self._task.cancel()


class AgentRunner:
    """Feeds messages to one agent, and starts the agent again after it fails or returns."""

    def __init__(self, agent: Any, watchdog: Watchdog) -> None:
        self.agent = agent
        self.name = agent.fun.__name__
        self._watchdog = watchdog
        self._loop = asyncio.get_running_loop()
        self._task: asyncio.Task[None] | None = None
        self._event: asyncio.Future[Any] = self._loop.create_future()
        self._done: asyncio.Future[BaseException | None] = self._loop.create_future()

    async def start(self) -> None:
        """Runs the agent up to its first request for a message, unless it is already waiting for one."""
        if self._task is None:
            self._done = self._loop.create_future()
            self._task = self._loop.create_task(self._run())
            if (error := await self._done) or self._task is None:
                cause = describe_error(error) if error else tr("it must loop over its stream with `async for`")
                raise Misconfigured(tr("agent {agent} did not start: {cause}", agent=self.name, cause=cause))

    async def handle(self, message: Any) -> None:
        """Returns once the agent is done with the message, or raises `Rejected`."""
        try:
            event = await self.agent.channel.decode(message, propagate=True)
        except Exception as failure:
            reason = tr("agent {agent} cannot decode it: {error}", agent=self.name, error=describe_error(failure))
            raise Rejected(reason) from None
        self._done = self._loop.create_future()
        self._watchdog.start_timing(self._task)
        self._event.set_result(event)
        if error := await self._done:
            kind = Misconfigured if isinstance(error, Misconfigured) else Rejected
            raise kind(tr("agent {agent}: {error}", agent=self.name, error=describe_error(error)))

    async def next_event(self) -> Any:
        """Marks the previous message as done, and waits for the next. The agent's stream calls it."""
        if self._done.done():
            raise Misconfigured(tr("an agent's stream can be read in one place at a time"))
        self._watchdog.start_timing(None)
        self._event = self._loop.create_future()
        self._done.set_result(None)
        return await self._event

    async def _run(self) -> None:
        error = await self._watchdog.run_guarded(self._run_agent())
        self._task = None
        if not self._done.done():
            self._done.set_result(error)

    async def _run_agent(self) -> None:
        running = self.agent.fun(Stream(cast("Any", self), app=self.agent.app))
        if isinstance(running, AsyncIterable):
            async for value in running:
                await self.agent._delegate_to_sinks(value)
        else:
            await running
