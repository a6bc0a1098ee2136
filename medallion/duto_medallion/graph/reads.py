"""The tables that a task reads, known without running it."""

from duto_i18n import tr
from duto_medallion.model.project import Gold, Silver
from duto_medallion.sql.guard import COMPILED, guarded, parse, tables_of
from duto_medallion.sql.names import Marks
from duto_medallion.sql.snowflake import fit_to_snowflake


def references(task: Silver | Gold, prefix: str, *, snowflake: bool = False) -> list[str]:
    """Those of its `sql` and its joins, as `layer:name`. Raises `MedallionError` for SQL that is not allowed."""
    marks, read = Marks(hidden=task.hidden), []
    if task.sql is not None:
        with marks.explaining("sql"):
            query = guarded(task.sql, prefix, functions=COMPILED)
            read = list(map(str, tables_of(query)))
            if snowflake:
                fit_to_snowflake(query)
    for number, step in enumerate(task.steps, 1):
        with marks.explaining(tr("step {number} ({kind})", number=number, kind=step.kind)):
            for formula in step.formulas():
                tree = parse(formula)
                if snowflake:
                    fit_to_snowflake(tree)
    return list(dict.fromkeys([*read, *(step.join.table for step in task.steps if step.join)]))
