"""What PostgreSQL says about a table."""

import hashlib
from dataclasses import dataclass, replace

from psycopg import errors, sql

from duto_i18n import tr
from duto_nodes.connections.postgres import Connection
from duto_nodes.outputs.tables.columns import shortened
from duto_nodes.outputs.tables.names import TableName
from duto_nodes.outputs.tables.types import Origin
from duto_runtime.sdk.errors import Misconfigured, Rejected

MAX_NAME_BYTES = 63

# Stored formats: the comments of format 1, which left the other types that it guessed without any.
_FIRST_MARKS = {
    ("bigint", tr("Added by Duto. Becomes numeric when a value needs it.")): Origin.GUESSED,
    ("text", tr("Added by Duto. Takes its type from its first value.")): Origin.NULLS,
}
_UNMARKED_GUESSES = ("text", "boolean", "numeric", "jsonb")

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


@dataclass(frozen=True)
class Type:
    """A column's type, or for a domain the type beneath it."""

    name: str
    cast: str
    """As SQL, with no length: a cast to `varchar(n)` would cut a text where assignment refuses it."""
    modifier: int
    element: "Type | None"


@dataclass(frozen=True)
class Column:
    name: str
    type: Type
    origin: Origin | None
    """None if the user chose the type."""
    declared: str
    """The type as SQL, as the table has it."""
    required: bool
    default: str | None
    """As SQL."""
    generated: bool
    insert_only: bool
    comment: str | None
    collation: str | None
    """As SQL, if it makes different texts equal."""
    pinned: bool
    """Whether a view, a trigger, a policy or a function keeps its type from changing."""


@dataclass(frozen=True)
class Table:
    name: TableName
    columns: dict[str, Column]
    unique_keys: list[set[str]]
    takes_copy: bool
    """False for a view, and under row-level security."""

    @property
    def sql(self) -> sql.Identifier:
        return sql.Identifier(*self.name)


def short_name(name: str) -> str:
    """PostgreSQL would silently cut a long name, and two could become one."""
    return shortened(name, MAX_NAME_BYTES)


def mark(declared: str, origin: Origin) -> str:
    """A stored format: the comment on a column that Duto typed. Another type or comment makes it the user's."""
    return tr("Added by Duto as {declared}. {origin}", declared=declared, origin=origin)


def _origin(declared: str, comment: str | None) -> Origin | None:
    return next((origin for origin in Origin if comment == mark(declared, origin)), None) if comment else None


def _with_first_marks(columns: dict[str, Column]) -> dict[str, Column]:
    """A bare column counts as a guess if it follows one that format 1 marked, or if all before that one are bare."""
    listed = list(columns.values())
    marks = [_FIRST_MARKS.get((each.declared, each.comment or "")) for each in listed]
    if not any(marks):
        return columns
    bare = [each.declared in _UNMARKED_GUESSES and not (each.comment or each.default) for each in listed]
    first = next(at for at, origin in enumerate(marks) if origin)
    start = 0 if all(bare[:first]) else first
    return columns | {
        listed[at].name: replace(listed[at], origin=marks[at] or Origin.GUESSED)
        for at in range(start, len(listed))
        if marks[at] or bare[at]
    }


class Catalog:
    def __init__(self, connection: Connection, *, follow_search_path: bool) -> None:
        """Names that come from messages must not follow the search path into other schemas."""
        self._connection = connection
        self._types: dict[tuple[int, int], Type] = {}
        path: list[str] = next(connection.execute("SELECT current_schemas(false)::text[]"))[0]
        self._path = path if follow_search_path else path[:1]

    def place(self, name: TableName) -> TableName:
        """Where a table of this name would be created."""
        schema = self._schemas(name)[0]
        if schema.startswith("pg_") or schema == "information_schema":
            raise Rejected(tr("{schema} is one of PostgreSQL's own schemas", schema=schema))
        return TableName(schema, short_name(name.table))

    def find(self, name: TableName) -> Table | None:
        """Describe a table, and keep it from being altered until the transaction ends."""
        table = self.place(name).table
        found = self._connection.execute(_RELATIONS, [self._schemas(name), [table, table.lower()]]).fetchone()
        if found is None:
            return None
        schema, table, oid, kind, takes_copy = found
        if kind not in "rpvf":
            raise Rejected(tr("{schema}.{table} exists, and is not a table", schema=schema, table=table))
        if kind in "rp":
            self._connection.execute(
                sql.SQL("LOCK ONLY {} IN ROW EXCLUSIVE MODE").format(sql.Identifier(schema, table))
            )
        columns = {
            row[0]: Column(row[0], self._type(row[1], row[2]), _origin(row[3], row[8]), *row[3:])
            for row in self._connection.execute(_COLUMNS, [oid])
        }
        keys = [set(row[0]) for row in self._connection.execute(_UNIQUE_KEYS, [oid])]
        return Table(TableName(schema, table), _with_first_marks(columns), keys, takes_copy)

    def _schemas(self, name: TableName) -> list[str]:
        if not name.schema:
            if not self._path:
                raise Misconfigured(
                    tr("the role's search_path has no schema that it may use. Write table as schema.table")
                )
            return self._path
        schema = short_name(name.schema)
        if schema != schema.lower() and not self.has_schema(schema) and self.has_schema(schema.lower()):
            return [schema.lower()]
        return [schema]

    def has_schema(self, schema: str) -> bool:
        return self._connection.execute("SELECT FROM pg_namespace WHERE nspname = $1", [schema]).rowcount > 0

    def create_schema(self, schema: str) -> None:
        """Create it if it is missing. Other nodes that would create anything in it wait for this transaction."""
        self._connection.execute("SELECT pg_advisory_xact_lock($1)", [lock_id(tr("schema {schema}", schema=schema))])
        if not self.has_schema(schema):
            self._connection.execute(sql.SQL("CREATE SCHEMA {}").format(sql.Identifier(schema)))

    def _type(self, oid: int, modifier: int) -> Type:
        if (oid, modifier) not in self._types:
            name, cast, base, base_modifier, element = next(self._connection.execute(_TYPE, [oid]))
            self._types[oid, modifier] = (
                self._type(base, base_modifier)
                if base
                else Type(name, cast, modifier, self._type(element, modifier) if element else None)
            )
        return self._types[oid, modifier]


def lock_id(subject: str) -> int:
    """The advisory lock that stands for a subject. Copies of different releases must agree on it."""
    return int.from_bytes(hashlib.sha256(f"duto {subject}".encode()).digest()[:8]) >> 1


_ID = """
SELECT CASE WHEN relkind IN ('r', 'p') THEN c.oid::bigint ELSE 0 END
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = $1::name AND relname = $2::name
"""


def table_id(connection: Connection, table: TableName) -> int | None:
    """Zero for a view, which holds no rows and may be made anew at will."""
    row = connection.execute(_ID, table).fetchone()
    return int(row[0]) if row else None


def has_rows(connection: Connection, table: TableName) -> bool:
    """A table that the role may not read may have some."""
    try:
        with connection.transaction():
            return bool(connection.execute(sql.SQL("SELECT FROM {} LIMIT 1").format(sql.Identifier(*table))).rowcount)
    except errors.InsufficientPrivilege:
        return True


def count_rows(connection: Connection, table: TableName) -> int:
    return int(next(connection.execute(sql.SQL("SELECT count(*) FROM {}").format(sql.Identifier(*table))))[0])
