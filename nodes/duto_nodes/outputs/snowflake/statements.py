"""The statements that move one table's rows out of the staging table."""

from collections.abc import Callable, Iterator

from duto_nodes.connections.snowflake.session import quoted
from duto_nodes.outputs.snowflake.catalog import STAGING, Column
from duto_nodes.outputs.snowflake.staging import Load
from duto_nodes.outputs.snowflake.values import SEMI_STRUCTURED


def statements(load: Load, start: int, stop: int) -> Iterator[str]:
    """For the messages numbered from `start` up to `stop`, in the order in which to run them.

    If the last fails, they may be run again over smaller spans: repeating a delete in its place changes nothing.
    """
    source = f"FROM {STAGING} WHERE T = {load.number} AND N >= {start} AND N < {stop}"
    if load.deletes:
        keys = ", ".join(f"{_typed(load, name)} AS V{load.slots[name]}" for name in load.key)
        deleted = f"SELECT DISTINCT {keys} {source} AND GONE"
        yield f"DELETE FROM {load.planned.sql} t USING ({deleted}) s WHERE {_match(load)}"
    if load.puts:
        yield _merge(load, f"{source} AND KEYED")
    if load.appends:
        names = list(load.slots) or [next(iter(load.planned.columns))]
        values = (_value_or_default(load, name, _typed, "") for name in names)
        yield (
            f"INSERT INTO {load.planned.sql} ({', '.join(map(quoted, names))}) "
            f"SELECT {', '.join(values)} {source} AND NOT KEYED"
        )


def incomplete(load: Load) -> str:
    """Finds the messages `N` that make a new row without a NOT NULL column, and that column's place in `lacking`."""
    over = f"OVER (PARTITION BY {', '.join(_typed(load, name) for name in load.key)})"
    cells = [f"{_typed(load, name)} AS V{load.slots[name]}" for name in load.key]
    cases = []
    for place, name in enumerate(load.lacking()):
        given = f"MAX(IFF(H{load.slots[name]}, N, -1)) {over}" if name in load.slots else "-1"
        cells.append(f"{given} AS GIVEN{place}")
        cases.append(f"WHEN s.GIVEN{place} <= s.DELETED THEN {place}")
    rows = (
        f"SELECT N, MAX(IFF(GONE, N, -1)) {over} AS DELETED, {', '.join(cells)} "
        f"FROM {STAGING} WHERE T = {load.number} AND KEYED"
    )
    new = (
        f"SELECT s.N, CASE {' '.join(cases)} END AS PLACE FROM ({rows}) s "
        f"LEFT JOIN {load.planned.sql} t ON {_match(load)} AND s.DELETED < 0 "
        f"WHERE s.N > s.DELETED AND t.{quoted(load.key[0])} IS NULL"
    )
    return f"SELECT N, PLACE FROM ({new}) fresh WHERE PLACE IS NOT NULL"


def _merge(load: Load, source: str) -> str:
    changes = []
    for name in load.slots:
        value, slot = _merged(load, name), load.slots[name]
        if name not in load.key:
            kept = f"IFF(s.H{slot}, {value}, t.{quoted(name)})" if load.is_partial(name) else value
            changes.append(f"{quoted(name)} = {kept}")
    update = f"WHEN MATCHED THEN UPDATE SET {', '.join(changes)} " if changes else ""
    values = ", ".join(_value_or_default(load, name, _merged, "s.") for name in load.slots)
    return (
        f"MERGE INTO {load.planned.sql} t USING ({_latest(load, source)}) s ON {_match(load)} {update}"
        f"WHEN NOT MATCHED THEN INSERT ({', '.join(map(quoted, load.slots))}) VALUES ({values})"
    )


def _latest(load: Load, source: str) -> str:
    """One row for each key, by Snowflake's idea of equal: each column's last value since the key's last delete."""
    by_key = "PARTITION BY " + ", ".join(_typed(load, name) for name in load.key)
    if load.deletes:
        source = f"FROM (SELECT * {source} QUALIFY N > MAX(IFF(GONE, N, -1)) OVER ({by_key})) live"
    cells = []
    for name, slot in load.slots.items():
        if load.is_partial(name):
            last_given = f"OVER ({by_key} ORDER BY H{slot} DESC, N DESC)"
            cells += [
                f"FIRST_VALUE({_text(load, name)}) {last_given} AS L{slot}",
                f"FIRST_VALUE(H{slot}) {last_given} AS G{slot}",
            ]
        else:
            cells.append(f"{_text(load, name)} AS L{slot}")
    latest = f"SELECT {', '.join(cells)} {source} QUALIFY ROW_NUMBER() OVER ({by_key} ORDER BY N DESC) = 1"
    typed = [f"{_cast(f'L{slot}', load.planned.columns[name])} AS V{slot}" for name, slot in load.slots.items()]
    flags = [f"G{slot} AS H{slot}" for name, slot in load.slots.items() if load.is_partial(name)]
    return f"SELECT {', '.join(typed + flags)} FROM ({latest}) latest"


def _match(load: Load) -> str:
    return " AND ".join(f"t.{quoted(name)} = {_merged(load, name)}" for name in load.key)


def _merged(load: Load, name: str) -> str:
    return f"s.V{load.slots[name]}"


def _typed(load: Load, name: str) -> str:
    return _cast(_text(load, name), load.planned.columns[name])


def _text(load: Load, name: str) -> str:
    """Tables share the slots, and Snowflake may cast a value before it applies the WHERE that leaves it out."""
    return f"IFF(T = {load.number}, V{load.slots[name]}, NULL)"


def _value_or_default(load: Load, name: str, value: Callable[[Load, str], str], prefix: str) -> str:
    default = load.planned.columns[name].default
    if default is None or default.startswith("IDENTITY"):
        default = "NULL"
    if name not in load.slots:
        return default
    if default == "NULL" or not load.is_partial(name):
        return value(load, name)
    return f"IFF({prefix}H{load.slots[name]}, {value(load, name)}, {default})"


def _cast(text: str, column: Column) -> str:
    if column.type == "VARCHAR":
        return text + column.declared.partition(")")[2]  # Its collation, which decides which keys are equal.
    if column.type == "BINARY":
        return f"BASE64_DECODE_BINARY({text})"
    if column.type == "VARIANT":
        return f"PARSE_JSON({text})"
    return f"CAST({f'PARSE_JSON({text})' if column.type in SEMI_STRUCTURED else text} AS {column.declared})"
