"""Fakes the scheduler, the kubelet and kube-proxy. A pod is a local process with an address of 127.0.0.0/8.

The process gets the pod's command, environment and mounts. With no namespaces to give it, mount paths in its arguments
and variables are moved into a folder, 0.0.0.0 becomes its own address, and a service account comes as `KUBECONFIG`.
Its image, user and limits are not applied.
"""

import itertools
import os
import random
import re
import socket
import ssl
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest
from lightkube.utils.quantity import parse_quantity

from duto_deploy.host.ports import LOOPBACK
from duto_deploy.host.processes import child_environment
from duto_deploy.programs import default_cache
from tests.support.kubernetes import spawn

PROXY_LAG_SECONDS = 1.0


def _now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Kubelet:
    def __init__(self, namespace, folder):
        self.namespace = namespace
        self.folder = folder
        self.name = namespace.name
        self.pods = {}
        """The pods by uid, including those that have ended."""
        self.stopping = threading.Event()
        self._addresses = (f"127.{a}.{b}.{n}" for a, b in [random.sample(range(1, 255), 2)] for n in itertools.count(1))
        self._views = deque([(0.0, [])])
        self._thread = threading.Thread(target=self._sync)
        try:
            socket.create_server((next(self._addresses), 0)).close()
        except OSError:
            pytest.skip("Pods need all of 127.0.0.0/8 on loopback, as Linux has it")
        self._logs = ThreadingHTTPServer((LOOPBACK, 0), _LogRequest)
        self._logs.kubelet = self
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(namespace.cluster.certificate)
        self._logs.socket = context.wrap_socket(self._logs.socket, server_side=True)

    def __enter__(self):
        status = {
            "addresses": [{"type": "InternalIP", "address": LOOPBACK}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._logs.server_port}},
        }
        self.namespace.cluster.call("POST", "/api/v1/nodes", {"metadata": {"name": self.name}, "status": status})
        threading.Thread(target=self._logs.serve_forever, daemon=True).start()
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self._thread.join()
        for pod in self.pods.values():
            pod.join()
            print(f"--- {pod.name}", *(line.decode() for log in pod.logs for _, line in log[-25:]), sep="\n")
        self._logs.shutdown()
        self._logs.server_close()

    def running(self, prefix):
        """Returns the pods of the cluster whose names begin so, and which are ready and not being deleted."""
        pods = list(self.pods.values())
        return [p for p in pods if p.name.startswith(prefix) and p.ready and not (p.deleted or p.gone)]

    def route(self, service):
        """Returns where a connection to the Service goes, or None if it is refused. It lags as a real proxy does."""
        selector, (port,) = service["spec"]["selector"], service["spec"]["ports"]
        pods = [pod for pod in self._views[0][1] if selector.items() <= pod.manifest["metadata"]["labels"].items()]
        return f"{(pod := random.choice(pods)).address}:{pod.port(port['targetPort'])}" if pods else None

    def _sync(self):
        while not self.stopping.wait(0.1):
            found = {each["metadata"]["uid"]: each for each in self.namespace.all("pods", "").values()}
            for uid, manifest in found.items():
                if uid not in self.pods:
                    self.pods[uid] = pod = Pod(self, manifest, next(self._addresses))
                    pod.start()
            for uid, pod in self.pods.items():
                pod.gone = uid not in found
                pod.deleted = pod.gone or "deletionTimestamp" in found[uid]["metadata"]
            self._views.append((time.monotonic(), self.running("")))
            while len(self._views) > 1 and self._is_old(self._views[1][0]):
                self._views.popleft()

    @staticmethod
    def _is_old(then):
        return then < time.monotonic() - PROXY_LAG_SECONDS


class Pod(threading.Thread):
    def __init__(self, kubelet, manifest, address):
        super().__init__(name=manifest["metadata"]["name"])
        self.manifest, self.address = manifest, address
        self.uid = manifest["metadata"]["uid"]
        (self.container,) = manifest["spec"]["containers"]
        self.process = None
        self.logs = []
        self.ready = self.deleted = self.gone = False
        self.cut_off = False
        """Whether its machine has lost the cluster: it hears of no deletion, and still restarts the process."""
        self._kubelet, self._namespace = kubelet, kubelet.namespace
        self._folder = kubelet.folder / self.uid
        self._last_state = {}

    def port(self, name):
        return next(port["containerPort"] for port in self.container["ports"] if port["name"] == name)

    def said(self, text):
        return any(text.encode() in line for log in self.logs for _, line in log)

    def fail_liveness(self):
        about = {"kind": "Pod", "namespace": self._namespace.name, "name": self.name, "uid": self.uid}
        event = {"type": "Warning", "reason": "Unhealthy", "involvedObject": about, "lastTimestamp": _now()}
        message = "Liveness probe failed: HTTP probe failed with statuscode: 503"
        self._namespace.call("POST", "events", event | {"metadata": {"generateName": "e"}, "message": message})
        self.process.kill()

    def run(self):
        with suppress(AssertionError):  # deleted meanwhile
            self._namespace.call(
                "POST",
                f"pods/{self.name}/binding",
                {"metadata": self._identity(), "target": {"name": self._kubelet.name}},
            )
        launch = None
        while self._is_wanted():
            try:
                launch = launch or self._prepare()
            except AssertionError as missing:
                self._report({"waiting": {"reason": "CreateContainerConfigError", "message": str(missing)}})
            else:
                self._run_once(*launch)
            self._kubelet.stopping.wait(0.1)
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": self.uid}}
        with suppress(AssertionError):
            if not self._kubelet.stopping.is_set():
                self._namespace.call("DELETE", f"pods/{self.name}", options)

    def _identity(self):
        return {"name": self.name, "uid": self.uid}

    def _is_wanted(self):
        return not self._kubelet.stopping.is_set() and (self.cut_off or not self.deleted)

    def _run_once(self, command, environment, folder):
        with ExitStack() as stack:
            options = {"env": environment, "cwd": folder, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            self.process = process = spawn(stack, command, **options)
            self.logs.append(log := [])
            reader = threading.Thread(target=_keep, args=(process.stdout, log), daemon=True)
            reader.start()
            running, started = {"running": {"startedAt": _now()}}, False
            self._report(running)
            while self._is_wanted() and process.poll() is None:
                if not self.ready:
                    started = started or self._passes("startupProbe")
                    if started and self._passes("readinessProbe") and self._passes("livenessProbe"):
                        self.ready = True
                        self._report(running)
                time.sleep(0.1)
            if process.poll() is None and not self._kubelet.stopping.is_set():
                self._terminate(process)
        self.ready = False
        reader.join(5)
        message = b"\n".join(line for _, line in log[-80:])[-2048:].decode(errors="replace")
        code = process.returncode if process.returncode >= 0 else 128 - process.returncode
        ending = {"terminated": {"exitCode": code, "finishedAt": _now(), "message": message if code else ""}}
        self._report(ending)
        self._last_state = ending

    def _terminate(self, process):
        pause = self.container.get("lifecycle", {}).get("preStop", {}).get("sleep", {}).get("seconds", 0)
        self._kubelet.stopping.wait(0 if self.gone else pause)
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(self.manifest["spec"]["terminationGracePeriodSeconds"] - pause)

    def _passes(self, probe):
        request = self.container[probe]["httpGet"]
        connection = HTTPConnection(self.address, self.port(request["port"]), timeout=5)
        try:
            connection.request("GET", request["path"])
            return connection.getresponse().status == 200
        except (OSError, HTTPException):
            return False
        finally:
            connection.close()

    def _report(self, state):
        container = {"name": self.container["name"], "image": self.container["image"], "imageID": ""}
        container |= {"state": state, "lastState": self._last_state, "restartCount": max(0, len(self.logs) - 1)}
        status = {
            "phase": "Running" if self.logs else "Pending",
            "podIP": self.address,
            "podIPs": [{"ip": self.address}],
            "conditions": [{"type": "Ready", "status": str(self.ready), "lastTransitionTime": _now()}],
            "containerStatuses": [container | {"ready": self.ready, "started": self.ready}],
        }
        try:
            self._namespace.call("PATCH", f"pods/{self.name}/status", {"metadata": self._identity(), "status": status})
        except AssertionError as refused:
            print(self.name, refused)

    def _prepare(self):
        """Returns the command, environment and folder of its process."""
        spec, image = self.manifest["spec"], child_environment()
        image |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "DUTO_CACHE": str(default_cache())}
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        for mount in self.container["volumeMounts"]:
            folder, volume = self._folder / mount["mountPath"].lstrip("/"), volumes[mount["name"]]
            folder.mkdir(parents=True, exist_ok=True)
            if "projected" in volume:
                image["KUBECONFIG"] = str(self._namespace.kubeconfig(spec["serviceAccountName"]))
            if secret := volume.get("secret"):
                data = self._namespace.secret(secret["secretName"])
                for item in secret.get("items") or [{"key": key, "path": key} for key in data]:
                    (folder / item["path"]).parent.mkdir(exist_ok=True)
                    (folder / item["path"]).write_bytes(data[item["key"]])
        own = {}
        for source in self.container.get("envFrom", ()):
            own |= {key: value.decode() for key, value in self._namespace.secret(source["secretRef"]["name"]).items()}
        for variable in self.container["env"]:
            own[variable["name"]] = self._value(variable, own)
        command = [self._expand(word, own) for word in self.container["command"] + self.container.get("args", [])]
        folder = self._expand(self.container.get("workingDir", "/tmp"), {})
        return command, image | {"TMPDIR": self._expand("/tmp", {})} | own, folder

    def _value(self, variable, known):
        source = variable.get("valueFrom", {})
        if key := source.get("secretKeyRef"):
            return self._namespace.secret(key["name"])[key["key"]].decode()
        if source.get("resourceFieldRef", {}).get("resource") == "limits.memory":
            return str(int(parse_quantity(self.container["resources"]["limits"]["memory"])))
        if field := source.get("fieldRef"):
            labels = {f"metadata.labels['{key}']": value for key, value in self.manifest["metadata"]["labels"].items()}
            return (labels | {"status.podIP": self.address})[field["fieldPath"]]
        return self._expand(variable["value"], known)

    def _expand(self, text, known):
        if any(Path(text).is_relative_to(mount["mountPath"]) for mount in self.container["volumeMounts"]):
            return f"{self._folder}{text}"
        text = re.sub(r"\$\$|\$\((\w+)\)", lambda found: known.get(found[1], found[0]) if found[1] else "$", text)
        return self.address if text == "0.0.0.0" else text


def _keep(output, log):
    with output:
        log.extend((datetime.now(UTC), line.rstrip(b"\n")) for line in output)


class _LogRequest(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query, name = dict(parse_qsl(url.query)), url.path.split("/")[3]
        pod = [pod for pod in list(self.server.kubelet.pods.values()) if pod.name == name][-1]
        logs = pod.logs[:-1] if query.get("previous") == "true" else pod.logs
        since = datetime.fromisoformat(query.get("sinceTime", "2000-01-01T00:00:00Z"))
        lines = [(time, line) for time, line in logs[-1][-int(query["tailLines"]) :] if time >= since] if logs else []
        self.send_response(200 if logs else 400)
        self.end_headers()
        for when, line in lines:
            self.wfile.write(b"%b %b\n" % (when.strftime("%Y-%m-%dT%H:%M:%S.%f000Z").encode(), line))

    def log_message(self, *_):
        pass
