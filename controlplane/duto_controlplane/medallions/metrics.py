"""The Prometheus metrics of runs. They are read from the records, so runs of files on the same home count too."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from duto_medallion.state.runs import Run, Runs
from duto_medallion.warehouses.workspace import Workspace

_LABELS = ["workspace", "project"]


@dataclass
class _Tally:
    counted: set[str] = field(default_factory=set)
    ended: Counter[str] = field(default_factory=Counter)
    running: int = 0
    last: Run | None = None
    success: float | None = None

    def update(self, runs: Runs) -> None:
        """Each record is read once after its run has ended."""
        ids = runs.ids()
        self.counted &= set(ids)
        self.running = 0
        for run in filter(None, (runs.find(id) for id in reversed(ids) if id not in self.counted)):
            if run.state == "running":
                self.running += 1
            else:
                self._count(run)

    def _count(self, run: Run) -> None:
        self.counted.add(run.id)
        self.ended[run.state] += 1
        if run.trigger == "ingest" and run.state == "succeeded":  # It says nothing of the marts.
            return
        if self.last is None or self.last.id < run.id:
            self.last = run.model_copy(update={"events": []})
        if run.state == "succeeded" and run.finished_at:
            self.success = max(self.success or 0, run.finished_at.timestamp())


_GAUGES: dict[str, tuple[str, Callable[[_Tally], float | None]]] = {
    "running": ("Runs that are under way.", lambda tally: tally.running),
    "last_run_failed": (
        "1 if the last run failed.",
        lambda tally: tally.last.state == "failed" if tally.last else None,
    ),
    "last_run_seconds": ("How long the last run took.", lambda tally: tally.last.seconds if tally.last else None),
    "last_success_timestamp_seconds": ("When a whole run last succeeded.", lambda tally: tally.success),
    "rejected_rows": (
        "Rows that the last run's Silvers rejected.",
        lambda tally: sum(task.rejected_rows or 0 for task in tally.last.tasks) if tally.last else None,
    ),
}


class RunMetrics:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._lock = threading.Lock()
        self._tallies: dict[tuple[str, str], _Tally] = {}

    def collect(self) -> list[Metric]:
        with self._lock:
            folders = (path for path in sorted(self._root.glob("runs/*/*")) if path.is_dir())
            projects = [(folder.parent.name, folder.name) for folder in folders]
            self._tallies = {labels: self._tallies.get(labels) or _Tally() for labels in projects}
            for (prefix, project), tally in self._tallies.items():
                tally.update(Runs(Workspace(self._root, prefix), project))
            return list(self._families())

    def _families(self) -> Iterator[Metric]:
        ended = CounterMetricFamily("duto_medallion_runs", "Runs that have ended.", labels=[*_LABELS, "state"])
        for labels, tally in self._tallies.items():
            for state in ("succeeded", "failed"):
                ended.add_metric([*labels, state], tally.ended[state])
        yield ended
        for name, (meaning, read) in _GAUGES.items():
            family = GaugeMetricFamily(f"duto_medallion_{name}", meaning, labels=_LABELS)
            for labels, tally in self._tallies.items():
                if (value := read(tally)) is not None:
                    family.add_metric(labels, value)
            yield family
