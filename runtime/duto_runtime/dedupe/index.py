"""Keeps the ids of the last seven days in a SQLite file, so that memory does not grow with them."""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import inf
from pathlib import Path

from duto_runtime.kafka.delivery_ids import RESTART_MARK, RETENTION_MS, Entry, decode_anchors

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
        """Returns the latest anchors of each of these ids that is known, unless a later message took their place."""
        found: dict[bytes, tuple[int, bytes]] = {}
        for start in range(0, len(ids), _LOOKED_UP_TOGETHER):
            chunk = ids[start : start + _LOOKED_UP_TOGETHER]
            query = f"SELECT rowid, id, anchors FROM ids WHERE time >= ? AND id IN ({','.join('?' * len(chunk))})"
            for row, id, anchors in self._db.execute(f"{query} ORDER BY rowid", [oldest_kept(), *chunk]):
                found[id] = row, anchors
        return dict(self._not_overwritten(found)) if found else {}

    def _not_overwritten(self, found: Mapping[bytes, tuple[int, bytes]]) -> Iterator[tuple[bytes, bytes]]:
        """Applies the restart marks. Once retention has trimmed a log, the log cannot show that it was truncated."""
        rows = [(row, id, anchors) for id, (row, anchors) in found.items()]
        rows += self._db.execute(
            "SELECT rowid, id, anchors FROM ids WHERE id = ? AND rowid > ?", [RESTART_MARK, min(rows)[0]]
        )
        reused_from: dict[tuple[str, int], float] = defaultdict(lambda: inf)
        for _, id, anchors in sorted(rows, reverse=True):
            places = [((route, partition), offset) for route, partition, offset, _ in decode_anchors(anchors)]
            if id == RESTART_MARK:
                # A transaction's marker follows each id's message, so the offset just before a mark held none either.
                reused_from.update({at: min(reused_from[at], offset - 1) for at, offset in places})
            elif all(offset < reused_from[at] for at, offset in places):
                yield id, anchors

    def expire(self, added: int) -> None:
        """Frees the room of some forgotten ids: more than were `added`, so that the file does not grow for ever."""
        self._db.execute(
            "DELETE FROM ids WHERE rowid < (SELECT min(rowid) FROM ids) + ? AND time < ?",
            [added + _EXPIRED_TOGETHER, oldest_kept()],
        )
