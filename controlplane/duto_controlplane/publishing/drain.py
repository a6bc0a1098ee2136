"""Drains topics just before a publish, so that no message that arrived after the plan is lost or reordered."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from duto_controlplane.background import wait_until
from duto_controlplane.errors import Conflict, Problem
from duto_controlplane.pipeline.compiled import CompiledPipeline, Topic
from duto_controlplane.pipeline.facts import Facts
from duto_controlplane.pipeline.ordering import order_losses, reordering_topics, repartitioned_topics
from duto_controlplane.planning.plan import dropped_topics, handover_losses, handovers, removal_losses
from duto_controlplane.publishing.facts import FactCollector
from duto_controlplane.reconciler.processes import ProcessReconciler
from duto_controlplane.store.pipelines import Pipeline
from duto_deploy.runner import NodeRef
from duto_i18n import tr

_CATCH_UP_SECONDS = 5

Guard = Callable[[CompiledPipeline, Facts], Iterable[Problem]]


@contextmanager
def drained(
    processes: ProcessReconciler,
    facts: FactCollector,
    pipeline: Pipeline,
    compiled: CompiledPipeline,
    accepted_losses: Sequence[Problem],
    also_stop: Iterable[int] = (),
) -> Iterator[list[Problem]]:
    """Stops the writers of each topic that is dropped, handed over or reordered, and lets its readers catch up.

    They stay stopped inside the block, and so do the nodes in `also_stop`. Yields the losses that remain after the
    wait, except those that were already accepted.
    """
    accepted = {(loss.code, loss.node, loss.path) for loss in accepted_losses}
    # A topic needs no drain if the user has accepted that its unread messages are lost or overtaken.
    needs_no_drain = {(node, topic) for code, node, topic in accepted if code in ("unread_messages", "reorders")}

    def new_losses(guard: Guard) -> list[Problem]:
        current = guard(compiled, facts.read_topic_facts(pipeline))
        return [loss for loss in current if (loss.code, loss.node, loss.path) not in accepted]

    def has_caught_up(guard: Guard) -> bool:
        return not new_losses(guard)

    # Handovers come first, because the reader that must catch up there may be the writer of a dropped topic.
    stages: list[tuple[Iterable[Topic], Guard]] = [
        (handovers(compiled, pipeline.published), handover_losses),
        (reordering_topics(compiled, pipeline.published), order_losses),
        (dropped_topics(compiled, pipeline.published), removal_losses),
    ]
    losses: list[Problem] = []
    with ExitStack() as holds:
        for topics, guard in stages:
            to_drain = [topic for topic in topics if (topic.node, topic.name) not in needs_no_drain]
            if not to_drain:
                continue
            writers = {NodeRef(pipeline.name, topic.node) for topic in to_drain}
            if not holds.enter_context(processes.keep_stopped(writers)):
                raise Conflict(tr("a node whose topic must first be read to its end has not stopped yet. Try again"))
            if not wait_until(partial(has_caught_up, guard), _CATCH_UP_SECONDS):
                losses += new_losses(guard)
        # No copy that uses a topic's old ordering may run beside one that uses the new, so all its nodes stop.
        to_stop = {
            NodeRef(pipeline.name, id)
            for topic in repartitioned_topics(compiled, pipeline.published)
            for id in (topic.node, *(reader.id for reader in pipeline.published.readers(topic.name)))
        }
        to_stop |= {NodeRef(pipeline.name, id) for id in also_stop}
        if to_stop and not holds.enter_context(processes.keep_stopped(to_stop)):
            raise Conflict(tr("a node that must stop for a moment has not stopped yet. Try again"))
        yield losses
