"""Tests what the reconciler does with copies that the previous control plane left running."""

from contextlib import closing
from dataclasses import replace
from unittest.mock import Mock, create_autospec

import pytest

from duto_controlplane.planning.desired_topics import desired_topics
from duto_controlplane.planning.workloads import build_spec
from duto_controlplane.reconciler.processes import ProcessReconciler
from duto_controlplane.store.database import NotLeader, Store, sqlite_url
from duto_controlplane.store.owned import OwnedResources
from duto_controlplane.store.pipelines import Pipelines
from duto_controlplane.store.secrets import Secrets
from duto_deploy.runner import NodeRef, Runner
from duto_runtime.kafka.clients import Cluster
from tests.support.planning import SimulatedPipeline, http, sender

N2 = NodeRef("p", 2)


@pytest.fixture
def store(tmp_path):
    nodes = [http(), sender(2, 1)]
    compiled = SimulatedPipeline().publish(*nodes)
    with closing(Store(sqlite_url(tmp_path / "duto.db"))) as store:
        pipelines, document = Pipelines(store), {"name": "p", "nodes": nodes}
        pipelines.save_draft("p", document, list(compiled.topics.values()), None, "ana")
        about = {"actor": "ana", "action": "pipeline.publish", "note": "", "losses": [], "draft_suffixes": {}}
        pipelines.publish(pipelines.get("p"), document, compiled, **about)
        for topic in desired_topics(pipelines.all()).values():
            OwnedResources(store).save(replace(topic, topic_id=topic.name))
        yield store


def taking_over(store, *, scales=False):
    """Returns a reconciler that takes over from a control plane which ran three copies of n2."""
    pipeline = Pipelines(store).get("p")
    spec = build_spec(pipeline, pipeline.published.nodes[2], OwnedResources(store).topics())
    runner = create_autospec(Runner, instance=True)
    runner.scales, runner.live.return_value = scales, {N2: dict.fromkeys(range(3), spec)}
    return ProcessReconciler(store, Secrets(store, "key"), Cluster({}), runner), runner, spec


def test_nothing_is_applied_before_the_store_is_read_or_without_the_lead(store, monkeypatch):
    processes, runner, _ = taking_over(store)
    for method in ("read", "require_lead"):
        with monkeypatch.context() as patch, pytest.raises(NotLeader):  # noqa: PT012
            patch.setattr(store, method, Mock(side_effect=NotLeader("unavailable")))
            processes._iterate()
    runner.apply.assert_not_called()
    processes._iterate()
    assert {each.spec.node: each.copies for each in runner.apply.call_args.args[0]} == {1: 1, 2: 3}


def test_a_slot_that_the_cluster_added_is_wanted_for_as_long_as_it_is_there(store):
    """Otherwise, cleaning up after the slot's last copy would fence the one that has replaced it."""
    processes, runner, spec = taking_over(store, scales=True)
    processes._iterate()
    assert (processes.copies(N2), processes.wanted(N2, 2)) == (1, spec)
    runner.live.return_value = {N2: dict.fromkeys(range(2), spec)}
    processes._iterate()
    assert (processes.wanted(N2, 2), list(processes.ended)) == (None, [(spec, 2)])
