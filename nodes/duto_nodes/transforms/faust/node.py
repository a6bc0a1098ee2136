"""The node: loads the user's source against Duto's app, and runs Faust's event loop."""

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

from duto_i18n import tr
from duto_nodes.transforms.faust.app import App, Topic
from duto_nodes.transforms.faust.config import FILENAME, FaustConfig
from duto_nodes.transforms.faust.runner import Watchdog, Worker, explain
from duto_nodes.transforms.faust.state import Journal
from duto_nodes.transforms.function.node import BATCH_SECONDS
from duto_nodes.transforms.function.protocol import BATCH_WEIGHT
from duto_runtime import Batch, Context, Message, Misconfigured, Rejected, Result, StatefulTransform
from duto_runtime.sdk.memory import LOOK_SECONDS, used_by
from duto_runtime.sdk.spec import Target
from duto_runtime.sdk.stateful import Changes

T = TypeVar("T")
_LOG_APPEND_TIME = 1


class _Printout(io.TextIOBase):
    """What the user's code prints goes through the log, which blanks secrets."""

    def __init__(self, context: Context) -> None:
        self._log = context.log.bind()

    def write(self, text: str) -> int:
        if text.strip():
            self._log.info(text.rstrip())
        return len(text)


class FaustAgents(StatefulTransform[FaustConfig]):
    def __init__(self, config: FaustConfig, context: Context) -> None:
        super().__init__(config, context)
        unpublished = {route: Target(f"n{context.node}-{route}", "") for route in ("", *config.routes)}
        self._journal = Journal(context.targets or unpublished)
        self._runner = asyncio.Runner()
        self._watchdog = Watchdog(self._runner.get_loop(), config.timeout)
        self._printout = _Printout(context)
        self._workers: list[Worker] = []
        self._readers = cache(self._find_readers)
        self._need = 0
        """The bytes that the process had once its tables were read."""
        self._measure_at = 0.0

    def open(self) -> None:
        self._run(self._start())

    def close(self) -> None:
        with redirect_stdout(self._printout), redirect_stderr(self._printout):
            self._runner.close()

    def check(self) -> str:
        self.open()
        agents, tables = ", ".join(worker.name for worker in self._workers), ", ".join(self._app.tables) or "none"
        return tr("the source loads. Agents: {agents}. Tables: {tables}", agents=agents, tables=tables)

    def restore(self, state: dict[int, dict[bytes, bytes]]) -> None:
        self._journal.restore(state)
        for table in self._app.tables.values():
            table.window_ends.clear()
        self._need = used_by(os.getpid())

    def changes(self) -> Changes:
        return self._journal.take_changes()

    def process(self, batch: Batch) -> Sequence[Result]:
        try:
            self._run(self._process(batch))
        finally:
            self._watchdog.room, self._measure_at = None, 0.0
        return self._journal.take_results()

    def tick(self) -> Sequence[Result]:
        self._run(self._fire_timers())
        return self._journal.take_results()

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        with self._watchdog.watching(), redirect_stdout(self._printout), redirect_stderr(self._printout):
            return self._runner.get_loop().run_until_complete(work)

    async def _start(self) -> None:
        self._app = App(self.context, self._journal)
        self._app.finalize()  # before `env` is set, because Faust takes settings from variables
        os.environ.update(self.config.env)
        await self._require(self._load(), tr("the source did not load"))
        self._workers = [Worker(agent, self._watchdog) for agent in self._app.agents.values()]
        if not self._workers:
            raise Misconfigured(tr("the source declares no agent. Write one under `@duto.app.agent()`"))
        for worker in self._workers:
            channel, sources = worker.agent.channel, self.context.source_ids
            if not isinstance(channel, Topic) or (sources and not any(worker in self._readers(s) for s in sources)):
                raise Misconfigured(
                    tr("agent {worker} reads none of the node's topics. Give it `duto.input()`", worker=worker.name)
                )
            await worker.start()
        if unread := [source for source in self.context.source_ids if not self._readers(source)]:
            raise Misconfigured(f"no agent reads {unread[0]}. Declare one, or take it out of `from`")

    async def _load(self) -> None:
        app = self._app
        supplied = sys.modules["duto"] = ModuleType("duto")
        vars(supplied).update(app=app, input=app.input, output=app.output, group=app.conf.id)
        module = sys.modules["source"] = ModuleType("source")
        exec(compile(self.config.source, FILENAME, "exec", dont_inherit=True), vars(module))

    def _find_readers(self, topic: str) -> list[Worker]:
        def reads(worker: Worker) -> bool:
            return any(fnmatchcase(topic, name) for name in getattr(worker.agent.channel, "topics", ()))

        return list(filter(reads, self._workers))

    async def _process(self, batch: Batch) -> None:
        journal, deadline = self._journal, time.monotonic() + BATCH_SECONDS
        windowed = [table for table in self._app.tables.values() if table.window and table.window.expires]
        for index, message in enumerate(batch):
            now = time.monotonic()
            is_full = now >= self._measure_at and self._restart_if_full()
            if index and (is_full or journal.weight > BATCH_WEIGHT or now > deadline):
                batch.stop_at(index)
                return
            if not (workers := self._readers(message.topic)):  # Redriven from a topic that is no longer read.
                batch.reject(index, tr("no agent reads {topic}, which this message came from", topic=message.topic))
                continue
            for worker in workers:
                await worker.start()
            journal.begin(message.place[1], index)
            try:
                for worker in workers:
                    await worker.handle(_for_faust(message))
            except Rejected as rejection:
                journal.undo()
                batch.reject(index, str(rejection))
                continue
            for table in windowed:
                for entry in table.expire():
                    await self._require(
                        table.on_window_close(*entry), tr("closing a window of table {table} failed", table=table.name)
                    )
            journal.keep()

    def _restart_if_full(self) -> bool:
        """The code shares the node's process, so only a new copy frees what it has leaked."""
        memory, used = self.context.memory, used_by(os.getpid())
        self._watchdog.room = used, memory.room(self._need)
        # Tables that alone fill the allowance would fill it again.
        if used > max(memory.allowance(0, self._need), self._need * 1.05):
            memory.restart_copy()
            return True
        self._measure_at = time.monotonic() + LOOK_SECONDS
        return False

    async def _fire_timers(self) -> None:
        for timer in self._app.timers:
            if timer.due > time.monotonic():
                continue
            for partition in self._journal.partitions:
                if partition == 0 or not timer.on_leader:
                    self._journal.begin(partition, 0)
                    await self._require(timer.fire(self._app), tr("timer {name} failed", name=timer.function.__name__))
                    self._journal.keep()
            timer.due = time.monotonic() + timer.interval()

    async def _require(self, work: Awaitable[object], otherwise: str) -> None:
        """For the user's code that no message is to blame for."""
        if error := await self._watchdog.outcome(work):
            raise Misconfigured(f"{otherwise}: {explain(error)}")


def _for_faust(message: Message) -> Any:
    place = message.topic, message.place[1], message.offset
    headers: list[Any] = list(message.headers or ())
    return FaustMessage(*place, message.timestamp / 1000, _LOG_APPEND_TIME, headers, message.key, message.value, None)
