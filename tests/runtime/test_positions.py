"""Tests stored positions against logs whose timestamps the test sets."""

import pytest
from confluent_kafka import TopicCollection
from confluent_kafka.admin import NewTopic

from duto_runtime.kafka.groups import Commit, CommitMetadata
from duto_runtime.kafka.log import Log, Verification
from duto_runtime.kafka.resuming import Resumer
from duto_runtime.kafka.state import State
from duto_runtime.sdk.errors import Undecided
from duto_runtime.sdk.message import Anchor, Partition, Position
from duto_runtime.sdk.spec import Source
from tests.support.waiting import wait_for


@pytest.fixture
def logs(sample_rig):
    """Makes a topic's log from its messages' timestamps, and gives its partition, a `Log` and a `Resumer`."""
    rig = sample_rig("output.journal")

    def make(times, start=0):

        admin, name = rig.cluster.admin(), f"{rig.spec.pipeline}-log"
        admin.create_topics([NewTopic(name, 1)])[name].result()
        producer = rig.cluster.producer({"message.timeout.ms": 60_000})
        for time in times:
            producer.produce(name, b"x", timestamp=time)
        producer.flush()

        def described():
            return admin.describe_topics(TopicCollection([name]))[name]

        wait_for(lambda: described().exception() is None, what="the topic")
        source = Source(name, str(described().result().topic_id), {0: start})
        rig.change(sources=[source])
        return Partition(source.id, 0), Resumer(rig.cluster, rig.spec, 0, make.warnings.append)

    make.warnings, make.rig = [], rig
    with rig.cluster.scanner() as consumer:
        make.log = lambda: Log(rig.cluster, consumer, rig.spec.sources)
        yield make


READ_FOUR = Position(4, Anchor(3, 40))


@pytest.mark.parametrize(
    ("times", "result"),
    [
        ([10, 20, 30, 40, 40, 50], Verification("intact", 4)),
        ([10, 90, 30, 40, 50], Verification("intact", 4)),  # The clock was set back.
        ([10, 20], Verification("truncated", 2, 2)),
        ([10, 20, 70], Verification("truncated", 2, 2)),
        ([10, 20, 70, 71, 72, 73], Verification("truncated", 2, 2)),
        ([70, 71, 72, 73], Verification("truncated", 0, 4)),
        ([10, 20, 25, 26, 27, 70], Verification("rewritten", 5)),
    ],
)
def test_the_first_unread_message_is_found_whatever_became_of_the_log(logs, times, result):
    at, _ = logs(times)
    with logs.log() as log:
        assert log.verify({at: READ_FOUR}) == {at: result}


def test_an_offset_of_format_1_gains_its_anchor(logs):
    at, resumer = logs([10, 20, 30, 40, 50])
    with logs.log() as log:
        assert resumer.resume(log, {at: Commit(4, CommitMetadata(1))}, {}, bool) == ({at: READ_FOUR}, False)
    assert logs.warnings == []


def test_a_rewritten_log_stops_the_node_until_an_operator_accepts_exactly_that_situation(logs):
    at, resumer = logs([10, 20, 25, 26, 27, 70])
    commits = {at: Commit(4, CommitMetadata(1, anchor=READ_FOUR.anchor))}
    with logs.log() as log:
        with pytest.raises(Undecided, match="was rewritten") as raised:
            resumer.resume(log, commits, {}, bool)
        State(logs.rig.cluster, logs.rig.spec, 0).accept(raised.value.id)
        assert resumer.resume(log, commits, {}, bool).positions[at].offset == 5
        with pytest.raises(Undecided):
            resumer.resume(log, {at: Commit(4, CommitMetadata(1, anchor=Anchor(3, 41)))}, {}, bool)


def test_a_start_is_not_applied_again_to_a_position_that_went_back_after_a_truncation(logs):
    at, resumer = logs([10, 20, 70, 71, 72, 73], start=4)
    with logs.log() as log:
        for applied, offset in [(4, 2), (0, 4)]:
            commit = Commit(2, CommitMetadata(1, anchor=Anchor(1, 20), start=applied))
            assert resumer.resume(log, {at: commit}, {}, bool).positions[at].offset == offset


def test_trying_a_backup_against_a_destination_does_not_make_the_original_repeat(logs):
    at, resumer = logs([10, 20, 30, 40, 50])
    commits = {at: Commit(4, CommitMetadata(1, anchor=READ_FOUR.anchor))}
    with logs.log() as log:
        from_dump, from_backup = Position(2, Anchor(1, 20)), Position(2, Anchor(1, 20, cut_from=40))
        assert resumer.resume(log, commits, {at: from_dump}, bool).positions[at].offset == 2
        assert resumer.resume(log, commits, {at: from_backup}, bool).positions[at].offset == 4


def test_an_output_of_the_sdk_stops_when_its_destination_has_lost_its_offsets(logs):
    at, resumer = logs([10, 20, 30, 40])
    with logs.log() as log, pytest.raises(Undecided, match="has lost this node's offsets"):
        resumer.resume(log, {at: Commit(4, CommitMetadata(1, anchor=READ_FOUR.anchor, exactly_once=True))}, {}, bool)
