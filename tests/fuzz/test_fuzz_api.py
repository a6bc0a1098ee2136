"""Schemathesis against every operation of a real `duto up`.

What is published, checked, tried or run is always a document written here, so Duto connects to nothing generated.
"""

import gzip
import json
from collections import Counter
from functools import cached_property
from urllib.parse import quote

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.core import NOT_SET
from schemathesis.specs.openapi.checks import response_schema_conformance

from duto_controlplane.api.app import create_app
from duto_deploy.host.ports import free_port
from tests.support.duto import Duto, http_input, postgres
from tests.support.mirrored_source import mirror
from tests.support.odd import LONG, NUMBERS, ODD, TEXTS, paths, spoilt
from tests.support.projects import CSV, Project
from tests.support.servers import new_database
from tests.support.waiting import wait_for

EXAMPLES = settings.default.max_examples // 12
GENERATED = settings(max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
HANG_SECONDS = 90
DESCRIPTION = create_app(None).openapi()
SOURCE = "def process(m):\n    m.json()['total']\n    return [m]\n"
BODIES = {
    "query_workspace": {"sql": "select * from fuzz_gold.por_uf", "workspace": "fuzz", "limit": 5},
    "correct_dead_letter": {"key": "k", "value": "{}", "headers": {"a": "b"}, "headers_base64": {"c": "YQ=="}},
    "discard_dead_letters": {"ids": ["0"], "cause": None, "all": False},
    "replay_node": {"from_time": "1h", "table": None, "group_suffix": None, "note": "a", "allow_data_loss": True},
    "try_transforms": {
        "messages": [{"key": "k", "value": "{}", "headers": {"a": "b"}, "topic": "n1", "time": "2026-03-01T10:15:00Z"}],
        "ignore": ["value.a"],
    },
}
"""Good bodies to spoil, where generated ones are seldom good."""

JSON, YAML = {"Content-Type": "application/json"}, {"Content-Type": "application/yaml"}
ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
BOMBS = {
    "oversized": (b'{"a": "%b"}' % (b"x" * 2**20), JSON),
    "nested JSON": (b'{"a":' * 100_000 + b"1" + b"}" * 100_000, JSON),
    "nested YAML": (b"a: " + b"[" * 400_000 + b"]" * 400_000, YAML),
    "aliases": (ALIASES.encode(), YAML),
    "compressed": (gzip.compress(bytes(2**20)) * 900, JSON | {"Content-Encoding": "gzip"}),
}


def rank(method, path):
    """Orders the operations so that those that delete things come after those that need them."""
    takes_all = method == "delete" and path.endswith("{name}")
    return takes_all, path.endswith(("/redrive", "/discard")), method == "delete", method != "get"


OPERATIONS = sorted(((m, path) for path, item in DESCRIPTION["paths"].items() for m in item), key=lambda o: rank(*o))


class World:
    """A pipeline with messages and dead letters, and a project that has run and is shared."""

    def __init__(self, duto, dsn):
        self.duto, self.pipeline, self.project = duto, duto.pipeline(), Project(duto, "fuzz")
        self.schema = schemathesis.openapi.from_dict(DESCRIPTION)
        self.session = requests.Session()
        self.session.trust_env = False
        function = {"id": 2, "type": "transform.python", "from": ["n1"], "config": {"source": SOURCE}}
        source = http_input() | {"topic": {"partitions": 2}}
        self.pipeline.publish(source, function | {"topic": {"partitions": 1}}, postgres(3, ["n2"], duto.secret(dsn)))
        self.project.publish()
        (self.project.files / "vendas.csv").write_text(CSV)
        self.run = self.project.ended(self.project.start())["id"]
        self.key = self.project.call("POST", "/share")["key"]
        self.pipeline.wait_running()
        self.pipeline.send({"id": 0, "total": 1}, *({"id": n} for n in range(9)))
        self.letter = wait_for(lambda: self.pipeline.dead_letters(2), 60, "a dead letter")[0]["id"]
        self.pipeline.call("POST", "/pause")
        self.document = self.pipeline.call("GET", "/draft")
        duto.call("POST", "/tokens", {"name": "spare", "role": "viewer"})
        duto.call("PUT", "/secrets/spare", {"value": "a"})

    def existing(self, method, path):
        """Returns the path's parameters, for things that exist.

        A generated draft is saved where nothing publishes it.
        """
        kind = path.removeprefix("/api/v1/").partition("/")[0]
        if kind == "removals" and "{id}" in path:
            return {"id": self.owed_removal()}
        if "/verifications" in path:
            return {"name": self.verified_mirror} | ({"id": 1} if "{id}" in path else {})
        names = {"pipelines": self.pipeline.name, "medallions": self.project.name}
        names["topics"] = f"{self.pipeline.name}-n1-out"
        name = "spare" if method == "put" else names.get(kind, "spare")
        id = self.run if kind == "medallions" else 2
        known = {"name": name, "id": id, "n": 1, "letter": self.letter, "table": "silver:vendas", "key": self.key}
        return {name: value for name, value in known.items() if f"{{{name}}}" in path}

    @cached_property
    def verified_mirror(self):
        """The name of a paused mirror, whose verifications end at once."""
        paused, nowhere = self.duto.pipeline(), self.duto.secret(f"host=127.0.0.1 port={free_port()}")
        paused.publish(mirror(nowhere, tables=["a"]), postgres(2, ["n1"], nowhere))
        paused.call("POST", "/pause")
        paused.call("POST", "/verifications")
        return paused.name

    def owed_removal(self):
        """Deletes a mirror whose source does not answer, and returns the id of its removal."""
        gone, nowhere = self.duto.pipeline(), self.duto.secret(f"host=127.0.0.1 port={free_port()}")
        gone.publish(mirror(nowhere, tables=["a"]), postgres(2, ["n1"], nowhere))
        gone.delete()
        return self.duto.call("GET", "/removals")["items"][0]["id"]

    def send(self, case):
        """Returns the status. No answer in time, a 5xx, and an answer that its schema does not describe all fail."""
        if case.body is not NOT_SET and not isinstance(case.body, bytes):
            case.body = json.dumps(without_work(case.body), default=repr).encode()
        headers = {"Authorization": f"Bearer {self.duto.token}"}
        response = case.call(self.duto.url, self.session, headers, timeout=HANG_SECONDS, allow_redirects=False)
        assert response.status_code < 500, f"{response.text}\n{self.duto.log.read_text()[-3000:]}"
        case.validate_response(response, checks=[response_schema_conformance])
        return response.status_code


def without_work(body):
    """A generated document has no nodes or tasks, and so no address."""
    if not isinstance(body, dict):
        return body
    return {key: without_work(value) for key, value in body.items() if key not in ("nodes", "tasks")}


@pytest.fixture(scope="module", params=["postgresql", "sqlite"] if LONG else ["postgresql"])
def world(request, broker, postgres_server, tmp_path_factory):
    store = {"DUTO_DATABASE": new_database(postgres_server)} if request.param == "postgresql" else {}
    with Duto(tmp_path_factory.mktemp("fuzz") / "home", "--kafka", broker.bootstrap_servers, env=store) as duto:
        world = World(duto, new_database(postgres_server))
        yield world
        assert duto.api.get(f"{duto.url}/healthz").status_code == 200
        for name in (world.pipeline.name, "spare"):
            duto.pipeline(name).delete()
    assert "Traceback" not in duto.log.read_text()


@st.composite
def cases(draw, operation, existing):
    """Returns a case of Schemathesis, valid or not, mostly about what exists, and often with one odd value in it."""
    good, bad = (operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode)
    case = draw(st.one_of(good, good, bad) if [*operation.iter_parameters(), *operation.body] else good)
    case.path_parameters = dict(existing)
    if (body := BODIES.get(operation.definition.raw["operationId"])) and draw(st.booleans()):
        case.body, case.media_type = draw(spoilt(body, most=1)), "application/json"
        return case
    places = [(each.location.value, each.name) for each in operation.iter_parameters()]
    place, name = draw(st.sampled_from([("none", ""), ("body", ""), *places]))
    text = str(draw(st.sampled_from(TEXTS + NUMBERS))).encode(errors="surrogatepass")
    if place == "path" and text.strip(b"."):
        case.path_parameters[name] = quote(text, safe="")
    elif place == "query":
        case.query = draw(st.sampled_from([{}, dict(case.query or {})])) | {name: text.decode(errors="replace")}
    elif place == "header" and name != "Authorization":
        case.headers = {name: quote(text)}
    elif place == "body" and list(paths(case.body)):
        case.body = draw(spoilt(case.body, most=1))
    return case


@pytest.mark.parametrize("route", ["pipelines", "medallions"])
def test_a_spoilt_draft_is_refused_or_saved_and_explained(world, route):
    document = world.document if route == "pipelines" else world.project.document()
    url, statuses = f"/{route}/spare", Counter()

    @GENERATED
    @given(spoilt(document | {"name": "spare"}, ODD))
    def check(draft):
        statuses[saved := world.duto.api.put(f"{url}/draft", content=json.dumps(draft)).status_code] += 1
        assert saved in (200, 400, 409, 422), world.duto.log.read_text()[-3000:]
        if saved == 200:
            for method, path in [("POST", f"{url}/validate"), ("GET", f"{url}/draft"), ("GET", url)]:
                assert world.duto.api.request(method, path).status_code == 200, world.duto.log.read_text()[-3000:]

    check()
    assert statuses[200]


@pytest.mark.parametrize("bomb", BOMBS)
def test_every_route_that_takes_a_body_refuses_a_bomb(world, bomb):
    (content, headers), statuses = BOMBS[bomb], {}
    for method, path in OPERATIONS:
        if "requestBody" in DESCRIPTION["paths"][path][method]:
            url = world.duto.url + path.format_map(world.existing(method, path))
            statuses[method, path] = world.duto.api.request(method, url, content=content, headers=headers).status_code
    assert len(statuses) > 15
    assert {route: status for route, status in statuses.items() if status not in (400, 413, 415, 422)} == {}


@pytest.mark.parametrize(("method", "path"), OPERATIONS)
def test_no_request_is_a_fault_or_hangs(world, method, path, record_property):
    operation, existing = world.schema[path][method], world.existing(method, path)
    statuses = Counter([world.send(operation.Case(path_parameters=existing))])

    @GENERATED
    @given(cases(operation, existing))
    def check(case):
        statuses[world.send(case)] += 1

    check()
    record_property("statuses", dict(statuses))
    assert statuses.keys() - {401, 404}, "no request reached what the route is about"
