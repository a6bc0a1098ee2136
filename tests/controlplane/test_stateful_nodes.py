"""Tests the validation and the guards that protect a stateful node's state."""

from tests.support.planning import SimulatedPipeline, append, go, http, node, upsert


def faust(*reads, **common):
    return node(2, "transform.faust", reads, {"source": "import duto"}, **common)


def codes(pipeline, *nodes):
    return [(problem.code, problem.node) for problem in pipeline.problems(*nodes, append(3, 2))]


def test_it_runs_no_more_copies_than_one_source_has_partitions():
    two = {"partitions": 2}
    compiled = SimulatedPipeline(http(topic=two), http(5, topic=two), faust(1, 5), append(3, 2)).nodes
    assert (compiled[2].state_partitions, compiled[2].max_copies, compiled[3].state_partitions) == (2, 2, 0)


def test_its_sources_must_have_equal_partitions():
    assert codes(SimulatedPipeline(), http(), http(5, topic={"partitions": 2}), faust(1, 5)) == [
        ("unequal_partitions", 2)
    ]


def test_other_partitions_need_a_new_suffix():
    pipeline, fewer = SimulatedPipeline(http(), faust(1), append(3, 2)), http(topic={"partitions": 2})
    assert codes(pipeline, fewer, faust(1)) == [("state_repartitioned", 2)]
    assert codes(pipeline, fewer, faust(1, group_suffix="v2")) == []


def test_a_missing_source_is_the_only_problem():
    assert codes(SimulatedPipeline(), http(), faust(9)) == [("missing_node", 2)]


def test_an_upstream_replay_would_count_twice_unless_state_and_topic_start_empty():
    pipeline = SimulatedPipeline(http(), go(4, 1), faust(4), upsert(3, 2)).fill("n1-out").fill("n4-out")
    again, recreated = go(4, 1, group_suffix="v2"), go(4, 1, group_suffix="v2", topic={"suffix": "new"})
    for upstream, suffix, losses in [(again, "v1", 1), (again, "v2", 1), (recreated, "v1", 1), (recreated, "v2", 0)]:
        assert (
            pipeline.losses(http(), upstream, faust(4, group_suffix=suffix), upsert(3, 2)) == [("repeats", 2)] * losses
        )


def test_a_new_suffix_loses_state_that_the_topics_cannot_rebuild():
    pipeline, replayed = (
        SimulatedPipeline(http(), faust(1), upsert(3, 2)),
        (http(), faust(1, group_suffix="v2"), upsert(3, 2)),
    )
    assert pipeline.fill("n1-out").losses(*replayed) == []
    assert pipeline.fill("n1-out", holds_beginning=False).losses(*replayed) == [("cannot_rebuild", 2)]
