"""Where each node's reading began, by which an Output tells whether a restored home makes messages again.

A home that was copied with a backlog before a Transform has that backlog again once it is restored, and an Input that
pulls has its old checkpoints. What they make of those is new to Kafka, and may not be new to a destination.
"""

import re
from collections.abc import Iterator

import msgspec

from duto_i18n import tr
from duto_runtime.kafka.clients import TIMEOUT, Cluster
from duto_runtime.kafka.state import State, latest
from duto_runtime.sdk.errors import Unavailable
from duto_runtime.sdk.spec import Spec

_PREFIX = "start/"


class Start(msgspec.Struct, omit_defaults=True):
    """Stored in the node's state topic: the last under `start/SLOT`, and one for each backlog that it has met."""

    sources: list[str] = []
    oldest_unread: int | None = None
    """The timestamp of the first message that waited for it. Zero for an Input, whose source may be of any age."""
    changes: bool = False
    """It is an Input of change events."""


def record_start(state: State, slot: int, start: Start) -> None:
    """Call before anything is sent."""
    records = {f"{_PREFIX}{slot}": start}
    if start.sources and start.oldest_unread is not None:
        records[f"{_PREFIX}unread-{start.oldest_unread}"] = start
    state.put(records)


def rereading_nodes(cluster: Cluster, spec: Spec, topic: str, time: int) -> dict[int, Start]:
    """The nodes above this topic that have started since `time`, with unread input from before it."""
    with cluster.scanner() as scanner:
        existing = set(scanner.list_topics(timeout=TIMEOUT).topics)
    seen: set[int] = set()

    def visit(source: str) -> Iterator[tuple[int, Start]]:
        writer = re.match(rf"{re.escape(spec.pipeline)}-n(\d+)-", source)
        node = int(writer[1]) if writer else spec.node
        state_topic = spec.state_topic.removesuffix(f"n{spec.node}-state") + f"n{node}-state"
        if node == spec.node or node in seen or state_topic not in existing:  # An Input that listens has none.
            return
        seen.add(node)
        records = latest(cluster, state_topic, _PREFIX).values()
        since = [msgspec.convert(value, Start) for timestamp, value in records if timestamp > time]
        if not since:
            raise Unavailable(
                tr("waiting for n{node} to start, to tell whether it repeats messages since the restore", node=node)
            )
        for start in since:
            if start.oldest_unread is not None and start.oldest_unread <= time:
                yield node, start
            for name in start.sources:
                yield from visit(name)

    return dict(visit(topic))
