"""How a source's columns differ from its accepted baseline, and which marts that puts in doubt."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, cast

from pydantic import BaseModel
from sqlglot import exp

from duto_medallion.base.catalog import Catalog
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import ColumnType, Relation, Table
from duto_medallion.profiles.inference import Texts, infer, share
from duto_medallion.profiles.masking import Masks
from duto_medallion.warehouses.base import Warehouse

Severity = Literal["ok", "info", "atencao", "quebra"]

UNKNOWN = "unknown"
"""The type of a column that has only ever been blank."""

_EDGE_ROWS = 250
_LONGEST = 60
_NARROWER = {("decimal", "integer"), ("timestamp", "date")}


class ColumnDrift(BaseModel):
    column: str | None
    """Null for a hidden column."""
    change: Literal["added", "removed", "retyped"]
    severity: Literal["info", "atencao"]
    before: str | None = None
    after: str | None = None


class Drift(BaseModel):
    severity: Severity = "ok"
    changes: list[ColumnDrift] = []
    """Of a Bronze."""
    causes: list[str] = []
    """Of a mart that is `quebra`: the tables in `atencao` that it is built from."""


def observe(
    warehouse: Warehouse, new: Relation, present: list[str], before: dict[str, str] | None
) -> dict[str, str] | None:
    """The type that each column looks like in the first and last rows of a load."""
    names = [name for name in present if (column := new.shape.find(name)) and column.original is not None]
    if not new.rows or not names or not (rows := warehouse.fetch(_edges(warehouse, new, names)).rows):
        return before
    columns = (Counter(filter(None, ((value or "").strip() for value in values))) for values in zip(*rows, strict=True))
    return {name: _type(texts, (before or {}).get(name, UNKNOWN)) for name, texts in zip(names, columns, strict=True)}


def next_baseline(baseline: dict[str, str] | None, observed: dict[str, str] | None) -> dict[str, str] | None:
    """The first observation is the baseline, and a column that was blank in it takes the first type that it shows."""
    if not baseline or not observed:
        return baseline or observed
    return {name: observed.get(name, kind) if kind == UNKNOWN else kind for name, kind in baseline.items()}


def changes(baseline: dict[str, str] | None, observed: dict[str, str] | None) -> list[ColumnDrift]:
    return list(_changes(baseline, observed)) if baseline and observed else []


def drift(catalog: Catalog, table: Table, masks: Masks | None = None) -> Drift:
    entry, masks = catalog.tables[str(table)], masks or Masks(catalog)
    if table.layer == "gold":
        causes = sorted(name for name in _upstream(catalog, str(table)) if needs_attention(catalog, name))
        return Drift(severity="quebra" if causes else "ok", causes=causes)
    found, shape = changes(entry.baseline, entry.observed), masks.shape(table)
    for each in found:
        column = shape.find(name := each.column or "")
        if masks.hides(table, name):
            each.column = None
        if each.column is None or (column and column.pii):
            each.before = each.after = None
    return Drift(
        severity="atencao" if needs_attention(catalog, str(table)) else "info" if found else "ok", changes=found
    )


def accept_baseline(warehouse: Warehouse, project: str, table: Table | None = None) -> list[str]:
    """Of one Bronze, or of all the project's. Gives those whose baseline has changed. It never waits for a run."""
    accepted: list[str] = []

    def edit(catalog: Catalog) -> None:
        own = {name: each for name, each in catalog.tables.items() if each.project == project}
        bronzes = [name for name in own if name.startswith("bronze:")]
        if table and str(table) not in bronzes:
            raise MedallionError(f"{table} has no baseline. Choose a loaded Bronze: {', '.join(bronzes) or 'none yet'}")
        chosen = [str(table)] if table else bronzes
        accepted[:] = [name for name in chosen if changes(own[name].baseline, own[name].observed)]
        for name in accepted:
            own[name].baseline = own[name].observed

    warehouse.commit({}, edit)
    return accepted


def _edges(warehouse: Warehouse, new: Relation, names: list[str]) -> exp.Query:
    """A range of `_row` lets Parquet skip all the rest. A topic's deletes say nothing of its columns."""
    row = exp.column("_row")
    rows = exp.Select().from_(new.table.copy())
    if new.shape.find("_op"):
        rows = rows.where(exp.func("coalesce", exp.column("_op"), exp.Literal.string("")).neq("delete"))
    starts = rows.select(*(exp.Left(this=exp.column(name), expression=exp.convert(_LONGEST)) for name in names))
    if new.rows <= 2 * _EDGE_ROWS:
        return starts
    first, last = warehouse.fetch(rows.select(exp.Min(this=row.copy()), exp.Max(this=row.copy()))).rows[0]
    if first is None:
        return starts
    return starts.where(row < first + _EDGE_ROWS).union(starts.where(row > last - _EDGE_ROWS), distinct=False)


def _type(texts: Texts, before: str) -> str:
    """A column keeps its type while most values fit it, and stays text until all fit another."""
    if not texts or (before not in ("text", UNKNOWN) and share(texts, cast(ColumnType, before)) > 0.5):
        return before
    kind = infer(texts)
    return "text" if before == "text" and kind != "text" and share(texts, kind) < 1 else kind


def _changes(baseline: dict[str, str], observed: dict[str, str]) -> Iterator[ColumnDrift]:
    for name, before in baseline.items():
        if (after := observed.get(name)) is None:
            yield ColumnDrift(column=name, change="removed", severity="atencao", before=before)
        elif before != after and UNKNOWN not in (before, after) and (before, after) not in _NARROWER:
            yield ColumnDrift(column=name, change="retyped", severity="atencao", before=before, after=after)
    for name, after in observed.items():
        if name not in baseline:
            yield ColumnDrift(column=name, change="added", severity="info", after=after)


def needs_attention(catalog: Catalog, table: str) -> bool:
    entry = catalog.tables[table]
    return any(each.severity == "atencao" for each in changes(entry.baseline, entry.observed))


def _upstream(catalog: Catalog, table: str) -> set[str]:
    found: set[str] = set()
    due = [table]
    while due:
        new = {name for name in catalog.tables[due.pop()].reads if name in catalog.tables} - found
        found |= new
        due += new
    return found
