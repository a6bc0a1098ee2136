"""Sends several messages in each request.

Messages are staged until the runtime seals them. A seal always gives the same request bodies and idempotency keys, so a
receiver can recognise a repeat. A refused request is split in halves until each refused message is alone.
"""

import time
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import NamedTuple

from duto_i18n import tr
from duto_nodes.formats.json_text import scan_json
from duto_nodes.outputs.http.config import Batching
from duto_nodes.outputs.http.poison import REQUEST_ERRORS, Outcome, SuspectRequest, may_have_arrived
from duto_nodes.outputs.http.sender import KeyOrderScheduler, RequestSender, Target
from duto_runtime import Batch, Message, Rejected, Seal, Unavailable, seconds
from duto_runtime.sdk.message import Place
from duto_runtime.sdk.node import Rejections

SEAL_SECONDS = 2.0
"""About how long one seal should take to send."""
_MAX_SEAL_BYTES = 32 * 1024 * 1024
_MAX_SEAL_MESSAGES = 20_000
_MUST_SPLIT = "one of its messages must be sent alone"  # verbatim
"""An outcome that only makes a request split, and is never shown."""


class Item(NamedTuple):
    """A staged message, with where it goes and its value as one line of JSON."""

    message: Message
    target: Target
    json: bytes


@dataclass
class RequestBody:
    items: list[Item] = field(default_factory=list)
    byte_count: int = 1


def json_line(value: bytes | None) -> bytes:
    """Returns the value on one line. It must be exactly one JSON value, or it could pass for several messages."""
    if value is None:
        raise Rejected(tr("the value is null, and a batch holds only JSON"))
    if not value:
        raise Rejected(tr("the value is empty, and a batch holds only JSON"))
    value = value.removeprefix(BOM_UTF8)
    try:
        scan_json(value.decode())
    except (ValueError, RecursionError) as error:
        raise Rejected(tr("a batch holds only JSON in UTF-8, and the value is not: {error}", error=error)) from None
    return value.strip().replace(b"\r", b" ").replace(b"\n", b" ")


def request_bodies(items: Iterable[Item], batching: Batching, rank: Callable[[int], float]) -> list[RequestBody]:
    """Groups the items into bodies, in the same way however they were staged. `rank` orders a topic's partitions."""

    def order(item: Item) -> tuple[str, float, int]:
        topic, partition, offset = item.message.place
        return topic, rank(partition), offset

    bodies: list[RequestBody] = []
    last_body_of_target: dict[Target, int] = {}
    last_body_of_key: dict[bytes | None, int] = {}
    for item in sorted(items, key=order):
        number = last_body_of_target.get(item.target, -1)
        # The target may have no body yet, or only one that would overtake an older message of this key.
        has_usable_body = number >= last_body_of_key.get(item.message.key, 0)
        if (
            not has_usable_body
            or len(bodies[number].items) == batching.size
            or bodies[number].byte_count + len(item.json) + 1 > batching.max_bytes
        ):
            number = last_body_of_target[item.target] = len(bodies)
            bodies.append(RequestBody())
        bodies[number].items.append(item)
        bodies[number].byte_count += len(item.json) + 1
        if item.message.key is not None:
            last_body_of_key[item.message.key] = number
    return bodies


def encode_body(items: Sequence[Item], batching: Batching) -> bytes:
    values = [item.json for item in items]
    return b"[%b]" % b",".join(values) if batching.format == "json" else b"\n".join(values) + b"\n"


class BatchMode:
    """Stages messages in `write`, and sends them in `send`. Here `key` alone means an idempotency key."""

    def __init__(
        self, sender: RequestSender, batching: Batching, rate: float | None, reject: Callable[[Rejections], None]
    ) -> None:
        self._sender = sender
        self._batching = batching
        self._reject = reject
        self._flush_seconds = seconds(batching.flush)
        self._max_budget = max(1.0, rate * SEAL_SECONDS) if rate else float(_MAX_SEAL_MESSAGES)
        self._request_budget = min(self._max_budget, sender.concurrency)
        """How many requests a seal may need. It follows the receiver's speed."""
        self._to_resolve: dict[SuspectRequest, Sequence[Item]] = {}
        """The requests that have failed for long enough to be compared with probes."""
        self._clear()

    def _clear(self) -> None:
        self.staged: list[Item] = []
        self._counts_by_target: Counter[Target] = Counter()
        self._request_count = self._byte_count = 0
        self._first_staged_at = 0.0
        self._full = False

    def write(self, batch: Batch) -> None:
        # The runtime writes to a full stage only to rebuild a seal. That seal's messages are fixed, so all must fit.
        has_limit = not self._full
        if not self.staged:
            self._first_staged_at = time.monotonic()
        for index, message in enumerate(batch):
            try:
                item = Item(message, self._sender.targets.render(message), json_line(message.value))
            except Rejected as rejected:
                batch.reject(index, str(rejected))
                continue
            starts_request = self._counts_by_target[item.target] % self._batching.size == 0
            if has_limit and self._lacks_room(starts_request):
                self._full = True
                if index:
                    batch.stop_at(index)
                    return
            self.staged.append(item)
            self._counts_by_target[item.target] += 1
            self._request_count += starts_request
            self._byte_count += len(item.json)

    def due(self) -> bool:
        all_requests_full = len(self.staged) == self._request_count * self._batching.size
        return self._full or all_requests_full or time.monotonic() - self._first_staged_at >= self._flush_seconds

    def send(self, seal: Seal) -> None:
        progress = self._sender.progress
        if progress.seal_id != seal.id:
            progress.seal_id = seal.id
            progress.request_outcomes = {}
            progress.poison.suspects.clear()
        was_interrupted = bool(progress.request_outcomes)
        started_at = time.monotonic()
        bodies = request_bodies(self.staged, self._batching, partial(self._sender.rank, seal))
        while suspects := self._send_all(bodies):
            was_interrupted = True
            self._resolve_suspects(suspects, bodies, seal)
        if not was_interrupted:
            self._adapt_budget(time.monotonic() - started_at)
        for probes in filter(None, (progress.finished_probes, progress.uncertain_probes)):
            probes.difference_update(_identity(item.message) for item in self.staged)
        self._clear()

    def _send_all(self, bodies: list[RequestBody]) -> dict[SuspectRequest, Sequence[Item]]:
        """Sends what has no outcome yet. Returns the suspects to resolve, or raises the failure to retry after."""
        sender = self._sender
        self._to_resolve = {}
        scheduler = KeyOrderScheduler([item.message.key for item in body.items] for body in bodies)
        sender.client.run(scheduler.run(lambda job: self._deliver(bodies[job].items, scheduler), sender.concurrency))
        only_request_errors = all(isinstance(failure, REQUEST_ERRORS) for failure in scheduler.failures)
        probes_can_help = self._to_resolve and only_request_errors
        if (failure := scheduler.worst_failure()) and not probes_can_help:
            raise failure
        return self._to_resolve

    def _lacks_room(self, starts_request: bool) -> bool:
        if starts_request and (
            self._request_count + 1 > self._request_budget or len(self.staged) >= _MAX_SEAL_MESSAGES
        ):
            return True
        return self._byte_count >= min(_MAX_SEAL_BYTES, self._request_budget * self._batching.max_bytes)

    def _adapt_budget(self, elapsed: float) -> None:
        if elapsed > SEAL_SECONDS or self._full:
            affordable = self._request_count * min(SEAL_SECONDS / max(elapsed, 0.001), 4)
            # Requests that ran side by side would be no quicker for being fewer.
            self._request_budget = min(self._max_budget, max(affordable, self._sender.concurrency))

    async def _deliver(
        self, items: Sequence[Item], scheduler: KeyOrderScheduler, parent: SuspectRequest | None = None
    ) -> bool:
        """Sends one request, and splits it if it is refused. Returns False if the scheduler stopped first.

        `parent` is the suspect request that this one is a half of.
        """
        progress = self._sender.progress
        outcomes, uncertain = progress.request_outcomes, progress.uncertain_probes
        key = self._key(items)
        if uncertain and len(items) > 1 and any(_identity(item.message) in uncertain for item in items):
            # The receiver may have that message under its own key, and would not recognise it inside this request.
            outcomes.setdefault(key, _MUST_SPLIT)
        if key not in outcomes:
            if not await progress.rate_limiter.wait(scheduler.stopped):
                return False
            try:
                outcomes[key] = await self._request(items, key)
            except REQUEST_ERRORS as error:
                outcomes[key] = self._reason_to_split(items, key, error, parent)
        if (reason := outcomes[key]) is None:
            return True
        if len(items) == 1:
            self._reject([(items[0].message, reason)])
            return True
        parent = progress.poison.suspects.get(key, parent)
        first, second = _halves(items)
        if not await self._deliver(first, scheduler, parent):
            return False
        if parent and outcomes[self._key(first)] is None:
            # The first half counts as a successful probe, since the second may have no other messages to probe with.
            parent = replace(parent, lone_failures=parent.lone_failures + 1)
        return await self._deliver(second, scheduler, parent)

    async def _request(self, items: Sequence[Item], key: str) -> Outcome:
        """Sends the items, except those that were already sent as probes."""
        if probes := self._sender.progress.finished_probes:
            items = [item for item in items if _identity(item.message) not in probes]
            if not items:
                return None
            key = self._key(items)
        messages = [item.message for item in items]
        return await self._sender.send(items[0].target, key, encode_body(items, self._batching), messages)

    def _reason_to_split(
        self, items: Sequence[Item], key: str, error: Unavailable, parent: SuspectRequest | None
    ) -> str:
        """Records a failed request. Returns a reason if it may be split now, and otherwise raises the error."""
        poison = self._sender.progress.poison
        messages = [item.message for item in items]
        if parent and key not in poison.suspects:
            poison.suspects[key] = SuspectRequest(key, messages, error, parent.failing_since, parent.lone_failures)
        suspect = poison.record_failure(key, messages, error)
        if poison.retry_seconds_left(suspect):
            raise error
        # Both cases must wait until probes show that this is no outage. Halves have new keys, so a receiver that
        # stored the whole request would store them again.
        would_be_dead_letter = len(items) == 1
        split_could_duplicate = may_have_arrived(error) and not parent
        if would_be_dead_letter or split_could_duplicate:
            self._to_resolve[suspect] = items
            raise error
        return suspect.reason

    def _resolve_suspects(
        self, suspects: dict[SuspectRequest, Sequence[Item]], bodies: list[RequestBody], seal: Seal
    ) -> None:
        """Retries the suspects in turn with single messages as probes."""
        sender, progress = self._sender, self._sender.progress

        async def retry(suspect: SuspectRequest) -> Outcome:
            await progress.rate_limiter.wait(lambda: False)
            return await self._request(suspects[suspect], suspect.idempotency_key)

        def record(suspect: SuspectRequest, outcome: Outcome) -> None:
            progress.request_outcomes[suspect.idempotency_key] = outcome
            suspect.lone_failures = 0  # They do not say which of its halves is the poison.

        async def probe(message: Message) -> bool:
            try:
                item = Item(message, sender.targets.render(message), json_line(message.value))
            except Rejected as rejected:
                self._reject([(message, str(rejected))])
                return False
            await progress.rate_limiter.wait(lambda: False)
            try:
                outcome = await self._request([item], self._key([item]))
            except REQUEST_ERRORS as error:
                if may_have_arrived(error):
                    progress.uncertain_probes.add(_identity(message))
                raise
            if outcome is not None:
                self._reject([(message, outcome)])
            progress.finished_probes.add(_identity(message))
            return outcome is None

        candidates = self._probe_candidates(bodies, seal)
        sender.client.run(progress.poison.resolve(list(suspects), candidates, retry, record, probe))

    def _probe_candidates(self, bodies: list[RequestBody], seal: Seal) -> Iterable[Message]:
        """Returns the unsent messages that may be sent alone. The seal may hold none, so later ones are included."""
        progress = self._sender.progress
        sealed = [item.message for body in bodies for item in self._unsent(body.items)]
        failing = [
            message
            for key, suspect in progress.poison.suspects.items()
            if key not in progress.request_outcomes
            for message in suspect.messages
        ]
        # A request that has failed keeps its messages, so that it is repeated under the same idempotency key.
        excluded = progress.finished_probes | set(map(_identity, failing))
        # A probe must not overtake a failing message that has the same message key.
        blocked_keys = {message.key for message in failing} - {None}
        unsent = chain(sealed, seal.following())
        return (message for message in unsent if _identity(message) not in excluded and message.key not in blocked_keys)

    def _unsent(self, items: Sequence[Item]) -> Sequence[Item]:
        """Returns the items that have no final outcome, following a refused request into its halves."""
        outcomes, key = self._sender.progress.request_outcomes, self._key(items)
        if key not in outcomes:
            return items
        if outcomes[key] is None or len(items) == 1:
            return []
        return [item for half in _halves(items) for item in self._unsent(half)]

    def _key(self, items: Sequence[Item]) -> str:
        return self._sender.idempotency_key(item.message for item in items)


def _halves(items: Sequence[Item]) -> tuple[Sequence[Item], Sequence[Item]]:
    return items[: len(items) // 2], items[len(items) // 2 :]


def _identity(message: Message) -> tuple[Place, int]:
    return message.place, message.timestamp
