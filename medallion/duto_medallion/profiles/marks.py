"""Stores a project's `pii` and `hidden` marks in the catalog, so that they apply even if a task has never succeeded."""

import re
from collections.abc import Iterator

from sqlglot import exp, parse_one

from duto_medallion.base.catalog import Catalog, DeclaredMarks
from duto_medallion.base.tables import sanitised
from duto_medallion.graph.task_graph import TaskGraph
from duto_medallion.model.project import Silver
from duto_medallion.model.steps import Step

_Lineage = tuple[str, str]
"""A column, and a column that its values come from."""

_WORD = re.compile(r"""'[^']*'|"([^"]+)"|(\w+)""")


def store_marks(catalog: Catalog, graph: TaskGraph) -> None:
    catalog.marks[graph.project.name] = declared_marks(graph)


def declared_marks(graph: TaskGraph) -> list[DeclaredMarks]:
    return [
        DeclaredMarks(
            table=str(task.table),
            reads=list(map(str, graph.reads[task.table])),
            pii=task.pii,
            hidden=task.hidden,
            origins=_origins(task) if isinstance(task, Silver) else {},
        )
        for task in graph.project.tasks
    ]


def _origins(task: Silver) -> dict[str, list[str]]:
    """Returns the source columns of each column.

    It reads only the document, so it may list words that are not columns.
    """
    links = [(name, column.source) for name, column in task.columns.items() if column.source]
    links += [link for step in task.steps for link in _step_lineage(step)]
    links += _query_lineage(task.sql) if task.sql else ()
    origins: dict[str, list[str]] = {}
    for name, source in links:
        origins.setdefault(sanitised(name), []).append(source)
    return origins


def _step_lineage(step: Step) -> Iterator[_Lineage]:
    for change in (step.replace, step.dates):
        if change and change.into:
            yield change.into, change.column
    if step.text and step.text.into:
        yield step.text.into, step.text.column[0]
    if step.split:
        yield from ((name, step.split.column) for name in step.split.into)
    if choice := step.conditional:
        for result in (*(case.then for case in choice.cases), choice.otherwise):
            yield from _formula_lineage(choice.into, getattr(result, "expression", ""))
    if step.join:
        yield from ((name, theirs) for name, theirs in (step.join.columns or {}).items() if theirs)
    for name, formula in (step.derive or {}).items():
        yield from _formula_lineage(name, formula)
    yield from ((new, old) for old, new in (step.rename or {}).items())


def _formula_lineage(name: str, formula: str) -> Iterator[_Lineage]:
    return ((name, quoted or bare) for quoted, bare in _WORD.findall(formula) if quoted or bare)


def _query_lineage(sql: str) -> Iterator[_Lineage]:
    query = parse_one(sql, dialect="duckdb")
    for alias in query.find_all(exp.Alias):
        yield from ((alias.alias, column.name) for column in alias.find_all(exp.Column))
    for union in query.find_all(exp.SetOperation):
        for name, other in zip(union.named_selects, union.expression.selects, strict=False):
            yield from ((name, column.name) for column in other.find_all(exp.Column))
