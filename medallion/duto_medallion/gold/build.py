"""Compiles and stages a mart, and checks its key."""

from dataclasses import replace

from sqlglot import exp

from duto_i18n import join, tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Relation, Shape
from duto_medallion.graph.task_graph import TaskGraph
from duto_medallion.model.project import Gold
from duto_medallion.sql.marks import TaskMarks
from duto_medallion.sql.names import find
from duto_medallion.state.context import Context
from duto_medallion.steps import rowwise
from duto_medallion.steps.grouping import group_by
from duto_medallion.steps.inputs import compile_input
from duto_medallion.steps.joins import apply_join
from duto_medallion.steps.query_builder import QueryBuilder, columns, duplicate_keys_query
from duto_medallion.steps.ranking import top
from duto_medallion.warehouses.base import Warehouse


def build_mart(task: Gold, graph: TaskGraph, context: Context) -> Relation:
    """Stages a mart, without committing it."""
    marks = TaskMarks(task.pii, task.hidden)
    query, shape = compile_mart(task, graph, context, marks)
    with marks.error_context("key"):
        key = tuple(dict.fromkeys(find(name, shape.columns).name for name in task.key))
    with marks.error_context(), marks.masking_error_values():
        mart = context.warehouse.stage(query, shape)
    if not key:
        return mart
    grain_guarantees_key = shape.grain is not None and set(shape.grain) <= set(key)
    if not grain_guarantees_key:
        with marks.error_context("key"):
            _check_unique(mart, key, context.warehouse)
    return replace(mart, shape=Shape(shape.columns, key))


def compile_mart(task: Gold, graph: TaskGraph, context: Context, marks: TaskMarks) -> tuple[exp.Select, Shape]:
    """Compiles a mart's query. Where the grains do not tell whether a join repeats rows, it queries the warehouse."""
    warehouse = context.warehouse
    builder = QueryBuilder(*compile_input(task, graph, context, marks), warehouse.dialect, marks)
    for number, step in enumerate(task.steps, 1):
        with marks.error_context(tr("step {number} ({kind})", number=number, kind=step.kind)):
            if step.join:
                table = graph.table(step.join.table)
                apply_join(builder, step.join, table, context.relation(table), warehouse)
            elif step.group_by:
                group_by(builder, step.group_by, warehouse)
            elif step.top:
                top(builder, step.top)
            else:
                rowwise.apply_row_step(builder, step, windows=True)
    marks.check_all_found()
    return builder.result()


def _check_unique(mart: Relation, key: tuple[str, ...], warehouse: Warehouse) -> None:
    duplicates = duplicate_keys_query(mart.table, columns(key)).subquery("twins")
    if count := warehouse.value(exp.select(exp.Count(this=exp.Star())).from_(duplicates)):
        warehouse.discard(mart)
        joins = {each.repeat.join for each in mart.shape.columns if each.repeat and each.name in key}
        clauses = [
            tr("({key}) is not unique: {count:,} of its values are on several rows", key=", ".join(key), count=count)
        ]
        clauses += [tr("after {join}", join=description) for description in sorted(joins)]
        raise MedallionError(tr("{problem}. Add a column to `key`, or group by it", problem=join(", ", clauses)))
