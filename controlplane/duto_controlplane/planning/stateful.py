"""Finds the replays that would leave a stateful node with wrong state."""

from collections.abc import Iterator, Sequence

from duto_controlplane.errors import Problem
from duto_controlplane.pipeline.compiled import CompiledPipeline
from duto_controlplane.pipeline.facts import Facts
from duto_controlplane.planning.replays import Replay
from duto_i18n import tr


def state_losses(replays: Sequence[Replay], compiled: CompiledPipeline, facts: Facts) -> Iterator[Problem]:
    """Yields a problem for each stateful node that would lose state, or count messages twice.

    An upsert downstream does not make these safe, because it would store the wrong totals.
    """
    replaying = {replay.node for replay in replays if replay.messages}
    for replay in replays:
        if replay.reason != "group_suffix":
            continue
        for node in compiled.node_and_downstream(replay.node):
            if not node.state_partitions:
                continue
            if node.id == replay.node:
                # A node's own replay empties its state, and only all its messages can build that again.
                if not replay.holds_beginning:
                    yield _cannot_rebuild_state(node.id)
                continue
            before = facts.published.nodes.get(node.id)
            sends_again = replay.messages != 0  # An Input's count is None, and its source may hold anything.
            # The results of the upstream node's first run are either in the state already, or will be read into it.
            keeps_state = before is not None and before.generation == node.generation
            reads_first_run = node.id in replaying
            if sends_again and (keeps_state or reads_first_run):
                yield _counts_twice(node.id, replay.node)


def _cannot_rebuild_state(node: int) -> Problem:
    message = tr("its state would be emptied, and the topics no longer hold all the messages that made it")
    hint = tr("Keep the suffix: a change of `source` alone keeps the state")
    return Problem(code="cannot_rebuild", node=node, path="group_suffix", message=message, hint=hint)


def _counts_twice(node: int, upstream: int) -> Problem:
    message = tr(
        "n{upstream} would start again, and n{node} would count the same messages twice", upstream=upstream, node=node
    )
    hint = tr("Give n{node} a new `group_suffix` too, and the topics between them a new `topic.suffix`", node=node)
    return Problem(code="repeats", node=node, path="group_suffix", message=message, hint=hint)
