"""A Silver's input: its rows in order, less those that are no record or that a topic has deleted."""

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace
from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.tables import Column, Relation, Shape
from duto_medallion.model.project import Silver
from duto_medallion.silver.row_validator import PLACE, Case, RowValidator, named
from duto_medallion.sql.dialects import Dialect
from duto_medallion.sql.names import Marks, matching, new_name
from duto_medallion.sql.text import call, choice, cleaned, trimmed
from duto_medallion.sql.values import Value
from duto_medallion.warehouses.base import Warehouse

DELETED = tr("deleted: the topic has a delete for its key")

_EXTRA = re.compile(r"_extra_[0-9]+")
_LAST_DELETE = "_duto_last_delete"


def is_own(column: Column) -> bool:
    return column.name in ("_ingest_at", "_source", "_row", "_op", "_reason") or _is_loose(column)


def _is_loose(column: Column) -> bool:
    """Whether it is one of Duto's columns that can hold any other's value."""
    return column.name in ("_key", "_unparsed") or bool(_EXTRA.fullmatch(column.name))


def numbered(given: exp.Table | exp.Query, shape: Shape, warehouse: Warehouse) -> Relation:
    """Rows that are not a Bronze's, staged with `PLACE`. Their order is that of `_row`, and then of their values."""
    columns = sorted(shape.columns, key=lambda each: each.name != "_row")
    order = [exp.Ordered(this=Value.of(each).sortable(warehouse.dialect), nulls_first=True) for each in columns]
    place = exp.Window(this=exp.RowNumber(), order=exp.Order(expressions=order))
    rows = exp.select(*map(named, shape.columns), place.as_(PLACE.name, quoted=True))
    rows = rows.from_(given if isinstance(given, exp.Table) else given.subquery("given"))
    return warehouse.stage(rows, Shape((*shape.columns, PLACE), shape.grain))


def place_in(read: Relation, table: str | None = None) -> exp.Column:
    return named(PLACE if read.shape.find(PLACE.name) else "_row", table)


def begin(read: Relation, task: Silver, dialect: Dialect, marks: Marks) -> RowValidator:
    columns = [each for each in read.shape.columns if each != PLACE]
    if task.pii or task.hidden or any(each.pii or each.hidden for each in columns):
        columns = [replace(each, pii=True) if _is_loose(each) else each for each in columns]
    rows = exp.select(*(named(each, "input") for each in columns), place_in(read, "input").as_(PLACE.name, quoted=True))
    rows = rows.from_(exp.alias_(read.table, "input", table=True), copy=False)
    if _from_topic(read.shape):
        same_key = named("_key", "input").eq(named("_key", "deletes"))
        rows = rows.select(named(_LAST_DELETE)).join(_deletes(read).subquery("deletes"), on=same_key, join_type="left")
    sources = [typing.source or name for name, typing in task.columns.items()]
    if all(map(is_own, columns)):  # A source that has had no record yet has no columns to miss.
        for name in dict.fromkeys(new_name(each) for each in [*sources, *task.key] if not matching(each, columns)):
            rows = rows.select(exp.cast(exp.null(), "text").as_(name, quoted=True), copy=False)
            columns.append(Column(name))
    sieve = RowValidator(rows, Shape(tuple(columns), read.shape.grain), dialect, marks)
    sieve.reject(list(_misfits(sieve, sources)))
    return sieve


def _deletes(read: Relation) -> exp.Select:
    return (
        exp.select(named("_key"), exp.Max(this=place_in(read)).as_(_LAST_DELETE, quoted=True))
        .from_(read.table.copy())
        .where(named("_op").eq("delete"), named("_key").neq(""))
        .group_by(named("_key"))
    )


def _misfits(sieve: RowValidator, declared: Sequence[str]) -> Iterator[Case]:
    """An extra field that the task has declared is no fault."""

    def empty(columns: Sequence[Column]) -> exp.Expr:
        first, *others = (_no_value(each, sieve.dialect, quick=each is columns[0]) for each in columns)
        return choice(first, _all(others), exp.false()) if others else first

    shape = Shape(tuple(sieve.visible))
    extras = [each for each in shape.columns if _EXTRA.fullmatch(each.name)]
    if _from_topic(shape):
        gone = named("_op").eq("delete").or_(named(PLACE) < named(_LAST_DELETE))
        yield gone, sieve.reason(DELETED, fault=False)
    if unparsed := shape.find("_unparsed"):
        yield exp.not_(empty([unparsed])), sieve.reason(tr("unparsed: it is not a record. Its text is in _unparsed"))
    if stray := [each for each in extras if each.name not in declared]:
        fix = tr("Put quotes around a value that has the delimiter in it")
        yield exp.not_(empty(stray)), sieve.reason(tr("extra fields: it has more than the header. {fix}", fix=fix))
    if len(fields := [each for each in shape.columns if not is_own(each)]) > 1:  # Alone, an empty value is a null.
        yield empty(fields + extras), sieve.reason(tr("blank: it has no value"), fault=False)


def _no_value(column: Column, dialect: Dialect, *, quick: bool) -> exp.Expr:
    """The quick form is long, and most rows are asked only about their first column."""
    value: exp.Expr = named(column)
    if column.type == "text":
        value = cleaned(value, dialect) if quick else call("NULLIF", trimmed(value, dialect), "")
    return exp.Is(this=value, expression=exp.null())


def _all(conditions: list[exp.Expr]) -> exp.Expr:
    """A balanced tree, since a table may have more columns than an expression may have levels."""
    if (half := len(conditions) // 2) == 0:
        return conditions[0]
    return exp.and_(_all(conditions[:half]), _all(conditions[half:]), copy=False)


def _from_topic(shape: Shape) -> bool:
    return all((column := shape.find(name)) and column.type == "text" for name in ("_key", "_op"))
