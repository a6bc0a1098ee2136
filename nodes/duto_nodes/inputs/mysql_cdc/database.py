"""Queries the catalog and the rows of a MySQL or MariaDB server, for `LogInput`."""

import time
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import repeat

import pymysql
from pymysql.constants import ER

from duto_nodes.formats.changes import POSITION_HEADER
from duto_nodes.inputs.cdc.config import Entry
from duto_nodes.inputs.cdc.events import CHUNK_ROWS, PAGE_BYTES, Page
from duto_nodes.inputs.cdc.log_source import Database, Position, Rows, Watermark
from duto_nodes.inputs.cdc.names import TableName
from duto_nodes.inputs.cdc.table import Snapshot
from duto_nodes.inputs.mysql_cdc import catalog, hashes, setup
from duto_nodes.inputs.mysql_cdc.charsets import Charsets
from duto_nodes.inputs.mysql_cdc.config import MySqlSettings
from duto_nodes.inputs.mysql_cdc.keyset import Keyset
from duto_nodes.inputs.mysql_cdc.layout import MySqlLayout
from duto_nodes.inputs.mysql_cdc.server import Server
from duto_nodes.inputs.mysql_cdc.session import LOCK_WAIT_SECONDS, Session, error_code, read_length
from duto_nodes.inputs.mysql_cdc.values import write_column
from duto_runtime.sdk.comparison import RangeHash
from duto_runtime.sdk.errors import Misconfigured
from duto_runtime.sdk.message import Headers
from duto_runtime.sdk.survey import Survey

_FIRST_PAGE_ROWS = 100
"""The limit of a table's first query. Later ones adapt to the size of its rows, since a query cannot be cut short."""
_LOCKED_SECONDS = 2
"""How long a locked table is left alone, so that waiting for it does not hold up the others."""
_WARNING_SECONDS = 60
"""How long the warnings about the same tables are reused."""
_TABLE_CHANGED = (ER.NO_SUCH_TABLE, ER.BAD_DB_ERROR, ER.BAD_FIELD_ERROR, ER.COLLATION_CHARSET_MISMATCH, 1412)
_NULL_FIELD = 0xFB


class MySqlDatabase(Database[MySqlLayout]):
    def __init__(self, settings: MySqlSettings) -> None:
        self.name = settings.database
        self._settings = settings
        self._session = Session(settings)
        self.server = Server.of(self._session)
        self.charsets = Charsets(self._session)
        self._page_rows: dict[TableName, int] = {}
        self._locked_until: dict[TableName, float] = {}
        self._survey: tuple[float, Sequence[MySqlLayout], Survey] | None = None
        self._log_filter = "", ""

    def close(self) -> None:
        self._session.close()

    def setup_problems(self) -> list[str]:
        if not (problems := setup.setup_problems(self._settings, self.server)):
            self._log_filter = self.server.log_filter()
        return problems

    def list_tables(self) -> list[TableName]:
        return catalog.list_tables(self.server)

    def describe(self, entries: Sequence[Entry]) -> list[MySqlLayout | Misconfigured]:
        problems = (setup.filter_problem(entry.table, *self._log_filter) for entry in entries)
        layouts = catalog.describe(self.server, entries)
        return [Misconfigured(problem) if problem else each for problem, each in zip(problems, layouts, strict=True)]

    def survey(self, layouts: Sequence[MySqlLayout]) -> Survey:
        if not self._survey or time.monotonic() > self._survey[0] or layouts != self._survey[1]:
            cascades = (setup.cascade_warning(self.server, layout.name) for layout in layouts)
            warnings = list(filter(None, [setup.retention_warning(self.server), *cascades]))
            self._survey = time.monotonic() + _WARNING_SECONDS, layouts, Survey(warnings=warnings)
        return self._survey[2]

    def read_page(self, layout: MySqlLayout, snapshot: Snapshot, limit: int, headers: Headers) -> Rows | None:
        limit = min(limit, self._page_rows.get(layout.name, _FIRST_PAGE_ROWS))
        rows = self._read(layout, Keyset(layout, self.charsets).after(snapshot.last_key, limit), limit, headers)
        if rows and (count := len(rows.page.messages) + len(rows.page.rejected)):
            self._page_rows[layout.name] = max(1, min(20 * limit, PAGE_BYTES * count // rows.page.size))
        return rows

    def read_keys(self, layout: MySqlLayout, keys: Sequence[bytes], headers: Headers) -> Rows | None:
        return self._read(layout, Keyset(layout, self.charsets).among(keys), None, headers)

    def hash_range(
        self, layout: MySqlLayout, columns: Sequence[str], after: bytes | None, limit: int
    ) -> tuple[RangeHash, bytes | None] | None:
        by_name = {each.column.name: each.column for each in layout.columns}
        if (row_hash := hashes.row_hash([by_name[name] for name in columns])) is None:
            return None
        select = partial(Keyset(layout, self.charsets).after, after.decode() if after else None)
        # The two queries must see the same rows.
        self._session.rows("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        self._session.rows("START TRANSACTION READ ONLY")
        last_row = self._read(layout, select(1, offset=limit - 1), 1, [(POSITION_HEADER, b"")])
        totals = f"SELECT COUNT(*), IFNULL(SUM(hash), 0) FROM ({select(limit, f'{row_hash} AS hash')}) hashes"
        [(count, total)] = self._session.rows(totals) if last_row else [(0, 0)]
        self._session.rows("ROLLBACK")
        if last_row is None:
            return None
        return RangeHash(count, int(total)), last_row.last_key.encode() if last_row.last_key else None

    def watermark(self) -> Watermark:
        return str(self.server.logged())

    def has_passed(self, position: Position, watermark: Watermark) -> bool:
        return self.server.gtids(position["gtids"]).includes(self.server.gtids(watermark))

    def _read(self, layout: MySqlLayout, query: str, limit: int | None, headers: Headers) -> Rows | None:
        if time.monotonic() < self._locked_until.get(layout.name, 0):
            return None
        self._session.rows("SET SESSION lock_wait_timeout = 1")
        try:
            packets, is_cut = _take_page(self._session.raw_rows(query))
        except pymysql.Error as error:
            if error_code(error) == ER.LOCK_WAIT_TIMEOUT:
                self._locked_until[layout.name] = time.monotonic() + _LOCKED_SECONDS
            elif error_code(error) not in _TABLE_CHANGED:
                raise
            packets = None
        self._session.rows(f"SET SESSION lock_wait_timeout = {LOCK_WAIT_SECONDS}")
        if packets is None or self.describe([layout.entry]) != [layout]:
            return None
        width, page, row_format = len(layout.columns), Page(), layout.row_format
        for start in range(0, len(packets), CHUNK_ROWS):
            fields = _split_fields(packets[start : start + CHUNK_ROWS])
            columns = [
                write_column(each.column, self.charsets, fields[at::width]) for at, each in enumerate(layout.columns)
            ]
            rows = list(zip(*columns, strict=True))
            keys = row_format.write_keys(rows)
            nulls = enumerate(map(row_format.json_nulls, rows if row_format.documents else ()))
            json_nulls = {index: names for index, names in nulls if names}
            layout.events.add_json(page, keys, list(map(row_format.write_value, rows)), repeat(headers), json_nulls)
        return Rows(page, keys[-1].decode() if is_cut or len(packets) == limit else None)


def _take_page(rows: Iterable[bytes]) -> tuple[list[bytes], bool]:
    """Returns the rows that fit in a page, and whether others were left out. It reads them all."""
    taken, room, is_cut = [], PAGE_BYTES, False
    for row in rows:
        if room > 0:
            taken.append(row)
            room -= len(row)
        else:
            is_cut = True
    return taken, is_cut


def _split_fields(rows: Iterable[bytes]) -> list[bytes | None]:
    """Returns the fields of all the rows, as one list."""
    fields: list[bytes | None] = []
    append = fields.append
    for row in rows:
        at, size = 0, len(row)
        while at < size:
            if (length := row[at]) < _NULL_FIELD:
                start = at + 1
            elif length == _NULL_FIELD:
                append(None)
                at += 1
                continue
            else:
                length, start = read_length(row, at)
            at = start + length
            append(row[start:at])
    return fields
