"""Parses and writes queries with DuckDB's own parser, so that what is checked is what runs."""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal

import duckdb

from duto_i18n import tr

Tree = dict[str, Any]
"""A part of a query, as `json_serialize_sql` gives it."""
ErrorKind = Literal["own", "missing_column", "missing_function", "other"]
"""Says whether Duto or DuckDB found a mistake and, for DuckDB, whether a name was unknown."""
_MISSING_COLUMN = re.compile(
    r"Referenced column .* not found|does not have a column named|in (EXCLUDE|REPLACE) list not"
)
_HIDDEN_COLUMN = re.compile(r""", "[\w.]*_duto_\w+"|"[\w.]*_duto_\w+", | Candidate bindings:[ :]*"[\w.]*_duto_\w+"$""")
"""Matches a column of Duto's own among the names that DuckDB suggests."""


class QueryError(Exception):
    """A mistake in a query. `position` counts the bytes before it."""

    def __init__(self, message: str, position: int | None = None, kind: ErrorKind = "own") -> None:
        super().__init__(message)
        self.position = position
        self.kind = kind

    @classmethod
    def at(cls, tree: Tree | list[Any], message: str) -> "QueryError":
        """Makes an error at the first position within a tree."""
        return cls(message, next((position for position in map(position_of, walk(tree)) if position is not None), None))

    @classmethod
    def of(cls, error: duckdb.Error) -> "QueryError":
        """Reads an error of a connection that has `errors_as_json`."""
        text = str(error)
        try:
            details = json.loads(text[text.index("{") :])
        except ValueError:
            return cls(" ".join(text.split()), kind="other")
        position = int(details["position"]) if "position" in details else None
        message = _HIDDEN_COLUMN.sub("", " ".join(details["exception_message"].split()))[:1000]
        if _MISSING_COLUMN.search(message):
            return cls(message, position, "missing_column")
        return cls(
            message, position, "missing_function" if details.get("error_subtype") == "MISSING_ENTRY" else "other"
        )

    def line(self, query: str) -> int | None:
        """Without a position, it is the line of the first text that the message quotes, if the query has that text."""
        if self.position is not None:
            return query.encode()[: self.position].count(b"\n") + 1
        quoted = re.search(r"""(["'])(.+?)\1""", str(self))
        found = quoted and re.search(rf"(?<!\w){re.escape(quoted[2])}(?!\w)", query, re.IGNORECASE)
        return query.count("\n", 0, found.start()) + 1 if found else None


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def walk(tree: Any) -> Iterator[Tree]:
    """Yields every object within a tree, each before those that it holds."""
    waiting = [tree]
    while waiting:
        part = waiting.pop()
        if isinstance(part, dict):
            yield part
            waiting += reversed(part.values())
        elif isinstance(part, list):
            waiting += reversed(part)


def outside_subqueries(tree: Any) -> Iterator[Tree]:
    """Yields the objects of some expressions, and does not enter the query of a subquery."""
    if isinstance(tree, list):
        for part in tree:
            yield from outside_subqueries(part)
    elif isinstance(tree, dict):
        yield tree
        yield from outside_subqueries([part for name, part in tree.items() if name != "subquery"])


def position_of(tree: Tree) -> int | None:
    """Counts the query's bytes before this part. DuckDB gives a huge number for a part that it added."""
    position = tree.get("query_location")
    return position if position is not None and position < 2**32 else None


def replace(tree: Tree, new: Tree) -> None:
    """Makes `tree` the same as `new`, in place."""
    tree.clear()
    tree.update(new)


class Parser:
    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection

    def query(self, text: str) -> Tree:
        """Parses one SELECT statement, or raises `QueryError`."""
        parsed = json.loads(self._call("json_serialize_sql", text))
        if parsed["error"] and parsed["error_type"] == "parser":
            raise QueryError(parsed["error_message"], int(parsed["position"]) if "position" in parsed else None)
        if parsed["error"] or len(parsed["statements"]) != 1:
            raise QueryError(tr("write one SELECT statement, like select * from messages"), 0)
        node: Tree = parsed["statements"][0]["node"]
        return node

    def expression(self, text: str) -> Tree:
        (expression,) = self.query(f"SELECT {text}")["select_list"]
        return dict(expression)

    def wrap(self, expression: Tree, template: str) -> None:
        """Puts an expression, in place, where `template` has the column `_`."""
        wrapper = self.expression(template)
        hole = next(each for each in walk(wrapper) if each.get("column_names") == ["_"])
        replace(hole, expression | {"alias": ""})
        replace(expression, wrapper | {"alias": expression["alias"]})

    def text(self, node: Tree) -> str:
        statement = {"error": False, "statements": [{"node": node, "named_param_map": []}]}
        return self._call("json_deserialize_sql", json.dumps(statement))

    def name_columns(self, node: Tree) -> None:
        """Gives each unnamed expression of a result its text as its name, which a rewrite then cannot change."""
        while node.get("children"):
            node = node["children"][0]
        for item in node.get("select_list", ()):
            classes = {each.get("class") for each in walk(item)}
            if not item["alias"] and item["class"] != "COLUMN_REF" and not classes & {"STAR", "POSITIONAL_REFERENCE"}:
                item["alias"] = self.text(self.query("SELECT 1") | {"select_list": [item]}).removeprefix("SELECT ")

    def plan(self, text: str) -> Tree:
        """Returns a query's plan, which has the type of every expression."""
        plan: Tree = json.loads(self._call("json_serialize_plan", text))
        return plan

    def _call(self, function: str, argument: str) -> str:
        ((result,),) = self._connection.execute(f"SELECT {function}($1)", [argument]).fetchall()
        return str(result)
