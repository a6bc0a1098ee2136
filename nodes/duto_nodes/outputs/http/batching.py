"""Several messages in each request."""

import time
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import NamedTuple

from duto_i18n import tr
from duto_nodes.formats.json_text import scan
from duto_nodes.outputs.http.config import Batching
from duto_nodes.outputs.http.poison import FAULTS, Refusal, Suspect, may_be_taken
from duto_nodes.outputs.http.sender import Courier, Schedule, Target
from duto_runtime.sdk.duration import seconds
from duto_runtime.sdk.errors import Rejected, Unavailable
from duto_runtime.sdk.message import Batch, Message, Place
from duto_runtime.sdk.node import Rejections, Seal


class Item(NamedTuple):
    message: Message
    target: Target
    json: bytes


@dataclass
class Bundle:
    """The items of one request."""

    items: list[Item] = field(default_factory=list)
    size: int = 1


def json_line(value: bytes | None) -> bytes:
    """The value on one line. It must be exactly one JSON value, or it could pass for several messages."""
    if not value:
        raise Rejected(f"the value is {'null' if value is None else 'empty'}, and a batch holds only JSON")
    value = value.removeprefix(BOM_UTF8)
    try:
        scan(value.decode())
    except (ValueError, RecursionError) as error:
        raise Rejected(tr("a batch holds only JSON in UTF-8, and the value is not: {error}", error=error)) from None
    return value.strip().replace(b"\r", b" ").replace(b"\n", b" ")


def cut(items: Iterable[Item], batching: Batching, rank: Callable[[int], float]) -> list[Bundle]:
    """No message is in an earlier bundle than an older one of its key. `rank` orders a topic's partitions."""

    def order(item: Item) -> tuple[str, float, int]:
        topic, partition, offset = item.message.place
        return topic, rank(partition), offset

    bundles: list[Bundle] = []
    by_target: dict[Target, int] = {}
    by_key: dict[bytes | None, int] = {}
    for item in sorted(items, key=order):
        number = by_target.get(item.target, -1)
        if (
            number < by_key.get(item.message.key, 0)
            or len(bundles[number].items) == batching.size
            or bundles[number].size + len(item.json) + 1 > batching.max_bytes
        ):
            number = by_target[item.target] = len(bundles)
            bundles.append(Bundle())
        bundles[number].items.append(item)
        bundles[number].size += len(item.json) + 1
        if item.message.key is not None:
            by_key[item.message.key] = number
    return bundles


def body(items: Sequence[Item], batching: Batching) -> bytes:
    values = [item.json for item in items]
    return b"[%b]" % b",".join(values) if batching.format == "json" else b"\n".join(values) + b"\n"


SEAL_SECONDS = 2.0
_SEAL_BYTES = 32 * 1024 * 1024
_SEAL_MESSAGES = 20_000


class Batches:
    def __init__(
        self, courier: Courier, batching: Batching, rate: float | None, reject: Callable[[Rejections], None]
    ) -> None:
        self._courier = courier
        self._batching = batching
        self._reject = reject
        self._flush = seconds(batching.flush)
        self._most = max(1.0, rate * SEAL_SECONDS) if rate else float(_SEAL_MESSAGES)
        self._budget = min(self._most, courier.concurrency)
        """How many requests a seal may need. It follows the receiver's speed."""
        self._overdue: dict[Suspect, Sequence[Item]] = {}
        self._clear()

    def _clear(self) -> None:
        self.items: list[Item] = []
        self._counts: Counter[Target] = Counter()
        self._requests = self._bytes = 0
        self._since = 0.0
        self._full = False

    def write(self, batch: Batch) -> None:
        # A write to a full stage is a seal being rebuilt, whose extent is fixed already.
        bounded = not self._full
        if not self.items:
            self._since = time.monotonic()
        for index, message in enumerate(batch):
            try:
                item = Item(message, self._courier.targets.of(message), json_line(message.value))
            except Rejected as rejected:
                batch.reject(index, str(rejected))
                continue
            opens = self._counts[item.target] % self._batching.size == 0
            if bounded and self._lacks_room(opens):
                self._full = True
                if index:
                    batch.stop_at(index)
                    return
            self.items.append(item)
            self._counts[item.target] += 1
            self._requests += opens
            self._bytes += len(item.json)

    def due(self) -> bool:
        filled = len(self.items) == self._requests * self._batching.size
        return self._full or filled or time.monotonic() - self._since >= self._flush

    def send(self, seal: Seal) -> None:
        progress = self._courier.progress
        if progress.seal != seal.id:
            progress.seal, progress.requests = seal.id, {}
            progress.suspects.open.clear()
        resumed, began = bool(progress.requests), time.monotonic()
        bundles = cut(self.items, self._batching, partial(self._courier.rank, seal))
        while overdue := self._send(bundles):
            resumed = True
            self._resolve(overdue, bundles, seal)
        if not resumed:
            self._adapt(time.monotonic() - began)
        for probes in filter(None, (progress.probes, progress.unsure_probes)):
            probes.difference_update(_identity(item.message) for item in self.items)
        self._clear()

    def _send(self, bundles: list[Bundle]) -> dict[Suspect, Sequence[Item]]:
        """Returns the requests that have failed for long enough to be tried against others, or raises."""
        courier = self._courier
        self._overdue = {}
        schedule = Schedule([item.message.key for item in bundle.items] for bundle in bundles)
        courier.client.run(schedule.run(lambda job: self._deliver(bundles[job].items, schedule), courier.concurrency))
        failure = schedule.failure()
        if failure and not (self._overdue and all(isinstance(each, FAULTS) for each in schedule.failures)):
            raise failure
        return self._overdue

    def _lacks_room(self, opens: bool) -> bool:
        if opens and (self._requests + 1 > self._budget or len(self.items) >= _SEAL_MESSAGES):
            return True
        return self._bytes >= min(_SEAL_BYTES, self._budget * self._batching.max_bytes)

    def _adapt(self, took: float) -> None:
        if took > SEAL_SECONDS or self._full:
            fits = self._requests * min(SEAL_SECONDS / max(took, 0.001), 4)
            # Requests that ran side by side would be no quicker for being fewer.
            self._budget = min(self._most, max(fits, self._courier.concurrency))

    async def _deliver(self, items: Sequence[Item], schedule: Schedule, whole: Suspect | None = None) -> bool:
        """Halves a refused request until the refused messages stand alone. False if the schedule stopped first.

        `whole` is what is known against the request that this is a half of.
        """
        progress = self._courier.progress
        key = self._courier.key(item.message for item in items)
        unsure = progress.unsure_probes
        if unsure and len(items) > 1 and any(_identity(item.message) in unsure for item in items):
            progress.requests.setdefault(key, tr("one of its messages must go alone"))
        if key not in progress.requests:
            if not await progress.pace.wait(schedule.stopped):
                return False
            try:
                progress.requests[key] = await self._request(items, key)
            except FAULTS as fault:
                progress.requests[key] = self._blame(items, key, fault, whole)
        if (refusal := progress.requests[key]) is None:
            return True
        if len(items) == 1:
            self._reject([(items[0].message, refusal)])
            return True
        whole, (first, second) = progress.suspects.open.get(key, whole), _halves(items)
        if not await self._deliver(first, schedule, whole):
            return False
        if whole and progress.requests[self._courier.key(item.message for item in first)] is None:
            # The half that is left may have no other messages to be tried against.
            whole = replace(whole, strikes=whole.strikes + 1)
        return await self._deliver(second, schedule, whole)

    async def _request(self, items: Sequence[Item], key: str) -> Refusal:
        """Leaves out the messages that went ahead as probes."""
        courier = self._courier
        if probes := courier.progress.probes:
            if not (items := [item for item in items if _identity(item.message) not in probes]):
                return None
            key = courier.key(item.message for item in items)
        messages = [item.message for item in items]
        return await courier.deliver(items[0].target, key, body(items, self._batching), messages)

    def _blame(self, items: Sequence[Item], key: str, fault: Unavailable, whole: Suspect | None) -> str:
        """Returns a reason to halve the request, or raises the fault.

        A server that keeps answering with an error has not taken the request. With no answer of its own it may have,
        and would not know the halves, so those wait for proof that the request is at fault.
        """
        suspects = self._courier.progress.suspects
        messages = [item.message for item in items]
        if whole and key not in suspects.open:
            suspects.open[key] = Suspect(key, messages, fault, whole.since, whole.strikes)
        suspect = suspects.note(key, messages, fault)
        if suspects.patience_left(suspect):
            raise fault
        if len(items) == 1 or (may_be_taken(fault) and not whole):
            self._overdue[suspect] = items
            raise fault
        return suspect.reason

    def _resolve(self, overdue: dict[Suspect, Sequence[Item]], bundles: list[Bundle], seal: Seal) -> None:
        """Probes with single messages, which come from after the seal too, since it may hold no others."""
        courier, progress = self._courier, self._courier.progress

        async def retry(suspect: Suspect) -> Refusal:
            await progress.pace.wait(lambda: False)
            return await self._request(overdue[suspect], suspect.key)

        def settle(suspect: Suspect, refusal: Refusal) -> None:
            progress.requests[suspect.key] = refusal
            suspect.strikes = 0  # They do not say which of its halves is at fault.

        async def probe(message: Message) -> bool:
            try:
                item = Item(message, courier.targets.of(message), json_line(message.value))
            except Rejected as rejected:
                self._reject([(message, str(rejected))])
                return False
            await progress.pace.wait(lambda: False)
            try:
                refusal = await self._request([item], courier.key((message,)))
            except FAULTS as fault:
                if may_be_taken(fault):
                    progress.unsure_probes.add(_identity(message))
                raise
            if refusal is not None:
                self._reject([(message, refusal)])
            progress.probes.add(_identity(message))
            return refusal is None

        sealed = [item.message for bundle in bundles for item in self._unsent(bundle.items)]
        # A request that has failed keeps its messages, so that it is repeated under the same key.
        failed = [each for key, each in progress.suspects.open.items() if key not in progress.requests]
        taken = progress.probes | {_identity(message) for each in failed for message in each.messages}
        behind = {message.key for each in failed for message in each.messages} - {None}
        unsent = chain(sealed, seal.following())
        others = (message for message in unsent if _identity(message) not in taken and message.key not in behind)
        courier.client.run(progress.suspects.resolve(list(overdue), others, retry, settle, probe))

    def _unsent(self, items: Sequence[Item]) -> Sequence[Item]:
        answers, key = self._courier.progress.requests, self._courier.key(item.message for item in items)
        if key not in answers:
            return items
        if answers[key] is None or len(items) == 1:
            return []
        return [item for half in _halves(items) for item in self._unsent(half)]


def _halves(items: Sequence[Item]) -> tuple[Sequence[Item], Sequence[Item]]:
    return items[: len(items) // 2], items[len(items) // 2 :]


def _identity(message: Message) -> tuple[Place, int]:
    return message.place, message.timestamp
