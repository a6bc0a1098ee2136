"""Closing the gap between a plan's counts and the publish that rests on them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from duto_controlplane.background import wait_until
from duto_controlplane.errors import Conflict, Problem
from duto_controlplane.pipeline.compiled import CompiledPipeline, Topic
from duto_controlplane.pipeline.facts import Facts
from duto_controlplane.pipeline.ordering import order_losses, overtaking, repartitioned
from duto_controlplane.planning.plan import handed_over, handover_losses, leaving, removal_losses
from duto_controlplane.publishing.facts import FactCollector
from duto_controlplane.reconciler.processes import ProcessReconciler
from duto_controlplane.store.pipelines import Pipeline
from duto_deploy.runner import NodeRef
from duto_i18n import tr

_CATCH_UP_SECONDS = 5

Count = Callable[[CompiledPipeline, Facts], Iterable[Problem]]


@contextmanager
def drained(
    processes: ProcessReconciler,
    facts: FactCollector,
    pipeline: Pipeline,
    compiled: CompiledPipeline,
    accepted: Sequence[Problem],
    still: Iterable[int] = (),
) -> Iterator[list[Problem]]:
    """Hold the writers of each topic that goes, changes readers or moves its keys, until it is read to its end.

    The nodes that must be `still` are held too. Yields the losses that remain and were not `accepted`.
    """
    known = {(loss.code, loss.node, loss.path) for loss in accepted}
    given_up = {(node, path) for code, node, path in known if code in ("unread_messages", "reorders")}

    def new_losses(count: Count) -> list[Problem]:
        found = count(compiled, facts.data_facts(pipeline))
        return [loss for loss in found if (loss.code, loss.node, loss.path) not in known]

    def is_clear(count: Count) -> bool:
        return not new_losses(count)

    # Handovers come first: the node that leaves one may be the writer of a topic that goes.
    stages: list[tuple[Iterable[Topic], Count]] = [
        (handed_over(compiled, pipeline.published), handover_losses),
        (overtaking(compiled, pipeline.published), order_losses),
        (leaving(compiled, pipeline.published), removal_losses),
    ]
    losses: list[Problem] = []
    with ExitStack() as held:
        for topics, count in stages:
            writers = {NodeRef(pipeline.name, t.node) for t in topics if (t.node, t.name) not in given_up}
            if not writers:
                continue
            if not held.enter_context(processes.holding(writers)):
                raise Conflict(tr("a node whose topic must first be read to its end has not stopped yet. Try again"))
            if not wait_until(partial(is_clear, count), _CATCH_UP_SECONDS):
                losses += new_losses(count)
        # No copy that goes by a topic's old ordering may run beside one that goes by the new.
        users = {
            NodeRef(pipeline.name, id)
            for topic in repartitioned(compiled, pipeline.published)
            for id in (topic.node, *(node.id for node in pipeline.published.readers(topic.name)))
        }
        users |= {NodeRef(pipeline.name, id) for id in still}
        if users and not held.enter_context(processes.holding(users)):
            raise Conflict(tr("a node that must stop for a moment has not stopped yet. Try again"))
        yield losses
