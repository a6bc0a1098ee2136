"""Checks what is removed, and when, on a real store. The runner and the nodes' sources are stand-ins."""

import threading

import pytest

from duto_controlplane.errors import CannotStart, NotFound
from duto_controlplane.pipeline.resolved import ResolvedNode
from duto_controlplane.publishing import removals
from duto_controlplane.publishing.surveys import Surveyor
from duto_controlplane.reconciler.resource_gate import ResourceGate
from duto_controlplane.store.database import Store, sqlite_url
from duto_controlplane.store.resources import Resources
from duto_controlplane.store.secrets import Secrets
from duto_deploy.runner import NodeRef, Replica
from duto_runtime import Survey
from duto_runtime.dry_run.check import CheckReply
from duto_runtime.sdk.spec import Report


def node(dsn, id=1):
    config = {"dsn": {"secret": "erp"}, "tables": ["a"]}
    return ResolvedNode(
        pipeline="p", pipeline_id="id", node=id, type="input.postgres_cdc", config=config, secrets={"erp": dsn}
    )


class Rig:
    """Runs the remover step by step."""

    def __init__(self, store):
        self.store = store
        self.sources = {"old": "slot A", "new password": "slot A", "other": "slot B"}
        """The resource that each DSN reaches. Any other DSN fails."""
        self.removed = []
        self.running = None
        self.while_removing = lambda: None
        self.restart()

    def restart(self):
        self.resources = Resources(self.store, Secrets(self.store, "key"))
        self.gate, self.surveyor = ResourceGate(self.resources), Surveyor(self)
        self.remover = removals.Remover(self.store, self.resources, self.gate, self, self, self.surveyor)

    def call(self, node, hook):
        if (resource := self.sources.get(node.secrets["erp"])) is None:
            return CheckReply("failed", "connection refused")
        if hook == "remove":
            self.while_removing()
            self.removed.append(resource)
        return CheckReply("ok", "", survey=Survey(resource=resource))

    def live(self):
        return {NodeRef("p", 1): {0: self.running}} if self.running else {}

    def replicas(self, ref):
        return [Replica(0, 1, 0, Report("running", settings_digest=self.running.digest))]

    def publish(self, *nodes):
        self.gate.admit(nodes)
        for each in nodes:
            self.surveyor.ask(each)
        self.step()

    def step(self):
        for _ in range(3):
            self.remover._iterate()
            for worker in [thread for thread in threading.enumerate() if thread.name == "remove"]:
                worker.join()

    def owed(self):
        return [(each.resource, each.error) for each in self.remover.pending()]

    def kept(self):
        return [each.owner.secrets["erp"] for each in self.resources.all()]


@pytest.fixture
def rig(tmp_path, monkeypatch):
    monkeypatch.setattr(removals, "_FIRST_BACKOFF", 0)
    store = Store(sqlite_url(tmp_path / "duto.db"))
    made = Rig(store)
    made.publish(node("old"))
    yield made
    store.close()


def test_a_removal_waits_for_the_copies_and_outlives_a_restart_and_an_outage(rig):
    rig.running = node("old")
    rig.publish()
    assert (rig.removed, rig.owed()) == ([], [("slot A", None)])

    rig.running, sources, rig.sources = None, rig.sources, {}
    rig.restart()
    rig.step()
    assert (rig.removed, rig.owed()) == ([], [("slot A", "connection refused")])
    with pytest.raises(CannotStart, match="another master key"):
        Secrets(rig.store, "another key")

    rig.sources = sources
    rig.step()
    assert (rig.removed, rig.kept()) == (["slot A"], [])


def test_a_new_password_keeps_the_resource_and_is_what_removes_it_later(rig):
    del rig.sources["old"]
    rig.publish(node("typo"))
    assert (rig.removed, rig.owed()) == ([], [])
    rig.publish(node("new password"))
    assert (rig.removed, rig.owed(), rig.kept()) == ([], [], ["new password"])
    rig.publish()
    assert (rig.removed, rig.kept()) == (["slot A"], [])


def test_a_password_that_changes_just_before_the_node_goes_leaves_nothing_owed(rig):
    del rig.sources["old"]
    rig.gate.admit([node("new password")])
    rig.publish()
    assert (rig.removed, rig.kept()) == (["slot A"], [])


def test_another_database_has_the_old_resource_removed_once_the_old_copy_is_replaced(rig):
    rig.running = node("old")
    rig.publish(node("other"))
    assert (rig.removed, rig.owed()) == ([], [("slot A", None)])
    rig.running = node("other")
    rig.step()
    assert (rig.removed, rig.kept()) == (["slot A"], ["other"])


def test_what_a_published_node_uses_is_never_removed(rig):
    rig.publish(node("new password", id=5))
    assert (rig.removed, rig.kept()) == ([], ["new password"])
    rig.sources["new password"] = "slot B"  # The old address now leads to the new database.
    rig.restart()
    rig.publish(node("other", id=5))
    assert (rig.removed, rig.kept()) == ([], ["other"])


def test_a_node_that_comes_back_cancels_its_removal_or_waits_for_the_end_of_it(rig):
    sources, rig.sources = rig.sources, {}
    rig.publish()
    rig.sources = sources
    rig.publish(node("old"))
    assert (rig.removed, rig.owed(), rig.kept()) == ([], [], ["old"])

    gated = []
    rig.while_removing = lambda: gated.append(rig.gate.admit([node("old"), node("other", id=2)]))
    rig.publish()
    assert gated == [{("id", 1)}]
    assert rig.gate.admit([node("old")]) == set()


def test_giving_up_forgets_only_what_is_owed(rig):
    (held,) = rig.resources.all()
    with pytest.raises(NotFound):
        rig.remover.give_up(held.id, "ana")
    rig.sources = {}
    rig.publish()
    rig.remover.give_up(held.id, "ana")
    assert (rig.removed, rig.kept()) == ([], [])
