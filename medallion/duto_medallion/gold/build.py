"""Building a Gold."""

from dataclasses import replace

from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Relation, Shape
from duto_medallion.graph.task_graph import TaskGraph
from duto_medallion.model.project import Gold
from duto_medallion.sql.names import Marks, find
from duto_medallion.state.context import Context
from duto_medallion.steps import rowwise
from duto_medallion.steps.flow import Flow, columns, repeated
from duto_medallion.steps.grouping import group_by
from duto_medallion.steps.inputs import task_input
from duto_medallion.steps.joins import join
from duto_medallion.steps.ranking import top
from duto_medallion.warehouses.base import Warehouse


def build_mart(task: Gold, gate: TaskGraph, context: Context) -> Relation:
    """Staged, and not committed."""
    marks = Marks(task.pii, task.hidden)
    query, shape = compile_mart(task, gate, context, marks)
    with marks.explaining("key"):
        key = tuple(dict.fromkeys(find(name, shape.columns).name for name in task.key))
    with marks.explaining(), marks.without_values():
        mart = context.warehouse.stage(query, shape)
    if not key:
        return mart
    if shape.grain is None or not set(shape.grain) <= set(key):
        with marks.explaining("key"):
            _check_unique(mart, key, context.warehouse)
    return replace(mart, shape=Shape(shape.columns, key))


def compile_mart(task: Gold, gate: TaskGraph, context: Context, marks: Marks) -> tuple[exp.Select, Shape]:
    """Where the grains do not tell whether a join repeats rows, it asks the warehouse."""
    warehouse = context.warehouse
    flow = Flow(*task_input(task, gate, context, marks), warehouse.dialect, marks)
    for number, step in enumerate(task.steps, 1):
        with marks.explaining(tr("step {number} ({kind})", number=number, kind=step.kind)):
            if step.join:
                table = gate.table(step.join.table)
                join(flow, step.join, table, context.relation(table), warehouse)
            elif step.group_by:
                group_by(flow, step.group_by, warehouse)
            elif step.top:
                top(flow, step.top)
            else:
                rowwise.advance(flow, step, windows=True)
    marks.check_all_found()
    return flow.result()


def _check_unique(mart: Relation, key: tuple[str, ...], warehouse: Warehouse) -> None:
    twins = repeated(mart.table, columns(key)).subquery("twins")
    if count := warehouse.value(exp.select(exp.Count(this=exp.Star())).from_(twins)):
        warehouse.discard(mart)
        joins = {each.repeat.join for each in mart.shape.columns if each.repeat and each.name in key}
        raise MedallionError(
            f"({', '.join(key)}) is not unique: {count:,} of its values are on several rows"
            f"{''.join(f', after {each}' for each in sorted(joins))}. Add a column to `key`, or group by it"
        )
