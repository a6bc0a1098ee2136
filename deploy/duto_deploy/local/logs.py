"""Keeps one log file per node. Copies append to it themselves, so that they can still log after the runner has died."""

import os
import threading
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from duto_deploy.runner import NodeRef
from duto_i18n import plain

Record = dict[str, Any]

ROTATE_BYTES = 4 << 20
TEXT_LEVEL = "error"
"""The level of a line that is not JSON. A copy prints one only when something failed outside its logger."""

_BLOCK_BYTES = 64 << 10
_DISORDER_SECONDS = 5.0
"""How far out of order the records of several copies may be in the file."""
_MICROSECOND = 1e-6


class Logs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def open(self, ref: NodeRef) -> BinaryIO:
        return self._path(ref).open("ab", buffering=0)

    def write(self, ref: NodeRef, slot: int, level: str, event: str, **fields: object) -> None:
        record = {"time": time.time(), "level": level, "event": event, "slot": slot, **fields}
        with suppress(OSError), self.open(ref) as file:  # a full disk must not stop the supervision of copies
            # A killed copy may have left half a line.
            file.write(b"\n%b\n" % msgspec.json.encode(record, enc_hook=plain))

    def rotate(self, ref: NodeRef) -> None:
        """Moves the content of a full log to its `.1` file. A line written just before the truncation is lost."""
        path = self._path(ref)
        with suppress(OSError):
            if (size := path.stat().st_size) < ROTATE_BYTES:
                return
            with self._lock, path.open("r+b", buffering=0) as file:
                file.seek(max(0, size - 2 * ROTATE_BYTES))
                content = file.readall()
                content += file.readall()
                file.truncate(0)
                _rotated_path(path).write_bytes(content)

    def tail(self, ref: NodeRef, limit: int, after: float = 0.0) -> list[Record]:
        """Returns the node's last records that are later than `after`, oldest first."""
        path = self._path(ref)
        records: list[Record] = []
        with self._lock:
            for record in _records_backwards(chain(_lines_backwards(path), _lines_backwards(_rotated_path(path)))):
                if len(records) >= limit or record["time"] < after - _DISORDER_SECONDS:
                    break
                if record["time"] > after:
                    records.append(record)
        records.reverse()  # records of the same time keep the order of the file
        return sorted(records, key=lambda record: record["time"])

    def keep_only(self, refs: Collection[NodeRef]) -> None:
        kept = {_name(ref) for ref in refs}
        with self._lock:
            for path in self._folder.iterdir():
                if path.name.removesuffix(".1") not in kept:
                    path.unlink(missing_ok=True)

    def _path(self, ref: NodeRef) -> Path:
        return self._folder / _name(ref)


def _name(ref: NodeRef) -> str:
    return f"{ref.pipeline}-n{ref.node}.log"


def _rotated_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.1")


def _lines_backwards(path: Path) -> Iterator[bytes]:
    """Yields a file's lines from last to first, leaving out a last line that is still being written."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        end = file.seek(0, os.SEEK_END)
        rest, unfinished = b"", True
        while end:
            start = file.seek(max(0, end - max(_BLOCK_BYTES, len(rest))))
            rest, *lines = (file.read(end - start) + rest).split(b"\n")
            if unfinished and lines:
                lines.pop()
                unfinished = False
            yield from reversed(lines)
            end = start
        if not unfinished:
            yield rest


def _records_backwards(lines: Iterable[bytes]) -> Iterator[Record]:
    """Parses lines that come from last to first.

    Plain text gets the slot of the record before it, and a time just after that record's, the same at every reading.
    """
    texts: list[bytes] = []
    later: Record = {"time": 0.0, "slot": 0}
    for line in lines:
        if record := _parse(line):
            yield from _text_records(texts, record["time"], record["slot"])
            yield record
            texts, later = [], record
        elif line.strip():
            texts.append(line)
    yield from _text_records(texts, max(0.0, later["time"] - (len(texts) + 1) * _MICROSECOND), later["slot"])


def _parse(line: bytes) -> Record | None:
    if not line.startswith(b"{"):
        return None
    try:
        record = msgspec.json.decode(line)
    except (ValueError, RecursionError):
        return None
    if isinstance(record.get("time"), float | int) and "event" in record:
        return {"level": "info", "slot": 0, **record}
    return None


def _text_records(texts: list[bytes], since: float, slot: int) -> Iterator[Record]:
    for index, text in enumerate(texts):
        event = text.decode(errors="replace").rstrip()
        yield {"time": since + (len(texts) - index) * _MICROSECOND, "level": TEXT_LEVEL, "event": event, "slot": slot}
