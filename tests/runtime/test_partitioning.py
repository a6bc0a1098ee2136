"""Tests where a message goes in a topic whose order matters, and in what order such a topic is read."""

from contextlib import closing

import pytest
from msgspec.structs import replace

from duto_runtime import Message
from duto_runtime.kafka.partitioner import canonical, partitioner
from duto_runtime.kafka.reader import Reader, RebalanceListener
from duto_runtime.kafka.writer import Writer
from duto_runtime.sdk.spec import Target
from duto_runtime.testing.rig import PARTITIONS, Rig

SPELLINGS = [
    ["7", "7.0", "7.00", "007", "+7", " 7", "7e0", "0.7E1", "7."],
    ["0", "-0", "0.0", "0e999"],
    ["-19.9", "-19.90", "-1.99e1"],
    ["9007199254740993", "9007199254740993.0"],
    ["1" * 32, "1" * 32 + ".0"],
    [
        "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
        "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11",
        "a0eebc999c0b4ef8bb6d6bb9bd380a11",
    ],
    ["2026-03-01T12:00:00", "2026-03-01 12:00:00.000Z", "2026-03-01T09:00-03:00"],
    ["ana@example.com", "Ana@Example.com", "ana@example.com  "],
    ["2026-03-01", "2026-03-01T00:00:00Z"],
]


@pytest.mark.parametrize("spellings", SPELLINGS)
def test_spellings_of_one_value_are_one_key(spellings):
    assert {canonical(text.encode()) for text in spellings} == {spellings[0].encode()}


@pytest.mark.parametrize(
    "key", [b"", b"sp", b"\xff7", b"7-a", b"2026-13-45", b"1e" + b"9" * 40, b"0001-01-01 00:00+03:00"]
)
def test_any_other_key_is_placed_by_its_bytes(key):
    assert canonical(key) == key


def test_a_topic_without_an_ordering_is_left_to_the_client():
    assert partitioner(Target("t", "id")) is None


def test_spellings_share_a_partition_and_keep_their_bytes(tmp_path, bootstrap_servers):
    with closing(Rig(tmp_path, bootstrap_servers, "input.any")) as rig:
        target = replace(rig.spec.targets[""], ordering="key", partitions=PARTITIONS)
        keys = [None, None, *(form % number for number in range(30) for form in (b"%d", b"%d.0", b"0%d"))]
        writer = Writer(rig.cluster.producer(), {"": target})
        writer.send(Message(key, b"") for key in keys)
        writer.producer.flush()
        written = rig.read(target.name)
    places = {(message.key and float(message.key), message.partition) for message in written}
    assert sorted(str(message.key) for message in written) == sorted(map(str, keys))
    assert (len(places), {partition for _, partition in places}) == (31, set(range(PARTITIONS)))


def test_no_copy_begins_the_first_partition_until_the_others_are_handled(tmp_path, bootstrap_servers):
    with closing(Rig(tmp_path, bootstrap_servers, "output.any")) as rig:
        (source,) = rig.spec.sources
        rig.change(sources=[replace(source, total_order=True)])
        rig.send(Message(b"%d" % n, b"") for n in range(60))
        readers = [Reader(rig.cluster, rig.spec, slot, print) for slot in range(2)]
        read = []

        def peek():
            for reader in readers:
                reader.put_back(records := reader.fetch(0.05))
                assert 0 not in {record.partition() for record in records}
            return all(reader.done for reader in readers)

        def take():
            for reader in readers:
                read.extend(record.partition() for record in reader.fetch(0.05))
                reader.commit(reader.positions())
            return len(read) >= 60

        try:
            for reader in readers:
                reader.begin(RebalanceListener())
            rig.wait(peek, "both copies to have partitions")
            for _ in range(10):
                peek()
            rig.wait(take, "every message")
        finally:
            for reader in readers:
                reader.close(leave=False)
    assert (len(read), read[-1], set(read[read.index(0) :])) == (60, 0, {0})
