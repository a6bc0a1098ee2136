"""Writing down what a run does, as it does it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Table
from duto_medallion.state.runs import Event, Run, Runs, SourceStep, State, StepName, TaskRun
from duto_runtime import Failure
from duto_runtime.secrets.redaction import Redactor

_MOST_WARNINGS = 200


class Journal:
    def __init__(self, run: Run, runs: Runs, redact: Redactor, listen: Callable[[Event], None]) -> None:
        self.run = run
        self.tasks: dict[Table, TaskRun] = {Table.parse(task.name): task for task in run.tasks}
        self._runs = runs
        self._redact = redact
        self._listen = listen
        self._step: StepName = "ingest"

    def states(self) -> dict[Table, str]:
        return {table: task.state for table, task in self.tasks.items()}

    def warn(self, warning: str) -> None:
        if (text := self._redact(warning)) not in self.run.warnings and len(self.run.warnings) < _MOST_WARNINGS:
            self.run.warnings.append(text)

    def explain(self, error: Exception) -> str:
        if isinstance(error, MedallionError | Failure):
            return self._redact(str(error))
        return self._redact(f"{type(error).__name__}: {error}")

    @contextmanager
    def step(self, name: StepName, tables: list[Table]) -> Iterator[None]:
        self._step = name
        self.note("running")
        yield
        states = {self.tasks[table].state for table in tables}
        self.note("failed" if "failed" in states else "blocked" if "blocked" in states else "succeeded")

    @contextmanager
    def attempt(self, table: Table, source_step: SourceStep | None = None) -> Iterator[None]:
        """Whatever goes wrong within fails this task, and no other."""
        task, began = self.tasks[table], time.monotonic()
        task.state, task.source_step = "running", source_step
        self.note("running", task=task.name, source_step=source_step)
        try:
            yield
        except Exception as error:
            self.end(table, "failed", self.explain(error))
        finally:
            task.seconds = round(task.seconds + time.monotonic() - began, 3)

    def end(self, table: Table, state: State, reason: str | None = None) -> None:
        task = self.tasks[table]
        task.state, task.reason = state, reason
        self.note(state, task=task.name, source_step=task.source_step, message=reason or _counts(task))

    def note(self, state: Any, step: StepName | None = None, **about: Any) -> None:
        self.run.events.append(event := Event(time=datetime.now(UTC), step=step or self._step, state=state, **about))
        self.save()
        self._listen(event)

    def save(self) -> None:
        self._runs.save(self.run)


def _counts(task: TaskRun) -> str:
    counts = {"row" if task.rows == 1 else "rows": task.rows, "new": task.new_rows, "rejected": task.rejected_rows}
    text = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count is not None)
    return tr("{text}, from run {reused}", text=text, reused=task.reused) if task.reused else text
