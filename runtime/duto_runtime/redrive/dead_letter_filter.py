"""Filters a batch against the node's dead letters: skips messages that stay rejected, and applies corrections."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import compress, count
from operator import itemgetter

from duto_runtime.kafka.clients import Cluster
from duto_runtime.kafka.dead_letters import DeadLetter
from duto_runtime.kafka.reader import Reader
from duto_runtime.redrive.dead_letter_index import DeadLetterIndex
from duto_runtime.redrive.origin_header import extract_origin
from duto_runtime.sdk.errors import Halted
from duto_runtime.sdk.message import Batch, Message, Offsets, Partition
from duto_runtime.sdk.origin import ORIGIN_HEADER
from duto_runtime.sdk.spec import Spec

Edits = Mapping[int, Message | None]
"""The changes to a batch: by index, the message that replaces another, or None to leave that one out."""


def handle_edited(batch: Batch, edits: Edits, handle: Callable[[Batch], None], stop: int | None = None) -> set[int]:
    """Passes the batch to `handle` with these edits, and only up to `stop`. Returns the indexes that were rejected."""
    stop = len(batch) if stop is None else stop
    indexes = [index for index in range(stop) if edits.get(index, True) is not None]
    part = batch.part(indexes, {index: message for index, message in edits.items() if message})
    try:
        if indexes:
            handle(part)
    except Halted as halted:
        raise Halted(None if halted.index is None else indexes[halted.index], halted.reason) from None
    batch.stop_at(indexes[part.handled] if part.handled < len(part) else stop)
    return {indexes[index] for index in part.rejections}


class DeadLetterFilter:
    """Applies the node's `DeadLetterIndex` to each batch of one attempt, and takes origins out of the headers."""

    def __init__(self, cluster: Cluster, spec: Spec, reader: Reader) -> None:
        self._cluster = cluster
        self._spec = spec
        self._reader = reader
        self._ids = {source.name: source.id for source in spec.sources}
        self._index: DeadLetterIndex | None = None
        self._offsets: set[int] = set()
        """The offsets in the index, of any partition. They rule out most messages quickly."""
        self._last_offsets: Offsets = {}
        """The last indexed offset in each partition that has not been read past it."""
        self.sealed_at = float("inf")
        """While a seal is sent again, the time when it was made.

        A message that was rejected later is still part of it.
        """

    def forget(self) -> None:
        """Drops the index. Call it on losing the partitions, since another copy may then add dead letters."""
        self._index = None

    def handle(self, batch: Batch, handle: Callable[[Batch], None]) -> None:
        if edits := self._edits(batch):
            handle_edited(batch, edits, handle)
        else:
            handle(batch)

    def apply(self, messages: Sequence[Message]) -> list[Message]:
        """Filters messages that are read ahead, for `Seal.following`."""
        edits = self._edits(Batch.of(messages).part(range(len(messages)), dict(enumerate(messages))))
        return list(filter(None, (edits.get(index, message) for index, message in enumerate(messages))))

    def _edits(self, batch: Batch) -> Edits:
        index = self._index or self._read_index()
        edits: dict[int, Message | None] = {
            at: None for at in batch.redrives if index.was_rejected(batch[at], self.sealed_at)
        }
        candidates: set[int] = set()
        if self._spec.reads_origins and ORIGIN_HEADER in map(itemgetter(0), _last_headers(batch)):
            candidates.update(
                at for at, headers in enumerate(batch.headers) if headers and headers[-1][0] == ORIGIN_HEADER
            )
        if self._has_dead_letters_ahead():
            candidates.update(compress(count(), map(self._offsets.__contains__, batch.offsets)))
        for at in candidates.difference(batch.redrives):
            message = batch[at]
            topic_id = self._ids[message.topic]
            if (resolved := index.resolve(extract_origin(message, topic_id), topic_id, self.sealed_at)) is not message:
                edits[at] = resolved
        return edits

    def _read_index(self) -> DeadLetterIndex:
        """Reads the index, once for each assignment. A reader never goes back, so later dead letters do not matter."""
        spec, starts = self._spec, self._reader.done

        def matters(dead_letter: DeadLetter) -> bool:
            return dead_letter.redrives > 0 or dead_letter.offset >= starts.get(
                Partition(dead_letter.topic_id, dead_letter.partition), 0
            )

        self._index = DeadLetterIndex.read(self._cluster, spec.dead_letter_topic, spec.generation, matters)
        places = sorted(self._index.places())
        self._offsets = {offset for _, _, offset in places}
        self._last_offsets = {Partition(id, number): offset for id, number, offset in places}
        return self._index

    def _has_dead_letters_ahead(self) -> bool:
        if self._last_offsets and (done := self._reader.done):
            self._last_offsets = {at: last for at, last in self._last_offsets.items() if done.get(at, last + 1) <= last}
        return bool(self._last_offsets)


def _last_headers(batch: Batch) -> Iterator[tuple[str, bytes | None]]:
    return map(itemgetter(-1), filter(None, batch.headers))
