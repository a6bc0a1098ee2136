"""Finds the tables that a task reads, without running it."""

from duto_i18n import tr
from duto_medallion.model.project import Gold, Silver
from duto_medallion.sql.guard import COMPILED_FUNCTIONS, guard_query, parse, tables_of
from duto_medallion.sql.names import TaskMarks
from duto_medallion.sql.snowflake import adapt_to_snowflake


def references(task: Silver | Gold, prefix: str, *, snowflake: bool = False) -> list[str]:
    """Returns the tables in a task's `sql` and joins, as `layer:name`. It raises for SQL that is not allowed."""
    marks, tables = TaskMarks(hidden=task.hidden), []
    if task.sql is not None:
        with marks.error_context("sql"):
            query = guard_query(task.sql, prefix, functions=COMPILED_FUNCTIONS)
            tables = list(map(str, tables_of(query)))
            if snowflake:
                adapt_to_snowflake(query)
    for number, step in enumerate(task.steps, 1):
        with marks.error_context(tr("step {number} ({kind})", number=number, kind=step.kind)):
            for formula in step.formulas():
                tree = parse(formula)
                if snowflake:
                    adapt_to_snowflake(tree)
    return list(dict.fromkeys([*tables, *(step.join.table for step in task.steps if step.join)]))
