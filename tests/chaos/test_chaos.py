"""A short seed, and the proof that a run can fail."""

import json
from pathlib import Path

import pytest

from tests.chaos.checker import Breach
from tests.chaos.cluster import Cluster
from tests.chaos.rig import Rig
from tests.chaos.run import Outcome, judge, run
from tests.chaos.schedule import draw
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
        outcome = judge(rig, Outcome())
    assert outcome.breaches == [Breach("lost", "append", sorted(value["n"] for value in skipped))]
