"""Refreshes the disk gauge in a thread, and records its warnings as events. It never waits for Kafka."""

import structlog

from duto_controlplane.background import ControlLoop
from duto_controlplane.disk.ballast import maintain_ballast
from duto_controlplane.disk.gauge import DiskGauge
from duto_controlplane.monitor.sampling import Monitor
from duto_controlplane.store.database import Store
from duto_controlplane.store.events import Events
from duto_controlplane.store.pipelines import Pipeline, Pipelines
from duto_i18n import tr
from duto_runtime.process.disk import HELD_BACK

log = structlog.get_logger()


class DiskMonitor:
    """Tells each affected node, once, that the bundled broker's disk is low, and that it has room again."""

    def __init__(self, gauge: DiskGauge, store: Store, monitor: Monitor) -> None:
        self._gauge = gauge
        self._store = store
        self._monitor = monitor
        self._recorded: set[tuple[str, int, str]] = set()
        """The events recorded since the disk became low, by pipeline id, node and state."""
        self._logged = False
        self.loop = ControlLoop("disk", self._iterate)

    def _iterate(self) -> bool:
        maintain_ballast(self._gauge.folder)
        self._gauge.refresh()
        if (warning := self._gauge.warning) and not self._logged:
            log.warning(warning)
        self._logged = warning is not None
        if warning or self._recorded:
            for pipeline in Pipelines(self._store).all():
                self._record_events(pipeline, warning)
        if not warning:
            self._recorded.clear()
        return True

    def _record_events(self, pipeline: Pipeline, warning: str | None) -> None:
        for node in pipeline.published.nodes.values():
            last = self._monitor.observations(pipeline, node.id).last
            is_input = not node.sources
            if warning and is_input:
                self._record_once(pipeline, node.id, "low", warning)
            # A copy's report has no field for being held back, but its error always begins with this text.
            if warning and last and last.error and last.error.startswith(HELD_BACK):
                self._record_once(pipeline, node.id, "held", last.error)
            if not warning and (pipeline.id, node.id, "low") in self._recorded:
                self._record_once(pipeline, node.id, "ok", tr("Kafka's disk has room again"))

    def _record_once(self, pipeline: Pipeline, node: int, state: str, reason: str) -> None:
        if (pipeline.id, node, state) not in self._recorded:
            Events(self._store).record(pipeline.id, node, "disk", reason, state=state, free_bytes=self._gauge.free)
            self._recorded.add((pipeline.id, node, state))
