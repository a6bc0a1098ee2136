"""The top step."""

import re

from sqlglot import exp

from duto_medallion.model.steps import Top
from duto_medallion.sql.values import Value
from duto_medallion.steps.flow import Flow, columns, row_number


def top(flow: Flow, step: Top) -> None:
    """Nulls come last. The grain, or else every column, breaks ties, so that the same rows stay everywhere."""
    descending = {}
    for entry in step.by:
        name, direction, *_ = (*re.split(r"\s+(asc|desc)$", entry.strip(), flags=re.IGNORECASE), "desc")
        descending[flow.find(name).name] = direction.lower() == "desc"
    by_name = {each.name: each for each in flow.visible}
    for name in flow.grain if flow.grain and by_name.keys() >= set(flow.grain) else by_name:
        descending.setdefault(name, False)
    order = [
        exp.Ordered(this=Value.of(by_name[name]).sortable(flow.dialect), desc=down or None, nulls_first=False)
        for name, down in descending.items()
    ]
    if step.per is None:
        query = flow.select().order_by(*order).limit(step.n)
    else:
        place = flow.internal_name()
        ranked = flow.select(row_number(columns(flow.find(each).name for each in step.per), order).as_(place))
        query = flow.select().from_(flow.named(ranked)).where(exp.column(place) <= step.n)
    flow.advance(query, flow.columns, flow.grain)
