"""Builds the Kubernetes objects that run a workload, as a pure function."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from lightkube.utils.quantity import parse_quantity

from duto_deploy.kubernetes import secrets
from duto_deploy.kubernetes.api import DEPLOYMENT, SECRET, SERVICE, STATEFUL_SET, Kind, Object
from duto_deploy.kubernetes.names import CONTAINER, labels_of, name_of, selector_of
from duto_deploy.kubernetes.options import Options
from duto_deploy.kubernetes.scalers import scaler
from duto_deploy.runner import Workload
from duto_runtime.sandbox import Grants
from duto_runtime.sdk.memory import LIMIT_VARIABLE

STATUS_PORT = 8421
LISTEN_PORT = 8422
POD_INDEX = "apps.kubernetes.io/pod-index"
USER = 10001

_MOUNT = "/run/duto"
_FENCED_FILE = ("--fenced-file", "/tmp/fenced")
_UNROUTE_SECONDS = 5
"""How long a Listener keeps accepting after its pod is deleted, while the cluster's proxies learn of that."""
_GRACE_SECONDS = 30
"""The time for that and for the runtime's drain together."""


class Manifests(NamedTuple):
    """The objects that one node should have."""

    workload: Workload
    secret: str
    copies: range
    """The acceptable numbers of copies. There are several if an autoscaler chooses."""
    objects: dict[tuple[Kind, str], Object]
    """The objects, in the order in which to apply them, and without the number of copies."""

    def nearest(self, copies: int) -> int:
        """Returns the acceptable number of copies that is nearest to this one."""
        return min(max(copies, self.copies[0]), self.copies[-1])


def manifests(workload: Workload, options: Options) -> Manifests:
    ref, listen = workload.ref, workload.spec.listen
    metadata = {"name": name_of(ref), "labels": labels_of(ref, options.store)}
    secret = secrets.node_secret(workload, options)
    common = {
        "selector": {"matchLabels": selector_of(ref)},
        "revisionHistoryLimit": 0,
        "template": _template(workload, secret["metadata"]["name"], options),
    }
    objects = [(SECRET, secret)]
    if listen:
        kind = DEPLOYMENT
        surge = {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": "100%"}}
        port = {"name": "http", "port": listen.port, "targetPort": "http"}
        service = {"metadata": metadata, "spec": {"selector": selector_of(ref), "ports": [port]}}
        objects.append((kind, {"metadata": metadata, "spec": common | {"strategy": surge}}))
        objects.append((SERVICE, merged(service, options.service)))
    else:
        kind = STATEFUL_SET
        # The runner deletes outdated pods itself: a rolling update would wait for ever on one that never got ready.
        specific = {
            "serviceName": name_of(ref),
            "podManagementPolicy": "Parallel",
            "updateStrategy": {"type": "OnDelete"},
        }
        objects.append((kind, {"metadata": metadata, "spec": common | specific}))
    scaling = scaler(workload, kind, options)
    return Manifests(
        workload,
        secret["metadata"]["name"],
        range(workload.copies, (workload.max_copies if scaling else workload.copies) + 1),
        {(kind, each["metadata"]["name"]): each for kind, each in [*objects, *scaling]},
    )


def merged(base: Any, patch: Any) -> Any:
    """Merges a patch into an object.

    Null removes a field. A list is extended, and its items replace those of the same name.
    """
    if isinstance(base, dict) and isinstance(patch, Mapping):
        both = base | {key: merged(base.get(key), value) for key, value in patch.items()}
        return {key: value for key, value in both.items() if value is not None}
    if isinstance(base, list) and isinstance(patch, list):
        names = [item["name"] for item in patch if isinstance(item, dict) and "name" in item]
        return [item for item in base if not (isinstance(item, dict) and item.get("name") in names)] + patch
    return patch


def _template(workload: Workload, secret: str, options: Options) -> Object:
    template = {
        "metadata": {"labels": labels_of(workload.ref, options.store)},
        "spec": {
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": _GRACE_SECONDS,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": USER,
                "runAsGroup": USER,
                "fsGroup": USER,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [
                _with_memory_limit(merged(_container(workload, secret, options), options.container), workload)
            ],
            "volumes": [secrets.volume(secret, workload), {"name": "tmp", "emptyDir": {}}],
        },
    }
    result: Object = merged(template, options.pod)
    return result


def _with_memory_limit(container: Object, workload: Workload) -> Object:
    """Applies a node's own `memory` over the general limit.

    It also lowers the request, which may not exceed the limit.
    """
    if (memory := workload.spec.memory) is None:
        return container
    resources = {"limits": {"memory": str(memory)}}
    if (parse_quantity(str(container.get("resources", {}).get("requests", {}).get("memory", 0))) or 0) > memory:
        resources["requests"] = {"memory": str(memory)}
    result: Object = merged(container, {"resources": resources})
    return result


def _limit_variables(options: Options) -> list[Object]:
    """Returns the variables for the sandbox and the memory limit.

    A function may use /dev/shm, which is the pod's own.
    """
    grants = Grants(list(options.sandbox_read), ["/dev/shm", *options.sandbox_write], [_MOUNT])
    sandbox = [{"name": name, "value": value.replace("$", "$$")} for name, value in grants.variables().items()]
    return [*sandbox, {"name": LIMIT_VARIABLE, "valueFrom": {"resourceFieldRef": {"resource": "limits.memory"}}}]


def _container(workload: Workload, secret: str, options: Options) -> Object:
    container = {
        "name": CONTAINER,
        "image": options.image,
        "command": ["python", "-P", "-m", "duto_runtime"],
        "args": [
            *("--spec", f"{_MOUNT}/{secrets.SPEC_FILE}", "--secrets", f"{_MOUNT}/{secrets.SECRETS_FOLDER}"),
            *("--status-host", "$(DUTO_BIND)", "--status-port", str(STATUS_PORT), "--open-metrics"),
        ],
        "workingDir": "/tmp",
        "env": [
            {"name": "DUTO_BIND", "value": "0.0.0.0"},
            {"name": "HOME", "value": "/tmp"},
            *_limit_variables(options),
        ],
        "ports": [{"name": "status", "containerPort": STATUS_PORT}],
        "volumeMounts": [
            {"name": secrets.VOLUME, "mountPath": _MOUNT, "readOnly": True},
            {"name": "tmp", "mountPath": "/tmp"},
        ],
        "startupProbe": _probe("/livez", period=1, failures=120),
        "livenessProbe": _probe("/livez", period=10, failures=4),
        "readinessProbe": _probe("/readyz", period=2, failures=5),
        "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}, "limits": {"memory": "1Gi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    specific: Object
    if workload.spec.listen:
        specific = {
            "args": ["--listen-host", "$(DUTO_BIND)", "--listen-port", str(LISTEN_PORT)],
            "ports": [{"name": "http", "containerPort": LISTEN_PORT}],
            "lifecycle": {"preStop": {"sleep": {"seconds": _UNROUTE_SECONDS}}},
        }
        if workload.spec.delivery_ids:  # It holds a slot, which a restart of the old pod must not take back.
            specific["args"] += _FENCED_FILE
    else:
        index = {"fieldRef": {"fieldPath": f"metadata.labels['{POD_INDEX}']"}}
        specific = {
            "args": ["--slot", "$(DUTO_SLOT)", *_FENCED_FILE],
            "env": [{"name": "DUTO_SLOT", "valueFrom": index}],
        }
    result: Object = merged(merged(container, specific), {"env": secrets.variables(secret, options)})
    return result


def _probe(path: str, period: int, failures: int) -> Object:
    request = {"path": path, "port": "status"}
    return {"httpGet": request, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures}
