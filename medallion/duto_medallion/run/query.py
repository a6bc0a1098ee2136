"""Runs a user's SELECT on a workspace's tables."""

from datetime import date
from decimal import Decimal
from typing import Any

from pydantic import BaseModel
from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.profiles.masking import MASK, Masks, visible
from duto_medallion.sql.guard import guard_query, table_of, tables_of, time_unit
from duto_medallion.warehouses.base import Warehouse
from duto_medallion.warehouses.deadline import deadline

MAX_QUERY_ROWS = 100_000


class QueryResult(BaseModel):
    columns: list[str]
    """The result's columns. A name that is repeated gets a number, like `id_2`."""
    items: list[dict[str, Any]]
    """The rows. In JSON, a decimal is text with all its digits."""
    limit: int
    truncated: bool
    """Whether the query has more rows than `limit`."""
    masked: list[str] = []
    """The PII columns of the tables that the query read, in which it saw only the mask."""


def query(warehouse: Warehouse, sql: str, *, masked: bool, limit: int = 1000, seconds: float = 30) -> QueryResult:
    """Runs a SELECT. With `masked`, its tables lack their hidden columns and have the mask in their PII columns."""
    if not 1 <= limit <= MAX_QUERY_ROWS:
        raise MedallionError(tr("the limit is 1 to {limit:,} rows", limit=MAX_QUERY_ROWS))
    tree = guard_query(sql, warehouse.prefix, functions=["date_part"])
    tree.transform(_date_part_as_extract, copy=False)
    for table in tables_of(tree):
        warehouse.relation(table)
    masked_columns = _mask_tables(tree, Masks(warehouse.catalog)) if masked else []
    try:
        with deadline(warehouse, seconds, tr("the query")):
            names, rows = warehouse.fetch(_limited(tree, limit + 1))
    except RecursionError:
        raise MedallionError(tr("the SQL is nested too deeply. Split it, or use IN")) from None
    columns = _unique_names(names)
    items = [dict(zip(columns, map(_json_value, row), strict=True)) for row in rows[:limit]]
    return QueryResult(columns=columns, items=items, limit=limit, truncated=len(rows) > limit, masked=masked_columns)


def _date_part_as_extract(node: exp.Expr) -> exp.Expr:
    """Rewrites DuckDB's `date_part`, which SQLGlot does not know, as the EXTRACT that every warehouse has."""
    if not isinstance(node, exp.Anonymous):
        return node
    if len(node.expressions) != 2 or not node.expressions[0].is_string:
        raise MedallionError(tr("write it like date_part('month', dia)"))
    unit, timestamp = node.expressions
    return exp.Extract(this=time_unit(unit.name), expression=timestamp.transform(_date_part_as_extract))


def _mask_tables(tree: exp.Query, masks: Masks) -> list[str]:
    """Replaces each marked table by a masked subquery, so that no filter, join, order or error can reveal a value."""
    masked_columns: set[str] = set()
    for table in [each for each in tree.find_all(exp.Table) if each.db]:
        shape = masks.shape(table_of(table))
        if not any(each.pii or each.hidden for each in shape.columns):
            continue
        mask = exp.cast(exp.Literal.string(MASK), "text")
        columns = [mask.as_(each.name) if each.pii else exp.column(each.name) for each in visible(shape)]
        masked_columns.update(each.name for each in visible(shape) if each.pii)
        shown = exp.select(*columns or [mask.as_("masked")]).from_(exp.table_(table.name, db=table.db))
        table.replace(exp.Subquery(this=shown, alias=table.args["alias"], joins=table.args.get("joins")))
    return sorted(masked_columns)


def _limited(tree: exp.Query, rows: int) -> exp.Query:
    """Limits the rows, in the query itself where possible, since a subquery need not keep its order."""
    own_limit = tree.args.get("limit")
    if own_limit is None and not isinstance(tree, exp.Subquery):
        return tree.limit(rows, copy=False)
    if own_limit and own_limit.expression.is_int and not own_limit.args.get("limit_options"):
        return tree.limit(min(rows, own_limit.expression.to_py()), copy=False)
    return exp.select("*").from_(tree.subquery("asked")).limit(rows)


def _unique_names(names: list[str]) -> list[str]:
    taken: dict[str, None] = {}
    for name in names:
        candidates = (name if number == 1 else f"{name}_{number}" for number in range(1, len(names) + 2))
        taken[next(each for each in candidates if each not in taken)] = None
    return list(taken)


def _json_value(value: Any) -> Any:
    return value if value is None or isinstance(value, str | int | float | Decimal | date) else str(value)
