"""Runs Apicurio Registry, which serves the Schema Registry's REST API."""

import json
import subprocess
from urllib.parse import quote

import httpx
import pytest

from duto_deploy.host.ports import LOOPBACK, free_port
from tests.support.elasticsearch_server import QUICK_START
from tests.support.jars import apicurio_archive
from tests.support.servers import obtaining
from tests.support.web_process import WebProcess


class SchemaRegistry:
    """Changes the registry as another of its users would."""

    def __init__(self, http):
        self.url = str(http.base_url).rstrip("/")
        self._http = http

    def add(self, subject, schema, **more):
        """Registers a schema, and returns the prefix that names it in the wire format."""
        body = {"schema": schema if "schemaType" in more else json.dumps(schema, indent=2), **more}
        return b"\0" + self.call("POST", f"subjects/{quote(subject, safe='')}/versions", body)["id"].to_bytes(4)

    def call(self, method, path, body=None):
        return self._http.request(method, path, json=body).raise_for_status().json()


@pytest.fixture(name="registry", scope="module")
def schema_registry(programs):
    with obtaining():
        java, archive = programs.find("java"), apicurio_archive(programs)
    port = free_port()
    url = f"http://{LOOPBACK}:{port}/apis/ccompat/v6"
    with WebProcess.prepared("apicurio") as server, httpx.Client(base_url=url, timeout=60, trust_env=False) as http:
        subprocess.run(["tar", "-xzf", archive], cwd=server.folder, check=True)
        [jar] = server.folder.glob("*-runner.jar")
        address = f"-Dquarkus.http.host={LOOPBACK}", f"-Dquarkus.http.port={port}"
        server.start([java, QUICK_START, "-Xmx256m", *address, "-jar", jar], f"{url}/subjects", {})
        yield SchemaRegistry(http)
