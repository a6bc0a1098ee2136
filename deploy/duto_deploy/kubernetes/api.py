"""Makes Duto's calls to the Kubernetes API server, on plain dicts.

lightkube finds the cluster and signs in. Its own client is not used, because it cannot read a crashed container's log,
delete by uid, or give up on a watch whose server has vanished.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import httpx2
import msgspec
import yaml
from lightkube import ConfigError, KubeConfig
from lightkube.config.client_adapter import Client, ConnectionParams

from duto_deploy.errors import DeployError
from duto_i18n import edited, tr

Object = dict[str, Any]

WATCH_SECONDS = 300


class Kind(NamedTuple):
    api_version: str
    name: str
    plural: str


POD = Kind("v1", "Pod", "pods")
EVENT = Kind("v1", "Event", "events")
SECRET = Kind("v1", "Secret", "secrets")
SERVICE = Kind("v1", "Service", "services")
DEPLOYMENT = Kind("apps/v1", "Deployment", "deployments")
STATEFUL_SET = Kind("apps/v1", "StatefulSet", "statefulsets")
HPA = Kind("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
SCALED_OBJECT = Kind("keda.sh/v1alpha1", "ScaledObject", "scaledobjects")
TRIGGER_AUTHENTICATION = Kind("keda.sh/v1alpha1", "TriggerAuthentication", "triggerauthentications")


class Refused(DeployError):
    """The API server answered with an error status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(tr("Kubernetes refused: {reason}", reason=message))
        self.status = status


class Api:
    """A client for one namespace.

    It signs in by `KUBECONFIG`, the pod's service account or `~/.kube/config`, in that order.
    """

    def __init__(self, namespace: str | None) -> None:
        try:
            path = os.environ.get("KUBECONFIG")
            config = (KubeConfig.from_file(path) if path else KubeConfig.from_env()).get()
            if config is None or config.user is None:
                raise ConfigError(tr("its current context has no user"))
            self._server = config.cluster.server
            is_local = httpx2.URL(self._server).host in ("127.0.0.1", "::1", "localhost")
            self._http = Client(config, ConnectionParams(trust_env=not is_local))
        except (ConfigError, OSError, yaml.YAMLError, LookupError, TypeError, ValueError) as error:
            # A parser's message would quote the file, which holds credentials.
            cause = error if isinstance(error, ConfigError | OSError) else tr("the file is not a kubeconfig")
            raise DeployError(
                tr("Cannot sign in to Kubernetes: {cause}. Set KUBECONFIG to one kubeconfig file", cause=cause)
            ) from None
        self.namespace = namespace or config.namespace

    def close(self) -> None:
        self._http.close()

    def serves(self, kind: Kind) -> bool:
        """Returns whether the cluster has the API group of this kind."""
        try:
            self._call("GET", f"/apis/{kind.api_version}")
        except Refused as refused:
            if refused.status != 404:
                raise
            return False
        return True

    def read_all(self, kind: Kind, query: Mapping[str, str]) -> tuple[list[Object], str]:
        """Returns the matching objects, and the resource version from which to watch them."""
        listing = msgspec.json.decode(self._call("GET", self._path(kind), params=query))
        return listing["items"], listing["metadata"]["resourceVersion"]

    def watch(self, kind: Kind, query: Mapping[str, str], version: str) -> Iterator[tuple[str, Object]]:
        """Yields the type and object of each change. It ends after `WATCH_SECONDS`, or when the version has expired."""
        params = {**query, "watch": "true", "resourceVersion": version, "timeoutSeconds": str(WATCH_SECONDS)}
        timeout = httpx2.Timeout(10, read=WATCH_SECONDS + 10)
        with (
            self._connection_errors(),
            self._http.stream("GET", self._path(kind), params=params, timeout=timeout) as response,
        ):
            _require_success(response)
            for line in _lines(response.iter_bytes()):
                event = msgspec.json.decode(line)
                if event["type"] == "ERROR":
                    return
                yield event["type"], event["object"]

    def apply(self, kind: Kind, manifest: Object) -> Object:
        """Does a server-side apply: Duto's fields become as given, and those that others have added stay."""
        answer = self._call(
            "PATCH",
            f"{self._path(kind)}/{manifest['metadata']['name']}",
            params={"fieldManager": "duto", "force": "true"},
            headers={"Content-Type": "application/apply-patch+yaml"},
            content=msgspec.json.encode({"apiVersion": kind.api_version, "kind": kind.name} | manifest),
        )
        return msgspec.json.decode(answer, type=Object)

    def delete(self, kind: Kind, resource: Object, *, at_once: bool = False) -> None:
        """Deletes exactly this object, and never a newer one of the same name."""
        options: Object = {"propagationPolicy": "Background", "preconditions": {"uid": resource["metadata"]["uid"]}}
        if at_once:
            options["gracePeriodSeconds"] = 0
        try:
            self._call("DELETE", f"{self._path(kind)}/{resource['metadata']['name']}", json=options)
        except Refused as refused:
            if refused.status not in (404, 409):
                raise

    def log(self, pod: str, params: Mapping[str, str]) -> bytes:
        return self._call("GET", f"{self._path(POD)}/{pod}/log", params=params)

    def _path(self, kind: Kind) -> str:
        root = "apis" if "/" in kind.api_version else "api"
        return f"/{root}/{kind.api_version}/namespaces/{self.namespace}/{kind.plural}"

    def _call(self, method: str, path: str, **options: Any) -> bytes:
        with self._connection_errors():
            response = self._http.request(method, path, **options)
            _require_success(response)
        return response.content

    @contextmanager
    def _connection_errors(self) -> Iterator[None]:
        try:
            yield
        except (httpx2.RequestError, ConfigError, OSError) as error:
            cause = error or type(error).__name__
            raise DeployError(
                tr("Cannot reach Kubernetes at {server}: {error}", server=self._server, error=cause)
            ) from None


def _require_success(response: httpx2.Response) -> None:
    if not response.is_success:
        try:
            message = msgspec.json.decode(response.read(), type=Object)["message"]
        except (msgspec.DecodeError, KeyError):
            message = tr("status {status}", status=response.status_code)
        raise Refused(response.status_code, edited(message, lambda text: text[:1000]))


def _lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Splits a stream at newlines only. httpx would also split at U+0085, which JSON leaves unescaped."""
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from lines
