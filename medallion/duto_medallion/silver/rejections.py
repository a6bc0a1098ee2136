"""Finds the rows that a Silver rejects, including duplicates, and decides whether there are too many."""

from collections.abc import Mapping, Sequence
from decimal import Decimal

from sqlglot import exp

from duto_i18n import join, tr
from duto_medallion.base.tables import Column, Relation, Shape
from duto_medallion.silver.inputs import DELETED_REASON
from duto_medallion.silver.row_validator import REASON_INDEX, ROW_ID, Reason, RowValidator, column_ref
from duto_medallion.warehouses.base import Warehouse

_SHAPE = Shape((ROW_ID, REASON_INDEX))
_LAST = "_duto_last"


def stage_rejections(validator: RowValidator, key: Sequence[Column], warehouse: Warehouse) -> Relation:
    """Stages the `ROW_ID` and `REASON_INDEX` of each rejected row. Of the valid rows with one key, the last is kept.

    Only keys are grouped, since a window over whole rows would have to hold the table in memory.
    """
    valid = column_ref(REASON_INDEX).is_(exp.null())
    if not key:
        return warehouse.stage(
            validator.query(column_ref(ROW_ID), column_ref(REASON_INDEX)).where(exp.not_(valid), copy=False), _SHAPE
        )
    shape = Shape((ROW_ID, REASON_INDEX, *key))
    checked = warehouse.stage(validator.query(*map(column_ref, shape.columns)), shape)
    names = [each.name for each in key]
    duplicate = validator.reason(
        tr("duplicate: a later row has the same key ({key})", key=", ".join(names)), is_fault=False
    )
    repeated_keys = (
        exp.select(*map(column_ref, key), exp.Max(this=column_ref(ROW_ID)).as_(_LAST, quoted=True))
        .from_(checked.table.copy())
        .where(valid)
        .group_by(*map(column_ref, key))
        .having(exp.Count(this=exp.Star()) > 1)
    )
    same_key = exp.and_(*(column_ref(each, "judged").eq(column_ref(each, "repeated")) for each in key))
    superseded = (
        exp.select(column_ref(ROW_ID), duplicate.as_(REASON_INDEX.name, quoted=True))
        .from_(exp.alias_(checked.table, "judged", table=True))
        .join(repeated_keys.subquery("repeated"), on=same_key)
        .where(valid, column_ref(ROW_ID) < column_ref(_LAST))
    )
    invalid = (
        exp.select(column_ref(ROW_ID), column_ref(REASON_INDEX)).from_(checked.table.copy()).where(exp.not_(valid))
    )
    rejections = warehouse.stage(invalid.union(superseded, distinct=False), _SHAPE)
    warehouse.discard(checked)
    return rejections


def count_reasons(rejections: Relation, reasons: Sequence[Reason], warehouse: Warehouse) -> list[tuple[Reason, int]]:
    """Counts the rows for each reason, the commonest first."""
    query = (
        exp.select(column_ref(REASON_INDEX), exp.Count(this=exp.Star()))
        .from_(rejections.table.copy())
        .group_by(column_ref(REASON_INDEX))
    )
    counts: Mapping[int, int] = dict(warehouse.fetch(query).rows)
    return [(reasons[int(each)], int(counts[each])) for each in sorted(counts, key=lambda each: (-counts[each], each))]


def failure_reason(counts: Sequence[tuple[Reason, int]], read: int, limit: int | str | None) -> str | None:
    """Says why the task fails, or returns None if the rejected rows are acceptable."""
    undeleted = [(reason, count) for reason, count in counts if reason.text != DELETED_REASON]
    all_rejected = sum(count for _, count in counts) == read
    # A topic that has deleted all its keys leaves an empty table, which is not a failure.
    if all_rejected and undeleted:
        return tr("every row was rejected ({count:,}). {reasons}", count=read, reasons=_describe_commonest(undeleted))
    if limit is None:
        return None
    faults = [(reason, count) for reason, count in counts if reason.is_fault]
    fault_rows = sum(count for _, count in faults)
    allowed_rows = Decimal(limit[:-1]) * read / 100 if isinstance(limit, str) else limit
    if fault_rows > allowed_rows:
        return tr(
            "{count:,} of {total:,} rows were rejected for faults, and max_rejected is {limit}. {reasons}",
            count=fault_rows,
            total=read,
            limit=limit,
            reasons=_describe_commonest(faults),
        )
    return None


def _describe_commonest(counts: Sequence[tuple[Reason, int]]) -> str:
    return join("; ", (tr("{count:,} for {reason}", count=count, reason=reason.text) for reason, count in counts[:3]))
