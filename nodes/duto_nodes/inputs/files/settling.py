"""Tells when a file has stopped changing."""

import time
from typing import NamedTuple

from duto_nodes.inputs.files.remote import File

POLLS = 2
MIN_SECONDS = 1.0
"""SFTP gives times in whole seconds, so a younger file could change again and keep its time."""


class _Sighting(NamedTuple):
    poll: int
    time: float


class Settling:
    def __init__(self) -> None:
        self._poll = 0
        self._first_seen: dict[File, _Sighting] = {}

    def observe(self, files: list[File]) -> list[File]:
        """Takes one poll's files, and returns those that this poll and the one before it both found unchanged."""
        self._poll += 1
        now = _Sighting(self._poll, time.monotonic())
        self._first_seen = {file: self._first_seen.get(file, now) for file in files}
        return [
            file
            for file, first in self._first_seen.items()
            if now.poll - first.poll >= POLLS and now.time - first.time >= MIN_SECONDS
        ]
