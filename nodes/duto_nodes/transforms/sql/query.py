"""Prepares one of a node's queries, and runs it on a table of messages."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from duto_i18n import tr
from duto_nodes.formats.changes import Kind, SourceType
from duto_nodes.transforms.sql.config import MESSAGES, RESERVED_PREFIX, SqlConfig
from duto_nodes.transforms.sql.engine import Engine, functions
from duto_nodes.transforms.sql.exact_decimals import rewrite_plain_decimals, with_exact_decimals
from duto_nodes.transforms.sql.exact_json import finished_json, with_exact_json
from duto_nodes.transforms.sql.literals import check_literals
from duto_nodes.transforms.sql.messages import Json, Schema, Table, metadata_columns, usual_schema
from duto_nodes.transforms.sql.plans import Plan
from duto_nodes.transforms.sql.result_types import as_json, source_type
from duto_nodes.transforms.sql.row_wise import POSITION, RowWiseQuery, across_messages, repeated_column
from duto_nodes.transforms.sql.syntax import QueryError, identifier, walk
from duto_runtime.sdk.nodetype import Flaw

MAX_RESULT_BYTES = 16 * 1024 * 1024
"""The most that one query may make of the messages that it runs on, and so of one message."""
_ROW_BYTES = 64
"""What a row counts for, beside its values."""
_FETCH_ROWS = 1024
_DESCRIBE = "DESCRIBE "


class TooManyResults(QueryError):
    def __init__(self) -> None:
        super().__init__(tr("its results come to more than {limit} MiB", limit=MAX_RESULT_BYTES // 2**20))


class Column(NamedTuple):
    """A column of the result."""

    name: str
    type: SourceType
    passes: str | None
    """The declared column that it holds unchanged. Its values then bypass DuckDB."""


class Statement(NamedTuple):
    """The query as it runs for one schema."""

    sql: str
    columns: list[Column]


class Rows(NamedTuple):
    """The result for some messages, in their order."""

    sources: Sequence[int]
    """For each row, its message's row in the table."""
    columns: list[Column]
    values: list[Sequence[Json]]
    """The values of each column."""


class Query:
    """Raises `QueryError` for a mistake that shows without the tables. `check` finds the others."""

    def __init__(self, engine: Engine, config: SqlConfig, text: str) -> None:
        self._engine = engine
        self._config = config
        self._text = text
        with engine.guarded():
            tree = engine.parser.query(text)
            tables = {each["table_name"].lower() for each in walk(tree) if "table_name" in each}
            self.lookups = [name for name in config.lookups if name.lower() in tables]
            self.relations = tables | {each["alias"].lower() for each in walk(tree) if "column_name_alias" in each}
            """The names of the query's tables, and their aliases."""
            engine.parser.name_columns(tree)
            metadata = metadata_columns(config.columns)
            self.shape = RowWiseQuery(engine.parser, functions(), tree, config.columns, metadata, config.lookups)
            rewrite_plain_decimals(engine.parser, tree)
            self._rewritten = engine.parser.text(tree)
        self._statement = lru_cache(256)(self._bind)

    def check(self) -> None:
        """Binds the query to the lookups as they are now."""
        self._statement.cache_clear()
        schema = usual_schema(self._config.types())
        try:
            with self._engine.guarded():
                columns = self._statement(schema).columns
                plan = Plan(self._engine.parser, self._rewritten)
                _refuse_whole_rows(plan)
                check_literals(self._engine, plan)
        except QueryError as error:
            if POSITION in str(error) and "GROUP BY" in str(error):  # A macro or a subquery can hide an aggregate.
                raise across_messages([], tr("an aggregate")) from None
            raise (error if error.kind == "own" else self._located(error)) from None
        if (key := self._config.key) and key.lower() not in (column.name.lower() for column in columns):
            raise QueryError(tr('`key` is "{key}", so the result needs a column of that name', key=key))

    def _located(self, error: QueryError) -> QueryError:
        """Finds a binder's error again in the user's own text, where its position is right."""
        try:
            with self._engine.guarded():
                self._engine.connection.execute(_DESCRIBE + self._text)
        except QueryError as original:
            position = None if original.position is None else original.position - len(_DESCRIBE)
            return QueryError(str(original), position, original.kind)
        return QueryError(str(error), kind=error.kind)

    def origins(self, columns: Sequence[Column], fields: Collection[str]) -> dict[str, str]:
        """Returns the fields of a result that are a message's own: that field's name, by the result's."""
        passed = {column.name: column.passes for column in columns if column.passes and column.passes in fields}
        taken = self.shape.defined | set(map(str.lower, [*self._config.columns, *(column.name for column in columns)]))
        return {name: name for name in fields if self.shape.has_rest and name.lower() not in taken} | passed

    def columns_for(self, source_types: Mapping[str, SourceType]) -> list[Column]:
        """Returns the result's columns for the change events of one table, whichever of their values are null."""
        has_no_zone = {name for name, each in source_types.items() if each.kind in (Kind.DATE, Kind.TIMESTAMP)}
        types = (
            (name, "TIMESTAMPTZ" if sql_type == "TIMESTAMP" and name not in has_no_zone else sql_type)
            for name, sql_type in usual_schema(self._config.types()).types
        )
        with self._engine.guarded():
            return self._statement(Schema(tuple(types))).columns

    def run(self, table: Table, schema: Schema, rows: Sequence[int]) -> Rows:
        """Runs on these rows of the table, which have that schema."""
        engine = self._engine
        inputs = [_parameter(table.inputs[name], rows, dict(schema.types)[name]) for name in self.shape.used]
        with engine.guarded():
            statement = self._statement(schema)
            engine.use_zone(schema.zone(self.shape.used))
            numbers, *fetched = self._fetch(statement.sql, [len(rows), *inputs])
        sources = numbers if isinstance(rows, range) else list(map(rows.__getitem__, numbers))
        values: list[Sequence[Json]] = []
        for column in statement.columns:
            if column.passes:
                values.append(list(map(table.columns[column.passes].__getitem__, sources)))
            else:
                computed = fetched.pop(0)
                values.append(list(map(finished_json, computed)) if column.type.kind == Kind.JSON else computed)
        return Rows(sources, statement.columns, values)

    def _fetch(self, sql: str, parameters: list[object]) -> list[Sequence[Any]]:
        """Returns the result's columns, with its rows in order: the messages' numbers, and then what is computed."""
        cursor = self._engine.connection.execute(sql, parameters)
        columns: list[list[Any]] = [[] for _ in cursor.description]
        size, computed = 0, slice(1, None if self.shape.is_ordered else -1)
        while some := cursor.fetchmany(_FETCH_ROWS):
            parts = list(zip(*some, strict=True))
            size += _ROW_BYTES * len(some) + sum(map(len, chain.from_iterable(parts[computed])))
            if size > MAX_RESULT_BYTES:
                raise TooManyResults
            for column, part in zip(columns, parts, strict=True):
                column += part
        if self.shape.is_ordered:
            return list(columns)
        positions = columns.pop()
        order = sorted(range(len(positions)), key=positions.__getitem__)
        return [list(map(column.__getitem__, order)) for column in columns]

    def _bind(self, schema: Schema) -> Statement:
        engine = self._engine
        engine.declare_messages(schema)
        engine.connection.execute(_DESCRIBE + self._rewritten)
        text = with_exact_decimals(engine.parser, with_exact_json(engine.parser, self._rewritten))
        relation = engine.connection.sql(text)
        named = list(zip(relation.columns, relation.types, strict=True))
        for name, count in Counter(map(str.lower, relation.columns)).items():
            if count > 1:
                raise QueryError(repeated_column(name))
        columns, computed = [], []
        for place, (name, sql_type) in enumerate(named):
            if name != POSITION:
                columns.append(Column(name, source_type(sql_type), self.shape.passed.get(name.lower())))
                computed += [] if columns[-1].passes else [as_json(f"c{place}", sql_type)]
        aliases = [POSITION if name == POSITION else f"c{place}" for place, (name, _) in enumerate(named)]
        select_list = [f"{POSITION}[1]", *computed, *([] if self.shape.is_ordered else [POSITION])]
        sql = (
            f"WITH {MESSAGES} AS ({self._messages(schema)}) "
            f"SELECT {', '.join(select_list)} FROM ({text}) AS result({', '.join(aliases)})"
        )
        return Statement(sql, columns)

    def _messages(self, schema: Schema) -> str:
        """Returns a query that makes the table `messages` from the parameters that `run` gives."""
        types = dict(schema.types)
        values = {name: _values(f"${number}", types[name]) for number, name in enumerate(self.shape.used, 2)}
        columns = [f"{values.get(name, 'NULL')}::{sql_type} AS {identifier(name)}" for name, sql_type in schema.types]
        return f"SELECT {', '.join(columns)}, [unnest(range($1))] AS {POSITION}"


def _refuse_whole_rows(plan: Plan) -> None:
    """Such a value would hold the row's position, which depends on its batch."""
    names = (field["first"] for each in walk(plan.tree) for field in each.get("child_types", ()))
    if any(name.startswith(RESERVED_PREFIX) for name in names):
        raise QueryError(tr("a table's whole row cannot be one value. Name its columns, like {{'id': id}}"))


def flaw_of(route: str, text: str, error: QueryError) -> Flaw:
    message = str(error)
    if error.kind == "missing_column":
        message = tr(
            "{error}. A query sees only the declared `columns`, and those of its lookups", error=message.rstrip(".!")
        )
    return Flaw(f"routes.{route}" if route else "query", message, error.line(text))


def _is_quoted(sql_type: str) -> bool:
    return sql_type.startswith(("VARCHAR", "DATE", "TIMESTAMP", "JSON"))


def _parameter(values: list[Json], rows: Sequence[int], sql_type: str) -> str:
    """Joins a column's values into one text. Numbers are no JSON array, which DuckDB would read as doubles."""
    chosen = values if len(rows) == len(values) else map(values.__getitem__, rows)
    return f"[{b','.join(chosen).decode()}]" if _is_quoted(sql_type) else b",".join(chosen).replace(b'"', b"").decode()


def _values(parameter: str, sql_type: str) -> str:
    """Returns an expression for the values in a `_parameter`. They are valid, so only `null` fails the TRY_CAST."""
    if sql_type == "JSON":
        return f"""unnest(from_json(_duto_marked({parameter}), '["JSON"]'))"""
    if _is_quoted(sql_type):
        return f"""unnest(from_json({parameter}, '["VARCHAR"]'))"""
    return f"TRY_CAST(unnest(string_split({parameter}, ',')) AS {sql_type})"
