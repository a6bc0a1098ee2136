"""Lines that wait on disk until they are sealed."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, NamedTuple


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
