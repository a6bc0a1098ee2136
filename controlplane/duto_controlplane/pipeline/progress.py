"""Works out a replay's progress from the version and the group's offsets alone, so a restart forgets nothing."""

from collections.abc import Mapping
from datetime import datetime

from duto_controlplane.pipeline.compiled import Node, OffsetRange, ReplayScope
from duto_controlplane.pipeline.counts import Counted
from duto_controlplane.pipeline.times import format_time
from duto_i18n import tr
from duto_i18n.fields import Translatable


class ReplayProgress(Counted):
    version: int
    """The version that began the replay."""
    from_time: datetime | None = None
    from_version: int | None = None
    table: str | None = None
    start: Translatable
    """The three fields above in words, like `from version 4`."""
    done: int
    """An estimate of the messages read, in proportion to the offsets passed, some of which are transaction markers."""
    total: int
    """The number of messages that there were to read when the replay was published."""
    swap_pending: bool
    """Whether the tables still show their old rows, under `on_reload: swap`."""
    finished: bool


def replay_progress(
    node: Node, positions: Mapping[str, Mapping[int, int]], *, swap_pending: bool = False
) -> ReplayProgress | None:
    """Returns the progress of the replay that began the node's generation, or None if no replay began it.

    `positions` has the node's next offsets, by topic id and partition.
    """
    if node.replay is None:
        return None
    scope = node.replay.scope or ReplayScope()
    done, has_unread = 0, False
    for name, offsets in node.replay.offset_ranges.items():
        # A topic that the node no longer reads, or that was recreated, counts as read to its end.
        is_still_read = name in node.sources and offsets.topic_id in positions
        remaining = _remaining_offsets(offsets, positions[offsets.topic_id] if is_still_read else offsets.ends)
        done += _messages_done(offsets, remaining)
        has_unread = has_unread or remaining > 0
    return ReplayProgress(
        version=node.generation,
        from_time=scope.from_time,
        from_version=scope.from_version,
        table=scope.table,
        start=describe_scope(scope),
        done=done,
        total=node.replay.messages,
        swap_pending=swap_pending,
        finished=not swap_pending and not has_unread,
    )


def describe_scope(scope: ReplayScope) -> str:
    """Returns the words that follow "a replay", like `from version 4` or `of orders from the beginning`."""
    if scope.from_version is not None:
        start = tr("from version {version}", version=scope.from_version)
    elif scope.from_time:
        start = tr("from {time}", time=format_time(scope.from_time))
    else:
        start = tr("from the beginning")
    return tr("of {table} {from_start}", table=scope.table, from_start=start) if scope.table else start


def _remaining_offsets(offsets: OffsetRange, position: Mapping[int, int]) -> int:
    if not offsets.messages:
        return 0
    return sum(
        max(0, end - max(offsets.starts.get(partition, 0), position.get(partition, 0)))
        for partition, end in offsets.ends.items()
    )


def _messages_done(offsets: OffsetRange, remaining: int) -> int:
    total = _remaining_offsets(offsets, {})
    return offsets.messages * (total - remaining) // total if remaining else offsets.messages
