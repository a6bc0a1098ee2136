"""The dependency gate: in which order tasks run, and which may not."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

from duto_i18n import tr
from duto_medallion.base.errors import Flaw, MedallionError
from duto_medallion.base.tables import LAYERS, Table, sanitised
from duto_medallion.graph.reads import references
from duto_medallion.model.project import Bronze, Gold, Project, Silver
from duto_medallion.model.warehouses import SnowflakeWarehouse


class Resolution(NamedTuple):
    answer: Literal["identity", "alias", "ambiguous", "missing"]
    tables: tuple[Table, ...]


@dataclass
class TaskGraph:
    """Of one version of a project. It has no order while it has `problems`."""

    project: Project
    order: list[Table] = field(init=False, default_factory=list)
    sources: dict[Table, list[Table]] = field(init=False, default_factory=dict)
    """The tasks that gate each task: those that it declares, and those that it reads."""
    reads: dict[Table, list[Table]] = field(init=False, default_factory=dict)
    """Tables of the workspace's other projects too."""
    inputs: dict[Table, Table] = field(init=False, default_factory=dict)
    """The `from` of each task that has no `sql`."""
    _inputless: dict[Table, str] = field(init=False, default_factory=dict)
    """Why a task has no input, where that is only for a missing or an ambiguous dependency."""
    problems: list[Flaw] = field(init=False, default_factory=list)
    warnings: list[Flaw] = field(init=False, default_factory=list)

    def __post_init__(self) -> None:
        self._tables = {task.table for task in self.project.tasks}
        self._aliases: dict[str, list[Table]] = {}
        for task in self.project.tasks:
            for alias in _aliases(task) if isinstance(task, Bronze) else ():
                self._aliases.setdefault(alias, []).append(task.table)
        for index, task in enumerate(self.project.tasks):
            if task.table in self.sources:
                self._problem(
                    "duplicate_task",
                    f"tasks.{index}",
                    tr("two tasks build {table}", table=task.table),
                    tr("Rename one"),
                )
            self.sources[task.table], self.reads[task.table] = [], []
            if not isinstance(task, Bronze):
                self._wire(task, f"tasks.{index}")
        self._sort()

    def resolve(self, reference: str) -> Resolution:
        layer, name = Table.parse(reference)
        if (table := Table(layer, sanitised(name))) in self._tables:
            return Resolution("identity", (table,))
        fits = tuple(self._aliases.get(table.name, ())) if layer == "bronze" else ()
        return Resolution("missing" if not fits else "alias" if len(fits) == 1 else "ambiguous", fits)

    def table(self, reference: str) -> Table:
        """The one table that a task reads by this reference. One that no task builds may be another project's."""
        answer, tables = self.resolve(reference)
        if answer == "ambiguous":
            raise MedallionError(f"{reference} could be {_either(tables)}. Name the one to read")
        layer, name = Table.parse(reference)
        return tables[0] if tables else Table(layer, sanitised(name))

    def input(self, table: Table) -> Table:
        """Of a task that has no `sql`."""
        if table in self._inputless:
            raise MedallionError(self._inputless[table])
        return self.inputs[table]

    def blocker(self, table: Table, states: Mapping[Table, str]) -> str | None:
        """Why the task may not run, given the states of the tasks before it."""
        stopped = [each for each in self.sources[table] if states[each] != "succeeded"]
        causes = (f"{each} {'was blocked' if states[each] == 'blocked' else 'failed'}" for each in stopped)
        return f"{' and '.join(causes)} in this run" if stopped else None

    def _wire(self, task: Silver | Gold, path: str) -> None:
        declared = list(dict.fromkeys(self._declared(task, path)))
        try:
            snowflake = isinstance(self.project.warehouse, SnowflakeWarehouse)
            read = [self.table(each) for each in references(task, self.project.prefix, snowflake=snowflake)]
            if task.sql is None and (table := self._input(task, read, path)):
                self.inputs[task.table] = table
                read.insert(0, table)
        except MedallionError as error:
            self._problem("invalid_input", path, str(error))
            read = []
        self.reads[task.table] = read = list(dict.fromkeys(read))
        self.sources[task.table] = [each for each in dict.fromkeys([*declared, *read]) if each in self._tables]
        for outside in (each for each in read if each not in self._tables):
            message = tr(
                "{table} reads {outside}, which no task of this project builds", table=task.table, outside=outside
            )
            self.warnings.append(Flaw("outside_table", path, message, tr("It fails if that table is absent or stale")))
        for later in (each for each in self.sources[task.table] if each.layer == "gold" != task.layer):
            self._problem(
                "layer_order", path, tr("a Silver cannot depend on {later}", later=later), tr("Make it a Gold task")
            )

    def _input(self, task: Silver | Gold, joined: list[Table], path: str) -> Table | None:
        """Its `from`, or its one resolved dependency: of several, the one that no join reads."""
        if task.reads:
            return self.table(task.reads)
        found = [self.resolve(reference).tables for reference in task.depends_on]
        resolved = list(dict.fromkeys(tables[0] for tables in found if len(tables) == 1))
        doubtful = [tables for tables in found if len(tables) != 1]
        if doubtful or len(resolved) > 1:
            resolved = [each for each in resolved if each not in joined]
        if len(resolved) == 1:
            return resolved[0]
        candidates = tuple(resolved or (each for tables in doubtful for each in tables))
        why = f"it could be {_either(candidates)}" if candidates else tr("no dependency of it exists")
        message = tr(
            "{table} does not say what it reads, and {why}. Give it `from`, or `sql`", table=task.table, why=why
        )
        if resolved or not doubtful:
            raise MedallionError(message)
        self._inputless[task.table] = message
        self.warnings.append(Flaw("no_input", path, message, tr("Until then it fails")))
        return None

    def _declared(self, task: Silver | Gold, path: str) -> Iterator[Table]:
        for index, reference in enumerate(task.depends_on):
            answer, tables = self.resolve(reference)
            place, about = (
                f"{path}.depends_on.{index}",
                tr("{table} depends on {reference}", table=task.table, reference=reference),
            )
            if answer == "missing":
                hint = tr("It blocks nothing: correct the name, or remove it")
                self.warnings.append(
                    Flaw("missing_dependency", place, tr("{about}, which does not exist", about=about), hint)
                )
            elif answer == "ambiguous":
                message = f"{about}, which is ambiguous: it could be {_either(tables)}"
                self.warnings.append(
                    Flaw("ambiguous_dependency", place, message, tr("It is blocked if any of them fails"))
                )
            yield from tables

    def _sort(self) -> None:
        try:
            order = list(TopologicalSorter(self.sources).static_order())
        except CycleError as error:
            circle = " → ".join(map(str, error.args[1]))
            self._problem(
                "cycle",
                "tasks",
                tr("these tasks depend on each other: {circle}", circle=circle),
                tr("Remove one of the links"),
            )
        if not self.problems:
            self.order = sorted(order, key=lambda table: LAYERS.index(table.layer))

    def _problem(self, code: str, path: str, message: str, hint: str = "") -> None:
        self.problems.append(Flaw(code, path, message, hint))


def _aliases(task: Bronze) -> set[str]:
    if (name := task.source.file_name) is None:
        return set()
    return {sanitised(name), sanitised(PurePosixPath(name).stem)}


def _either(tables: tuple[Table, ...]) -> str:
    return " or ".join(map(str, tables))
