"""What a plan asks of destinations, and what it makes of their answers."""

import pytest

from duto_controlplane.planning.destinations import delivered_feeds
from duto_runtime.sdk.node import Holding
from tests.support.planning import Life, append, go, http, node, sender, tables, truncating, upsert

V2 = {"group_suffix": "v2"}
OWN, EMPTY = [Holding("public.t3", 10)], [Holding("public.t3", 0, earlier=True)]
INHERITED = [Holding("public.t3", 1010, foreign=True, earlier=True)]
SHARED = [Holding("public.t3", 1_000_000)]
"""It has more rows than the topics have messages."""
SILENT = "connection refused"


def kafka(id=1, **config):
    return node(id, "input.kafka", (), {"topics": ["orders"]} | config)


def answering(life, answer):
    life.destinations[3] = answer
    return life


@pytest.mark.parametrize("on_reload", ["truncate", "swap"])
@pytest.mark.parametrize(
    ("answer", "codes"),
    [(OWN, []), (INHERITED, ["cannot_rebuild"]), (SHARED, ["cannot_rebuild"]), (SILENT, ["unverified"])],
)
def test_emptying_a_table_needs_consent_unless_it_says_that_the_topics_filled_it(on_reload, answer, codes):
    config = {"on_reload": on_reload}
    life = answering(Life(http(), append(3, 1, config=config)).fill("n1-out"), answer)
    assert life.losses(http(), append(3, 1, config=config, **V2)) == [(code, 3) for code in codes]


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
    life = answering(Life(), INHERITED)
    assert (life.losses(*nodes), life.asked) == (([("repeats", 3)], {3}) if asked else ([], set()))
    life.publish(*nodes)
    assert (life.losses(*nodes), life.asked) == ([], set())


@pytest.mark.parametrize("answer", [[], EMPTY, [Holding("public.t3", 5, foreign=True)]])
def test_a_first_publish_needs_none(answer):
    assert answering(Life(), answer).losses(kafka(), append(3, 1)) == []


def test_a_destination_that_is_away_at_the_first_publish_is_asked_again():
    life, nodes = answering(Life(), SILENT), [kafka(), append(3, 1)]
    assert (life.losses(*nodes), life.warnings(*nodes)) == ([], [("unverified", 3)])
    assert life.publish(*nodes).nodes[3].unverified
    life.fill("n1-out", lags={3: 100})
    assert (life.losses(*nodes), life.publish(*nodes).nodes[3].unverified) == ([], True)
    assert answering(life, INHERITED).losses(*nodes) == [("repeats", 3)]
    assert not life.publish(*nodes).nodes[3].unverified


def test_an_input_that_joins_a_running_output_is_judged_too():
    life, nodes = Life(http(), append(3, 1)).fill("n1-out"), [http(), kafka(2), append(3, 1, 2)]
    assert [answering(life, answer).losses(*nodes) for answer in (OWN, INHERITED, SILENT)] == [
        [],
        [("repeats", 3)],
        [("unverified", 3)],
    ]


@pytest.mark.parametrize(("output", "expected"), [(append, 1), (sender, 1), (upsert, 0)])
def test_an_input_that_is_removed_and_added_again_repeats(output, expected):
    life = Life(kafka(), http(5), output(3, 1, 5)).fill("n1-out")
    assert life.losses(kafka(2), http(5), output(3, 2, 5)) == [("repeats", 3)] * expected
    life.publish(http(5), output(3, 5))
    assert life.losses(kafka(), http(5), output(3, 1, 5)) == [("repeats", 3)] * expected
    assert life.losses(kafka(2, topics=["other"]), http(5), output(3, 2, 5)) == []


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
def test_a_deleted_pipeline_is_remembered_for_destinations_that_keep_no_ledger(type, config, elsewhere, repeats):
    source, output = [kafka(), go(2, 1)], node(3, f"output.{type}", [2], config)
    deleted = Life(*source, output)
    assert delivered_feeds(deleted.facts) == set()
    past = {"past_feeds": delivered_feeds(deleted.fill("n1-out").fill("n2-out").facts)}
    assert Life().losses(*source, output, **past) == [("repeats", 3)] * repeats
    assert Life(*source, upsert(4, 2)).losses(*source, output, upsert(4, 2), **past) == [("repeats", 3)] * repeats
    assert Life(*source, output).losses(*source, output, **past) == []
    assert Life().losses(*source, node(3, f"output.{type}", [2], config | elsewhere), **past) == []
    assert Life().losses(kafka(topics=["other"]), go(2, 1), output, **past) == []
    assert Life().losses(kafka() | {"start": "latest"}, go(2, 1), output, **past) == []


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
    def nodes(change, **frame):
        return http(), node(3, f"output.{type}", [1], config | change, **frame)

    life = Life(*nodes({}))
    assert life.warnings(*nodes(elsewhere)) == []
    [warning] = life.fill("n1-out").plan(*nodes(elsewhere)).warnings
    assert (warning.code, "only later messages" in warning.message) == ("new_destination", True)
    assert warning.hint.endswith("duto replay p 3")
    assert life.warnings(*nodes(same_place)) == life.warnings(*nodes(elsewhere, **V2)) == []


def test_the_replay_into_another_table_needs_no_consent_while_that_is_empty():
    life = answering(Life(http(), append(3, 1)).fill("n1-out"), [])
    replayed = [http(), append(3, 1, config={"table": "other"}, **V2)]
    assert (life.losses(*replayed), life.losses(http(), append(3, 1, **V2))) == ([], [])  # Neither table exists.
    assert answering(life, OWN).losses(http(), append(3, 1, **V2)) == [("repeats", 3)]
    life.publish(http(), append(3, 1, config={"table": "other"}))
    assert [answering(life, answer).losses(*replayed) for answer in ([], OWN, SILENT)] == [[], *[[("repeats", 3)]] * 2]
