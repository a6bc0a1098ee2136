"""How much of a redriven message an upsert can take without overwriting a newer update of its row."""

import time
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from duto_i18n import tr
from duto_runtime.kafka.dead_letters import Skip
from duto_runtime.redrive.rows import Update, update_of, without_fields
from duto_runtime.sdk.message import Message, Partition
from duto_runtime.sdk.origin import Origin
from duto_runtime.sdk.settings import Traits

Firsts = Mapping[Partition, int]
"""The first offset that each partition of the upsert's topics still has."""
_CLOCK_SKEW_MS = 2000
"""Between a node and the broker. More than this makes letters uncertain, and no verdict wrong."""


class Arrival(NamedTuple):
    """A message of one of the upsert's topics, without its value."""

    topic: str
    key: bytes | None
    place: Origin
    """In that topic."""
    origin: Origin
    """The same, unless a Transform made it of a redriven letter."""
    update: Update

    @property
    def is_marked(self) -> bool:
        return self.origin.topic_id != self.place.topic_id

    def __str__(self) -> str:
        return f"{self.topic} {self.place.partition}@{self.place.offset}"


class Decision(NamedTuple):
    writes: bool
    given_up: frozenset[str] = frozenset()
    """The fields to leave out of what is written."""
    skip: Skip | None = None
    """Why it stays a dead letter. An uncertain one is also written, if some of its fields are beyond doubt."""

    def value(self, whole: bytes | None) -> bytes | None:
        return without_fields(whole, self.given_up) if whole and self.given_up else whole


class ConflictChecker:
    """`watch` each redriven message, have it `see` what the upsert has taken since, and then `decide` on each."""

    def __init__(self, traits: Traits) -> None:
        self._traits = traits
        self._seen: dict[Hashable, dict[Hashable, Arrival]] = {}
        """For each watched row, the last arrival of each kind, which stands for those before it."""

    def arrival(self, message: Message, topic_id: str) -> Arrival | None:
        """None if the message updates no row."""
        update = update_of(message, self._traits)
        return update and _arrival(message, topic_id, update)

    def watch(self, arrival: Arrival) -> None:
        self._seen.setdefault(arrival.update.row, {})

    def see(self, message: Message, topic_id: str) -> bool:
        """Returns whether its row is watched."""
        update = update_of(message, self._traits)
        if update is None or (seen := self._seen.get(update.row)) is None:
            return False
        arrival = _arrival(message, topic_id, update)
        kind = arrival.origin.topic_id, arrival.origin.partition, update.spelling, update.fields
        if kind not in seen or _follows(arrival, seen[kind]):
            seen[kind] = arrival
        return True

    def decide(self, redriven: Arrival, firsts: Firsts) -> Decision:
        own, forced = redriven.update.fields, redriven.origin.forced
        newer: dict[str, Arrival] = {}
        doubted: dict[str, Arrival] = {}
        doubt = later = None
        for other in self._seen[redriven.update.row].values():
            if (follows := _follows(other, redriven)) is False:
                continue
            sure, theirs = follows and other.update.spelling == redriven.update.spelling, other.update.fields
            if sure:
                later = other
            if own and theirs is not None:
                (newer if sure else doubted).update(dict.fromkeys(own & theirs, other))
            elif not sure:
                doubt = tr("{other} may be a newer message for the same row", other=other)
        if later and (not own or newer.keys() == own or self._is_replaced(redriven)):
            return Decision(
                False, skip=Skip("superseded", tr("its row came again, or was deleted, at {later}", later=later))
            )
        if forced:
            return Decision(True, frozenset(newer))
        if doubt := doubt or _gap(redriven, firsts, partial=later is not None):
            return Decision(False, skip=Skip("uncertain", doubt))
        if fields := sorted(doubted.keys() - newer.keys()):
            reason = f"{doubted[fields[0]]} may be a newer message for the same row, and also sets {', '.join(fields)}"
            given_up = frozenset({*newer, *doubted})
            return Decision(given_up != own, given_up, Skip("uncertain", reason[:1000]))
        return Decision(True, frozenset(newer))

    def _is_replaced(self, redriven: Arrival) -> bool:
        """Whether a later message has deleted or replaced the whole row."""
        update = redriven.update
        return any(
            other.update.fields is None and other.update.spelling == update.spelling and _follows(other, redriven)
            for other in self._seen[update.row].values()
        )


def _arrival(message: Message, topic_id: str, update: Update) -> Arrival:
    redrive = message.redrive
    place = Origin(redrive.origin_id if redrive else topic_id, message.partition, message.offset, message.timestamp)
    return Arrival(message.topic, message.key, place, (redrive and redrive.origin) or place, update)


def _follows(one: Arrival, other: Arrival) -> bool | None:
    """Whether `one` is the newer update. None if that cannot be told."""
    first, second = one.origin, other.origin
    if _where(first) == _where(second):
        return one.place.follows(other.place)
    if first.topic_id == second.topic_id or not (one.is_marked or other.is_marked):
        return first.follows(second)
    if other.is_marked and (answer := _follows_slot(one, other)) is not None:
        return answer
    if one.is_marked and (answer := _follows_slot(other, one)) is not None:
        return not answer
    return None


def _where(origin: Origin) -> tuple[str, int, int, int]:
    return origin.topic_id, origin.partition, origin.offset, origin.timestamp


def _follows_slot(one: Arrival, marked: Arrival) -> bool | None:
    """A result is in its topic only after its source was in its own, so its time proves it older, and never newer."""
    at, origin = one.origin, marked.origin
    if slot := origin.slot(at.topic_id, at.partition):
        if at.offset < slot[1] and at.timestamp > origin.noted_at + _CLOCK_SKEW_MS:
            return None  # The log was cut, and has given that offset to a newer message.
        in_order = origin.ordered == "all" or (origin.ordered == "key" and one.key == marked.key)
        if at.offset >= slot[0] or in_order:
            return at.offset >= slot[1]
    return False if at.timestamp < origin.timestamp else None


def _gap(redriven: Arrival, firsts: Firsts, *, partial: bool) -> str | None:
    """Why a later message may have gone unseen. Compaction keeps a row's last message, and not all of its fields."""
    origin = redriven.origin
    expired = origin.kept_until is not None and time.time() * 1000 >= origin.kept_until
    if expired and partial:
        return tr("its row came again, and the retention has passed of the messages that tell which fields are newer")
    for at, first in firsts.items():
        if at == (origin.topic_id, origin.partition):
            trimmed = first > origin.offset + 1
        elif slot := origin.slot(*at):
            trimmed = first > slot[1]
        else:
            trimmed = first > 0 and expired
        if trimmed:
            return tr("messages that came after it have been trimmed from the upsert's topics")
    return None
