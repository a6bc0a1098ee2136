"""Stores the record of each run as a JSON file. The run rewrites it as it progresses, so any process can follow it."""

import fcntl
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel

from duto_i18n import tr
from duto_i18n.fields import Translatable
from duto_medallion.base.disk import replace_file
from duto_medallion.warehouses.workspace import Workspace

MAX_RECORDS = 500
"""The number of run records kept for one project. `pipeline_runs` keeps a row for every run."""

StepName = Literal["ingest", "bronze", "silver", "gold", "publish"]
SourceStep = Literal["validate", "landing", "bronze", "register"]
State = Literal["pending", "running", "succeeded", "failed", "blocked"]

_ID = re.compile(r"[0-9]{8}-[0-9]{12}-[0-9a-f]{4}")
_INTERRUPTED = tr("the run's process ended before it had finished")


class TaskRun(BaseModel):
    """Records the result of one task in one run."""

    name: str
    state: State = "pending"
    reason: Translatable | None = None
    rows: int | None = None
    rejected_rows: int | None = None
    input_rows: int | None = None
    """For a Silver, the sum of `rows` and `rejected_rows`."""
    new_rows: int | None = None
    """For a Bronze, the number of rows that this run loaded."""
    depends_on: list[str] = []
    """The upstream tasks: the resolved dependencies, and the tasks whose tables it reads."""
    source_step: SourceStep | None = None
    seconds: float = 0.0
    reused: str | None = None
    """In a retry, the id of the earlier run whose result was reused."""


class Event(BaseModel):
    """Records a change in the state of a step or a task."""

    time: datetime
    step: StepName
    state: State | Literal["skipped"]
    task: str | None = None
    """The task, or null when the event is about the whole step."""
    source_step: SourceStep | None = None
    message: Translatable | None = None


class Run(BaseModel):
    """Records one run of a project."""

    id: str
    """The run's id, which sorts by the time of its start."""
    project: str
    workspace: str
    version: int | None = None
    """The published version that ran, or null for a run of a file."""
    digest: str
    """A hash of the project document that ran."""
    trigger: str = "manual"
    retry_of: str | None = None
    state: Literal["running", "succeeded", "failed"] = "running"
    reason: Translatable | None = None
    started_at: datetime
    finished_at: datetime | None = None
    seconds: float | None = None
    estimated_bytes: int | None = None
    tasks: list[TaskRun]
    warnings: list[Translatable] = []
    published: bool = False
    """Whether the dashboard was updated."""
    kpis: dict[str, Any] = {}
    events: list[Event] = []
    recorded: bool = False
    """Whether the run has its row in `pipeline_runs`."""

    def fail_unfinished(self, reason: str) -> None:
        """Fails the run and its running tasks, and blocks the tasks that have not started."""
        self.state, self.reason = "failed", reason
        for task in self.tasks:
            if task.state in ("pending", "running"):
                task.state = "failed" if task.state == "running" else "blocked"
                task.reason = reason


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S%f}-{uuid.uuid4().hex[:4]}"


class RunStore:
    """Reads and writes the run records of one project."""

    def __init__(self, workspace: Workspace, project: str) -> None:
        self.folder = workspace.runs / project

    def ids(self) -> list[str]:
        """Returns the ids of the stored runs, newest first."""
        return sorted((path.stem for path in self.folder.glob("[0-9]*.json")), reverse=True)

    def find(self, id: str) -> Run | None:
        """Returns a run's record. A run whose process has died is returned as `failed`."""
        if not _ID.fullmatch(id):
            return None
        # The lock is checked before the record is read, because a run saves its result before it releases the lock.
        alive = self._is_alive(id)
        try:
            run = Run.model_validate_json((self.folder / f"{id}.json").read_bytes())
        except FileNotFoundError:
            return None
        if run.state == "running" and not alive:
            run.fail_unfinished(_INTERRUPTED)
        return run

    def newest(self) -> Iterator[Run]:
        return filter(None, map(self.find, self.ids()))

    def save(self, run: Run) -> None:
        replace_file(self.folder / f"{run.id}.json", run.model_dump_json().encode())

    @contextmanager
    def alive(self, id: str) -> Iterator[None]:
        """Holds the file lock that shows that the run's process is alive. Afterwards it deletes the oldest records."""
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / f"{id}.alive"
        with path.open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                yield
            finally:
                path.unlink()
        for old in self.ids()[MAX_RECORDS:]:
            for suffix in ("json", "alive"):
                (self.folder / f"{old}.{suffix}").unlink(missing_ok=True)

    def _is_alive(self, id: str) -> bool:
        try:
            with (self.folder / f"{id}.alive").open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        return False
