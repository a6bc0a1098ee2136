"""Looks up the rows that a Silver rejected."""

from functools import cache, partial
from typing import Any

from pydantic import BaseModel
from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Table
from duto_medallion.profiles.masking import Masks, masked, visible
from duto_medallion.sql.dialects import ordered
from duto_medallion.warehouses.base import Warehouse, select_all

MAX_ROWS = 1000
_MAX_VALUE_LENGTH = 1000
_MAX_REASONS = 20


class RejectedRow(BaseModel):
    row: int | None
    """The row's `_row` in Bronze, or null if the Silver's input has none."""
    reason: str
    values: dict[str, Any]


class Reason(BaseModel):
    reason: str
    rows: int


class RejectedRows(BaseModel):
    items: list[RejectedRow]
    total: int
    """The number of rows that match, on all pages."""
    reasons: list[Reason]
    """The most frequent reasons among the rows that match."""


def rejected_rows(
    warehouse: Warehouse,
    table: Table,
    *,
    reason: str | None = None,
    row: int | None = None,
    offset: int = 0,
    limit: int = 100,
) -> RejectedRows:
    """Returns a page of the rows that the Silver's last attempt rejected, in order of arrival.

    `reason` matches any part of a reason, ignoring case.
    """
    if table.layer != "silver" or str(table.rejected) not in warehouse.catalog.tables:
        raise MedallionError(tr("{table} has no rejected rows on record. Name a Silver that has run", table=table))
    if offset < 0 or not 1 <= limit <= MAX_ROWS:
        raise MedallionError(tr("a page has 1 to {limit} rows, and an offset of 0 or more", limit=MAX_ROWS))
    stored = warehouse.relation(table.rejected).table
    masks = Masks(warehouse.catalog)
    shape, mask_hidden_names = masks.shape(table.rejected), cache(partial(masks.mask_hidden_names, table))
    if row is not None and not shape.find("_row"):
        raise MedallionError(tr("what {table} reads has no _row. Look its rows up by reason", table=table))
    matches = _filter_condition(reason, row)
    columns = [each for each in visible(shape) if each.name not in ("_row", "_reason")]
    metadata = [name for name in ("_row", "_reason") if shape.find(name)]
    names = [*metadata, *(each.name for each in columns if not each.pii)]
    order = ordered(names, shape, warehouse.dialect)
    page = select_all(stored, names).where(matches).order_by(*order).limit(limit).offset(offset)
    records = (dict(zip(names, values, strict=True)) for values in warehouse.fetch(page).rows)
    count = exp.Count(this=exp.Star())
    reasons = select_all(stored, ["_reason"]).select(count).where(matches).group_by("_reason")
    reasons = reasons.order_by(count.desc(), *ordered(["_reason"], shape, warehouse.dialect)).limit(_MAX_REASONS)
    return RejectedRows(
        items=[
            RejectedRow(
                row=record.get("_row"),
                reason=mask_hidden_names(record["_reason"]),
                values=masked(columns, record, _MAX_VALUE_LENGTH),
            )
            for record in records
        ],
        total=warehouse.count(stored, matches),
        reasons=[Reason(reason=mask_hidden_names(text), rows=rows) for text, rows in warehouse.fetch(reasons).rows],
    )


def _filter_condition(reason: str | None, row: int | None) -> exp.Expr:
    conditions: list[exp.Expr] = [exp.true()]
    if reason:
        part = exp.Lower(this=exp.Literal.string(reason.replace("\0", "")))
        conditions.append(exp.StrPosition(this=exp.Lower(this=exp.column("_reason")), substr=part) > 0)
    if row is not None:
        conditions.append(exp.column("_row").eq(row))
    return exp.and_(*conditions)
