"""The record of each run: a JSON file that the run rewrites as it goes, so any process can follow it."""

import fcntl
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel

from duto_i18n import tr
from duto_medallion.base.disk import replace_file
from duto_medallion.warehouses.workspace import Workspace

KEPT = 500
"""Records of one project. `pipeline_runs` keeps a row of every run."""

StepName = Literal["ingest", "bronze", "silver", "gold", "publish"]
SourceStep = Literal["validate", "landing", "bronze", "register"]
State = Literal["pending", "running", "succeeded", "failed", "blocked"]

_ID = re.compile(r"[0-9]{8}-[0-9]{12}-[0-9a-f]{4}")
_INTERRUPTED = tr("the run's process ended before it had finished")


class TaskRun(BaseModel):
    name: str
    state: State = "pending"
    reason: str | None = None
    rows: int | None = None
    rejected_rows: int | None = None
    input_rows: int | None = None
    """For a Silver, `rows` and `rejected_rows` together."""
    new_rows: int | None = None
    """For a Bronze, what this run loaded."""
    depends_on: list[str] = []
    """As resolved, with the tasks that it reads."""
    source_step: SourceStep | None = None
    seconds: float = 0.0
    reused: str | None = None
    """In a retry, the run in which it succeeded."""


class Event(BaseModel):
    time: datetime
    step: StepName
    state: State | Literal["skipped"]
    task: str | None = None
    """Null when the event is about the whole step."""
    source_step: SourceStep | None = None
    message: str | None = None


class Run(BaseModel):
    id: str
    """Sorts by the time of its start."""
    project: str
    workspace: str
    version: int | None = None
    """Null for a run of a file."""
    digest: str
    """Of the document that was run."""
    trigger: str = "manual"
    retry_of: str | None = None
    state: Literal["running", "succeeded", "failed"] = "running"
    reason: str | None = None
    started_at: datetime
    finished_at: datetime | None = None
    seconds: float | None = None
    estimated_bytes: int | None = None
    tasks: list[TaskRun]
    warnings: list[str] = []
    published: bool = False
    """The dashboard was updated."""
    kpis: dict[str, Any] = {}
    events: list[Event] = []
    recorded: bool = False
    """It has its row in `pipeline_runs`."""

    def fail_unfinished(self, reason: str) -> None:
        self.state, self.reason = "failed", reason
        for task in self.tasks:
            if task.state in ("pending", "running"):
                task.state, task.reason = "failed" if task.state == "running" else "blocked", reason


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S%f}-{uuid.uuid4().hex[:4]}"


class Runs:
    """Of one project."""

    def __init__(self, workspace: Workspace, project: str) -> None:
        self.folder = workspace.runs / project

    def ids(self) -> list[str]:
        """Newest first."""
        return sorted((path.stem for path in self.folder.glob("[0-9]*.json")), reverse=True)

    def find(self, id: str) -> Run | None:
        """A run whose process has died is `failed`."""
        if not _ID.fullmatch(id):
            return None
        alive = self._is_alive(id)  # First, since a run saves its end before it lets go.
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
        """Held by the run's process."""
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / f"{id}.alive"
        with path.open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                yield
            finally:
                path.unlink()
        for old in self.ids()[KEPT:]:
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
