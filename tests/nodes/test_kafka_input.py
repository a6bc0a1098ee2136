import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    NewPartitions,
    ResourcePatternType,
    ResourceType,
)
from pydantic import ValidationError

from duto_nodes.inputs.kafka import fetcher
from duto_nodes.inputs.kafka.config import KafkaInputConfig
from duto_runtime.sdk.errors import Misconfigured
from tests.support.kafka_origin import SourceTopic
from tests.support.kafka_reading import new_reading, new_topic  # noqa: F401
from tests.support.waiting import wait_for


def test_only_a_whole_change_event_brings_the_headers_that_control_an_output(reading, topic):
    steering = [("duto-op", b"update"), ("duto-types", b'{"id":"int32"}'), ("duto-unchanged", b'["a"]')]
    rest = [("duto-table", b"t"), ("duto-timestamp", b"7")]
    event = [*steering, *rest, ("duto-schema", b"s"), ("duto-position", b"1")]
    topic.send(b"stray", headers=[*steering, *rest])
    topic.send(b"end", headers=event)
    reading.start(topics=[topic.name])
    reading.until(b"end")
    assert [message.headers for message in reading.messages] == [rest, event]


def test_keys_headers_timestamps_and_tombstones_are_kept(reading, topic):
    headers = [("a", b"1"), ("a", None), ("b", b"")]
    topic.send(b"\xff", None, key=b"\x00", headers=headers, timestamp=1234)
    topic.send(b"", key=b"", timestamp=5)
    topic.send(b"end", headers=[("duto-timestamp", b"7")])
    reading.start(topics=[topic.name])
    reading.until(b"end")
    stamped = [*headers, ("duto-timestamp", b"1234")]
    assert [(each.key, each.value, each.headers) for each in reading.messages] == [
        (b"\x00", b"\xff", stamped),
        (b"\x00", None, stamped),
        (b"", b"", [("duto-timestamp", b"5")]),
        (None, b"end", [("duto-timestamp", b"7")]),
    ]


def test_latest_is_fixed_once_and_what_appears_later_is_read_whole(reading, topic, secure_broker):
    config = {"pattern": f"{topic.name}(-.+)?", "start": "latest"}
    topic.send(b"old")
    reading.start(**config)
    reading.stop()
    topic.send(b"while down")
    SourceTopic(secure_broker, f"{topic.name}-b").send(b"new topic")
    SourceTopic(secure_broker, f"{topic.name}x").send(b"matches only in part")
    reading.start(**config)
    reading.until(b"while down")
    reading.until(b"new topic")
    topic.admin.create_partitions([NewPartitions(topic.name, 2)])[topic.name].result()
    wait_for(lambda: len(topic.producer.list_topics(topic.name).topics[topic.name].partitions) == 2)
    topic.send(b"new partition", partition=1)
    assert sorted(reading.until(b"new partition")) == [b"new partition", b"new topic", b"while down"]
    assert reading.warnings == []
    reading.checkpoints.clear()
    reading.start(reload=True, **config)
    reading.until(b"old")


@pytest.mark.parametrize("running", [False, True])
def test_offsets_that_are_no_longer_retained_are_reported_with_their_number(reading, topic, running):
    topic.send(b"0", b"1")
    reading.start(topics=[topic.name])
    reading.until(b"1")
    if not running:
        reading.stop()
    # An open transaction keeps a running consumer from fetching what follows.
    blocker = topic.cluster.producer({"transactional.id": topic.name})
    blocker.init_transactions()
    blocker.begin_transaction()
    blocker.list_topics(topic.name)
    blocker.produce(topic.name, b"2")
    blocker.flush()
    topic.send(b"3", b"4", b"5", b"6", b"7")
    topic.trim(7)
    blocker.abort_transaction()
    if not running:
        reading.start(topics=[topic.name])
    assert reading.until(b"7") == [b"0", b"1", b"7"]
    assert reading.warnings == [f"5 offsets of {topic.name} partition 0 (2 to 6) were deleted before they were read"]


def test_aborted_messages_are_not_read_and_deleted_markers_are_no_gap(reading, topic):
    producer = topic.cluster.producer({"transactional.id": topic.name})
    producer.init_transactions()
    producer.list_topics(topic.name)
    for value, end in ((b"aborted", producer.abort_transaction), (b"kept", producer.commit_transaction)):
        producer.begin_transaction()
        producer.produce(topic.name, value)
        producer.flush()
        end()
    reading.start(topics=[topic.name])
    wait_for(lambda: reading.read() or 4 in reading.checkpoints.values(), 30, "the offset past the marker")
    topic.trim(4)
    topic.send(b"end")
    reading.start(topics=[topic.name])
    assert (reading.until(b"end"), reading.warnings) == ([b"kept", b"end"], [])


@pytest.mark.parametrize("running", [False, True])
def test_a_recreated_topic_is_read_from_its_beginning(reading, topic, running, monkeypatch):
    monkeypatch.setattr(fetcher, "METADATA_REFRESH_SECONDS", 5)  # so that the consumer meets the new topic first
    topic.send(b"old junk", b"1")
    reading.start(topics=[topic.name], format="json")
    reading.until(b"1")
    topic.recreate()
    topic.send(b"new junk", b"2", b"3", b"4")
    if not running:
        reading.start(topics=[topic.name], format="json")
    assert reading.until(b"4") == [b"1", b"2", b"3", b"4"]
    assert ["recreated" in warning for warning in reading.warnings] == [True]
    assert len({(letter.topic, letter.partition, letter.offset) for letter, _ in reading.rejected}) == 2


@pytest.mark.parametrize("offset", [1, 9])
def test_a_checkpoint_with_no_fingerprints_holds_unless_it_is_past_the_end(reading, topic, offset):
    topic.send(b"0", b"1")
    reading.start(topics=[topic.name])
    reading.checkpoints = {name: offset if "offset" in name else value for name, value in reading.checkpoints.items()}
    if offset > 2:
        with pytest.raises(Misconfigured, match=r"read up to offset 9.*offsets 0 to 1"):
            reading.start(topics=[topic.name])
    else:
        reading.start(topics=[topic.name])
        assert (reading.until(b"1"), reading.warnings) == ([b"1"], [])


def test_it_never_reads_its_own_pipeline_or_dutos_topics(reading, secure_broker):
    own = f"{reading.pipeline}-n1-out"
    for name in (own, f"_duto-{reading.pipeline}-n1-state", f"{reading.pipeline}-orders"):
        SourceTopic(secure_broker, name).send(name.encode())
    pattern = f".*{reading.pipeline}.*"
    assert reading.make(pattern=pattern).check() == f"connected to Kafka; can read {reading.pipeline}-orders"
    reading.start(pattern=pattern)
    assert {name.split("/")[1] for name in reading.checkpoints if "/" in name} == {f"{reading.pipeline}-orders"}
    with pytest.raises(Misconfigured, match="is a loop"):
        reading.start(topics=[own])


def test_a_missing_topic_is_named_and_read_whole_once_it_exists(reading, topic, secure_broker):
    late = f"{topic.name}-late"
    with pytest.raises(Misconfigured, match=f"topic {late} does not exist"):
        reading.make(topics=[late]).check()
    reading.start(topics=[late], start="latest")
    with pytest.raises(Misconfigured, match=f"topic {late} does not exist"):
        reading.read()
    reading.start(topics=[late, topic.name], start="latest")
    assert f"topic {late} was not found" in reading.warnings[0]
    SourceTopic(secure_broker, late).send(b"first")
    assert reading.until(b"first") == [b"first"]


def test_it_needs_read_on_the_topic_and_nothing_on_any_group(reading, topic):
    def allow(kind, name, user, operation):
        binding = AclBinding(kind, name, ResourcePatternType.LITERAL, user, "*", operation, AclPermissionType.ALLOW)
        topic.admin.create_acls([binding])[binding].result()

    def check_result():
        try:
            return reading.make(topics=[topic.name]).check()
        except Misconfigured as error:
            return str(error)

    allow(ResourceType.GROUP, f"{reading.pipeline}-n1", "User:other", AclOperation.ALL)
    allow(ResourceType.GROUP, "_duto-scan", "User:other", AclOperation.ALL)
    allow(ResourceType.TOPIC, topic.name, "User:duto", AclOperation.DESCRIBE)
    wait_for(lambda: "Grant its user Read" in check_result())
    allow(ResourceType.TOPIC, topic.name, "User:duto", AclOperation.READ)
    wait_for(lambda: "can read" in check_result())
    reading.start(topics=[topic.name])
    for value in (b"a", b"b"):
        topic.send(value)
        reading.until(value)
        reading.start(topics=[topic.name])


def test_a_message_that_can_never_fit_costs_only_itself(reading, topic):
    topic.send(b"x" * 2**20, b"y" * (2**20 + 1), b"z" * 5_000_000)
    topic.send(b"end")
    reading.start(topics=[topic.name])
    assert list(map(len, reading.until(b"end"))) == [2**20, 3]
    letters = {letter.offset: (len(letter.value), reason) for letter, reason in reading.rejected}
    assert {offset: size for offset, (size, _) in letters.items()} == {1: 2**20 + 1, 2: 65_536}
    assert "5,000,000 bytes" in letters[2][1]


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ({"topics": []}, "either `topics` or `pattern`"),
        ({"pattern": "a"}, "either `topics` or `pattern`"),
        ({"topics": [], "pattern": "("}, "not a valid regular expression"),
        ({"topics": ["_duto-p-n1-state"]}, "Duto's and Kafka's own"),
        ({"format": "avro"}, "needs either"),
        ({"format": "avro", "avro_schema": '"Pedido"'}, "no valid Avro schema"),
        ({"format": "avro", "avro_schema": '"int"', "avro_keys": True}, "needs a `schema_registry`"),
        ({"key": ["id"]}, "is for `format: debezium`"),
        ({"format": "debezium", "columns": {"a": "money"}}, "use decimal"),
    ],
)
def test_settings_that_cannot_work_are_refused(config, problem):
    with pytest.raises(ValidationError, match=problem):
        KafkaInputConfig(**{"topics": ["a"]} | config)
