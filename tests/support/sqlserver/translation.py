"""Translates T-SQL to SQLite's SQL, through SQLGlot. A table `a.b` is kept under the one name "a.b"."""

from typing import NamedTuple

import sqlglot
from sqlglot import exp

from tests.support.sqlserver.values import ServerError

_SPELLINGS = {"integer": "int", "utinyint": "tinyint"}


class Translation(NamedTuple):
    sql: str
    tables: list[str]
    writes: bool


def quote(name):
    return '"' + name.replace('"', '""') + '"'


def table_name(table):
    table = exp.to_table(table, dialect="tsql") if isinstance(table, str) else table
    return f"{table.db or 'dbo'}.{table.name}"


def _call(name, *arguments):
    return exp.Anonymous(this=name, expressions=list(arguments))


def _cast(value, type_):
    return _call("_cast", value, exp.Literal.string(str(type_)))


def _type(node):
    # SQLGlot reads both REAL and FLOAT as one type, and a float32 is the same after a cast to either.
    text = node.sql("tsql").lower()
    return _SPELLINGS.get(text, text)


def _rewritten(node):
    match node:
        case exp.Cast():
            return _cast(node.this, _type(node.to))
        case exp.Convert() if node.args.get("style") == exp.Literal.number(126):
            return _cast(_call("_iso_8601", node.expression), _type(node.this))
        case exp.Convert():
            raise ServerError("42000", "The fake server has CONVERT only in style 126")
        case exp.Dot(this=exp.Identifier(name="sys")):
            return node.expression
        case exp.ObjectId():
            return _call("object_id", node.this)
        case exp.Extract(name="TIMEZONE_MINUTE", expression=exp.CurrentTimestampLTZ()):
            return _call("_zone_minutes")
        case exp.CurrentTimestamp():
            return exp.Subquery(this=exp.select("now").from_(exp.table_("_clock")))
        case exp.National():
            return exp.Literal.string(node.name)
        case exp.Table():
            return exp.Table(this=exp.to_identifier(table_name(node), quoted=True), alias=node.args.get("alias"))
    return node


def _coerce(tree, types):
    """Casts each value that is written to its column's type."""
    if isinstance(tree, exp.Update):
        for assignment in tree.expressions:
            assignment.set("expression", _cast(assignment.expression, types[assignment.this.name]))
    if isinstance(tree, exp.Insert):
        names = [column.name for column in tree.this.expressions]
        for row in tree.expression.expressions if isinstance(tree.expression, exp.Values) else [tree.expression]:
            row.set("expressions", [_cast(v, types[name]) for name, v in zip(names, row.expressions, strict=True)])


def translate(statement, types_of):
    try:
        tree = sqlglot.parse_one(statement, "tsql")
    except sqlglot.errors.SqlglotError as error:
        raise ServerError("42000", f"Incorrect syntax: {error}") from None
    if not isinstance(tree, exp.Select | exp.Insert | exp.Update | exp.Delete):
        raise ServerError("42000", f"The fake server cannot run {statement[:80]}")
    tables = [table_name(table) for table in tree.find_all(exp.Table)]
    if writes := not isinstance(tree, exp.Select):
        _coerce(tree, types_of(table_name(tree.this.find(exp.Table))))
    for node in reversed(list(tree.walk())):
        if (other := _rewritten(node)) is not node:
            node.replace(other)
    return Translation(tree.sql("sqlite"), tables, writes)
