"""Keeping a project's `pii` and `hidden` in the catalog, so that they hold even where its task has never succeeded."""

import re
from collections.abc import Iterator

from sqlglot import exp, parse_one

from duto_medallion.base.catalog import Catalog, Marks
from duto_medallion.base.tables import sanitised
from duto_medallion.graph.task_graph import TaskGraph
from duto_medallion.model.project import Silver
from duto_medallion.model.steps import Step

_Link = tuple[str, str]
"""A column, and one that its values come from."""

_WORD = re.compile(r"""'[^']*'|"([^"]+)"|(\w+)""")


def remember_marks(catalog: Catalog, gate: TaskGraph) -> None:
    catalog.marks[gate.project.name] = declared_marks(gate)


def declared_marks(gate: TaskGraph) -> list[Marks]:
    return [
        Marks(
            table=str(task.table),
            reads=list(map(str, gate.reads[task.table])),
            pii=task.pii,
            hidden=task.hidden,
            origins=_origins(task) if isinstance(task, Silver) else {},
        )
        for task in gate.project.tasks
    ]


def _origins(task: Silver) -> dict[str, list[str]]:
    """From the document alone, so it may hold words that are no column."""
    links = [(name, column.source) for name, column in task.columns.items() if column.source]
    links += [link for step in task.steps for link in _of_step(step)]
    links += _of_query(task.sql) if task.sql else ()
    origins: dict[str, list[str]] = {}
    for name, source in links:
        origins.setdefault(sanitised(name), []).append(source)
    return origins


def _of_step(step: Step) -> Iterator[_Link]:
    for change in (step.replace, step.dates):
        if change and change.into:
            yield change.into, change.column
    if step.text and step.text.into:
        yield step.text.into, step.text.column[0]
    if step.split:
        yield from ((name, step.split.column) for name in step.split.into)
    if choice := step.conditional:
        for result in (*(case.then for case in choice.cases), choice.otherwise):
            yield from _of_formula(choice.into, getattr(result, "expression", ""))
    if step.join:
        yield from ((name, theirs) for name, theirs in (step.join.columns or {}).items() if theirs)
    for name, formula in (step.derive or {}).items():
        yield from _of_formula(name, formula)
    yield from ((new, old) for old, new in (step.rename or {}).items())


def _of_formula(name: str, formula: str) -> Iterator[_Link]:
    return ((name, quoted or bare) for quoted, bare in _WORD.findall(formula) if quoted or bare)


def _of_query(sql: str) -> Iterator[_Link]:
    query = parse_one(sql, dialect="duckdb")
    for alias in query.find_all(exp.Alias):
        yield from ((alias.alias, column.name) for column in alias.find_all(exp.Column))
    for union in query.find_all(exp.SetOperation):
        for name, other in zip(union.named_selects, union.expression.selects, strict=False):
            yield from ((name, column.name) for column in other.find_all(exp.Column))
