"""Makes and recovers seals: sets of messages that are fixed before they are sent.

A seal is stored in the metadata of the group's own commits. Sealing commits each partition's unchanged offset together
with the seal's end. That commit is atomic, and Kafka refuses it to a copy that has lost its partitions. The next
ordinary commit of a partition clears its part of the seal.
"""

import hashlib
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from itertools import islice

from confluent_kafka import Consumer, TopicPartition
from confluent_kafka import Message as Record

from duto_i18n import tr
from duto_runtime.kafka.clients import TIMEOUT, scan
from duto_runtime.kafka.groups import SealPart, commit_of, fetch_committed, sealed_part
from duto_runtime.kafka.log import Log
from duto_runtime.sdk.errors import Unavailable
from duto_runtime.sdk.message import Anchors, Message, Offsets, Partition, Position, message_of, time_suffix
from duto_runtime.sdk.node import Seal
from duto_runtime.sdk.spec import Spec

OffsetRanges = dict[Partition, range]

_ID_PREFIX_LENGTH = 4
"""How many characters of a topic's id a seal stores. With so few, hundreds fit in a commit's 4 KiB of metadata."""
_LOOK_AHEAD = 1000
"""How many offsets of each partition `Seal.following` reads."""
_BATCH_MESSAGES = 20_000
_BATCH_BYTES = 16 * 1024 * 1024


def seal(spec: Spec, ranges: OffsetRanges, anchors: Anchors, time: int) -> tuple[Seal, dict[Partition, SealPart]]:
    """Returns the seal of these offset ranges, and each partition's part of it. `anchors` are those of the ends."""
    offsets = sorted((*at, offset_range.start, offset_range.stop) for at, offset_range in ranges.items())
    times = "".join(time_suffix(anchors[at].timestamp, spec.timed_since) for at in sorted(ranges) if at in anchors)
    identity = repr((spec.pipeline_id, spec.node, spec.generation, offsets)) + times
    id = hashlib.sha256(identity.encode()).hexdigest()[:32]
    topics = "".join(sorted({at.topic_id[:_ID_PREFIX_LENGTH] for at in ranges}))
    return Seal(id, time), {
        at: SealPart(id, time, len(ranges), topics, offset_range.stop, anchors.get(at))
        for at, offset_range in ranges.items()
    }


def recover(
    consumer: Consumer,
    log: Log,
    spec: Spec,
    assigned: list[TopicPartition],
    resend: Callable[[Seal, OffsetRanges], None],
    commit: Callable[[Offsets], None],
) -> bool:
    """Finishes each seal that has a part in the assigned partitions. Returns False if there is none.

    The copy that has a seal's first partition sends all of it. The other copies wait, so that none sends later messages
    before it.
    """
    ids = {source.name: source.id for source in spec.sources}
    own_parts = {
        Partition(ids[at.topic], at.partition): part for at in assigned if (part := sealed_part(at, spec.generation))
    }
    if not own_parts:
        return False
    all_partitions = [
        TopicPartition(name, n) for name in ids for n in consumer.list_topics(name, TIMEOUT).topics[name].partitions
    ]
    parts = [
        (at, part) for at in fetch_committed(consumer, all_partitions) if (part := sealed_part(at, spec.generation))
    ]
    must_wait = False
    for sealed in sorted({part.id: part for part in own_parts.values()}.values(), key=lambda part: part.time):
        if _has_lost_a_topic(sealed, spec):
            continue  # The seal is void, and its messages are read again.
        seal_parts = {
            Partition(ids[at.topic], at.partition): (at.offset, part) for at, part in parts if part.id == sealed.id
        }
        ends = log.verify({at: Position(part.end, part.anchor) for at, (_, part) in seal_parts.items()})
        if any(end.state == "rewritten" for end in ends.values()):
            continue  # It is unknown which messages the seal had.
        # In a truncated log the range keeps only the messages that are left, so no later one joins the seal.
        ranges = {at: range(start, ends[at].offset) for at, (start, _) in seal_parts.items()}
        is_undelivered = len(ranges) == sealed.parts  # A part is cleared only after the whole seal was delivered.
        if is_undelivered:
            if min(ranges) not in own_parts:
                must_wait = True
                continue
            if any(ranges.values()):
                following = partial(_following, log, spec, assigned, sealed.id)
                resend(Seal(sealed.id, sealed.time, following=following), ranges)
        commit({at: offset_range.stop for at, offset_range in ranges.items() if at in own_parts})
    if must_wait:
        raise Unavailable(tr("waiting for another copy to deliver the messages that come first"))
    return True


def _following(log: Log, spec: Spec, assigned: list[TopicPartition], seal_id: str) -> list[Message]:
    """Reads the messages after a seal in this copy's partitions, except redriven ones and any behind another seal."""
    ids = {source.name: source.id for source in spec.sources if source.name != spec.redrive_topic}
    positions = {}
    for at in assigned:
        if at.topic in ids and (commit := commit_of(at, spec.generation)):
            partition, part = Partition(ids[at.topic], at.partition), commit.metadata.sealed
            if part is None or part.id == seal_id:
                positions[partition] = Position(part.end, part.anchor) if part else commit.position
    starts = {at: result.offset for at, result in log.verify(positions).items() if result.state == "intact"}
    ranges = {at: range(start, start + _LOOK_AHEAD) for at, start in starts.items()}
    with closing(read_ranges(log.scanner, spec, ranges)) as batches:
        return [message_of(record) for records in islice(batches, len(ids)) for record in records]


def _has_lost_a_topic(sealed: SealPart, spec: Spec) -> bool:
    covered = {
        sealed.topics[start : start + _ID_PREFIX_LENGTH] for start in range(0, len(sealed.topics), _ID_PREFIX_LENGTH)
    }
    return not covered <= {source.id[:_ID_PREFIX_LENGTH] for source in spec.sources}


def read_ranges(scanner: Consumer, spec: Spec, ranges: OffsetRanges) -> Generator[list[Record]]:
    """Yields the records in these offset ranges, in batches of bounded size."""
    for source in spec.sources:
        records: list[Record] = []
        size = 0
        for record in scan(
            scanner,
            source.name,
            {at.number: offset_range for at, offset_range in ranges.items() if at.topic_id == source.id},
        ):
            records.append(record)
            size += len(record)
            if len(records) == _BATCH_MESSAGES or size > _BATCH_BYTES:
                yield records
                records, size = [], 0
        if records:
            yield records
