"""Orders a project's tasks, and applies the dependency gate.

The gate is the rule that a task is blocked if an upstream task did not succeed.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

from duto_i18n import all_of, any_of, tr
from duto_medallion.base.errors import MedallionError, ProjectProblem
from duto_medallion.base.tables import LAYERS, Table, sanitised
from duto_medallion.model.project import Bronze, Gold, Project, Silver
from duto_medallion.model.warehouses import SnowflakeWarehouse
from duto_medallion.sql.guard import COMPILED_FUNCTIONS, guard_query, parse, tables_of
from duto_medallion.sql.marks import TaskMarks
from duto_medallion.sql.snowflake import adapt_to_snowflake


class Resolution(NamedTuple):
    """Says how a reference matched: one table's name, one source's file name, several file names, or nothing."""

    outcome: Literal["identity", "alias", "ambiguous", "missing"]
    tables: tuple[Table, ...]


@dataclass
class TaskGraph:
    """Holds the dependencies between the tasks of one version of a project. `order` is empty if it has `problems`."""

    project: Project
    order: list[Table] = field(init=False, default_factory=list)
    dependencies: dict[Table, list[Table]] = field(init=False, default_factory=dict)
    """The upstream tasks of each task: those that it declares, and those whose tables it reads."""
    reads: dict[Table, list[Table]] = field(init=False, default_factory=dict)
    """The tables that each task reads, including those of the workspace's other projects."""
    inputs: dict[Table, Table] = field(init=False, default_factory=dict)
    """The `from` of each task that has no `sql`."""
    _input_errors: dict[Table, str] = field(init=False, default_factory=dict)
    """The error of each task that has no input only because a dependency is missing or ambiguous."""
    problems: list[ProjectProblem] = field(init=False, default_factory=list)
    warnings: list[ProjectProblem] = field(init=False, default_factory=list)

    def __post_init__(self) -> None:
        self._tables = {task.table for task in self.project.tasks}
        self._aliases: dict[str, list[Table]] = {}
        for task in self.project.tasks:
            for alias in _aliases(task) if isinstance(task, Bronze) else ():
                self._aliases.setdefault(alias, []).append(task.table)
        for index, task in enumerate(self.project.tasks):
            if task.table in self.dependencies:
                message = tr("two tasks build {table}", table=task.table)
                self._add_problem("duplicate_task", f"tasks.{index}", message, tr("Rename one"))
            self.dependencies[task.table], self.reads[task.table] = [], []
            if not isinstance(task, Bronze):
                self._add_dependencies(task, f"tasks.{index}")
        self._sort()

    def resolve(self, reference: str) -> Resolution:
        layer, name = Table.parse(reference)
        if (table := Table(layer, sanitised(name))) in self._tables:
            return Resolution("identity", (table,))
        matches = tuple(self._aliases.get(table.name, ())) if layer == "bronze" else ()
        if not matches:
            return Resolution("missing", ())
        return Resolution("alias" if len(matches) == 1 else "ambiguous", matches)

    def table(self, reference: str) -> Table:
        """Returns the one table that a reference names. A table that no task builds may belong to another project."""
        outcome, tables = self.resolve(reference)
        if outcome == "ambiguous":
            raise MedallionError(
                tr("{reference} could be {tables}. Name the one to read", reference=reference, tables=any_of(tables))
            )
        layer, name = Table.parse(reference)
        return tables[0] if tables else Table(layer, sanitised(name))

    def input(self, table: Table) -> Table:
        """Returns the table that a task without `sql` reads."""
        if table in self._input_errors:
            raise MedallionError(self._input_errors[table])
        return self.inputs[table]

    def blocked_reason(self, table: Table, states: Mapping[Table, str]) -> str | None:
        """Applies the dependency gate. It returns why the task is blocked, or None if all upstream tasks succeeded."""
        causes = [
            tr("{task} was blocked", task=upstream)
            if states[upstream] == "blocked"
            else tr("{task} failed", task=upstream)
            for upstream in self.dependencies[table]
            if states[upstream] != "succeeded"
        ]
        return tr("{causes} in this run", causes=all_of(causes)) if causes else None

    def _add_dependencies(self, task: Silver | Gold, path: str) -> None:
        declared = list(dict.fromkeys(self._declared_dependencies(task, path)))
        try:
            snowflake = isinstance(self.project.warehouse, SnowflakeWarehouse)
            read = [self.table(each) for each in references(task, self.project.prefix, snowflake=snowflake)]
            if task.sql is None and (table := self._choose_input(task, read, path)):
                self.inputs[task.table] = table
                read.insert(0, table)
        except MedallionError as error:
            self._add_problem("invalid_input", path, str(error))
            read = []
        self.reads[task.table] = read = list(dict.fromkeys(read))
        self.dependencies[task.table] = [each for each in dict.fromkeys([*declared, *read]) if each in self._tables]
        for outside in (each for each in read if each not in self._tables):
            message = tr("{task} reads {table}, which no task of this project builds", task=task.table, table=outside)
            self.warnings.append(
                ProjectProblem("outside_table", path, message, tr("It fails if that table is absent or stale"))
            )
        for upstream in self.dependencies[task.table]:
            if upstream.layer == "gold" and task.layer != "gold":
                message = tr("a Silver cannot depend on {table}", table=upstream)
                self._add_problem("layer_order", path, message, tr("Make it a Gold task"))

    def _choose_input(self, task: Silver | Gold, joined: list[Table], path: str) -> Table | None:
        """Returns the task's `from`, or its one resolved dependency.

        Of several, it takes the one that no join reads.
        """
        if task.reads:
            return self.table(task.reads)
        matches = [self.resolve(reference).tables for reference in task.depends_on]
        resolved = list(dict.fromkeys(tables[0] for tables in matches if len(tables) == 1))
        unresolved = [tables for tables in matches if len(tables) != 1]
        if unresolved or len(resolved) > 1:
            resolved = [each for each in resolved if each not in joined]
        if len(resolved) == 1:
            return resolved[0]
        candidates = tuple(resolved or (each for tables in unresolved for each in tables))
        if candidates:
            message = tr(
                "{task} does not say what it reads, and it could be {tables}. Give it `from`, or `sql`",
                task=task.table,
                tables=any_of(candidates),
            )
        else:
            message = tr(
                "{task} does not say what it reads, and no dependency of it exists. Give it `from`, or `sql`",
                task=task.table,
            )
        if resolved or not unresolved:
            raise MedallionError(message)
        self._input_errors[task.table] = message
        self.warnings.append(ProjectProblem("no_input", path, message, tr("Until then it fails")))
        return None

    def _declared_dependencies(self, task: Silver | Gold, path: str) -> Iterator[Table]:
        for index, reference in enumerate(task.depends_on):
            outcome, tables = self.resolve(reference)
            place = f"{path}.depends_on.{index}"
            if outcome == "missing":
                message = tr("{task} depends on {name}, which does not exist", task=task.table, name=reference)
                hint = tr("It blocks nothing: correct the name, or remove it")
                self.warnings.append(ProjectProblem("missing_dependency", place, message, hint))
            elif outcome == "ambiguous":
                message = tr(
                    "{task} depends on {name}, which is ambiguous: it could be {tables}",
                    task=task.table,
                    name=reference,
                    tables=any_of(tables),
                )
                hint = tr("It is blocked if any of them fails")
                self.warnings.append(ProjectProblem("ambiguous_dependency", place, message, hint))
            yield from tables

    def _sort(self) -> None:
        try:
            order = list(TopologicalSorter(self.dependencies).static_order())
        except CycleError as error:
            message = tr("these tasks depend on each other: {cycle}", cycle=" → ".join(map(str, error.args[1])))
            self._add_problem("cycle", "tasks", message, tr("Remove one of the links"))
        if not self.problems:
            self.order = sorted(order, key=lambda table: LAYERS.index(table.layer))

    def _add_problem(self, code: str, path: str, message: str, hint: str = "") -> None:
        self.problems.append(ProjectProblem(code, path, message, hint))


def _aliases(task: Bronze) -> set[str]:
    """Returns the other names by which a Bronze is known: its file's name, with and without the extension."""
    if (name := task.source.file_name) is None:
        return set()
    return {sanitised(name), sanitised(PurePosixPath(name).stem)}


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
