"""Telling an Input whose state topic was deleted from one that starts for the first time."""

from duto_i18n import tr
from duto_runtime.kafka.clients import Cluster
from duto_runtime.kafka.decisions import Choices, Decisions
from duto_runtime.kafka.ends import source_ends
from duto_runtime.kafka.log import Log
from duto_runtime.kafka.state import State
from duto_runtime.sdk.spec import Source, Spec


def require_first_start(cluster: Cluster, spec: Spec, state: State, decisions: Decisions) -> None:
    """For an Input with no checkpoint. Raises if its topics hold messages from before its state topic was made."""
    targets = [Source(target.name, target.id) for target in spec.targets.values()]
    if not (ends := source_ends(cluster, targets)):
        return
    with cluster.scanner() as consumer, Log(cluster, consumer, targets) as log:
        oldest = log.oldest_after({at: log.bounds(at).start for at in ends})
    made_at = (spec.epoch_base >> 30) * 1000
    if oldest is not None and oldest < made_at and state.agree("generation", spec.generation) == spec.generation:
        decisions.require(
            "checkpoints",
            tr(
                "this Input has sent messages, and its checkpoints are gone with an earlier {state_topic}. "
                "Restore Duto from a backup that has them",
                state_topic=spec.state_topic,
            ),
            Choices(
                tr("reads its source as at a first start, after a plan of what that repeats"),
                tr("does so with no plan, and may repeat or skip what its source holds"),
            ),
        )
