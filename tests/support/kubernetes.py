"""A real Kubernetes control plane on loopback: etcd, the API server, and the controllers that make pods."""

import base64
import json
import signal
import ssl
import subprocess
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from duto_deploy.host.parent_watchdog import ParentWatchdog
from duto_deploy.host.ports import LOOPBACK, free_port
from duto_deploy.host.processes import child_environment
from tests.support.servers import obtaining, write_certificates
from tests.support.waiting import wait_for

CHART = Path(__file__).resolve().parents[2] / "deploy" / "chart"
_CONTROLLERS = "deployment,replicaset,statefulset,garbagecollector,serviceaccount,root-ca-cert-publisher,resourcequota"
_GROUPS = {
    "deployments": "apis/apps/v1",
    "statefulsets": "apis/apps/v1",
    "horizontalpodautoscalers": "apis/autoscaling/v2",
    "scaledobjects": "apis/keda.sh/v1alpha1",
    "triggerauthentications": "apis/keda.sh/v1alpha1",
}


def spawn(stack, command, **options):
    """Starts a process that ends with `stack`, or with the test run however that ends."""
    process = subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, **options)
    watchdog = ParentWatchdog(signal.SIGKILL, child_environment())
    watchdog.watch(process.pid)
    for step in (process.wait, watchdog.close, process.kill):
        stack.callback(step)
    return process


class Cluster:
    def __init__(self, folder, programs):
        with obtaining():
            self._etcd, self._server, self._helm = map(programs.find, ("etcd", "kube-apiserver", "helm"))
        self.folder = folder
        self.ca_file, self.certificate = folder / "ca.pem", folder / "server.pem"
        write_certificates(self.ca_file, self.certificate)
        self._ports = []
        for _ in range(3):
            self._ports.append(free_port(self._ports))
        self.url = f"https://{LOOPBACK}:{self._ports[0]}"
        token = uuid.uuid4().hex
        (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        self.admin = self.kubeconfig(token, "default")
        verify, headers = ssl.create_default_context(cafile=self.ca_file), {"Authorization": f"Bearer {token}"}
        self.http = httpx.Client(base_url=self.url, verify=verify, headers=headers, timeout=60, trust_env=False)
        self._stack = ExitStack()

    def __enter__(self):
        with ExitStack() as stack:
            self._start(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()
        self.http.close()

    def call(self, method, path, body=None, **params):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        response = self.http.request(method, path, json=body, params=params, headers={"Content-Type": kind})
        assert response.is_success, response.text
        return response.json()

    def namespace(self):
        """Creates a namespace whose pods must meet the strictest of Kubernetes's own security standards."""
        name = f"test-{uuid.uuid4().hex[:8]}"
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.call("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        return Namespace(self, name)

    def kubeconfig(self, token, namespace):
        path = self.folder / f"kubeconfig-{uuid.uuid4().hex[:8]}"
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "it", "cluster": {"server": self.url, "certificate-authority": str(self.ca_file)}}],
            "users": [{"name": "it", "user": {"token": token}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it", "namespace": namespace}}],
            "current-context": "it",
        }
        path.write_text(json.dumps(config))
        return path

    def helm(self, *arguments, values):
        environment = {"HOME": str(self.folder), "KUBECONFIG": str(self.admin)}
        command = [self._helm, *arguments, CHART, "--values", "-"]
        return subprocess.run(command, input=json.dumps(values), env=environment, capture_output=True, text=True)

    def _start(self, stack):
        key = rsa.generate_private_key(65537, 2048).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
        (self.folder / "accounts.key").write_bytes(key)
        etcd, peer = (f"http://{LOOPBACK}:{port}" for port in self._ports[1:])

        def run(program, *flags):
            log = stack.enter_context((self.folder / f"{program.name}.log").open("wb"))
            return spawn(stack, [program, *flags], cwd=self.folder, env={}, stdout=log, stderr=log)

        run(
            self._etcd,
            *("--data-dir=etcd", "--unsafe-no-fsync", f"--initial-cluster=default={peer}"),
            *(f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}"),
            *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
        )
        self.server = run(
            self._server,
            *(f"--etcd-servers={etcd}", f"--secure-port={self._ports[0]}", "--endpoint-reconciler-type=none"),
            *(
                f"--bind-address={LOOPBACK}",
                f"--advertise-address={LOOPBACK}",
                "--service-cluster-ip-range=10.0.0.0/24",
            ),
            *("--tls-cert-file=server.pem", "--tls-private-key-file=server.pem"),
            *("--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key"),
            *(f"--service-account-issuer={self.url}", "--token-auth-file=tokens.csv", "--authorization-mode=RBAC"),
        )
        wait_for(self._is_ready, 180, "the API server")
        run(
            self._server.with_name("kube-controller-manager"),
            *(f"--kubeconfig={self.admin}", f"--controllers={_CONTROLLERS}", "--leader-elect=false", "--secure-port=0"),
        )

    def _is_ready(self):
        assert self.server.poll() is None, (self.folder / "kube-apiserver.log").read_text()[-3000:]
        with suppress(httpx.TransportError):
            return self.http.get("/readyz").status_code == 200


class Namespace:
    """Represents a namespace as its administrator sees it."""

    def __init__(self, cluster, name):
        self.cluster = cluster
        self.name = name

    def call(self, method, path, body=None, **params):
        root = _GROUPS.get(path.split("/")[0], "api/v1")
        return self.cluster.call(method, f"/{root}/namespaces/{self.name}/{path}", body, **params)

    def all(self, plural, selector="app.kubernetes.io/managed-by=duto"):
        """Returns the objects of a kind, by name."""
        return {each["metadata"]["name"]: each for each in self.call("GET", plural, labelSelector=selector)["items"]}

    def secret(self, name):
        return {key: base64.b64decode(value) for key, value in self.call("GET", f"secrets/{name}")["data"].items()}

    def install(self, **values):
        done = self.cluster.helm("upgrade", "--install", "--namespace", self.name, "duto", values=values)
        assert done.returncode == 0, done.stderr

    def kubeconfig(self, account):
        token = self.call("POST", f"serviceaccounts/{account}/token", {"spec": {}})["status"]["token"]
        return self.cluster.kubeconfig(token, self.name)
