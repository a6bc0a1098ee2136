"""Creates tables, adds columns and widens their types, so that a table can hold the rows for it.

DDL commits the open transaction, so changes are planned as rows arrive, and made before the load begins.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from snowflake.connector import errors

from duto_i18n import join, tr
from duto_nodes.connections.snowflake.session import NO_COLLATION, Session, classify, literal, quoted
from duto_nodes.formats.changes import Kind, SourceType
from duto_nodes.outputs.snowflake.catalog import MAX_DIGITS, OLD_COLUMN_PREFIX, TYPE_COMMENTS, Column, Table, describe
from duto_nodes.outputs.snowflake.checks import find_rewrite_blocker
from duto_nodes.outputs.snowflake.offset_store import OffsetStore
from duto_nodes.outputs.snowflake.values import as_plain_numbers, count_digits
from duto_nodes.outputs.tables.columns import require_room_for_columns
from duto_nodes.outputs.tables.rows import ABSENT, FieldValues, RawNumber, Rows
from duto_nodes.outputs.tables.types import TypeOrigin, as_decimal, as_text, common_type, require_safe_without_widening
from duto_runtime.sdk.errors import Misconfigured, Rejected, Unavailable

_INTEGER = "NUMBER(38,0)"
_GUESSED_TYPES = {str: "VARCHAR", bool: "BOOLEAN", int: _INTEGER, RawNumber: _INTEGER, dict: "VARIANT", list: "VARIANT"}
_SQL_TYPES_BY_KIND = {
    Kind.BOOL: "BOOLEAN",
    Kind.INT16: "NUMBER(5,0)",
    Kind.INT32: "NUMBER(10,0)",
    Kind.INT64: "NUMBER(19,0)",
    Kind.FLOAT32: "FLOAT",
    Kind.FLOAT64: "FLOAT",
    Kind.TEXT: "VARCHAR",
    Kind.BYTES: "BINARY",
    Kind.DATE: "DATE",
    Kind.TIME: "TIME(9)",
    Kind.TIMESTAMP: "TIMESTAMP_NTZ(9)",
    Kind.TIMESTAMPTZ: "TIMESTAMP_TZ(9)",
    Kind.UUID: "VARCHAR(36)",
    Kind.JSON: "VARIANT",
    Kind.TIMETZ: "VARCHAR",
    Kind.INTERVAL: "VARCHAR",
}
_KINDS_BY_SQL_TYPE = {sql_type.partition("(")[0]: kind for kind, sql_type in reversed(_SQL_TYPES_BY_KIND.items())}
_UUID_LENGTH = 36
# These turn a stored value into the text that a message has for it. A cast would follow the account's output formats.
TO_TEXT_SQL = {
    "BINARY": "BASE64_ENCODE({})",
    "VARIANT": "TO_JSON({})",
    "DATE": "TO_CHAR({}, 'YYYY-MM-DD')",
    "TIME": "TO_CHAR({}, 'HH24:MI:SS.FF9')",
    "TIMESTAMP_NTZ": """TO_CHAR({}, 'YYYY-MM-DD"T"HH24:MI:SS.FF9')""",
    "TIMESTAMP_LTZ": """TO_CHAR({}, 'YYYY-MM-DD"T"HH24:MI:SS.FF9TZH:TZM')""",
    "TIMESTAMP_TZ": """TO_CHAR({}, 'YYYY-MM-DD"T"HH24:MI:SS.FF9TZH:TZM')""",
}
_SCALE_STEP = 9
"""A scale grows in steps of this size, since each widening rewrites the column."""

_ColumnChanges = Sequence[tuple[Column, Column]]
"""Pairs of a column as it is stored, and as it will be."""


def plan_table(
    table: Table, rows: Rows, fetch_whole_digits: Callable[[str], int], find_blocker: Callable[[str], str | None]
) -> Table:
    """Returns the table as it must be to hold `rows`, whose fields are named as its columns.

    For a column, `fetch_whole_digits` returns how many digits its stored values have before the point, and
    `find_blocker` returns a reason why it cannot be rewritten, if any.
    """
    columns = dict(table.columns)
    added = {}
    for name, field in rows.fields.items():
        if name not in columns and (column := _new_column(name, field)):
            added[name] = column
    require_room_for_columns(table.name, len(columns), {name: rows.fields[name] for name in added})
    columns |= added
    for name, field in rows.fields.items():
        if name in columns and columns[name].origin:
            column = _follow_source_type(columns[name], field, find_blocker)
            if column.can_gain_scale:
                column = _widen_scale(column, field, fetch_whole_digits, find_blocker)
            columns[name] = column
    if table.columns:
        return replace(table, columns=columns)
    if not columns:
        raise Rejected(
            tr("table {table} does not exist, and the message has no value to give it a column", table=table.name)
        )
    # The key comes first, so that no rewrite of another column has to move it.
    key = {name: replace(columns.pop(name), not_null=True) for name in rows.key}
    return replace(table, columns=key | columns, key=rows.key)


def follow_shadow_column(live: Column, shadow: Column) -> Column | None:
    """Returns the live column with the type that it needs for its shadow's values, or None if it cannot take them."""
    if live.sql_type == shadow.sql_type:
        return live
    both_typed_by_duto = live.origin and shadow.origin
    if not both_typed_by_duto:
        return None
    if live.type == shadow.type == "NUMBER":
        shadow_is_wider = (shadow.scale, shadow.size or 0) > (live.scale, live.size or 0)
        return replace(live, sql_type=shadow.sql_type) if shadow_is_wider else live
    shadow_holds_both = common_type(_as_source_type(live), _as_source_type(shadow)) == _as_source_type(shadow)
    return replace(live, sql_type=shadow.sql_type) if shadow_holds_both else None


def _new_column(name: str, field: FieldValues) -> Column | None:
    """Chooses a new column's type. Returns None if there are only nulls, which a later column will hold anyway."""
    sql_type = _sql_type(field.source_type) if field.source_type else _GUESSED_TYPES.get(type(field.first_non_null()))
    origin = TypeOrigin.MIRRORED if field.source_type else TypeOrigin.GUESSED
    return Column(name, sql_type, comment=TYPE_COMMENTS[origin], origin=origin) if sql_type else None


def _as_source_type(column: Column) -> SourceType:
    """Returns the source type that a column typed by Duto stands for."""
    if column.type == "NUMBER":
        return SourceType(Kind.DECIMAL, column.size or MAX_DIGITS, column.scale)
    if column.type == "VARCHAR":
        return SourceType(Kind.UUID if column.size == _UUID_LENGTH else Kind.TEXT)
    return SourceType(_KINDS_BY_SQL_TYPE.get(column.type, Kind.TEXT))


def _follow_source_type(column: Column, field: FieldValues, find_blocker: Callable[[str], str | None]) -> Column:
    """Returns the column with a type that holds both its values and those of the field's source type."""
    if not field.source_type:
        return column
    is_float = column.type == "FLOAT"  # Snowflake would round it on the way to any other type.
    takes_any_value = column.origin is TypeOrigin.GUESSED and column.type == "VARIANT"
    if is_float or takes_any_value:
        return column
    current = _as_source_type(column)
    needed = common_type(current, field.source_type)
    if needed == current:
        return column
    if needed.kind is Kind.DECIMAL and not 0 < needed.precision <= MAX_DIGITS:
        # No NUMBER holds every such value. The column takes the most digits, and gains scale as values need it.
        whole_digits = column.whole_digits if column.can_gain_scale else current.precision - current.scale
        return replace(column, sql_type=f"NUMBER({MAX_DIGITS},{column.scale})", whole_digits=whole_digits)
    widened = replace(column, sql_type=_sql_type(needed), whole_digits=max(current.precision - current.scale, 1))
    if _alters_in_place(column, widened) or not find_blocker(column.name):
        return widened
    require_safe_without_widening(field, column.name, current)
    return column


def _alters_in_place(stored: Column, planned: Column) -> bool:
    """Says whether only the length or precision changes, which needs no rewrite of the column."""
    return (stored.type, stored.scale) == (planned.type, planned.scale)


def _sql_type(source: SourceType) -> str:
    if source.kind != Kind.DECIMAL:
        return _SQL_TYPES_BY_KIND[source.kind]
    fits = 0 < source.precision <= MAX_DIGITS and source.scale < MAX_DIGITS
    return f"NUMBER({source.precision},{source.scale})" if fits else _INTEGER


def _widen_scale(
    column: Column,
    field: FieldValues,
    fetch_whole_digits: Callable[[str], int],
    find_blocker: Callable[[str], str | None],
) -> Column:
    """Returns the NUMBER column with enough decimal places for the field's values.

    If no scale holds both those and the stored values, the column stays as it is, and `convert_field` rejects them.
    """
    if as_plain_numbers(field, column.whole_digits, column.scale) is not None:
        return column
    numbers = (as_decimal(as_text(value)) for value in field.values if value is not None and value is not ABSENT)
    sizes = map(count_digits, filter(None, numbers))
    whole, scale = map(max, zip((column.whole_digits, column.scale), *sizes, strict=True))
    if scale == column.scale:
        return replace(column, whole_digits=min(whole, MAX_DIGITS))
    if whole + scale > MAX_DIGITS:
        return column
    if reason := find_blocker(column.name):
        raise Rejected(
            tr(
                'column "{column}" is {type} and cannot gain decimal places, since {reason}. Replace it '
                "with a NUMBER({precision},{scale}) column, or round the value",
                column=column.name,
                type=column.sql_type,
                reason=reason,
                precision=MAX_DIGITS,
                scale=scale,
            )
        )
    # Each decimal place costs a digit before the point, which the stored values may need.
    whole = max(whole, fetch_whole_digits(column.name))
    if whole + scale > MAX_DIGITS:
        return column
    if scale <= 2 * _SCALE_STEP:
        rounded_up = -(-scale // _SCALE_STEP) * _SCALE_STEP
        scale = min(rounded_up, MAX_DIGITS - whole)
    return replace(column, sql_type=f"NUMBER({MAX_DIGITS},{scale})", whole_digits=whole)


class SchemaEditor:
    """Runs the DDL that turns a stored table into a planned one.

    Snowflake cannot change a column's scale or type in place. So a widening renames the column, adds a new one, copies
    the values, and drops the old one. It can be interrupted after any step.
    """

    def __init__(self, session: Session, offset_store: OffsetStore) -> None:
        self._session = session
        self._offset_store = offset_store

    def fetch_whole_digits(self, table: Table, column: str) -> int:
        """Returns how many digits the column's largest stored value has before the point."""
        if column not in table.columns:
            return 0
        query = f"SELECT CAST(MAX(ABS({quoted(column)})) AS VARCHAR) AS LARGEST FROM {table.sql}"
        largest = as_decimal(self._session.run(query)[0]["LARGEST"] or "0")
        return count_digits(largest)[0] if largest else 0

    def find_blocker(self, table: Table, column: str) -> str | None:
        """Returns a reason why the column and those after it cannot be rewritten, if any."""
        return find_rewrite_blocker(self._session, table, _columns_from(table, column))

    def create_or_alter(self, stored: Table, planned: Table) -> None:
        try:
            if stored.columns:
                self._alter(stored, planned)
            else:
                self._create(planned)
        except errors.ProgrammingError as error:
            failure = classify(error)
            assert failure is not None
            if stored.columns:
                problem = tr("cannot alter table {table}", table=stored.name)
            else:
                problem = tr("cannot create table {table}", table=stored.name)
            raise type(failure)(join(". ", [problem, failure])) from None

    def recover_widening(self, table: Table) -> Table:
        """Finishes or undoes a widening that was interrupted, and returns the table as it then is."""
        names = [name.removeprefix(OLD_COLUMN_PREFIX) for name in table.columns if name.startswith(OLD_COLUMN_PREFIX)]
        if not names:
            return table
        # A column that was renamed, and has no replacement yet, gets its name back.
        for name in names:
            if name not in table.columns:
                old_name = OLD_COLUMN_PREFIX + name
                self._session.run(f"ALTER TABLE {table.sql} RENAME COLUMN {quoted(old_name)} TO {quoted(name)}")
        # A column that has its replacement is copied into it.
        if old_names := {name: OLD_COLUMN_PREFIX + name for name in names if name in table.columns}:
            if reason := find_rewrite_blocker(self._session, table, list(old_names.values())):
                first = next(iter(old_names))
                raise Misconfigured(
                    tr(
                        'cannot finish widening "{column}" of table {table} from "{old_column}", since {reason}. '
                        "With a role that reads every value, copy each {prefix} column into the other and drop it",
                        column=first,
                        table=table.name,
                        old_column=old_names[first],
                        reason=reason,
                        prefix=OLD_COLUMN_PREFIX,
                    )
                )
            self._copy_old_columns(table, [(table.columns[old], table.columns[new]) for new, old in old_names.items()])
        return describe(self._session, table.name)

    def _create(self, table: Table) -> None:
        parts = list(map(_column_definition, table.columns.values()))
        if table.key:
            parts.append(f"PRIMARY KEY ({', '.join(map(quoted, table.key))})")
        statement = f"CREATE TABLE {table.sql} ({', '.join(parts)})"
        if self._session.run_if_exists(statement) is None:  # The schema does not exist.
            self._session.run(f"CREATE SCHEMA IF NOT EXISTS {quoted(self._session.database, table.name.schema)}")
            self._session.use_schema()  # A new schema becomes the current one.
            self._session.run(statement)

    def _alter(self, stored: Table, planned: Table) -> None:
        pairs = [(column, planned.columns[name]) for name, column in stored.columns.items()]
        if changed := [(old, new) for old, new in pairs if old.sql_type != new.sql_type]:
            self._offset_store.read_unless_fenced()
            first_rewritten = next((old.name for old, new in changed if not _alters_in_place(old, new)), None)
            rewritten = _columns_from(stored, first_rewritten) if first_rewritten else []
            self._require_unchanged(stored, changed, rewritten)
            for old, new in changed:
                if old.name not in rewritten:
                    column, sql_type = quoted(new.name), _type_with_collation(new)
                    self._session.run(f"ALTER TABLE {stored.sql} ALTER COLUMN {column} SET DATA TYPE {sql_type}")
            if rewritten:
                self._rewrite_columns(stored, pairs[-len(rewritten) :])
        if added := [new for name, new in planned.columns.items() if name not in stored.columns]:
            self._add_columns(stored, added)

    def _add_columns(self, table: Table, columns: Sequence[Column]) -> None:
        self._session.run(f"ALTER TABLE {table.sql} ADD COLUMN {', '.join(map(_column_definition, columns))}")

    def _rewrite_columns(self, table: Table, pairs: _ColumnChanges) -> None:
        """Replaces a column and all those after it by copies.

        A new column always comes last, and another order of columns would break views of `SELECT *`.
        """
        for old, _ in pairs:
            renamed = OLD_COLUMN_PREFIX + old.name
            self._session.run(f"ALTER TABLE {table.sql} RENAME COLUMN {quoted(old.name)} TO {quoted(renamed)}")
        self._add_columns(table, [new for _, new in pairs])
        self._copy_old_columns(table, pairs)

    def _require_unchanged(self, stored: Table, changed: _ColumnChanges, rewritten: Sequence[str]) -> None:
        """Raises `Unavailable` if the plan, which may be a whole flush interval old, no longer fits the table."""
        rescaled = (new for old, new in changed if old.type == new.type and old.scale != new.scale)
        plan_is_stale = (
            # A value has arrived that is too large for the new scale.
            any(self.fetch_whole_digits(stored, new.name) + new.scale > MAX_DIGITS for new in rescaled)
            # A policy or a key now keeps the columns from being copied.
            or find_rewrite_blocker(self._session, stored, rewritten)
            # Another node may have widened a column, and copying that by this plan would round it.
            or _differs(describe(self._session, stored.name), stored)
        )
        if plan_is_stale:
            raise Unavailable(tr("table {table} was changed by another session; reading it again", table=stored.name))

    def _copy_old_columns(self, table: Table, pairs: _ColumnChanges) -> None:
        """Copies the renamed columns into their replacements, commits that, and only then drops them."""
        old_columns = [quoted(OLD_COLUMN_PREFIX + new.name) for _, new in pairs]
        changes = (
            f"{quoted(new.name)} = COALESCE({quoted(new.name)}, {_conversion_sql(value, old, new)})"
            for value, (old, new) in zip(old_columns, pairs, strict=True)
        )
        any_not_null = " OR ".join(f"{value} IS NOT NULL" for value in old_columns)
        self._offset_store.begin()
        self._session.run(f"UPDATE {table.sql} SET {', '.join(changes)} WHERE {any_not_null}")
        self._offset_store.commit({})
        self._session.run(f"ALTER TABLE {table.sql} DROP COLUMN {', '.join(old_columns)}")


def _differs(one: Table, other: Table) -> bool:
    return (list(one.columns.values()), one.key) != (list(other.columns.values()), other.key)


def _columns_from(table: Table, column: str) -> list[str]:
    """Returns that column and those after it, or no columns if it is not stored yet."""
    names = list(table.columns)
    return names[names.index(column) :] if column in names else []


def _conversion_sql(value: str, old: Column, new: Column) -> str:
    """Returns an expression that converts `value` from the old column's type to the new one's."""
    if old.type == new.type and old.type != "NUMBER":
        return value
    if new.type != "VARCHAR":
        return f"CAST({value} AS {new.sql_type})"
    text = TO_TEXT_SQL.get(old.type, "CAST({} AS VARCHAR)").format(value)
    # A column that gained scale pads its values with zeros that no message had.
    return f"RTRIM(RTRIM({text}, '0'), '.')" if old.can_gain_scale and old.scale else text


def _type_with_collation(column: Column) -> str:
    lacks_collation = column.type == "VARCHAR" and "COLLATE" not in column.sql_type
    return f"{column.sql_type} {NO_COLLATION}" if lacks_collation else column.sql_type


def _column_definition(column: Column) -> str:
    comment = f" COMMENT {literal(column.comment)}" if column.comment else ""
    return f"{quoted(column.name)} {_type_with_collation(column)}{' NOT NULL' * column.not_null}{comment}"
