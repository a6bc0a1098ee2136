"""Having Kafka drop what is left of letters that were corrected, discarded or redriven."""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing

from duto_controlplane.kafka.admin import Kafka, TopicRange
from duto_controlplane.kafka.dead_letters import COMPACTION_LAG_MS, ROLL, DeadLetterReader
from duto_controlplane.pipeline import names
from duto_controlplane.store.owned import OwnedTopic
from duto_controlplane.store.pipelines import Pipeline
from duto_runtime.kafka.clients import deliver, scan

_SKEW_MS = 60_000


def clean_up(kafka: Kafka, letters: DeadLetterReader, pipeline: Pipeline, owned: Mapping[str, OwnedTopic]) -> None:
    """Call under the pipeline's lock, so that no letter is redriven meanwhile."""
    ids = {name: topic.topic_id for name, topic in owned.items() if topic.pipeline_id == pipeline.id and topic.topic_id}
    extents = kafka.extents(ids)
    now_ms = time.time() * 1000
    for node in pipeline.published.nodes:
        if (topic := extents.get(names.dead_letter_topic(pipeline.name, node))) is None:
            continue
        keys: list[bytes] = []
        if extents.keys() == ids.keys():
            keys += _outlived(kafka, letters, topic, extents, extents.get(pipeline.redrive_topic(node) or ""), now_ms)
        # Kafka compacts only closed segments, and closes an old one only when another record comes.
        if (replaced_at := letters.replaced_at(topic)) and now_ms > replaced_at + COMPACTION_LAG_MS + _SKEW_MS:
            keys.append(ROLL)
        if keys:
            deliver(kafka.cluster.producer(), topic.name, [(key, None) for key in keys])


def _outlived(
    kafka: Kafka,
    letters: DeadLetterReader,
    topic: TopicRange,
    extents: Mapping[str, TopicRange],
    redrives: TopicRange | None,
    now: float,
) -> Iterator[bytes]:
    """The keys of closed letters that the node can no longer meet, in its sources or in its redrive topic."""
    firsts = {(each.id, number): span.start for each in extents.values() for number, span in each.spans.items()}
    gone = [each for each in letters.closed(topic) if each.origin[1] < firsts.get(each.origin[0], float("inf"))]
    before = now
    if gone and redrives:
        with kafka.cluster.scanner(committed=False) as scanner:
            for number, span in redrives.spans.items():
                with closing(scan(scanner, redrives.name, {number: span})) as records:
                    before = min(before, next((record.timestamp()[1] for record in records), now))
    return (each.key for each in gone if each.time < before - _SKEW_MS)
