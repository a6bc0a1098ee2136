"""Keeps on disk the rows that seemed to differ, until each is cleared or confirmed."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from duto_runtime.sdk.comparison import RowId
from duto_runtime.verification.protocol import Example, Kind

_CHECKS_OF_A_CHANGING_ROW = 3
"""How often a row that has had changes must be wrong.

The first time, the destination may hold a version from before those that were read. Another time, compaction may have
removed the version that it holds.
"""

_SCHEMA = """
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -8000; PRAGMA temp_store = FILE;
CREATE TABLE in_source (id TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE in_destination (id TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE suspects (
    id TEXT UNIQUE,
    key BLOB,  -- As the Input spells it. It is null until the key is seen in a source or in a topic.
    flow INTEGER DEFAULT 0,  -- Which of the source tables it belongs to.
    kind TEXT,
    columns BLOB,
    held TEXT DEFAULT '',  -- The fingerprints of what the destination held at the last check.
    last_sent TEXT,  -- The fingerprint of its last message since the comparison began.
    has_changed INTEGER DEFAULT 0,  -- Whether it has had a message since the last check.
    is_following INTEGER DEFAULT 0,  -- Whether `held` is one of those messages, or the last one before them.
    failures INTEGER DEFAULT 0,
    is_confirmed INTEGER DEFAULT 0
)
"""


class Finding(NamedTuple):
    """How one row differed at a check."""

    id: RowId
    flow: int | None
    """The source table that has the row, if any has."""
    kind: Kind
    columns: list[str]
    held: str


class Suspects:
    def __init__(self) -> None:
        self._database = sqlite3.connect("")  # With no name, it is a temporary file.
        self._database.executescript(_SCHEMA)

    def close(self) -> None:
        self._database.close()

    def release_memory(self) -> None:
        self._database.executescript("PRAGMA shrink_memory")

    def saw_in_source(self, ids: Iterable[RowId]) -> None:
        self._database.executemany("INSERT OR IGNORE INTO in_source VALUES (?)", zip(ids))

    def saw_in_destination(self, ids: Iterable[RowId]) -> None:
        self._database.executemany("INSERT OR IGNORE INTO in_destination VALUES (?)", zip(ids))

    def add(self, rows: Iterable[tuple[RowId, bytes | None]]) -> None:
        self._database.executemany("INSERT OR IGNORE INTO suspects (id, key) VALUES (?, ?)", rows)

    def add_unmatched(self) -> None:
        """Adds the rows that were seen only in the destination."""
        self._database.executescript(
            "INSERT OR IGNORE INTO suspects (id) SELECT id FROM in_destination WHERE id NOT IN in_source;"
            "DROP TABLE in_source; DROP TABLE in_destination"
        )

    def count_open(self) -> int:
        return self._count("NOT is_confirmed")

    def count_without_key(self, *, confirmed: bool) -> int:
        return self._count("key IS NULL AND is_confirmed = ?", confirmed)

    def open_batches(self, size: int) -> Iterator[dict[RowId, bytes | None]]:
        """Yields the keys of the suspects that are not confirmed, by id. The caller may change them meanwhile."""
        query, after = "SELECT rowid, id, key FROM suspects WHERE rowid > ? AND NOT is_confirmed ORDER BY 1 LIMIT ?", 0
        while rows := self._database.execute(query, (after, size)).fetchall():
            after = rows[-1][0]
            yield {id: key for _, id, key in rows}

    def select_open(self, ids: Sequence[RowId]) -> set[RowId]:
        query = "SELECT suspects.id FROM json_each(?) CROSS JOIN suspects ON suspects.id = value WHERE NOT is_confirmed"
        return {id for (id,) in self._database.execute(query, [msgspec.json.encode(ids).decode()])}

    def clear(self, ids: Iterable[RowId]) -> None:
        self._database.executemany("DELETE FROM suspects WHERE id = ?", zip(ids))

    def record_check(self, findings: Iterable[Finding]) -> None:
        self._database.executemany(
            "UPDATE suspects SET flow = coalesce(?2, flow), kind = ?3, columns = ?4, held = ?5, has_changed = 0,"
            " is_following = coalesce(instr(?5, last_sent), 0), failures = failures + 1 WHERE id = ?1",
            ((id, flow, kind, msgspec.json.encode(columns), held) for id, flow, kind, columns, held in findings),
        )

    def record_messages(self, flow: int, messages: Iterable[tuple[RowId, bytes | None, str]]) -> None:
        """Takes the id, the key and the fingerprint of each message, in order."""
        self._database.executemany(
            "UPDATE suspects SET key = ?2, last_sent = ?3, has_changed = 1, flow = ?4,"
            " is_following = is_following OR instr(held, ?3) WHERE id = ?1",
            ((*message, flow) for message in messages),
        )

    def record_keys(self, flow: int, keys: Iterable[tuple[RowId, bytes | None]]) -> None:
        self._database.executemany(
            "UPDATE suspects SET key = ?2, flow = ?3 WHERE id = ?1 AND key IS NULL", ((*key, flow) for key in keys)
        )

    def judge(self) -> None:
        """Decides what can be decided, once every message for a change from before the last check is recorded."""
        self._database.execute("DELETE FROM suspects WHERE has_changed AND is_following AND NOT is_confirmed")
        self._database.execute(
            "UPDATE suspects SET is_confirmed = 1 WHERE key IS NOT NULL AND (last_sent IS NULL OR failures >= ?)",
            [_CHECKS_OF_A_CHANGING_ROW],
        )

    def confirm_without_key(self) -> None:
        self._database.execute("UPDATE suspects SET is_confirmed = 1 WHERE key IS NULL")

    def keyless_batches(self, size: int) -> Iterator[list[RowId]]:
        """Yields the ids of the extra rows that never were in a topic. The caller may give them keys meanwhile."""
        query, after = "SELECT id FROM suspects WHERE id > ? AND key IS NULL ORDER BY id LIMIT ?", ""
        while ids := [id for (id,) in self._database.execute(query, (after, size))]:
            after = ids[-1]
            yield ids

    def reopen(self) -> None:
        self._database.execute("UPDATE suspects SET is_confirmed = 0, failures = 0, last_sent = NULL, held = ''")

    def count(self, flow: int, kind: Kind) -> int:
        return self._count("flow = ? AND kind = ?", flow, kind)

    def examples(self, flow: int, limit: int) -> list[Example]:
        """Returns the first rows of each kind in turn, so that one kind cannot hide the others."""
        query = (
            "SELECT coalesce(CAST(key AS TEXT), id), kind, columns FROM suspects WHERE flow = ?"
            " ORDER BY row_number() OVER (PARTITION BY kind ORDER BY rowid), kind DESC LIMIT ?"
        )
        rows = self._database.execute(query, (flow, limit))
        return [Example(key, kind, msgspec.json.decode(columns)) for key, kind, columns in rows]

    def keys_to_repair(self, flow: int, limit: int, *, with_extra: bool) -> list[bytes]:
        """Returns the extra rows' keys first, since such a row may hold a unique value that another row needs."""
        query = (
            "SELECT key FROM suspects WHERE flow = ? AND key IS NOT NULL AND (? OR kind <> 'extra')"
            " ORDER BY kind <> 'extra', rowid LIMIT ?"
        )
        return [key for (key,) in self._database.execute(query, (flow, with_extra, limit))]

    def _count(self, condition: str, *parameters: Any) -> int:
        return int(self._database.execute(f"SELECT count(*) FROM suspects WHERE {condition}", parameters).fetchone()[0])
