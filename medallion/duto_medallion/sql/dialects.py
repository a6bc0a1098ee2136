"""Renders syntax trees as the SQL of each warehouse, and makes rows sort alike in all of them."""

from collections.abc import Iterable
from functools import cache
from typing import Literal, NamedTuple

import sqlglot
from sqlglot import exp

from duto_medallion.base.tables import Shape

Dialect = Literal["duckdb", "postgres", "snowflake"]


def render(tree: exp.Expr, dialect: Dialect) -> str:
    """Renders SQL with every name quoted. Snowflake's names are in upper case, so that its users need no quotes."""
    if dialect == "snowflake":
        tree = tree.copy()
        for identifier in tree.find_all(exp.Identifier):
            identifier.set("this", identifier.name.upper())
    return tree.sql(dialect, identify=True, comments=False)


class SqlTemplate(NamedTuple):
    """Holds one expression in each warehouse's SQL, with `a`, `b` and `c` as arguments. DuckDB's is the default."""

    duckdb: str
    postgres: str | None = None
    snowflake: str | None = None

    def tree(self, dialect: Dialect, *arguments: exp.Expr) -> exp.Expr:
        root = exp.Paren(this=_parsed(getattr(self, dialect) or self.duckdb, dialect).copy())
        for placeholder in [each for each in root.find_all(exp.Column) if each.name in ("a", "b", "c")]:
            argument = arguments["abc".index(placeholder.name)].copy()
            placeholder.replace(parenthesised(argument) if _is_operator(placeholder.parent) else argument)
        tree: exp.Expr = root.this.pop()
        return tree


def parenthesised(tree: exp.Expr) -> exp.Expr:
    """Adds parentheses where the expression needs them to be an operand."""
    return exp.Paren(this=tree) if _is_operator(tree) else tree


def by_code_point(text: exp.Expr, dialect: Dialect) -> exp.Expr:
    """Makes text sort by code point. PostgreSQL would otherwise follow its database's language."""
    if dialect != "postgres" or isinstance(text, exp.Collate):
        return text
    return exp.Collate(this=parenthesised(text), expression=exp.to_identifier("C", quoted=True))


def _is_operator(tree: exp.Expr | None) -> bool:
    return isinstance(tree, exp.Binary | exp.Predicate | exp.Not | exp.Neg)


@cache
def _parsed(template: str, dialect: Dialect) -> exp.Expr:
    return sqlglot.parse_one(template, dialect=dialect)


def ordered(names: Iterable[str], shape: Shape, dialect: Dialect, *, descending: bool = False) -> list[exp.Ordered]:
    """Returns the ORDER BY terms for these columns, with nulls last."""
    texts = {column.name for column in shape.columns if column.type == "text"}
    keys = (by_code_point(exp.column(name), dialect) if name in texts else exp.column(name) for name in names)
    return [exp.Ordered(this=key, desc=descending or None, nulls_first=False) for key in keys]
