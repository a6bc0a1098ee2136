"""Seals: sets of messages that are fixed before they are sent, in the metadata of the group's own commits.

Sealing commits each partition's unchanged offset with the seal's end. One commit is atomic, and is refused to a copy
that has lost its partitions. The next ordinary commit of a partition clears its part.
"""

import hashlib
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from itertools import islice

from confluent_kafka import Consumer, KafkaException, TopicPartition
from confluent_kafka import Message as Record

from duto_i18n import tr
from duto_runtime.kafka.clients import TIMEOUT, scan
from duto_runtime.kafka.groups import Sealed, commit_of, sealed_part
from duto_runtime.kafka.log import Log
from duto_runtime.sdk.errors import Unavailable
from duto_runtime.sdk.message import Anchors, Message, Offsets, Partition, Position, message_of, time_suffix
from duto_runtime.sdk.node import Seal
from duto_runtime.sdk.spec import Spec

Spans = dict[Partition, range]

_ID_START = 4
"""Characters that tell topics apart, few enough that hundreds fit a commit's 4 KiB of metadata."""
_LOOK_AHEAD = 1000
"""Offsets of each partition."""
_BATCH_MESSAGES = 20_000
_BATCH_BYTES = 16 * 1024 * 1024


def seal(spec: Spec, spans: Spans, anchors: Anchors, time: int) -> tuple[Seal, dict[Partition, Sealed]]:
    """The seal of these spans, whose ends have these anchors, and each partition's share of it."""
    offsets = sorted((*at, span.start, span.stop) for at, span in spans.items())
    times = "".join(time_suffix(anchors[at].timestamp, spec.timed_since) for at in sorted(spans) if at in anchors)
    identity = repr((spec.pipeline_id, spec.node, spec.generation, offsets)) + times
    id = hashlib.sha256(identity.encode()).hexdigest()[:32]
    topics = "".join(sorted({at.topic_id[:_ID_START] for at in spans}))
    return Seal(id, time), {
        at: Sealed(id, time, len(spans), topics, s.stop, anchors.get(at)) for at, s in spans.items()
    }


def committed(consumer: Consumer, partitions: list[TopicPartition]) -> list[TopicPartition]:
    found = consumer.committed(partitions, TIMEOUT) if partitions else []
    if error := next((at.error for at in found if at.error), None):
        raise KafkaException(error)
    return found


def recover(
    consumer: Consumer,
    log: Log,
    spec: Spec,
    own: list[TopicPartition],
    resend: Callable[[Seal, Spans], None],
    commit: Callable[[Offsets], None],
) -> bool:
    """See each seal that has a part in these partitions delivered, and commit those parts. False if there is none.

    The copy with a seal's first partition sends all of it, and the others wait, so none sends it after later messages.
    If one of its parts has been cleared, it has been delivered. One that has lost a topic is void, and is read again.
    One whose log was cut is sent with the messages that are left, so no later message goes under its name.
    """
    ids = {source.name: source.id for source in spec.sources}
    mine = {Partition(ids[at.topic], at.partition): part for at in own if (part := sealed_part(at, spec.generation))}
    if not mine:
        return False
    every = [
        TopicPartition(name, n) for name in ids for n in consumer.list_topics(name, TIMEOUT).topics[name].partitions
    ]
    parts = [(at, part) for at in committed(consumer, every) if (part := sealed_part(at, spec.generation))]
    waits = False
    for sealed in sorted({part.id: part for part in mine.values()}.values(), key=lambda part: part.time):
        if _has_lost_a_topic(sealed, spec):
            continue
        shares = {Partition(ids[at.topic], at.partition): (at.offset, p) for at, p in parts if p.id == sealed.id}
        ends = log.prove({at: Position(part.end, part.anchor) for at, (_, part) in shares.items()})
        if any(end.state == "rewritten" for end in ends.values()):
            continue
        spans = {at: range(start, ends[at].offset) for at, (start, _) in shares.items()}
        if len(spans) == sealed.parts:
            if min(spans) not in mine:
                waits = True
                continue
            if any(spans.values()):
                following = partial(_following, log, spec, own, sealed.id)
                resend(Seal(sealed.id, sealed.time, following=following), spans)
        commit({at: span.stop for at, span in spans.items() if at in mine})
    if waits:
        raise Unavailable(tr("waiting for another copy to deliver the messages that come first"))
    return True


def _following(log: Log, spec: Spec, own: list[TopicPartition], seal_id: str) -> list[Message]:
    """The next messages after a seal in a copy's partitions, less those that are redriven or behind another seal."""
    ids = {source.name: source.id for source in spec.sources if source.name != spec.redrive_topic}
    positions = {}
    for at in own:
        if at.topic in ids and (commit := commit_of(at, spec.generation)):
            partition, part = Partition(ids[at.topic], at.partition), commit.stamp.sealed
            if part is None or part.id == seal_id:
                positions[partition] = Position(part.end, part.anchor) if part else commit.position
    starts = {at: found.offset for at, found in log.prove(positions).items() if found.state == "intact"}
    spans = {at: range(start, start + _LOOK_AHEAD) for at, start in starts.items()}
    with closing(read_spans(log.scanner, spec, spans)) as batches:
        return [message_of(record) for records in islice(batches, len(ids)) for record in records]


def _has_lost_a_topic(sealed: Sealed, spec: Spec) -> bool:
    spanned = {sealed.topics[start : start + _ID_START] for start in range(0, len(sealed.topics), _ID_START)}
    return not spanned <= {source.id[:_ID_START] for source in spec.sources}


def read_spans(scanner: Consumer, spec: Spec, spans: Spans) -> Generator[list[Record]]:
    """Their records, in batches of bounded size."""
    for source in spec.sources:
        records: list[Record] = []
        size = 0
        for record in scan(scanner, source.name, {at.number: s for at, s in spans.items() if at.topic_id == source.id}):
            records.append(record)
            size += len(record)
            if len(records) == _BATCH_MESSAGES or size > _BATCH_BYTES:
                yield records
                records, size = [], 0
        if records:
            yield records
