"""Describes tables from PostgreSQL's catalog, and says why one cannot be mirrored. Its queries lock no table."""

from collections.abc import Collection, Iterator, Sequence

import msgspec

from duto_i18n import join, tr
from duto_nodes.connections.postgres import Connection
from duto_nodes.inputs.cdc.config import Entry
from duto_nodes.inputs.cdc.keys import Key
from duto_nodes.inputs.cdc.names import TableName
from duto_nodes.inputs.postgres_cdc.layout import Column, TableLayout
from duto_nodes.inputs.postgres_cdc.types import Types
from duto_runtime.sdk.errors import Misconfigured

_LIST = """
SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p') AND NOT relispartition AND nspname !~ '^pg_|^information_schema$'
"""
_VERSION = """
SELECT md5(string_agg(attrelid || ':' || xmin, ',' ORDER BY attnum)) FROM pg_attribute WHERE attnum > 0 AND
"""
# `tree` has each selected table and all its partitions. A member's `key` is the index that identifies its rows in the
# log, or its primary key if the log has whole rows or none.
_DESCRIBE = f"""
WITH RECURSIVE selected AS (
    SELECT c.*, nspname FROM unnest($1::text[], $2::text[]) AS wanted (schema, name)
    JOIN pg_namespace n ON nspname = wanted.schema JOIN pg_class c ON relnamespace = n.oid AND relname = wanted.name
), tree (root, member, attached) AS (
    SELECT oid, oid, '' FROM selected UNION ALL
    SELECT root, inhrelid, attached || '/' || i.xmin::text FROM tree JOIN pg_inherits i ON inhparent = member
    JOIN pg_class c ON c.oid = inhrelid AND relispartition
)
SELECT nspname::text, relname::text, json_build_object(
    'last_number', relnatts,
    'version', ({_VERSION} attrelid = t.oid),
    'schema_sql', quote_ident(nspname),
    'owner_sql', relowner::regrole::text,
    'user_sql', quote_ident(current_user),
    'is_owner_superuser', (SELECT rolsuper FROM pg_roles WHERE oid = relowner),
    'may_publish', pg_has_role(relowner, 'USAGE'),
    'may_use_schema', has_schema_privilege(relnamespace, 'USAGE'),
    'may_select', has_table_privilege(t.oid, 'SELECT'),
    'has_row_security', row_security_active(t.oid),
    'dropped_numbers', ARRAY(SELECT attnum FROM pg_attribute WHERE attrelid = t.oid AND attisdropped ORDER BY 1),
    'columns', ARRAY(
        SELECT json_build_object(
            'name', attname, 'number', attnum, 'type_oid', atttypid::int8, 'modifier', atttypmod,
            'sql_type', format_type(atttypid, -1), 'version', a.xmin::text::int8, 'generated', attgenerated,
            'fills_old_rows', atthasmissing OR t.relkind = 'p' AND EXISTS (
                SELECT FROM tree JOIN pg_attribute leaf ON leaf.attrelid = member AND leaf.attname = a.attname
                WHERE root = t.oid AND leaf.atthasmissing
            ),
            'labels', (
                SELECT coalesce(json_object_agg(e.oid, enumlabel), '{{}}') FROM pg_enum e
                WHERE enumtypid IN (y.oid, y.typelem, y.typbasetype)
            )
        )
        FROM pg_attribute a JOIN pg_type y ON y.oid = atttypid
        WHERE attrelid = t.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum
    ),
    'members', ARRAY(
        SELECT json_build_object(
            'oid', c.oid::int8, 'sql', c.oid::regclass::text, 'kind', c.relkind, 'file', c.relfilenode::int8,
            'attached', attached, 'is_logged', c.relpersistence = 'p', 'identity', c.relreplident,
            'is_deferrable', indimmediate IS FALSE,
            'key', ARRAY(
                SELECT attname FROM unnest(indkey::int2[]) WITH ORDINALITY AS k (number, place)
                JOIN pg_attribute ON attrelid = c.oid AND attnum = number WHERE place <= indnkeyatts ORDER BY place
            ),
            'operator_schemas', ARRAY(
                SELECT DISTINCT opcnamespace::regnamespace::text FROM pg_opclass o
                WHERE o.oid = ANY (indclass::oid[]) AND opcnamespace <> 'pg_catalog'::regnamespace
            )
        )
        FROM tree JOIN pg_class c ON c.oid = member LEFT JOIN pg_index ON indrelid = c.oid AND indisvalid
            AND CASE c.relreplident WHEN 'i' THEN indisreplident ELSE indisprimary END
        WHERE root = t.oid ORDER BY member <> root, member
    )
)::text
FROM selected t
"""


class _Member(msgspec.Struct):
    """A table, or one of its partitions."""

    oid: int
    sql: str
    kind: str
    file: int
    attached: str
    """The transactions that attached it, and each partition above it."""
    is_logged: bool
    identity: str
    is_deferrable: bool
    key: list[str]
    operator_schemas: list[str]


class _Table(msgspec.Struct):
    last_number: int
    version: str
    schema_sql: str
    owner_sql: str
    user_sql: str
    is_owner_superuser: bool
    may_publish: bool
    may_use_schema: bool
    may_select: bool
    has_row_security: bool
    dropped_numbers: list[int]
    columns: list[Column]
    members: list[_Member]
    """The table itself, and then its partitions."""


class Catalog:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.types = Types(connection)

    def list_tables(self) -> list[TableName]:
        return [TableName(*row) for row in self._connection.execute(_LIST)]

    def describe(self, entries: Sequence[Entry]) -> list[TableLayout | Misconfigured]:
        names = [entry.table for entry in entries]
        rows = self._connection.execute(_DESCRIBE, [[name.schema for name in names], [name.table for name in names]])
        tables = {(schema, name): msgspec.json.decode(text, type=_Table) for schema, name, text in rows}
        partitions = {member.oid for table in tables.values() for member in table.members[1:]}
        return [self._layout(entry, tables.get(entry.table), partitions) for entry in entries]

    def is_current(self, layout: TableLayout) -> bool:
        """Says whether the table of this name still has these columns. It is much quicker than `describe`."""
        query = f"{_VERSION} attrelid = to_regclass(format('%I.%I', $1::text, $2::text))"  # verbatim
        return self._connection.execute(query, layout.name).fetchall() == [(layout.version,)]

    def _layout(self, entry: Entry, table: _Table | None, partitions: Collection[int]) -> TableLayout | Misconfigured:
        if table is None:
            return Misconfigured(tr("the table {table} does not exist. Check `tables`", table=entry.table))
        root = table.members[0]
        if root.oid in partitions:
            return Misconfigured(
                tr("{table} is a partition of another table in `tables`. Remove one of them", table=entry.table)
            )
        member_problem = next(filter(None, (_member_problem(member, table) for member in table.members)), None)
        if problems := list(filter(None, [member_problem, *_privilege_problems(table)])):
            return Misconfigured(join("\n", problems))
        all_types = {column.name: self.types.get(column.type_oid, column.modifier) for column in table.columns}
        value_types = {name: type_ for name, type_ in all_types.items() if not entry.excludes(name)}
        leaves = {member.oid: f"{member.file}{member.attached}" for member in table.members if member.kind == "r"}
        return TableLayout(
            entry=entry,
            name=entry.table,
            source=str(root.oid),
            types={name: type_.source_type for name, type_ in value_types.items()},
            excluded=tuple(name for name in all_types if name not in value_types),
            key=Key.of({name: all_types[name].source_type for name in root.key}),
            oid=root.oid,
            file=root.file,
            version=table.version,
            excluded_numbers={column.number: column.name for column in table.columns if column.name not in value_types},
            columns=[column for column in table.columns if column.name in value_types],
            value_types=value_types,
            last_number=table.last_number,
            dropped_numbers=table.dropped_numbers,
            partitions=leaves if root.kind == "p" else None,
            operator_schemas=root.operator_schemas,
        )


def _member_problem(member: _Member, table: _Table) -> str | None:
    """Returns why the log would not identify the rows of a table or a partition, or why publishing would harm it."""
    name, key = member.sql, table.members[0].key
    if member.kind not in ("r", "p"):
        return tr("{table} is not an ordinary table, so its changes are not logged", table=name)
    if not member.is_logged:
        sql = f"ALTER TABLE {name} SET LOGGED;"
        return tr("{table} is unlogged, so its changes cannot be read. Have its owner run: {sql}", table=name, sql=sql)
    # A new partition inherits a primary key, but not a replica identity.
    if member.kind == "p" and (not key or member.identity == "i"):
        sql = f"ALTER TABLE {name} REPLICA IDENTITY DEFAULT;"
        return tr(
            "{table} is partitioned, and its key must be its primary key, or else publishing it would make the "
            "application's own updates fail. Give it one, and have its owner run: {sql}",
            table=name,
            sql=sql,
        )
    if not key:
        add_key = f"ALTER TABLE {name} ADD PRIMARY KEY (…);"
        use_index = f"ALTER TABLE {name} REPLICA IDENTITY USING INDEX …;"
        return tr(
            "{table} has no primary key, so publishing it would make the application's own updates and deletes fail. "
            "Have its owner run {add_key} or, if it has a unique index of columns that are not null, {use_index}",
            table=name,
            add_key=add_key,
            use_index=use_index,
        )
    if member.is_deferrable:
        return tr("the primary key of {table} is deferrable, so two rows may share it. Make it immediate", table=name)
    generated = {column.name: column.generated for column in table.columns if column.generated}
    if generated_key := [column for column in key if column in generated]:
        return tr(
            "the key of {table} has the generated column {column}, which the log leaves out. Give it another key",
            table=name,
            column=generated_key[0],
        )
    has_other_key = member.identity == "n" or (member.identity != "f" and set(member.key) != set(key))
    # With a virtual column in the replica identity of a published table, PostgreSQL refuses updates.
    has_virtual_identity = member.identity == "f" and "v" in generated.values()
    if has_other_key or has_virtual_identity:
        sql = f"ALTER TABLE {name} REPLICA IDENTITY DEFAULT;"
        return tr(
            "the replica identity of {table} is not the table's key ({key}). Have its owner run: {sql}",
            table=name,
            key=", ".join(key),
            sql=sql,
        )
    return None


def _privilege_problems(table: _Table) -> Iterator[str]:
    """Yields what the role lacks. A text names the table only if its fix does, so that many tables share one."""
    name, user, owner, schema = table.members[0].sql, table.user_sql, table.owner_sql, table.schema_sql
    missing = []
    if not table.may_use_schema:
        cause = tr("{user} may not use the schema {schema}", user=user, schema=schema)
        missing.append((cause, f"GRANT USAGE ON SCHEMA {schema} TO {user};"))
    # Being a member of a superuser's role would make the user a superuser.
    if not table.may_publish and table.is_owner_superuser:
        cause = tr("{user} may not publish {table}, which only its owner may", user=user, table=name)
        missing.append((cause, f"ALTER TABLE {name} OWNER TO {user};"))
    elif not table.may_publish:
        cause = tr("{user} may not publish the tables of {owner}", user=user, owner=owner)
        missing.append((cause, f"GRANT {owner} TO {user};"))
    elif not table.may_select:
        missing.append((tr("{user} may not read {table}", user=user, table=name), f"GRANT SELECT ON {name} TO {user};"))
    if table.has_row_security:
        missing.append((tr("row security may hide rows from {user}", user=user), f"ALTER ROLE {user} BYPASSRLS;"))
    for cause, sql in missing:
        yield tr("{cause}. Have an administrator run: {sql}", cause=cause, sql=sql)
