"""Tests the Kafka Output against a broker with SASL and TLS."""

import json
import time
from base64 import b64encode
from contextlib import closing, contextmanager
from dataclasses import replace

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from pydantic import ValidationError

from duto_deploy.host.ports import LOOPBACK, free_port
from duto_nodes.outputs import persistent_errors
from duto_nodes.outputs.kafka.config import KafkaOutputConfig
from duto_nodes.outputs.kafka.node import KafkaOutput
from duto_runtime.sdk.errors import Halted, Misconfigured, Unavailable
from duto_runtime.sdk.message import Batch, Message
from duto_runtime.sdk.node import Context
from duto_runtime.sdk.settings import Unresolved
from tests.support.kafka_destination import KafkaDestination
from tests.support.schema_registry import schema_registry  # noqa: F401
from tests.support.servers import write_certificates
from tests.support.waiting import wait_for

ORDER = {"type": "record", "name": "Pedido", "fields": [{"name": "id", "type": "long"}]}
AVRO = {"format": "avro", "avro_schema": json.dumps(ORDER)}


class Writer(KafkaDestination):
    """Runs the node in this process. Its own cluster is the same broker."""

    def __init__(self, broker, scratch, **more):
        super().__init__(broker, **more)
        self.context = Context(pipeline="p", pipeline_id="id", node=2, scratch=scratch, cluster=self.cluster.settings)
        self.login = self.config(self.port) | {"password": broker.password}

    def node(self, **config):
        return closing(KafkaOutput(KafkaOutputConfig(**self.login | config), self.context))

    @contextmanager
    def opened(self, **config):
        with self.node(**config) as node:
            node.open()
            yield node

    def send(self, messages, halt=False, **config):
        """Returns the dead letters' reasons by index."""
        with self.opened(**config) as node:
            node.write(batch := Batch.of(messages, halt=halt))
        return batch.rejections

    def check(self, **config):
        """Returns what `duto check` would say, whether it passes or fails."""
        with self.node(**config) as node:
            try:
                return node.check()
            except Misconfigured as failure:
                return f"failed: {failure}"


@pytest.fixture
def new_writer(secure_broker, tmp_path):
    return lambda config=None, partitions=1: Writer(secure_broker, tmp_path, partitions=partitions, topic_config=config)


@pytest.fixture
def writer(new_writer):
    return new_writer()


def valued(*values):
    return [Message(b"k", value) for value in values]


def stamped(text, value=b""):
    return Message(b"k", value, [("duto-timestamp", text)], timestamp=5)


@pytest.mark.parametrize(
    ("config", "advice"),
    [
        ({"topic": "a b"}, "1 to 249"),
        ({"topic": "_duto-{table}"}, "Duto's and Kafka's own"),
        ({"topic": "{topic}"}, "Add a prefix"),
        ({"bootstrap_servers": "SASL_SSL://a:9093"}, "no scheme"),
        ({"username": "a", "password": "hunter22"}, "for another cluster"),
        ({"bootstrap_servers": "a:1", "password": "hunter22"}, "go together"),
        ({"bootstrap_servers": "a:1", "ca_certificate": "/etc/ca.pem"}, "PEM text itself"),
        ({"bootstrap_servers": "a:1", "ca_certificate": "-----BEGIN x", "tls": False}, "needs TLS"),
        ({"format": "avro"}, "goes with"),
        ({"avro_schema": '"long"'}, "goes with"),
        ({"format": "avro", "avro_schema": '"Pedido"'}, "unknown type Pedido"),
        (AVRO | {"subject": "s"}, "needs a `schema_registry`"),
        (AVRO | {"schema_registry": {"url": "https://me:hunter22@example.com"}}, "credentials"),
    ],
)
def test_a_bad_setting_is_refused_with_advice(config, advice):
    with pytest.raises(ValidationError, match=advice) as raised:
        KafkaOutputConfig(**{"topic": "t", **config})
    assert "hunter22" not in str(raised.value)


def test_any_text_may_be_a_secret():
    names = ("topic", "bootstrap_servers", "username", "password", "ca_certificate", "avro_schema")
    secret = Unresolved("{secret:a}")
    config = KafkaOutputConfig(**dict.fromkeys(names, secret), format="avro", schema_registry={"url": secret})
    assert config.bootstrap_servers == secret


def test_another_cluster_gets_none_of_duto_s_credentials():
    cluster = KafkaOutputConfig(topic="t", bootstrap_servers="a:1").cluster({"sasl.password": "hunter22"})
    assert cluster.settings == {"bootstrap.servers": "a:1", "security.protocol": "PLAINTEXT"}


def test_key_headers_timestamp_and_tombstones_are_kept_in_duto_s_own_cluster(writer):
    writer.login = {"topic": writer.topic}
    messages = [
        Message(b"\xff", b"\x00", [("a", b"1"), ("ação", None), ("a", b"")], timestamp=1_700_000_000_123),
        Message(b"", b"", timestamp=2),
        Message(b"gone", None, timestamp=3),
        Message(None, b"v", timestamp=4),
    ]
    assert not writer.send(messages)
    received = [Message(each.key, each.value, each.headers, timestamp=each.timestamp) for each in writer.messages()]
    assert received == messages


def test_a_source_s_own_timestamp_is_restored(writer):
    dead = writer.send(list(map(stamped, [b"1234567890123", b"0", None, b"-1", b"", b"soon", b"9" * 19])))
    assert [message.timestamp for message in writer.messages()] == [1234567890123, 1, 5]
    assert list(dead) == [3, 4, 5, 6]
    assert "duto-timestamp must hold milliseconds" in dead[5]


def test_keys_are_placed_as_java_clients_place_them(new_writer):
    hashes = {b"21": -973932308, b"foobar": -790332482, b"abc": 479470107}  # Java's murmur2
    writer = new_writer(partitions=7)
    writer.send([Message(key, b"") for key in hashes])
    assert {each.key: each.partition for each in writer.messages()} == {
        key: (hashed & 0x7FFFFFFF) % 7 for key, hashed in hashes.items()
    }


def test_a_small_limit_costs_only_the_messages_that_exceed_it(new_writer):
    writer = new_writer({"max.message.bytes": "5000"}, partitions=3)
    large = {0: 6000, 150: 5000, 151: 900_000, 599: 20_000}
    messages = [Message(b"k%d" % (n % 5), (b"%d" % n).ljust(large.get(n, 4000 if n == 9 else 100))) for n in range(600)]
    dead = writer.send(messages)
    assert sorted(dead) == list(large)
    assert all("max.message.bytes" in reason for reason in dead.values())
    received = sorted(writer.messages(), key=lambda message: message.key)
    expected = sorted((n for n in range(600) if n not in large), key=lambda n: n % 5)
    assert [int(message.value) for message in received] == expected


def test_a_compacted_topic_refuses_only_the_messages_with_no_key(new_writer):
    writer = new_writer({"cleanup.policy": "compact"})
    dead = writer.send([Message(None if n % 100 == 1 else b"%d" % n, b"%d" % n) for n in range(300)])
    assert sorted(dead) == [1, 101, 201]
    assert "no key" in dead[101]
    assert list(map(int, writer.received())) == [n for n in range(300) if n % 100 != 1]


def test_a_timestamp_out_of_range_costs_only_its_message(new_writer):
    writer, now = new_writer({"message.timestamp.before.max.ms": "3600000"}), b"%d" % (time.time() * 1000)
    dead = writer.send([stamped(now, b"a"), stamped(b"1000", b"b"), stamped(now, b"c")])
    assert (list(dead), writer.received()) == ([1], [b"a", b"c"])
    assert "timestamp, 1000," in dead[1]


def test_nothing_overtakes_a_refused_batch_at_the_start_of_a_partition(new_writer):
    writer = new_writer({"message.timestamp.before.max.ms": "3600000"}, partitions=2)
    now = int(time.time() * 1000)
    values = [(b"%d" % n).ljust(100_000) for n in range(60)]
    messages = [Message(b"abc"[n % 3 :], values[n], timestamp=9 if n in (1, 30) else now) for n in range(60)]
    assert sorted(writer.send(messages)) == [1, 30]
    received = [int(message.value) for message in sorted(writer.messages(), key=lambda message: message.key)]
    assert received == sorted((n for n in range(60) if n not in (1, 30)), key=lambda n: n % 3)


def test_a_long_search_for_refused_messages_hands_back_the_rest(new_writer, monkeypatch):
    monkeypatch.setattr("duto_nodes.outputs.kafka.sender.ISOLATION_SECONDS", 0)
    writer, messages, dead = new_writer({"max.message.bytes": "5000"}), valued(b"a", b"b", b"x" * 9000, b"c"), []
    writes = 0
    with writer.opened() as node:
        while messages:
            node.write(batch := Batch.of(messages))
            dead += [len(message.value) for message, _ in batch.rejected()]
            messages, writes = messages[batch.handled :], writes + 1
    assert (writer.received(), dead, writes > 1) == ([b"a", b"b", b"c"], [9000], True)


def test_a_halt_lets_nothing_overtake_the_refused_message(new_writer):
    writer = new_writer({"max.message.bytes": "5000"})
    with pytest.raises(Halted) as raised:
        writer.send(valued(b"a", b"x" * 9000, b"c"), halt=True)
    assert (raised.value.index, writer.received()) == (1, [b"a"])


def test_fields_choose_the_topic_but_never_one_of_duto_s(writer):
    writer.context = replace(writer.context, source_ids={"source": "id"})
    first, second = f"{writer.topic}.a", f"{writer.topic}.b"
    names = [first, second, "a b", "_duto-state", "__consumer_offsets", "p-n1-out", "source", f"{writer.topic}_a"]
    messages = [Message(name.encode(), b"%d" % n) for n, name in enumerate([*names, first])]
    dead = writer.send([*messages, Message(None, b"")], topic="{key}", create_topics=True)
    assert list(dead) == [2, 3, 4, 5, 6, 7, 9]
    assert [[each.value for each in writer.messages(topic)] for topic in (first, second)] == [[b"0", b"8"], [b"1"]]


def test_a_missing_topic_makes_messages_wait(writer):
    with pytest.raises(Misconfigured, match=r"does not exist.*create_topics"):
        writer.send(valued(b""), topic="absent-{key}")
    assert "does not exist" in writer.check(topic="absent")
    assert "can be created" in writer.check(topic="absent", create_topics=True)
    assert "absent" not in writer.admin.list_topics(timeout=30).topics
    with pytest.raises(Misconfigured, match="Change `topic`"):
        writer.send([], topic="p-n1-out", create_topics=True)


def test_a_missing_permission_is_no_dead_letter(writer):
    assert "can be written" in writer.check()
    where = (ResourceType.TOPIC, writer.topic, ResourcePatternType.LITERAL)
    only_read = AclBinding(*where, "User:duto", "*", AclOperation.READ, AclPermissionType.ALLOW)
    writer.admin.create_acls([only_read])[only_read].result()
    wait_for(lambda: "Grant its user Write" in writer.check(), what="the check to find the missing permission")
    with pytest.raises(Misconfigured, match=f"write to topic {writer.topic}"):
        writer.send(valued(b"a", b"b"))
    with closing(writer.cluster.consumer({"group.id": "look"})) as consumer:
        assert consumer.get_watermark_offsets(TopicPartition(writer.topic, 0), 30) == (0, 0)


def test_a_message_that_chooses_a_missing_or_forbidden_topic_holds_the_rest_back_only_for_a_while(
    new_writer, monkeypatch
):
    writer, forbidden = new_writer(), new_writer()
    where = (ResourceType.TOPIC, forbidden.topic, ResourcePatternType.LITERAL)
    only_read = AclBinding(*where, "User:duto", "*", AclOperation.READ, AclPermissionType.ALLOW)
    writer.admin.create_acls([only_read])[only_read].result()
    wait_for(lambda: "Grant its user Write" in forbidden.check(), what="the permission to be missing")
    good, denied, absent = (Message(name.encode(), b"v") for name in (writer.topic, forbidden.topic, "absent"))
    monkeypatch.setattr(persistent_errors, "MIN_RETRY_SECONDS", 600)
    for messages in [denied], [absent, good], [denied, good]:
        with pytest.raises(Misconfigured, match=messages[0].key.decode()):
            writer.send(messages, topic="{key}")
    monkeypatch.setattr(persistent_errors, "MIN_RETRY_SECONDS", 0)
    with pytest.raises(Misconfigured):
        writer.send([absent, denied], topic="{key}")
    dead = writer.send([absent, good, denied, good], topic="{key}")
    assert (list(dead), "does not exist" in dead[0], "Grant its user Write" in dead[2]) == ([0, 2], True, True)
    assert writer.received() == [b"v", b"v"]


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_scram(writer, mechanism):
    info = ScramCredentialInfo(ScramMechanism[mechanism.replace("-", "_")], 4096)
    writer.admin.alter_user_scram_credentials([UserScramCredentialUpsertion("ana", info, b"right")])["ana"].result()
    login = {"username": "ana", "password": "right", "sasl_mechanism": mechanism}
    wait_for(lambda: "can be written" in writer.check(**login), what="the broker to know the user")
    writer.send(valued(b"a"), **login)
    assert writer.received() == [b"a"]
    assert "refused the sign-in" in writer.check(**login | {"password": "wrong"})


def test_tls_is_verified_both_ways(writer, secure_broker, tmp_path):
    write_certificates(tmp_path / "ca.pem", tmp_path / "server.pem")
    assert "not trusted" in writer.check(ca_certificate=(tmp_path / "ca.pem").read_text())
    assert "cannot be used" in writer.check(ca_certificate="-----BEGIN nonsense")
    writer.login |= {"bootstrap_servers": secure_broker.mutual_address, "username": None, "password": None}
    assert "`client_certificate`" in writer.check()
    writer.send(valued(b"a"), client_certificate=secure_broker.client_certificate, client_key=secure_broker.client_key)
    assert writer.received() == [b"a"]


def test_json_passes_only_json_and_changes_no_byte(writer):
    dead = writer.send(valued(b'{ "a": 0.10 }', b"", b"{", b'"\xff"', b"[" * 100_000, None), format="json")
    assert (list(dead), writer.received()) == ([1, 2, 3, 4], [b'{ "a": 0.10 }', None])


def test_avro_is_bare_without_a_registry(writer):
    dead = writer.send(valued(b'{"id": 1}', b'{"id": "x"}', None), **AVRO)
    assert writer.received() == [b"\x02", None]
    assert "field id" in dead[1]


def test_a_value_that_an_update_left_out_is_not_written_as_null_in_avro(writer):
    schema = ORDER | {"fields": [*ORDER["fields"], {"name": "nota", "type": ["null", "string"]}]}
    update = Message(b"1", b'{"id":1}', [("duto-unchanged", b'["nota"]')], timestamp=1)
    assert "leaves nota unchanged" in writer.send([update], format="avro", avro_schema=json.dumps(schema))[0]
    assert writer.send([update], format="json") == {}
    assert writer.received() == [update.value]


def test_avro_is_registered_once_and_sent_in_the_wire_format(writer, registry):
    config, subject = AVRO | {"schema_registry": registry.url}, f"{writer.topic}-value"
    assert "yet to be registered" in writer.check(**config)
    assert subject not in registry.call("GET", "subjects")
    writer.send(valued(b'{"id": 1}', None), **config)
    writer.send(valued(b'{"id": -1}'), **config)
    assert registry.call("GET", f"subjects/{subject}/versions") == [1]
    stored = registry.call("GET", f"subjects/{subject}/versions/1")
    prefix = b"\0" + stored["id"].to_bytes(4)
    assert (json.loads(stored["schema"]), writer.received()) == (ORDER, [prefix + b"\2", None, prefix + b"\1"])
    assert f"with id {stored['id']}" in writer.check(**config, register_schema=False)


def test_a_schema_that_was_registered_with_other_spacing_is_found(writer, registry):
    prefix = registry.add("spaced", ORDER)
    registry.add("spaced", ORDER | {"doc": "A later version"})
    for register in (False, True):
        writer.send(
            valued(b'{"id": 1}'), **AVRO, schema_registry=registry.url, subject="spaced", register_schema=register
        )
    assert writer.received() == [prefix + b"\2"] * 2
    assert registry.call("GET", "subjects/spaced/versions") == [1, 2]


def test_the_latest_schema_is_followed_with_its_references(writer, registry, monkeypatch):
    monkeypatch.setattr("duto_nodes.outputs.kafka.values.SCHEMA_CACHE_SECONDS", -1)
    registry.add("pedido", ORDER)
    references = [{"name": "Pedido", "subject": "pedido", "version": 1}]
    first = registry.add("a/b", {"type": "array", "items": "Pedido"}, references=references)
    with writer.opened(format="avro", schema_registry=registry.url, subject="a/b") as node:
        node.write(Batch.of(valued(b'[{"id": 2}]')))
        second = registry.add("a/b", "bytes")
        node.write(Batch.of(valued(b'"%s"' % b64encode(b"raw"))))
    assert writer.received() == [first + b"\2\4\0", second + b"raw"]


def test_trouble_with_the_registry_makes_messages_wait(writer, registry):
    registry.add("proto", 'syntax = "proto3"; message A {}', schemaType="PROTOBUF")
    registry.add("strict", ORDER | {"fields": [{"name": "id", "type": "string"}]})
    registry.call("PUT", "config/strict", {"compatibility": "BACKWARD"})
    config, messages = AVRO | {"schema_registry": registry.url}, valued(b'{"id": 1}')
    for change, advice in [
        ({"schema_registry": f"{registry.url}/elsewhere"}, "no Schema Registry"),
        ({"register_schema": False}, "turn on `register_schema`"),
        ({"register_schema": False, "subject": "proto"}, "turn on `register_schema`"),
        ({"avro_schema": None}, "set `avro_schema`"),
        ({"avro_schema": None, "subject": "proto"}, "only Avro"),
        ({"subject": "strict"}, "409 .* Incompatible artifact"),
    ]:
        with pytest.raises(Misconfigured, match=advice):
            writer.send(messages, **config | change)
    with pytest.raises(Unavailable, match="cannot reach"):
        writer.send(messages, **config | {"schema_registry": f"http://{LOOPBACK}:{free_port()}"})
    assert writer.received() == []
