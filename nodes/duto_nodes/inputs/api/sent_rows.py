"""Remembers which of the rows that the API still returns have been sent, by a digest of each row's bytes.

The digests are stored as base64 in the checkpoints `sent/0`, `sent/1` and so on, each with the messages of its rows.
A digest that is stored a second time is forgotten, so that a poll writes only what has changed.
"""

from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

DIGEST_BYTES = 12
DIGESTS_PER_CHECKPOINT = 20_000
_PREFIX = "sent/"


class Digests:
    """A set of digests, packed to take a fraction of the memory of a `set`."""

    def __init__(self) -> None:
        self._buckets: defaultdict[bytes, bytearray] = defaultdict(bytearray)
        self.size = 0

    def add(self, digests: Iterable[bytes]) -> list[int]:
        """Adds digests, and returns the indexes of those that it already had."""
        buckets, present, index = self._buckets, [], -1
        for index, digest in enumerate(digests):
            if (bucket := buckets[digest[:2]]).find(digest) >= 0:  # With bytes, `in` takes twice as long.
                present.append(index)
            else:
                bucket += digest
        self.size += index + 1 - len(present)
        return present

    def toggle(self, digests: Sequence[bytes]) -> None:
        """Adds the digests that it lacks, and removes those that it has."""
        for index in self.add(digests):
            bucket = self._buckets[digests[index][:2]]
            bucket[:] = bucket.replace(digests[index], b"", 1)
            self.size -= 1

    def difference(self, other: "Digests") -> Iterator[bytes]:
        for prefix, bucket in self._buckets.items():
            if bucket not in other._buckets.get(prefix, b""):
                yield from (digest for digest in split(bytes(bucket)) if digest not in other)

    def __contains__(self, digest: bytes) -> bool:
        """Also finds a digest by its start."""
        return self._buckets.get(digest[:2], b"").find(digest) >= 0

    def __iter__(self) -> Iterator[bytes]:
        for bucket in self._buckets.values():
            yield from split(bytes(bucket))


class SentRows:
    def __init__(self, checkpoints: Mapping[str, Any]) -> None:
        names = [name for name in checkpoints if name.startswith(_PREFIX)]
        self._known = Digests()
        """The rows that were sent before this poll."""
        self._stored_count = 0
        for name in names:
            self._known.toggle(digests := list(split(b64decode(checkpoints[name]))))
            self._stored_count += len(digests)
        self._last_poll = self._known
        self.this_poll = Digests()
        """The rows that this poll has read."""
        self._checkpoint_count = len(names)

    @property
    def has_earlier_rows(self) -> bool:
        return bool(self._known.size)

    def unsent(self, digests: Sequence[bytes]) -> Sequence[int]:
        """Takes the rows of a page, and returns the indexes of those to send."""
        repeated, known = set(self.this_poll.add(digests)), self._known
        if not repeated and not known.size:
            return range(len(digests))
        return [index for index, digest in enumerate(digests) if digest not in known and index not in repeated]

    def store(self, digests: Sequence[bytes]) -> dict[str, str | None]:
        """Returns the checkpoint to commit with the messages of these rows."""
        self._checkpoint_count += 1
        self._stored_count += len(digests)
        return {f"{_PREFIX}{self._checkpoint_count - 1}": b64encode(b"".join(digests)).decode()}

    def abandon_poll(self) -> None:
        """Ends a poll that did not read every row, and so forgets none."""
        self._known.add(self.this_poll)
        self.this_poll = Digests()

    def end_poll(self, *, keep_missed: bool) -> dict[str, str | None]:
        """Forgets the rows that this poll did not have, and returns the checkpoints that change.

        With `keep_missed`, a row is forgotten only if the last poll did not have it either.
        """
        before, self._known = self._known, self.this_poll
        if keep_missed and self._last_poll.size:
            self._known = self._last_poll
            self._known.add(self.this_poll)
        self._last_poll, self.this_poll = self.this_poll, Digests()
        forgotten = list(islice(before.difference(self._known), DIGESTS_PER_CHECKPOINT))
        is_mostly_forgotten = self._stored_count + len(forgotten) > 2 * self._known.size
        has_many_small_checkpoints = self._checkpoint_count > 100 + self._known.size // 1000
        if is_mostly_forgotten or has_many_small_checkpoints or len(forgotten) == DIGESTS_PER_CHECKPOINT:
            return self._store_all()
        return self.store(forgotten) if forgotten else {}

    def clear(self) -> dict[str, str | None]:
        """Forgets every row, and returns the checkpoints that change."""
        self._known = self._last_poll = Digests()
        return self._store_all()

    def _store_all(self) -> dict[str, str | None]:
        changes: dict[str, str | None] = {f"{_PREFIX}{number}": None for number in range(self._checkpoint_count)}
        self._checkpoint_count = self._stored_count = 0
        digests = iter(self._known)
        while chunk := list(islice(digests, DIGESTS_PER_CHECKPOINT)):
            changes |= self.store(chunk)
        return changes


def split(packed: bytes, size: int = DIGEST_BYTES) -> Iterator[bytes]:
    return (packed[start : start + size] for start in range(0, len(packed), size))
