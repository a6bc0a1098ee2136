"""Tests Duto's topics on clusters that limit their settings, and its refusal of a cluster without topic ids."""

from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest
from confluent_kafka.admin import ConfigResource

from duto_controlplane.config.settings import ServerSettings
from duto_controlplane.errors import CannotStart
from duto_controlplane.kafka.admin import Kafka
from duto_controlplane.planning.desired_topics import desired_topics
from duto_controlplane.reconciler.topics import TopicReconciler
from duto_controlplane.server.up import serving
from duto_controlplane.store.database import Store, sqlite_url
from duto_controlplane.store.owned import OwnedResources
from duto_runtime.kafka.clients import Cluster
from tests.support.managed_kafka import ManagedBroker, broker_without_topic_ids
from tests.support.planning import SimulatedPipeline, go, http, sender, tables
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def managed(kafka_programs, tmp_path_factory):
    with ManagedBroker(tmp_path_factory.mktemp("managed"), kafka_programs) as server:
        yield Kafka(Cluster(server.client_settings))
        server.kill()


@pytest.fixture
def owned(tmp_path):
    with closing(Store(sqlite_url(tmp_path / "duto.db"))) as store:
        yield OwnedResources(store)


def every_kind(label):
    """Returns plain, compacted, state, dead-letter and redrive topics, with `label` in their names."""
    compiled = SimulatedPipeline().publish(tables("a"), http(5), go(3, 5), sender(4, 1, 3))
    redrives = {"redrive": compiled.nodes[3]}
    pipeline = SimpleNamespace(
        id="id", name="p", published=compiled, topics=lambda: compiled.topics, redrive_topics=lambda: redrives
    )
    return {f"{name}.{label}": replace(t, name=f"{name}.{label}") for name, t in desired_topics([pipeline]).items()}


def reconciled(topics, owned, wanted):
    """Reconciles until each topic has an error or is as wanted, and returns the errors."""

    def settled():
        topics.reconcile(wanted, (), full_check=True)
        found = owned.topics()
        return all(t.error or (t.topic_id and t.config == wanted[name].config) for name, t in found.items()) and found

    return {topic.error for topic in wait_for(settled).values()} - {None}


def has(kafka, wanted, *, but=()):
    """Returns whether the cluster's topics have the wanted settings."""
    found = kafka.admin.describe_configs([ConfigResource("topic", name) for name in wanted])
    return all(
        future.result()[name].value == value
        for topic, future in found.items()
        for name, value in wanted[topic.name].config.items()
        if name not in but
    )


def test_every_topic_gets_all_its_settings_within_confluent_cloud_s_limits(managed, owned):
    wanted = every_kind("cloud")
    assert {topic.config["cleanup.policy"] for topic in wanted.values()} == {"compact", "delete"}
    assert reconciled(TopicReconciler(managed, owned, 1), owned, wanted) == set()
    wait_for(lambda: has(managed, wanted))


def test_optional_settings_that_a_cluster_refuses_are_left_out_of_creations_and_changes(managed, owned):
    wanted, topics = every_kind("express"), TopicReconciler(managed, owned, 1)
    assert reconciled(topics, owned, wanted) == set()
    more = {"segment.bytes": "99999999", "max.message.bytes": "5000000"}
    wanted = {name: replace(topic, config=topic.config | more) for name, topic in wanted.items()}
    assert reconciled(topics, owned, wanted) == set()
    wait_for(lambda: has(managed, wanted, but=["segment.bytes", "max.compaction.lag.ms"]))


def test_what_keeps_messages_safe_is_never_left_out(managed, owned):
    wanted = every_kind("expiring")
    errors = reconciled(TopicReconciler(managed, owned, 1), owned, wanted)
    assert (len(errors), all("'retention.ms'" in error for error in errors)) == (len(wanted), True)
    assert managed.describe(wanted) == {}


def test_two_replicas_in_sync_are_not_given_up_for_a_cluster_s_one(managed, owned):
    wanted, topics = every_kind("weak-express"), TopicReconciler(managed, owned, 1)
    topics._min_isr = 2
    assert len(reconciled(topics, owned, wanted)) == len(wanted)
    assert managed.describe(wanted) == {}


def test_topics_of_format_1_are_brought_within_the_limits(broker, owned):
    kafka, wanted = Kafka(Cluster(broker.client_settings)), every_kind("format-1")
    then = {"segment.bytes": str(16 << 20), "delete.retention.ms": str(100 * 365 * 86_400_000)}
    old = {name: replace(t, config={k: then.get(k, v) for k, v in t.config.items()}) for name, t in wanted.items()}
    assert reconciled(TopicReconciler(kafka, owned, 1), owned, old) == set()
    ids = kafka.describe(wanted)
    assert reconciled(TopicReconciler(kafka, owned, 1), owned, wanted) == set()
    wait_for(lambda: has(kafka, wanted))
    assert kafka.describe(wanted) == ids


@pytest.mark.parametrize("topics", [set(), {"theirs"}])
def test_a_cluster_without_topic_ids_is_refused_at_start_and_left_as_it_was(tmp_path, topics):
    with broker_without_topic_ids(after := set(topics)) as address:
        settings = ServerSettings.read(home=tmp_path, api_port=0, kafka=address)
        with pytest.raises(CannotStart, match=r"gives its topics no ids.*Kafka 2\.8"), serving(settings):
            pass
    assert after == topics
