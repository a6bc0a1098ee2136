"""The thread that reads the disk's gauge, and records what it shows. It never waits for Kafka."""

import structlog

from duto_controlplane.background import ControlLoop
from duto_controlplane.disk.ballast import tend_ballast
from duto_controlplane.disk.gauge import DiskGauge
from duto_controlplane.monitor.sampling import Monitor
from duto_controlplane.store.database import Store
from duto_controlplane.store.events import Events
from duto_controlplane.store.pipelines import Pipeline, Pipelines
from duto_i18n import tr
from duto_runtime.process.disk import HELD_BACK

log = structlog.get_logger()


class DiskWatch:
    def __init__(self, gauge: DiskGauge, store: Store, monitor: Monitor) -> None:
        self._gauge = gauge
        self._store = store
        self._monitor = monitor
        self._told: set[tuple[str, int, str]] = set()
        """The events since the disk became low, by pipeline id, node and state."""
        self._logged = False
        self.loop = ControlLoop("disk", self._pass)

    def _pass(self) -> bool:
        tend_ballast(self._gauge.folder)
        self._gauge.look()
        if (warning := self._gauge.warning) and not self._logged:
            log.warning(warning)
        self._logged = warning is not None
        if warning or self._told:
            for pipeline in Pipelines(self._store).all():
                self._record(pipeline, warning)
        if not warning:
            self._told.clear()
        return True

    def _record(self, pipeline: Pipeline, warning: str | None) -> None:
        for node in pipeline.published.nodes.values():
            last = self._monitor.watched(pipeline, node.id).last
            if warning and not node.sources:
                self._tell(pipeline, node.id, "low", warning)
            if warning and last and last.error and last.error.startswith(HELD_BACK):
                self._tell(pipeline, node.id, "held", last.error)
            if not warning and (pipeline.id, node.id, "low") in self._told:
                self._tell(pipeline, node.id, "ok", tr("Kafka's disk has room again"))

    def _tell(self, pipeline: Pipeline, node: int, state: str, reason: str) -> None:
        if (pipeline.id, node, state) not in self._told:
            Events(self._store).record(pipeline.id, node, "disk", reason, state=state, free_bytes=self._gauge.free)
            self._told.add((pipeline.id, node, state))
