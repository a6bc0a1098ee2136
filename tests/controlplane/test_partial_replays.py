"""Tests what a partial replay covers, where it starts, what it needs consent for, and how far it has come."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from duto_controlplane.errors import ApiError
from duto_controlplane.pipeline.compiled import OffsetRange, ReplayScope, ReplaySpec, StartOffsets
from duto_controlplane.pipeline.parsing import parse_pipeline
from duto_controlplane.pipeline.progress import replay_progress
from duto_controlplane.pipeline.times import format_time, parse_time
from duto_controlplane.planning.partial_replays import earliest_offsets, keeps_all_sources, topics_to_replay
from tests.support.planning import TYPES, SimulatedPipeline, append, go, http, node, sender, tables, truncating, upsert

V2 = {"group_suffix": "v2"}
NOW = datetime(2026, 3, 1, 12, tzinfo=UTC)
SINCE = ReplayScope(from_version=1)
SHOP = tables("pedidos", "hist.pedidos", "clientes")


def mirror(table, on_reload="truncate", **common):
    return append(3, 1, config={"table": table, "on_reload": on_reload}, **common)


def topics_of(nodes, id=3, **scope):
    parsed = parse_pipeline({"name": "p", "nodes": nodes}, TYPES)
    pipeline = SimulatedPipeline(*nodes)
    return topics_to_replay(ReplayScope(**scope), pipeline.nodes[id], parsed, pipeline.facts)


def partial_replay(id, topic, scope, start=0, whole=True):
    offsets = OffsetRange(topic_id=f"id-p-{topic}", starts={0: start}, ends={0: 100}, messages=100 - start)
    return {id: ReplaySpec(offset_ranges={f"p-{topic}": offsets}, scope=scope, repeated=100 - start, holds_start=whole)}


@pytest.mark.parametrize("name", ["dbo.clientes", "DBO.Clientes", "clientes", "n1-clientes", "p-n1-clientes"])
def test_a_table_is_named_by_itself_or_by_its_topic(name):
    assert topics_of([SHOP, mirror("{table}")], table=name) == ["p-n1-clientes"]


@pytest.mark.parametrize(
    ("nodes", "id", "table", "words"),
    [
        ([SHOP, upsert(3, 1)], 3, "dbo.cliente", "Did you mean dbo.clientes?"),
        ([SHOP, upsert(3, 1)], 3, "pedidos", "could be dbo.pedidos or hist.pedidos"),
        ([SHOP, upsert(3, 1)], 1, "clientes", "n1 is an Input"),
        ([SHOP, go(2, 1), go(4, 2), upsert(3, 4)], 3, "clientes", "Replay n2 with this table"),
        ([SHOP, mirror("everything")], 3, "clientes", "into the same table"),
        ([SHOP, mirror("of_{date}", "swap")], 3, "clientes", "into the same table"),
        ([SHOP, mirror("{table}")], 3, "dbo.pedidos", "loads p-n1-hist-pedidos into the same table"),
    ],
)
def test_a_table_that_cannot_be_replayed_alone_is_refused(nodes, id, table, words):
    with pytest.raises(ApiError) as raised:
        topics_of(nodes, id, table=table)
    assert words in str(raised.value)


def test_a_shared_table_may_be_replayed_in_part_when_no_row_is_removed():
    assert topics_of([SHOP, mirror("{schema}.{table}")], table="dbo.pedidos") == ["p-n1-pedidos"]
    assert topics_of([SHOP, mirror("everything", "keep")], table="clientes") == ["p-n1-clientes"]
    assert topics_of([SHOP, mirror("everything")], table="clientes", from_version=1) == ["p-n1-clientes"]


def test_a_stateful_node_is_replayed_whole_or_not_at_all():
    source = (
        "import duto\n\n@app.agent(source)\nasync def count(stream):\n    async for each in stream:\n        pass\n"
    )
    nodes = [http(), node(2, "transform.faust", [1], {"source": source}), upsert(3, 2)]
    with pytest.raises(ApiError, match="n2 keeps state"):
        topics_of(nodes, 2, from_version=1)


@pytest.mark.parametrize(("output", "losses"), [(upsert, 0), (append, 1), (truncating, 1), (sender, 1)])
def test_a_replay_from_a_version_empties_nothing_and_so_repeats(output, losses):
    pipeline = SimulatedPipeline(http(), go(2, 1), output(3, 2)).fill("n1-out").fill("n2-out", holds_beginning=False)
    upstream = pipeline.losses(
        http(), go(2, 1, **V2), output(3, 2), partial_replays=partial_replay(2, "n1-out", SINCE, 60)
    )
    nodes, partial_replays = [http(), go(2, 1), output(3, 2, **V2)], partial_replay(3, "n2-out", SINCE, 60)
    assert upstream == pipeline.losses(*nodes, partial_replays=partial_replays) == [("repeats", 3)] * losses
    replayed = pipeline.publish(*nodes, partial_replays=partial_replays).nodes[3]
    assert (replayed.reload, replayed.starts) == (False, {"p-n2-out": StartOffsets("id-p-n2-out", {0: 60})})
    assert pipeline.publish(*nodes).nodes[3] == replayed


def test_one_table_needs_only_its_own_beginning_and_the_others_continue():
    source, scope = tables("a", "b"), ReplayScope(table="a")
    pipeline = (
        SimulatedPipeline(source, mirror("{table}")).fill("n1-a").fill("n1-b", lags={3: 30}, holds_beginning=False)
    )
    nodes = [source, mirror("{table}", **V2)]
    assert pipeline.losses(*nodes, partial_replays=partial_replay(3, "n1-a", scope)) == []
    assert pipeline.losses(*nodes, partial_replays=partial_replay(3, "n1-a", scope, whole=False)) == [
        ("cannot_rebuild", 3)
    ]
    replayed = pipeline.publish(*nodes, partial_replays=partial_replay(3, "n1-a", scope)).nodes[3]
    assert (replayed.reload, replayed.reload_only) == (True, ["p-n1-a"])
    assert replayed.starts == {"p-n1-b": StartOffsets("id-p-n1-b", {0: 70})}
    whole = pipeline.publish(source, mirror("{table}", group_suffix="v3")).nodes[3]
    assert (whole.reload_only, whole.starts, whole.replay.messages) == ([], {}, 200)


def test_a_version_begins_where_the_node_stood_unless_a_later_one_went_back():
    pipeline, nodes = SimulatedPipeline(), [http(), upsert(3, 1)]
    versions = [pipeline.publish(*nodes), pipeline.fill("n1-out", 100, {3: 40}).publish(*nodes)]
    versions.append(pipeline.fill("n1-out", 200).publish(*nodes))

    def since(number, topic_id="id-p-n1-out"):
        return earliest_offsets(versions[number - 1 :], 3, "p-n1-out", topic_id).get(0, 0)

    assert [since(1), since(2), since(3), since(3, "recreated")] == [0, 60, 200, 0]
    versions.append(
        pipeline.publish(http(), upsert(3, 1, **V2), partial_replays=partial_replay(3, "n1-out", SINCE, 80))
    )
    assert [since(2), since(3), since(4)] == [60, 80, 80]
    assert keeps_all_sources(versions, pipeline.nodes[3], versions[-1])
    versions.append(pipeline.publish(http(topic={"partitions": 1}), upsert(3, 1)))
    assert not keeps_all_sources(versions, pipeline.nodes[3], versions[-1])


def test_progress_follows_the_offsets_and_ends_with_the_swap():
    pipeline = SimulatedPipeline(http(), upsert(3, 1)).fill("n1-out")
    assert replay_progress(pipeline.nodes[3], {}) is None
    replayed = pipeline.publish(
        http(), upsert(3, 1, **V2), partial_replays=partial_replay(3, "n1-out", SINCE, 60)
    ).nodes[3]

    def at(offset, topic_id="id-p-n1-out", **swap):
        progress = replay_progress(replayed, {topic_id: {0: offset}}, **swap)
        return progress.done, progress.finished

    assert [at(0), at(70), at(99), at(100), at(500)] == [(0, False), (10, False), (39, False), (40, True), (40, True)]
    assert (at(100, swap_pending=True), at(0, "recreated")) == ((40, False), (40, True))


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("2026-02-28 14:30", "2026-02-28 14:30:00 UTC-03:00"),
        ("2026-02-28", "2026-02-28 00:00:00 UTC-03:00"),
        ("2026-02-28t14:30:05.5z", "2026-02-28 14:30:05 UTC"),
        ("2026-02-28T14:30+05:30", "2026-02-28 14:30:00 UTC+05:30"),
        ("2026-02-28 14:30 Europe/Berlin", "2026-02-28 14:30:00 UTC+01:00"),
        ("2h", "2026-03-01 07:00:00 UTC-03:00"),
        ("90m ago", "2026-03-01 07:30:00 UTC-03:00"),
    ],
)
def test_times_are_read_as_people_write_them(text, meant):
    assert format_time(parse_time(text, NOW, ZoneInfo("America/Sao_Paulo"))) == meant
    assert format_time(parse_time(meant, NOW, UTC)) == meant


@pytest.mark.parametrize(
    "text",
    [
        "",
        "yesterday",
        "01/03/2026",
        "2026-02-30",
        "2026-03-01 ../x",
        "2026-10-25 02:30 Europe/Berlin",
        "9" * 30 + "d",
        "12",
    ],
)
def test_what_is_no_single_time_is_refused(text):
    with pytest.raises(ApiError, match="is not a time"):
        parse_time(text, NOW, UTC)
