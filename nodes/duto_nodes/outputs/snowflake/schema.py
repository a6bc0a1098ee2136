"""Growing a table to hold rows. Changes are planned as rows come and made before the load, since DDL commits."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from snowflake.connector import errors

from duto_i18n import tr
from duto_nodes.connections.snowflake.session import NO_COLLATION, Session, classify, literal, quoted
from duto_nodes.formats.changes import Kind, SourceType
from duto_nodes.outputs.snowflake.catalog import MARKS, MAX_DIGITS, REPLACED, Column, Table, describe
from duto_nodes.outputs.snowflake.checks import obstacle
from duto_nodes.outputs.snowflake.offset_store import Ledger
from duto_nodes.outputs.snowflake.values import digits, within
from duto_nodes.outputs.tables.columns import require_room
from duto_nodes.outputs.tables.rows import ABSENT, Cells, Number, Rows
from duto_nodes.outputs.tables.types import Origin, as_decimal, as_text, require_held, wider
from duto_runtime.sdk.errors import Misconfigured, Rejected, Unavailable

_INTEGER = "NUMBER(38,0)"
_TYPES = {str: "VARCHAR", bool: "BOOLEAN", int: _INTEGER, Number: _INTEGER, dict: "VARIANT", list: "VARIANT"}
_SOURCE_TYPES = {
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
_KINDS = {declared.partition("(")[0]: kind for kind, declared in reversed(_SOURCE_TYPES.items())}
_UUID_LENGTH = 36
# A stored value as the text that a message has for it. A cast would follow the account's output formats.
_AS_TEXT = {
    "BINARY": "BASE64_ENCODE({})",
    "VARIANT": "TO_JSON({})",
    "DATE": "TO_CHAR({}, 'YYYY-MM-DD')",
    "TIME": "TO_CHAR({}, 'HH24:MI:SS.FF9')",
    "TIMESTAMP_NTZ": """TO_CHAR({}, 'YYYY-MM-DD"T"HH24:MI:SS.FF9')""",
    "TIMESTAMP_TZ": """TO_CHAR({}, 'YYYY-MM-DD"T"HH24:MI:SS.FF9TZH:TZM')""",
}
_SCALE_STEP = 9
"""Each widening rewrites the column, so it leaves room for more."""

_Pairs = Sequence[tuple[Column, Column]]
"""Columns as they are stored, and as they will be."""


def plan(table: Table, rows: Rows, stored_digits: Callable[[str], int], obstacle: Callable[[str], str | None]) -> Table:
    """The table as it must be for `rows`, which are named by column.

    `stored_digits` says how many digits before the point a column's stored values have, and `obstacle` why
    it cannot be rewritten.
    """
    columns = dict(table.columns)
    added = {
        name: first for name, cells in rows.fields.items() if name not in columns and (first := _first(name, cells))
    }
    require_room(table.name, len(columns), {name: rows.fields[name] for name in added})
    columns |= added
    for name, cells in rows.fields.items():
        if name in columns and columns[name].origin:
            column = _followed(columns[name], cells, obstacle)
            columns[name] = _widened(column, cells, stored_digits, obstacle) if column.widens else column
    if table.columns:
        return replace(table, columns=columns)
    if not columns:
        raise Rejected(
            tr("table {table} does not exist, and the message has no value to give it a column", table=table.name)
        )
    # The key comes first, so that no rewrite of another column has to move it.
    key = {name: replace(columns.pop(name), required=True) for name in rows.key}
    return replace(table, columns=key | columns, key=rows.key)


def adopted(own: Column, other: Column) -> Column | None:
    """`own` with the type that a copy of it has grown to. None if their types have parted."""
    if own.declared == other.declared:
        return own
    if not (own.origin and other.origin):
        return None
    if own.type == other.type == "NUMBER":
        grown = (other.scale, other.size or 0) > (own.scale, own.size or 0)
        return replace(own, declared=other.declared) if grown else own
    return replace(own, declared=other.declared) if wider(_held(own), _held(other)) == _held(other) else None


def _first(name: str, cells: Cells) -> Column | None:
    """None while there are only nulls, which a column added later will hold anyway."""
    declared = _source_type(cells.source) if cells.source else _TYPES.get(type(cells.first()))
    origin = Origin.MIRRORED if cells.source else Origin.GUESSED
    return Column(name, declared, comment=MARKS[origin], origin=origin) if declared else None


def _held(column: Column) -> SourceType:
    """The source type that a column of Duto's making stands for."""
    if column.type == "NUMBER":
        return SourceType(Kind.DECIMAL, column.size or MAX_DIGITS, column.scale)
    if column.type == "VARCHAR":
        return SourceType(Kind.UUID if column.size == _UUID_LENGTH else Kind.TEXT)
    return SourceType(_KINDS.get(column.type, Kind.TEXT))


def _followed(column: Column, cells: Cells, obstacle: Callable[[str], str | None]) -> Column:
    """A FLOAT stays, since Snowflake rounds one on its way to any other type."""
    if not cells.source or column.type == "FLOAT" or (column.origin, column.type) == (Origin.GUESSED, "VARIANT"):
        return column
    own = _held(column)
    if (both := wider(own, cells.source)) == own:
        return column
    if both.kind is Kind.DECIMAL and not 0 < both.precision <= MAX_DIGITS:
        whole = column.whole_digits if column.widens else own.precision - own.scale
        return replace(column, declared=f"NUMBER({MAX_DIGITS},{column.scale})", whole_digits=whole)
    followed = replace(column, declared=_source_type(both), whole_digits=max(own.precision - own.scale, 1))
    if _alters_in_place(column, followed) or not obstacle(column.name):
        return followed
    require_held(cells, column.name, own)
    return column


def _alters_in_place(stored: Column, planned: Column) -> bool:
    return (stored.type, stored.scale) == (planned.type, planned.scale)


def _source_type(source: SourceType) -> str:
    if source.kind != Kind.DECIMAL:
        return _SOURCE_TYPES[source.kind]
    fits = 0 < source.precision <= MAX_DIGITS and source.scale < MAX_DIGITS
    return f"NUMBER({source.precision},{source.scale})" if fits else _INTEGER


def _widened(
    column: Column, cells: Cells, stored_digits: Callable[[str], int], obstacle: Callable[[str], str | None]
) -> Column:
    """Left as it is where no scale holds both its values and these, so that `fit` refuses them."""
    if within(cells, column.whole_digits, column.scale) is not None:
        return column
    numbers = (as_decimal(as_text(value)) for value in cells.values if value is not None and value is not ABSENT)
    wholes, scales = zip((column.whole_digits, column.scale), *map(digits, filter(None, numbers)), strict=True)
    whole, scale = max(wholes), max(scales)
    if scale == column.scale:
        return replace(column, whole_digits=min(whole, MAX_DIGITS))
    if whole + scale > MAX_DIGITS:
        return column
    if reason := obstacle(column.name):
        raise Rejected(
            tr(
                'column "{column}" is {declared} and cannot gain decimal places, since {reason}. Replace it '
                "with a NUMBER({max_digits},{scale}) column, or round the value",
                column=column.name,
                declared=column.declared,
                reason=reason,
                max_digits=MAX_DIGITS,
                scale=scale,
            )
        )
    if (whole := max(whole, stored_digits(column.name))) + scale > MAX_DIGITS:
        return column
    if scale <= 2 * _SCALE_STEP:
        scale = min(-(-scale // _SCALE_STEP) * _SCALE_STEP, MAX_DIGITS - whole)
    return replace(column, declared=f"NUMBER({MAX_DIGITS},{scale})", whole_digits=whole)


class Schema:
    def __init__(self, session: Session, ledger: Ledger) -> None:
        self._session = session
        self._ledger = ledger

    def stored_digits(self, table: Table, column: str) -> int:
        if column not in table.columns:
            return 0
        query = f"SELECT CAST(MAX(ABS({quoted(column)})) AS VARCHAR) AS LARGEST FROM {table.sql}"
        largest = as_decimal(self._session.run(query)[0]["LARGEST"] or "0")
        return digits(largest)[0] if largest else 0

    def obstacle(self, table: Table, column: str) -> str | None:
        return obstacle(self._session, table, _from(table, column))

    def grow(self, stored: Table, planned: Table) -> None:
        try:
            if stored.columns:
                self._alter(stored, planned)
            else:
                self._create(planned)
        except errors.ProgrammingError as error:
            failure = classify(error)
            assert failure is not None
            raise type(failure)(
                f"cannot {'alter' if stored.columns else 'create'} table {stored.name}. {failure}"
            ) from None

    def recover(self, table: Table) -> Table:
        """Finish or undo a widening that was cut short."""
        replaced = [name.removeprefix(REPLACED) for name in table.columns if name.startswith(REPLACED)]
        if not replaced:
            return table
        for name in replaced:
            if name not in table.columns:
                self._session.run(f"ALTER TABLE {table.sql} RENAME COLUMN {quoted(REPLACED + name)} TO {quoted(name)}")
        if copied := [name for name in replaced if name in table.columns]:
            if reason := obstacle(self._session, table, [REPLACED + name for name in copied]):
                raise Misconfigured(
                    f'cannot finish widening "{copied[0]}" of table {table.name} from "{REPLACED + copied[0]}", since '
                    f"{reason}. With a role that reads every value, copy each {REPLACED} column into the other and "
                    "drop it"
                )
            self._refill(table, [(table.columns[REPLACED + name], table.columns[name]) for name in copied])
        return describe(self._session, table.name)

    def _create(self, table: Table) -> None:
        parts = list(map(_definition, table.columns.values()))
        if table.key:
            parts.append(f"PRIMARY KEY ({', '.join(map(quoted, table.key))})")
        statement = f"CREATE TABLE {table.sql} ({', '.join(parts)})"
        if self._session.find(statement) is None:
            self._session.run(f"CREATE SCHEMA IF NOT EXISTS {quoted(self._session.database, table.name.schema)}")
            self._session.use_schema()  # A new schema becomes the current one.
            self._session.run(statement)

    def _alter(self, stored: Table, planned: Table) -> None:
        pairs = [(column, planned.columns[name]) for name, column in stored.columns.items()]
        if changed := [(old, new) for old, new in pairs if old.declared != new.declared]:
            self._ledger.require_owner()
            first = next((old.name for old, new in changed if not _alters_in_place(old, new)), None)
            moved = _from(stored, first) if first else []
            self._require_unchanged(stored, changed, moved)
            for old, new in changed:
                if old.name not in moved:
                    self._session.run(
                        f"ALTER TABLE {stored.sql} ALTER COLUMN {quoted(new.name)} SET DATA TYPE {_type(new)}"
                    )
            if moved:
                self._rewrite(stored, pairs[-len(moved) :])
        if added := [column for name, column in planned.columns.items() if name not in stored.columns]:
            self._add(stored, added)

    def _add(self, table: Table, columns: Sequence[Column]) -> None:
        self._session.run(f"ALTER TABLE {table.sql} ADD COLUMN {', '.join(map(_definition, columns))}")

    def _rewrite(self, table: Table, pairs: _Pairs) -> None:
        """A new column comes last, and another order breaks views of `SELECT *`. So all after it are copied too."""
        for old, _ in pairs:
            self._session.run(
                f"ALTER TABLE {table.sql} RENAME COLUMN {quoted(old.name)} TO {quoted(REPLACED + old.name)}"
            )
        self._add(table, [new for _, new in pairs])
        self._refill(table, pairs)

    def _require_unchanged(self, stored: Table, changed: _Pairs, moved: Sequence[str]) -> None:
        """The plan may be a whole `flush` old, and copying a column that another node has widened would round it."""
        rescaled = (new for old, new in changed if old.type == new.type and old.scale != new.scale)
        outgrown = any(self.stored_digits(stored, new.name) + new.scale > MAX_DIGITS for new in rescaled)
        if outgrown or obstacle(self._session, stored, moved) or _differs(describe(self._session, stored.name), stored):
            raise Unavailable(tr("table {stored} was changed by another session; reading it again", stored=stored.name))

    def _refill(self, table: Table, pairs: _Pairs) -> None:
        """Only replaced columns are ever dropped, after their values are copied, so any step may be cut short."""
        olds = [quoted(REPLACED + new.name) for _, new in pairs]
        changes = (
            f"{quoted(new.name)} = COALESCE({quoted(new.name)}, {_converted(value, old, new)})"
            for value, (old, new) in zip(olds, pairs, strict=True)
        )
        filled = " OR ".join(f"{value} IS NOT NULL" for value in olds)
        self._ledger.begin()
        self._session.run(f"UPDATE {table.sql} SET {', '.join(changes)} WHERE {filled}")
        self._ledger.commit({})
        self._session.run(f"ALTER TABLE {table.sql} DROP COLUMN {', '.join(olds)}")


def _differs(one: Table, other: Table) -> bool:
    return (list(one.columns.values()), one.key) != (list(other.columns.values()), other.key)


def _from(table: Table, column: str) -> list[str]:
    """That column and those after it. None if it is not stored yet."""
    names = list(table.columns)
    return names[names.index(column) :] if column in names else []


def _converted(value: str, old: Column, new: Column) -> str:
    if old.type == new.type and old.type != "NUMBER":
        return value
    if new.type != "VARCHAR":
        return f"CAST({value} AS {new.declared})"
    text = _AS_TEXT.get(old.type, "CAST({} AS VARCHAR)").format(value)
    return f"RTRIM(RTRIM({text}, '0'), '.')" if old.widens and old.scale else text


def _type(column: Column) -> str:
    return (
        f"{column.declared} {NO_COLLATION}"
        if column.type == "VARCHAR" and "COLLATE" not in column.declared
        else column.declared
    )


def _definition(column: Column) -> str:
    comment = f" COMMENT {literal(column.comment)}" if column.comment else ""
    return f"{quoted(column.name)} {_type(column)}{' NOT NULL' * column.required}{comment}"
