"""Finds the replays that would leave a stateful node with wrong state."""

from collections.abc import Iterator, Sequence

from duto_controlplane.errors import Problem
from duto_controlplane.pipeline.compiled import CompiledPipeline
from duto_controlplane.pipeline.facts import Facts
from duto_controlplane.planning.replays import Replay
from duto_i18n import tr


def state_losses(replayed: Sequence[Replay], compiled: CompiledPipeline, facts: Facts) -> Iterator[Problem]:
    """An upsert below the node is no remedy for these: it would store the wrong totals."""
    reading = {replay.node for replay in replayed if replay.messages}
    for replay in replayed:
        if replay.reason != "group_suffix":
            continue
        for node in (each for each in compiled.at_or_below(replay.node) if each.state_partitions):
            before = facts.published.nodes.get(node.id)
            keeps_state = before is not None and before.generation == node.generation
            if node.id == replay.node and not replay.holds_beginning:
                yield Problem(
                    code="cannot_rebuild",
                    node=node.id,
                    path="group_suffix",
                    message=tr(
                        "its state would be emptied, and the topics no longer hold all the messages that made it"
                    ),
                    hint=tr("Keep the suffix: a change of `source` alone keeps the state"),
                )
            elif node.id != replay.node and replay.messages != 0 and (keeps_state or node.id in reading):
                yield Problem(
                    code="repeats",
                    node=node.id,
                    path="group_suffix",
                    message=f"n{replay.node} would start again, and n{node.id} would count the same messages twice",
                    hint=tr(
                        "Give n{node} a new `group_suffix` too, and the topics between them a new `topic.suffix`",
                        node=node.id,
                    ),
                )
