"""A file or a batched request that is retried has the same name and the same messages."""

import json
import time

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType

from duto_runtime import Message
from duto_runtime.kafka.clients import deliver
from duto_runtime.sdk.spec import Source


@pytest.fixture
def rig(sample_rig):
    return sample_rig("output.journal")


@pytest.fixture
def journal(tmp_path):
    (path := tmp_path / "journal").touch()
    return path


def sent(journal):
    return [json.loads(line) for line in journal.read_text().splitlines()]


def send(rig, numbers):
    rig.send(Message(str(n).encode(), str(n).encode()) for n in numbers)


def distinct_seals(journal):
    """The messages of each seal, after checking that every sending of it was the same."""
    seals = {}
    for line in sent(journal):
        assert seals.setdefault(line["id"], (line["time"], line["values"])) == (line["time"], line["values"])
    return [values for _, values in seals.values()]


def test_a_seal_is_sent_again_whole_and_unchanged_even_by_copies_that_share_its_partitions(rig, journal):
    rig.change(config={"path": str(journal), "fail": True})
    send(rig, range(30))
    first = rig.start()
    rig.wait(lambda: sent(journal), "a first try")
    send(rig, range(30, 60))
    second = rig.start(slot=1)
    rig.wait(lambda: "waiting for another copy" in rig.log(), "one copy to leave the seal to the other")
    assert (first.stop(), second.stop()) == (0, 0)

    rig.change(config={"path": str(journal)})
    rig.start()
    rig.start(slot=1)
    rig.wait_committed()
    seals = [[value["n"] for value in values] for values in distinct_seals(journal)]
    assert seals[0] == list(range(30))
    assert sorted(n for seal in seals for n in seal) == list(range(60))


def test_a_seal_that_has_lost_a_topic_is_read_again(rig, journal):
    (kept,), name = rig.spec.sources, f"{rig.spec.pipeline}-other"
    other = Source(name, rig.create_topics({name: 1})[name])
    deliver(rig.cluster.producer(), name, [(b"k", b"-1")])
    send(rig, range(29))
    rig.change(sources=[kept, other], config={"path": str(journal), "fail": True})
    copy = rig.start()
    rig.wait(lambda: sent(journal), "a first try")
    assert copy.stop() == 0

    journal.write_text("")
    rig.change(sources=[kept], config={"path": str(journal)})
    rig.start()
    rig.wait_committed()
    assert sorted(value["n"] for line in sent(journal) for value in line["values"]) == list(range(29))


def test_each_window_is_one_seal_across_partitions_through_a_backlog_and_a_kill(rig, journal):
    window = 700
    rig.change(config={"path": str(journal), "window": window})

    def send_in_a_new_window(numbers):
        began = time.time() * 1000 // window
        rig.wait(lambda: time.time() * 1000 // window > began, "the next window")
        send(rig, numbers)

    for first in (0, 10, 20):
        send_in_a_new_window(range(first, first + 10))
    killed = rig.start(crash="delivered")
    rig.wait(killed.popen.poll, "the copy to die")
    rig.start()
    send_in_a_new_window(range(30, 40))
    rig.wait_committed()

    seals = distinct_seals(journal)
    windows = [{value["time"] // window for value in values} for values in seals]
    assert all(len(each) == 1 for each in windows)
    assert len(set.union(*windows)) == len(seals) == len(sent(journal)) - 1 >= 4
    assert sorted(value["n"] for values in seals for value in values) == list(range(40))
    assert not any(line["late"] for line in sent(journal))


def test_a_second_seal_of_a_window_is_late_also_after_a_restart(rig, journal):
    """The broker's clock is played by the test, on a topic that keeps the sender's timestamps."""
    topic = rig.spec.sources[0].name
    entry = ConfigEntry("message.timestamp.type", "CreateTime", incremental_operation=AlterConfigOpType.SET)
    admin = rig.cluster.admin()
    resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=[entry])
    admin.incremental_alter_configs([resource])[resource].result()
    rig.wait(lambda: admin.describe_configs([resource])[resource].result()[entry.name].value == entry.value, "a change")
    rig.change(config={"path": str(journal), "window": 1000})
    producer, then = rig.cluster.producer(), int(time.time() - 60) * 1000
    for count in (1, 2):
        producer.produce(topic, b"1", b"1", timestamp=then)
        producer.flush()
        copy = rig.start()
        rig.wait(lambda count=count: len(sent(journal)) == count, "a seal")
        assert copy.stop() == 0
    assert [line["late"] for line in sent(journal)] == [False, True]
