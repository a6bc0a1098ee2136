"""Tests what a version stores: names, generations, start offsets and copies."""

import pytest

from duto_controlplane.pipeline.compiled import Topic
from tests.support.planning import SimulatedPipeline, append, go, http, node, tables, upsert


def test_defaults_and_names():
    compiled = SimulatedPipeline().publish(append(3, 2), go(2, 1), http())
    assert list(compiled.nodes) == [1, 2, 3]
    assert list(compiled.topics.values()) == [
        Topic(name=f"p-n{id}-out", node=id, route="", partitions=6, retention=7 * 86400, compact=False) for id in (2, 1)
    ]
    assert [compiled.group(node) for node in compiled.nodes.values()] == [None, "p-n2-v1", "p-n3-v1"]
    assert (compiled.nodes[3].on_error, compiled.nodes[3].secrets) == ("dead_letter", {"warehouse"})


def test_a_whole_node_includes_topics_added_later():
    pipeline = SimulatedPipeline(tables("a"), upsert(2, 1), upsert(3, "1-a"))
    compiled = pipeline.publish(tables("a", "b"), upsert(2, 1, "1-a"), upsert(3, "1-a"))
    assert (compiled.nodes[2].sources, compiled.nodes[3].sources) == (["p-n1-a", "p-n1-b"], ["p-n1-a"])
    assert [topic.compact for topic in compiled.topics.values()] == [True, True]


def test_each_change_of_suffix_is_a_new_generation_of_that_node_alone():
    pipeline, seen = SimulatedPipeline(), []
    for suffix in (None, "v1", "v2", None, "v2", "v1"):
        pipeline.publish(http(), upsert(2, 1, group_suffix=suffix), upsert(3, 1))
        seen.append((pipeline.nodes[2].group_suffix, pipeline.nodes[2].generation, pipeline.nodes[2].reload))
    assert seen == [("v1", 1, False)] * 2 + [("v2", 3, True)] * 3 + [("v1", 6, True)]
    assert pipeline.nodes[3].generation == 1


def test_a_node_that_comes_back_does_not_reuse_its_generation():
    pipeline = SimulatedPipeline(http(), upsert(2, 1), upsert(3, 1))
    pipeline.publish(http(), upsert(2, 1))
    assert pipeline.publish(http(), upsert(2, 1), upsert(3, 1)).nodes[3].generation == 3


def test_latest_is_fixed_at_publish_and_a_replay_overrides_it():
    pipeline = SimulatedPipeline(http(), upsert(2, 1)).fill("n1-out", 40)
    nodes = [http(), upsert(2, 1, start="latest"), upsert(3, 1, start="latest")]
    pipeline.publish(*nodes)
    pipeline.fill("n1-out", 90).publish(*nodes)
    assert [pipeline.nodes[id].start("p-n1-out", "id-p-n1-out") for id in (2, 3)] == [{}, {0: 40}]
    assert pipeline.nodes[3].start("p-n1-out", "recreated") == {}
    assert pipeline.publish(*nodes[:2], upsert(3, 1, start="latest", group_suffix="v2")).nodes[3].starts == {}


def test_a_retired_topic_is_kept_while_the_draft_has_it():
    pipeline, short = SimulatedPipeline(http(), go(2, 1), upsert(3, 2)), [http(), upsert(3, 1)]
    for draft_topics, action, kept in [({"p-n2-out"}, "retire", ["p-n2-out"]), ((), "delete", [])]:
        assert [topic.action for topic in pipeline.plan(*short, draft_topics=draft_topics).topics] == [action]
        assert list(pipeline.publish(*short, draft_topics=draft_topics).retired_topics) == kept


@pytest.mark.parametrize(
    ("scale", "partitions", "copies"),
    [({}, 6, (1, 4)), ({}, 2, (1, 2)), ({"min": 5}, 6, (5, 5)), ({"min": 8, "max": 9}, 6, (6, 6))],
)
def test_copies_never_outnumber_partitions(scale, partitions, copies):
    nodes = SimulatedPipeline(http(topic={"partitions": partitions}), go(2, 1, scale=scale), append(3, 2)).nodes
    assert [(nodes[id].min_copies, nodes[id].max_copies) for id in (2, 3)] == [copies, (1, 1)]


def test_start_reaches_an_input_that_can_honour_it_and_is_refused_on_a_change_feed():
    settings = {"topics": ["a"], "bootstrap_servers": ["a:1", "b:2"], "format": "avro", "schema_registry": "http://r"}
    pipeline = SimulatedPipeline(node(1, "input.kafka", (), settings, start="latest"), append(3, 1))
    assert pipeline.nodes[1].config["start"] == "latest"
    assert [problem.path for problem in SimulatedPipeline().problems(tables("a", start="latest"), append(3, 1))] == [
        "start"
    ]
