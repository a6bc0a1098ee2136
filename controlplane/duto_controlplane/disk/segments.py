"""Lists the bundled broker's segment files. Kafka frees disk space only by deleting whole segments."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from duto_controlplane.kafka.admin import TopicAndPartition
from duto_deploy.broker.config import DATA


class Segment(NamedTuple):
    modified_at: float
    size: int
    partition: TopicAndPartition | None
    """None once Kafka has marked the segment for deletion."""
    end: int | None
    """The offset after its last record. None for a partition's newest segment, which Kafka never deletes."""


def list_segments(folder: Path) -> list[Segment]:
    return [segment for partition in (folder / DATA).glob("*-*") for segment in _partition_segments(partition)]


def _partition_segments(folder: Path) -> Iterator[Segment]:
    topic, _, number = folder.name.rpartition("-")
    files: list[tuple[str, os.stat_result]] = []
    with suppress(FileNotFoundError, NotADirectoryError):
        for name in os.listdir(folder):  # noqa: PTH208
            if name.endswith((".log", ".log.deleted")):
                with suppress(FileNotFoundError):
                    files.append((name, (folder / name).stat()))
    # A file is named for its first offset, which is the end of the segment before it.
    end = None
    for name, stat in sorted(files, reverse=True):
        if number.isdigit() and name.endswith(".log"):
            yield Segment(stat.st_mtime, stat.st_size, (topic, int(number)), end)
            end = int(name.removesuffix(".log"))
        else:
            yield Segment(stat.st_mtime, stat.st_size, None, None)
