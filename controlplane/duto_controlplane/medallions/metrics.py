"""Exports Prometheus metrics of runs. They come from the run records, so the CLI's runs in the same home count too."""
# verbatim file: its only texts are the HELP lines of metrics.

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from duto_medallion.state.runs import Run, RunStore
from duto_medallion.warehouses.workspace import Workspace

_LABELS = ["workspace", "project"]


@dataclass
class _RunTotals:
    """The totals of one project's runs."""

    counted_ids: set[str] = field(default_factory=set)
    ended_by_state: Counter[str] = field(default_factory=Counter)
    running: int = 0
    last_run: Run | None = None
    last_success_time: float | None = None

    def update(self, runs: RunStore) -> None:
        """Reads the records that are new or still running. The record of an ended run is read only once."""
        ids = runs.ids()
        self.counted_ids &= set(ids)
        self.running = 0
        for run in filter(None, (runs.find(id) for id in reversed(ids) if id not in self.counted_ids)):
            if run.state == "running":
                self.running += 1
            else:
                self._count(run)

    def _count(self, run: Run) -> None:
        self.counted_ids.add(run.id)
        self.ended_by_state[run.state] += 1
        if run.trigger == "ingest" and run.state == "succeeded":  # It does not show whether the marts are fresh.
            return
        if self.last_run is None or self.last_run.id < run.id:
            self.last_run = run.model_copy(update={"events": []})
        if run.state == "succeeded" and run.finished_at:
            self.last_success_time = max(self.last_success_time or 0, run.finished_at.timestamp())


_GAUGES: dict[str, tuple[str, Callable[[_RunTotals], float | None]]] = {
    "running": ("Runs that are under way.", lambda totals: totals.running),
    "last_run_failed": (
        "1 if the last run failed.",
        lambda totals: totals.last_run.state == "failed" if totals.last_run else None,
    ),
    "last_run_seconds": (
        "How long the last run took.",
        lambda totals: totals.last_run.seconds if totals.last_run else None,
    ),
    "last_success_timestamp_seconds": ("When a whole run last succeeded.", lambda totals: totals.last_success_time),
    "rejected_rows": (
        "Rows that the last run's Silvers rejected.",
        lambda totals: sum(task.rejected_rows or 0 for task in totals.last_run.tasks) if totals.last_run else None,
    ),
}


class RunMetrics:
    """A Prometheus collector for every project that has run under `root`."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._lock = threading.Lock()
        self._totals: dict[tuple[str, str], _RunTotals] = {}

    def collect(self) -> list[Metric]:
        with self._lock:
            folders = (path for path in sorted(self._root.glob("runs/*/*")) if path.is_dir())
            projects = [(folder.parent.name, folder.name) for folder in folders]
            self._totals = {labels: self._totals.get(labels) or _RunTotals() for labels in projects}
            for (prefix, project), totals in self._totals.items():
                totals.update(RunStore(Workspace(self._root, prefix), project))
            return list(self._families())

    def _families(self) -> Iterator[Metric]:
        ended = CounterMetricFamily("duto_medallion_runs", "Runs that have ended.", labels=[*_LABELS, "state"])
        for labels, totals in self._totals.items():
            for state in ("succeeded", "failed"):
                ended.add_metric([*labels, state], totals.ended_by_state[state])
        yield ended
        for name, (description, read) in _GAUGES.items():
            family = GaugeMetricFamily(f"duto_medallion_{name}", description, labels=_LABELS)
            for labels, totals in self._totals.items():
                if (value := read(totals)) is not None:
                    family.add_metric(labels, value)
            yield family
