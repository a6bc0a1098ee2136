"""Tests when a plan queries a destination, and which answers need consent."""

import pytest

from duto_controlplane.planning.destinations import delivered_feeds
from duto_runtime.sdk.node import Holding
from tests.support.planning import SimulatedPipeline, append, go, http, node, sender, tables, truncating, upsert

V2 = {"group_suffix": "v2"}
OWN, EMPTY = [Holding("public.t3", 10)], [Holding("public.t3", 0, earlier=True)]
INHERITED = [Holding("public.t3", 1010, foreign=True, earlier=True)]
SHARED = [Holding("public.t3", 1_000_000)]
"""A table that has more rows than the topics have messages."""
NO_ANSWER = "connection refused"


def kafka(id=1, **config):
    return node(id, "input.kafka", (), {"topics": ["orders"]} | config)


def answering(pipeline, answer):
    pipeline.destinations[3] = answer
    return pipeline


@pytest.mark.parametrize("on_reload", ["truncate", "swap"])
@pytest.mark.parametrize(
    ("answer", "codes"),
    [(OWN, []), (INHERITED, ["cannot_rebuild"]), (SHARED, ["cannot_rebuild"]), (NO_ANSWER, ["unverified"])],
)
def test_emptying_a_table_needs_consent_unless_it_says_that_the_topics_filled_it(on_reload, answer, codes):
    config = {"on_reload": on_reload}
    pipeline = answering(SimulatedPipeline(http(), append(3, 1, config=config)).fill("n1-out"), answer)
    assert pipeline.losses(http(), append(3, 1, config=config, **V2)) == [(code, 3) for code in codes]


@pytest.mark.parametrize(
    ("nodes", "asked"),
    [
        ([kafka(), append(3, 1)], True),
        ([kafka(), go(2, 1), truncating(3, 2)], True),
        ([tables("a"), append(3, 1, config={"mode": "append"})], True),
        ([tables("a"), append(3, 1)], False),
        ([kafka(), upsert(3, 1)], False),
        ([kafka(start="latest"), append(3, 1)], False),
        ([kafka() | {"start": "latest"}, append(3, 1)], False),
        ([node(1, "input.cron", (), {"schedule": "* * * * *"}), append(3, 1)], False),
        ([http(), truncating(3, 1)], False),
    ],
)
def test_publishing_again_what_appends_its_whole_source_needs_consent(nodes, asked):
    pipeline = answering(SimulatedPipeline(), INHERITED)
    assert (pipeline.losses(*nodes), pipeline.queried) == (([("repeats", 3)], {3}) if asked else ([], set()))
    pipeline.publish(*nodes)
    assert (pipeline.losses(*nodes), pipeline.queried) == ([], set())


@pytest.mark.parametrize("answer", [[], EMPTY, [Holding("public.t3", 5, foreign=True)]])
def test_a_first_publish_needs_no_consent(answer):
    assert answering(SimulatedPipeline(), answer).losses(kafka(), append(3, 1)) == []


def test_a_destination_that_is_unreachable_at_the_first_publish_is_asked_again():
    pipeline, nodes = answering(SimulatedPipeline(), NO_ANSWER), [kafka(), append(3, 1)]
    assert (pipeline.losses(*nodes), pipeline.warnings(*nodes)) == ([], [("unverified", 3)])
    assert pipeline.publish(*nodes).nodes[3].unverified
    pipeline.fill("n1-out", lags={3: 100})
    assert (pipeline.losses(*nodes), pipeline.publish(*nodes).nodes[3].unverified) == ([], True)
    assert answering(pipeline, INHERITED).losses(*nodes) == [("repeats", 3)]
    assert not pipeline.publish(*nodes).nodes[3].unverified


def test_an_input_that_joins_a_running_output_is_checked_too():
    pipeline, nodes = SimulatedPipeline(http(), append(3, 1)).fill("n1-out"), [http(), kafka(2), append(3, 1, 2)]
    assert [answering(pipeline, answer).losses(*nodes) for answer in (OWN, INHERITED, NO_ANSWER)] == [
        [],
        [("repeats", 3)],
        [("unverified", 3)],
    ]


@pytest.mark.parametrize(("output", "expected"), [(append, 1), (sender, 1), (upsert, 0)])
def test_an_input_that_is_removed_and_added_again_repeats(output, expected):
    pipeline = SimulatedPipeline(kafka(), http(5), output(3, 1, 5)).fill("n1-out")
    assert pipeline.losses(kafka(2), http(5), output(3, 2, 5)) == [("repeats", 3)] * expected
    pipeline.publish(http(5), output(3, 5))
    assert pipeline.losses(kafka(), http(5), output(3, 1, 5)) == [("repeats", 3)] * expected
    assert pipeline.losses(kafka(2, topics=["other"]), http(5), output(3, 2, 5)) == []


SFTP = {"host": "a", "username": "u", "password": {"secret": "warehouse"}, "host_key": {"secret": "warehouse"}}


@pytest.mark.parametrize(
    ("type", "config", "elsewhere", "repeats"),
    [
        ("http", {"url": "http://localhost/a"}, {"url": "http://localhost/b"}, True),
        ("kafka", {"topic": "a"}, {"topic": "b"}, True),
        ("sftp", SFTP, {"folder": "b"}, True),
        ("gcs", {"bucket": "first"}, {"bucket": "second"}, True),
        ("elasticsearch", {"url": "http://localhost", "index": "a", "id": "position"}, {"index": "b"}, True),
        ("elasticsearch", {"url": "http://localhost", "index": "a", "id": "key"}, {"index": "b"}, False),
    ],
)
def test_a_deleted_pipeline_is_remembered_for_destinations_that_cannot_be_queried(type, config, elsewhere, repeats):
    source, output = [kafka(), go(2, 1)], node(3, f"output.{type}", [2], config)
    deleted = SimulatedPipeline(*source, output)
    assert delivered_feeds(deleted.facts) == set()
    past = {"past_feeds": delivered_feeds(deleted.fill("n1-out").fill("n2-out").facts)}
    assert SimulatedPipeline().losses(*source, output, **past) == [("repeats", 3)] * repeats
    assert (
        SimulatedPipeline(*source, upsert(4, 2)).losses(*source, output, upsert(4, 2), **past)
        == [("repeats", 3)] * repeats
    )
    assert SimulatedPipeline(*source, output).losses(*source, output, **past) == []
    assert SimulatedPipeline().losses(*source, node(3, f"output.{type}", [2], config | elsewhere), **past) == []
    assert SimulatedPipeline().losses(kafka(topics=["other"]), go(2, 1), output, **past) == []
    assert SimulatedPipeline().losses(kafka() | {"start": "latest"}, go(2, 1), output, **past) == []


@pytest.mark.parametrize(
    ("type", "config", "elsewhere", "same_place"),
    [
        ("postgres", {"dsn": {"secret": "warehouse"}, "table": "a"}, {"table": "b"}, {"table": "public.a"}),
        ("elasticsearch", {"url": "http://localhost", "index": "a"}, {"index": "b"}, {"id": "position"}),
        ("http", {"url": "http://localhost/a"}, {"url": "http://localhost/b"}, {"concurrency": 2}),
        ("kafka", {"topic": "a"}, {"topic": "b"}, {"format": "json"}),
        ("sftp", SFTP, {"folder": "b"}, {"roll_age": "5m"}),
        ("gcs", {"bucket": "first"}, {"bucket": "second"}, {"roll_age": "5m"}),
        ("sender", {}, {"url": "http://localhost/b"}, {}),
    ],
)
def test_another_destination_gets_only_later_messages_and_the_plan_offers_the_replay(
    type, config, elsewhere, same_place
):
    def nodes(change, **common):
        return http(), node(3, f"output.{type}", [1], config | change, **common)

    pipeline = SimulatedPipeline(*nodes({}))
    assert pipeline.warnings(*nodes(elsewhere)) == []
    [warning] = pipeline.fill("n1-out").plan(*nodes(elsewhere)).warnings
    assert (warning.code, "only later messages" in warning.message) == ("new_destination", True)
    assert warning.hint.endswith("duto replay p 3")
    assert pipeline.warnings(*nodes(same_place)) == pipeline.warnings(*nodes(elsewhere, **V2)) == []


def test_the_replay_into_another_table_needs_no_consent_while_that_is_empty():
    pipeline = answering(SimulatedPipeline(http(), append(3, 1)).fill("n1-out"), [])
    replayed = [http(), append(3, 1, config={"table": "other"}, **V2)]
    assert (pipeline.losses(*replayed), pipeline.losses(http(), append(3, 1, **V2))) == (
        [],
        [],
    )  # Neither table exists.
    assert answering(pipeline, OWN).losses(http(), append(3, 1, **V2)) == [("repeats", 3)]
    pipeline.publish(http(), append(3, 1, config={"table": "other"}))
    assert [answering(pipeline, answer).losses(*replayed) for answer in ([], OWN, NO_ANSWER)] == [
        [],
        *[[("repeats", 3)]] * 2,
    ]
