"""The `Runner` that gives each node a workload in a Kubernetes namespace."""

import time
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, NamedTuple

import structlog
from msgspec.structs import replace

from duto_deploy.errors import DeployError
from duto_deploy.faults import Faults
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
from duto_deploy.kubernetes.view import Found, Snapshot, View
from duto_deploy.runner import NodeRef, Replica, Workload
from duto_i18n import tr
from duto_runtime.sdk.spec import Report, Spec

log = structlog.get_logger()

_KINDS = (kinds.SECRET, kinds.STATEFUL_SET, kinds.DEPLOYMENT, kinds.SERVICE, kinds.HPA)
_KEDA_KINDS = (kinds.TRIGGER_AUTHENTICATION, kinds.SCALED_OBJECT)
_STEP_SECONDS = 1.0
"""After which `apply` leaves the rest to its next call, so that the lead is confirmed between."""
_RETRY_SECONDS = 3.0
_HANG = tr("The process was killed as hung: it failed its liveness probe")


class _Setback(NamedTuple):
    wanted: Manifests | None
    error: DeployError
    retry_at: float


def choose_scaling(api: Api, asked: Literal["auto", "duto", "keda", "hpa"]) -> Literal["duto", "keda", "hpa"]:
    has_keda = api.serves(kinds.SCALED_OBJECT)
    if asked == "keda" and not has_keda:
        raise DeployError(tr("The cluster has no KEDA. Install it, or set DUTO_KUBERNETES_SCALING to duto or hpa"))
    return asked if asked != "auto" else "keda" if has_keda else "duto"


def require_namespace(api: Api, store: str | None) -> None:
    """It must be readable and, once the store is known, hold no other's nodes: names would clash."""
    selector = f"{OF_ANY_DUTO},{STORE}!={store or ''}"
    for kind in (kinds.STATEFUL_SET, kinds.DEPLOYMENT):
        try:
            strangers, _ = api.read_all(kind, {"labelSelector": selector, "limit": "1"})
        except Refused as refused:
            raise DeployError(
                tr(
                    "{refused}. Duto needs the rights of its chart's Role in {namespace}",
                    refused=refused,
                    namespace=api.namespace,
                )
            ) from None
        if strangers and store:
            raise DeployError(
                f"Namespace {api.namespace} has nodes of a Duto with another store, such as "
                f"{strangers[0]['metadata']['name']}. Check DUTO_DATABASE, choose another --namespace, or remove them: "
                f"kubectl -n {api.namespace} delete statefulsets,deployments,services,secrets,hpa -l {OF_ANY_DUTO}"
            )


class KubernetesRunner:
    """All that it needs to know is in the namespace, so another runner can carry on where this one stopped."""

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
        self._setbacks: dict[NodeRef, _Setback] = {}
        self._restarts: dict[str, int] = {}
        self._hangs: deque[tuple[Spec, int, str]] = deque(maxlen=10_000)

    def apply(self, workloads: Sequence[Workload]) -> None:
        """A listener's replacement starts before it has exited, since only that refuses no connection."""
        self._wanted = {workload.ref: self._manifests(workload) for workload in workloads}
        seen = self._view.now()
        basis = self._wanted, self._published, seen.changes
        if basis == self._matched and not self._setbacks and not self._applier.leaving:
            return
        self._matched = None
        self._take_note(seen)
        deadline = time.monotonic() + _STEP_SECONDS
        with Faults() as faults:
            for ref in sorted({*self._wanted, *seen.nodes, *self._setbacks}, key=self._turn):
                if time.monotonic() > deadline:
                    return
                with faults.of(ref):
                    self._step(ref, seen.nodes.get(ref, Found()))
        self._matched = basis

    def live(self) -> Mapping[NodeRef, Mapping[int, Spec]]:
        return self._view.now().live

    def settled(self) -> bool:
        return self._matched is not None and all(
            len(found.pods) == found.copies
            and not any(p.leaving or p.secret != found.secret for p in found.pods.values())
            for found in self._view.now().nodes.values()
        )

    def replicas(self, ref: NodeRef) -> list[Replica]:
        if (wanted := self._wanted.get(ref)) is None:
            return []
        found = self._view.now().nodes.get(ref, Found())
        copies = wanted.nearest(found.copies)
        pods = {slot: pod for slot, pod in found.pods.items() if not pod.leaving}
        if wanted.workload.spec.listen:
            vacant = [slot for slot in range(copies) if slot not in pods][: max(0, copies - len(pods))]
            slots = sorted([*pods, *vacant])
        else:
            slots = list(range(copies))
        each = self._pool.map if len(slots) > 1 else map
        return list(each(lambda slot: self._replica(slot, pods.get(slot), found, wanted), slots))

    def host(self, ref: NodeRef) -> str | None:
        return f"{name_of(ref)}.{self._api.namespace}.svc"

    def hangs(self) -> list[tuple[Spec, int, str]]:
        return [self._hangs.popleft() for _ in range(len(self._hangs))]

    def logs(self, ref: NodeRef, limit: int, after: float = 0.0) -> list[dict[str, Any]]:
        """Only of the pods that exist. One whose machine does not answer is left out, unless it is the only one."""

        def read(slot: int, pod: Pod, previous: bool) -> list[Record]:
            records = read_log(self._api, pod.name, limit, after, previous=previous)
            return [record | {"slot": slot, "pod": pod.name} for record in records]

        pods = self._view.now().nodes.get(ref, Found()).pods
        reads = [
            self._pool.submit(read, slot, pod, previous)
            for slot, pod in pods.items()
            for previous in ([True, False] if pod.restarts else [False])
        ]
        answered = [each for each in reads if not each.exception()] or reads
        # While a container waits to be restarted, its log and the previous one are the same.
        records = {(r["time"], r["slot"], str(r["event"])): r for each in answered for r in each.result()}
        return sorted(records.values(), key=lambda record: record["time"])[-limit:]

    def forget(self, keep: Collection[NodeRef]) -> None:
        self._published = frozenset(keep)

    def close(self) -> None:
        self._view.close()
        self._pool.shutdown(wait=False)

    def _manifests(self, workload: Workload) -> Manifests:
        known = self._wanted.get(workload.ref)
        is_same = known and (known.workload is workload or known.workload == workload)
        return known if known and is_same else manifests(workload, self._options)

    def _turn(self, ref: NodeRef) -> float:
        """Those that have failed come last, so that slow failures starve no other node."""
        return self._setbacks[ref].retry_at if ref in self._setbacks else 0.0

    def _step(self, ref: NodeRef, found: Found) -> None:
        wanted, setback = self._wanted.get(ref), self._setbacks.get(ref)
        if setback and setback.wanted is wanted and time.monotonic() < setback.retry_at:
            return
        try:
            self._applier.match(found, wanted, published=ref in self._published)
        except DeployError as error:
            if setback is None or str(setback.error) != str(error):
                log.error(str(error), pipeline=ref.pipeline, node=ref.node)
            self._setbacks[ref] = _Setback(wanted, error, time.monotonic() + _RETRY_SECONDS)
        else:
            self._setbacks.pop(ref, None)

    def _take_note(self, seen: Snapshot) -> None:
        """Of the copies that the kubelet has replaced as hung, and of what has gone."""
        restarts = {}
        for ref, found in seen.nodes.items():
            for slot, pod in found.pods.items():
                restarts[pod.uid] = pod.restarts
                restarted = pod.restarts > self._restarts.get(pod.uid, pod.restarts)
                if restarted and pod.hung(self._view.warnings.all()) and (spec := seen.live.get(ref, {}).get(slot)):
                    self._hangs.append((spec, slot, _HANG))
        self._restarts = restarts
        self._reports.keep_only(restarts)
        objects = (each for found in seen.nodes.values() for each in found.objects.values())
        self._applier.keep_only({*restarts, *(each["metadata"]["uid"] for each in objects)})

    def _replica(self, slot: int, pod: Pod | None, found: Found, wanted: Manifests) -> Replica:
        if pod is None:
            report = Report("starting", None if slot in found.pods else self._why_no_pod(found))
        elif pod.address:
            report = self._reports.of(pod, pod.address, status_token(wanted.workload.ref, self._options))
        else:
            report = pod.excuse(self._view.warnings.all())
        if pod and pod.secret != wanted.secret:
            report = replace(report, state="starting", error=None)
        if setback := self._setbacks.get(wanted.workload.ref):
            if isinstance(setback.error, Refused) and setback.error.status < 500:
                report = replace(report, state="failing", error=str(setback.error))
            elif report.state == "starting":
                report = replace(report, error=str(setback.error))
        if pod is None:
            return Replica(slot, None, 0, report)
        return Replica(slot, None, pod.restarts, report, pod.name, pod.out_of_memory)

    def _why_no_pod(self, found: Found) -> str | None:
        """Such as a quota. A Deployment says it in a condition, and a StatefulSet only in an event."""
        if (controller := found.controller) is None:
            return None
        conditions = controller.get("status", {}).get("conditions", ())
        failures = (each.get("message") for each in conditions if each["type"] == "ReplicaFailure")
        return next(failures, None) or last_warning(controller, self._view.warnings.all())
