"""Reads and writes the topic in which a Listener that dedupes keeps the ids of its deliveries.

A record's key is the ids of the node's topics, joined by commas. Its value is a MessagePack array of entries. An entry
is the SHA-256 of a delivery's id, and its anchors: for each partition that the delivery wrote, an array of the route,
the partition, and the offset and timestamp of its last message there.

An entry with an empty id is a restart mark. Its anchors say where writing began in a partition, after a copy started or
offsets went back. An earlier id whose message was at or past that place has lost it.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest

import msgspec
from confluent_kafka import Consumer, KafkaException, TopicPartition

from duto_runtime.kafka.clients import TIMEOUT, Cluster, scan
from duto_runtime.kafka.log import Log
from duto_runtime.sdk.message import Anchor, Partition, Position
from duto_runtime.sdk.spec import Source, Target

RETENTION_MS = 7 * 24 * 3600 * 1000

Entry = tuple[bytes, msgspec.Raw]
"""An id's digest, and its encoded anchors."""

RESTART_MARK = b""

_ENTRIES_PER_RECORD = 250
decode_entries = msgspec.msgpack.Decoder(list[Entry]).decode
decode_anchors = msgspec.msgpack.Decoder(list[tuple[str, int, int, int]]).decode


def _record_key(targets: Mapping[str, Target]) -> bytes:
    return ",".join(sorted(target.id for target in targets.values())).encode()


def id_records(targets: Mapping[str, Target], entries: Sequence[Entry]) -> Iterator[tuple[bytes, bytes]]:
    key = _record_key(targets)
    for start in range(0, len(entries), _ENTRIES_PER_RECORD):
        yield key, msgspec.msgpack.encode(entries[start : start + _ENTRIES_PER_RECORD])


def read_ids(
    cluster: Cluster, topic: str, targets: Mapping[str, Target], since: int
) -> Iterator[tuple[int, list[Entry]]]:
    """Yields the timestamp and entries of each committed record from this time on.

    It starts from a time because a truncated log reuses its offsets. It skips ids whose topics have been recreated.
    """
    key = _record_key(targets)
    with cluster.scanner() as scanner:
        (first,) = scanner.offsets_for_times([TopicPartition(topic, 0, since)], TIMEOUT)
        if first.error:
            raise KafkaException(first.error)
        if first.offset >= 0:
            for record in scan(scanner, topic, {0: range(first.offset, sys.maxsize)}):
                if record.key() == key:
                    yield record.timestamp()[1], decode_entries(record.value() or b"")


def with_messages(
    cluster: Cluster, consumer: Consumer, targets: Mapping[str, Target], found: Mapping[bytes, bytes]
) -> set[bytes]:
    """Returns those of the `found` ids whose messages Kafka has not lost. `found` holds each one's anchors.

    Partitions are truncated or restored separately, so an id can outlive its messages. `consumer` must read
    uncommitted messages, since a commit reaches the partitions a moment after it is confirmed.
    """
    places = {
        id: [
            (Partition(targets[route].id, number), Anchor(offset, at))
            for route, number, offset, at in decode_anchors(each)
        ]
        for id, each in found.items()
    }
    # Messages of one partition and millisecond are checked together, by the last of them.
    last: defaultdict[Partition, dict[int, Anchor]] = defaultdict(dict)
    for partition, anchor in sorted(place for each in places.values() for place in each):
        last[partition][anchor.timestamp] = anchor
    lost = set()
    with Log(cluster, consumer, [Source(target.name, target.id) for target in targets.values()]) as log:
        for anchors in zip_longest(*(by_time.values() for by_time in last.values())):
            asked = {partition: anchor for partition, anchor in zip(last, anchors, strict=True) if anchor}
            checks = log.verify({at: Position(anchor.offset + 1, anchor) for at, anchor in asked.items()})
            lost |= {(at, asked[at].timestamp) for at, check in checks.items() if check.state != "intact"}
    return {id for id, each in places.items() if not any((at, anchor.timestamp) in lost for at, anchor in each)}
