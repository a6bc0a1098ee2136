"""How far the node has read, as checkpoints.

`started` is there once the starting point is fixed. `first/TOPIC` is the id that the topic had when it was first seen,
`offset/TOPIC/ID/PARTITION` is the next offset to read, and `marks/TOPIC/ID/PARTITION` lists the `Mark`s that prove it.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

from confluent_kafka import Message as Record

from duto_i18n import tr
from duto_nodes.inputs.kafka.fingerprints import Mark, epoch, extended, unproven
from duto_nodes.inputs.kafka.topics import Place, Topics
from duto_runtime.sdk.errors import Misconfigured

_LOOK_BACK = 16
"""How many offsets to search for a record to mark, since a transaction's markers take offsets too."""


class Bookmarks:
    def __init__(self, checkpoints: Mapping[str, Any], *, latest: bool, on_gap: str = "stop", replay: str = "") -> None:
        """`replay` is the command that replays the node."""
        self._known = dict(checkpoints)
        self._latest = latest
        self._on_gap = on_gap
        self._replay = replay
        self.moved: dict[str, Any] = {}
        """The checkpoints that are yet to be committed."""

    def take(self) -> dict[str, Any]:
        moved, self.moved = self.moved, {}
        return moved

    def offset(self, place: Place) -> int:
        return int(self._known[_name("offset", place)])

    def advance(self, place: Place, offset: int, records: Sequence[Record]) -> None:
        """`records` are those that were read on the way."""
        if offset > self.offset(place):
            self._set(_name("offset", place), offset)
        if records:
            self._set_marks(place, extended(self._marks(place), records))

    def is_first(self, place: Place) -> bool:
        """Whether the topic has not been made anew since the node first saw it."""
        return bool(self._known[f"first/{place.topic}"] == place.topic_id)

    def continues(self, place: Place, records: Sequence[Record], topics: Topics) -> bool:
        """Whether records that were just fetched follow what was read. It looks again only where they may not."""
        marks = self._marks(place)[-1:]
        if not marks or (place.has_id and marks[0].epoch == epoch(records[-1])):
            return True
        log = range(topics.beginnings([place])[place], topics.ends([place], committed=False)[place])
        if marks[0].offset < log.start:
            return True
        doubt = unproven(self._marks(place), log, partial(topics.scan_one, place), has_id=place.has_id)
        return doubt.start > marks[0].offset

    def settle(self, places: Collection[Place], topics: Topics) -> list[str]:
        """Give each place the offset of its first unread message. Returns a warning for whatever is not as it was left.

        Raises `Misconfigured` where that offset cannot be told.
        """
        skips = self._latest and "started" not in self._known
        lows, highs = topics.beginnings(places), topics.ends(places, committed=skips)
        newest = {place: mark for place in places for mark in self._marks(place)[-1:]}
        spans = {
            place: range(max(mark.offset, lows[place]), min(mark.offset + 1, highs[place]))
            for place, mark in newest.items()
        }
        intact = {place for place, record in topics.scan(spans) if Mark.of(record) == newest[place]}
        warnings: list[str] = []
        for place in sorted(places):
            log = range(lows[place], highs[place])
            if f"first/{place.topic}" not in self._known:
                self._set(f"first/{place.topic}", place.topic_id)
            if _name("offset", place) not in self._known:
                if place.partition == 0 and not self.is_first(place):
                    warnings.append(
                        tr(
                            "topic {topic} was made anew, and is read from its beginning. What was unread in "
                            "the old one is gone",
                            topic=place.topic,
                        )
                    )
                offset = log.stop if skips else log.start
            elif place in intact:
                # Only markers lay between it and the checkpoint, so any record that is there now is new.
                offset = newest[place].offset + 1
            else:
                offset = self._resume(place, log, topics, warnings)
            self._set(_name("offset", place), offset)
        self._mark_unmarked({place: lows[place] for place in places}, topics)
        self._set("started", True)
        return warnings

    def _resume(self, place: Place, log: range, topics: Topics, warnings: list[str]) -> int:
        """Where the newest mark is not found."""
        offset, marks = self.offset(place), self._marks(place)
        where = tr("{topic} partition {partition}", topic=place.topic, partition=place.partition)
        if offset < log.start:
            gone = f"{log.start - offset} offsets of {where} ({offset} to {log.start - 1})"
            warnings.append(tr("{gone} were deleted before they were read", gone=gone))
        if offset < log.start or (marks and marks[-1].offset < log.start):
            return log.start
        if marks:
            doubt = unproven(marks, log, partial(topics.scan_one, place), has_id=place.has_id)
        else:
            doubt = log if offset > log.stop else range(offset, offset)
        if doubt.start == (marks[-1].offset + 1 if marks else offset):
            return doubt.start
        cut = tr(
            "{where} was read up to offset {offset}, but its log has since been cut, restored or rewritten",
            where=where,
            offset=offset,
        )
        span = f"offsets {doubt.start} to {doubt.stop - 1}"
        if doubt and self._on_gap == "stop":
            raise Misconfigured(
                tr(
                    "{cut}, and nothing tells which of {span} were read. Publish this node with `on_gap: "
                    "repeat` to read them, which repeats up to {count} messages, or with `on_gap: skip` to go "
                    "on after them, which loses up to {count}. To read all its topics from their beginnings: "
                    "{replay}",
                    cut=cut,
                    span=span,
                    count=len(doubt),
                    replay=self._replay,
                )
            )
        resume, cost = (doubt.stop, "lost") if self._on_gap == "skip" else (doubt.start, "repeated")
        outcome = (
            tr("Messages of {span} may be {cost}", span=span, cost=cost)
            if doubt
            else tr("That is its first unread message")
        )
        warnings.append(tr("{cut}. Reading goes on from {resume}. {outcome}", cut=cut, resume=resume, outcome=outcome))
        self._set_marks(place, [])
        return resume

    def _mark_unmarked(self, lows: Mapping[Place, int], topics: Topics) -> None:
        """A place that has no mark yet, as after `start: latest`, takes the records before its offset as read."""
        spans = {
            place: range(max(low, self.offset(place) - _LOOK_BACK), self.offset(place))
            for place, low in lows.items()
            if not self._marks(place)
        }
        for place, record in topics.scan(spans):
            self.advance(place, 0, [record])

    def _marks(self, place: Place) -> list[Mark]:
        return [Mark(*mark) for mark in self._known.get(_name("marks", place), ())]

    def _set_marks(self, place: Place, marks: list[Mark]) -> None:
        self._set(_name("marks", place), list(map(list, marks)))

    def _set(self, name: str, value: Any) -> None:
        if self._known.get(name) != value:
            self._known[name] = self.moved[name] = value


def _name(kind: str, place: Place) -> str:
    return f"{kind}/{place.topic}/{place.topic_id}/{place.partition}"
