"""Gathers the requests of a Listener that dedupes, and commits those that are waiting in one transaction."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from confluent_kafka import KafkaException

from duto_i18n import tr
from duto_runtime.dedupe.committer import Committer, Pending, pending_deliveries
from duto_runtime.kafka.clients import TIMEOUT
from duto_runtime.loops.listener_producer import ListenerProducer
from duto_runtime.process.node_copy import Copy, classify_error
from duto_runtime.sdk.errors import Failure, Fenced, Unavailable
from duto_runtime.sdk.message import Delivery, Message

_RECOVERY_PAUSE = 1.0


class _Request(NamedTuple):
    deliveries: list[Pending]
    deadline: float
    is_committed: asyncio.Future[bool]


def _answer(requests: Iterable[_Request], *, is_committed: bool) -> None:
    for request in requests:
        if not request.is_committed.done():
            request.is_committed.set_result(is_committed)


class DedupingProducer(ListenerProducer):
    """One transaction ends before the next begins. So a repeat is judged only once the outcome of the first is known.

    The producer that it inherits sends nothing, and only follows Kafka's health.
    """

    def __init__(self, copy: Copy, mark_working: Callable[[], None], committer: Committer) -> None:
        super().__init__(copy, lambda: mark_working() if committer.is_ready else None)
        self._committer = committer
        self._waiting: deque[_Request] = deque()
        self._committing: list[_Request] = []
        self._has_work = asyncio.Event()
        self._is_closed = False
        self._working = asyncio.create_task(self._work())

    async def emit(self, messages: Sequence[Message], deliveries: Sequence[Delivery] = ()) -> None:
        size = self._admit(messages)
        is_committed: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        request = _Request(pending_deliveries(messages, deliveries), time.monotonic() + TIMEOUT, is_committed)
        self._waiting.append(request)
        self._has_work.set()
        self._unconfirmed_bytes += size
        try:
            if self._working.done() or not await is_committed:
                raise Unavailable(tr("Kafka did not confirm the messages"))
        finally:
            self._unconfirmed_bytes -= size

    async def watch(self) -> None:
        """Also fails the requests that have waited too long, and raises `Fenced` once a newer copy has the slot."""
        health = asyncio.create_task(super().watch())
        try:
            while not (done := (await asyncio.wait([health, self._working], timeout=0.1))[0]):
                now = time.monotonic()
                _answer((each for each in self._committing if each.deadline < now), is_committed=False)
                while self._waiting and self._waiting[0].deadline < now:
                    _answer([self._waiting.popleft()], is_committed=False)
            done.pop().result()
        finally:
            health.cancel()

    async def close(self) -> None:
        """Waits for the current transaction or recovery, whose thread cannot be interrupted."""
        self._is_closed = True
        self._has_work.set()
        with suppress(Fenced):
            await self._working

    async def _work(self) -> None:
        try:
            while not self._is_closed:
                if not self._committer.is_ready:
                    await self._recover()
                elif self._waiting:
                    await self._commit_waiting()
                else:
                    self._has_work.clear()
                    await self._has_work.wait()
        finally:
            _answer(self._waiting, is_committed=False)

    async def _recover(self) -> None:
        try:
            await asyncio.to_thread(self._committer.recover)
        except Fenced:
            raise
        except Exception as error:
            self._report(error)
        if self._committer.is_ready:
            self._mark_working()
        else:
            await asyncio.sleep(_RECOVERY_PAUSE)

    async def _commit_waiting(self) -> None:
        self._committing, self._waiting = list(self._waiting), deque()
        try:
            written = await self._committer.commit(
                [each for request in self._committing for each in request.deliveries]
            )
        except Exception as error:
            self._report(error)
            _answer(self._committing, is_committed=False)
        else:
            self._copy.status.meter.written += written
            _answer(self._committing, is_committed=True)
            if not self._disk_is_full:
                self._mark_working()
        self._committing = []

    def _report(self, error: Exception) -> None:
        self._needs_check = True
        self._copy.status.failed(classify_error(error), None if isinstance(error, Failure | KafkaException) else error)
