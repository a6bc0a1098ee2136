"""A short seed, and the proof that a run can fail."""

import json
from pathlib import Path

import pytest

from tests.chaos.checker import Breach
from tests.chaos.cluster import Cluster
from tests.chaos.receiver import Receiver
from tests.chaos.rig import Rig
from tests.chaos.run import Outcome, check_run, run
from tests.chaos.schedule import draw
from tests.support.duto import Duto, http_input
from tests.support.waiting import wait_for

SEED, FAULTS = 0, 5


@pytest.fixture(scope="module")
def cluster(kafka_programs, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), kafka_programs) as cluster:
        yield cluster


def test_a_short_seed_of_faults_on_three_brokers_loses_repeats_and_reorders_nothing(
    cluster, postgres_programs, tmp_path
):
    with Rig(tmp_path, cluster, postgres_programs, SEED) as rig:
        outcome = run(rig, draw(SEED, FAULTS))
        replicas = cluster.replicas(rig.pipeline.name)
    assert (outcome.breaches, outcome.crashes) == ([], [])
    assert outcome.hits.total() >= FAULTS
    assert replicas == {(3, 2)}


def test_the_checker_reports_exactly_the_messages_that_an_early_commit_loses(cluster, postgres_programs, tmp_path):
    """The node dies twice at the same point. Only the death that follows a commit may cost anything."""

    def spring(mode):
        (home / "unset").write_text(mode)
        (home / "unset").rename(home / "trap")
        wait_for((home / "sprung").exists, 120, "the node to spring the trap")
        values = [json.loads(line) for line in (home / "sprung").rename(home / mode).read_bytes().splitlines()]
        rig.wait_flowing()
        return values

    sabotaged = {"PYTHONPATH": str(Path(__file__).with_name("sabotage"))}
    with Rig(tmp_path, cluster, postgres_programs, SEED, sabotaged, refused_share=0) as rig:
        home = rig.duto.home
        with rig.load:
            rig.wait_flowing()
            spring("honest")
            skipped = spring("early")
        outcome = check_run(rig, Outcome())
    assert outcome.breaches == [Breach("lost", "append", sorted(value["n"] for value in skipped))]


def test_a_start_while_a_broker_is_down_still_makes_topics_with_three_replicas(cluster, tmp_path):
    duto = Duto(tmp_path / "home", "--kafka", cluster.bootstrap_servers)
    with cluster.lacking_a_broker(), Receiver() as receiver, duto:
        pipeline, config = duto.pipeline(), {"url": f"http://127.0.0.1:{receiver.server_port}"}
        pipeline.publish(http_input(), {"id": 2, "type": "output.http", "from": ["n1"], "config": config})
        assert cluster.replicas(pipeline.name) == {(3, 2)}
