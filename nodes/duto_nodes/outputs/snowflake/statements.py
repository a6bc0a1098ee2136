"""Builds the statements that move one table's rows out of the staging table.

`staging` describes that table's columns. In the SQL, `t` is the destination table and `s` has the rows for it.
"""

from collections.abc import Callable, Iterator, Sequence

from duto_nodes.connections.snowflake.session import literal, quoted
from duto_nodes.outputs.snowflake.catalog import STAGING_TABLE, VERSION_COLUMN, Column
from duto_nodes.outputs.snowflake.events import EventLoad
from duto_nodes.outputs.snowflake.schema import TO_TEXT_SQL
from duto_nodes.outputs.snowflake.staging import TableLoad
from duto_nodes.outputs.snowflake.values import SEMI_STRUCTURED


def load_statements(load: TableLoad, start: int, stop: int) -> Iterator[str]:
    """Yields the statements, in order, for the messages numbered from `start` up to `stop`.

    If the last one fails, they may be run again over smaller ranges: repeating a delete in its place changes nothing.
    """
    source = _staged_rows(load, start, stop)
    if load.deletes:
        yield delete_statement(load, start, stop)
    if load.upserts:
        yield _merge_statement(load, f"{source} AND KEYED")
    if load.appends:
        yield _insert_statement(load, f"{source} AND NOT KEYED")


def delete_statement(load: TableLoad, start: int, stop: int) -> str:
    deleted = f"SELECT DISTINCT {_typed_key(load)} {_staged_rows(load, start, stop)} AND GONE"
    return f"DELETE FROM {load.planned.sql} t USING ({deleted}) s WHERE {_key_condition(load)}"


def insert_items_statement(load: TableLoad, start: int, stop: int, *, replaced: bool) -> str:
    """Returns the INSERT of those items that a later message of the range replaces, or of the others."""
    last_array = f"MAX(IFF(GONE, N, -1)) OVER ({_by_key(load)})"
    items = f"SELECT * {_staged_rows(load, start, stop)} QUALIFY N {'<' if replaced else '='} {last_array}"
    return _insert_statement(load, f"FROM ({items}) items WHERE NOT KEYED")


def versions_query(load: EventLoad, column: str, start: int, stop: int) -> str:
    """Returns a query for the parts of each message's `Event`, in order. `column` holds the version."""
    sent = _staged_text(load, column) if column in load.slots else "NULL"
    messages = (
        f"SELECT N, MIN(N) OVER ({_by_key(load)}) AS FIRST_N, {sent} AS SENT, {_typed_key(load)} "
        f"{_staged_rows(load, start, stop)}"
    )
    # A number is fetched as it is, since a cast to text would round a FLOAT.
    stored = TO_TEXT_SQL.get(load.planned.columns[column].type, "{}").format(f"t.{quoted(column)}")
    joins, deleted = f"LEFT JOIN {load.planned.sql} t ON {_key_condition(load)}", "NULL"
    if (table := load.plan_deleted()).columns:
        joins, deleted = f"{joins} LEFT JOIN {table.sql} d ON {_key_condition(load, 'd')}", f"d.{VERSION_COLUMN}"
    # Snowflake does not enforce a key, so a table may have several rows for one.
    return (
        f"SELECT s.N, s.FIRST_N, s.SENT, {stored} AS KEPT, {deleted} AS DELETED FROM ({messages}) s {joins} "
        f"QUALIFY ROW_NUMBER() OVER (PARTITION BY s.N ORDER BY {stored} DESC NULLS LAST) = 1 ORDER BY s.N"
    )


def record_deletes_statement(load: EventLoad, versions: Sequence[tuple[int, str]]) -> str:
    """Returns the MERGE that stores a version for the key of each of these messages, which are given by number."""
    given = ", ".join(f"({number}, {literal(version)})" for number, version in versions)
    deletes = (
        f"SELECT {_typed_key(load)}, given.LATEST FROM (SELECT * FROM {STAGING_TABLE} WHERE T = {load.number}) staged "
        f"JOIN (VALUES {given}) AS given (MESSAGE, LATEST) ON staged.N = given.MESSAGE"
    )
    names, values = ", ".join(map(quoted, load.key)), ", ".join(_source_value(load, name) for name in load.key)
    return (
        f"MERGE INTO {load.plan_deleted().sql} t USING ({deletes}) s ON {_key_condition(load)} "
        f"WHEN MATCHED THEN UPDATE SET {VERSION_COLUMN} = s.LATEST "
        f"WHEN NOT MATCHED THEN INSERT ({names}, {VERSION_COLUMN}) VALUES ({values}, s.LATEST)"
    )


def incomplete_rows_query(load: TableLoad) -> str:
    """Returns a query for the upserts that would insert a row without a NOT NULL column.

    It gives each message's number `N`, and as `PLACE` that column's index in `absent_not_null_columns`. A key's row is
    new if the table lacks it or this flush deletes it. It lacks the column if no message has given that since the last
    delete.
    """
    over = f"OVER ({_by_key(load)})"
    outputs = [_typed_key(load)]
    cases = []
    for index, name in enumerate(load.absent_not_null_columns()):
        last_present = f"MAX(IFF(H{load.slots[name]}, N, -1)) {over}" if name in load.slots else "-1"
        outputs.append(f"{last_present} AS GIVEN{index}")
        cases.append(f"WHEN s.GIVEN{index} <= s.DELETED THEN {index}")
    rows = (
        f"SELECT N, MAX(IFF(GONE, N, -1)) {over} AS DELETED, {', '.join(outputs)} "
        f"FROM {STAGING_TABLE} WHERE T = {load.number} AND KEYED"
    )
    new_rows = (
        f"SELECT s.N, CASE {' '.join(cases)} END AS PLACE FROM ({rows}) s "
        f"LEFT JOIN {load.planned.sql} t ON {_key_condition(load)} AND s.DELETED < 0 "
        f"WHERE s.N > s.DELETED AND t.{quoted(load.key[0])} IS NULL"
    )
    return f"SELECT N, PLACE FROM ({new_rows}) fresh WHERE PLACE IS NOT NULL"


def _insert_statement(load: TableLoad, source: str) -> str:
    names = list(load.slots) or [next(iter(load.planned.columns))]
    values = (_value_or_default(load, name, _typed_value, "") for name in names)
    return f"INSERT INTO {load.planned.sql} ({', '.join(map(quoted, names))}) SELECT {', '.join(values)} {source}"


def _merge_statement(load: TableLoad, source: str) -> str:
    changes = []
    for name in load.slots:
        value, slot = _source_value(load, name), load.slots[name]
        if name not in load.key:
            # An update keeps the stored value of a field that its message lacks.
            assigned = f"IFF(s.H{slot}, {value}, t.{quoted(name)})" if load.has_absent(name) else value
            changes.append(f"{quoted(name)} = {assigned}")
    update = f"WHEN MATCHED THEN UPDATE SET {', '.join(changes)} " if changes else ""
    values = ", ".join(_value_or_default(load, name, _source_value, "s.") for name in load.slots)
    collapsed = _collapsed_rows_query(load, source)
    return (
        f"MERGE INTO {load.planned.sql} t USING ({collapsed}) s ON {_key_condition(load)} {update}"
        f"WHEN NOT MATCHED THEN INSERT ({', '.join(map(quoted, load.slots))}) VALUES ({values})"
    )


def _collapsed_rows_query(load: TableLoad, source: str) -> str:
    """Returns a query that collapses the changes to each key into one row, as Snowflake compares keys.

    Each column has the last value that a message gave it since the key's last delete.
    """
    by_key = _by_key(load)
    if load.deletes:
        source = f"FROM (SELECT * {source} QUALIFY N > MAX(IFF(GONE, N, -1)) OVER ({by_key})) live"
    outputs = []
    for name, slot in load.slots.items():
        if load.has_absent(name):
            last_present = f"OVER ({by_key} ORDER BY H{slot} DESC, N DESC)"
            outputs += [
                f"FIRST_VALUE({_staged_text(load, name)}) {last_present} AS L{slot}",
                f"FIRST_VALUE(H{slot}) {last_present} AS G{slot}",
            ]
        else:
            outputs.append(f"{_staged_text(load, name)} AS L{slot}")
    latest = f"SELECT {', '.join(outputs)} {source} QUALIFY ROW_NUMBER() OVER ({by_key} ORDER BY N DESC) = 1"
    typed = [f"{cast_text(f'L{slot}', load.planned.columns[name])} AS V{slot}" for name, slot in load.slots.items()]
    flags = [f"G{slot} AS H{slot}" for name, slot in load.slots.items() if load.has_absent(name)]
    return f"SELECT {', '.join(typed + flags)} FROM ({latest}) latest"


def _staged_rows(load: TableLoad, start: int, stop: int) -> str:
    return f"FROM {STAGING_TABLE} WHERE T = {load.number} AND N >= {start} AND N < {stop}"


def _typed_key(load: TableLoad) -> str:
    return ", ".join(f"{_typed_value(load, name)} AS V{load.slots[name]}" for name in load.key)


def _by_key(load: TableLoad) -> str:
    return "PARTITION BY " + ", ".join(_typed_value(load, name) for name in load.key)


def _key_condition(load: TableLoad, table: str = "t") -> str:
    return " AND ".join(f"{table}.{quoted(name)} = {_source_value(load, name)}" for name in load.key)


def _source_value(load: TableLoad, name: str) -> str:
    return f"s.V{load.slots[name]}"


def _typed_value(load: TableLoad, name: str) -> str:
    return cast_text(_staged_text(load, name), load.planned.columns[name])


def _staged_text(load: TableLoad, name: str) -> str:
    """Returns a column's staged text, and null in the rows of other tables.

    Tables share the slots, and Snowflake may cast a value before it applies the WHERE that leaves the value out.
    """
    return f"IFF(T = {load.number}, V{load.slots[name]}, NULL)"


def _value_or_default(load: TableLoad, name: str, value: Callable[[TableLoad, str], str], prefix: str) -> str:
    """Returns the column's value, with its default in the rows that lack the field."""
    column = load.planned.columns[name]
    default = "NULL" if column.default is None or column.is_identity else column.default
    if name not in load.slots:
        return default
    if default == "NULL" or not load.has_absent(name):
        return value(load, name)
    return f"IFF({prefix}H{load.slots[name]}, {value(load, name)}, {default})"


def cast_text(text: str, column: Column) -> str:
    if column.type == "VARCHAR":
        return text + column.sql_type.partition(")")[2]  # This adds its collation, which decides which keys are equal.
    if column.type == "BINARY":
        return f"BASE64_DECODE_BINARY({text})"
    if column.type == "VARIANT":
        return f"PARSE_JSON({text})"
    value = f"PARSE_JSON({text})" if column.type in SEMI_STRUCTURED else text
    return f"CAST({value} AS {column.sql_type})"
