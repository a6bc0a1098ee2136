"""Compiles the `top` step."""

import re

from sqlglot import exp

from duto_medallion.model.steps import Top
from duto_medallion.sql.values import Value
from duto_medallion.steps.query_builder import QueryBuilder, columns, row_number


def top(builder: QueryBuilder, step: Top) -> None:
    """Keeps the first rows, with nulls last. The grain, or else every column, breaks ties alike in every warehouse."""
    descending = {}
    for entry in step.by:
        name, direction, *_ = (*re.split(r"\s+(asc|desc)$", entry.strip(), flags=re.IGNORECASE), "desc")
        descending[builder.find(name).name] = direction.lower() == "desc"
    by_name = {each.name: each for each in builder.visible}
    for name in builder.grain if builder.grain and by_name.keys() >= set(builder.grain) else by_name:
        descending.setdefault(name, False)
    order = [
        exp.Ordered(
            this=Value.of(by_name[name]).sortable(builder.dialect), desc=is_descending or None, nulls_first=False
        )
        for name, is_descending in descending.items()
    ]
    if step.per is None:
        query = builder.select().order_by(*order).limit(step.n)
    else:
        rank = builder.new_internal_name()
        ranked = builder.select(row_number(columns(builder.find(each).name for each in step.per), order).as_(rank))
        query = builder.select().from_(builder.add_cte(ranked)).where(exp.column(rank) <= step.n)
    builder.add_step(query, builder.columns, builder.grain)
