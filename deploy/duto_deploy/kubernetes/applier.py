"""Makes one node's objects match its manifests, with no call for an object that already does."""

import time
from collections.abc import Collection

import structlog

from duto_deploy.kubernetes.api import DEPLOYMENT, POD, SECRET, SERVICE, STATEFUL_SET, Api, Kind, Object
from duto_deploy.kubernetes.manifests import Manifests
from duto_deploy.kubernetes.pods import Pod
from duto_deploy.kubernetes.view import NodeObjects, View

log = structlog.get_logger()

LOST_SECONDS = 15.0
"""How long a pod may run past its grace period before its machine counts as lost."""


class Applier:
    """Creates, updates and deletes the Kubernetes objects of each node, so that they match its manifests."""

    def __init__(self, api: Api, view: View) -> None:
        self._api = api
        self._view = view
        self._applied: dict[str, tuple[Object, Object]] = {}
        """The last applied manifest and the spec that the server made of it, for each object's uid.

        If the object's spec now differs, somebody has edited it.
        """
        self._deleted: set[str] = set()
        self.terminating: dict[str, float] = {}
        """The time at which each terminating pod is deleted by force, for each pod's uid."""

    def match(self, node: NodeObjects, wanted: Manifests | None, *, published: bool) -> None:
        """Applies and deletes objects until the node has only the `wanted` ones.

        A paused node keeps its Service, and so its address.
        """
        for pod in node.pods.values():
            if pod.terminating:
                self._force_delete_if_overdue(pod)
            elif pod.fenced:
                self._delete(POD, pod.raw)
                log.warning("replacing a pod whose copy has lost its slot", pod=pod.name)
        objects = wanted.objects if wanted else {}
        kept = {(SECRET, name) for name in node.secrets_in_use}
        # Deleting comes first, so that an autoscaler is gone before its node is scaled to nothing.
        for (kind, name), resource in reversed(node.objects.items()):
            is_paused_address = kind == SERVICE and published and not wanted
            if (kind, name) not in objects and (kind, name) not in kept and not is_paused_address:
                self._delete(kind, resource)
        if wanted is None:
            return
        copies = wanted.nearest(node.copies)
        is_current = True
        for (kind, name), manifest in objects.items():
            present = node.objects.get((kind, name))
            if kind not in (STATEFUL_SET, DEPLOYMENT):
                if not self._matches(kind, present, manifest):
                    self._apply(kind, manifest, manifest)
            elif not self._matches(kind, present, manifest) or copies != node.copies:
                self._apply(kind, manifest, manifest | {"spec": manifest["spec"] | {"replicas": copies}})
                is_current = False
        for pod in node.outdated() if is_current else ():
            self._delete(POD, pod.raw)

    def keep_only(self, uids: Collection[str]) -> None:
        self._applied = {uid: applied for uid, applied in self._applied.items() if uid in uids}
        self._deleted.intersection_update(uids)
        self.terminating = {uid: deadline for uid, deadline in self.terminating.items() if uid in uids}

    def _force_delete_if_overdue(self, pod: Pod) -> None:
        """Deletes by force a pod on a lost machine, for which a StatefulSet would wait for ever.

        That is safe, because the next copy fences the one there.
        """
        now, grace = time.monotonic(), pod.raw["metadata"].get("deletionGracePeriodSeconds", 0)
        if now > self.terminating.setdefault(pod.uid, now + grace + LOST_SECONDS) and grace:
            self._api.delete(POD, pod.raw, at_once=True)
            log.warning("gave up on a pod that does not stop", pod=pod.name)

    def _matches(self, kind: Kind, present: Object | None, manifest: Object) -> bool:
        if present is None:
            return False
        return kind == SECRET or self._applied.get(present["metadata"]["uid"]) == (
            manifest,
            _spec_without_replicas(present),
        )

    def _apply(self, kind: Kind, manifest: Object, whole: Object) -> None:
        result = self._api.apply(kind, whole)
        self._applied[result["metadata"]["uid"]] = manifest, _spec_without_replicas(result)
        self._view.informers[kind].put(result)

    def _delete(self, kind: Kind, resource: Object) -> None:
        metadata = resource["metadata"]
        if "deletionTimestamp" not in metadata and metadata["uid"] not in self._deleted:
            self._api.delete(kind, resource)
            self._deleted.add(metadata["uid"])


def _spec_without_replicas(resource: Object) -> Object:
    return {key: value for key, value in resource.get("spec", {}).items() if key != "replicas"}
