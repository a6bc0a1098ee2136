"""Tests the Kafka Input's checkpoints when the source's log changes under them."""

import re
import shutil
from itertools import chain
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from duto_nodes.inputs.kafka import topics
from duto_nodes.inputs.kafka.fingerprints import add_fingerprints, find_uncertain_offsets
from duto_runtime.sdk.errors import Misconfigured
from tests.support.kafka_origin import SourceTopic
from tests.support.kafka_reading import new_reading, new_topic  # noqa: F401


def numbered(name, count):
    return [b"%b%d" % (name, n) for n in range(count)]


def test_a_restored_log_is_read_from_its_first_unread_message(secure_broker, tmp_path, reading):
    """Every message has the same timestamp, and the log has grown past the checkpoint before the node returns."""
    restored, short, untouched = sources = [SourceTopic(secure_broker) for _ in range(3)]
    config = {"topics": [source.name for source in sources]}
    folders = {source: path for source in (restored, short) for path in secure_broker.folder.rglob(f"{source.name}-0")}
    for source in sources:
        source.send(*numbered(b"kept", 333), timestamp=7)
    for source, folder in folders.items():
        shutil.copytree(folder, tmp_path / source.name, ignore=shutil.ignore_patterns("*index"))
    for source in sources:
        source.send(*numbered(b"lost", 499), source.name.encode(), timestamp=7)
    reading.start(**config)
    for source in sources:
        reading.until(source.name.encode())
    reading.stop()
    reading.messages.clear()

    secure_broker.kill()
    for source, folder in folders.items():
        shutil.rmtree(folder)
        shutil.copytree(tmp_path / source.name, folder)
    secure_broker.start()
    sent = {restored: numbered(b"a", 1000), short: numbered(b"b", 3), untouched: numbered(b"c", 3)}
    for source, values in sent.items():
        source.send(*values, timestamp=7)
    reading.start(**config)
    for values in sent.values():
        reading.until(values[-1])
    assert sorted(message.value for message in reading.messages) == sorted(chain(*sent.values()))
    assert "".join(reading.warnings).count("Reading continues from 333. That is its first unread message") == 2


@pytest.fixture
def no_ids(monkeypatch):
    """Gives every topic the all-zero id, as a broker before Kafka 2.8 does."""
    partitions_of = topics.SourceTopics.partitions_of
    monkeypatch.setattr(
        topics.SourceTopics,
        "partitions_of",
        lambda *arguments: {partition._replace(topic_id="A" * 22) for partition in partitions_of(*arguments)},
    )


@pytest.mark.parametrize("running", [False, True])
def test_a_topic_with_no_id_that_is_recreated_is_read_from_its_beginning(reading, topic, no_ids, running):
    topic.send(*numbered(b"old", 5))
    reading.start(topics=[topic.name])
    reading.until(b"old4")
    topic.recreate()
    topic.send(*numbered(b"new", 9))
    if not running:
        reading.start(topics=[topic.name])
    assert reading.until(b"new8") == numbered(b"old", 5) + numbered(b"new", 9)
    assert "Reading continues from 0" in reading.warnings[-1]


@pytest.mark.parametrize("on_gap", ["repeat", "skip"])
def test_where_nothing_verifies_what_was_read_it_stops_and_gives_the_choices(reading, topic, no_ids, on_gap):
    old, new = numbered(b"old", 100), numbered(b"new", 100)
    topic.send(*old, timestamp=7)
    reading.start(topics=[topic.name])
    reading.until(old[-1])
    reading.stop()
    reading.messages.clear()
    topic.recreate()
    topic.send(*old[:20], *new, timestamp=7)
    for _ in range(2):
        with pytest.raises(Misconfigured, match=r"on_gap: repeat.*on_gap: skip.*duto replay") as raised:
            reading.start(topics=[topic.name])
    first, last = map(int, re.search(r"offsets (\d+) to (\d+)", str(raised.value)).groups())
    assert 0 < first <= 20 <= last + 1 < 100
    reading.start(topics=[topic.name], on_gap=on_gap)
    assert reading.until(new[-1]) == (old[:20] + new)[first if on_gap == "repeat" else last + 1 :]
    reading.start(topics=[topic.name])
    topic.send(b"end")
    assert reading.until(b"end")[-2:] == [new[-1], b"end"]


def test_a_start_at_the_latest_offset_is_verified_too(reading, topic, no_ids):
    topic.send(*numbered(b"old", 3))
    reading.start(topics=[topic.name], start="latest")
    reading.stop()
    topic.recreate()
    topic.send(*numbered(b"new", 5))
    reading.start(topics=[topic.name], start="latest")
    assert reading.until(b"new4") == numbered(b"new", 5)


class FakeRecord(NamedTuple):
    at: int
    term: int
    text: bytes

    def offset(self):
        return self.at

    def leader_epoch(self):
        return self.term

    def value(self):
        return self.text

    def key(self):
        return None

    def timestamp(self):
        return 1, 7


def uncertain_offsets(read, log, end, batch=7):
    fingerprints = []
    for start in range(0, len(read), batch):
        fingerprints = add_fingerprints(fingerprints, read[start : start + batch])
    assert len(fingerprints) <= len(read).bit_length() + 1
    return find_uncertain_offsets(
        fingerprints, range(end), lambda span: (each for each in log if each.at in span), has_topic_id=True
    )


@settings(max_examples=300)
@given(st.data())
def test_the_uncertain_range_holds_the_point_where_the_log_was_truncated(data):
    count = data.draw(st.integers(1, 300))
    cut, change = data.draw(st.integers(0, count)), data.draw(st.integers(0, count))
    read = [FakeRecord(at, 0 if at < change else 4, b"old") for at in range(count)]
    # A restored broker begins a new epoch, whose number the lost history may have used too.
    term = (read[cut - 1].term if cut else 0) + data.draw(st.sampled_from([2, 4, 6]))
    log = read[:cut] + [FakeRecord(cut + n, term, b"new") for n in range(data.draw(st.integers(0, 400)))]
    uncertain = uncertain_offsets(read, log, len(log), data.draw(st.integers(1, 300)))
    assert uncertain.start <= cut <= uncertain.stop
    if change in (0, count):
        assert not uncertain


@given(st.sets(st.integers(0, 99)))
def test_compaction_is_not_mistaken_for_truncation(removed):
    read = [FakeRecord(at, at // 30, b"old") for at in range(100)]
    log = [each for each in read if each.at not in removed] + [FakeRecord(100, 9, b"new")]
    uncertain = uncertain_offsets(read, log, 101)
    assert (uncertain.start, uncertain.stop) == (100, 100)
