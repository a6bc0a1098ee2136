"""Finding the rows that a Silver rejects, and judging whether they are too many."""

from collections.abc import Mapping, Sequence
from decimal import Decimal

from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.tables import Column, Relation, Shape
from duto_medallion.silver.intake import DELETED
from duto_medallion.silver.row_validator import PLACE, VERDICT, Reason, RowValidator, named
from duto_medallion.warehouses.base import Warehouse

_SHAPE = Shape((PLACE, VERDICT))
_LAST = "_duto_last"


def stage_verdicts(sieve: RowValidator, key: Sequence[Column], warehouse: Warehouse) -> Relation:
    """The `PLACE` and `VERDICT` of each rejected row.

    Only keys are grouped, since a window over whole rows would have to hold the table in memory.
    """
    valid = named(VERDICT).is_(exp.null())
    if not key:
        return warehouse.stage(sieve.query(named(PLACE), named(VERDICT)).where(exp.not_(valid), copy=False), _SHAPE)
    shape = Shape((PLACE, VERDICT, *key))
    judged = warehouse.stage(sieve.query(*map(named, shape.columns)), shape)
    names = [each.name for each in key]
    duplicate = sieve.reason(
        tr("duplicate: a later row has the same key ({names})", names=", ".join(names)), fault=False
    )
    repeated = (
        exp.select(*map(named, key), exp.Max(this=named(PLACE)).as_(_LAST, quoted=True))
        .from_(judged.table.copy())
        .where(valid)
        .group_by(*map(named, key))
        .having(exp.Count(this=exp.Star()) > 1)
    )
    same_key = exp.and_(*(named(each, "judged").eq(named(each, "repeated")) for each in key))
    earlier = (
        exp.select(named(PLACE), duplicate.as_(VERDICT.name, quoted=True))
        .from_(exp.alias_(judged.table, "judged", table=True))
        .join(repeated.subquery("repeated"), on=same_key)
        .where(valid, named(PLACE) < named(_LAST))
    )
    invalid = exp.select(named(PLACE), named(VERDICT)).from_(judged.table.copy()).where(exp.not_(valid))
    verdicts = warehouse.stage(invalid.union(earlier, distinct=False), _SHAPE)
    warehouse.discard(judged)
    return verdicts


def tally(verdicts: Relation, reasons: Sequence[Reason], warehouse: Warehouse) -> list[tuple[Reason, int]]:
    """The commonest first."""
    query = exp.select(named(VERDICT), exp.Count(this=exp.Star())).from_(verdicts.table.copy()).group_by(named(VERDICT))
    counts: Mapping[int, int] = dict(warehouse.fetch(query).rows)
    return [(reasons[int(each)], int(counts[each])) for each in sorted(counts, key=lambda each: (-counts[each], each))]


def failure(counts: Sequence[tuple[Reason, int]], read: int, limit: int | str | None) -> str | None:
    """A topic that has deleted all its keys leaves an empty table, which is no failure."""
    faults = [(reason, count) for reason, count in counts if reason.fault]
    undeleted = [(reason, count) for reason, count in counts if reason.text != DELETED]
    faulty = sum(count for _, count in faults)
    if undeleted and sum(count for _, count in counts) == read:
        return f"every row was rejected ({read:,}). {_commonest(undeleted)}"
    if limit is not None and faulty > (Decimal(limit[:-1]) * read / 100 if isinstance(limit, str) else limit):
        return (
            f"{faulty:,} of {read:,} rows were rejected for faults, and max_rejected is {limit}. {_commonest(faults)}"
        )
    return None


def _commonest(counts: Sequence[tuple[Reason, int]]) -> str:
    return "; ".join(tr("{count:,} for {text}", count=count, text=reason.text) for reason, count in counts[:3])
