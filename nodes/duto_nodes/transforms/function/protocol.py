"""What a node and its child say to each other. Built executables hold the other half, so a change needs a new VERSION.

The child finds two descriptors in the variable `DUTO_CHANNEL`: a stream socket, and the file of the `Ledger`.
It sends `GREETING`, and then a `Notice`: `DONE` once it is ready, or `FAILED`. It answers each `Request` with a
`FAILED` for every message that it rejects, and then `DONE`. Requests and notices are MessagePack, each after its length
in four bytes, big-endian. When the socket closes, the child kills its process group, whatever the function is doing.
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

VERSION = 1
GREETING = b"DUTO" + VERSION.to_bytes(4)
CHANNEL_VARIABLE = "DUTO_CHANNEL"
DONE, FAILED = 0, 1

BATCH_WEIGHT = 32 * 1024 * 1024
"""A batch ends once its results weigh this much: their bytes, and 64 more for each result and each header."""
MESSAGE_WEIGHT = 16 * 1024 * 1024
"""The most that the results of one message may weigh."""


class Request(msgspec.Struct, array_like=True):
    """Messages, as columns. The child handles at least one, and stops once past `milliseconds` or `batch_weight`."""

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
    kind: int
    source: int
    reason: str


class Tally(NamedTuple):
    results: int
    size: int
    weight: int


_HANDLED = struct.Struct("=I")
_TALLY = struct.Struct("=III")
_ARRAY = struct.Struct(">BI")
_RESULTS_AT = 64
_decode_results = msgspec.msgpack.Decoder(list[Result]).decode


class Ledger:
    """Memory shared with the child. It outlasts a crash, so no finished message is lost or run again.

    It starts with the number of messages handled and two tallies; the results follow from byte 64. For each message the
    child appends its results, writes the tally that the next number's parity selects, and only then raises the number.
    A result whose headers are nil has those of its source, which saves decoding them again.
    """

    def __init__(self, folder: Path) -> None:
        size = _RESULTS_AT + BATCH_WEIGHT + MESSAGE_WEIGHT
        self.file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self.file.truncate(size)
        self._memory = mmap.mmap(self.file.fileno(), size)

    def clear(self) -> None:
        self._memory[:_RESULTS_AT] = bytes(_RESULTS_AT)

    @property
    def handled(self) -> int:
        return int(_HANDLED.unpack_from(self._memory)[0])

    @property
    def tally(self) -> Tally:
        return Tally(*_TALLY.unpack_from(self._memory, _HANDLED.size + self.handled % 2 * _TALLY.size))

    def results(self) -> list[Result]:
        """Only while the child is idle or dead. They still need `inherit_headers`."""
        tally = self.tally
        start = _RESULTS_AT - _ARRAY.size
        _ARRAY.pack_into(self._memory, start, 0xDD, tally.results)
        with memoryview(self._memory)[start : _RESULTS_AT + tally.size] as array:
            return _decode_results(array)

    def close(self) -> None:
        self._memory.close()
        self.file.close()


def inherit_headers(results: list[Result], headers: list[Headers | None]) -> None:
    """Give each result whose headers are nil those of its source, with every loop in C."""
    if any(headers):
        heirs = list(compress(results, map(is_, map(attrgetter("headers"), results), repeat(None))))
        inherited = map(headers.__getitem__, map(attrgetter("source"), heirs))
        deque(map(setattr, heirs, repeat("headers"), inherited), maxlen=0)
