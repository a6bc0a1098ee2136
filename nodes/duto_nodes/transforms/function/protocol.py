"""Defines the protocol between a node and its child process.

Built executables hold the child's half, so any change needs a new greeting, and the node must still serve the old ones.

The child finds two descriptors in the variable `DUTO_CHANNEL`: a stream socket, and the `SharedResultBuffer`'s file.
It sends a greeting, and then a `Notice`: `DONE` once it is ready, or `FAILED`. It answers each `Request` with a
`FAILED` for every message that it rejects, and then `DONE`. Requests and notices are MessagePack, each after its length
in four bytes, big-endian. When the socket closes, the child kills its process group, whatever the function is doing.

Version 2 adds `RETRY`, which may take the place of any `DONE`. The message that asked for it is not counted as handled,
and the node ends the child.
"""

import mmap
import struct
import tempfile
from collections import deque
from itertools import compress, repeat
from operator import attrgetter, is_
from pathlib import Path
from typing import NamedTuple

import msgspec

from duto_runtime.sdk.message import Headers, Result

GREETINGS = [b"DUTO" + version.to_bytes(4) for version in (1, 2)]
CHANNEL_VARIABLE = "DUTO_CHANNEL"
DONE, FAILED, RETRY = 0, 1, 2

BATCH_WEIGHT = 32 * 1024 * 1024
"""A batch ends once its results weigh this much: their bytes, and 64 more for each result and each header."""
MESSAGE_WEIGHT = 16 * 1024 * 1024
"""The most that the results of one message may weigh."""


class Request(msgspec.Struct, array_like=True):
    """Messages to handle, as columns.

    The child handles at least one, and stops past `milliseconds` or `batch_weight`.
    """

    first: int
    """The index of the first message in its batch."""
    milliseconds: int
    batch_weight: int
    message_weight: int
    topics: list[str]
    keys: list[bytes | None]
    values: list[bytes | None]
    headers: list[Headers | None]


class Notice(msgspec.Struct, array_like=True, gc=False):
    """A report from the child. For `FAILED`, `source` is the index of the rejected message in its batch."""

    kind: int
    source: int
    reason: str


class Totals(NamedTuple):
    """The number, bytes and weight of the results in the buffer."""

    results: int
    size: int
    weight: int


_HANDLED = struct.Struct("=I")
_TOTALS = struct.Struct("=III")
_ARRAY_HEADER = struct.Struct(">BI")
_RESULTS_OFFSET = 64
_decode_results = msgspec.msgpack.Decoder(list[Result]).decode


class SharedResultBuffer:
    """Memory that is shared with the child. It survives a crash, so no finished message is lost or run again.

    It starts with the number of handled messages and two slots for `Totals`. The results follow from byte 64. For each
    message, the child appends its results, writes the slot that the parity of the next number selects, and only then
    increments the number. A result with nil headers has those of its source, which saves decoding them again.
    """

    def __init__(self, folder: Path) -> None:
        size = _RESULTS_OFFSET + BATCH_WEIGHT + MESSAGE_WEIGHT
        self.file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self.file.truncate(size)
        self._memory = mmap.mmap(self.file.fileno(), size)

    def clear(self) -> None:
        self._memory[:_RESULTS_OFFSET] = bytes(_RESULTS_OFFSET)

    @property
    def handled(self) -> int:
        return int(_HANDLED.unpack_from(self._memory)[0])

    @property
    def totals(self) -> Totals:
        return Totals(*_TOTALS.unpack_from(self._memory, _HANDLED.size + self.handled % 2 * _TOTALS.size))

    def results(self) -> list[Result]:
        """Decodes the results, which still need `inherit_headers`. Call it only while the child is idle or dead."""
        totals = self.totals
        start = _RESULTS_OFFSET - _ARRAY_HEADER.size
        _ARRAY_HEADER.pack_into(self._memory, start, 0xDD, totals.results)
        with memoryview(self._memory)[start : _RESULTS_OFFSET + totals.size] as array:
            return _decode_results(array)

    def close(self) -> None:
        self._memory.close()
        self.file.close()


def inherit_headers(results: list[Result], headers: list[Headers | None]) -> None:
    """Gives each result with nil headers those of its source message. Every loop runs in C, for speed."""
    if any(headers):
        without_headers = list(compress(results, map(is_, map(attrgetter("headers"), results), repeat(None))))
        inherited = map(headers.__getitem__, map(attrgetter("source"), without_headers))
        deque(map(setattr, without_headers, repeat("headers"), inherited), maxlen=0)
