"""Describes Snowflake's tables, by statements that need no warehouse."""

import re
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from duto_i18n import tr
from duto_nodes.connections.snowflake.session import Session, fold_identifier, quoted
from duto_nodes.outputs.tables.columns import shorten_name
from duto_nodes.outputs.tables.names import TableName
from duto_nodes.outputs.tables.types import TypeOrigin
from duto_nodes.outputs.tables.versions import DELETED_VERSION
from duto_runtime.sdk.errors import Rejected

MAX_DIGITS = 38
STAGING_TABLE = "_DUTO_STAGING"
"""The temporary table through which the rows of a flush pass."""

# The next four are stored formats.
VERSION_COLUMN = DELETED_VERSION.upper()
"""The column that follows the key in a table of deleted keys."""
TYPE_COMMENTS = {origin: f"Added by Duto. {origin}" for origin in (TypeOrigin.GUESSED, TypeOrigin.MIRRORED)}  # verbatim
"""The comments that mark a column as typed by Duto."""
FORMAT1_COMMENT = "Added by Duto. Gains decimal places when a value needs them."  # verbatim
"""The only comment that format 1 wrote."""
OLD_COLUMN_PREFIX = "_DUTO_OLD_"
"""Starts the name of a column while its values are copied into a wider one."""

_ORIGINS = {comment: origin for origin, comment in TYPE_COMMENTS.items()} | {FORMAT1_COMMENT: TypeOrigin.GUESSED}
_MAX_NAME_BYTES = 255 - len(OLD_COLUMN_PREFIX)
_TYPE = re.compile(r"(\w+)(?:\((\d+)(?:, ?(\d+))?\))?")
_RESERVED_NAMES = {"", "CONSTRAINT", "LOCALTIME", "LOCALTIMESTAMP"} | {
    f"CURRENT_{suffix}" for suffix in ("DATE", "TIME", "TIMESTAMP", "USER")
}


@dataclass(frozen=True)
class Column:
    name: str
    sql_type: str
    """The type as the table declares it, such as `NUMBER(38,2)`."""
    not_null: bool = False
    default: str | None = None
    """The default, as an SQL expression."""
    generated: bool = False
    masked: bool = False
    unique: bool = False
    comment: str | None = None
    origin: TypeOrigin | None = None
    """How Duto chose the type, or None if the user chose it."""
    whole_digits: int = 10
    """The digits before the point that the column must keep room for when it gains decimal places."""

    @property
    def can_gain_scale(self) -> bool:
        """Says whether the column gains decimal places when a value needs them."""
        return self.origin is not None and self.type == "NUMBER" and self.size == MAX_DIGITS

    @property
    def is_identity(self) -> bool:
        return (self.default or "").startswith("IDENTITY")

    @property
    def type(self) -> str:
        """Returns the type's name alone, such as `NUMBER`."""
        return self._type_part(1)

    @property
    def size(self) -> int | None:
        """Returns a length, a number's precision, or a time's digits of fraction."""
        return int(self._type_part(2)) if self._type_part(2) else None

    @property
    def scale(self) -> int:
        return int(self._type_part(3) or 0)

    def _type_part(self, number: int) -> str:
        parts = _TYPE.match(self.sql_type)
        return (parts and parts[number]) or ""


@dataclass(frozen=True)
class Table:
    name: TableName
    sql: str
    """The quoted name, with its database and schema."""
    columns: dict[str, Column] = field(default_factory=dict)
    """The columns by name. There are none if the table does not exist."""
    key: tuple[str, ...] = ()

    def column_name(self, field: str) -> str:
        """Returns the field's column, or the name of the column that it would create."""
        if "\0" in field or field.upper().startswith(OLD_COLUMN_PREFIX):
            raise Rejected(
                tr("a field's name cannot contain a NUL character, or start with {prefix}", prefix=OLD_COLUMN_PREFIX)
            )
        if field in self.columns:
            return field
        name = _snowflake_name(field)
        return f"{name}_" if name in _RESERVED_NAMES else name


def find_table(session: Session, name: TableName) -> Table:
    """Describes the table under its name in upper case, or else as it is written. A missing one has no columns."""
    if name.schema.upper() == "INFORMATION_SCHEMA":
        raise Rejected(tr("INFORMATION_SCHEMA is Snowflake's own schema"))
    schemas = _spellings(name.schema) if name.schema else [session.schema]
    candidates = [TableName(*candidate) for candidate in product(schemas, _spellings(name.table))]
    for candidate in candidates:
        table = describe(session, candidate)
        if table.columns:
            return table
    return Table(candidates[0], quoted(session.database, *candidates[0]))


def resolve_name(session: Session, name: TableName) -> TableName:
    """Returns the name under which the table exists, or would be created."""
    return find_table(session, name).name


def describe(session: Session, name: TableName) -> Table:
    """Describes the table of exactly this name. A missing one has no columns."""
    sql = quoted(session.database, *name)
    rows = session.run_if_exists(f"DESCRIBE TABLE {sql}") or []
    key = tuple(row["name"] for row in rows if row["primary key"] == "Y")
    columns = _with_format1_origins(list(map(_parse_column, rows)), key)
    return Table(name, sql, {column.name: column for column in columns}, key)


def fetch_table_id(session: Session, name: TableName) -> int | None:
    """Returns the table's creation time in milliseconds, which tells it from a table that has replaced it.

    Returns None if there is no such table, and zero for one that Snowflake describes but does not list, such as a view.
    """
    pattern, schema = re.sub(r"[^A-Za-z0-9]", "_", name.table), quoted(session.database, name.schema)
    for row in session.run_if_exists(f"SHOW TERSE TABLES LIKE '{pattern}' IN SCHEMA {schema}") or []:
        if row["name"] == name.table:
            return round(float(row["created_on"].timestamp()) * 1000)
    return 0 if describe(session, name).columns else None


def fetch_foreign_keys(session: Session, child: TableName, parent: TableName) -> list[dict[str, str]]:
    """Returns each foreign key from the child to the parent, as a mapping of the parent's columns to the child's."""
    keys: dict[str, dict[str, str]] = {}
    for row in session.run_if_exists(f"SHOW IMPORTED KEYS IN TABLE {quoted(session.database, *child)}") or []:
        if (row["pk_schema_name"], row["pk_table_name"]) == parent:
            keys.setdefault(row["fk_name"], {})[row["pk_column_name"]] = row["fk_column_name"]
    return list(keys.values())


def _parse_column(row: dict[str, Any]) -> Column:
    return Column(
        row["name"],
        row["type"],
        not_null=row["null?"] == "N",
        default=row["default"],
        generated=row["kind"] != "COLUMN",
        masked=bool(row.get("policy name")),  # verbatim
        unique=row.get("unique key") == "Y",
        comment=row["comment"],
        origin=_ORIGINS.get(row["comment"]),
    )


def _with_format1_origins(columns: list[Column], key: tuple[str, ...]) -> list[Column]:
    """Recognises the columns that format 1 typed, most of which have no comment."""
    first_commented = next((index for index, column in enumerate(columns) if column.comment == FORMAT1_COMMENT), None)
    if first_commented is None:
        return columns
    looks_guessed = [_looks_guessed(column, key) for column in columns]
    # Such a column is Duto's if it follows a commented one. So are those before it, if they all look guessed.
    start = 0 if all(looks_guessed[:first_commented]) else first_commented
    return [
        replace(column, origin=TypeOrigin.GUESSED) if looks_guessed[index] and index >= start else column
        for index, column in enumerate(columns)
    ]


def _looks_guessed(column: Column, key: tuple[str, ...]) -> bool:
    """Says whether format 1 could have created this column without a comment."""
    if column.comment or column.default:
        return False
    is_number_key = column.size == MAX_DIGITS and column.name in key
    return column.type in ("VARCHAR", "BOOLEAN", "VARIANT") or is_number_key


def _snowflake_name(text: str) -> str:
    return fold_identifier(shorten_name(text, _MAX_NAME_BYTES))


def _spellings(text: str) -> list[str]:
    return list(dict.fromkeys([_snowflake_name(text), shorten_name(text, _MAX_NAME_BYTES)]))
