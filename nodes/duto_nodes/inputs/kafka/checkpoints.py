"""Keeps the Kafka Input's offsets as checkpoints, and decides where each partition resumes.

The names of the checkpoints are a stored format:

- `started` exists once the starting offsets have been chosen.
- `first/TOPIC` is the id that the topic had when the node first saw it.
- `offset/TOPIC/ID/PARTITION` is the next offset to read.
- `marks/TOPIC/ID/PARTITION` lists the fingerprints that verify that offset, oldest first.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

from confluent_kafka import Message as Record

from duto_i18n import join, tr, trn
from duto_nodes.inputs.kafka.fingerprints import Fingerprint, add_fingerprints, find_uncertain_offsets, leader_epoch
from duto_nodes.inputs.kafka.topics import SourcePartition, SourceTopics
from duto_runtime.sdk.errors import Misconfigured

_LOOK_BACK_OFFSETS = 16
"""How many offsets to search for a record to fingerprint. One is not enough, as transaction markers take offsets."""


class OffsetCheckpoints:
    """The next offset to read in each source partition, with fingerprints of the records before it."""

    def __init__(
        self, checkpoints: Mapping[str, Any], *, latest: bool, on_gap: str = "stop", replay_command: str = ""
    ) -> None:
        self._values = dict(checkpoints)
        self._start_at_latest = latest
        self._on_gap = on_gap
        self._replay_command = replay_command
        self.uncommitted: dict[str, Any] = {}
        """The checkpoints that have changed since the last `take_uncommitted`."""

    def take_uncommitted(self) -> dict[str, Any]:
        uncommitted, self.uncommitted = self.uncommitted, {}
        return uncommitted

    def offset(self, source: SourcePartition) -> int:
        return int(self._values[_checkpoint_name("offset", source)])

    def advance(self, source: SourcePartition, offset: int, records: Sequence[Record]) -> None:
        """Moves the next offset forward to `offset`, and fingerprints the `records` that were read on the way."""
        if offset > self.offset(source):
            self._set(_checkpoint_name("offset", source), offset)
        if records:
            self._set_fingerprints(source, add_fingerprints(self._fingerprints(source), records))

    def is_original_topic(self, source: SourcePartition) -> bool:
        """Says whether the topic still has the id that the node first saw, and so has not been recreated."""
        return bool(self._values[f"first/{source.topic}"] == source.topic_id)

    def is_same_log(self, source: SourcePartition, records: Sequence[Record], topics: SourceTopics) -> bool:
        """Says whether newly fetched records continue the log that was read before. Asks the broker only in doubt."""
        fingerprints = self._fingerprints(source)
        if not fingerprints:
            return True
        newest = fingerprints[-1]
        # A recreated topic has another id, and a truncated log has another leader epoch.
        if source.has_topic_id and newest.epoch == leader_epoch(records[-1]):
            return True
        log = range(topics.start_offsets([source])[source], topics.end_offsets([source], committed=False)[source])
        if newest.offset < log.start:  # Retention has deleted every record that could be compared.
            return True
        return _uncertain_offsets(source, fingerprints, log, topics).start > newest.offset

    def resolve_offsets(self, sources: Collection[SourcePartition], topics: SourceTopics) -> list[str]:
        """Sets each partition's offset to its first unread message, and returns a warning for each log that changed.

        Raises `Misconfigured` if that offset cannot be determined and `on_gap` is `stop`.
        """
        # `latest` applies only to the very first start. A partition that appears later is read from its beginning.
        starts_at_end = self._start_at_latest and "started" not in self._values
        start_offsets = topics.start_offsets(sources)
        end_offsets = topics.end_offsets(sources, committed=starts_at_end)
        logs = {source: range(start_offsets[source], end_offsets[source]) for source in sources}
        verified_offsets = self._verify_newest_fingerprints(logs, topics)
        warnings: list[str] = []
        for source, log in sorted(logs.items()):
            if f"first/{source.topic}" not in self._values:
                self._set(f"first/{source.topic}", source.topic_id)
            if _checkpoint_name("offset", source) not in self._values:
                if source.partition == 0 and not self.is_original_topic(source):
                    warnings.append(_recreated_warning(source))
                offset = log.stop if starts_at_end else log.start
            elif source in verified_offsets:
                # Only transaction markers lay between that record and the checkpoint, so any record there now is new.
                offset = verified_offsets[source] + 1
            else:
                offset = self._resume_unverified(source, log, topics, warnings)
            self._set(_checkpoint_name("offset", source), offset)
        self._add_missing_fingerprints(logs, topics)
        self._set("started", True)
        return warnings

    def _verify_newest_fingerprints(
        self, logs: Mapping[SourcePartition, range], topics: SourceTopics
    ) -> dict[SourcePartition, int]:
        """Returns the offset of the last record that was read, for each partition that still has that very record."""
        newest = {source: fingerprint for source in logs for fingerprint in self._fingerprints(source)[-1:]}
        offset_ranges = {
            source: range(max(fingerprint.offset, logs[source].start), min(fingerprint.offset + 1, logs[source].stop))
            for source, fingerprint in newest.items()
        }
        return {
            source: newest[source].offset
            for source, record in topics.scan(offset_ranges)
            if Fingerprint.of(record) == newest[source]
        }

    def _resume_unverified(self, source: SourcePartition, log: range, topics: SourceTopics, warnings: list[str]) -> int:
        """Returns where to resume a partition whose newest fingerprint matches no record. May add to `warnings`."""
        offset = self.offset(source)
        fingerprints = self._fingerprints(source)
        if offset < log.start:
            warnings.append(_deleted_warning(source, range(offset, log.start)))
            return log.start
        if fingerprints and fingerprints[-1].offset < log.start:
            # Retention has deleted every record that was read, so all that is left is unread.
            return log.start

        if fingerprints:
            first_unread = fingerprints[-1].offset + 1
            uncertain = _uncertain_offsets(source, fingerprints, log, topics)
        else:
            # Without fingerprints, the only sign of another log is that it ends before the checkpoint.
            first_unread = offset
            uncertain = log if offset > log.stop else range(offset, offset)
        if uncertain.start == first_unread:  # All that was read is still part of this log, as after compaction.
            return first_unread

        cause = tr(
            "{topic} partition {partition} was read up to offset {offset}, but its log has since been truncated, "
            "restored or rewritten",
            topic=source.topic,
            partition=source.partition,
            offset=offset,
        )
        # An empty range needs no choice: it is exactly where the new history begins.
        if uncertain and self._on_gap == "stop":
            raise Misconfigured(join(". ", [cause, self._gap_choices(uncertain)]))
        skips = self._on_gap == "skip"
        resume = uncertain.stop if skips else uncertain.start
        continuation = tr("Reading continues from {offset}", offset=resume)
        warnings.append(join(". ", [cause, continuation, _gap_outcome(uncertain, skips=skips)]))
        self._set_fingerprints(source, [])
        return resume

    def _gap_choices(self, uncertain: range) -> str:
        return tr(
            "Duto cannot tell which of offsets {first_offset} to {last_offset} were read. Publish this node with "
            "`on_gap: repeat` to read them, which repeats up to {count} messages, or with `on_gap: skip` to continue "
            "after them, which loses up to {count}. To read all its topics from their beginnings: {command}",
            first_offset=uncertain.start,
            last_offset=uncertain.stop - 1,
            count=len(uncertain),
            command=self._replay_command,
        )

    def _add_missing_fingerprints(self, logs: Mapping[SourcePartition, range], topics: SourceTopics) -> None:
        """Fingerprints the records just before the offset of each partition that has none, as after `start: latest`."""
        offset_ranges = {
            source: range(max(log.start, self.offset(source) - _LOOK_BACK_OFFSETS), self.offset(source))
            for source, log in logs.items()
            if not self._fingerprints(source)
        }
        for source, record in topics.scan(offset_ranges):
            self.advance(source, 0, [record])

    def _fingerprints(self, source: SourcePartition) -> list[Fingerprint]:
        return [Fingerprint(*fields) for fields in self._values.get(_checkpoint_name("marks", source), ())]

    def _set_fingerprints(self, source: SourcePartition, fingerprints: list[Fingerprint]) -> None:
        self._set(_checkpoint_name("marks", source), list(map(list, fingerprints)))

    def _set(self, name: str, value: Any) -> None:
        if self._values.get(name) != value:
            self._values[name] = self.uncommitted[name] = value


def _checkpoint_name(kind: str, source: SourcePartition) -> str:
    return f"{kind}/{source.topic}/{source.topic_id}/{source.partition}"


def _uncertain_offsets(
    source: SourcePartition, fingerprints: list[Fingerprint], log: range, topics: SourceTopics
) -> range:
    scan = partial(topics.scan_partition, source)
    return find_uncertain_offsets(fingerprints, log, scan, has_topic_id=source.has_topic_id)


def _recreated_warning(source: SourcePartition) -> str:
    return tr(
        "topic {topic} was recreated, and is read from its beginning. Any unread messages of the old topic are gone",
        topic=source.topic,
    )


def _deleted_warning(source: SourcePartition, deleted: range) -> str:
    return trn(
        "{count} offset of {topic} partition {partition} ({first_offset}) was deleted before it was read",
        "{count} offsets of {topic} partition {partition} ({first_offset} to {last_offset}) were deleted before they "
        "were read",
        len(deleted),
        topic=source.topic,
        partition=source.partition,
        first_offset=deleted.start,
        last_offset=deleted.stop - 1,
    )


def _gap_outcome(uncertain: range, *, skips: bool) -> str:
    if not uncertain:
        return tr("That is its first unread message")
    start, end = uncertain.start, uncertain.stop - 1
    if skips:
        return tr("Messages of offsets {start} to {end} may be lost", start=start, end=end)
    return tr("Messages of offsets {start} to {end} may be repeated", start=start, end=end)
