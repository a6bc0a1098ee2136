"""How far a replay has come. It follows from the version and the group's offsets, so a restart forgets nothing."""

from collections.abc import Mapping
from datetime import datetime

from duto_controlplane.pipeline.compiled import Node, OffsetRange, ReplayScope
from duto_controlplane.pipeline.counts import Counted
from duto_controlplane.pipeline.times import with_zone
from duto_i18n import tr


class ReplayProgress(Counted):
    version: int
    """The one that began it."""
    from_time: datetime | None = None
    from_version: int | None = None
    table: str | None = None
    start: str
    """Those three in words, like `from version 4`."""
    done: int
    """In proportion to the offsets that were passed, some of which are transaction markers."""
    total: int
    """The messages that there were to read when it was published."""
    swap_pending: bool
    """Under `on_reload: swap`, the tables still show their old rows."""
    finished: bool


def replay_progress(
    node: Node, positions: Mapping[str, Mapping[int, int]], *, swap_pending: bool = False
) -> ReplayProgress | None:
    """Of the replay that began the node's generation, given its next offsets by topic id and partition.

    Nothing is awaited from a topic that it no longer reads, or that was made anew.
    """
    if node.rerun is None:
        return None
    scope = node.rerun.scope or ReplayScope()
    read = [
        (
            stretch,
            _left(stretch, positions.get(stretch.topic_id, stretch.ends) if name in node.sources else stretch.ends),
        )
        for name, stretch in node.rerun.stretches.items()
    ]
    return ReplayProgress(
        version=node.generation,
        from_time=scope.from_time,
        from_version=scope.from_version,
        table=scope.table,
        start=in_words(scope),
        done=sum(_done(stretch, left) for stretch, left in read),
        total=node.rerun.messages,
        swap_pending=swap_pending,
        finished=not swap_pending and not any(left for _, left in read),
    )


def in_words(scope: ReplayScope) -> str:
    start = with_zone(scope.from_time) if scope.from_time else tr("the beginning")
    if scope.from_version is not None:
        start = tr("version {from_version}", from_version=scope.from_version)
    return (
        tr("of {table} from {start}", table=scope.table, start=start)
        if scope.table
        else tr("from {start}", start=start)
    )


def _left(stretch: OffsetRange, offsets: Mapping[int, int]) -> int:
    spans = (range(max(stretch.starts.get(n, 0), offsets.get(n, 0)), end) for n, end in stretch.ends.items())
    return sum(map(len, spans)) if stretch.messages else 0


def _done(stretch: OffsetRange, left: int) -> int:
    whole = _left(stretch, {})
    return stretch.messages * (whole - left) // whole if left else stretch.messages
