"""Tests that Kafka deletes what is left of closed dead letters."""

import uuid
from types import SimpleNamespace

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType
from msgspec.structs import replace

from duto_controlplane.kafka import dead_letters
from duto_controlplane.kafka.admin import Kafka
from duto_controlplane.pipeline import names
from duto_controlplane.reconciler import dead_letter_cleanup as cleanup
from duto_runtime import Message
from duto_runtime.kafka.clients import deliver
from duto_runtime.kafka.dead_letters import DeadLetter
from duto_runtime.testing.rig import Rig


@pytest.fixture
def node(tmp_path, bootstrap_servers, monkeypatch):
    """A node with two messages, and their dead letters, which a test writes with `store`."""
    monkeypatch.setattr(cleanup, "_CLOCK_SKEW_MS", 0)
    rig, name = Rig(tmp_path, bootstrap_servers, "output.any"), f"p{uuid.uuid4().hex[:10]}"
    topic, source = names.dead_letter_topic(name, 2), f"{name}-n1-out"
    ids = rig.create_topics({topic: 1, source: 1})
    rig.send([Message(b"k", b"first secret"), Message(b"k", b"second secret")], source)
    pipeline = SimpleNamespace(id="id", name=name, published=SimpleNamespace(nodes=[2]), redrive_topic=lambda _: None)
    owned = {each: SimpleNamespace(pipeline_id="id", topic_id=id) for each, id in ids.items()}
    kafka, index = Kafka(rig.cluster), dead_letters.DeadLetterReader(rig.cluster)

    def cleaned():
        cleanup.clean_up_dead_letters(kafka, index, pipeline, owned)
        return rig.read(topic, 1)

    yield SimpleNamespace(
        rig=rig,
        kafka=kafka,
        topic=topic,
        source=source,
        dead_letters=[DeadLetter.of(each, ids[source], 1, "refused") for each in rig.read(source, 1)],
        store=lambda stored: deliver(rig.cluster.producer(), topic, [each.record() for each in stored]),
        cleaned=cleaned,
    )
    kafka.groups.close()


def test_a_correction_is_kept_for_as_long_as_its_original(node):
    first, second = (replace(dead_letter, corrected=True).sent() for dead_letter in node.dead_letters)
    node.store([first, second])
    assert all(record.value for record in node.cleaned())
    for done in node.kafka.admin.delete_records([TopicPartition(node.source, 0, 1)]).values():
        done.result()
    dropped = node.rig.wait(lambda: [record.key for record in node.cleaned() if record.value is None], "a tombstone")
    assert dropped == [first.record()[0]]


@pytest.mark.soak
def test_a_discarded_payload_leaves_a_topic_that_nothing_else_writes_to(node, monkeypatch):
    for module in (cleanup, dead_letters):
        monkeypatch.setattr(module, "COMPACTION_LAG_MS", 2000)
    settings = {"cleanup.policy": "compact", "max.compaction.lag.ms": "2000"}
    entries = [ConfigEntry(*each, incremental_operation=AlterConfigOpType.SET) for each in settings.items()]
    resource = ConfigResource(ResourceType.TOPIC, node.topic, incremental_configs=entries)
    node.kafka.admin.incremental_alter_configs([resource])[resource].result()
    node.store([*node.dead_letters, node.dead_letters[0].discarded(1)])

    def stored():
        return b"".join(record.value or b"" for record in node.cleaned())

    assert b"first secret" in stored()
    node.rig.wait(lambda: b"first secret" not in stored(), "compaction")
    assert b"second secret" in stored()
