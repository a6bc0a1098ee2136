"""Provides Elasticsearch for tests: a secured cluster, a proxy that fakes errors, and an index as a destination."""

import json
import os
import secrets
import uuid
from base64 import b64encode
from contextlib import closing, suppress
from decimal import Decimal
from functools import partial

import httpx
import pytest

from duto_deploy.host.ports import LOOPBACK
from duto_runtime.testing import Destination
from tests.support.checking_proxy import CheckingProxy, Reply
from tests.support.elasticsearch_server import VERSION, User, distribution, running_elasticsearch
from tests.support.servers import obtaining
from tests.support.waiting import wait_for

LARGEST_REQUEST = 2 * 1024 * 1024
_SETTINGS = {"http.max_content_length": f"{LARGEST_REQUEST}b"}
_PRIVILEGES = {
    "writer": ["index", "delete", "auto_configure", "create_index", "view_index_metadata"],
    "streamer": ["create_doc", "auto_configure", "view_index_metadata"],
    "blind": ["index", "delete", "auto_configure"],
    "no_index": ["delete", "auto_configure"],
    "no_delete": ["index", "auto_configure"],
    "no_auto_configure": ["index", "delete", "view_index_metadata"],
}
"""The privileges of each user. The first two have just those that the node's page names."""


def _number(kind, text):
    """Parses a number if it can, since Elasticsearch keeps some that are too large for Python to read."""
    try:
        return kind(text)
    except (ArithmeticError, ValueError):
        return text


def _users():
    admin = {"cluster": ["all"], "indices": [{"names": ["*"], "privileges": ["all"]}]}
    users = {"admin": User(secrets.token_hex(8), admin)}
    for name, privileges in _PRIVILEGES.items():
        role = {"indices": [{"names": ["test*"], "privileges": privileges}]}
        users[name] = User(f"sênha:{secrets.token_hex(8)}", role)
    return users


@pytest.fixture(scope="module")
def elasticsearch(programs):
    with obtaining():
        programs.find("java")
        distribution(programs)
    users = _users()
    with running_elasticsearch(programs, users=users, **_SETTINGS) as port, closing(Cluster(port, users)) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def elasticsearch_container():
    """Runs Elastic's full image. It is a large download and Docker is optional, so this is skipped in CI too."""
    if not os.environ.get("DUTO_TEST_DOCKER"):
        pytest.skip("Where Docker runs, set DUTO_TEST_DOCKER=1 to test Elasticsearch through testcontainers too")
    import docker
    from testcontainers.core.container import DockerContainer

    try:
        with closing(docker.from_env(timeout=5)) as engine:
            engine.ping()
    except (docker.errors.DockerException, OSError):
        pytest.skip("No Docker engine answers, so Elasticsearch cannot run through testcontainers")
    users = _users()
    elastic = users["admin"].password
    container = DockerContainer(f"docker.elastic.co/elasticsearch/elasticsearch:{VERSION}")
    container.with_bind_ports(9200, (LOOPBACK, None))
    container.with_envs(**_SETTINGS, ES_JAVA_OPTS="-Xms512m -Xmx512m", ELASTIC_PASSWORD=elastic)
    container.with_env("discovery.type", "single-node").with_env("xpack.security.enabled", "true")
    container.with_env("cluster.routing.allocation.disk.threshold_enabled", "false")
    with container, closing(Cluster(int(container.get_exposed_port(9200)), users, admin="elastic")) as cluster:
        wait_for(cluster.is_ready, timeout=240, what="Elasticsearch to start")
        for name, user in users.items():
            cluster.call("PUT", f"/_security/role/{name}", user.role)
            cluster.call("PUT", f"/_security/user/{name}", {"password": user.password, "roles": [name]})
        yield cluster


class Cluster:
    def __init__(self, port, users, admin="admin"):
        self.port = port
        self.url = f"http://{LOOPBACK}:{port}"
        self._users = users
        self._http = httpx.Client(
            base_url=self.url, auth=(admin, users["admin"].password), trust_env=False, timeout=120
        )

    def user(self, name):
        """Returns the node's settings for signing in."""
        return {"username": name, "password": self._users[name].password}

    def is_ready(self):
        with suppress(httpx.TransportError):
            return self._http.get("/_cluster/health?wait_for_status=yellow").is_success
        return False

    def call(self, method, path, body=None):
        response = self._http.request(method, path, json=body)
        assert response.is_success, response.text
        return json.loads(response.text, parse_float=partial(_number, Decimal), parse_int=partial(_number, int))

    def close(self):
        self._http.close()


class ElasticsearchProxy(CheckingProxy):
    """Takes `api_key` for the writer's password, and refuses chosen actions of a bulk request as a busy shard does."""

    def __init__(self, cluster):
        self.api_key = b64encode(secrets.token_bytes(30)).decode()
        self._basic = b64encode(":".join(cluster.user("writer").values()).encode()).decode()
        self.refuse = lambda id, document: None
        """Gives the status for one action, or None to pass it on."""
        self.passed = []
        """The id and document of each action that reached the server."""
        super().__init__(cluster.port)

    def answer(self, request):
        if request.headers["authorization"] == f"ApiKey {self.api_key}":
            request.headers.replace_header("authorization", f"Basic {self._basic}")
        return self._bulk(request) if request.path.startswith("/_bulk") else self.forward(request)

    def _bulk(self, request):
        items, body = [], b""
        lines = iter(request.body.splitlines(keepends=True))
        for line in lines:
            [(verb, target)] = json.loads(line).items()
            document = b"" if verb == "delete" else next(lines)
            if status := self.refuse(target["_id"], document.strip()):
                error = {"type": "es_rejected_execution_exception", "reason": "refused by the proxy"}
                items.append({verb: {"status": status, "error": error}})
            else:
                items.append(None)
                body += line + document
                self.passed.append((target["_id"], document.strip()))
        if not any(items):
            return self.forward(request)
        real = iter(json.loads(self.forward(request._replace(body=body)).body)["items"] if body else ())
        answer = {"errors": True, "items": [item or next(real) for item in items]}
        return Reply.of(200, answer, **{"x-elastic-product": "Elasticsearch"})


class ElasticsearchIndex(Destination):
    """`ElasticsearchIndex(elasticsearch)`: a new index, and any whose name starts with it. `with` deletes them."""

    type = "output.elasticsearch"
    most_connections = 1

    def __init__(self, cluster):
        self.name = f"test{uuid.uuid4().hex[:12]}"
        self.cluster = cluster
        self.port = cluster.port
        self.call = cluster.call
        self._id = "position"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.clear()

    def hits(self):
        self.call("POST", f"/{self.name}*/_refresh")
        response = self.call("GET", f"/{self.name}*/_search?size=10000&allow_partial_search_results=false")
        return response["hits"]["hits"]

    def documents(self):
        return {hit["_id"]: hit["_source"] for hit in self.hits()}

    def config(self, port):
        sign_in = {"username": "writer", "password": {"secret": "elasticsearch"}}
        return {"url": f"http://{LOOPBACK}:{port}", "index": self.name, "id": self._id, **sign_in}

    def secrets(self, port):
        return {"elasticsearch": self.cluster.user("writer")["password"]}

    def wrong_secrets(self, port):
        return {"elasticsearch": "not-the-password"}

    def refused_value(self):
        self.call("PUT", f"/{self.name}", {"mappings": {"properties": {"n": {"type": "long"}}}})
        return b'{"n": {"x": 1}}'

    def received(self):
        return [hit["_source"] for hit in self.hits()]

    def clear(self):
        response = self.call("GET", f"/_resolve/index/{self.name}*?expand_wildcards=open,closed")
        # Data streams stay: this build cannot delete one.
        for index in response["indices"]:
            self.call("DELETE", f"/{index['name']}")

    def keep_last_by_key(self):
        self._id = "key"
        return True
