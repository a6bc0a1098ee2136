"""What a Silver or a Gold begins with: its `from`, or its `sql`."""

from sqlglot import exp

from duto_medallion.base.tables import Shape
from duto_medallion.graph.task_graph import TaskGraph
from duto_medallion.model.project import Gold, Silver
from duto_medallion.sql.names import Marks
from duto_medallion.state.context import Context
from duto_medallion.steps.raw_sql import compile_sql


def task_input(
    task: Silver | Gold, gate: TaskGraph, context: Context, marks: Marks
) -> tuple[exp.Table | exp.Query, Shape]:
    if task.sql is None:
        relation = context.relation(gate.input(task.table))
        return relation.table.copy(), Shape(marks.apply(relation.shape.columns), relation.shape.grain)

    def warn(message: str) -> None:
        context.warn(f"{task.table}: {marks.scrub(message)}")

    with marks.explaining("sql"):
        query, shape = compile_sql(task.sql, context.warehouse, context.relation, marks, warn)
    return query, Shape(marks.apply(shape.columns), shape.grain)
