"""Finds the mistakes in a node's queries without running them, and without reaching a lookup's database."""

from collections.abc import Iterator
from contextlib import closing

import sqlglot
from sqlglot import exp

from duto_i18n import tr
from duto_nodes.transforms.sql.config import SqlConfig
from duto_nodes.transforms.sql.engine import Engine
from duto_nodes.transforms.sql.query import Query, flaw_of
from duto_nodes.transforms.sql.syntax import QueryError
from duto_runtime.sdk.nodetype import Flaw

_MEMORY = 64 * 1024 * 1024


def flaws(config: SqlConfig) -> Iterator[Flaw]:
    lookups: dict[str, list[str] | None] = {}
    for name, lookup in config.lookups.items():
        try:
            lookups[name] = _column_names(lookup.query)
        except QueryError as error:
            yield Flaw(f"lookups.{name}.query", str(error))
            return
    with closing(Engine(_MEMORY)) as engine:
        for route, text in config.queries().items():
            try:
                _check(engine, config, text, lookups)
            except QueryError as error:
                yield flaw_of(route, text, error)


def _check(engine: Engine, config: SqlConfig, text: str, lookups: dict[str, list[str] | None]) -> None:
    """A lookup's types are not known yet, so a query that reads one is checked only for names that do not exist."""
    query = Query(engine, config, text)
    possible = query.shape.names - query.relations | {"_"}  # A lookup of unknown columns may have any of these.
    for name, columns in lookups.items():
        engine.declare(name, [(column, '"NULL"') for column in columns or possible])
    try:
        query.check()
    except QueryError as error:
        has_all_columns = all(lookups[name] for name in query.lookups)
        is_certain = error.kind in ("missing_column", "missing_function") or (has_all_columns and error.kind == "own")
        if not query.lookups or is_certain:
            raise


def _column_names(text: str) -> list[str] | None:
    """Returns the names of a lookup's columns, or None if only PostgreSQL can tell."""
    try:
        statements = [each for each in sqlglot.parse(text, dialect="postgres") if each]
    except (sqlglot.errors.SqlglotError, RecursionError):
        return None
    if len(statements) != 1 or isinstance(statements[0], exp.DML | exp.DDL):
        raise QueryError(tr("write one SELECT statement, like select sku, nome from produtos"))
    selects = statements[0].selects if isinstance(statements[0], exp.Query) else []
    if not all(isinstance(each, exp.Alias | exp.Column) and not each.is_star for each in selects):
        return None
    return list(dict.fromkeys(each.output_name.lower() for each in selects)) or None
