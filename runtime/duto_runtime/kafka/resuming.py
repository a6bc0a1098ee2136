"""Deciding where a node resumes: at a position that is proven, or else where an operator has agreed."""

import uuid
from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

from duto_i18n import tr
from duto_runtime.kafka.clients import Cluster
from duto_runtime.kafka.decisions import Choices, Decisions
from duto_runtime.kafka.groups import Commit
from duto_runtime.kafka.log import Finding, Log
from duto_runtime.kafka.starts import Start, rereading_nodes
from duto_runtime.kafka.state import State
from duto_runtime.sdk.message import Anchor, Offsets, Partition, Position, Positions
from duto_runtime.sdk.spec import Spec

_TRACKED = "tracked"


class Resumed(NamedTuple):
    positions: Positions
    cut: bool
    """A log has lost messages that the node had read."""


class Resumer:
    def __init__(self, cluster: Cluster, spec: Spec, slot: int, warn: Callable[[str], None]) -> None:
        self._cluster = cluster
        self._spec = spec
        self._warn = warn
        self._state = State(cluster, spec, slot)
        self._decisions = Decisions(spec, self._state, warn)
        self._sources = {source.id: source for source in spec.sources}

    def start_of(self, at: Partition) -> int:
        """The offset that the version gives, by `start: latest` or a partial replay."""
        return self._sources[at.topic_id].start.get(at.number, 0)

    def resume(
        self,
        log: Log,
        commits: Mapping[Partition, Commit | None],
        stored: Positions,
        takes_repeats: Callable[[Start], bool],
    ) -> Resumed:
        """`commits` are the group's, and `stored` the destination's, which outrank them. Raises `Undecided`."""
        if stored:
            wanted = {at: self._from_destination(at, commit, stored.get(at)) for at, commit in commits.items()}
        else:
            wanted = self._from_group(log, commits)
        findings = log.prove(wanted)
        if stored:
            findings |= self._cut_under_group(log, commits, wanted)
            self._require_retained(log, commits, findings)
            self._require_no_repeats(log, commits, wanted, findings, takes_repeats)
        self._require_proof(wanted, findings)
        self._report(log, commits, wanted, findings)
        positions = {at: self._anchored(log, at, wanted[at], finding) for at, finding in findings.items()}
        return Resumed(positions, any(finding.state != "intact" for finding in findings.values()))

    def track(self, partitions: list[Partition]) -> None:
        """Remember outside the group that it has offsets for these, so that losing them cannot pass for a new start."""
        self._state.put({self._tracked_key(at): uuid.uuid4().hex for at in partitions})

    def confirm_loss(self, log: Log, commits: Mapping[Partition, Commit | None], subject: str, problem: str) -> None:
        """For what has vanished from a destination. Returns only if an operator has agreed to go on without it."""
        delivered = {at: commit.offset for at, commit in commits.items() if commit}
        gone = self._count({at: log.bounds(at).start for at in commits})
        held = (
            tr("The topics no longer hold the first {gone}", gone=gone)
            if gone
            else tr("The topics still hold every message")
        )
        choices = Choices(
            replay=tr(
                "loads all that the topics hold again, and an append repeats any rows that remain. {held}", held=held
            ),
            go_on=tr("goes on with later messages only"),
        )
        self._decisions.require(
            (subject, sorted(delivered.items())),
            tr("{problem}. Restore it, and the node goes on", problem=problem),
            choices,
        )

    def confirm_lost_letters(self, commits: Mapping[Partition, Commit | None], positions: Positions) -> None:
        """For a restored home that held a backlog: what the destination refused of it is no longer a dead letter."""
        starts = {at: commit.offset if commit else self.start_of(at) for at, commit in commits.items()}
        passed = {at: position.offset - starts[at] for at, position in positions.items()}
        if backlog := self._count(passed):
            self._decisions.require(
                ("letters", sorted(starts.items()), sorted(passed.items())),
                tr(
                    "Duto was restored to before this node handled {backlog}, and dead letters that it has "
                    "made since are gone. Restore the destination to the same time",
                    backlog=backlog,
                ),
                Choices(
                    tr("makes those letters again, and an append repeats its rows unless it has `on_reload: truncate`"),
                    tr("goes on, and any of those messages that were rejected are neither loaded nor listed"),
                ),
            )

    def _from_group(self, log: Log, commits: Mapping[Partition, Commit | None]) -> Positions:
        present = {at: commit for at, commit in commits.items() if commit}
        if any(commit.stamp.exactly_once and commit.offset for commit in present.values()):
            self.confirm_loss(log, commits, "offsets", tr("the destination has lost this node's offsets"))
        wanted = {at: self._at_least_start(at, commit, commit.position) for at, commit in present.items()}
        wanted |= {at: self._first(log, at) for at in commits if at not in present}
        return wanted | self._lost_offsets(log, {at: wanted[at].offset for at in commits if at not in present})

    def _lost_offsets(self, log: Log, firsts: Offsets) -> Positions:
        """Where to go on in the partitions whose offsets the group once had."""
        unread = {at: count for at, first in firsts.items() if (count := len(range(first, log.bounds(at).stop)))}
        tracked = self._state.get(f"{_TRACKED}/") if unread else {}
        lost = {at: tracked[key] for at in unread if (key := self._tracked_key(at)) in tracked}
        if lost:
            held = self._count({at: unread[at] for at in lost})
            self._decisions.require(
                sorted(lost.items()),
                tr(
                    "the group {group} has lost its offsets, so it is unknown how many of the {held} were "
                    "handled. Set them again with Kafka's tools while the node is paused",
                    group=self._spec.group,
                    held=held,
                ),
                Choices(tr("handles them all again"), tr("skips them all, also any that were not handled")),
            )
        return {at: Position(log.bounds(at).stop) for at in lost}

    def _first(self, log: Log, at: Partition) -> Position:
        return Position(max(self.start_of(at), log.bounds(at).start))

    def _from_destination(self, at: Partition, commit: Commit | None, stored: Position | None) -> Position:
        if stored and commit and stored.anchor is None and stored.offset == commit.offset:
            stored = commit.position
        if stored and commit and _was_cut_elsewhere(stored, commit):
            stored = commit.position
        return self._at_least_start(at, commit, stored) if stored else Position(self.start_of(at))

    def _at_least_start(self, at: Partition, commit: Commit | None, position: Position) -> Position:
        """A start applies once. After that, a position before it has gone back with a log or a destination."""
        start = self.start_of(at)
        applied = commit is not None and commit.stamp.start == start
        return Position(start) if position.offset < start and not applied else position

    def _cut_under_group(
        self, log: Log, commits: Mapping[Partition, Commit | None], wanted: Positions
    ) -> dict[Partition, Finding]:
        """A destination's offset that has no anchor is cut wherever the group's earlier one is."""
        earlier = {
            at: commit.position
            for at, commit in commits.items()
            if commit and commit.stamp.anchor and wanted[at].anchor is None and commit.offset < wanted[at].offset
        }
        cut = {at: finding for at, finding in log.prove(earlier).items() if finding.state == "cut"}
        return {at: finding._replace(lost=wanted[at].offset - finding.offset) for at, finding in cut.items()}

    def _require_retained(
        self, log: Log, commits: Mapping[Partition, Commit | None], findings: Mapping[Partition, Finding]
    ) -> None:
        """Of a destination that has gone back, as to a dump."""
        gone = {
            at: len(range(findings[at].offset, min(commit.offset, log.bounds(at).start)))
            for at, commit in commits.items()
            if commit
        }
        if missing := self._count(gone):
            self._decisions.require(
                sorted((at, findings[at].offset, count) for at, count in gone.items() if count),
                tr(
                    "the destination has gone back to an earlier state, and {missing} that it lacks have "
                    "since been trimmed. Restore a newer backup of it",
                    missing=missing,
                ),
                Choices(
                    tr(
                        "loads what the topics hold again, which repeats rows in an append and brings none of "
                        "those back"
                    ),
                    tr("goes on from the oldest message that is kept, and leaves those out"),
                ),
            )

    def _require_no_repeats(
        self,
        log: Log,
        commits: Mapping[Partition, Commit | None],
        wanted: Positions,
        findings: Mapping[Partition, Finding],
        takes_repeats: Callable[[Start], bool],
    ) -> None:
        """Of a home that was restored: the group has gone back with the log, and the nodes above have too."""
        restored = {
            at: anchor.timestamp
            for at, commit in commits.items()
            if findings[at].state == "cut" and (anchor := wanted[at].anchor)
            if commit is None or commit.offset < wanted[at].offset
        }
        if not restored or takes_repeats(Start()):
            return
        group = {at: commit.position for at, commit in commits.items() if commit and at in restored}
        if any(finding.state == "cut" for finding in log.prove(group).values()):
            return  # The log alone has lost its tail.
        nodes: set[int] = set()
        for name in sorted({self._sources[at.topic_id].name for at in restored}):
            above = rereading_nodes(self._cluster, self._spec, name, max(restored.values()))
            nodes.update(node for node, start in above.items() if not takes_repeats(start))
        if nodes:
            lost = self._count({at: findings[at].lost for at in restored})
            self._decisions.require(
                sorted(restored.items()),
                tr(
                    "Duto was restored to before the last {lost} that the destination has, and {names} may "
                    "make some of those messages again. Restore the destination to the same time",
                    lost=lost,
                    names=", ".join(f"n{node}" for node in sorted(nodes)),
                ),
                Choices(
                    tr(
                        "under `on_reload: truncate` repeats nothing, and drops the rows of what Duto was "
                        "sent since its backup"
                    ),
                    tr("keeps every row, and may repeat up to that many"),
                ),
            )

    def _require_proof(self, wanted: Positions, findings: Mapping[Partition, Finding]) -> None:
        if rewritten := sorted(at for at, finding in findings.items() if finding.state == "rewritten"):
            names = ", ".join(sorted({self._sources[at.topic_id].name for at in rewritten}))
            self._decisions.require(
                [(at, wanted[at]) for at in rewritten],
                tr(
                    "{names} was rewritten under this node's offsets with messages that are no newer than "
                    "those that it has read, so which of them it has seen is unknown. Check the broker's "
                    "clock and data",
                    names=names,
                ),
                Choices(
                    tr("handles them all, and may repeat some"),
                    tr("goes on with those that are newer than its last, and may skip some"),
                ),
            )

    def _report(
        self,
        log: Log,
        commits: Mapping[Partition, Commit | None],
        wanted: Positions,
        findings: Mapping[Partition, Finding],
    ) -> None:
        committed = {at: commit.offset for at, commit in commits.items() if commit}
        if again := self._count({at: offset - wanted[at].offset for at, offset in committed.items()}):
            self._warn(
                tr(
                    "the destination has gone back to an earlier state, so the last {again} are loaded again",
                    again=again,
                )
            )
        read = (at for at in findings if at in committed or wanted[at].anchor)
        if gap := self._count({at: log.bounds(at).start - findings[at].offset for at in read}):
            self._warn(tr("{gap} were deleted before they were read", gap=gap))
        if lost := self._count({at: finding.lost for at, finding in findings.items()}):
            self._warn(
                tr(
                    "the broker has lost its newest data: {lost} that this node had read. It goes on with the "
                    "first message that came since. Any that it had not yet read are gone too, and must be "
                    "sent again",
                    lost=lost,
                )
            )

    def _anchored(self, log: Log, at: Partition, wanted: Position, finding: Finding) -> Position:
        offset = max(finding.offset, log.bounds(at).start)
        if wanted.anchor and finding.state == "intact":
            return Position(offset, wanted.anchor)
        anchor = log.anchor_before(at, offset)
        if wanted.anchor:
            lost = wanted.anchor.cut_from or wanted.anchor.timestamp
            anchor = (anchor or Anchor(-1, 0))._replace(cut_from=lost)
        return Position(offset, anchor)

    def _count(self, counts: Mapping[Partition, int]) -> str:
        """Like `500 offsets of vendas-n1-out`; empty if there are none."""
        totals: Counter[str] = Counter()
        for at, count in counts.items():
            totals[self._sources[at.topic_id].name] += max(0, count)
        return " and ".join(
            tr("{count:,} offsets of {name}", count=count, name=name) for name, count in sorted(totals.items()) if count
        )

    def _tracked_key(self, at: Partition) -> str:
        return f"{_TRACKED}/{self._spec.generation}/{at.topic_id}/{at.number}"


def _was_cut_elsewhere(stored: Position, commit: Commit) -> bool:
    """A backup of this Duto was started, and took the destination's offset back over messages that this one has."""
    own = commit.stamp.anchor
    return bool(stored.anchor and own and stored.offset < commit.offset and own.timestamp <= stored.anchor.cut_from)
