"""Lines that wait on disk until they are sealed."""

import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import date
from itertools import groupby
from pathlib import Path
from typing import IO, Any, NamedTuple

from duto_nodes.outputs.files.paths import PathTemplate
from duto_runtime import Batch, Rejected


class Lane(NamedTuple):
    """The messages of one partition that go to one path."""

    stem: str
    topic: str
    partition: int


class Lines:
    """One path's lines, partition after partition, and so the same however the partitions were interleaved."""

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
    """Holds no file open between calls, so any number of paths can be staged."""

    def __init__(self, scratch: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="files-", dir=scratch))
        self.count = 0
        self.size = 0
        self.stems: dict[str, dict[Lane, Path]] = {}
        self._lanes = 0

    def add(self, lane: Lane, lines: bytes, count: int) -> None:
        files = self.stems.setdefault(lane.stem, {})
        if lane not in files:
            self._lanes += 1
            files[lane] = self.folder / str(self._lanes)
        with files[lane].open("ab") as file:
            file.write(lines)
        self.count += count
        self.size += len(lines)

    def lines(self, stem: str, rank: Callable[[int], float]) -> Lines:
        """`rank` orders a topic's partitions."""
        files = self.stems[stem]
        return Lines([files[lane] for lane in sorted(files, key=lambda lane: (lane.topic, rank(lane.partition)))])

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


class Router:
    def __init__(self, template: PathTemplate, day: Callable[[int], date]) -> None:
        """`day` gives the `{date}` of a timestamp."""
        self._template = template
        self._day = day

    def lanes(self, batch: Batch, known: Collection[str], most: float) -> dict[Lane, list[int]]:
        """The indexes, in order, of the messages to handle. Rejects those that have no path.

        Where messages choose their paths, it stops the batch before those and the `known` ones would pass `most`.
        """
        lanes: dict[Lane, list[int]] = {}
        stems, count, by_topic = set(known), batch.handled, self._same_path(batch)
        in_runs = by_topic and not batch.redrives
        for indexes in _by_partition(batch, count) if in_runs else ([index] for index in range(count)):
            first = batch[indexes[0]]
            try:
                stem = self._template.stem(first, self._day(first.timestamp))
            except Rejected as error:
                for index in indexes:
                    batch.reject(index, str(error))
                continue
            stems.add(stem)
            if len(stems) > most and not by_topic:
                batch.stop_at(indexes[0])
                break
            lanes.setdefault(Lane(stem, *first.place[:2]), []).extend(indexes)
        return lanes

    def _same_path(self, batch: Batch) -> bool:
        """Whether the topic alone decides the path of every message in the batch."""
        fields = set(self._template.fields) - {"topic"}
        if fields != {"date"}:
            return not fields
        return self._day(min(batch.timestamps)) == self._day(max(batch.timestamps))


def _by_partition(batch: Batch, count: int) -> Iterator[list[int]]:
    partitions = batch.partitions
    one_topic = len(set(batch.topics)) == 1
    sources: Sequence[Any] = partitions if one_topic else list(zip(batch.topics, partitions, strict=True))
    for _, indexes in groupby(sorted(range(count), key=sources.__getitem__), sources.__getitem__):
        yield list(indexes)
