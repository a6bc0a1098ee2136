"""Reads a pod's state from what Kubernetes reports."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from duto_deploy.kubernetes.api import Object
from duto_deploy.kubernetes.logs import parse
from duto_deploy.kubernetes.manifests import POD_INDEX
from duto_deploy.kubernetes.names import CONTAINER
from duto_deploy.kubernetes.secrets import mounted_secret
from duto_i18n import join, tr
from duto_runtime.sdk.spec import EXIT_FENCED, EXIT_OUT_OF_MEMORY, Report

_STARTING_REASONS = ("ContainerCreating", "PodInitializing")
_PROBE_TO_EXIT_SECONDS = 45
"""The most time from the last failed probe to the exit: the grace period, and some slack."""


@dataclass(frozen=True)
class Pod:
    raw: Object

    @property
    def name(self) -> str:
        return str(self.raw["metadata"]["name"])

    @property
    def uid(self) -> str:
        return str(self.raw["metadata"]["uid"])

    @property
    def index(self) -> int | None:
        """Its number in a StatefulSet. A Deployment's pods have none."""
        index = self.raw["metadata"]["labels"].get(POD_INDEX)
        return None if index is None else int(index)

    @property
    def revision(self) -> str:
        return str(self.raw["metadata"]["labels"].get("controller-revision-hash"))

    @property
    def secret(self) -> str | None:
        return mounted_secret(self.raw)

    @property
    def terminating(self) -> bool:
        return "deletionTimestamp" in self.raw["metadata"]

    @property
    def ended(self) -> bool:
        return self.raw["status"].get("phase") in ("Failed", "Succeeded")

    @property
    def address(self) -> str | None:
        """The address of its process, while one is running."""
        return self.raw["status"].get("podIP") if "running" in self._container.get("state", {}) else None

    @property
    def restarts(self) -> int:
        return int(self._container.get("restartCount", 0))

    @property
    def started(self) -> bool:
        """Whether its process has passed the start-up probe."""
        return bool(self._container.get("started"))

    @property
    def fenced(self) -> bool:
        """Whether its copy has lost its slot. No process of this pod will claim the slot again."""
        return self._exit.get("exitCode") == EXIT_FENCED

    @property
    def out_of_memory(self) -> bool:
        return _is_out_of_memory(self._exit)

    def hung(self, warnings: Iterable[Object]) -> bool:
        """Returns whether its last process was ended for failing the liveness probe."""
        if not (ended := self._exit.get("finishedAt")):
            return False
        return any(
            event["involvedObject"].get("uid") == self.uid
            and event.get("message", "").startswith("Liveness probe failed")
            and abs(_seconds(ended) - _seconds(_last_seen(event))) <= _PROBE_TO_EXIT_SECONDS
            for event in warnings
        )

    def idle_report(self, warnings: Iterable[Object]) -> Report:
        """Returns the report for a pod that has no process."""
        waiting = self._container.get("state", {}).get("waiting", {})
        if waiting.get("reason") not in (None, "CrashLoopBackOff", *_STARTING_REASONS):
            cause = join(": ", [waiting["reason"], waiting.get("message", "")])
            return Report("failing", tr("Pod {pod} cannot start: {cause}", pod=self.name, cause=cause))
        if self._exit:
            return Report("failing", _exit_message(self.name, self._exit))
        for condition in self.raw["status"].get("conditions", ()):
            if condition["type"] == "PodScheduled" and condition["status"] == "False":
                cause = condition.get("message", "")
                return Report("starting", tr("Pod {pod} waits for a machine: {cause}", pod=self.name, cause=cause))
        return Report("starting", last_warning(self.raw, warnings))

    @property
    def _container(self) -> Object:
        statuses = self.raw["status"].get("containerStatuses", ())
        return next((each for each in statuses if each["name"] == CONTAINER), {})

    @property
    def _exit(self) -> Object:
        states = (self._container.get(which, {}) for which in ("state", "lastState"))
        return next((state["terminated"] for state in states if "terminated" in state), {})


def last_warning(resource: Object, warnings: Iterable[Object]) -> str | None:
    events = [event for event in warnings if event["involvedObject"].get("uid") == resource["metadata"]["uid"]]
    return max(events, key=_last_seen).get("message") if events else None


def _last_seen(event: Object) -> str:
    return str(event.get("lastTimestamp") or event["metadata"]["creationTimestamp"])


def _seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


def _is_out_of_memory(exit: Object) -> bool:
    return exit.get("reason") == "OOMKilled" or exit.get("exitCode") == EXIT_OUT_OF_MEMORY


def _exit_message(pod: str, exit: Object) -> str:
    """Says how a pod's process ended. The kubelet keeps the end of a failed process's log as its `message`."""
    if _is_out_of_memory(exit):
        return tr("The process of pod {pod} ran out of memory. Raise the node's `memory`", pod=pod)
    records = [parse(line.encode(), 0.0) for line in exit.get("message", "").splitlines() if line.strip()]
    errors = [record["event"] for record in records if record["level"] in ("error", "critical")]
    ending = tr("The process of pod {pod} exited with status {status}", pod=pod, status=exit["exitCode"])
    return join(": ", [ending, str(errors[-1])[:500]]) if errors else ending
