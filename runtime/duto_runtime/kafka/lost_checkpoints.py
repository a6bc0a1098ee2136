"""Distinguishes an Input whose state topic was deleted from one that starts for the first time."""

from duto_i18n import tr
from duto_runtime.kafka.clients import Cluster
from duto_runtime.kafka.decisions import Choices, Decisions
from duto_runtime.kafka.end_offsets import fetch_end_offsets
from duto_runtime.kafka.log import Log
from duto_runtime.kafka.state import State
from duto_runtime.sdk.spec import Source, Spec


def require_first_start(cluster: Cluster, spec: Spec, state: State, decisions: Decisions) -> None:
    """Checks that an Input without checkpoints has never had any, or else asks an operator."""
    targets = [Source(target.name, target.id) for target in spec.targets.values()]
    if not (ends := fetch_end_offsets(cluster, targets)):
        return
    with cluster.scanner() as consumer, Log(cluster, consumer, targets) as log:
        oldest = log.oldest_after({at: log.bounds(at).start for at in ends})
    state_topic_created_at = (spec.epoch_base >> 30) * 1000
    has_sent_before = oldest is not None and oldest < state_topic_created_at
    # Only the first generation to get here has lost checkpoints. A later one is a replay, which starts with none.
    if has_sent_before and state.agree("generation", spec.generation) == spec.generation:
        decisions.require(
            "checkpoints",
            cause=tr(
                "this Input has sent messages, but its checkpoints are gone because {topic} was recreated",
                topic=spec.state_topic,
            ),
            fix=tr("Restore Duto from a backup that has them"),
            choices=Choices(
                replay=tr(
                    "{command} reads the source as at a first start, after a plan of what that repeats",
                    command=decisions.replay,
                ),
                resume=tr(
                    "{command} does so with no plan, and may repeat or skip what the source holds",
                    command=decisions.resume,
                ),
            ),
        )
