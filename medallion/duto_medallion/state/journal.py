"""Records a run's progress as it happens."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from duto_i18n import join, tr, trn
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Table
from duto_medallion.state.runs import Event, Run, RunStore, SourceStep, State, StepName, TaskRun
from duto_runtime import Failure
from duto_runtime.secrets.redaction import Redactor

_MAX_WARNINGS = 200


class Journal:
    """Updates and saves a run's record, and passes each event to a listener. It redacts errors and warnings."""

    def __init__(self, run: Run, runs: RunStore, redact: Redactor, listen: Callable[[Event], None]) -> None:
        self.run = run
        self.tasks: dict[Table, TaskRun] = {Table.parse(task.name): task for task in run.tasks}
        self._runs = runs
        self._redact = redact
        self._listen = listen
        self._step: StepName = "ingest"

    def states(self) -> dict[Table, str]:
        return {table: task.state for table, task in self.tasks.items()}

    def warn(self, warning: str) -> None:
        if (text := self._redact(warning)) not in self.run.warnings and len(self.run.warnings) < _MAX_WARNINGS:
            self.run.warnings.append(text)

    def explain(self, error: Exception) -> str:
        """Returns the error's message, with secrets redacted."""
        if isinstance(error, MedallionError | Failure):
            return self._redact(str(error))
        return self._redact(f"{type(error).__name__}: {error}")

    @contextmanager
    def step(self, name: StepName, tables: list[Table]) -> Iterator[None]:
        """Records the start and the end of a step, whose state is the worst of its tasks' states."""
        self._step = name
        self.add_event("running")
        yield
        states = {self.tasks[table].state for table in tables}
        if "failed" in states:
            self.add_event("failed")
        else:
            self.add_event("blocked" if "blocked" in states else "succeeded")

    @contextmanager
    def attempt(self, table: Table, source_step: SourceStep | None = None) -> Iterator[None]:
        """Runs part of a task. An exception within the block fails this task and no other."""
        task, started = self.tasks[table], time.monotonic()
        task.state, task.source_step = "running", source_step
        self.add_event("running", task=task.name, source_step=source_step)
        try:
            yield
        except Exception as error:
            self.end(table, "failed", self.explain(error))
        finally:
            task.seconds = round(task.seconds + time.monotonic() - started, 3)

    def end(self, table: Table, state: State, reason: str | None = None) -> None:
        task = self.tasks[table]
        task.state, task.reason = state, reason
        self.add_event(state, task=task.name, source_step=task.source_step, message=reason or _describe_counts(task))

    def add_event(self, state: Any, step: StepName | None = None, **fields: Any) -> None:
        self.run.events.append(event := Event(time=datetime.now(UTC), step=step or self._step, state=state, **fields))
        self.save()
        self._listen(event)

    def save(self) -> None:
        self._runs.save(self.run)


def _describe_counts(task: TaskRun) -> str:
    counts = []
    if task.rows is not None:
        counts.append(trn("{count:,} row", "{count:,} rows", task.rows))
    if task.new_rows is not None:
        counts.append(tr("{count:,} new", count=task.new_rows))
    if task.rejected_rows is not None:
        counts.append(tr("{count:,} rejected", count=task.rejected_rows))
    text = join(", ", counts)
    return tr("{counts}, from run {run}", counts=text, run=task.reused) if task.reused else text
