"""How two versions of a table differ, worked out in the warehouse."""

from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any, Literal

from pydantic import BaseModel
from sqlglot import exp

from duto_medallion.base.tables import Column, ColumnType, Relation, Shape
from duto_medallion.profiles.masking import masked
from duto_medallion.sql.ordering import ordered
from duto_medallion.warehouses.base import Warehouse, select_all, typed

_SURPLUS = "_duto_surplus"
"""How many more times the draft has a row than the published version has it."""
_NUMBERS = {"integer", "decimal", "float"}
_MOST_COLUMNS = 50
_LONGEST_VALUE = 200


class ColumnChange(BaseModel):
    name: str
    published: ColumnType | None
    """Null where that side has no such column."""
    draft: ColumnType | None


class RowChange(BaseModel):
    change: Literal["added", "removed", "changed"]
    published: dict[str, Any] | None = None
    draft: dict[str, Any] | None = None
    columns: list[str] = []
    """That differ, in a changed row."""


class Differences(BaseModel):
    """Rows are compared by the columns that both sides have."""

    key: list[str] | None = None
    """What pairs the rows. Without one, a changed row is a removed one and an added one."""
    columns: list[ColumnChange] = []
    """Added, removed or retyped."""
    added_rows: int = 0
    removed_rows: int = 0
    changed_rows: int = 0
    changed_columns: dict[str, int] = {}
    """In how many of the changed rows each differs."""
    sample: list[RowChange] = []
    truncated: bool = False
    """More rows differ than the sample holds."""

    def any(self) -> bool:
        return bool(self.columns or self.added_rows or self.removed_rows or self.changed_rows)


def differences(warehouse: Warehouse, published: Relation, draft: Relation, rows: int) -> Differences:
    """A column that is masked on either side is masked on both."""
    old, new = published.shape, draft.shape
    shared = [_common(before, each) for each in new.columns if (before := old.find(each.name))]
    hidden = {each.name for each in (*old.columns, *new.columns) if each.hidden}
    result = Differences(columns=[each for each in _column_changes(old, new) if each.name not in hidden])
    if not shared:
        result.added_rows, result.removed_rows, result.truncated = draft.rows, published.rows, True
        return result
    key = list(new.grain) if old.grain is not None and new.grain is not None and {*old.grain} == {*new.grain} else None
    result.key = None if key is None else [name for name in key if name not in hidden]
    unequal = _unequal(warehouse, published, draft, Shape(tuple(shared)))
    try:
        if unequal.rows:
            _count(result, warehouse, unequal, key, [each.name for each in shared if not each.hidden])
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


def _common(old: Column, new: Column) -> Column:
    """With a type that holds the values of both."""
    types, kind, precision = {old.type, new.type}, new.type, new.precision
    if old.sql_type() != new.sql_type():
        kind, precision = "text" if types - _NUMBERS else "float" if "float" in types else "decimal", 38
    if types == {"date", "timestamp"}:
        kind = "timestamp"
    scale = max(old.scale, new.scale)
    return Column(new.name, kind, scale, precision, pii=old.pii or new.pii, hidden=old.hidden or new.hidden)


def _unequal(warehouse: Warehouse, published: Relation, draft: Relation, shared: Shape) -> Relation:
    """Grouping treats nulls as equal and counts duplicates, in every warehouse."""
    old, new = (
        typed(select_all(side.table, shared.names), shared).select(exp.convert(sign).as_(_SURPLUS))
        for side, sign in ((published, -1), (draft, 1))
    )
    columns, surplus = [exp.column(name) for name in shared.names], exp.Sum(this=exp.column(_SURPLUS))
    both = exp.select(*columns, surplus.as_(_SURPLUS)).from_(old.union(new, distinct=False).subquery("sides"))
    query = both.group_by(*(each.copy() for each in columns)).having(exp.Sum(this=exp.column(_SURPLUS, "sides")).neq(0))
    return warehouse.stage(query, Shape((*shared.columns, Column(_SURPLUS, "integer"))))


def _count(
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
    """Within a pair of rows: two values, or a value and a null."""
    two = exp.Count(this=exp.Distinct(expressions=[exp.column(name)])).eq(2)
    return exp.case().when(exp.or_(two, exp.Count(this=exp.column(name)).eq(1)), "1").else_("0")


def _sample(
    warehouse: Warehouse, unequal: Relation, columns: list[Column], key: list[str] | None, rows: int
) -> Iterator[RowChange]:
    names = unequal.shape.names
    order = ordered(names if key is None else [*key, _SURPLUS], unequal.shape, warehouse.dialect)
    found = warehouse.fetch(select_all(unequal.table, names).order_by(*order).limit(2 * rows)).rows
    records = (dict(zip(names, values, strict=True)) for values in found)
    for _, group in groupby(records, lambda row: [row[name] for name in (names if key is None else key)]):
        sides = {"draft" if row[_SURPLUS] > 0 else "published": row for row in group}
        old, new = sides.get("published"), sides.get("draft")
        changed = [
            each.name for each in columns if old and new and old[each.name] != new[each.name] and not each.hidden
        ]
        telling = sorted(columns, key=lambda each: each.name not in (*(key or ()), *changed))[:_MOST_COLUMNS]
        shown = [each for each in columns if each in telling]
        yield RowChange(
            change="changed" if old and new else "added" if new else "removed",
            published=old and masked(shown, old, _LONGEST_VALUE),
            draft=new and masked(shown, new, _LONGEST_VALUE),
            columns=changed,
        )
