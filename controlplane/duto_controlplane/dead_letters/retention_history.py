"""What earlier versions of a pipeline hide from a search of today's topics."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise

from duto_controlplane.pipeline.compiled import CompiledPipeline, Node

_DRAIN_MS = 60_000
"""A version's processes may go on for this long after the next is published."""


@dataclass(frozen=True)
class RetentionHistory:
    """Both by topic, in milliseconds since 1970."""

    trimmed_until: Mapping[str, int] = field(default_factory=dict)
    """Under a shorter retention than today's, messages before this time may have gone."""
    read_until: Mapping[str, int] = field(default_factory=dict)
    """The node no longer reads the topic, or the topic was made anew, and it did until this time."""


def past_of(node: Node, versions: Iterable[tuple[CompiledPipeline, int]]) -> RetentionHistory:
    """`versions` are newest first, each with the time of its publishing."""
    trimmed: dict[str, int] = {}
    read: dict[str, int] = {}
    for (later, ended), (version, _) in pairwise(versions):
        for name, topic in version.topics.items():
            if topic.retention is not None and name in later.topics and later.topics[name].retention != topic.retention:
                trimmed[name] = max(trimmed.get(name, 0), ended - int(topic.retention * 1000))
        if before := version.nodes.get(node.id):
            for name in before.sources:
                if name not in node.sources:
                    read.setdefault(name, ended + _DRAIN_MS)
                elif not later.survives(version.topics[name]):
                    read.setdefault(name, ended)
    return RetentionHistory(trimmed, read)
