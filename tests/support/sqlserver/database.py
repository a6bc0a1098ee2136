"""Implements one database of the fake server: its tables, its catalog views, and a log of what was committed."""

import re
import sqlite3
import threading
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from itertools import count

from tests.support.sqlserver import values
from tests.support.sqlserver.translation import quote, table_name, translate
from tests.support.sqlserver.values import COLLATION, TEXTS, TYPE_IDS, ServerError, Type

ZONE = timezone(timedelta(hours=-3))
NAME = r"(?:\[(?:[^\]]|\]\])+\]|\w+)"
_VIEWS = {
    "sys.databases": "name, is_cdc_enabled, collation_name",
    "sys.tables": "object_id, name, is_tracked_by_cdc",
    "sys.columns": "object_id, name, column_id, system_type_id, user_type_id, max_length, precision, scale, "
    "collation_name",
    "sys.indexes": "object_id, index_id, name, is_primary_key",
    "sys.index_columns": "object_id, index_id, column_id, key_ordinal, is_descending_key",
    "sys.dm_cdc_errors": "entry_time, error_message",
    "sys.dm_cdc_log_scan_sessions": "session_id, end_time, error_count, empty_scan_count",
    "sys.dm_server_services": "servicename, status",
}


def now():
    return datetime.now(ZONE).replace(tzinfo=None).isoformat(timespec="milliseconds")


def unquoted(name):
    return name[1:-1].replace("]]", "]") if name.startswith("[") else name


@dataclass
class Column:
    name: str
    id: int
    type: Type
    collation: str = COLLATION
    formula: str | None = None

    @classmethod
    def parse(cls, text, id):
        name, rest = re.fullmatch(rf"({NAME})\s+(.*)", text.strip(), re.S).groups()
        if rest.startswith("AS "):
            return cls(unquoted(name), id, Type("int"), formula=rest[3:])
        collation = re.search(r"COLLATE (\w+)", rest)
        type_ = Type.parse(re.match(r"\w+(\(.*?\))?", rest)[0])
        return cls(unquoted(name), id, type_, collation[1] if collation else COLLATION)

    def sql(self):
        if self.type.name == "timestamp":
            return f"{quote(self.name)} BLOB DEFAULT (_rowversion())"
        return f"{quote(self.name)} {f'AS {self.formula}' if self.formula else self.type.declared()}"


@dataclass
class Table:
    name: str
    id: int
    columns: list[Column]
    indexes: dict[str, list[str]] = field(default_factory=dict)
    """The primary key is under the empty name."""


class Database:
    def __init__(self, name):
        self.name = name
        self.lock = threading.Condition()
        """The lock that is held while a statement runs."""
        self.writer = None
        """The connection whose transaction is open."""
        self.sqlite = values.connect()
        self.tables = {}
        self.ids = count(1000)
        self.user = "dbo"
        """The user whose statement is running."""
        self.grants = set()
        self.members = set()
        self.lsn = 0x2A_0000_00F0_0001
        self.log = []
        """Commits that the capture job has not scanned: the LSN, the time, and the changes of each statement."""
        self._statements = []
        self._translations = {}
        for view, columns in _VIEWS.items():
            self.sqlite.execute(f"CREATE TABLE {quote(view)} ({columns})")
        self.insert("sys.databases", name, 0, COLLATION)
        self.insert("sys.dm_server_services", "SQL Server Agent (MSSQLSERVER)", 1)
        self.sqlite.execute("CREATE TABLE _clock (now as_datetime TEXT)")
        self.insert("_clock", now())
        versions, names = count(2001), {id: name for name, id in TYPE_IDS.items()}
        functions = {
            "db_name": lambda: name,
            "user_name": lambda: self.user,
            "type_name": names.get,
            "object_id": self._object_id,
            "_zone_minutes": lambda: ZONE.utcoffset(None) // timedelta(minutes=1),
            "_rowversion": lambda: next(versions).to_bytes(8),
            "_changed": self._changed,
        }
        for function, body in functions.items():
            self.sqlite.create_function(function, -1, body)

    def insert(self, table, *row):
        self.sqlite.execute(f"INSERT INTO {quote(table)} VALUES ({', '.join('?' * len(row))})", row)

    def table(self, name):
        if name.lower() not in self.tables:
            raise ServerError("42S02", f"Invalid object name '{name}'.")
        return self.tables[name.lower()]

    def may_read(self, name):
        held = {(self.user, name.lower()), (self.user, name.partition(".")[0].lower())}
        return self.user == "dbo" or bool(held & self.grants)

    def next_lsn(self):
        """Returns a new LSN. They are far apart, so that their arithmetic carries between bytes."""
        self.lsn += 0x1_0047
        return self.lsn.to_bytes(10)

    def is_unblocked(self, statement):
        """Says whether it can run beside the open transaction, which locks each table that it has changed."""
        if not statement.startswith("SELECT"):
            return statement.startswith(("SET ", "EXEC sys.sp_cdc_help"))
        changed = {table.name.lower() for _, changes in self._statements for table, _, _ in changes}
        return changed.isdisjoint(map(str.lower, self._translated(statement).tables))

    def _translated(self, statement):
        if statement not in self._translations:
            types = lambda name: {column.name: column.type for column in self.table(name).columns}  # noqa: E731
            self._translations[statement] = translate(statement, types)
        return self._translations[statement]

    def run(self, statement, parameters, deferred=False):
        """Runs a query or a write. `deferred` logs each update as a delete and an insert."""
        sql, tables, writes = self._translated(statement)
        for name in tables:
            self._require_readable(name)
        if writes:
            self._statements.append((deferred, []))
        self.sqlite.execute("UPDATE _clock SET now = ?", [now()])
        try:
            cursor = self.sqlite.execute(sql, parameters)
            rows = values.as_fetched(cursor.fetchall(), "(max)" in statement)
            return [column[0] for column in cursor.description or ()], rows
        except sqlite3.Error as error:
            if writes:
                self._statements.pop()
            if "no such column" in str(error):
                raise ServerError("42S22", f"Invalid column name '{str(error).rpartition(' ')[2]}'.") from None
            raise ServerError("23000" if isinstance(error, sqlite3.IntegrityError) else "42000", str(error)) from None

    def end(self, how):
        if self.sqlite.in_transaction:
            self.sqlite.execute(how)
        if how == "COMMIT" and any(changes for _, changes in self._statements):
            self.log.append((self.next_lsn(), now(), self._statements))
        self._statements = []

    def create(self, name, columns, indexes=None):
        """Creates a table. `indexes` gives the columns of each index as T-SQL."""
        table = self.tables[name.lower()] = Table(name, next(self.ids), columns)
        self.sqlite.execute(f"CREATE TABLE {quote(name)} ({', '.join(column.sql() for column in columns)})")
        self.insert("sys.tables", table.id, name.partition(".")[2], 0)
        for index, parts in (indexes or {}).items():
            self.index(table, index, parts)
        self.describe(table)
        return table

    def index(self, table, name, text):
        parts = [(unquoted(part), bool(descends)) for part, descends in re.findall(rf"({NAME})( DESC)?", text)]
        table.indexes[name] = [part for part, _ in parts]
        number, ids = len(table.indexes), {column.name: column.id for column in table.columns}
        listed = ", ".join(quote(part) + " DESC" * descends for part, descends in parts)
        self.sqlite.execute(f"CREATE UNIQUE INDEX i{next(self.ids)} ON {quote(table.name)} ({listed})")
        self.insert("sys.indexes", table.id, number, name or f"PK__{table.id}", int(not name))
        for ordinal, (part, descends) in enumerate(parts, 1):
            self.insert("sys.index_columns", table.id, number, ids[part], ordinal, int(descends))

    def drop(self, table):
        del self.tables[table.name.lower()]
        self.sqlite.execute(f"DROP TABLE {quote(table.name)}")
        for view in ("sys.tables", "sys.columns", "sys.indexes", "sys.index_columns"):
            self.sqlite.execute(f"DELETE FROM {quote(view)} WHERE object_id = ?", [table.id])

    def describe(self, table):
        """Updates the catalog, and the triggers that write the log, to match a table's columns."""
        self._translations.clear()
        self.sqlite.execute('DELETE FROM "sys.columns" WHERE object_id = ?', [table.id])
        for column in table.columns:
            collation = column.collation if column.type.name in TEXTS else None
            self.insert("sys.columns", table.id, column.name, column.id, *column.type.described(), collation)
        self.drop_triggers(table)
        for event, images in {"INSERT": ["new"], "DELETE": ["old"], "UPDATE": ["old", "new"]}.items():
            fields = ", ".join(f"{image}.{quote(column.name)}" for image in images for column in table.columns)
            if not table.name.startswith("cdc."):
                self.sqlite.execute(
                    f"CREATE TRIGGER {event}{table.id} AFTER {event} ON {quote(table.name)} "
                    f"BEGIN SELECT _changed('{table.name.encode().hex()}', '{event}', {fields}); END"
                )

    def drop_triggers(self, table):
        for event in ("INSERT", "DELETE", "UPDATE"):
            self.sqlite.execute(f"DROP TRIGGER IF EXISTS {event}{table.id}")

    def _changed(self, name, event, *fields):
        table = self.table(bytes.fromhex(name).decode())
        ids = [column.id for column in table.columns]
        old = None if event == "INSERT" else dict(zip(ids, fields, strict=False))
        new = None if event == "DELETE" else dict(zip(ids, fields[-len(ids) :], strict=True))
        self._statements[-1][1].append((table, old, new))

    def _object_id(self, text):
        """Fakes OBJECT_ID. An object on which the user has no permission is hidden."""
        table = self.tables.get(table_name(text).lower())
        return table.id if table and self.may_read(table.name) else None

    def _require_readable(self, name):
        if name.startswith("sys.dm_") and self.user != "dbo":
            raise ServerError("42000", "VIEW DATABASE STATE permission denied in database.")
        if name not in _VIEWS and not self.may_read(self.table(name).name):
            schema, _, table = name.partition(".")
            where = f"'{table}', database '{self.name}', schema '{schema}'"
            raise ServerError("42000", f"The SELECT permission was denied on the object {where}.")
