"""Compiles the input of a Silver or a Gold: its `from`, or its `sql`."""

from sqlglot import exp

from duto_i18n import join
from duto_medallion.base.tables import Shape
from duto_medallion.graph.task_graph import TaskGraph
from duto_medallion.model.project import Gold, Silver
from duto_medallion.sql.marks import TaskMarks
from duto_medallion.state.context import Context
from duto_medallion.steps.raw_sql import compile_sql


def compile_input(
    task: Silver | Gold, graph: TaskGraph, context: Context, marks: TaskMarks
) -> tuple[exp.Table | exp.Query, Shape]:
    if task.sql is None:
        relation = context.relation(graph.input(task.table))
        return relation.table.copy(), Shape(marks.apply(relation.shape.columns), relation.shape.grain)

    def warn(message: str) -> None:
        context.warn(join(": ", [task.table, marks.mask_hidden_names(message)]))

    with marks.error_context("sql"):
        query, shape = compile_sql(task.sql, context.warehouse, context.relation, marks, warn)
    return query, Shape(marks.apply(shape.columns), shape.grain)
