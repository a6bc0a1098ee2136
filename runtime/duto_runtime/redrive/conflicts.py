"""Decides how much of a redriven message an upsert can take without overwriting a newer update of its row."""

import time
from bisect import bisect_left, bisect_right, insort
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from duto_i18n import edited, tr
from duto_runtime.kafka.dead_letters import Skip
from duto_runtime.redrive.rows import Update, update_of, without_fields
from duto_runtime.sdk.message import Message, Partition
from duto_runtime.sdk.origin import Origin
from duto_runtime.sdk.row_versions import RowVersion
from duto_runtime.sdk.settings import Traits

StartOffsets = Mapping[Partition, int]
"""The first offset that each partition of the upsert's topics still holds."""
_CLOCK_SKEW_MS = 2000
"""The clock difference allowed between a node and the broker. A larger one makes results uncertain, never wrong."""


class Arrival(NamedTuple):
    """A message in one of the upsert's topics, reduced to its place and to what it updates."""

    topic: str
    key: bytes | None
    place: Origin
    """The message's position in that topic."""
    origin: Origin
    """Where it belongs in the order of updates. That is `place`, unless a Transform made it from a redriven message."""
    update: Update

    @property
    def has_upstream_origin(self) -> bool:
        return self.origin.topic_id != self.place.topic_id

    def __str__(self) -> str:
        return f"{self.topic} {self.place.partition}@{self.place.offset}"


class Decision(NamedTuple):
    """What to do with one redriven message."""

    writes: bool
    dropped_fields: frozenset[str] = frozenset()
    """The fields to leave out of what is written, because newer messages have set them or may have."""
    skip: Skip | None = None
    """Why it stays a dead letter. An uncertain message is also written, if some of its fields are beyond doubt."""

    def value(self, whole: bytes | None) -> bytes | None:
        """Returns the value to write."""
        return without_fields(whole, self.dropped_fields) if whole and self.dropped_fields else whole


class ConflictChecker:
    """Compares redriven messages with the later messages of the same rows.

    Call `watch` for each redriven message, `observe` for everything that the upsert has taken since, and then `decide`
    for each redriven message.
    """

    def __init__(self, traits: Traits) -> None:
        self._traits = traits
        self._arrivals: dict[Hashable, dict[Hashable, Arrival]] = {}
        """For each watched row, the newest arrival of each kind. It stands for the older ones of that kind."""
        self._versions: dict[Hashable, list[RowVersion]] = {}
        """For each watched row, the versions of its redriven messages, in order."""

    def arrival(self, message: Message, topic_id: str) -> Arrival | None:
        """Describes a message as an update, or returns None if it updates no row."""
        update = update_of(message, self._traits)
        return update and _arrival(message, topic_id, update)

    def watch(self, arrival: Arrival) -> None:
        self._arrivals.setdefault(arrival.update.row, {})
        if arrival.update.version:
            insort(self._versions.setdefault(arrival.update.row, []), arrival.update.version)

    def observe(self, message: Message, topic_id: str) -> bool:
        """Records a message that the upsert has taken, and returns whether its row is watched."""
        update = update_of(message, self._traits)
        if update is None or (arrivals := self._arrivals.get(update.row)) is None:
            return False
        arrival = _arrival(message, topic_id, update)
        # Two versions are of one kind if they compare in the same way with each redriven message's.
        watched, version = self._versions.get(update.row, []), update.version
        rank = version and (version.is_instant, bisect_left(watched, version), bisect_right(watched, version))
        kind = arrival.origin.topic_id, arrival.origin.partition, update.spelling, update.fields, rank
        if kind not in arrivals or _follows(arrival, arrivals[kind]):
            arrivals[kind] = arrival
        return True

    def decide(self, redriven: Arrival, start_offsets: StartOffsets) -> Decision:
        if higher := self._later_with_higher_version(redriven):
            reason = tr("its row has had a higher version since, at {message}", message=higher)
            return Decision(False, skip=Skip("superseded", reason))
        own_fields = redriven.update.fields
        newer: dict[str, Arrival] = {}  # Its fields that a newer message has surely set.
        doubted: dict[str, Arrival] = {}  # Its fields that a newer message may have set.
        later: Arrival | None = None
        doubt: str | None = None
        for other in self._arrivals[redriven.update.row].values():
            follows = _follows(other, redriven)
            # The order of arrival matters only between equal versions. The table itself compares the others.
            if follows is False or _versions_differ(other.update, redriven.update):
                continue
            # Keys that are spelled differently, like 7 and 007, are the same row only in some types of column.
            is_surely_newer = follows and other.update.spelling == redriven.update.spelling
            if is_surely_newer:
                later = other
            other_fields = other.update.fields
            if own_fields and other_fields is not None:
                (newer if is_surely_newer else doubted).update(dict.fromkeys(own_fields & other_fields, other))
            elif not is_surely_newer:
                doubt = tr("{message} may be a newer message for the same row", message=other)

        if later:
            affects_whole_row = not own_fields
            has_only_outdated_fields = newer.keys() == own_fields
            if affects_whole_row or has_only_outdated_fields or self._is_replaced(redriven):
                reason = tr("its row was updated or deleted later, at {message}", message=later)
                return Decision(False, skip=Skip("superseded", reason))
        if redriven.origin.forced:
            # The operator has accepted every doubt. Fields that are surely outdated are still left out.
            return Decision(True, frozenset(newer))
        if doubt := doubt or _why_history_is_incomplete(redriven, start_offsets, partial=later is not None):
            return Decision(False, skip=Skip("uncertain", doubt))
        if fields := sorted(doubted.keys() - newer.keys()):
            reason = tr(
                "{message} may be a newer message for the same row, and also sets {fields}",
                message=doubted[fields[0]],
                fields=", ".join(fields),
            )
            dropped = frozenset({*newer, *doubted})
            has_fields_left = dropped != own_fields
            return Decision(has_fields_left, dropped, Skip("uncertain", edited(reason, lambda text: text[:1000])))
        return Decision(True, frozenset(newer))

    def _later_with_higher_version(self, redriven: Arrival) -> Arrival | None:
        if (own := redriven.update.version) is None:
            return None
        for other in self._arrivals[redriven.update.row].values():
            version = other.update.version
            is_higher = version and version.is_instant == own.is_instant and version > own
            if is_higher and other.update.spelling == redriven.update.spelling and _follows(other, redriven):
                return other
        return None

    def _is_replaced(self, redriven: Arrival) -> bool:
        """Returns whether a later message has deleted or replaced the whole row."""
        update = redriven.update
        return any(
            other.update.fields is None and other.update.spelling == update.spelling and _follows(other, redriven)
            for other in self._arrivals[update.row].values()
        )


def _arrival(message: Message, topic_id: str, update: Update) -> Arrival:
    redrive = message.redrive
    place = Origin(redrive.origin_id if redrive else topic_id, message.partition, message.offset, message.timestamp)
    return Arrival(message.topic, message.key, place, (redrive and redrive.origin) or place, update)


def _versions_differ(one: Update, other: Update) -> bool:
    return bool(one.version and other.version and one.version != other.version)


def _follows(one: Arrival, other: Arrival) -> bool | None:
    """Returns whether `one` is the newer update, or None if that cannot be told."""
    first, second = one.origin, other.origin
    has_same_origin = _identity(first) == _identity(second)
    if has_same_origin:
        return one.place.follows(other.place)
    are_comparable = first.topic_id == second.topic_id or not (one.has_upstream_origin or other.has_upstream_origin)
    if are_comparable:
        return first.follows(second)
    if other.has_upstream_origin and (answer := _follows_slot(one, other)) is not None:
        return answer
    if one.has_upstream_origin and (answer := _follows_slot(other, one)) is not None:
        return not answer
    return None


def _identity(origin: Origin) -> tuple[str, int, int, int]:
    return origin.topic_id, origin.partition, origin.offset, origin.timestamp


def _follows_slot(one: Arrival, result: Arrival) -> bool | None:
    """Returns whether `one` is newer than a Transform's `result` of a redriven message, or None if unknown."""
    at, origin = one.origin, result.origin
    if slot := origin.slot(at.topic_id, at.partition):
        older_from, newer_from = slot
        if at.offset < newer_from and at.timestamp > origin.noted_at + _CLOCK_SKEW_MS:
            return None  # The log was truncated, and has given that offset to a newer message.
        same_source_partition = origin.ordered == "all" or (origin.ordered == "key" and one.key == result.key)
        if at.offset >= older_from or same_source_partition:
            return at.offset >= newer_from
    # A result is appended after its source was. So its timestamp can show that it is older, but never that it is newer.
    return False if at.timestamp < origin.timestamp else None


def _why_history_is_incomplete(redriven: Arrival, start_offsets: StartOffsets, *, partial: bool) -> str | None:
    """Returns why a newer message may have been missed, or None if none can have been.

    `partial` says that a newer message was seen, which set only some of the fields.
    """
    origin = redriven.origin
    expired = origin.kept_until is not None and time.time() * 1000 >= origin.kept_until
    if expired and partial:
        # Compaction keeps a row's last message, and so may have removed those that set the other fields.
        return tr(
            "its row was updated later, and the messages that show which fields are newer are past their retention"
        )
    for at, first in start_offsets.items():
        if at == (origin.topic_id, origin.partition):
            is_trimmed = first > origin.offset + 1
        elif slot := origin.slot(*at):
            is_trimmed = first > slot[1]
        else:
            is_trimmed = first > 0 and expired
        if is_trimmed:
            return tr("messages that came after it have been trimmed from the upsert's topics")
    return None
