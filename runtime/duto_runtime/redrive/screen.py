"""What a node is given in place of the messages that have been dead letters."""

from collections.abc import Callable, Mapping, Sequence
from itertools import compress, count
from operator import itemgetter

from duto_i18n import tr
from duto_runtime.kafka.clients import Cluster
from duto_runtime.kafka.dead_letters import DeadLetter
from duto_runtime.kafka.reader import Reader
from duto_runtime.redrive.letter_index import LetterIndex
from duto_runtime.redrive.marks import unmarked
from duto_runtime.sdk.errors import Halted
from duto_runtime.sdk.message import Batch, Message, Offsets, Partition
from duto_runtime.sdk.origin import ORIGIN_HEADER
from duto_runtime.sdk.spec import Spec

Edits = Mapping[int, Message | None]
"""By index in a batch, what replaces a message. None leaves it out."""


def handle_edited(batch: Batch, edits: Edits, handle: Callable[[Batch], None], stop: int | None = None) -> set[int]:
    """Hand over the batch with these edits, and only up to `stop`. Returns the indexes of what was rejected."""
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


class Screen:
    """Serves one attempt. It applies the node's `LetterIndex`, and takes the origin out of a message's headers."""

    def __init__(self, cluster: Cluster, spec: Spec, reader: Reader) -> None:
        self._cluster = cluster
        self._spec = spec
        self._reader = reader
        self._ids = {source.name: source.id for source in spec.sources}
        self._index: LetterIndex | None = None
        self._offsets: set[int] = set()
        self._lasts: Offsets = {}
        self.sealed_at = float("inf")
        """While a seal is sent again: when it was made. What was refused only in sending is still part of it."""

    def forget(self) -> None:
        """Call on losing the partitions: another copy may make letters of their messages."""
        self._index = None

    def handle(self, batch: Batch, handle: Callable[[Batch], None]) -> None:
        if edits := self._edits(batch):
            handle_edited(batch, edits, handle)
        else:
            handle(batch)

    def taken(self, messages: Sequence[Message]) -> list[Message]:
        """The same for messages that are read ahead of their turn."""
        edits = self._edits(Batch.of(messages).part(range(len(messages)), dict(enumerate(messages))))
        return list(filter(None, (edits.get(index, message) for index, message in enumerate(messages))))

    def _edits(self, batch: Batch) -> Edits:
        index = self._index or self._read_index()
        edits: dict[int, Message | None] = {
            at: None for at in batch.redrives if index.was_refused(batch[at], self.sealed_at)
        }
        suspects: set[int] = set()
        if self._spec.reads_origins and ORIGIN_HEADER in map(itemgetter(0), _last_headers(batch)):
            suspects.update(at for at, each in enumerate(batch.headers) if each and each[-1][0] == ORIGIN_HEADER)
        if self._has_letters_ahead():
            suspects.update(compress(count(), map(self._offsets.__contains__, batch.offsets)))
        for at in suspects.difference(batch.redrives):
            message = batch[at]
            topic_id = self._ids[message.topic]
            if (taken := index.resolve(unmarked(message, topic_id), topic_id, self.sealed_at)) is not message:
                edits[at] = taken
        return edits

    def _read_index(self) -> LetterIndex:
        """Once for each assignment: a reader never goes back, so it meets no message whose letter is made later."""
        spec, starts = self._spec, self._reader.done

        def matters(letter: DeadLetter) -> bool:
            return letter.redrives > 0 or letter.offset >= starts.get(Partition(letter.topic_id, letter.partition), 0)

        self._index = LetterIndex.read(self._cluster, spec.dead_letter_topic, spec.generation, matters)
        places = sorted(self._index.places())
        self._offsets = {offset for _, _, offset in places}
        self._lasts = {Partition(id, number): offset for id, number, offset in places}
        return self._index

    def _has_letters_ahead(self) -> bool:
        if self._lasts and (done := self._reader.done):
            self._lasts = {at: last for at, last in self._lasts.items() if done.get(at, last + 1) <= last}
        return bool(self._lasts)


def _last_headers(batch: Batch) -> "map[tuple[str, bytes | None]]":
    return map(itemgetter(-1), filter(None, batch.headers))
