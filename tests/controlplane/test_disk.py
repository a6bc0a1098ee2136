"""Tests the thresholds on disks of every size, and what is deleted first. `test_full_disk.py` uses a real disk."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest

from duto_controlplane.disk.early_trim import oldest_read_segments, trimmable_topics
from duto_controlplane.disk.gauge import DiskGauge
from duto_controlplane.disk.segments import Segment, list_segments
from duto_controlplane.kafka.admin import TopicRange
from duto_controlplane.kafka.offsets import TopicOffsets
from duto_controlplane.store.pipelines import Pipeline
from duto_runtime import Unavailable
from duto_runtime.process.disk import DiskGuard
from tests.support.planning import SimulatedPipeline, go, http, node, sender

MIB, GIB, TIB = 1 << 20, 1 << 30, 1 << 40


@pytest.fixture
def disk(monkeypatch):
    usage = SimpleNamespace(total=TIB, free=TIB)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(*_sizes(usage)))
    return usage


def _sizes(usage):
    return usage.total, usage.total - usage.free, usage.free


def segment(folder, name, size):
    (path := folder / "data" / name).parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as sparse:
        sparse.truncate(size)


def guard(depth=0, writes=True):
    return DiskGuard(SimpleNamespace(disk="/kafka", depth=depth, targets=writes))


def may_write(guard, size=0, read=1):
    try:
        guard.require(size, read)
    except Unavailable:
        return False
    return True


@pytest.mark.parametrize(
    ("total", "free", "topics", "low", "short", "held"),
    [
        (200 * MIB, 180 * MIB, 10 * MIB, False, False, False),
        (200 * MIB, 90 * MIB, 100 * MIB, True, True, False),
        (200 * MIB, 49 * MIB, 140 * MIB, True, True, True),
        (TIB, 400 * GIB, 600 * GIB, False, False, False),
        (TIB, 200 * GIB, 800 * GIB, True, False, False),
        (TIB, 50 * GIB, GIB, False, False, False),  # 95% full of other things
        (TIB, 10 * GIB, 41 * GIB, True, False, False),
        (TIB, 1500 * MIB, GIB, True, True, False),
        (TIB, 900 * MIB, GIB, True, True, True),
    ],
)
def test_thresholds_suit_the_disk(tmp_path, disk, total, free, topics, low, short, held):
    disk.total, disk.free = total, free
    segment(tmp_path, "p-n1-out-0/00000000000000000000.log", topics)
    gauge = DiskGauge(tmp_path)
    assert (gauge.low, gauge.short, not may_write(guard())) == (low, short, held)
    assert ("p-n1-out" in (gauge.warning or "")) == low


def test_each_node_is_held_later_than_those_that_feed_it(disk):
    def held_at(**place):
        for disk.free in range(GIB + 100 * MIB, 0, -MIB):
            if not may_write(guard(**place)):
                return disk.free
        return 0

    floors = [*(held_at(depth=depth) for depth in range(6)), held_at(writes=False)]
    assert floors == sorted(set(floors), reverse=True)
    assert floors[-1] > 100 * MIB


def test_a_batch_that_does_not_fit_is_followed_by_one_that_does(disk):
    disk.total, disk.free, transform = 200 * MIB, 50 * MIB, guard(depth=1)
    assert not may_write(transform, 1000 * MIB, read=10_000)
    fewer = transform.batch_limit(10_000)
    assert (0 < fewer < 200, may_write(transform, fewer * MIB // 10, read=fewer)) == (True, True)
    disk.total = disk.free = TIB
    assert transform.batch_limit(10_000) == 10_000


def test_only_whole_segments_that_all_have_read_are_deleted_oldest_first():
    topics = {"t": TopicOffsets(TopicRange("t", "id", {0: range(10, 50), 1: range(30)}), {2: {0: 35, 1: 30}}, True)}
    found = [Segment(end, 100, ("t", 0), end) for end in (10, 20, 30, 40)]
    found += [Segment(25, 100, ("t", 1), 15), Segment(26, 100, ("t", 1), None), Segment(0, 100, ("unread", 0), 5)]
    found += [Segment(0, 100, None, None)]
    assert oldest_read_segments(found, topics, 200) == {}, "Kafka is already deleting that much"
    assert oldest_read_segments(found, topics, 350) == {("t", 0): 20, ("t", 1): 15}
    assert oldest_read_segments(found, topics, 10_000) == {("t", 0): 30, ("t", 1): 15}


def test_segments_are_read_from_kafka_s_folders(tmp_path):
    for name in ("a-b-1/00.log", "a-b-1/07.log", "a-b-1/07.index", "a-b-1/03.log.deleted", "c-0.ab-delete/00.log"):
        segment(tmp_path, name, 5)
    segment(tmp_path, "cleaner-offset-checkpoint", 5)
    found = sorted(((each.partition, each.end) for each in list_segments(tmp_path)), key=str)
    assert found == [(("a-b", 1), 7), (("a-b", 1), None), (None, None), (None, None)]


def test_a_topic_keeps_its_retention_if_it_is_for_ever_or_its_readers_are_unknown():
    def pipeline(*nodes):
        return replace(Pipeline.empty("p"), published=SimulatedPipeline().publish(*nodes))

    kept = go(3, topic={"retention": "forever"}) | {"from": ["n2-out"]}
    main = pipeline(http(), go(2, 1, config={"routes": ["unread"]}), kept, sender(4, 3))
    assert trimmable_topics([main]) == {"p-n1-out", "p-n2-out"}
    other = pipeline(node(7, "input.kafka", config={"pattern": "p-n2-.*"}), sender(8, 7))
    assert trimmable_topics([main, other]) == {"p-n1-out", "p-n7-out"}
