"""Finds the literals on which a query would fail for every message. DuckDB reads them only when the query runs."""

from collections.abc import Iterator

import duckdb

from duto_i18n import tr
from duto_nodes.transforms.sql.engine import Engine
from duto_nodes.transforms.sql.plans import Plan, operands
from duto_nodes.transforms.sql.syntax import QueryError, Tree

_PARSED_TYPES = ("BIGINT", "INTEGER", "DOUBLE", "BOOLEAN", "DATE", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE", "INTERVAL")


def check_literals(engine: Engine, plan: Plan) -> None:
    """Tries each typed value, pattern and time zone on its own. Raises `QueryError`."""
    for probe, text in dict.fromkeys(_probes(plan)):
        try:
            engine.connection.execute(f"SELECT ({probe})::VARCHAR", [text]).fetchall()
        except duckdb.Error as error:
            raise QueryError(tr("'{text}' is not valid here: {error}", text=text, error=QueryError.of(error))) from None


def _probes(plan: Plan) -> Iterator[tuple[str, str]]:
    for bound in plan.bound:
        name = bound.get("qname", {}).get("path", [""])[-1]
        first, second, *_ = [*map(_text, operands(bound)), None, None]
        if name == "__cast" and first is not None and not bound["function_data"]["try_cast"]:
            target = bound["return_type"]["id"].replace("DECIMAL", "DOUBLE").replace("_TZ", " WITH TIME ZONE")
            if target in _PARSED_TYPES:
                yield f"$1::VARCHAR::{target}", first
        elif name.startswith("regexp_") and second is not None:
            yield "regexp_matches('', $1)", second
        elif name == "timezone" and first is not None:
            yield "timezone($1::VARCHAR, now())", first


def _text(bound: Tree) -> str | None:
    value = bound["value"].get("value") if bound["type"] == "VALUE_CONSTANT" else None
    return value if isinstance(value, str) else None
