"""Detects how a source's columns differ from its accepted baseline, and which marts that affects."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, cast

from pydantic import BaseModel
from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.catalog import Catalog
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import ColumnType, Relation, Table
from duto_medallion.profiles.inference import ValueCounts, infer_type, share_of_type
from duto_medallion.profiles.masking import Masks
from duto_medallion.warehouses.base import Warehouse

Severity = Literal["ok", "info", "atencao", "quebra"]
"""`atencao` (attention) is for a Bronze that lost or retyped a column, and `quebra` (break) for the marts built on it.
"""

UNKNOWN = "unknown"
"""The type of a column that has only ever been blank."""

_SAMPLE_ROWS_PER_END = 250
_MAX_VALUE_LENGTH = 60
_HARMLESS_RETYPES = {("decimal", "integer"), ("timestamp", "date")}
"""Changes to a narrower type, whose values still fit the baseline's type."""


class ColumnDrift(BaseModel):
    column: str | None
    """The column's name, or null for a hidden column."""
    change: Literal["added", "removed", "retyped"]
    severity: Literal["info", "atencao"]
    before: str | None = None
    after: str | None = None


class Drift(BaseModel):
    """Says how a Bronze differs from its baseline, or which such Bronze tables a mart is built from."""

    severity: Severity = "ok"
    changes: list[ColumnDrift] = []
    """For a Bronze, the columns that differ from its baseline."""
    causes: list[str] = []
    """For a mart in `quebra`, the upstream tables that are in `atencao`."""


def observe_types(
    warehouse: Warehouse, new: Relation, present: list[str], before: dict[str, str] | None
) -> dict[str, str] | None:
    """Infers each column's type from the first and last rows of a load. A load with no such rows returns `before`."""
    names = [name for name in present if (column := new.shape.find(name)) and column.original is not None]
    if not new.rows or not names:
        return before
    rows = warehouse.fetch(_sample_query(warehouse, new, names)).rows
    if not rows:
        return before
    observed = {}
    for name, values in zip(names, zip(*rows, strict=True), strict=True):
        texts = Counter(filter(None, ((value or "").strip() for value in values)))
        observed[name] = _observed_type(texts, (before or {}).get(name, UNKNOWN))
    return observed


def next_baseline(baseline: dict[str, str] | None, observed: dict[str, str] | None) -> dict[str, str] | None:
    """Returns the baseline after a load. It is the first observation, and a blank column takes its first known type."""
    if not baseline or not observed:
        return baseline or observed
    return {name: observed.get(name, kind) if kind == UNKNOWN else kind for name, kind in baseline.items()}


def changes(baseline: dict[str, str] | None, observed: dict[str, str] | None) -> list[ColumnDrift]:
    return list(_iter_changes(baseline, observed)) if baseline and observed else []


def drift(catalog: Catalog, table: Table, masks: Masks | None = None) -> Drift:
    """Returns a table's drift, without the names of hidden columns or the types of masked ones."""
    entry, masks = catalog.tables[str(table)], masks or Masks(catalog)
    if table.layer == "gold":
        causes = sorted(name for name in _upstream(catalog, str(table)) if needs_attention(catalog, name))
        return Drift(severity="quebra" if causes else "ok", causes=causes)
    column_changes = changes(entry.baseline, entry.observed)
    shape = masks.shape(table)
    for change in column_changes:
        name = change.column or ""
        column = shape.find(name)
        if masks.hides(table, name):
            change.column = None
        is_hidden = change.column is None
        is_pii = column is not None and column.pii
        if is_hidden or is_pii:
            change.before = change.after = None
    if needs_attention(catalog, str(table)):
        return Drift(severity="atencao", changes=column_changes)
    return Drift(severity="info" if column_changes else "ok", changes=column_changes)


def accept_baseline(warehouse: Warehouse, project: str, table: Table | None = None) -> list[str]:
    """Accepts the current columns of one Bronze, or of all the project's, as the baseline.

    It returns the tables whose baseline changed, and never waits for a run.
    """
    accepted: list[str] = []

    def edit(catalog: Catalog) -> None:
        entries = {name: each for name, each in catalog.tables.items() if each.project == project}
        bronzes = [name for name in entries if name.startswith("bronze:")]
        if table and str(table) not in bronzes:
            if not bronzes:
                raise MedallionError(tr("{table} has no baseline. Choose a loaded Bronze: none yet", table=table))
            raise MedallionError(
                tr("{table} has no baseline. Choose a loaded Bronze: {tables}", table=table, tables=", ".join(bronzes))
            )
        chosen = [str(table)] if table else bronzes
        accepted[:] = [name for name in chosen if changes(entries[name].baseline, entries[name].observed)]
        for name in accepted:
            entries[name].baseline = entries[name].observed

    warehouse.commit({}, edit)
    return accepted


def _sample_query(warehouse: Warehouse, new: Relation, names: list[str]) -> exp.Query:
    """Selects a load's first and last rows.

    A range of `_row` lets Parquet skip the rest. A topic's deletes are left out, since they have no values.
    """
    row = exp.column("_row")
    rows = exp.Select().from_(new.table.copy())
    if new.shape.find("_op"):
        rows = rows.where(exp.func("coalesce", exp.column("_op"), exp.Literal.string("")).neq("delete"))
    prefixes = rows.select(
        *(exp.Left(this=exp.column(name), expression=exp.convert(_MAX_VALUE_LENGTH)) for name in names)
    )
    if new.rows <= 2 * _SAMPLE_ROWS_PER_END:
        return prefixes
    first, last = warehouse.fetch(rows.select(exp.Min(this=row.copy()), exp.Max(this=row.copy()))).rows[0]
    if first is None:
        return prefixes
    return prefixes.where(row < first + _SAMPLE_ROWS_PER_END).union(
        prefixes.where(row > last - _SAMPLE_ROWS_PER_END), distinct=False
    )


def _observed_type(texts: ValueCounts, before: str) -> str:
    """Returns a column's type. It keeps its type while most values fit it, and stays text until all fit another."""
    if not texts:
        return before
    had_a_type = before not in ("text", UNKNOWN)
    if had_a_type and share_of_type(texts, cast(ColumnType, before)) > 0.5:
        return before
    kind = infer_type(texts)
    stays_text = before == "text" and kind != "text" and share_of_type(texts, kind) < 1
    return "text" if stays_text else kind


def _iter_changes(baseline: dict[str, str], observed: dict[str, str]) -> Iterator[ColumnDrift]:
    for name, before in baseline.items():
        if (after := observed.get(name)) is None:
            yield ColumnDrift(column=name, change="removed", severity="atencao", before=before)
        elif before != after:
            is_known = UNKNOWN not in (before, after)
            if is_known and (before, after) not in _HARMLESS_RETYPES:
                yield ColumnDrift(column=name, change="retyped", severity="atencao", before=before, after=after)
    for name, after in observed.items():
        if name not in baseline:
            yield ColumnDrift(column=name, change="added", severity="info", after=after)


def needs_attention(catalog: Catalog, table: str) -> bool:
    """Says whether a column of the table's baseline has been removed or retyped."""
    entry = catalog.tables[table]
    return any(each.severity == "atencao" for each in changes(entry.baseline, entry.observed))


def _upstream(catalog: Catalog, table: str) -> set[str]:
    """Returns every table that this one is built from, directly or not."""
    upstream: set[str] = set()
    pending = [table]
    while pending:
        new = {name for name in catalog.tables[pending.pop()].reads if name in catalog.tables} - upstream
        upstream |= new
        pending += new
    return upstream
