"""Tests a reader's position while its partitions change leaders, or owners."""

import pytest
from confluent_kafka import Consumer, KafkaException, TopicPartition

from duto_runtime import Message
from duto_runtime.kafka import groups
from duto_runtime.kafka.reader import Reader, RebalanceListener
from duto_runtime.sdk.message import Partition, Position


class StaleLeaderConsumer(Consumer):
    """Acts like a consumer that asks a former leader, which knows of only three messages."""

    def get_watermark_offsets(self, *arguments):
        low, high = super().get_watermark_offsets(*arguments)
        return low, min(high, 3)


class FailingConsumer(Consumer):
    """Gets the client's own error for a partition that its broker does not have."""

    def get_watermark_offsets(self, partition, timeout):
        return super().get_watermark_offsets(TopicPartition(partition.topic, 999), timeout)


class RecordingConsumer(Consumer):
    """Notes whether it was closing at each assignment."""

    closing = False
    assignments = ()

    def assign(self, partitions):
        self.assignments += (self.closing,)
        super().assign(partitions)

    def close(self):
        self.closing = True
        super().close()


def reader_with(kind, rig, monkeypatch, warn):
    settings = rig.cluster.config({"group.id": rig.spec.group, "enable.auto.commit": False})
    monkeypatch.setattr(groups, "member", lambda *_: kind(settings))
    return Reader(rig.cluster, rig.spec, 0, warn)


def test_a_fenced_reader_keeps_its_position_after_what_it_fetched(sample_rig):
    """An Output stores these offsets with the rows, before it learns that it was fenced."""
    rig, records = sample_rig("output.journal"), []
    rig.send(Message(b"key", b"%d" % n) for n in range(10))
    reader = Reader(rig.cluster, rig.spec, 0, print)
    reader.begin(RebalanceListener())
    rig.wait(lambda: records.extend(reader.fetch(0.1)) or len(records) == 10, "the messages")
    rival = Reader(rig.cluster, rig.spec, 0, print)
    try:
        mine = [TopicPartition(records[0].topic(), records[0].partition())]
        rig.wait(lambda: rival.fetch(0.1) or reader.consumer.position(mine)[0].offset < 0, "the fencing")
        assert sum(reader.positions().values()) == 10
    finally:
        reader.close(leave=False)
        rival.close(leave=True)


def test_an_assignment_that_is_waiting_is_answered_before_the_consumer_closes(sample_rig, monkeypatch):
    """Answered during the close, it hangs librdkafka about one time in three."""
    rig = sample_rig("output.journal")
    reader, admin = reader_with(RecordingConsumer, rig, monkeypatch, print), rig.cluster.admin()

    def has_assignment():
        group = admin.describe_consumer_groups([rig.spec.group])[rig.spec.group]
        return not group.exception() and any(each.assignment.topic_partitions for each in group.result().members)

    rig.wait(has_assignment, "the broker to give the reader its partitions")
    reader.close(leave=False)
    assert True not in reader.consumer.assignments


def test_an_error_of_kafka_in_a_rebalance_is_one_that_the_loop_retries(sample_rig, monkeypatch):
    rig = sample_rig("output.journal")
    reader = reader_with(FailingConsumer, rig, monkeypatch, print)
    reader.begin(RebalanceListener())
    try:
        with pytest.raises(KafkaException, match="watermark"):
            rig.wait(lambda: reader.fetch(0.1), "the error")
    finally:
        reader.close(leave=True)


@pytest.mark.parametrize(("delivered", "start", "warned"), [(7, 7, False), (12, 10, True)])
def test_a_reader_goes_back_only_for_data_that_is_really_gone(sample_rig, monkeypatch, delivered, start, warned):
    rig, warnings = sample_rig("output.journal"), []
    rig.send(Message(b"key", b"%d" % n) for n in range(10))
    (source,) = rig.spec.sources
    partition = Partition(source.id, rig.read(source.name)[0].partition)
    reader = reader_with(StaleLeaderConsumer, rig, monkeypatch, warnings.append)
    listener = RebalanceListener()
    listener.stored_positions = lambda: {partition: Position(delivered)}
    reader.begin(listener)
    try:
        rig.wait(lambda: reader.fetch(0.1) or reader.assigned, "the partitions")
        assert reader.done[partition] == start
    finally:
        reader.close(leave=True)
    assert ["the broker has lost its newest data" in warning for warning in warnings] == [True] * warned
