"""Tests the Elasticsearch Output against a real, secured cluster."""

import json
from contextlib import closing
from decimal import Decimal

import pytest
from pydantic import ValidationError

from duto_deploy.host.ports import free_port
from duto_nodes.outputs import persistent_errors
from duto_nodes.outputs.elasticsearch.config import ElasticsearchConfig
from duto_nodes.outputs.elasticsearch.node import ElasticsearchOutput
from duto_runtime import Batch, Context, Failure, Message, Misconfigured, Unavailable
from duto_runtime.testing import OutputConformance
from tests.support.checking_proxy import CheckingProxy, Reply
from tests.support.elasticsearch import (  # noqa: F401
    LARGEST_REQUEST,
    ElasticsearchIndex,
    ElasticsearchProxy,
    elasticsearch,
    elasticsearch_container,
)

NOON = 1_746_532_800_000  # 2025-05-06


class Driver:
    """Runs the node as the runtime does, without Kafka. Unless told who it is, it signs in as the administrator."""

    def __init__(self, index, scratch):
        self.index = index
        self.scratch = scratch
        self.topic_id = "first"

    def run(self, work, **settings):
        cluster = self.index.cluster
        sign_in = {} if "api_key" in settings else cluster.user("admin")
        config = ElasticsearchConfig(**{"url": cluster.url, "index": self.index.name} | sign_in | settings)
        context = Context(pipeline="p", pipeline_id="p", node=2, scratch=self.scratch, source_ids={"t": self.topic_id})
        with closing(ElasticsearchOutput(config, context)) as node:
            try:
                return work(node)
            except Exception as error:
                raise (error if isinstance(error, Failure) else node.classify(error) or error) from None

    def check(self, **settings):
        return self.run(ElasticsearchOutput.check, **settings)

    def write(self, *pairs, headers=None, **settings):
        batch = Batch.of(
            Message(key, value, headers, topic="t", offset=at, timestamp=NOON) for at, (key, value) in enumerate(pairs)
        )
        self.run(lambda node: (node.open(), node.write(batch)), **settings)
        return batch


@pytest.fixture(scope="module", params=["elasticsearch", "elasticsearch_container"], ids=["own", "docker"])
def cluster(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def index(cluster):
    with ElasticsearchIndex(cluster) as made:
        yield made


@pytest.fixture
def driver(index, tmp_path):
    return Driver(index, tmp_path)


@pytest.fixture
def proxy(cluster):
    with ElasticsearchProxy(cluster) as made:
        yield made


@pytest.fixture
def stream(index):
    index.call("PUT", f"/_index_template/{index.name}", {"index_patterns": [f"{index.name}*"], "data_stream": {}})
    return {"data_stream": True}


class TestElasticsearch(OutputConformance):
    @pytest.fixture
    def destination(self, index):
        return index


def test_the_newer_value_wins_after_the_topic_is_recreated(driver, index):
    driver.write((b"x", b"{}"), (b"a", b'{"v":1}'))
    driver.topic_id = "second"
    driver.write((b"a", b'{"v":2}'))
    assert index.documents()["a"] == {"v": 2}


def test_a_position_repeats_only_within_one_topic(driver, index):
    for driver.topic_id in ("first", "first", "second"):
        batch = driver.write((None, b"{}"), (b"a", None), id="position")
    assert sorted(index.documents()) == [f"first:0:0:{NOON}", f"second:0:0:{NOON}"]
    assert "id: position" in batch.rejections[1]


def test_a_value_that_the_mapping_refuses_costs_only_itself(driver, index):
    batch = driver.write((b"a", b'{"qty":1}'), (b"b", b'{"qty":{"x":1}}'), (b"c", b'{"qty":3}'), (b"a", b'{"qty":"x"}'))
    assert index.documents() == {"a": {"qty": 1}, "c": {"qty": 3}}
    assert list(batch.rejections) == [1, 3]
    assert "qty" in batch.rejections[1]


def numbered(*documents):
    return [(b"%d" % number, json.dumps(document).encode()) for number, document in enumerate(documents)]


def test_a_guessed_mapping_changes_no_document_and_merges_no_ids(driver, index):
    sent = [{"id": 7, "cep": 90210, "ok": True}, {"id": "007"}, {"id": 1, "cep": "01310"}, {"id": 3, "ok": "n"}]
    assert list(driver.write(*numbered(*sent), id={"field": "id"}).rejections) == [3]
    assert index.documents() == dict(zip(("7", "007", "1"), sent, strict=False))


def test_a_first_number_rounds_no_later_one_in_a_search(driver, index):
    own = {"dynamic_templates": [{"own": {"match": "n_*", "mapping": {"type": "short"}}}]}
    own["properties"] = {"typed": {"type": "integer"}}
    index.call("PUT", f"/_index_template/{index.name}", {"index_patterns": [index.name], "template": {"mappings": own}})
    first = {"total": 10, "rate": 0.5, "at": {"nanos": [2**53 + 1]}, "pedido_id": 1, "typed": 1, "n_items": 1}
    assert driver.write(*numbered(first, {"total": 10.5, "rate": 1234567.75, "at": {"nanos": 2**53}})).rejections == {}
    index.hits()
    sums = {name: {"sum": {"field": name}} for name in ("total", "rate")}
    found = index.call("POST", f"/{index.name}/_search", {"aggs": sums})["aggregations"]
    assert [found[name]["value"] for name in sums] == [Decimal("20.5"), Decimal("1234568.25")]
    assert index.call("POST", f"/{index.name}/_count", {"query": {"term": {"at.nanos": 2**53}}})["count"] == 1
    fields = index.call("GET", f"/{index.name}/_mapping")[index.name]["mappings"]["properties"]
    assert [fields[name]["type"] for name in ("pedido_id", "typed", "n_items")] == ["long", "integer", "short"]


def test_one_document_cannot_use_up_the_fields(driver, index):
    def wide(count, value):
        return {f"f{n}": value for n in range(count)}

    batch = driver.write(
        *numbered(wide(1599, None), wide(1000, 1), {"in": [wide(499, "x")]}, wide(500, 1), {"new": "x"})
    )
    assert list(batch.rejections) == [1, 2]
    assert "would add 999 fields" in batch.rejections[2]
    index.call("PUT", f"/{index.name}/_mapping", {"properties": {"in": {"type": "object", "dynamic": False}}})
    assert driver.write(*numbered(wide(700, 1), {"in": wide(2000, "x")})).rejections == {}


def test_every_problem_of_one_document_is_a_dead_letter(driver, index):
    fields = {"tag": {"type": "keyword"}, "fixed": {"dynamic": "strict", "properties": {}}}
    index.call("PUT", f"/{index.name}", {"mappings": {"properties": fields}})
    invalid = [
        *(b"", b"[1]", b"7", b"null", b"\xff", b'{"a":"\xff"}', b'{"a":1,"a":2}', b'{"_id":"x"}', b'{"":1}'),
        *(b'{"fixed":{"new":1}}', b'{"mixed":[1,"x"]}', b'{"a..b":1}', b'{"p":1,"p.q":2}'),
        b'{"tag":"%b"}' % (b"x" * 40_000),
        json.dumps({f"f{n}": n for n in range(1001)}).encode(),
        *(b'{"d":' * depth + b"1" + b"}" * depth for depth in (30, 100_000)),
    ]
    batch = driver.write(*((b"bad", value) for value in invalid), (b"good", b"{}"))
    assert (sorted(batch.rejections), batch.handled) == (list(range(len(invalid))), len(batch))
    assert index.documents() == {"good": {}}


def test_keys_that_cannot_be_ids_are_dead_letters(driver, index):
    odd = '"}}\n{"delete":{"_id":"a"}}'
    keys = [b"a", b"", None, b"b", "ç".encode() * 256 + b"x", b"\xff", b"k" * 512, odd.encode()]
    batch = driver.write(*((key, b"{}") for key in keys))
    assert set(index.documents()) == {"a", "b", "k" * 512, odd}
    assert sorted(batch.rejections) == [1, 2, 4, 5]


def test_nulls_delete_in_order_also_what_is_absent(driver, index):
    assert driver.write((b"no index yet", None)).rejections == {}
    batch = driver.write((b"1", b"{}"), (b"1", None), (b"1", b'{"v":2}'), (b"2", b"{}"), (b"2", None), (b"3", None))
    assert (index.documents(), batch.rejections, batch.handled) == ({"1": {"v": 2}}, {}, 6)


def test_an_id_from_a_field_deletes_by_a_json_key(driver, index):
    values = [b'{"p":{"id":9007199254740993}}', b'{"p":{"id":2}}', b'{"p":{}}', b'{"p":{"id":[1]}}']
    batch = driver.write(*((None, v) for v in values), (b'{"p":{"id":2}}', None), (b"2", None), id={"field": "p.id"})
    assert (list(index.documents()), sorted(batch.rejections)) == (["9007199254740993"], [2, 3, 5])


def test_values_keep_their_digits_and_cannot_add_an_action(driver, index):
    pretty = b'\xef\xbb\xbf{\r\n "big": 9007199254740993,\r\n "small": 0.1000000000000000055511\r\n}\r\n'
    delete = b'{"delete":{"_index":"%b","_id":"a"}}' % index.name.encode()
    batch = driver.write((b"a", pretty), (b"b", b"{}\n" + delete), (b"c", b'{"x":\n%b\n}' % delete))
    found = index.documents()
    assert found["a"] == {"big": 9007199254740993, "small": Decimal("0.1000000000000000055511")}
    assert (set(found), list(batch.rejections)) == ({"a", "c"}, [1])


def test_an_update_keeps_the_values_that_its_source_left_out(driver, index, cluster):
    def update(*pairs, **settings):
        return driver.write(*pairs, headers=[("duto-unchanged", b'["big"]')], **settings).rejections

    long = "0.1000000000000000055511"
    assert list(update((b"new", b"{}"), (b"new", b'{"\xff":1}'))) == [1]
    driver.write(*((id, b'{"big":{"n":%b},"j":{"gone":1}}' % long.encode()) for id in (b"a", b"b", b"c")))
    again = [(b"b", b'{"big":{"n":2}}'), (b"b", b'{"v":1}'), (b"c", None), (b"c", b'{"v":1}')]
    assert update((b"a", b'{"j":{"n":%b}}' % long.encode()), *again) == {}
    exact = {"n": Decimal(long)}
    assert index.documents() == {
        "new": {},
        "a": {"big": exact, "j": exact},
        "b": {"big": {"n": 2}, "v": 1},
        "c": {"v": 1},
    }
    with pytest.raises(Misconfigured, match="Give the user the privilege"):
        update((b"a", b"{}"), **cluster.user("writer"))


def test_an_index_by_table_and_date(driver, index):
    driver.write((b"a", b"{}"), headers=[("duto-table", b"Pedidos")], index=index.name + "-{table}-{date}")
    assert [hit["_index"] for hit in index.hits()] == [f"{index.name}-pedidos-2025-05-06"]


def test_a_field_cannot_name_a_pattern_or_a_system_index(driver, index):
    names = [".tasks", "_all", "*", "a,b", "<a-{now/d}>", "other:a", "a/b", "..", "", "a b", "a\n", "x" * 256, None]
    batch = driver.write(
        *((b"k", json.dumps({"i": name}).encode()) for name in [*names, index.name]), index="{value.i}"
    )
    assert sorted(batch.rejections) == list(range(len(names)))
    assert list(index.documents()) == ["k"]


def test_a_data_stream_takes_each_message_once_with_a_timestamp(driver, index, stream):
    values = [b" { } ", b'{"in":{"@timestamp":1}}', b'{"@timestamp":"2020-01-01"}', b'{"@timestamp":"soon"}', None]
    assert index.name in driver.check(**stream)
    for _ in range(2):
        batch = driver.write(*((b"k", value) for value in values), **stream)
        assert (sorted(batch.rejections), batch.handled) == ([3, 4], 5)
    stamps = {id: document["@timestamp"] for id, document in index.documents().items()}
    assert stamps == {f"first:0:{n}:{NOON}": stamp for n, stamp in enumerate([NOON, NOON, "2020-01-01"])}
    assert index.name in driver.check(**stream)
    for attempt in (driver.check, lambda: driver.write((b"k", b'{"@timestamp":1}'))):
        with pytest.raises(Misconfigured, match="data_stream: true"):
            attempt()


def test_a_data_stream_is_never_made_as_an_ordinary_index(driver, index):
    for attempt in (driver.check, lambda **settings: driver.write((b"k", b"{}"), **settings)):
        with pytest.raises(Misconfigured, match=r"data.stream"):
            attempt(data_stream=True, id="position")
    assert index.hits() == []


@pytest.mark.parametrize(
    ("method", "path", "body", "failure", "words"),
    [
        ("POST", "_close", None, Misconfigured, "closed"),
        ("PUT", "_settings", {"index.blocks.write": True}, Misconfigured, "block"),
        ("PUT", "_settings", {"index.blocks.read_only_allow_delete": True}, Unavailable, "429"),
        ("PUT", "_settings", {"index.default_pipeline": "fields"}, Misconfigured, "pipeline"),
    ],
)
def test_a_problem_of_the_index_makes_messages_wait(driver, index, method, path, body, failure, words):
    index.call("PUT", f"/{index.name}")
    assert index.name in driver.check()
    index.call(method, f"/{index.name}/{path}", body)
    with pytest.raises(failure, match=words):
        driver.write((b"a", b"{}"), (b"b", b"{}"))
    if words != "pipeline":
        with pytest.raises(Misconfigured, match=r"closed|index\.blocks"):
            driver.check()


def test_an_alias_without_a_write_index_and_required_routing_make_messages_wait(driver, index):
    alias = {f"{index.name}-fields": {"is_write_index": False}}
    index.call("PUT", f"/{index.name}", {"aliases": alias, "mappings": {"_routing": {"required": True}}})
    for name, words in ((f"{index.name}-fields", "write index"), (index.name, "routing")):
        with pytest.raises(Misconfigured, match=words):
            driver.write((b"a", b"{}"), index=name)


def test_a_large_request_is_halved_and_a_large_document_is_a_dead_letter(driver, index):
    index.call("PUT", f"/{index.name}", {"mappings": {"enabled": False}})
    pairs = [(b"%d" % (n % 4), b'{"n":%d,"pad":"%b"}' % (n, b"x" * 400_000)) for n in range(12)]
    batch = driver.write(*pairs[:3], (b"huge", b'{"pad":"%b"}' % (b"x" * LARGEST_REQUEST)), *pairs[3:])
    assert {id: document["n"] for id, document in index.documents().items()} == {"0": 8, "1": 9, "2": 10, "3": 11}
    assert (list(batch.rejections), batch.handled) == ([3], 13)
    assert "413" in batch.rejections[3]


def test_after_a_429_no_older_write_overtakes_a_newer_one(driver, index, proxy):
    a1, a2, b1, b2, c1, c2 = (b'{"v":%b}' % v for v in (b"1", b"2", b"3", b"4", b"5", b'"bad"'))
    busy = {a1, b2, c1, b'{"v":6}'}
    proxy.refuse = lambda _, document: document in busy and (busy.remove(document) or 429)
    pairs = [(b"a", a1), (b"b", b1), (b"c", c1), (b"d", b'{"v":6}'), (b"a", a2), (b"b", b2), (b"c", c2), (b"d", None)]
    batch = driver.write(*pairs, url=proxy.url)
    assert proxy.passed == [("b", b1), ("a", a2), ("c", c2), ("d", b""), ("c", c1), ("b", b2)]
    assert index.documents() == {"a": {"v": 2}, "b": {"v": 4}, "c": {"v": 5}}
    assert (list(batch.rejections), batch.handled) == ([6], 8)


@pytest.mark.parametrize("status", [429, 503])
def test_a_persistent_error_keeps_the_progress_before_it(driver, proxy, status):
    proxy.refuse = lambda id, _: status if id == "c" else None
    pairs = [(b"a", b"{}"), (b"b", b"?"), (b"c", b"{}"), (b"d", b"?"), (b"e", b"{}")]
    batch = driver.write(*pairs, url=proxy.url)
    assert (batch.handled, [message.key for message, _ in batch.rejected()]) == (2, [b"b"])
    with pytest.raises(Unavailable, match=str(status)):
        driver.write(*pairs[2:], url=proxy.url)


def test_a_document_that_always_gets_a_500_holds_the_rest_back_only_for_a_while(driver, index, proxy, monkeypatch):
    pairs = [(b"bad", b"{}"), (b"a", b"{}"), (b"b", b"{}")]
    monkeypatch.setattr(persistent_errors, "MIN_RETRY_SECONDS", 0)
    proxy.refuse = lambda *_: 500
    with pytest.raises(Misconfigured, match="500"):
        driver.write(*pairs, url=proxy.url)
    proxy.refuse = lambda id, _: 500 if id == "bad" else None
    monkeypatch.setattr(persistent_errors, "MIN_RETRY_SECONDS", 600)
    with pytest.raises(Misconfigured, match="500"):
        driver.write(*pairs, url=proxy.url)
    monkeypatch.setattr(persistent_errors, "MIN_RETRY_SECONDS", 0)
    batch = driver.write(*pairs, url=proxy.url)
    assert (list(batch.rejections), batch.handled, set(index.documents())) == ([0], 3, {"a", "b"})


def test_a_message_that_chooses_a_blocked_index_holds_the_rest_back_only_for_a_while(driver, index, monkeypatch):
    monkeypatch.setattr(persistent_errors, "MIN_RETRY_SECONDS", 0)
    index.call("PUT", f"/{index.name}-old", {"settings": {"index.blocks.write": True}})
    with pytest.raises(Misconfigured, match="block"):
        driver.write((b"old", b"{}"), index=index.name + "-{key}")
    batch = driver.write((b"old", b"{}"), (b"new", b"{}"), index=index.name + "-{key}")
    assert ("block" in batch.rejections[0], batch.handled, set(index.documents())) == (True, 2, {"new"})


@pytest.mark.parametrize("name", ["writer", "blind"])
def test_the_documented_privileges_are_enough_and_fewer_are_warned_of(driver, index, cluster, name, tmp_path):
    user, warnings = cluster.user(name), []
    config = ElasticsearchConfig(url=cluster.url, index=index.name, **user)
    context = Context(pipeline="p", pipeline_id="p", node=2, scratch=tmp_path, warn=warnings.append)
    with closing(ElasticsearchOutput(config, context)) as node:
        node.open()
    assert [each.count("without the privilege") for each in warnings] == ([2] if name == "blind" else [])
    result = driver.check(**user)
    assert "may write" in result
    assert ("view_index_metadata" in result) == (name == "blind")
    assert index.call("GET", f"/{index.name}*") == {}
    wide = json.dumps({f"f{n}": n for n in range(200)}).encode()
    assert driver.write((b"a", b'{"v":1}'), (b"b", wide), (b"b", None), **user).rejections == {}
    assert "may write" in driver.check(**user)
    assert index.documents() == {"a": {"v": 1}}


def test_the_documented_privileges_are_enough_for_a_data_stream(driver, index, cluster, stream):
    user = cluster.user("streamer")
    assert "may write" in driver.check(**user, **stream)
    driver.write((b"a", b'{"v":1}'), **user, **stream)
    assert index.received() == [{"@timestamp": NOON, "v": 1}]


@pytest.mark.parametrize("lacking", ["index", "delete", "auto_configure"])
def test_check_names_a_missing_privilege_and_messages_wait_for_it(driver, index, cluster, lacking):
    user = cluster.user(f"no_{lacking}")
    with pytest.raises(Misconfigured, match=f"privileges there: {lacking}$"):
        driver.check(**user)
    assert f"lacks {lacking}" in driver.check(**user, index="test-{table}")
    if lacking == "delete":  # Deleting from an index that is absent succeeds for anyone.
        index.call("PUT", f"/{index.name}")
    with pytest.raises(Misconfigured, match=r"403.*Give the user the privilege"):
        driver.write((b"a", None if lacking == "delete" else b"{}"), **user)


def test_an_index_that_exists_does_without_auto_configure(driver, index, cluster):
    index.call("PUT", f"/{index.name}", {"mappings": {"dynamic": False}})
    user = cluster.user("no_auto_configure")
    assert "auto_configure" in driver.check(**user)
    driver.write((b"a", b'{"v":1}'), **user)
    assert index.documents() == {"a": {"v": 1}}


def test_an_api_key_signs_in(driver, index, proxy):
    driver.write((b"a", b"{}"), url=proxy.url, api_key=proxy.api_key + "\n")
    assert list(index.documents()) == ["a"]


@pytest.mark.parametrize("key", ["d3Jvbmc=", "id and\nsecret"])
def test_a_wrong_api_key_is_named_and_not_shown(driver, key):
    with pytest.raises(Misconfigured, match="api_key") as raised:
        driver.check(api_key=key)
    assert key[-6:] not in str(raised.value)


def test_tls_needs_the_authority(driver, index, tmp_path):
    with CheckingProxy(index.port, tmp_path) as proxy:
        settings = {"url": proxy.url}
        for certificate in (None, "ca.pem"):
            with pytest.raises(Misconfigured, match="ca_certificate"):
                driver.check(**settings, ca_certificate=certificate)
        saved = "\ufeff" + proxy.ca_file.read_text().replace("\n", "\r\n")
        driver.write((b"a", b"{}"), **settings, ca_certificate=saved)
    assert list(index.documents()) == ["a"]


def test_another_product_is_misconfigured_and_no_server_is_unavailable(driver):
    with CheckingProxy(None) as other:
        other.answer = lambda _: Reply.of(200, {"version": {"distribution": "opensearch"}})
        with pytest.raises(Misconfigured, match="OpenSearch"):
            driver.check(url=other.url)
    with pytest.raises(Unavailable, match="refused"):
        driver.check(url=f"http://127.0.0.1:{free_port()}")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"index": "Pedidos"}, "lower case"),
        ({"index": "logs-*"}, "cannot hold"),
        ({"index": ".security"}, "cannot start"),
        ({"url": "https://duto:hunter22@127.0.0.1"}, "no credentials"),
        ({"url": "127.0.0.1:9200"}, "https://"),
        ({"username": "duto"}, "both"),
        ({"username": "duto", "password": "hunter22", "api_key": "a"}, "either"),
        ({"data_stream": True, "id": "key"}, "id: position"),
    ],
)
def test_bad_settings_name_the_fix(settings, words):
    with pytest.raises(ValidationError, match=words) as raised:
        ElasticsearchConfig(**{"url": "http://127.0.0.1", "index": "a"} | settings)
    assert "hunter22" not in str(raised.value)


def test_only_an_id_that_messages_can_share_makes_an_upsert():
    choices = [{}, {"id": {"field": "a"}}, {"id": "position"}, {"id": {"field": "a"}, "data_stream": True}]
    traits = [ElasticsearchConfig(url="http://127.0.0.1", index="a", **each).traits() for each in choices]
    assert [(each.on_repeat, each.upsert) for each in traits] == [("harmless", n < 2) for n in range(4)]


def test_an_index_that_is_deleted_stops_the_node_until_an_operator_agrees(index, tmp_path):
    agreed = {}

    def agree(name, proposal):
        return agreed.get(name) if proposal is None else agreed.setdefault(name, proposal)

    def deliver(key, **context):
        config = ElasticsearchConfig(url=index.cluster.url, index=index.name, **index.cluster.user("writer"))
        options = {"agree": agree, "has_delivered": lambda: True} | context
        with closing(
            ElasticsearchOutput(config, Context(pipeline="p", pipeline_id="p", node=2, scratch=tmp_path, **options))
        ) as node:
            node.open()
            node.write(Batch.of([Message(key, b"{}")]))
            node.commit({})

    deliver(b"a")
    deliver(b"b")
    for key in ("c", "d"):
        index.clear()
        with pytest.raises(Misconfigured, match="was deleted, recreated or restored"):
            deliver(key.encode())
        assert index.documents() == {}
        deliver(key.encode(), confirm_loss=lambda *_: None)
        assert list(index.documents()) == [key]
