"""Groups messages by the file that they go to, and keeps their lines on local disk until they are sealed."""

import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import date
from itertools import groupby
from pathlib import Path
from typing import IO, Any, NamedTuple

from duto_nodes.outputs.files.paths import PathTemplate
from duto_runtime import Batch, Rejected


class Segment(NamedTuple):
    """Identifies the messages of one partition that go to one file."""

    stem: str
    topic: str
    partition: int


class StagedLines:
    """Reads one file's lines, partition after partition, so they are the same however the partitions interleaved."""

    def __init__(self, files: list[Path]) -> None:
        self._files = files

    def __iter__(self) -> Iterator[bytes]:
        for file in self._files:
            with file.open("rb") as lines:
                yield from lines

    def copy_to(self, target: IO[bytes]) -> None:
        for file in self._files:
            with file.open("rb") as lines:
                shutil.copyfileobj(lines, target, 1024 * 1024)


class Staging:
    """Stores lines in one local file for each segment. It keeps none open, so any number of them can be staged."""

    def __init__(self, scratch: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="files-", dir=scratch))
        self.count = 0
        self.size = 0
        self.stems: dict[str, dict[Segment, Path]] = {}
        """The local file of each segment, by stem."""
        self._segment_count = 0

    def add(self, segment: Segment, lines: bytes, count: int) -> None:
        files = self.stems.setdefault(segment.stem, {})
        if segment not in files:
            self._segment_count += 1
            files[segment] = self.folder / str(self._segment_count)
        with files[segment].open("ab") as file:
            file.write(lines)
        self.count += count
        self.size += len(lines)

    def lines(self, stem: str, rank: Callable[[int], float]) -> StagedLines:
        """Returns the lines of one stem. `rank` orders a topic's partitions."""
        files = self.stems[stem]
        return StagedLines(
            [files[segment] for segment in sorted(files, key=lambda segment: (segment.topic, rank(segment.partition)))]
        )

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


class Router:
    """Groups a batch's messages into segments. `date_of` gives the `{date}` of a timestamp."""

    def __init__(self, template: PathTemplate, date_of: Callable[[int], date]) -> None:
        self._template = template
        self._date_of = date_of

    def route(self, batch: Batch, staged_stems: Collection[str], max_stems: float) -> dict[Segment, list[int]]:
        """Returns the indexes of each segment's messages, in order. Rejects the messages that have no valid path.

        If the messages' own fields choose their paths, it stops the batch before there would be over `max_stems`.
        """
        segments: dict[Segment, list[int]] = {}
        stems = set(staged_stems)
        count = batch.handled
        by_topic = self._topic_decides_path(batch)
        # One path can then be rendered for a whole partition. A redriven message is routed alone, because its segment
        # is the partition that it was read from this time.
        by_partition = by_topic and not batch.redrives
        for indexes in _by_partition(batch, count) if by_partition else ([index] for index in range(count)):
            first = batch[indexes[0]]
            try:
                stem = self._template.stem(first, self._date_of(first.timestamp))
            except Rejected as error:
                for index in indexes:
                    batch.reject(index, str(error))
                continue
            stems.add(stem)
            if len(stems) > max_stems and not by_topic:
                batch.stop_at(indexes[0])
                break
            segments.setdefault(Segment(stem, *first.place[:2]), []).extend(indexes)
        return segments

    def _topic_decides_path(self, batch: Batch) -> bool:
        fields = set(self._template.fields) - {"topic"}
        if fields != {"date"}:
            return not fields
        return self._date_of(min(batch.timestamps)) == self._date_of(max(batch.timestamps))


def _by_partition(batch: Batch, count: int) -> Iterator[list[int]]:
    """Yields the indexes of each partition's messages, among the first `count`."""
    partitions = batch.partitions
    one_topic = len(set(batch.topics)) == 1
    partition_keys: Sequence[Any] = partitions if one_topic else list(zip(batch.topics, partitions, strict=True))
    for _, indexes in groupby(sorted(range(count), key=partition_keys.__getitem__), partition_keys.__getitem__):
        yield list(indexes)
