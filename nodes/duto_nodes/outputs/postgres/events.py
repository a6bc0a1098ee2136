"""Loads upserts that have `version` or `children`, together with their related tables."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal

from psycopg import sql

from duto_i18n import tr
from duto_nodes.connections.postgres import Connection
from duto_nodes.outputs.postgres.catalog import (
    Catalog,
    Table,
    fetch_foreign_keys,
    has_constraints,
    has_triggers,
    lock_id,
)
from duto_nodes.outputs.postgres.loader import Loader, find_duplicates
from duto_nodes.outputs.postgres.schema import column_name
from duto_nodes.outputs.postgres.statements import Statements
from duto_nodes.outputs.tables.batches import Messages
from duto_nodes.outputs.tables.children import (
    Arrays,
    find_key_columns,
    item_rows,
    naming_array,
    position_comment,
    require_same_parent,
    split_arrays,
)
from duto_nodes.outputs.tables.columns import match_name
from duto_nodes.outputs.tables.config import TableConfig
from duto_nodes.outputs.tables.names import TableName
from duto_nodes.outputs.tables.related import POSITION, RelatedTables
from duto_nodes.outputs.tables.rows import FieldValues, Rows
from duto_nodes.outputs.tables.versions import (
    DELETED_VERSION,
    Event,
    Version,
    VersionField,
    judge_events,
    other_key_error,
)
from duto_runtime.sdk.errors import Misconfigured, Rejected

_ROUNDING_TYPES = ("date", "timestamp", "timestamptz")
_MICROSECOND = Decimal("0.000001")

_KeyColumns = Mapping[str, str]
"""The column of a related table for each column of its parent's key."""


class EventLoader(Loader):
    """In its methods, `keys` has a number for each row, which only the rows of the same key share."""

    def __init__(
        self, connection: Connection, catalog: Catalog, config: TableConfig, allow: Callable[[float], None]
    ) -> None:
        super().__init__(connection, catalog, config, allow)
        self.related: dict[TableName, RelatedTables] = {}
        """The related tables of each parent table that this batch has looked up."""
        self.kept: set[TableName] = set()
        """Those of the parent tables that still have their rows from before a replay."""
        self._key_columns: dict[TableName, _KeyColumns] = {}

    def start_batch(self) -> None:
        super().start_batch()
        self.related, self.kept, self._key_columns = {}, set(), {}

    def _load_chunk(self, name: TableName, chunk: Messages, assume_new_keys: bool, precheck_casts: bool) -> None:
        self._stream.finish()
        related, stored = self.related[name], self.tables[name]
        if not (rows := self._read(name, chunk)).count:
            return
        columns = stored.columns if stored else {}
        rows, arrays = split_arrays(rows, related.children, lambda field: bool(match_name(column_name(field), columns)))
        rows = self._match_columns(name, rows)
        version = VersionField(self._config.version or "", {*columns, *rows.fields}, column_name)
        versions = version.read(rows) if related.deleted else []
        table, rows = self._fit_table(name, rows, precheck_casts)
        keys = list(range(rows.count))
        for first, *others in find_duplicates(self._connection, table, rows):
            for index in others:
                keys[index] = first
        applied = list(range(rows.count))
        if related.deleted:
            if stored is None and (orphaned := self.tables[related.deleted]):
                # These keys were deleted from an earlier table of the same name.
                self._connection.execute(sql.SQL("DELETE FROM {}").format(orphaned.sql))
            reread = {index for index, is_reread in enumerate(chunk.reread) if is_reread and name in self.kept}
            stale = self._find_stale(table, related.deleted, rows, keys, version, versions, reread)
            applied = [index for index in applied if index not in stale]
        children = {field: self._prepare_child(child, table, rows.key) for field, child in related.children.items()}
        may_overwrite_versions = any(versions) and has_triggers(self._connection, table)
        for indexes in self._rounds(table, rows.key, list(children.values()), keys, applied):
            replaced = {field: {at: each[at] for at in indexes if at in each} for field, each in arrays.items()}
            # This order suits a foreign key from the items to their parent.
            for field, child in children.items():
                self._delete_items(child, rows, list(replaced[field]))
            part = rows if len(indexes) == rows.count else rows.take(indexes)
            if may_overwrite_versions:
                self._write_and_compare(table, part, version, [versions[index] for index in indexes])
            else:
                self._write(table, part, assume_new_keys)
            for field, child in children.items():
                with naming_array(field):
                    self._insert_items(child.name, field, rows, keys, replaced[field], precheck_casts)

    def _find_stale(
        self,
        table: Table,
        deleted_name: TableName,
        rows: Rows,
        keys: Sequence[int],
        field: VersionField,
        versions: Sequence[Version | None],
        reread: set[int],
    ) -> set[int]:
        """Returns the indexes of the rows to leave out, and records the deletes."""
        if (column := table.columns.get(field.column)) is None:
            return set()  # All the rows are deletes, and no stored row has a version.
        if column.generated or column.insert_only:
            raise field.generated_error(table.name)
        # Another node that loads this table must not write between this node's reading and its writing.
        self._connection.execute("SELECT pg_advisory_xact_lock($1)", [lock_id(f"versions {table.name}")])  # verbatim
        if column.type.name in _ROUNDING_TYPES and column.name in rows.fields:
            alone = Rows(rows.count, {column.name: rows.fields[column.name]})
            texts = Statements(self._connection, table, alone).select(_as_text(column.name).as_string())
            versions = [
                sent and _as_stored(sent, text, column.name, column.sql_type)
                for sent, (text,) in zip(versions, texts, strict=True)
            ]
        lookups = [(table, _as_text(column.name))]
        if self.tables[deleted_name]:
            lookups.append((self._prepare_deleted(deleted_name, table, rows.key), _as_text(DELETED_VERSION)))
        stored, *deleted = Statements(self._connection, table, rows).look_up(lookups)
        events = map(Event, range(rows.count), keys, versions, stored, deleted[0] if deleted else [None] * rows.count)
        verdicts = judge_events(events, field, reread)
        for reason in verdicts.refused.values():
            raise Rejected(reason)
        if verdicts.deleted:
            record = self._prepare_deleted(deleted_name, table, rows.key)
            fields = _key_fields({column: column for column in rows.key}, rows, list(verdicts.deleted))
            fields[DELETED_VERSION] = FieldValues(list(verdicts.deleted.values()))
            Statements(self._connection, record, Rows(len(verdicts.deleted), fields, rows.key)).upsert()
        return set(verdicts.stale)

    def _write_and_compare(
        self, table: Table, rows: Rows, field: VersionField, versions: Sequence[Version | None]
    ) -> None:
        """Raises `Misconfigured` if a trigger stores another version, such as `now()`, which makes later events stale.

        A trigger may still keep a row as it was.
        """
        self._stream.finish()
        statements, lookups = Statements(self._connection, table, rows), [(table, _as_text(field.column))]
        (before,) = statements.look_up(lookups)
        self._upsert(table, rows)
        (after,) = statements.look_up(lookups)
        for sent, old, new in zip(versions, before, after, strict=True):
            if sent and new != old and not _is_kept(sent, field.read_stored(new)):
                raise Misconfigured(
                    tr(
                        'a trigger of table {table} overwrites the version in column "{column}", so Duto could not '
                        "tell which events are late. Make the trigger set another column, or rename the field",
                        table=table.name,
                        column=field.column,
                    )
                )

    def _prepare_deleted(self, name: TableName, parent: Table, key: Sequence[str]) -> Table:
        """Creates the table of deleted keys, or keeps the types of its key in step with the parent's."""
        columns = {column: parent.columns[column] for column in key}
        table = self.tables[name] or self._schema_editor.create_related(name, columns, DELETED_VERSION, "text", key)
        if missing := [column for column in key if column not in table.columns]:
            raise other_key_error(name, missing[0])
        table = self.tables[name] = self._schema_editor.follow_key(table, columns)
        return table

    def _prepare_child(self, name: TableName, parent: Table, key: Sequence[str]) -> Table:
        """Does the same for a child table, and finds its columns for the parent's key."""
        live = self.related[parent.name].parent
        if (table := self.tables[name]) is None:
            columns, comment = {column: parent.columns[column] for column in key}, position_comment(name, live)
            table = self._schema_editor.create_related(name, columns, POSITION, "integer", [*key, POSITION], comment)
            self._key_columns[name] = {column: column for column in key}
        elif self._key_columns.get(name, {}).keys() != set(key):
            self._key_columns[name] = child_key_columns(self._connection, table, parent.name, key, live)
        columns = {own: parent.columns[column] for column, own in self._key_columns[name].items()}
        table = self.tables[name] = self._schema_editor.follow_key(table, columns)
        return table

    def _rounds(
        self, table: Table, key: Sequence[str], children: Sequence[Table], keys: Sequence[int], indexes: list[int]
    ) -> list[list[int]]:
        """Splits the rows into groups to write one after the other.

        The changes to a key are merged, unless a constraint could refuse one of them. The merge would hide that.
        """
        has_repeats = len(set(map(keys.__getitem__, indexes))) < len(indexes)
        own_keys = [(table, {*key}), *((each, {*self._key_columns[each.name].values(), POSITION}) for each in children)]
        if not (has_repeats and any(has_constraints(self._connection, *each) for each in own_keys)):
            return [indexes] if indexes else []
        seen: Counter[int] = Counter()
        rounds = defaultdict(list)
        for index in indexes:
            rounds[seen[keys[index]]].append(index)
            seen[keys[index]] += 1
        return list(rounds.values())

    def _delete_items(self, child: Table, rows: Rows, indexes: Sequence[int]) -> None:
        if indexes:
            self._stream.finish()
            fields = _key_fields(self._key_columns[child.name], rows, indexes)
            Statements(self._connection, child, Rows(len(indexes), fields, tuple(fields))).delete()

    def _insert_items(
        self, name: TableName, field: str, parents: Rows, keys: Sequence[int], arrays: Arrays, precheck_casts: bool
    ) -> None:
        """Inserts the items of each key's last array. Those of its earlier arrays are only checked."""
        last = set({keys[index]: index for index in arrays}.values())
        for rows, indexes in item_rows(field, arrays, parents, self._key_columns[name]):
            table, rows = self._fit_table(name, self._match_columns(name, rows), precheck_casts)
            rows = Rows(rows.count, rows.fields | _key_fields(self._key_columns[name], parents, indexes))
            if not last.issuperset(indexes):
                self._stream.finish()
                replaced = rows.take([at for at, index in enumerate(indexes) if index not in last])
                Statements(self._connection, table, replaced).check_types()
                rows = rows.take([at for at, index in enumerate(indexes) if index in last])
            if rows.count:
                self._insert(table, rows)


def child_key_columns(
    connection: Connection, child: Table, parent: TableName, key: Sequence[str], live: TableName
) -> _KeyColumns:
    """Returns the child table's columns for its parent's key, or raises `Misconfigured`.

    `live` is the user's table, and `parent` is that or its shadow table.
    """
    require_same_parent(child.name, live, (column.comment for column in child.columns.values()))
    writable = {name: column.origin for name, column in child.columns.items() if not column.generated}
    serials = [{name} for name, column in child.columns.items() if (column.default or "").startswith("nextval(")]
    foreign_keys = fetch_foreign_keys(connection, child.name, parent)
    return find_key_columns(child.name, live, key, writable, [*child.unique_keys, *serials], foreign_keys)


def _key_fields(columns: _KeyColumns, rows: Rows, indexes: Sequence[int]) -> dict[str, FieldValues]:
    """Returns the keys of these rows, as fields of a related table."""
    return {own: FieldValues(list(map(rows.fields[name].values.__getitem__, indexes))) for name, own in columns.items()}


def _as_text(column: str) -> sql.Composed:
    """Returns SQL for a column's value as a message would have it, whatever the session's formats are."""
    return sql.SQL("to_jsonb({}) #>> ARRAY[]::text[]").format(sql.Identifier("t", column))


def _is_kept(sent: Version, stored: Version | None) -> bool:
    return bool(
        stored and stored.parsed and sent.parsed and abs(stored.parsed.value - sent.parsed.value) < _MICROSECOND
    )


def _as_stored(sent: Version, text: str, column: str, sql_type: str) -> Version:
    """Returns the version that a column of times keeps, since later events are compared with that."""
    stored = Version.of(text)
    if not _is_kept(sent, stored):
        raise Rejected(
            tr(
                'column "{column}" is {type}, and would not keep the version {value} as it is. Make it timestamptz',
                column=column,
                type=sql_type,
                value=sent.text,
            )
        )
    return stored
