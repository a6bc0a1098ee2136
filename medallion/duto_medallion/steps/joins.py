"""Compiles the `join` step. It records each value that the join repeats, so that a later sum takes it once."""

from collections.abc import Sequence

from msgspec.structs import replace
from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Column, Relation, Repeat, Table
from duto_medallion.model.steps import Join
from duto_medallion.sql.names import find, match_column, valid_column_name
from duto_medallion.sql.operators import compare, connect
from duto_medallion.sql.values import Value
from duto_medallion.steps.query_builder import (
    QueryBuilder,
    columns,
    duplicate_keys_query,
    rename_all,
    row_number,
    with_renamed_repeat_key,
)
from duto_medallion.warehouses.base import Warehouse


def apply_join(builder: QueryBuilder, step: Join, table: Table, other: Relation, warehouse: Warehouse) -> None:
    theirs = builder.marks.apply(other.shape.columns)
    label = tr("the join with {table}", table=table)
    pairs = [(builder.find(ours), find(name or ours, theirs)) for ours, name in step.on.items()]
    sides = [(Value.of(ours, "ours"), Value.of(their_column, "theirs")) for ours, their_column in pairs]
    condition = connect(exp.And, [compare(exp.EQ, *side, builder.dialect) for side in sides])
    our_keys, their_keys = (tuple(dict.fromkeys(pair[side].name for pair in pairs)) for side in (0, 1))
    # If their keys are unique, the join is a lookup, and otherwise it multiplies our rows.
    their_keys_are_unique = _are_unique(builder, other.table, other.shape.grain, their_keys, warehouse)
    # If our keys are not unique, the join puts one of their rows on several of ours.
    our_keys_are_unique = _are_unique(builder, builder.table, builder.grain, our_keys, warehouse)

    taken = _columns_to_take(step, table, theirs, their_keys, builder.visible)
    # A side whose rows are repeated needs a grain, by which a later aggregate can take each row once.
    source, their_grain = other.table.copy(), their_keys if their_keys_are_unique else other.shape.grain
    if their_grain is None and not our_keys_are_unique:
        their_grain = (builder.new_internal_name(),)
        source = builder.add_cte(exp.select("*", row_number([]).as_(their_grain[0])).from_(source))
        theirs = (*theirs, Column(their_grain[0], "integer"))
    if builder.grain is None and not their_keys_are_unique:
        _assign_grain(builder, our_keys if our_keys_are_unique else None, warehouse)

    # The columns that identify their rows are kept, under internal names if the step does not take them.
    needed = {*(their_grain or ()), *(key for _, each in taken if each.repeat for key in each.repeat.key or ())}
    new_names = {each.name: ours.name for ours, each in pairs} | {each.name: name for name, each in taken}
    for column in (each for each in theirs if each.name in needed - new_names.keys()):
        new_names[column.name] = builder.new_internal_name()
        taken.append((new_names[column.name], replace(column, repeat=None)))
    added = [with_renamed_repeat_key(replace(each, name=name), new_names) for name, each in taken]
    their_grain = rename_all(their_grain, new_names)
    if not our_keys_are_unique:
        added = _mark_repeated(added, Repeat(label, their_grain and tuple(sorted(their_grain))))
    # Equal keys reveal each other, so our key column takes the marks of theirs.
    marked_keys = {
        ours.name: replace(ours, pii=ours.pii or each.pii, hidden=ours.hidden or each.hidden) for ours, each in pairs
    }
    kept, grain = [marked_keys.get(each.name, each) for each in builder.columns], builder.grain
    if not their_keys_are_unique:
        kept = _mark_repeated(kept, Repeat(label, tuple(sorted(grain or ())), fanned=True))
        grain = None if their_grain is None else tuple(dict.fromkeys([*(grain or ()), *their_grain]))
        builder.fan_out_join = label
    query = exp.select(
        *columns((each.name for each in kept), "ours"),
        *(exp.column(each.name, "theirs", quoted=True).as_(name, quoted=True) for name, each in taken),
    ).from_(builder.table.as_("ours"))
    builder.add_step(query.join(source.as_("theirs"), on=condition.tree, join_type=step.how), [*kept, *added], grain)


def _are_unique(
    builder: QueryBuilder, table: exp.Table, grain: tuple[str, ...] | None, keys: Sequence[str], warehouse: Warehouse
) -> bool:
    """Says whether the keys are unique, by the grain or else by the data. A null matches nothing, so it may repeat."""
    if grain is not None and set(grain) <= set(keys):
        return True
    query = duplicate_keys_query(table, columns(keys)).where(*(each.is_(exp.null()).not_() for each in columns(keys)))
    return not warehouse.fetch(builder.with_ctes(query.limit(1))).rows


def _assign_grain(builder: QueryBuilder, unique: tuple[str, ...] | None, warehouse: Warehouse) -> None:
    """Gives the rows a grain. Their own columns are better than a row number, since a later mart has them too."""
    if (
        unique
        and not warehouse.fetch(builder.with_ctes(duplicate_keys_query(builder.table, columns(unique)).limit(1))).rows
    ):
        builder.grain = unique
    else:
        number = Column(builder.new_internal_name(), "integer")
        builder.add_step(builder.select(row_number([]).as_(number.name)), [*builder.columns, number], (number.name,))


def _columns_to_take(
    step: Join, table: Table, theirs: Sequence[Column], keys: Sequence[str], ours: Sequence[Column]
) -> list[tuple[str, Column]]:
    """Returns the other table's columns to add, each with its name in the result.

    The default is all but the keys and Duto's own columns. A name that is in use gets the table's name as a prefix.
    """
    if step.columns is None:
        chosen = [each for each in theirs if each.name not in keys and (each.original or not each.name.startswith("_"))]
        return [
            (valid_column_name(f"{table.name}_{each.name}") if match_column(each.name, ours) else each.name, each)
            for each in chosen
        ]
    taken = [(valid_column_name(name), find(source or name, theirs)) for name, source in step.columns.items()]
    for name, _ in taken:
        if match_column(name, ours):
            raise MedallionError(
                tr("both tables have {name}. Take it under another name, like {{other_{name}: {name}}}", name=name)
            )
    return taken


def _mark_repeated(new_columns: Sequence[Column], repeat: Repeat) -> list[Column]:
    """Marks the columns as repeated. A column that was already repeated keeps its own key."""
    marked = []
    for column in new_columns:
        earlier = column.repeat
        combined = replace(earlier, fanned=earlier.fanned or repeat.fanned) if earlier else repeat
        marked.append(replace(column, repeat=combined))
    return marked
