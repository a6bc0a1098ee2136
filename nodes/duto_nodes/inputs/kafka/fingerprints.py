"""Proving that a partition is still the log that was read, or finding where it stopped being that.

A source's timestamps are its producers', and prove nothing. Checksums of records that were read do, and so do leader
epochs: a log loses its end only when its leader changes, so the records of one epoch are of one history.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple
from zlib import crc32

from confluent_kafka import Message as Record

Scan = Callable[[range], Iterator[Record]]
"""The records that the partition has now at these offsets."""

_NO_EPOCH = -1


class Mark(NamedTuple):
    """A record that was read."""

    offset: int
    epoch: int
    checksum: int

    @classmethod
    def of(cls, record: Record) -> "Mark":
        content = crc32(record.value() or b"", crc32(b"%d %b" % (record.timestamp()[1], record.key() or b"")))
        return cls(record.offset() or 0, epoch(record), content)


def epoch(record: Record) -> int:
    found = record.leader_epoch()
    return _NO_EPOCH if found is None else found


def extended(marks: Iterable[Mark], records: Sequence[Record]) -> list[Mark]:
    """With the next records of the partition. It keeps about one mark for each doubling of the distance back."""
    places = {0, *(len(records) - 2**power for power in range(len(records).bit_length()))}
    every = [*marks, *(Mark.of(records[place]) for place in sorted(places))]
    oldest = {(every[-1].offset - mark.offset).bit_length(): mark for mark in reversed(every)}
    return sorted(oldest.values())


def unproven(marks: Sequence[Mark], log: range, scan: Scan, *, has_id: bool) -> range:
    """The offsets that may or may not have been read. All before them were, and none after.

    It is empty where reading can go on exactly. `log` is the partition's offsets now, and holds the newest mark unless
    it has been cut.
    """
    newest, intact, broken = marks[-1], None, None
    later_epochs = set()
    for mark in reversed([mark for mark in marks if mark.offset >= log.start]):
        found = [Mark.of(record) for record in scan(range(mark.offset, min(mark.offset + 1, log.stop)))]
        if found == [mark]:
            intact = mark
            break
        if found or mark.offset >= log.stop:
            broken = mark
        later_epochs |= {each.epoch for each in found}
    start = intact.offset + 1 if intact else log.start
    if broken is None:
        # The newer marks' records are gone, as after compaction. What is left among them must be of their time.
        if max(map(epoch, scan(range(start, newest.offset))), default=_NO_EPOCH) > newest.epoch:
            broken = newest
        else:
            end = newest.offset + 1
            return range(end if intact or has_id else start, end)
    # The intact mark vouches for its own epoch, unless that is seen to hold other records too.
    vouched = intact.epoch if intact and intact.epoch not in {_NO_EPOCH, *later_epochs} else None
    end = min(broken.offset, log.stop)
    for record in scan(range(start, end)):
        offset = record.offset() or 0
        if epoch(record) != vouched:
            return range(offset, offset if epoch(record) > broken.epoch != _NO_EPOCH else end)
    return range(end, end)
