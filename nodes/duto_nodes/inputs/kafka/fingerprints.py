"""Verifies that a partition still holds the log that was read, or finds the offset at which it diverged.

Timestamps come from producers, so they verify nothing. Checksums of records that were read do, and so do leader epochs:
a log is truncated only when its leader changes, so all records of one epoch belong to one history.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple
from zlib import crc32

from confluent_kafka import Message as Record

Scan = Callable[[range], Iterator[Record]]
"""Yields the records that the partition now has at these offsets."""

_NO_EPOCH = -1


class Fingerprint(NamedTuple):
    """Identifies a record that was read. Its fields, their order and the checksum are a stored format."""

    offset: int
    epoch: int
    checksum: int

    @classmethod
    def of(cls, record: Record) -> "Fingerprint":
        checksum = crc32(record.value() or b"", crc32(b"%d %b" % (record.timestamp()[1], record.key() or b"")))
        return cls(record.offset() or 0, leader_epoch(record), checksum)


def leader_epoch(record: Record) -> int:
    epoch = record.leader_epoch()
    return _NO_EPOCH if epoch is None else epoch


def add_fingerprints(fingerprints: Iterable[Fingerprint], records: Sequence[Record]) -> list[Fingerprint]:
    """Returns a partition's fingerprints after its next `records` were read.

    It keeps about one fingerprint for each doubling of the distance from the newest record.
    """
    indexes = {0, *(len(records) - 2**power for power in range(len(records).bit_length()))}
    candidates = [*fingerprints, *(Fingerprint.of(records[index]) for index in sorted(indexes))]
    newest_offset = candidates[-1].offset
    oldest_by_distance = {(newest_offset - each.offset).bit_length(): each for each in reversed(candidates)}
    return sorted(oldest_by_distance.values())


def find_uncertain_offsets(fingerprints: Sequence[Fingerprint], log: range, scan: Scan, *, has_topic_id: bool) -> range:
    """Returns the offsets that may or may not have been read. All earlier ones were read, and no later one was.

    An empty range means that reading can continue exactly at its start. `log` is the range of offsets that the
    partition has now. It includes the newest fingerprint's offset, unless the log has been truncated.
    """
    newest = fingerprints[-1]
    last_match = first_mismatch = None
    mismatched_epochs = set()
    for fingerprint in reversed([each for each in fingerprints if each.offset >= log.start]):
        records = scan(range(fingerprint.offset, min(fingerprint.offset + 1, log.stop)))
        current = [Fingerprint.of(record) for record in records]
        if current == [fingerprint]:
            last_match = fingerprint
            break
        # An offset inside the log that has no record is no mismatch, because compaction may have removed the record.
        is_replaced = bool(current)
        is_truncated = fingerprint.offset >= log.stop
        if is_replaced or is_truncated:
            first_mismatch = fingerprint
        mismatched_epochs |= {each.epoch for each in current}

    start = last_match.offset + 1 if last_match else log.start
    if first_mismatch is None:
        # The newer fingerprints' records are gone. In the same log, no record among them has a later epoch than theirs.
        latest_epoch = max(map(leader_epoch, scan(range(start, newest.offset))), default=_NO_EPOCH)
        if latest_epoch <= newest.epoch:
            end = newest.offset + 1
            # With no matching record and no topic id, the topic may have been recreated.
            is_same_topic = last_match is not None or has_topic_id
            return range(end if is_same_topic else start, end)
        first_mismatch = newest

    # Records of the last match's epoch were read, unless that epoch also holds a record that did not match.
    trusted_epoch = None
    if last_match and last_match.epoch not in {_NO_EPOCH, *mismatched_epochs}:
        trusted_epoch = last_match.epoch
    end = min(first_mismatch.offset, log.stop)
    for record in scan(range(start, end)):
        epoch = leader_epoch(record)
        if epoch != trusted_epoch:
            offset = record.offset() or 0
            # Epochs only grow along a log, so what was read before the mismatch had no later epoch than it.
            is_certainly_unread = first_mismatch.epoch != _NO_EPOCH and epoch > first_mismatch.epoch
            return range(offset, offset if is_certainly_unread else end)
    return range(end, end)
