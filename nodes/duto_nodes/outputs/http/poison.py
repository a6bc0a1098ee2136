"""Tells a poison request, which the receiver can never accept, from an outage.

Both get the same error again and again. The difference is what other messages get. So a suspect request is retried in
turn with other messages, called probes. It is rejected only once it has failed so often between their successes that
chance cannot explain it. In an outage there are no such successes.
"""

import asyncio
import random
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field

from duto_i18n import join, tr
from duto_nodes.connections.http.client import NoResponse
from duto_runtime import Message, Unavailable

MIN_RETRY_SECONDS = 10.0
"""The least time for which a request is retried, unless another was rejected within `_RECENT_SECONDS`."""
_RECENT_SECONDS = 60.0
_MAX_CHANCE = 1e-4
"""A suspect is poison once its failures are less likely than this, at the rate at which probes fail.

If no probe fails, that takes five failures.
"""
_MAX_FAILED_PROBES = 3
"""This many probes that fail in a row count as an outage."""
_PROBING_SECONDS = 10.0
"""The time after which one call starts no further round of probes. The next call continues from there."""

Outcome = str | None
"""The final outcome of a request: the reason for a dead letter, or None for a delivery."""


class ServerError(Unavailable):
    """A 5xx response that does not ask the sender to come back later."""

    def __init__(self, message: str, status: int, excerpt: str) -> None:
        super().__init__(message)
        self.status = status
        self.excerpt = excerpt


REQUEST_ERRORS = (ServerError, NoResponse)
"""The failures that a request's own content can cause."""


def may_have_arrived(error: Unavailable) -> bool:
    """Says whether the receiver may have stored the request, because the error is not the receiver's own response."""
    return not isinstance(error, ServerError) or error.status in (502, 504)


@dataclass(eq=False)
class SuspectRequest:
    """A request that has failed with one of `REQUEST_ERRORS`, and has no final outcome yet."""

    idempotency_key: str
    messages: Sequence[Message]
    error: Unavailable
    failing_since: float = field(default_factory=time.monotonic)
    lone_failures: int = 0
    """How often it failed right after a probe succeeded."""
    probe_failures: int = 0
    """How many probes have failed since its first lone failure."""

    @property
    def reason(self) -> str:
        excerpt = self.error.excerpt if isinstance(self.error, ServerError) else ""
        error = join(": ", [self.error, excerpt]) if excerpt else self.error
        return tr("it failed at every attempt, while the receiver took other messages. {error}", error=error)


Retry = Callable[[SuspectRequest], Awaitable[Outcome]]
"""Sends a suspect again."""
Record = Callable[[SuspectRequest, Outcome], None]
"""Records a suspect's final outcome."""
Probe = Callable[[Message], Awaitable[bool]]
"""Sends another message and records its outcome. Returns whether that shows the receiver to be working."""


class PoisonDetector:
    """Tracks the suspect requests of one copy, and decides which of them are poison."""

    def __init__(self) -> None:
        self.suspects: dict[str, SuspectRequest] = {}
        """The suspects, by idempotency key."""
        self._rejected_at: dict[bytes | None, float] = {}
        """The time of each recent rejection, by message key."""
        self._random = random.Random(0)

    def record_failure(self, idempotency_key: str, messages: Sequence[Message], error: Unavailable) -> SuspectRequest:
        suspect = self.suspects.setdefault(idempotency_key, SuspectRequest(idempotency_key, messages, error))
        suspect.error = error
        return suspect

    def retry_seconds_left(self, suspect: SuspectRequest) -> float:
        """Returns how much longer the suspect must be retried before it may be rejected."""
        now = time.monotonic()
        self._rejected_at = {key: at for key, at in self._rejected_at.items() if now - at < _RECENT_SECONDS}
        return 0.0 if self._rejected_at else max(0.0, suspect.failing_since + MIN_RETRY_SECONDS - now)

    async def resolve(
        self, suspects: list[SuspectRequest], unsent: Iterable[Message], retry: Retry, record: Record, probe: Probe
    ) -> None:
        """Gives each suspect its final outcome, or raises the error of one that has none yet.

        The probes are taken from `unsent`, which must be in order.
        """
        deadline = time.monotonic() + _PROBING_SECONDS
        queues = _queues_by_key(unsent, {message.key for suspect in suspects for message in suspect.messages})
        probe_succeeded = False
        while suspects := await self._retry_all(suspects, retry, record, probe_succeeded):
            if all(map(self._is_poison, suspects)):
                # No more probes are needed. Only the minimum retry time has yet to pass.
                probe_succeeded = False
                await asyncio.sleep(min(1.0, *map(self.retry_seconds_left, suspects)))
                continue
            out_of_time = probe_succeeded and time.monotonic() > deadline
            if out_of_time or not await self._probe_until_success(suspects, queues, probe):
                raise suspects[0].error
            probe_succeeded = True

    async def _retry_all(
        self, suspects: list[SuspectRequest], retry: Retry, record: Record, probe_succeeded: bool
    ) -> list[SuspectRequest]:
        """Retries each suspect once, and returns those that still have no final outcome."""
        results = await asyncio.gather(*map(retry, suspects), return_exceptions=True)
        unresolved, failure = [], None
        for suspect, result in zip(suspects, results, strict=True):
            if isinstance(result, REQUEST_ERRORS):
                suspect.error = result
                suspect.lone_failures += probe_succeeded
                may_reject = self._is_poison(suspect) and not self.retry_seconds_left(suspect)
                if not may_reject:
                    unresolved.append(suspect)
                    continue
                result = suspect.reason
                if len(suspect.messages) == 1:
                    self._rejected_at[suspect.messages[0].key] = time.monotonic()
            if isinstance(result, BaseException):
                failure = result
            else:
                record(suspect, result)
        if failure:
            raise failure
        return unresolved

    async def _probe_until_success(
        self, suspects: list[SuspectRequest], queues: list[deque[Message]], probe: Probe
    ) -> bool:
        """Returns whether a probe succeeded. Keys are drawn at random, so a run of bad ones cannot hide the rest."""
        failures, deadline = 0, time.monotonic() + _PROBING_SECONDS
        while queues and failures < _MAX_FAILED_PROBES and time.monotonic() < deadline:
            drawn = self._random.randrange(len(queues))
            queues[drawn], queues[-1] = queues[-1], queues[drawn]
            queue = queues.pop()
            try:
                succeeded = await probe(queue.popleft())
            except REQUEST_ERRORS:
                # The queue is not put back, since the key's later messages must not overtake this one.
                failures += 1
                for suspect in suspects:
                    suspect.probe_failures += bool(suspect.lone_failures)
                continue
            if queue:
                queues.append(queue)
            if succeeded:
                return True
        return False

    def _is_poison(self, suspect: SuspectRequest) -> bool:
        first, *rest = suspect.messages
        # A key that was just rejected may have many more messages like that one, so one lone failure is enough.
        key_was_just_rejected = not rest and first.key is not None and first.key in self._rejected_at
        if suspect.lone_failures and key_was_just_rejected:
            return True
        probe_failure_rate = (suspect.probe_failures + 1) / (suspect.probe_failures + suspect.lone_failures + 2)
        return probe_failure_rate**suspect.lone_failures < _MAX_CHANCE


def _queues_by_key(messages: Iterable[Message], blocked: set[bytes | None]) -> list[deque[Message]]:
    """Returns a queue for each key that is not blocked, and one for each message with no key."""
    queues: dict[bytes | int, deque[Message]] = {}
    for number, message in enumerate(messages):
        if message.key is None or message.key not in blocked:
            queues.setdefault(number if message.key is None else message.key, deque()).append(message)
    return list(queues.values())
