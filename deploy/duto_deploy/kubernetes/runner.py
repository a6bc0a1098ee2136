"""Implements the `Runner` that gives each node a workload in a Kubernetes namespace."""

import time
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, NamedTuple

import structlog
from msgspec.structs import replace

from duto_deploy.errors import DeployError
from duto_deploy.kubernetes import api as kinds
from duto_deploy.kubernetes.api import Api, Refused
from duto_deploy.kubernetes.applier import Applier
from duto_deploy.kubernetes.logs import Record, read_log
from duto_deploy.kubernetes.manifests import Manifests, manifests
from duto_deploy.kubernetes.names import OF_ANY_DUTO, STORE, name_of
from duto_deploy.kubernetes.options import Options
from duto_deploy.kubernetes.pods import Pod, last_warning
from duto_deploy.kubernetes.reports import Reports
from duto_deploy.kubernetes.secrets import status_token
from duto_deploy.kubernetes.view import NodeObjects, Snapshot, View
from duto_deploy.node_errors import NodeErrors
from duto_deploy.runner import NodeRef, Replica, Workload
from duto_i18n import tr
from duto_runtime.sdk.spec import Report, Spec

log = structlog.get_logger()

_KINDS = (kinds.SECRET, kinds.STATEFUL_SET, kinds.DEPLOYMENT, kinds.SERVICE, kinds.HPA)
_KEDA_KINDS = (kinds.TRIGGER_AUTHENTICATION, kinds.SCALED_OBJECT)
_STEP_SECONDS = 1.0
"""The time after which `apply` leaves the rest to its next call, so that leadership is confirmed in between."""
_RETRY_SECONDS = 3.0
_HANG_MESSAGE = tr("The process was killed as hung: it failed its liveness probe")


class _FailedStep(NamedTuple):
    wanted: Manifests | None
    error: DeployError
    retry_at: float


def choose_scaling(api: Api, asked: Literal["auto", "duto", "keda", "hpa"]) -> Literal["duto", "keda", "hpa"]:
    """Chooses what scales the nodes. `auto` means KEDA if the cluster has it, and otherwise Duto."""
    has_keda = api.serves(kinds.SCALED_OBJECT)
    if asked == "keda" and not has_keda:
        raise DeployError(tr("The cluster has no KEDA. Install it, or set DUTO_KUBERNETES_SCALING to duto or hpa"))
    if asked != "auto":
        return asked
    return "keda" if has_keda else "duto"


def require_namespace(api: Api, store: str | None) -> None:
    """Checks that the namespace is readable and, if the store is known, that it has no nodes of another Duto."""
    selector = f"{OF_ANY_DUTO},{STORE}!={store or ''}"
    for kind in (kinds.STATEFUL_SET, kinds.DEPLOYMENT):
        try:
            foreign, _ = api.read_all(kind, {"labelSelector": selector, "limit": "1"})
        except Refused as refused:
            raise DeployError(
                tr(
                    "{error}. Duto needs the rights of its chart's Role in {namespace}",
                    error=refused,
                    namespace=api.namespace,
                )
            ) from None
        if foreign and store:
            resources = "statefulsets,deployments,services,secrets,hpa"
            command = f"kubectl -n {api.namespace} delete {resources} -l {OF_ANY_DUTO}"  # verbatim
            raise DeployError(
                tr(
                    "Namespace {namespace} has nodes of a Duto with another store, such as {example}. "
                    "Check DUTO_DATABASE, choose another --namespace, or remove them: {command}",
                    namespace=api.namespace,
                    example=foreign[0]["metadata"]["name"],
                    command=command,
                )
            )


class KubernetesRunner:
    """Runs nodes on Kubernetes. All its state is in the namespace, so another runner can continue where it stopped."""

    def __init__(self, api: Api, options: Options) -> None:
        require_namespace(api, options.store)
        self.scales = options.scaling != "duto"
        self._api = api
        self._options = options
        self._view = View(api, (*_KINDS, *(_KEDA_KINDS if api.serves(kinds.SCALED_OBJECT) else ())), options.store)
        self._applier = Applier(api, self._view)
        self._reports = Reports()
        self._pool = ThreadPoolExecutor(16, "pods")
        self._wanted: dict[NodeRef, Manifests] = {}
        self._published: frozenset[NodeRef] = frozenset()
        self._matched: object = None
        """The state that the last complete `apply` matched, or None."""
        self._failed_steps: dict[NodeRef, _FailedStep] = {}
        self._restarts: dict[str, int] = {}
        self._hangs: deque[tuple[Spec, int, str]] = deque(maxlen=10_000)

    def apply(self, workloads: Sequence[Workload]) -> None:
        """Takes one step.

        A Listener's replacement starts before the old copy exits, so that no connection is refused.
        """
        self._wanted = {workload.ref: self._manifests(workload) for workload in workloads}
        snapshot = self._view.now()
        basis = self._wanted, self._published, snapshot.changes
        if basis == self._matched and not self._failed_steps and not self._applier.terminating:
            return
        self._matched = None
        self._record_changes(snapshot)
        deadline = time.monotonic() + _STEP_SECONDS
        with NodeErrors() as errors:
            for ref in sorted({*self._wanted, *snapshot.nodes, *self._failed_steps}, key=self._priority):
                if time.monotonic() > deadline:
                    return
                with errors.catch(ref):
                    self._step(ref, snapshot.nodes.get(ref, NodeObjects()))
        self._matched = basis

    def live(self) -> Mapping[NodeRef, Mapping[int, Spec]]:
        return self._view.now().live

    def settled(self) -> bool:
        return self._matched is not None and all(
            len(node.pods) == node.copies
            and not any(p.terminating or p.secret != node.secret for p in node.pods.values())
            for node in self._view.now().nodes.values()
        )

    def replicas(self, ref: NodeRef) -> list[Replica]:
        if (wanted := self._wanted.get(ref)) is None:
            return []
        node = self._view.now().nodes.get(ref, NodeObjects())
        copies = wanted.nearest(node.copies)
        pods = {slot: pod for slot, pod in node.pods.items() if not pod.terminating}
        if wanted.workload.spec.listen:
            vacant = [slot for slot in range(copies) if slot not in pods][: max(0, copies - len(pods))]
            slots = sorted([*pods, *vacant])
        else:
            slots = list(range(copies))
        map_slots = self._pool.map if len(slots) > 1 else map
        return list(map_slots(lambda slot: self._replica(slot, pods.get(slot), node, wanted), slots))

    def host(self, ref: NodeRef) -> str | None:
        return f"{name_of(ref)}.{self._api.namespace}.svc"

    def hangs(self) -> list[tuple[Spec, int, str]]:
        return [self._hangs.popleft() for _ in range(len(self._hangs))]

    def logs(self, ref: NodeRef, limit: int, after: float = 0.0) -> list[dict[str, Any]]:
        """Reads the logs of the pods that exist. A pod whose machine does not answer is left out, unless all are."""

        def read(slot: int, pod: Pod, previous: bool) -> list[Record]:
            records = read_log(self._api, pod.name, limit, after, previous=previous)
            return [record | {"slot": slot, "pod": pod.name} for record in records]

        pods = self._view.now().nodes.get(ref, NodeObjects()).pods
        reads = [
            self._pool.submit(read, slot, pod, previous)
            for slot, pod in pods.items()
            for previous in ([True, False] if pod.restarts else [False])
        ]
        answered = [future for future in reads if not future.exception()] or reads
        # While a container waits to be restarted, its log and the previous one are the same.
        records = {(r["time"], r["slot"], str(r["event"])): r for future in answered for r in future.result()}
        return sorted(records.values(), key=lambda record: record["time"])[-limit:]

    def forget(self, keep: Collection[NodeRef]) -> None:
        self._published = frozenset(keep)

    def close(self) -> None:
        self._view.close()
        self._pool.shutdown(wait=False)

    def _manifests(self, workload: Workload) -> Manifests:
        previous = self._wanted.get(workload.ref)
        is_same = previous and (previous.workload is workload or previous.workload == workload)
        return previous if previous and is_same else manifests(workload, self._options)

    def _priority(self, ref: NodeRef) -> float:
        """Puts the nodes that have failed last, so that slow failures starve no other node."""
        return self._failed_steps[ref].retry_at if ref in self._failed_steps else 0.0

    def _step(self, ref: NodeRef, node: NodeObjects) -> None:
        wanted, failed = self._wanted.get(ref), self._failed_steps.get(ref)
        if failed and failed.wanted is wanted and time.monotonic() < failed.retry_at:
            return
        try:
            self._applier.match(node, wanted, published=ref in self._published)
        except DeployError as error:
            if failed is None or str(failed.error) != str(error):
                log.error(str(error), pipeline=ref.pipeline, node=ref.node)
            self._failed_steps[ref] = _FailedStep(wanted, error, time.monotonic() + _RETRY_SECONDS)
        else:
            self._failed_steps.pop(ref, None)

    def _record_changes(self, snapshot: Snapshot) -> None:
        """Records the copies that the kubelet has restarted as hung, and forgets the objects that are gone."""
        restarts = {}
        for ref, node in snapshot.nodes.items():
            for slot, pod in node.pods.items():
                restarts[pod.uid] = pod.restarts
                restarted = pod.restarts > self._restarts.get(pod.uid, pod.restarts)
                if restarted and pod.hung(self._view.warnings.all()) and (spec := snapshot.live.get(ref, {}).get(slot)):
                    self._hangs.append((spec, slot, _HANG_MESSAGE))
        self._restarts = restarts
        self._reports.keep_only(restarts)
        objects = (each for node in snapshot.nodes.values() for each in node.objects.values())
        self._applier.keep_only({*restarts, *(each["metadata"]["uid"] for each in objects)})

    def _replica(self, slot: int, pod: Pod | None, node: NodeObjects, wanted: Manifests) -> Replica:
        if pod is None:
            report = Report("starting", None if slot in node.pods else self._why_no_pod(node))
        elif pod.address:
            report = self._reports.of(pod, pod.address, status_token(wanted.workload.ref, self._options))
        else:
            report = pod.idle_report(self._view.warnings.all())
        if pod and pod.secret != wanted.secret:
            report = replace(report, state="starting", error=None)
        if failed := self._failed_steps.get(wanted.workload.ref):
            if isinstance(failed.error, Refused) and failed.error.status < 500:
                report = replace(report, state="failing", error=str(failed.error))
            elif report.state == "starting":
                report = replace(report, error=str(failed.error))
        if pod is None:
            return Replica(slot, None, 0, report)
        return Replica(slot, None, pod.restarts, report, pod.name, pod.out_of_memory)

    def _why_no_pod(self, node: NodeObjects) -> str | None:
        """Returns why no pod was made, such as a quota.

        A Deployment says it in a condition, and a StatefulSet in an event.
        """
        if (controller := node.controller) is None:
            return None
        conditions = controller.get("status", {}).get("conditions", ())
        failures = (each.get("message") for each in conditions if each["type"] == "ReplicaFailure")
        return next(failures, None) or last_warning(controller, self._view.warnings.all())
