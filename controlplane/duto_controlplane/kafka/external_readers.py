"""Finds the Kafka Inputs that read another pipeline's topic, and their offsets.

They keep their offsets in checkpoints, where other readers have a consumer group.
"""

import re
import sys
from collections.abc import Sequence

from duto_controlplane.kafka.admin import Kafka
from duto_controlplane.pipeline import names
from duto_controlplane.pipeline.compiled import Node
from duto_controlplane.store.pipelines import Pipeline
from duto_runtime.kafka.clients import scan


def external_readers(pipelines: Sequence[Pipeline], topic: str) -> list[tuple[str, Node]]:
    """Returns the Kafka Inputs of other pipelines that read the topic, each with its pipeline's name."""
    return [
        (pipeline.name, node)
        for pipeline in pipelines
        for node in pipeline.published.nodes.values()
        if node.type == "input.kafka" and _reads(node, topic) and topic not in pipeline.topics()
    ]


def next_offsets(kafka: Kafka, pipeline: str, reader: Node, topic: str, topic_id: str) -> dict[int, int]:
    """Returns the reader's next offset in each partition for which it has committed a checkpoint."""
    state_topic = names.state_topic(pipeline, reader.id)
    if not kafka.describe({state_topic}):
        return {}
    # This must match the keys that others write: the runtime's `State` owns `checkpoint/GENERATION/`, and the Kafka
    # Input's `bookmarks.py`, which the control plane may not import, owns `offset/TOPIC/ID/PARTITION`.
    prefix = f"checkpoint/{reader.generation}/offset/{topic}/{topic_id}/".encode()
    with kafka.cluster.scanner() as scanner:
        records = ((each.key() or b"", each.value()) for each in scan(scanner, state_topic, {0: range(sys.maxsize)}))
        return {int(key.removeprefix(prefix)): int(value or 0) for key, value in records if key.startswith(prefix)}


def _reads(kafka_input: Node, topic: str) -> bool:
    config = kafka_input.config
    is_named = topic in (config.get("topics") or ()) or re.fullmatch(config.get("pattern") or "", topic) is not None
    reads_this_cluster = not config.get("bootstrap_servers")
    return is_named and reads_this_cluster
