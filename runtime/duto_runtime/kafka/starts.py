"""Records where each node's reading began, so that an Output can tell whether a restored home repeats messages.

If a home was backed up while a Transform had a backlog, it has that backlog again after a restore. Likewise, an Input
that pulls has its old checkpoints. What they then send is new to Kafka, but a destination may already have it.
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
    """Describes one start of an Input or a Transform.

    The node's state topic holds the latest under `start/SLOT`, and one more for each backlog that it started with.
    """

    sources: list[str] = []
    oldest_unread: int | None = None
    """The timestamp of the oldest message that was waiting. Zero for an Input, whose source may be of any age."""
    changes: bool = False
    """The node is an Input of change events."""


def record_start(state: State, slot: int, start: Start) -> None:
    """Stores a start. Call it before the node sends anything."""
    records = {f"{_PREFIX}{slot}": start}
    if start.sources and start.oldest_unread is not None:
        records[f"{_PREFIX}unread-{start.oldest_unread}"] = start
    state.put(records)


def rereading_nodes(cluster: Cluster, spec: Spec, topic: str, time: int) -> dict[int, Start]:
    """Returns the nodes upstream of this topic that have started since `time` with unread input from before it.

    Raises `Unavailable` until each upstream node has started.
    """
    with cluster.scanner() as scanner:
        existing = set(scanner.list_topics(timeout=TIMEOUT).topics)
    visited: set[int] = set()

    def visit(source: str) -> Iterator[tuple[int, Start]]:
        writer = re.match(rf"{re.escape(spec.pipeline)}-n(\d+)-", source)
        node = int(writer[1]) if writer else spec.node
        state_topic = spec.state_topic.removesuffix(f"n{spec.node}-state") + f"n{node}-state"
        is_upstream = node != spec.node
        records_starts = state_topic in existing  # A Listener has no state topic, and reads nothing again.
        if not is_upstream or not records_starts or node in visited:
            return
        visited.add(node)
        records = latest(cluster, state_topic, _PREFIX).values()
        starts_since = [msgspec.convert(value, Start) for timestamp, value in records if timestamp > time]
        if not starts_since:
            raise Unavailable(
                tr("waiting for n{node} to start, to tell whether it repeats messages since the restore", node=node)
            )
        for start in starts_since:
            had_older_input = start.oldest_unread is not None and start.oldest_unread <= time
            if had_older_input:
                yield node, start
            for upstream_topic in start.sources:
                yield from visit(upstream_topic)

    return dict(visit(topic))
