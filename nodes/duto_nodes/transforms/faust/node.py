"""Runs `transform.faust`: loads the user's source against Duto's app, and drives Faust's event loop."""

import asyncio
import io
import os
import sys
import time
from collections.abc import Awaitable, Coroutine, Sequence
from contextlib import redirect_stderr, redirect_stdout
from fnmatch import fnmatchcase
from functools import cache
from types import ModuleType
from typing import Any, TypeVar

from faust.types import Message as FaustMessage

from duto_i18n import join, tr
from duto_nodes.transforms.faust.app import App, Topic
from duto_nodes.transforms.faust.config import FILENAME, FaustConfig
from duto_nodes.transforms.faust.runner import AgentRunner, Watchdog, describe_error
from duto_nodes.transforms.faust.state import StateStore
from duto_nodes.transforms.function.node import BATCH_SECONDS
from duto_nodes.transforms.function.protocol import BATCH_WEIGHT
from duto_runtime import Batch, Context, Message, Misconfigured, Rejected, Result, StatefulTransform
from duto_runtime.sdk.memory import SAMPLE_SECONDS, used_by
from duto_runtime.sdk.node import Changes
from duto_runtime.sdk.spec import Target

T = TypeVar("T")
_LOG_APPEND_TIME = 1


class _LogWriter(io.TextIOBase):
    """Sends what the user's code prints to the node's log, which redacts secrets."""

    def __init__(self, context: Context) -> None:
        self._log = context.log.bind()

    def write(self, text: str) -> int:
        if text.strip():
            self._log.info(text.rstrip())
        return len(text)


class FaustAgents(StatefulTransform[FaustConfig]):
    def __init__(self, config: FaustConfig, context: Context) -> None:
        super().__init__(config, context)
        placeholder_targets = {route: Target(f"n{context.node}-{route}", "") for route in ("", *config.routes)}
        self._state = StateStore(context.targets or placeholder_targets)
        self._asyncio = asyncio.Runner()
        self._watchdog = Watchdog(self._asyncio.get_loop(), config.timeout)
        self._log_writer = _LogWriter(context)
        self._runners: list[AgentRunner] = []
        self._readers = cache(self._find_readers)
        self._baseline = 0
        """The bytes that the process used just after its tables were restored."""
        self._measure_at = 0.0

    def open(self) -> None:
        self._run(self._start())

    def close(self) -> None:
        with redirect_stdout(self._log_writer), redirect_stderr(self._log_writer):
            self._asyncio.close()

    def check(self) -> str:
        self.open()
        agents = ", ".join(runner.name for runner in self._runners)
        tables = ", ".join(self._app.tables) or tr("none")
        return tr("the source loads. Agents: {agents}. Tables: {tables}", agents=agents, tables=tables)

    def restore(self, state: dict[int, dict[bytes, bytes]]) -> None:
        self._state.restore(state)
        for table in self._app.tables.values():
            table.expiry_heaps.clear()
        self._baseline = used_by(os.getpid())

    def changes(self) -> Changes:
        return self._state.take_changes()

    def process(self, batch: Batch) -> Sequence[Result]:
        try:
            self._run(self._process(batch))
        finally:
            self._watchdog.memory_budget = None
            self._measure_at = 0.0
        return self._state.take_results()

    def tick(self) -> Sequence[Result]:
        self._run(self._fire_timers())
        return self._state.take_results()

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        with self._watchdog.watching(), redirect_stdout(self._log_writer), redirect_stderr(self._log_writer):
            return self._asyncio.get_loop().run_until_complete(work)

    async def _start(self) -> None:
        self._app = App(self.context, self._state)
        self._app.finalize()  # It must come before `env` is set, because Faust takes settings from variables.
        os.environ.update(self.config.env)
        await self._require_success(self._load(), tr("the source did not load"))
        self._runners = [AgentRunner(agent, self._watchdog) for agent in self._app.agents.values()]
        if not self._runners:
            raise Misconfigured(tr("the source declares no agent. Write one under `@duto.app.agent()`"))
        for runner in self._runners:
            channel, sources = runner.agent.channel, self.context.source_ids
            reads_a_source = not sources or any(runner in self._readers(source) for source in sources)
            if not isinstance(channel, Topic) or not reads_a_source:
                raise Misconfigured(
                    tr("agent {agent} reads none of the node's topics. Give it `duto.input()`", agent=runner.name)
                )
            await runner.start()
        if unread := [source for source in self.context.source_ids if not self._readers(source)]:
            raise Misconfigured(tr("no agent reads {topic}. Declare one, or take it out of `from`", topic=unread[0]))

    async def _load(self) -> None:
        app = self._app
        duto_module = sys.modules["duto"] = ModuleType("duto")
        vars(duto_module).update(app=app, input=app.input, output=app.output, group=app.conf.id)
        module = sys.modules["source"] = ModuleType("source")
        exec(compile(self.config.source, FILENAME, "exec", dont_inherit=True), vars(module))

    def _find_readers(self, topic: str) -> list[AgentRunner]:
        def reads(runner: AgentRunner) -> bool:
            return any(fnmatchcase(topic, name) for name in getattr(runner.agent.channel, "topics", ()))

        return list(filter(reads, self._runners))

    async def _process(self, batch: Batch) -> None:
        state_store, deadline = self._state, time.monotonic() + BATCH_SECONDS
        windowed = [table for table in self._app.tables.values() if table.window and table.window.expires]
        for index, message in enumerate(batch):
            now = time.monotonic()
            is_full = now >= self._measure_at and self._restart_if_full()
            # The first message always runs, so that every batch makes progress.
            if index and (is_full or state_store.weight > BATCH_WEIGHT or now > deadline):
                batch.stop_at(index)
                return
            if not (runners := self._readers(message.topic)):  # It was redriven from a topic that is no longer read.
                batch.reject(index, tr("no agent reads {topic}, which this message came from", topic=message.topic))
                continue
            for runner in runners:
                await runner.start()
            state_store.begin(message.place[1], index)
            try:
                for runner in runners:
                    await runner.handle(_to_faust_message(message))
            except Rejected as rejection:
                state_store.roll_back()
                batch.reject(index, str(rejection))
                continue
            for table in windowed:
                for entry in table.expire():
                    await self._require_success(
                        table.on_window_close(*entry), tr("closing a window of table {table} failed", table=table.name)
                    )
            state_store.accept()

    def _restart_if_full(self) -> bool:
        """Asks for a restart of the copy if it has used up its memory, and says whether it did.

        The user's code shares the node's process, so only a restart frees what it has leaked.
        """
        memory, used = self.context.memory, used_by(os.getpid())
        self._watchdog.memory_budget = used, memory.room(self._baseline)
        # If the tables alone fill the allowance, a restart would not help. So the process must also have grown.
        if used > max(memory.allowance(0, self._baseline), self._baseline * 1.05):
            memory.restart_copy()
            return True
        self._measure_at = time.monotonic() + SAMPLE_SECONDS
        return False

    async def _fire_timers(self) -> None:
        for timer in self._app.timers:
            if timer.due > time.monotonic():
                continue
            for partition in self._state.partitions:
                if partition == 0 or not timer.on_leader:
                    self._state.begin(partition, 0)
                    await self._require_success(
                        timer.fire(self._app), tr("timer {timer} failed", timer=timer.function.__name__)
                    )
                    self._state.accept()
            timer.due = time.monotonic() + timer.interval()

    async def _require_success(self, work: Awaitable[object], failure: str) -> None:
        """Runs user code that belongs to no message, so its error stops the node instead of making a dead letter."""
        if error := await self._watchdog.run_guarded(work):
            raise Misconfigured(join(": ", [failure, describe_error(error)]))


def _to_faust_message(message: Message) -> Any:
    position = message.topic, message.place[1], message.offset
    headers: list[Any] = list(message.headers or ())
    return FaustMessage(
        *position, message.timestamp / 1000, _LOG_APPEND_TIME, headers, message.key, message.value, None
    )
