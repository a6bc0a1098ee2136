"""Prepares a Silver's input: orders its rows, and rejects those that are not records or that a topic has deleted."""

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace
from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.tables import Column, Relation, Shape
from duto_medallion.model.project import Silver
from duto_medallion.silver.row_validator import ROW_ID, Case, RowValidator, column_ref
from duto_medallion.sql.dialects import Dialect
from duto_medallion.sql.marks import TaskMarks
from duto_medallion.sql.names import match_column, valid_column_name
from duto_medallion.sql.text import call, choice, cleaned, trimmed
from duto_medallion.sql.values import Value
from duto_medallion.warehouses.base import Warehouse

DELETED_REASON = tr("deleted: the topic has a delete for its key")

_EXTRA = re.compile(r"_extra_[0-9]+")
_LAST_DELETE = "_duto_last_delete"


def is_added_by_duto(column: Column) -> bool:
    return column.name in ("_ingest_at", "_source", "_row", "_op", "_reason") or _may_hold_any_value(column)


def _may_hold_any_value(column: Column) -> bool:
    """Says whether this is one of Duto's columns that can hold the value of any other column."""
    return column.name in ("_key", "_unparsed") or bool(_EXTRA.fullmatch(column.name))


def stage_with_row_ids(source: exp.Table | exp.Query, shape: Shape, warehouse: Warehouse) -> Relation:
    """Stages an input that is not a Bronze, with `ROW_ID`. Its rows are ordered by `_row`, and then by their values."""
    columns = sorted(shape.columns, key=lambda each: each.name != "_row")
    order = [exp.Ordered(this=Value.of(each).sortable(warehouse.dialect), nulls_first=True) for each in columns]
    row_id = exp.Window(this=exp.RowNumber(), order=exp.Order(expressions=order))
    rows = exp.select(*map(column_ref, shape.columns), row_id.as_(ROW_ID.name, quoted=True))
    rows = rows.from_(source if isinstance(source, exp.Table) else source.subquery("given"))
    return warehouse.stage(rows, Shape((*shape.columns, ROW_ID), shape.grain))


def row_id_of(read: Relation, table: str | None = None) -> exp.Column:
    return column_ref(ROW_ID if read.shape.find(ROW_ID.name) else "_row", table)


def new_validator(read: Relation, task: Silver, dialect: Dialect, marks: TaskMarks) -> RowValidator:
    columns = [each for each in read.shape.columns if each != ROW_ID]
    has_marks = task.pii or task.hidden or any(column.pii or column.hidden for column in columns)
    if has_marks:  # A marked value may also be in a message's key, an unparsed line or an extra field.
        columns = [replace(each, pii=True) if _may_hold_any_value(each) else each for each in columns]
    rows = exp.select(
        *(column_ref(each, "input") for each in columns), row_id_of(read, "input").as_(ROW_ID.name, quoted=True)
    )
    rows = rows.from_(exp.alias_(read.table, "input", table=True), copy=False)
    if _from_topic(read.shape):
        same_key = column_ref("_key", "input").eq(column_ref("_key", "deletes"))
        rows = rows.select(column_ref(_LAST_DELETE)).join(
            _last_deletes(read).subquery("deletes"), on=same_key, join_type="left"
        )
    sources = [typing.source or name for name, typing in task.columns.items()]
    # A source that has had no record yet has no columns, so the declared ones are added as nulls.
    if all(map(is_added_by_duto, columns)):
        for name in dict.fromkeys(
            valid_column_name(each) for each in [*sources, *task.key] if not match_column(each, columns)
        ):
            rows = rows.select(exp.cast(exp.null(), "text").as_(name, quoted=True), copy=False)
            columns.append(Column(name))
    validator = RowValidator(rows, Shape(tuple(columns), read.shape.grain), dialect, marks)
    validator.reject(list(_non_record_cases(validator, sources)))
    return validator


def _last_deletes(read: Relation) -> exp.Select:
    return (
        exp.select(column_ref("_key"), exp.Max(this=row_id_of(read)).as_(_LAST_DELETE, quoted=True))
        .from_(read.table.copy())
        .where(column_ref("_op").eq("delete"), column_ref("_key").neq(""))
        .group_by(column_ref("_key"))
    )


def _non_record_cases(validator: RowValidator, declared: Sequence[str]) -> Iterator[Case]:
    """Yields the cases that reject a row before typing. An extra field that the task has declared is allowed."""

    def empty(columns: Sequence[Column]) -> exp.Expr:
        first, *others = (_is_empty(each, validator.dialect, quick=each is columns[0]) for each in columns)
        return choice(first, _balanced_and(others), exp.false()) if others else first

    shape = Shape(tuple(validator.visible))
    extras = [each for each in shape.columns if _EXTRA.fullmatch(each.name)]
    if _from_topic(shape):
        is_delete = column_ref("_op").eq("delete")
        precedes_a_delete = column_ref(ROW_ID) < column_ref(_LAST_DELETE)
        is_deleted = is_delete.or_(precedes_a_delete)
        yield is_deleted, validator.reason(DELETED_REASON, is_fault=False)
    if unparsed := shape.find("_unparsed"):
        yield (
            exp.not_(empty([unparsed])),
            validator.reason(tr("unparsed: it is not a record. Its text is in _unparsed")),
        )
    if undeclared := [each for each in extras if each.name not in declared]:
        reason = tr("extra fields: it has more than the header. Put quotes around a value that has the delimiter in it")
        yield exp.not_(empty(undeclared)), validator.reason(reason)
    fields = [column for column in shape.columns if not is_added_by_duto(column)]
    if len(fields) > 1:  # In a table of one column, an empty value is a null and not a blank row.
        yield empty(fields + extras), validator.reason(tr("blank: it has no value"), is_fault=False)


def _is_empty(column: Column, dialect: Dialect, *, quick: bool) -> exp.Expr:
    """Tests for a null or a blank.

    The `quick` form is long SQL, so it is for the first column, which decides most rows.
    """
    value: exp.Expr = column_ref(column)
    if column.type == "text":
        value = cleaned(value, dialect) if quick else call("NULLIF", trimmed(value, dialect), "")
    return exp.Is(this=value, expression=exp.null())


def _balanced_and(conditions: list[exp.Expr]) -> exp.Expr:
    """Joins conditions by AND in a balanced tree, since a table may have more columns than SQL may have levels."""
    if (half := len(conditions) // 2) == 0:
        return conditions[0]
    return exp.and_(_balanced_and(conditions[:half]), _balanced_and(conditions[half:]), copy=False)


def _from_topic(shape: Shape) -> bool:
    return all((column := shape.find(name)) and column.type == "text" for name in ("_key", "_op"))
