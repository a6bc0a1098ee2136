"""Telling a request that the receiver can never take from an outage. Both get the same error, again and again.

The difference is what other messages get. A suspect is tried in turn with them, and is given up only once it has failed
so often between their successes that chance cannot explain it. In an outage there are no such successes.
"""

import asyncio
import random
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field

from duto_i18n import tr
from duto_nodes.connections.http.client import Unanswered
from duto_runtime.sdk.errors import Unavailable
from duto_runtime.sdk.message import Message

PATIENCE_SECONDS = 10.0
"""The least time for which a request is retried, unless another was given up within `_RECENT_SECONDS`."""
_RECENT_SECONDS = 60.0
_CHANCE = 1e-4
"""At the rate at which other messages fail. Where none does, that takes five failures."""
_MOST_MISSES = 3
"""Other messages that may fail in a row before it counts as an outage."""
_PROBING_SECONDS = 10.0
"""After which one call begins no further round. The next call goes on from there."""

Refusal = str | None
"""A final answer: the reason for a dead letter, or None for a delivery."""


class ServerError(Unavailable):
    """A 5xx that does not ask the sender to come back later."""

    def __init__(self, message: str, status: int, excerpt: str) -> None:
        super().__init__(message)
        self.status = status
        self.excerpt = excerpt


FAULTS = (ServerError, Unanswered)
"""The failures that a request's own content can cause."""


def may_be_taken(fault: Unavailable) -> bool:
    """Whether the receiver may have the request all the same, since the error is not its own answer."""
    return not isinstance(fault, ServerError) or fault.status in (502, 504)


@dataclass(eq=False)
class Suspect:
    """A request that has met a fault, and has no final answer yet."""

    key: str
    """Its `Idempotency-Key`."""
    messages: Sequence[Message]
    fault: Unavailable
    since: float = field(default_factory=time.monotonic)
    strikes: int = 0
    """Its failures that came right after another message's success."""
    misses: int = 0
    """The failures of other messages since its first strike."""

    @property
    def reason(self) -> str:
        excerpt = f": {self.fault.excerpt}" if isinstance(self.fault, ServerError) and self.fault.excerpt else ""
        return tr(
            "it failed at every attempt, while the receiver took other messages. {fault}{excerpt}",
            fault=self.fault,
            excerpt=excerpt,
        )


class Suspects:
    """Those of one copy."""

    def __init__(self) -> None:
        self.open: dict[str, Suspect] = {}
        self._given_up: dict[bytes | None, float] = {}
        """When, by message key, for the recent ones."""
        self._dice = random.Random(0)

    def note(self, key: str, messages: Sequence[Message], fault: Unavailable) -> Suspect:
        suspect = self.open.setdefault(key, Suspect(key, messages, fault))
        suspect.fault = fault
        return suspect

    def patience_left(self, suspect: Suspect) -> float:
        now = time.monotonic()
        self._given_up = {key: at for key, at in self._given_up.items() if now - at < _RECENT_SECONDS}
        return 0.0 if self._given_up else max(0.0, suspect.since + PATIENCE_SECONDS - now)

    async def resolve(
        self,
        suspects: list[Suspect],
        others: Iterable[Message],
        retry: Callable[[Suspect], Awaitable[Refusal]],
        settle: Callable[[Suspect, Refusal], None],
        probe: Callable[[Message], Awaitable[bool]],
    ) -> None:
        """Give each suspect its final answer, or raise the fault of one that has none yet.

        `others` are the unsent messages, in order. `probe` gives one of them its final answer, and says whether that
        shows the receiver to be working.
        """
        deadline = time.monotonic() + _PROBING_SECONDS
        queues = _by_key(others, {message.key for suspect in suspects for message in suspect.messages})
        struck = False
        while suspects := await self._retry(suspects, retry, settle, struck):
            if all(map(self._is_proven, suspects)):
                struck = False
                await asyncio.sleep(min(1.0, *map(self.patience_left, suspects)))
            elif (struck and time.monotonic() > deadline) or not await self._probe(suspects, queues, probe):
                raise suspects[0].fault
            else:
                struck = True

    async def _retry(
        self,
        suspects: list[Suspect],
        retry: Callable[[Suspect], Awaitable[Refusal]],
        settle: Callable[[Suspect, Refusal], None],
        struck: bool,
    ) -> list[Suspect]:
        """Returns those that are still open. `struck` says that another message has just been taken."""
        outcomes = await asyncio.gather(*map(retry, suspects), return_exceptions=True)
        left, failure = [], None
        for suspect, outcome in zip(suspects, outcomes, strict=True):
            if isinstance(outcome, FAULTS):
                suspect.fault, suspect.strikes = outcome, suspect.strikes + struck
                if not self._is_proven(suspect) or self.patience_left(suspect):
                    left.append(suspect)
                    continue
                outcome = suspect.reason
                if len(suspect.messages) == 1:
                    self._given_up[suspect.messages[0].key] = time.monotonic()
            if isinstance(outcome, BaseException):
                failure = outcome
            else:
                settle(suspect, outcome)
        if failure:
            raise failure
        return left

    async def _probe(
        self, suspects: list[Suspect], queues: list[deque[Message]], probe: Callable[[Message], Awaitable[bool]]
    ) -> bool:
        """Whether another message was taken. It is drawn at random, so that a run of bad ones cannot hide the rest."""
        misses, deadline = 0, time.monotonic() + _PROBING_SECONDS
        while queues and misses < _MOST_MISSES and time.monotonic() < deadline:
            at = self._dice.randrange(len(queues))
            queues[at], queues[-1] = queues[-1], queues[at]
            queue = queues.pop()
            try:
                taken = await probe(queue.popleft())
            except FAULTS:
                misses += 1
                for suspect in suspects:
                    suspect.misses += bool(suspect.strikes)
                continue
            if queue:
                queues.append(queue)
            if taken:
                return True
        return False

    def _is_proven(self, suspect: Suspect) -> bool:
        """One strike is enough against a key that was just given up, which may have many more messages like that."""
        first, *rest = suspect.messages
        if suspect.strikes and not rest and first.key is not None and first.key in self._given_up:
            return True
        rate = (suspect.misses + 1) / (suspect.misses + suspect.strikes + 2)
        return rate**suspect.strikes < _CHANCE


def _by_key(messages: Iterable[Message], blocked: set[bytes | None]) -> list[deque[Message]]:
    """A queue for each key that is not blocked, and one for each message with no key."""
    queues: dict[bytes | int, deque[Message]] = {}
    for number, message in enumerate(messages):
        if message.key is None or message.key not in blocked:
            queues.setdefault(number if message.key is None else message.key, deque()).append(message)
    return list(queues.values())
