"""Reading a pod's state out of what Kubernetes says of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from duto_deploy.kubernetes.api import Object
from duto_deploy.kubernetes.logs import parse
from duto_deploy.kubernetes.manifests import POD_INDEX
from duto_deploy.kubernetes.names import CONTAINER
from duto_deploy.kubernetes.secrets import mounted_secret
from duto_i18n import tr
from duto_runtime.sdk.spec import EXIT_FENCED, EXIT_OUT_OF_MEMORY, Report

_ON_THE_WAY = ("ContainerCreating", "PodInitializing")
_PROBE_TO_EXIT_SECONDS = 45
"""From the last failed probe: the grace period, and some slack."""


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
    def leaving(self) -> bool:
        return "deletionTimestamp" in self.raw["metadata"]

    @property
    def ended(self) -> bool:
        return self.raw["status"].get("phase") in ("Failed", "Succeeded")

    @property
    def address(self) -> str | None:
        """Where its process answers, while it has one."""
        return self.raw["status"].get("podIP") if "running" in self._container.get("state", {}) else None

    @property
    def restarts(self) -> int:
        return int(self._container.get("restartCount", 0))

    @property
    def started(self) -> bool:
        """Its process has passed the start-up probe."""
        return bool(self._container.get("started"))

    @property
    def fenced(self) -> bool:
        """Its copy has lost its slot, and no process of this pod will claim that again."""
        return self._exit.get("exitCode") == EXIT_FENCED

    @property
    def out_of_memory(self) -> bool:
        return _is_out_of_memory(self._exit)

    def hung(self, warnings: Iterable[Object]) -> bool:
        """Whether its last process ended for failing the liveness probe."""
        if not (ended := self._exit.get("finishedAt")):
            return False
        return any(
            event["involvedObject"].get("uid") == self.uid
            and event.get("message", "").startswith("Liveness probe failed")
            and abs(_seconds(ended) - _seconds(_last_seen(event))) <= _PROBE_TO_EXIT_SECONDS
            for event in warnings
        )

    def excuse(self, warnings: Iterable[Object]) -> Report:
        """The report of a pod that has no process."""
        waiting = self._container.get("state", {}).get("waiting", {})
        if waiting.get("reason") not in (None, "CrashLoopBackOff", *_ON_THE_WAY):
            return Report("failing", f"Pod {self.name} cannot start: {waiting['reason']}: {waiting.get('message', '')}")
        if self._exit:
            return Report("failing", f"The process of pod {self.name} {_describe(self._exit)}")
        for condition in self.raw["status"].get("conditions", ()):
            if condition["type"] == "PodScheduled" and condition["status"] == "False":
                return Report("starting", f"Pod {self.name} waits for a machine: {condition.get('message', '')}")
        return Report("starting", last_warning(self.raw, warnings))

    @property
    def _container(self) -> Object:
        statuses = self.raw["status"].get("containerStatuses", ())
        return next((each for each in statuses if each["name"] == CONTAINER), {})

    @property
    def _exit(self) -> Object:
        states = (self._container.get(which, {}) for which in ("state", "lastState"))
        return next((state["terminated"] for state in states if "terminated" in state), {})


def last_warning(about: Object, warnings: Iterable[Object]) -> str | None:
    own = [event for event in warnings if event["involvedObject"].get("uid") == about["metadata"]["uid"]]
    return max(own, key=_last_seen).get("message") if own else None


def _last_seen(event: Object) -> str:
    return str(event.get("lastTimestamp") or event["metadata"]["creationTimestamp"])


def _seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


def _is_out_of_memory(exit: Object) -> bool:
    return exit.get("reason") == "OOMKilled" or exit.get("exitCode") == EXIT_OUT_OF_MEMORY


def _describe(exit: Object) -> str:
    """The kubelet keeps the end of a failed process's log as its message."""
    if _is_out_of_memory(exit):
        return tr("ran out of memory. Raise the node's `memory`")
    records = [parse(line.encode(), 0.0) for line in exit.get("message", "").splitlines() if line.strip()]
    errors = [record["event"] for record in records if record["level"] in ("error", "critical")]
    return f"exited with status {exit['exitCode']}" + (f": {str(errors[-1])[:500]}" if errors else "")
