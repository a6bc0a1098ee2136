"""Describes tables from PostgreSQL's catalog, and says whether they exist and have rows."""

import hashlib
from dataclasses import dataclass, replace

from psycopg import errors, sql

from duto_i18n import tr
from duto_nodes.connections.postgres import Connection
from duto_nodes.outputs.tables.columns import shorten_name
from duto_nodes.outputs.tables.names import TableName
from duto_nodes.outputs.tables.types import TypeOrigin
from duto_runtime.sdk.errors import Misconfigured, Rejected

MAX_NAME_BYTES = 63

# These comments are a stored format. Format 1 wrote only these two, and guessed the other types without a comment.
_FORMAT1_COMMENTS = {
    ("bigint", "Added by Duto. Becomes numeric when a value needs it."): TypeOrigin.GUESSED,  # verbatim
    ("text", "Added by Duto. Takes its type from its first value."): TypeOrigin.NULLS,  # verbatim
}
_FORMAT1_UNCOMMENTED_TYPES = ("text", "boolean", "numeric", "jsonb")

_RELATIONS = """
SELECT n.nspname, c.relname, c.oid, c.relkind, c.relkind <> 'v' AND NOT row_security_active(c.oid)
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = ANY($1::name[]) AND c.relname = ANY($2::name[])
ORDER BY array_position($1::name[], n.nspname), array_position($2::name[], c.relname) LIMIT 1
"""
_COLUMNS = """
SELECT attname, atttypid, atttypmod, format_type(atttypid, atttypmod), attnotnull OR typnotnull,
    CASE WHEN attidentity <> '' THEN format('nextval(%L)', pg_get_serial_sequence(attrelid::regclass::text, attname))
        ELSE coalesce(pg_get_expr(adbin, adrelid), pg_get_expr(typdefaultbin, 0)) END,
    attgenerated <> '', attidentity = 'a', col_description(attrelid, attnum),
    (SELECT oid::regcollation::text FROM pg_collation WHERE oid = attcollation AND NOT collisdeterministic),
    attnum IN (SELECT refobjsubid FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = $1::oid
        AND classid IN ('pg_rewrite'::regclass, 'pg_trigger'::regclass, 'pg_policy'::regclass, 'pg_proc'::regclass))
FROM pg_attribute JOIN pg_type t ON t.oid = atttypid LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
_UNIQUE_KEYS = """
SELECT ARRAY(SELECT attname::text FROM pg_attribute
    WHERE attrelid = indrelid AND attnum = ANY(indkey[:indnkeyatts - 1]))
FROM pg_index WHERE indrelid = $1::oid AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
"""
_TYPE = """
SELECT typname, format_type(oid, -1), typbasetype, typtypmod, CASE WHEN typcategory = 'A' THEN typelem ELSE 0 END
FROM pg_type WHERE oid = $1::oid
"""
_FOREIGN_KEYS = """
SELECT (SELECT json_object_agg(parent.attname, child.attname) FROM unnest(confkey, conkey) pair (referred, own)
    JOIN pg_attribute parent ON (parent.attrelid, parent.attnum) = (confrelid, referred)
    JOIN pg_attribute child ON (child.attrelid, child.attnum) = (conrelid, own))
FROM pg_constraint WHERE conrelid = $1::regclass AND confrelid = $2::regclass
"""
# This selects what may refuse a row, beyond what a `Table` describes.
_CONSTRAINTS = """
SELECT FROM pg_constraint WHERE conrelid = $1::regclass AND contype IN ('c', 'x')
UNION ALL SELECT FROM pg_class WHERE oid = $1::regclass AND (relhastriggers OR relkind <> 'r')
UNION ALL SELECT FROM pg_index
WHERE indrelid = $1::regclass AND indisunique AND (indpred IS NOT NULL OR indexprs IS NOT NULL)
"""

_TABLE_ID = """
SELECT CASE WHEN relkind IN ('r', 'p') THEN c.oid::bigint ELSE 0 END
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = $1::name AND relname = $2::name
"""


@dataclass(frozen=True)
class Type:
    """Describes a column's type. For a domain, it describes the base type."""

    name: str
    cast: str
    """The type as SQL with no length, since a cast to `varchar(n)` truncates a text that assignment refuses."""
    modifier: int
    """The `atttypmod`, which encodes a length or a precision and scale. It is -1 if there is none."""
    element: "Type | None"
    """The type of the elements, if this is an array."""


@dataclass(frozen=True)
class Column:
    name: str
    type: Type
    origin: TypeOrigin | None
    """How Duto chose the type, or None if the user chose it."""
    sql_type: str
    """The type as the table declares it, with any length."""
    not_null: bool
    default: str | None
    """The default, as an SQL expression."""
    generated: bool
    insert_only: bool
    """Whether it is GENERATED ALWAYS AS IDENTITY, which an update cannot set."""
    comment: str | None
    collation: str | None
    """The collation as SQL, if it makes different texts equal."""
    has_dependents: bool
    """Whether a view, a trigger, a policy or a function keeps its type from changing."""

    @property
    def collate_clause(self) -> str:
        return f" COLLATE {self.collation}" if self.collation else ""


@dataclass(frozen=True)
class Table:
    name: TableName
    columns: dict[str, Column]
    unique_keys: list[set[str]]
    supports_copy: bool
    """Whether COPY can load the table. It cannot load a view, or a table under row-level security."""

    @property
    def sql(self) -> sql.Identifier:
        return sql.Identifier(*self.name)


def postgres_name(name: str) -> str:
    """Shortens a long name safely. PostgreSQL would silently truncate it, and two names could become one."""
    return shorten_name(name, MAX_NAME_BYTES)


def type_comment(sql_type: str, origin: TypeOrigin) -> str:
    """Returns the comment that marks a column as typed by Duto. This is a stored format.

    If the type or the comment is changed, the two no longer match, and the column is the user's.
    """
    return f"Added by Duto as {sql_type}. {origin}"  # verbatim


def _parse_origin(sql_type: str, comment: str | None) -> TypeOrigin | None:
    if not comment:
        return None
    return next((origin for origin in TypeOrigin if comment == type_comment(sql_type, origin)), None)


def _with_format1_origins(columns: dict[str, Column]) -> dict[str, Column]:
    """Recognises the columns that format 1 typed, most of which have no comment."""
    ordered = list(columns.values())
    origins = [_FORMAT1_COMMENTS.get((column.sql_type, column.comment or "")) for column in ordered]
    if not any(origins):
        return columns
    looks_guessed = [
        column.sql_type in _FORMAT1_UNCOMMENTED_TYPES and not (column.comment or column.default) for column in ordered
    ]
    # Such a column is Duto's if it follows a commented one. So are those before it, if they all look guessed.
    first_commented = next(index for index, origin in enumerate(origins) if origin)
    start = 0 if all(looks_guessed[:first_commented]) else first_commented
    return columns | {
        ordered[index].name: replace(ordered[index], origin=origins[index] or TypeOrigin.GUESSED)
        for index in range(start, len(ordered))
        if origins[index] or looks_guessed[index]
    }


class Catalog:
    """Resolves the names of tables, and describes them."""

    def __init__(self, connection: Connection, *, follow_search_path: bool) -> None:
        """Names that come from messages must not follow the search path into other schemas."""
        self._connection = connection
        self._types: dict[tuple[int, int], Type] = {}
        path: list[str] = next(connection.execute("SELECT current_schemas(false)::text[]"))[0]
        self._search_path = path if follow_search_path else path[:1]

    def qualify(self, name: TableName) -> TableName:
        """Returns the name, with its schema, under which this table would be created."""
        schema = self._candidate_schemas(name)[0]
        if schema.startswith("pg_") or schema == "information_schema":
            raise Rejected(tr("{schema} is one of PostgreSQL's own schemas", schema=schema))
        return TableName(schema, postgres_name(name.table))

    def find(self, name: TableName) -> Table | None:
        """Describes a table if it exists, and keeps it from being altered until the transaction ends."""
        table = self.qualify(name).table
        schemas = self._candidate_schemas(name)
        relation = self._connection.execute(_RELATIONS, [schemas, [table, table.lower()]]).fetchone()
        if relation is None:
            return None
        schema, table, oid, relkind, supports_copy = relation
        if relkind not in "rpvf":  # These are a table, a partitioned table, a view and a foreign table.
            raise Rejected(tr("{schema}.{table} exists, and is not a table", schema=schema, table=table))
        if relkind in "rp":
            self._connection.execute(
                sql.SQL("LOCK ONLY {} IN ROW EXCLUSIVE MODE").format(sql.Identifier(schema, table))
            )
        columns = {
            row[0]: Column(row[0], self._fetch_type(row[1], row[2]), _parse_origin(row[3], row[8]), *row[3:])
            for row in self._connection.execute(_COLUMNS, [oid])
        }
        keys = [set(row[0]) for row in self._connection.execute(_UNIQUE_KEYS, [oid])]
        return Table(TableName(schema, table), _with_format1_origins(columns), keys, supports_copy)

    def resolve(self, name: TableName) -> TableName:
        """Returns the name under which the table exists, or would be created."""
        table = self.find(name)
        return table.name if table else self.qualify(name)

    def _candidate_schemas(self, name: TableName) -> list[str]:
        if not name.schema:
            if not self._search_path:
                raise Misconfigured(
                    tr("the role's search_path has no schema that it may use. Write table as schema.table")
                )
            return self._search_path
        schema = postgres_name(name.schema)
        lower = schema.lower()
        only_exists_in_lower_case = schema != lower and not self.has_schema(schema) and self.has_schema(lower)
        return [lower if only_exists_in_lower_case else schema]

    def has_schema(self, schema: str) -> bool:
        return self._connection.execute("SELECT FROM pg_namespace WHERE nspname = $1", [schema]).rowcount > 0

    def create_schema(self, schema: str) -> None:
        """Creates a missing schema. Other nodes that would create anything in it wait for this transaction."""
        self._connection.execute("SELECT pg_advisory_xact_lock($1)", [lock_id(f"schema {schema}")])  # verbatim
        if not self.has_schema(schema):
            self._connection.execute(sql.SQL("CREATE SCHEMA {}").format(sql.Identifier(schema)))

    def _fetch_type(self, oid: int, modifier: int) -> Type:
        if (oid, modifier) not in self._types:
            name, cast, base, base_modifier, element = next(self._connection.execute(_TYPE, [oid]))
            if base:  # The type is a domain.
                self._types[oid, modifier] = self._fetch_type(base, base_modifier)
            else:
                element_type = self._fetch_type(element, modifier) if element else None
                self._types[oid, modifier] = Type(name, cast, modifier, element_type)
        return self._types[oid, modifier]


def lock_id(subject: str) -> int:
    """Returns the advisory lock for a subject. Copies of different releases must agree on it."""
    return int.from_bytes(hashlib.sha256(f"duto {subject}".encode()).digest()[:8]) >> 1  # verbatim


def fetch_table_id(connection: Connection, table: TableName) -> int | None:
    """Returns the table's oid, or None if it is missing. A view gets zero, since recreating it loses no rows."""
    row = connection.execute(_TABLE_ID, table).fetchone()
    return int(row[0]) if row else None


def fetch_foreign_keys(connection: Connection, child: TableName, parent: TableName) -> list[dict[str, str]]:
    """Returns each foreign key from the child to the parent, as a mapping of the parent's columns to the child's."""
    names = [sql.Identifier(*name).as_string() for name in (child, parent)]
    return [pairs for (pairs,) in connection.execute(_FOREIGN_KEYS, names)]


def has_constraints(connection: Connection, table: Table, key: set[str]) -> bool:
    """Says whether anything but its columns' types and this key could make the table refuse a row."""
    has_other_keys = any(unique != key for unique in table.unique_keys)
    has_column_rules = any(each.not_null or each.generated for name, each in table.columns.items() if name not in key)
    return has_other_keys or has_column_rules or connection.execute(_CONSTRAINTS, [table.sql.as_string()]).rowcount > 0


def has_triggers(connection: Connection, table: Table) -> bool:
    statement = "SELECT FROM pg_trigger WHERE tgrelid = $1::regclass AND NOT tgisinternal"
    return connection.execute(statement, [table.sql.as_string()]).rowcount > 0


def has_rows(connection: Connection, table: TableName) -> bool:
    """Says whether the table has rows. One that the role may not read is assumed to have some."""
    try:
        with connection.transaction():
            return bool(connection.execute(sql.SQL("SELECT FROM {} LIMIT 1").format(sql.Identifier(*table))).rowcount)
    except errors.InsufficientPrivilege:
        return True


def count_rows(connection: Connection, table: TableName) -> int:
    return int(next(connection.execute(sql.SQL("SELECT count(*) FROM {}").format(sql.Identifier(*table))))[0])
