"""Looking up the rows that a Silver rejected."""

from functools import cache, partial
from typing import Any

from pydantic import BaseModel
from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Table
from duto_medallion.profiles.masking import Masks, masked, visible
from duto_medallion.sql.ordering import ordered
from duto_medallion.warehouses.base import Warehouse, select_all

MOST_ROWS = 1000
_LONGEST_VALUE = 1000
_MOST_REASONS = 20


class RejectedRow(BaseModel):
    row: int | None
    """Its `_row` in Bronze. Null where the Silver's input has none."""
    reason: str
    values: dict[str, Any]


class Reason(BaseModel):
    reason: str
    rows: int


class RejectedRows(BaseModel):
    items: list[RejectedRow]
    total: int
    """That match, on all pages."""
    reasons: list[Reason]
    """The most frequent of those that match."""


def rejected_rows(
    warehouse: Warehouse,
    table: Table,
    *,
    reason: str | None = None,
    row: int | None = None,
    offset: int = 0,
    limit: int = 100,
) -> RejectedRows:
    """Of the Silver's last attempt, in the order of arrival. `reason` is any part of one, in either case."""
    if table.layer != "silver" or str(table.rejected) not in warehouse.catalog.tables:
        raise MedallionError(tr("{table} has no rejected rows on record. Name a Silver that has run", table=table))
    if offset < 0 or not 1 <= limit <= MOST_ROWS:
        raise MedallionError(tr("a page has 1 to {most_rows} rows, and an offset of 0 or more", most_rows=MOST_ROWS))
    stored = warehouse.relation(table.rejected).table
    masks = Masks(warehouse.catalog)
    shape, scrub = masks.shape(table.rejected), cache(partial(masks.scrub, table))
    if row is not None and not shape.find("_row"):
        raise MedallionError(tr("what {table} reads has no _row. Look its rows up by reason", table=table))
    matches = _matches(reason, row)
    columns = [each for each in visible(shape) if each.name not in ("_row", "_reason")]
    own = [name for name in ("_row", "_reason") if shape.find(name)]
    names = [*own, *(each.name for each in columns if not each.pii)]
    order = ordered(names, shape, warehouse.dialect)
    page = select_all(stored, names).where(matches).order_by(*order).limit(limit).offset(offset)
    found = (dict(zip(names, values, strict=True)) for values in warehouse.fetch(page).rows)
    count = exp.Count(this=exp.Star())
    reasons = select_all(stored, ["_reason"]).select(count).where(matches).group_by("_reason")
    reasons = reasons.order_by(count.desc(), *ordered(["_reason"], shape, warehouse.dialect)).limit(_MOST_REASONS)
    return RejectedRows(
        items=[
            RejectedRow(
                row=each.get("_row"), reason=scrub(each["_reason"]), values=masked(columns, each, _LONGEST_VALUE)
            )
            for each in found
        ],
        total=warehouse.count(stored, matches),
        reasons=[Reason(reason=scrub(text), rows=rows) for text, rows in warehouse.fetch(reasons).rows],
    )


def _matches(reason: str | None, row: int | None) -> exp.Expr:
    conditions: list[exp.Expr] = [exp.true()]
    if reason:
        part = exp.Lower(this=exp.Literal.string(reason.replace("\0", "")))
        conditions.append(exp.StrPosition(this=exp.Lower(this=exp.column("_reason")), substr=part) > 0)
    if row is not None:
        conditions.append(exp.column("_row").eq(row))
    return exp.and_(*conditions)
