"""Finds a row that goes from A to B and back to A while a poll is unfinished, and so is still remembered as A.

The checkpoints `unfinished/0`, `unfinished/1` and so on list the rows that were sent since the last finished poll. Each
is base64 of entries that have a row's identity and then the start of its digest.
"""

from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any

from duto_nodes.inputs.api.sent_rows import DIGEST_BYTES, Digests, split

_PREFIX = "unfinished/"
_IDENTITY_BYTES = 8
_VERSION_BYTES = 8


def identity_of(key: bytes, cursor: str) -> bytes:
    """Returns what the versions of a row share. A version with another cursor cannot have the same bytes."""
    return sha256(cursor.encode() + b"\n" + key).digest()[:_IDENTITY_BYTES]


class LastSent:
    def __init__(self, checkpoints: Mapping[str, Any]) -> None:
        self._entries: defaultdict[bytes, bytearray] = defaultdict(bytearray)
        self._skipped = bytearray()
        """The identity and the digest of each row that was skipped, although another version was sent after it."""
        self._checkpoint_count = sum(name.startswith(_PREFIX) for name in checkpoints)
        for number in range(self._checkpoint_count):
            for entry in split(b64decode(checkpoints[f"{_PREFIX}{number}"]), _IDENTITY_BYTES + _VERSION_BYTES):
                self._entries[entry[:2]] += entry

    def begin_poll(self) -> bool:
        """Returns whether an unfinished poll has sent rows, so that this one must note those that it skips."""
        self._skipped.clear()
        return bool(self._entries)

    def store(self, rows: Sequence[tuple[bytes, bytes]]) -> dict[str, str | None]:
        """Takes identities and digests, and returns the checkpoint to commit with the messages of those rows."""
        if not rows:
            return {}
        entries = [identity + digest[:_VERSION_BYTES] for identity, digest in rows]
        for entry in entries:
            self._entries[entry[:2]] += entry
        self._checkpoint_count += 1
        return {f"{_PREFIX}{self._checkpoint_count - 1}": b64encode(b"".join(entries)).decode()}

    def note_skipped(self, identity: bytes, digest: bytes) -> None:
        if not digest.startswith(self._version(identity)):
            self._skipped += identity + digest

    def changed_back(self, this_poll: Digests) -> list[bytes]:
        """Returns the digests of the skipped rows whose last sent version is gone."""
        rows = split(bytes(self._skipped), _IDENTITY_BYTES + DIGEST_BYTES)
        return list({row[_IDENTITY_BYTES:] for row in rows if self._version(row[:_IDENTITY_BYTES]) not in this_poll})

    def clear(self) -> dict[str, str | None]:
        """Forgets every row, and returns the checkpoints that change."""
        self._entries.clear()
        count, self._checkpoint_count = self._checkpoint_count, 0
        return {f"{_PREFIX}{number}": None for number in range(count)}

    def _version(self, identity: bytes) -> bytes:
        """Returns the start of the digest that was last sent, or nothing."""
        entries = self._entries.get(identity[:2], b"")
        start = entries.rfind(identity)
        return bytes(entries[start + _IDENTITY_BYTES :][:_VERSION_BYTES]) if start >= 0 else b""
