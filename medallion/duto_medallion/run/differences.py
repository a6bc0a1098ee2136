"""Computes, in the warehouse, how two versions of a table differ."""

from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any, Literal

from pydantic import BaseModel
from sqlglot import exp

from duto_medallion.base.tables import Column, ColumnType, Relation, Shape
from duto_medallion.profiles.masking import masked
from duto_medallion.sql.dialects import ordered
from duto_medallion.warehouses.base import Warehouse, cast_to_shape, select_all

_SURPLUS = "_duto_surplus"
"""The column that counts how many more times the draft has a row than the published version does."""
_NUMBERS = {"integer", "decimal", "float"}
_MAX_COLUMNS = 50
_MAX_VALUE_LENGTH = 200


class ColumnChange(BaseModel):
    name: str
    published: ColumnType | None
    """The published type. A type is null where that version has no such column."""
    draft: ColumnType | None


class RowChange(BaseModel):
    change: Literal["added", "removed", "changed"]
    published: dict[str, Any] | None = None
    draft: dict[str, Any] | None = None
    columns: list[str] = []
    """In a changed row, the columns that differ."""


class Differences(BaseModel):
    """Lists how two versions of a table differ. Rows are compared by the columns that both versions have."""

    key: list[str] | None = None
    """The key that pairs the rows. Without one, a changed row counts as one removed and one added."""
    columns: list[ColumnChange] = []
    """The columns that were added, removed or retyped."""
    added_rows: int = 0
    removed_rows: int = 0
    changed_rows: int = 0
    changed_columns: dict[str, int] = {}
    """For each column, the number of changed rows in which it differs."""
    sample: list[RowChange] = []
    truncated: bool = False
    """Whether more rows differ than the sample holds."""

    def any(self) -> bool:
        return bool(self.columns or self.added_rows or self.removed_rows or self.changed_rows)


def differences(warehouse: Warehouse, published: Relation, draft: Relation, rows: int) -> Differences:
    """Compares two versions of a table. A column that is masked in either is masked in both."""
    old, new = published.shape, draft.shape
    shared = [_common_column(before, each) for each in new.columns if (before := old.find(each.name))]
    hidden = {each.name for each in (*old.columns, *new.columns) if each.hidden}
    result = Differences(columns=[each for each in _column_changes(old, new) if each.name not in hidden])
    if not shared:
        result.added_rows, result.removed_rows, result.truncated = draft.rows, published.rows, True
        return result
    key = None
    if old.grain is not None and new.grain is not None and {*old.grain} == {*new.grain}:
        key = list(new.grain)
    result.key = None if key is None else [name for name in key if name not in hidden]
    unequal = _stage_unequal_rows(warehouse, published, draft, Shape(tuple(shared)))
    try:
        if unequal.rows:
            _count_changes(result, warehouse, unequal, key, [each.name for each in shared if not each.hidden])
            result.sample = list(islice(_sample(warehouse, unequal, shared, key, rows), rows))
    finally:
        warehouse.discard(unequal)
    result.truncated = len(result.sample) < result.added_rows + result.removed_rows + result.changed_rows
    return result


def _column_changes(old: Shape, new: Shape) -> Iterator[ColumnChange]:
    before, after = ({each.name: each.type for each in shape.columns} for shape in (old, new))
    for name in after | before:
        if before.get(name) != after.get(name):
            yield ColumnChange(name=name, published=before.get(name), draft=after.get(name))


def _common_column(old: Column, new: Column) -> Column:
    """Returns a column whose type holds the values of both."""
    types, kind, precision = {old.type, new.type}, new.type, new.precision
    if old.sql_type() != new.sql_type():
        precision = 38
        numeric_kind: ColumnType = "float" if "float" in types else "decimal"
        kind = numeric_kind if types <= _NUMBERS else "text"
    if types == {"date", "timestamp"}:
        kind = "timestamp"
    scale = max(old.scale, new.scale)
    return Column(new.name, kind, scale, precision, pii=old.pii or new.pii, hidden=old.hidden or new.hidden)


def _stage_unequal_rows(warehouse: Warehouse, published: Relation, draft: Relation, shared: Shape) -> Relation:
    """Stages the rows that one version has more often. Grouping treats nulls as equal in every warehouse."""
    old, new = (
        cast_to_shape(select_all(side.table, shared.names), shared).select(exp.convert(sign).as_(_SURPLUS))
        for side, sign in ((published, -1), (draft, 1))
    )
    columns, surplus = [exp.column(name) for name in shared.names], exp.Sum(this=exp.column(_SURPLUS))
    both = exp.select(*columns, surplus.as_(_SURPLUS)).from_(old.union(new, distinct=False).subquery("sides"))
    query = both.group_by(*(each.copy() for each in columns)).having(exp.Sum(this=exp.column(_SURPLUS, "sides")).neq(0))
    return warehouse.stage(query, Shape((*shared.columns, Column(_SURPLUS, "integer"))))


def _count_changes(
    result: Differences, warehouse: Warehouse, unequal: Relation, key: list[str] | None, names: list[str]
) -> None:
    surplus = exp.column(_SURPLUS)
    sums = (exp.Sum(this=exp.case().when(side, surplus).else_("0")) for side in (surplus > 0, surplus < 0))
    added, removed = warehouse.fetch(exp.select(*sums).from_(unequal.table.copy())).rows[0]
    if key is not None:
        flags = [_differs(name).as_(f"c{number}") for number, name in enumerate(names)]
        count = exp.Count(this=exp.Star())
        pairs = exp.select(count.as_("n"), *flags).from_(unequal.table.copy()).having(count.eq(2))
        totals = [count.copy(), *(exp.Sum(this=exp.column(flag.alias)) for flag in flags)]
        pairs = pairs.group_by(*map(exp.column, key)) if key else pairs
        result.changed_rows, *counts = warehouse.fetch(exp.select(*totals).from_(pairs.subquery("pairs"))).rows[0]
        result.changed_columns = {name: int(rows) for name, rows in zip(names, counts, strict=True) if rows}
    result.added_rows, result.removed_rows = int(added) - result.changed_rows, -int(removed) - result.changed_rows


def _differs(name: str) -> exp.Case:
    """Gives 1 if a column differs within a pair of rows: it has two values, or a value and a null."""
    two = exp.Count(this=exp.Distinct(expressions=[exp.column(name)])).eq(2)
    return exp.case().when(exp.or_(two, exp.Count(this=exp.column(name)).eq(1)), "1").else_("0")


def _sample(
    warehouse: Warehouse, unequal: Relation, columns: list[Column], key: list[str] | None, rows: int
) -> Iterator[RowChange]:
    names = unequal.shape.names
    order = ordered(names if key is None else [*key, _SURPLUS], unequal.shape, warehouse.dialect)
    fetched = warehouse.fetch(select_all(unequal.table, names).order_by(*order).limit(2 * rows)).rows
    records = (dict(zip(names, values, strict=True)) for values in fetched)
    for _, group in groupby(records, lambda row: [row[name] for name in (names if key is None else key)]):
        sides = {"draft" if row[_SURPLUS] > 0 else "published": row for row in group}
        old, new = sides.get("published"), sides.get("draft")
        changed = [
            each.name for each in columns if old and new and old[each.name] != new[each.name] and not each.hidden
        ]
        most_relevant = sorted(columns, key=lambda each: each.name not in (*(key or ()), *changed))[:_MAX_COLUMNS]
        shown = [each for each in columns if each in most_relevant]
        yield RowChange(
            change="changed" if old and new else "added" if new else "removed",
            published=old and masked(shown, old, _MAX_VALUE_LENGTH),
            draft=new and masked(shown, new, _MAX_VALUE_LENGTH),
            columns=changed,
        )
