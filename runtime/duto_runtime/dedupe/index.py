"""Keeps the ids of the last seven days in a SQLite file, so that memory does not grow with them."""

import sqlite3
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from duto_runtime.kafka.delivery_ids import RETENTION_MS, Entry

_LOOKED_UP_TOGETHER = 500
_EXPIRED_TOGETHER = 200


def oldest_kept() -> int:
    """Returns the time, in milliseconds, before which ids are forgotten."""
    return int(time.time() * 1000) - RETENTION_MS


class IdIndex:
    """Starts empty. The file is never opened again, so it needs no journal. Use it from one thread at a time."""

    def __init__(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        self._db = sqlite3.connect(path, check_same_thread=False)
        self._db.executescript(
            """
            PRAGMA journal_mode = OFF;
            PRAGMA synchronous = OFF;
            PRAGMA locking_mode = EXCLUSIVE;
            PRAGMA cache_size = -16384;
            CREATE TABLE ids (id BLOB NOT NULL, anchors BLOB NOT NULL, time INTEGER NOT NULL);
            """
        )

    def close(self) -> None:
        self._db.close()

    def add(self, timestamp: int, entries: Iterable[Entry]) -> None:
        """Appends ids, which must come in the order of their times. Pages are written when the cache is full."""
        self._db.executemany(f"INSERT INTO ids VALUES (?, ?, {timestamp:d})", entries)

    def sort(self) -> None:
        """Makes `find` quick. Call it after the first load, which is several times faster without it."""
        self._db.execute("CREATE INDEX IF NOT EXISTS by_id ON ids (id)")

    def find(self, ids: Sequence[bytes]) -> dict[bytes, bytes]:
        """Returns the latest anchors of each of these ids that is known."""
        found: dict[bytes, bytes] = {}
        for start in range(0, len(ids), _LOOKED_UP_TOGETHER):
            chunk = ids[start : start + _LOOKED_UP_TOGETHER]
            query = (
                f"SELECT id, anchors FROM ids WHERE time >= ? AND id IN ({','.join('?' * len(chunk))}) ORDER BY rowid"
            )
            found.update(self._db.execute(query, [oldest_kept(), *chunk]))
        return found

    def expire(self, added: int) -> None:
        """Frees the room of some forgotten ids: more than were `added`, so that the file does not grow for ever."""
        self._db.execute(
            "DELETE FROM ids WHERE rowid < (SELECT min(rowid) FROM ids) + ? AND time < ?",
            [added + _EXPIRED_TOGETHER, oldest_kept()],
        )
