"""The join step. It notes each value that it repeats, so that a later sum takes it once."""

from collections.abc import Sequence

from msgspec.structs import replace
from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Column, Relation, Repeat, Table
from duto_medallion.model.steps import Join
from duto_medallion.sql.names import find, matching, new_name
from duto_medallion.sql.operators import compare, connect
from duto_medallion.sql.values import Value
from duto_medallion.steps.flow import Flow, columns, rekeyed, renamed, repeated, row_number
from duto_medallion.warehouses.base import Warehouse


def join(flow: Flow, step: Join, table: Table, other: Relation, warehouse: Warehouse) -> None:
    theirs, label = flow.marks.apply(other.shape.columns), tr("the join with {table}", table=table)
    pairs = [(flow.find(ours), find(name or ours, theirs)) for ours, name in step.on.items()]
    sides = [(Value.of(ours, "ours"), Value.of(each, "theirs")) for ours, each in pairs]
    condition = connect(exp.And, [compare(exp.EQ, *side, flow.dialect) for side in sides])
    our_keys, their_keys = (tuple(dict.fromkeys(pair[side].name for pair in pairs)) for side in (0, 1))
    looks_up = _unique(flow, other.table, other.shape.grain, their_keys, warehouse)
    matched_once = _unique(flow, flow.table, flow.grain, our_keys, warehouse)

    taken = _taken(step, table, theirs, their_keys, flow.visible)
    source, their_grain = other.table.copy(), their_keys if looks_up else other.shape.grain
    if their_grain is None and not matched_once:
        their_grain = (flow.internal_name(),)
        source = flow.named(exp.select("*", row_number([]).as_(their_grain[0])).from_(source))
        theirs = (*theirs, Column(their_grain[0], "integer"))
    if flow.grain is None and not looks_up:
        _identify(flow, our_keys if matched_once else None, warehouse)

    needed = {*(their_grain or ()), *(key for _, each in taken if each.repeat for key in each.repeat.key or ())}
    moved = {each.name: ours.name for ours, each in pairs} | {each.name: name for name, each in taken}
    for column in (each for each in theirs if each.name in needed - moved.keys()):
        moved[column.name] = flow.internal_name()
        taken.append((moved[column.name], replace(column, repeat=None)))
    added = [rekeyed(replace(each, name=name), moved) for name, each in taken]
    their_grain = renamed(their_grain, moved)
    if not matched_once:
        added = _repeat(added, Repeat(label, their_grain and tuple(sorted(their_grain))))
    # A key is no less private on one side than on the other.
    private = {
        ours.name: replace(ours, pii=ours.pii or each.pii, hidden=ours.hidden or each.hidden) for ours, each in pairs
    }
    kept, grain = [private.get(each.name, each) for each in flow.columns], flow.grain
    if not looks_up:
        kept = _repeat(kept, Repeat(label, tuple(sorted(grain or ())), fanned=True))
        grain = None if their_grain is None else tuple(dict.fromkeys([*(grain or ()), *their_grain]))
        flow.fanned_by = label
    query = exp.select(
        *columns((each.name for each in kept), "ours"),
        *(exp.column(each.name, "theirs", quoted=True).as_(name, quoted=True) for name, each in taken),
    ).from_(flow.table.as_("ours"))
    flow.advance(query.join(source.as_("theirs"), on=condition.tree, join_type=step.how), [*kept, *added], grain)


def _unique(
    flow: Flow, table: exp.Table, grain: tuple[str, ...] | None, keys: Sequence[str], warehouse: Warehouse
) -> bool:
    """By the grain, or else by the data. A null key matches nothing, so it may repeat."""
    if grain is not None and set(grain) <= set(keys):
        return True
    query = repeated(table, columns(keys)).where(*(each.is_(exp.null()).not_() for each in columns(keys)))
    return not warehouse.fetch(flow.complete(query.limit(1))).rows


def _identify(flow: Flow, unique: tuple[str, ...] | None, warehouse: Warehouse) -> None:
    """Gives the rows a grain. Their own columns are better than a number, since a later mart has them too."""
    if unique and not warehouse.fetch(flow.complete(repeated(flow.table, columns(unique)).limit(1))).rows:
        flow.grain = unique
    else:
        number = Column(flow.internal_name(), "integer")
        flow.advance(flow.select(row_number([]).as_(number.name)), [*flow.columns, number], (number.name,))


def _taken(
    step: Join, table: Table, theirs: Sequence[Column], keys: Sequence[str], ours: Sequence[Column]
) -> list[tuple[str, Column]]:
    """By default all but the keys and Duto's own columns. A name that is in use gets the table's before it."""
    if step.columns is None:
        chosen = [each for each in theirs if each.name not in keys and (each.original or not each.name.startswith("_"))]
        return [
            (new_name(f"{table.name}_{each.name}") if matching(each.name, ours) else each.name, each) for each in chosen
        ]
    taken = [(new_name(name), find(source or name, theirs)) for name, source in step.columns.items()]
    for name, _ in taken:
        if matching(name, ours):
            raise MedallionError(
                tr("both tables have {name}. Take it under another name, like {{other_{name}: {name}}}", name=name)
            )
    return taken


def _repeat(made: Sequence[Column], repeat: Repeat) -> list[Column]:
    """A value that was repeated already keeps its own key."""
    return [
        replace(
            each, repeat=replace(each.repeat, fanned=each.repeat.fanned or repeat.fanned) if each.repeat else repeat
        )
        for each in made
    ]
