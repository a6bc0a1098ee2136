"""The bundled broker's segment files, which are what Kafka frees its disk by."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from duto_controlplane.kafka.admin import Place
from duto_deploy.broker.config import DATA


class Segment(NamedTuple):
    written: float
    size: int
    place: Place | None
    """None once Kafka has marked it for deletion."""
    end: int | None
    """The offset after its last. None for a partition's newest, which Kafka never deletes."""


def segments(folder: Path) -> list[Segment]:
    return [segment for partition in (folder / DATA).glob("*-*") for segment in _of_partition(partition)]


def _of_partition(folder: Path) -> Iterator[Segment]:
    topic, _, number = folder.name.rpartition("-")
    files: list[tuple[str, os.stat_result]] = []
    with suppress(FileNotFoundError, NotADirectoryError):
        for name in os.listdir(folder):  # noqa: PTH208
            if name.endswith((".log", ".log.deleted")):
                with suppress(FileNotFoundError):
                    files.append((name, (folder / name).stat()))
    end = None
    for name, stat in sorted(files, reverse=True):
        if number.isdigit() and name.endswith(".log"):
            yield Segment(stat.st_mtime, stat.st_size, (topic, int(number)), end)
            end = int(name.removesuffix(".log"))
        else:
            yield Segment(stat.st_mtime, stat.st_size, None, None)
