"""Queries the source database, for snapshots, checks and surveys."""

from collections.abc import Sequence
from itertools import repeat

import msgspec
from psycopg import DataError, IntegrityError

from duto_nodes.inputs.cdc.config import Entry
from duto_nodes.inputs.cdc.events import CHUNK_ROWS, PAGE_BYTES, Page
from duto_nodes.inputs.cdc.log_source import Database, Position, Rows, Watermark
from duto_nodes.inputs.cdc.names import TableName
from duto_nodes.inputs.cdc.table import Snapshot
from duto_nodes.inputs.postgres_cdc import hashes, setup
from duto_nodes.inputs.postgres_cdc.catalog import Catalog
from duto_nodes.inputs.postgres_cdc.config import PostgresCdcConfig
from duto_nodes.inputs.postgres_cdc.layout import TableLayout
from duto_nodes.inputs.postgres_cdc.rows import Columns, KeyTexts, RowReader
from duto_nodes.inputs.postgres_cdc.session import connect
from duto_nodes.inputs.postgres_cdc.slot import Slot
from duto_runtime.sdk.comparison import RangeHash
from duto_runtime.sdk.errors import Misconfigured
from duto_runtime.sdk.message import Headers
from duto_runtime.sdk.node import Context
from duto_runtime.sdk.survey import Survey

# With `synchronous_commit = off`, a query sees commits that are not on disk, and that a crash would undo. An empty
# message in a transaction of its own makes the server flush them. It changes no table.
_WATERMARK = """
SELECT (CASE WHEN pg_current_wal_insert_lsn() > pg_current_wal_flush_lsn()
    THEN pg_logical_emit_message(true, 'duto', ''::text) ELSE pg_current_wal_flush_lsn() END - '0/0')::int8
"""

_decode_key = msgspec.json.Decoder(dict, float_hook=msgspec.Raw).decode


class PostgresDatabase(Database[TableLayout]):
    def __init__(self, config: PostgresCdcConfig, context: Context) -> None:
        self._config = config
        self.connection = connect(config)
        self.name = self.connection.info.dbname
        self.slot = Slot(self.connection, context)
        self.catalog = Catalog(self.connection)
        self.rows = RowReader(self.connection, self.catalog)
        self._rows_that_fit: dict[int, int] = {}
        """By table, the limit after a page that was cut for its size."""

    def close(self) -> None:
        self.connection.close()

    def setup_problems(self) -> list[str]:
        return list(setup.setup_problems(self.connection, self.slot))

    def list_tables(self) -> list[TableName]:
        return self.catalog.list_tables()

    def describe(self, entries: Sequence[Entry]) -> list[TableLayout | Misconfigured]:
        return self.catalog.describe(entries)

    def survey(self, layouts: Sequence[TableLayout]) -> Survey:
        [(system, is_standby)] = self.connection.execute(
            "SELECT system_identifier, pg_is_in_recovery() FROM pg_control_system()"
        )
        state = None if is_standby else self.slot.state()
        slot_warnings = setup.slot_warnings(self.slot.name, state, self._config.wal_warning) if state else ()
        return Survey(
            warnings=[*slot_warnings, *setup.server_warnings(self.connection, layouts)],
            retained_bytes=state.retained_bytes if state else None,
            resource=f"{self.slot.name}@{system}",
        )

    def read_page(self, layout: TableLayout, snapshot: Snapshot, limit: int, headers: Headers) -> Rows | None:
        limit = min(limit, PAGE_BYTES // layout.events.overhead + 1, self._rows_that_fit.get(layout.oid, limit))
        last_key = _key_texts(layout, snapshot.last_key) if snapshot.last_key else None
        if (columns := self.rows.after(layout, last_key, snapshot.scope or (), limit)) is None:
            return None
        count = len(columns.lines)
        self._rows_that_fit[layout.oid] = count * 3 // 4 + 1 if columns.is_cut else limit + limit // 16 + 1
        return _to_rows(layout, columns, headers, has_more=columns.is_cut or count == limit)

    def read_keys(self, layout: TableLayout, keys: Sequence[bytes], headers: Headers) -> Rows | None:
        try:
            columns = self.rows.by_key(layout, list(layout.types), [_key_texts(layout, key) for key in keys])
        except (DataError, IntegrityError, KeyError, ValueError):
            # One of the keys is not valid for this table. The caller asks for fewer, until that one is alone.
            return Rows(Page(), keys[0].decode())
        return columns and _to_rows(layout, columns, headers, has_more=columns.is_cut)

    def hash_range(
        self, layout: TableLayout, columns: Sequence[str], after: bytes | None, limit: int
    ) -> tuple[RangeHash, bytes | None] | None:
        return hashes.hash_range(self.rows, layout, columns, _key_texts(layout, after) if after else None, limit)

    def watermark(self) -> Watermark:
        [(lsn,)] = self.connection.execute(_WATERMARK)
        return lsn

    def has_passed(self, position: Position, watermark: Watermark) -> bool:
        return bool(position["lsn"] >= watermark)


def _key_texts(layout: TableLayout, key: str | bytes) -> KeyTexts:
    fields = _decode_key(key)
    return [layout.value_types[name].to_text(fields[name]) for name in layout.key.types]


def _to_rows(layout: TableLayout, columns: Columns, headers: Headers, *, has_more: bool) -> Rows:
    page = Page()
    for start in range(0, len(columns.lines), CHUNK_ROWS):
        texts = columns.texts(start, start + CHUNK_ROWS)
        keys, values = layout.encoder.encode(texts)
        layout.events.add_json(page, keys, values, repeat(headers), layout.encoder.json_nulls(texts))
    return Rows(page, keys[-1].decode() if has_more else None)
