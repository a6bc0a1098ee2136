"""Decides where a node resumes: at a verified position, or else where an operator has agreed.

A position comes from the destination if that stores offsets, or else from the consumer group. It is then verified
against the log. Wherever continuing might lose or repeat data, `Decisions.require` stops the node.
"""

import uuid
from collections import Counter
from collections.abc import Callable, Mapping
from functools import reduce
from typing import NamedTuple

from duto_i18n import tr, trn
from duto_runtime.kafka.clients import Cluster
from duto_runtime.kafka.decisions import Choices, Decisions
from duto_runtime.kafka.groups import Commit
from duto_runtime.kafka.log import Log, Verification
from duto_runtime.kafka.starts import Start, rereading_nodes
from duto_runtime.kafka.state import State
from duto_runtime.sdk.message import Anchor, Offsets, Partition, Position, Positions
from duto_runtime.sdk.spec import Spec

_TRACKED = "tracked"


class Resumed(NamedTuple):
    positions: Positions
    has_lost_messages: bool
    """A log was truncated or rewritten, and so has lost messages that the node had read."""


class Resumer:
    """Chooses the starting position of each partition that a copy is assigned."""

    def __init__(self, cluster: Cluster, spec: Spec, slot: int, warn: Callable[[str], None]) -> None:
        self._cluster = cluster
        self._spec = spec
        self._warn = warn
        self._state = State(cluster, spec, slot)
        self._decisions = Decisions(spec, self._state, warn)
        self._sources = {source.id: source for source in spec.sources}

    def start_of(self, at: Partition) -> int:
        """Returns the start offset that the published version sets, by `start: latest` or a partial replay."""
        return self._sources[at.topic_id].start.get(at.number, 0)

    def resume(
        self,
        log: Log,
        commits: Mapping[Partition, Commit | None],
        stored: Positions,
        tolerates_repeats: Callable[[Start], bool],
    ) -> Resumed:
        """Returns where to resume, or raises `Undecided`.

        `commits` are the group's offsets. `stored` are the destination's, which are preferred if there are any.
        """
        if stored:
            wanted = {at: self._from_destination(at, commit, stored.get(at)) for at, commit in commits.items()}
        else:
            wanted = self._from_group(log, commits)
        results = log.verify(wanted)
        if stored:
            results |= self._truncated_under_group(log, commits, wanted)
            self._require_retained(log, commits, results)
            self._require_no_repeats(log, commits, wanted, results, tolerates_repeats)
        self._require_not_rewritten(wanted, results)
        self._warn_of_gaps(log, commits, wanted, results)
        positions = {at: self._with_anchor(log, at, wanted[at], result) for at, result in results.items()}
        return Resumed(positions, any(result.state != "intact" for result in results.values()))

    def track(self, partitions: list[Partition]) -> None:
        """Records in the state topic that the group has offsets here, so that losing them is not taken for a first
        start.
        """
        self._state.put({self._tracked_key(at): uuid.uuid4().hex for at in partitions})

    def confirm_loss(self, log: Log, commits: Mapping[Partition, Commit | None], subject: str, problem: str) -> None:
        """Asks an operator whether to continue without something that has vanished from the destination."""
        delivered = {at: commit.offset for at, commit in commits.items() if commit}
        if trimmed := self._describe({at: log.bounds(at).start for at in commits}):
            retained = tr("The topics no longer hold the first {offsets}", offsets=trimmed)
        else:
            retained = tr("The topics still hold every message")
        self._decisions.require(
            (subject, sorted(delivered.items())),
            cause=problem,
            fix=tr("Restore it, and the node continues"),
            choices=Choices(
                replay=tr(
                    "{command} loads all that the topics hold again, and an append repeats any rows that remain. "
                    "{retained}",
                    command=self._decisions.replay,
                    retained=retained,
                ),
                resume=tr("{command} continues with later messages only", command=self._decisions.resume),
            ),
        )

    def confirm_lost_dead_letters(self, commits: Mapping[Partition, Commit | None], positions: Positions) -> None:
        """Asks an operator if Duto was restored with a backlog that the destination has since handled.

        Reading would resume after that backlog, and the dead letters of its rejected messages are gone.
        """
        starts = {at: commit.offset if commit else self.start_of(at) for at, commit in commits.items()}
        passed = {at: position.offset - starts[at] for at, position in positions.items()}
        if backlog := self._describe(passed):
            self._decisions.require(
                ("letters", sorted(starts.items()), sorted(passed.items())),
                cause=tr(
                    "Duto was restored to before this node handled {offsets}, and dead letters that it has made since "
                    "are gone",
                    offsets=backlog,
                ),
                fix=tr("Restore the destination to the same time"),
                choices=Choices(
                    replay=tr(
                        "{command} makes those dead letters again, and an append repeats its rows unless it has "
                        "`on_reload: truncate`",
                        command=self._decisions.replay,
                    ),
                    resume=tr(
                        "{command} continues, and any of those messages that were rejected are neither loaded nor "
                        "listed",
                        command=self._decisions.resume,
                    ),
                ),
            )

    def _from_group(self, log: Log, commits: Mapping[Partition, Commit | None]) -> Positions:
        """Returns the group's positions, for a node whose destination has no stored offsets."""
        present = {at: commit for at, commit in commits.items() if commit}
        destination_had_offsets = any(commit.metadata.exactly_once and commit.offset for commit in present.values())
        if destination_had_offsets:
            self.confirm_loss(log, commits, "offsets", tr("the destination has lost this node's offsets"))
        wanted = {at: self._at_least_start(at, commit, commit.position) for at, commit in present.items()}
        wanted |= {at: self._first_position(log, at) for at in commits if at not in present}
        return wanted | self._after_lost_offsets(log, {at: wanted[at].offset for at in commits if at not in present})

    def _after_lost_offsets(self, log: Log, firsts: Offsets) -> Positions:
        """Handles partitions without a committed offset. If the group once had one there, it asks an operator.

        Returns the ends of those partitions, since an operator who agrees chooses to skip their messages.
        """
        sizes = {at: len(range(first, log.bounds(at).stop)) for at, first in firsts.items()}
        unread = {at: size for at, size in sizes.items() if size}
        tracked = self._state.get(f"{_TRACKED}/") if unread else {}
        lost = {at: tracked[self._tracked_key(at)] for at in unread if self._tracked_key(at) in tracked}
        if lost:
            self._decisions.require(
                sorted(lost.items()),
                cause=tr(
                    "the group {group} has lost its offsets, so it is unknown how many of the {offsets} were handled",
                    group=self._spec.group,
                    offsets=self._describe({at: unread[at] for at in lost}),
                ),
                fix=tr("Set them again with Kafka's tools while the node is paused"),
                choices=Choices(
                    replay=tr("{command} handles them all again", command=self._decisions.replay),
                    resume=tr(
                        "{command} skips them all, even any that were not handled", command=self._decisions.resume
                    ),
                ),
            )
        return {at: Position(log.bounds(at).stop) for at in lost}

    def _first_position(self, log: Log, at: Partition) -> Position:
        return Position(max(self.start_of(at), log.bounds(at).start))

    def _from_destination(self, at: Partition, commit: Commit | None, stored: Position | None) -> Position:
        """Returns the destination's position in one partition, or the start if it has none there."""
        if stored is None:
            return Position(self.start_of(at))
        if commit:
            # An offset that was stored without an anchor borrows the group's, if both are the same offset.
            lacks_only_anchor = stored.anchor is None and stored.offset == commit.offset
            if lacks_only_anchor or _was_moved_back_by_backup(stored, commit):
                stored = commit.position
        return self._at_least_start(at, commit, stored)

    def _at_least_start(self, at: Partition, commit: Commit | None, position: Position) -> Position:
        """Moves a position forward to the version's start offset, unless that was already applied.

        Once it was applied, an earlier position means that a log or a destination went back, and nothing may be
        skipped.
        """
        start = self.start_of(at)
        applied = commit is not None and commit.metadata.start == start
        return Position(start) if position.offset < start and not applied else position

    def _truncated_under_group(
        self, log: Log, commits: Mapping[Partition, Commit | None], wanted: Positions
    ) -> dict[Partition, Verification]:
        """Finds truncations under stored offsets that have no anchor, by verifying the group's earlier position."""
        earlier = {
            at: commit.position
            for at, commit in commits.items()
            if commit and commit.metadata.anchor and wanted[at].anchor is None and commit.offset < wanted[at].offset
        }
        truncated = {at: result for at, result in log.verify(earlier).items() if result.state == "truncated"}
        return {at: result._replace(lost=wanted[at].offset - result.offset) for at, result in truncated.items()}

    def _require_retained(
        self, log: Log, commits: Mapping[Partition, Commit | None], results: Mapping[Partition, Verification]
    ) -> None:
        """Asks an operator if the destination went back, as to a dump, and the topics no longer hold what it lacks."""
        gone = {
            at: len(range(results[at].offset, min(commit.offset, log.bounds(at).start)))
            for at, commit in commits.items()
            if commit
        }
        if missing := self._describe(gone):
            self._decisions.require(
                sorted((at, results[at].offset, count) for at, count in gone.items() if count),
                cause=tr(
                    "the destination has gone back to an earlier state, and the topics no longer hold {offsets} that "
                    "it lacks",
                    offsets=missing,
                ),
                fix=tr("Restore a newer backup of it"),
                choices=Choices(
                    replay=tr(
                        "{command} loads what the topics hold again, which repeats rows in an append and brings none "
                        "of the trimmed messages back",
                        command=self._decisions.replay,
                    ),
                    resume=tr(
                        "{command} continues from the oldest message that is kept, and leaves the trimmed ones out",
                        command=self._decisions.resume,
                    ),
                ),
            )

    def _require_no_repeats(
        self,
        log: Log,
        commits: Mapping[Partition, Commit | None],
        wanted: Positions,
        results: Mapping[Partition, Verification],
        tolerates_repeats: Callable[[Start], bool],
    ) -> None:
        """Asks an operator if Duto was restored, and upstream nodes may send again what the destination has."""
        restored: dict[Partition, int] = {}  # The timestamp of the last message that the destination has.
        for at, commit in commits.items():
            log_went_back = results[at].state == "truncated"
            group_went_back = commit is None or commit.offset < wanted[at].offset
            if log_went_back and group_went_back and (anchor := wanted[at].anchor):
                restored[at] = anchor.timestamp
        if not restored or tolerates_repeats(Start()):
            return
        group_positions = {at: commit.position for at, commit in commits.items() if commit and at in restored}
        # In a restored home the group matches the log. If it does not, only the log has lost its newest messages.
        only_log_was_truncated = any(result.state == "truncated" for result in log.verify(group_positions).values())
        if only_log_was_truncated:
            return
        repeating: set[int] = set()
        for topic in sorted({self._sources[at.topic_id].name for at in restored}):
            upstream = rereading_nodes(self._cluster, self._spec, topic, max(restored.values()))
            repeating.update(node for node, start in upstream.items() if not tolerates_repeats(start))
        if repeating:
            self._decisions.require(
                sorted(restored.items()),
                cause=tr(
                    "Duto was restored to before the last {offsets} that the destination has, and {nodes} may make "
                    "some of those messages again",
                    offsets=self._describe({at: results[at].lost for at in restored}),
                    nodes=", ".join(f"n{node}" for node in sorted(repeating)),
                ),
                fix=tr("Restore the destination to the same time"),
                choices=Choices(
                    replay=tr(
                        "{command} under `on_reload: truncate` repeats nothing, and drops the rows of what Duto was "
                        "sent since its backup",
                        command=self._decisions.replay,
                    ),
                    resume=tr(
                        "{command} keeps every row, and may repeat up to that many", command=self._decisions.resume
                    ),
                ),
            )

    def _require_not_rewritten(self, wanted: Positions, results: Mapping[Partition, Verification]) -> None:
        """Asks an operator if a log was rewritten, so that it is unknown which of its messages were read."""
        if rewritten := sorted(at for at, result in results.items() if result.state == "rewritten"):
            topics = ", ".join(sorted({self._sources[at.topic_id].name for at in rewritten}))
            self._decisions.require(
                [(at, wanted[at]) for at in rewritten],
                cause=tr(
                    "{topics} was rewritten under this node's offsets with messages that are no newer than those "
                    "that it has read, so it is unknown which of them it has seen",
                    topics=topics,
                ),
                fix=tr("Check the broker's clock and data"),
                choices=Choices(
                    replay=tr("{command} handles them all, and may repeat some", command=self._decisions.replay),
                    resume=tr(
                        "{command} continues with those that are newer than the last one read, and may skip some",
                        command=self._decisions.resume,
                    ),
                ),
            )

    def _warn_of_gaps(
        self,
        log: Log,
        commits: Mapping[Partition, Commit | None],
        wanted: Positions,
        results: Mapping[Partition, Verification],
    ) -> None:
        """Warns of messages that are loaded again, that were deleted unread, or that the broker has lost."""
        committed = {at: commit.offset for at, commit in commits.items() if commit}
        if again := self._describe({at: offset - wanted[at].offset for at, offset in committed.items()}):
            self._warn(
                tr(
                    "the destination has gone back to an earlier state, so the last {offsets} are loaded again",
                    offsets=again,
                )
            )
        read_before = (at for at in results if at in committed or wanted[at].anchor)
        if gap := self._describe({at: log.bounds(at).start - results[at].offset for at in read_before}):
            self._warn(tr("{offsets} were deleted before they were read", offsets=gap))
        if lost := self._describe({at: result.lost for at, result in results.items()}):
            self._warn(
                tr(
                    "the broker has lost its newest data: {offsets} that this node had read. It continues with the "
                    "first message that came since. Any that it had not yet read are gone too, and must be sent again",
                    offsets=lost,
                )
            )

    def _with_anchor(self, log: Log, at: Partition, wanted: Position, result: Verification) -> Position:
        """Returns the position to resume at, with an anchor that the log holds now."""
        offset = max(result.offset, log.bounds(at).start)
        if wanted.anchor and result.state == "intact":
            return Position(offset, wanted.anchor)
        anchor = log.anchor_before(at, offset)
        if wanted.anchor:
            # The log has lost the old anchor. Keep its timestamp, for `_was_moved_back_by_backup`.
            lost = wanted.anchor.cut_from or wanted.anchor.timestamp
            anchor = (anchor or Anchor(-1, 0))._replace(cut_from=lost)
        return Position(offset, anchor)

    def _describe(self, counts: Mapping[Partition, int]) -> str:
        """Returns a phrase like `500 offsets of vendas-n1-out`, or an empty text if there are no offsets."""
        totals: Counter[str] = Counter()
        for at, count in counts.items():
            totals[self._sources[at.topic_id].name] += max(0, count)
        phrases = [
            trn("{count:,} offset of {topic}", "{count:,} offsets of {topic}", count, topic=topic)
            for topic, count in sorted(totals.items())
            if count
        ]
        return reduce(lambda some, more: tr("{some} and {more}", some=some, more=more), phrases) if phrases else ""

    def _tracked_key(self, at: Partition) -> str:
        return f"{_TRACKED}/{self._spec.generation}/{at.topic_id}/{at.number}"


def _was_moved_back_by_backup(stored: Position, commit: Commit) -> bool:
    """Returns whether a backup of this Duto was started, and moved the destination's offset back.

    The backup lacked messages that this Duto has already delivered. So the group's position is the right one, and
    resuming at the stored one would repeat them.
    """
    group_anchor = commit.metadata.anchor
    if stored.anchor is None or group_anchor is None:
        return False
    is_behind_group = stored.offset < commit.offset
    had_reached_group = group_anchor.timestamp <= stored.anchor.cut_from
    return is_behind_group and had_reached_group
