"""A real `duto up`, driven as a user drives it: through its API and its command line."""

import json
import os
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import httpx
import psutil
import psycopg

from duto_controlplane.config.home import Home
from duto_deploy.host.ports import free_port
from duto_deploy.host.processes import OWNER_VARIABLE
from tests.support.waiting import wait_for

COMMAND = str(Path(sys.executable).with_name("duto"))
PASS_THROUGH = """package main

import "duto"

func Process(m duto.Message) ([]duto.Message, error) {
	return []duto.Message{m}, nil
}
"""


def http_input(id=1, **config):
    return {"id": id, "type": "input.http", "config": {"key": "id"} | config}


def go(id, reads, source=PASS_THROUGH, **config):
    return {"id": id, "type": "transform.go", "from": reads, "config": {"source": source, **config}}


def postgres(id, reads, secret, table="orders", **config):
    config = {"dsn": {"secret": secret}, "table": table, **config}
    return {"id": id, "type": "output.postgres", "from": reads, "config": config}


def query(dsn, statement, *parameters):
    """Returns the rows, or none while the table or the server is not there."""
    try:
        with psycopg.connect(dsn, autocommit=True) as connection:
            cursor = connection.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description else []
    except (psycopg.errors.UndefinedTable, psycopg.OperationalError):
        return []


def row_count(dsn, table="orders"):
    return next(iter(query(dsn, f"SELECT count(*) FROM {table}")), [0])[0]


class Duto:
    def __init__(self, home, *flags, env=None, command=COMMAND):
        self.home = Path(home)
        self.token = f"test-{uuid.uuid4().hex}"
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.log = self.home.with_name(f"{self.home.name}.log")
        self.env = os.environ | {"DUTO_HOME": str(home), "DUTO_TOKEN": self.token} | (env or {})
        self.flags = list(flags)
        self.process = None
        self._command = command
        headers = {"Authorization": f"Bearer {self.token}"}
        self.api = httpx.Client(base_url=f"{self.url}/api/v1", headers=headers, timeout=200, trust_env=False)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self.api.close()

    def start(self):
        with self.log.open("ab") as log:
            command = [self._command, "up", "--port", str(self.port), *self.flags]
            self.process = subprocess.Popen(command, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            wait_for(self._is_healthy, 240, "duto up")
        except BaseException:
            self.stop()
            raise

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(120)

    def processes(self):
        """Returns every live process that was started from this home."""
        owner = Home(self.home).owner
        everything = psutil.process_iter(["environ", "status", "cmdline"])
        return [p for p in everything if (p.info["environ"] or {}).get(OWNER_VARIABLE) == owner]

    def cli(self, *arguments, stdin=None, env=None):
        command = [self._command, *map(str, arguments)]
        environment = self.env | (env or {})
        return subprocess.run(command, env=environment, input=stdin or "", capture_output=True, text=True, timeout=200)

    def call(self, method, path, body=None, expect=None, **params):
        response = self.api.request(method, path, json=body, params=params or None)
        assert response.status_code == expect if expect else response.is_success, f"{response}: {response.text}"
        return response.json() if response.content else None

    def secret(self, value):
        """Stores a secret under a new name, and returns that."""
        name = f"secret-{uuid.uuid4().hex[:8]}"
        self.call("PUT", f"/secrets/{name}", {"value": value})
        return name

    def pipeline(self, name=None):
        return Pipeline(self, name or f"p{uuid.uuid4().hex[:10]}")

    def _is_healthy(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return self.api.get(f"{self.url}/healthz").status_code == 200
        except httpx.TransportError:
            return False


class Pipeline:
    def __init__(self, duto, name):
        self.duto = duto
        self.name = name

    def call(self, method, path="", body=None, expect=None, **params):
        return self.duto.call(method, f"/pipelines/{self.name}{path}", body, expect, **params)

    def save(self, *nodes):
        return self.call("PUT", "/draft", {"name": self.name, "nodes": list(nodes)})

    def publish(self, *nodes, expect=201, **consent):
        if nodes:
            self.save(*nodes)
        return self.call("POST", "/publish", consent, expect)

    def nodes(self):
        return {node["id"]: node for node in self.call("GET")["nodes"]}

    def pids(self):
        return {id: [replica["pid"] for replica in node["replicas"]] for id, node in self.nodes().items()}

    def topics(self, **params):
        """Returns the topics by name, without the pipeline's prefix."""
        items = self.duto.call("GET", "/topics", pipeline=self.name, **params)["items"]
        return {item["name"].removeprefix(f"{self.name}-"): item for item in items}

    def messages(self, topic):
        path = f"/topics/{self.name}-{topic}/messages"
        return self.duto.call("GET", path, start="earliest", limit=1000)["items"]

    def dead_letters(self, node):
        return self.call("GET", f"/nodes/{node}/dead-letters", limit=1000)["items"]

    def logs(self, node):
        return self.call("GET", f"/nodes/{node}/logs", limit=5000)["items"]

    def send(self, *values, node=1):
        """Posts JSON values as one NDJSON request, and requires that they are acknowledged."""
        body = "\n".join(json.dumps(value) for value in values)
        response = self.post(body, {"Content-Type": "application/x-ndjson"}, node)
        assert response.status_code == 202, response.text

    def post(self, body, headers=None, node=1):
        return httpx.post(self.nodes()[node]["endpoint"], content=body, headers=headers, timeout=90, trust_env=False)

    def wait(self, condition, what, timeout=90):
        """Waits until `condition(nodes)` holds, and returns the nodes."""
        try:
            return wait_for(lambda: condition(nodes := self.nodes()) and nodes, timeout, what)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{json.dumps(self.nodes(), indent=1)}") from None

    def wait_running(self):
        def running(nodes):
            return all(node["state"] in ("running", "paused") and not node["error"] for node in nodes.values())

        return self.wait(running, "every node to run")

    def wait_caught_up(self):
        """Waits twice until there is no lag, because one poll of several groups is not a snapshot."""

        def caught_up(nodes):
            return all(node["lag"] == 0 for node in nodes.values() if node["group"] and node["state"] != "paused")

        for _ in range(2):
            self.wait(caught_up, "every lag to be 0")

    def wait_failing(self, node):
        """Waits until the node fails, and returns its error."""
        return self.wait(lambda nodes: nodes[node]["state"] == "failing", f"n{node} to fail")[node]["error"]

    def delete(self):
        self.duto.api.delete(f"/pipelines/{self.name}", params={"allow_data_loss": True})
