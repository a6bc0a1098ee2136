"""What Snowflake says about a table."""

import re
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from duto_i18n import tr
from duto_nodes.connections.snowflake.session import Session, folded, quoted
from duto_nodes.outputs.tables.columns import shortened
from duto_nodes.outputs.tables.names import TableName
from duto_nodes.outputs.tables.types import Origin
from duto_runtime.sdk.errors import Rejected

MAX_DIGITS = 38
STAGING = "_DUTO_STAGING"
# Stored formats: the comments on the columns that Duto typed, the only one that format 1 wrote, and the name of a
# column that is being replaced.
MARKS = {origin: tr("Added by Duto. {origin}", origin=origin) for origin in (Origin.GUESSED, Origin.MIRRORED)}
WIDENS = tr("Added by Duto. Gains decimal places when a value needs them.")
REPLACED = "_DUTO_OLD_"

_ORIGINS = {comment: origin for origin, comment in MARKS.items()} | {WIDENS: Origin.GUESSED}
_MAX_NAME_BYTES = 255 - len(REPLACED)
_TYPE = re.compile(r"(\w+)(?:\((\d+)(?:, ?(\d+))?\))?")
_UNUSABLE_NAMES = {"", "CONSTRAINT", "LOCALTIME", "LOCALTIMESTAMP"} | {
    f"CURRENT_{what}" for what in ("DATE", "TIME", "TIMESTAMP", "USER")
}


@dataclass(frozen=True)
class Column:
    name: str
    declared: str
    """The type as SQL."""
    required: bool = False
    default: str | None = None
    """As SQL."""
    generated: bool = False
    masked: bool = False
    unique: bool = False
    comment: str | None = None
    origin: Origin | None = None
    """None if the user chose the type."""
    whole_digits: int = 10
    """If it widens: how many digits before the point it must keep room for."""

    @property
    def widens(self) -> bool:
        """Whether it gains decimal places when a value needs them."""
        return self.origin is not None and self.type == "NUMBER" and self.size == MAX_DIGITS

    @property
    def type(self) -> str:
        return self._part(1)

    @property
    def size(self) -> int | None:
        """A length, a number's precision, or a time's digits of fraction."""
        return int(self._part(2)) if self._part(2) else None

    @property
    def scale(self) -> int:
        return int(self._part(3) or 0)

    def _part(self, number: int) -> str:
        parts = _TYPE.match(self.declared)
        return (parts and parts[number]) or ""


@dataclass(frozen=True)
class Table:
    name: TableName
    sql: str
    columns: dict[str, Column] = field(default_factory=dict)
    """Empty when the table does not exist."""
    key: tuple[str, ...] = ()

    def column_name(self, field: str) -> str:
        if "\0" in field or field.upper().startswith(REPLACED):
            raise Rejected(
                tr("a field's name cannot hold a NUL character, or start with {replaced}", replaced=REPLACED)
            )
        if field in self.columns:
            return field
        name = _name(field)
        return f"{name}_" if name in _UNUSABLE_NAMES else name


def find_table(session: Session, name: TableName) -> Table:
    """Under its name in upper case, or else as it is written. Describing it needs no warehouse."""
    if name.schema.upper() == "INFORMATION_SCHEMA":
        raise Rejected(tr("INFORMATION_SCHEMA is Snowflake's own schema"))
    schemas = _spellings(name.schema) if name.schema else [session.schema]
    places = [TableName(*place) for place in product(schemas, _spellings(name.table))]
    found = (table for place in places if (table := describe(session, place)).columns)
    return next(found, Table(places[0], quoted(session.database, *places[0])))


def describe(session: Session, name: TableName) -> Table:
    sql = quoted(session.database, *name)
    rows = session.find(f"DESCRIBE TABLE {sql}") or []
    key = tuple(row["name"] for row in rows if row["primary key"] == "Y")
    return Table(name, sql, {each.name: each for each in _with_first_guesses(list(map(_column, rows)), key)}, key)


def table_id(session: Session, name: TableName) -> int | None:
    """When it was created, in milliseconds, which tells it from one that has replaced it. It needs no warehouse.

    None if there is no such table, and zero for one that Snowflake describes and does not list.
    """
    pattern, schema = re.sub(r"[^A-Za-z0-9]", "_", name.table), quoted(session.database, name.schema)
    for row in session.find(f"SHOW TERSE TABLES LIKE '{pattern}' IN SCHEMA {schema}") or []:
        if row["name"] == name.table:
            return round(float(row["created_on"].timestamp()) * 1000)
    return 0 if describe(session, name).columns else None


def _column(row: dict[str, Any]) -> Column:
    return Column(
        row["name"],
        row["type"],
        required=row["null?"] == "N",
        default=row["default"],
        generated=row["kind"] != "COLUMN",
        masked=bool(row.get(tr("policy name"))),
        unique=row.get("unique key") == "Y",
        comment=row["comment"],
        origin=_ORIGINS.get(row["comment"]),
    )


def _with_first_guesses(columns: list[Column], key: tuple[str, ...]) -> list[Column]:
    """A bare column counts as a guess if it follows one that format 1 marked, or if all before that one are bare."""
    first = next((at for at, column in enumerate(columns) if column.comment == WIDENS), None)
    if first is None:
        return columns
    bare = [
        not (each.comment or each.default)
        and (each.type in ("VARCHAR", "BOOLEAN", "VARIANT") or (each.size == MAX_DIGITS and each.name in key))
        for each in columns
    ]
    start = 0 if all(bare[:first]) else first
    return [
        replace(each, origin=Origin.GUESSED) if bare[at] and at >= start else each for at, each in enumerate(columns)
    ]


def _name(text: str) -> str:
    return folded(shortened(text, _MAX_NAME_BYTES))


def _spellings(text: str) -> list[str]:
    return list(dict.fromkeys([_name(text), shortened(text, _MAX_NAME_BYTES)]))
