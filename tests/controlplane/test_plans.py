"""Tests what a plan changes, what it warns of, and which losses need consent."""

import pytest

from tests.support.planning import SimulatedPipeline, append, go, http, sender, tables, truncating, upsert

V2 = {"group_suffix": "v2"}


def chain(output=upsert):
    return SimulatedPipeline(http(), go(2, 1), output(3, 2)).fill("n1-out").fill("n2-out")


def direct(output):
    return SimulatedPipeline(http(), output(3, 1)).fill("n1-out")


def test_a_first_plan_starts_and_creates_everything():
    plan = SimulatedPipeline().plan(http(), go(2, 1), append(3, 2))
    assert [node.action for node in plan.nodes] == ["start"] * 3
    assert [(topic.name, topic.action) for topic in plan.topics] == [("p-n1-out", "create"), ("p-n2-out", "create")]
    assert (plan.version, plan.replays, plan.warnings, plan.data_loss) == (1, [], [], [])


@pytest.mark.parametrize(
    ("middle", "restarts", "topics"),
    [
        (go(2, 1), {}, []),
        (go(2, 1, label="Totais", position={"x": 1, "y": 2}), {}, []),
        (go(2, "1-out", group_suffix="v1", start="latest", scale={"min": 2}), {}, []),
        (go(2, 1, topic={"retention": "1h"}), {}, ["alter"]),
        (go(2, 1, config={"timeout": 5}), {2: ["config"]}, []),
        (go(2, 1, topic={"max_unread": "1GB"}), {}, ["alter"]),
        (go(2, 1, health={"stalled_after": "5m"}), {}, []),
        (go(2, 1, health={"hung_after": "1h"}), {2: ["health"]}, []),
        (go(2, 1, on_error="halt"), {2: ["on_error"]}, []),
        (go(2, 1, **V2), {2: ["group_suffix"]}, []),
        (go(2, 1, topic={"partitions": 12}), {2: ["topic"], 3: ["from"]}, ["recreate"]),
        (go(2, 1, topic={"suffix": "x"}), {2: ["topic"], 3: ["from"]}, ["create", "delete"]),
    ],
)
def test_only_what_changed_is_touched(middle, restarts, topics):
    plan = chain().plan(http(), middle, upsert(3, 2))
    assert {node.id: node.reasons for node in plan.nodes if node.action != "stay"} == restarts
    assert [topic.action for topic in plan.topics] == topics
    assert plan.data_loss == []


def test_nodes_come_and_go():
    plan = chain().plan(http(), go(2, 1), upsert(4, 2), builds={2: "another compiler"})
    assert [node.action for node in plan.nodes] == ["stay", "restart", "stop", "start"]


@pytest.mark.parametrize("topic", [{"partitions": 12}, {"suffix": "x"}])
def test_unread_messages_are_those_of_the_slowest_reader(topic):
    outputs = [upsert(2, 1), upsert(3, 1)]
    plan = SimulatedPipeline(http(), *outputs).fill("n1-out", 5000, {2: 3, 3: 1200}).plan(http(topic=topic), *outputs)
    assert plan.topics[-1].unread == 1200
    assert [(loss.code, loss.path, loss.message[:5]) for loss in plan.data_loss] == [
        ("unread_messages", "p-n1-out", "1,200")
    ]


def test_a_topic_that_nobody_reads_is_all_unread():
    pipeline = SimulatedPipeline(tables("a", "b"), upsert(3, "1-a")).fill("n1-b")
    assert pipeline.losses(tables("a"), upsert(3, "1-a")) == [("unread_messages", 1)]


def test_dead_letters_go_with_their_node():
    assert chain().losses(http(), upsert(3, 1), dead_letters={2: 4, 3: 1}) == [("dead_letters", 2)]


@pytest.mark.parametrize("whole", [True, False])
def test_a_replay_says_how_much_and_whether_the_beginning_is_there(whole):
    plan = chain().fill("n2-out", 70, holds_beginning=whole).plan(http(), go(2, 1), upsert(3, 2, **V2))
    [replay] = plan.replays
    assert (replay.node, replay.topics, replay.messages, replay.holds_beginning) == (3, ["p-n2-out"], 70, whole)
    assert plan.data_loss == []


@pytest.mark.parametrize(
    ("output", "itself", "from_upstream"), [(upsert, 0, 0), (append, 1, 1), (sender, 1, 1), (truncating, 0, 1)]
)
def test_a_replay_that_repeats_needs_consent_also_through_a_transform(output, itself, from_upstream):
    assert chain(output).losses(http(), go(2, 1), output(3, 2, **V2)) == [("repeats", 3)] * itself
    assert chain(output).losses(http(), go(2, 1, **V2), output(3, 2)) == [("repeats", 3)] * from_upstream
    both = chain(output).losses(http(), go(2, 1, **V2), output(3, 2, **V2))
    assert both == [("repeats", 3)] * (itself + from_upstream)


def test_an_input_that_reads_its_source_again_repeats_and_one_that_listens_does_not():
    assert SimulatedPipeline(tables("a"), sender(3, 1)).losses(tables("a", **V2), sender(3, 1)) == [("repeats", 3)]
    assert direct(sender).plan(http(**V2), sender(3, 1)).replays == []


def test_replays_that_repeat_nothing():
    assert SimulatedPipeline(http(), append(3, 1)).fill("n1-out", 0).losses(http(), append(3, 1, **V2)) == []
    assert direct(append).losses(http(), append(3, 1), append(4, 1)) == []
    assert direct(append).losses(http(), append(3, 1), go(2, 1), sender(4, 2)) == []
    beside = SimulatedPipeline(http(), append(3, 1), go(2, 1), upsert(4, 2)).fill("n1-out")
    assert beside.losses(http(), append(3, 1), go(2, 1, **V2), upsert(4, 2)) == []
    other_input = SimulatedPipeline(http(), http(5), append(3, 1)).fill("n1-out").fill("n5-out")
    assert other_input.losses(http(), http(5), append(3, 1, 5)) == []
    router = go(2, 1, config={"routes": ["a"]})
    other_route = SimulatedPipeline(http(), router, append(3, "2-out")).fill("n2-out").fill("n2-a")
    assert other_route.losses(http(), router, append(3, 2)) == []


def test_a_transform_put_in_the_middle_repeats_unless_it_starts_at_the_end():
    [loss] = direct(append).plan(http(), go(2, 1), append(3, 2)).data_loss
    assert (loss.code, loss.node, loss.hint[:26]) == ("repeats", 3, "Set `start: latest` on n2 ")
    assert direct(append).losses(http(), go(2, 1, start="latest"), append(3, 2)) == []
    assert direct(upsert).losses(http(), go(2, 1), upsert(3, 2)) == []


def test_a_transform_taken_out_of_the_middle_repeats():
    assert chain(append).losses(http(), append(3, 1)) == [("repeats", 3)]


def test_a_table_can_be_rebuilt_through_a_new_transform():
    reloaded = truncating(3, 2, **V2)
    assert direct(truncating).losses(http(), go(2, 1), reloaded) == []
    assert direct(truncating).losses(http(), go(2, 1, start="latest"), reloaded) == [("cannot_rebuild", 3)]
    trimmed = direct(truncating).fill("n1-out", holds_beginning=False)
    assert trimmed.losses(http(), go(2, 1), reloaded) == [("cannot_rebuild", 3)]
    assert ("repeats", 3) in chain(truncating).losses(http(), go(4, 1), go(2, 4), reloaded)


def test_a_new_output_gets_both_runs_of_a_replayed_transform():
    nodes = [http(), go(2, 1, **V2), upsert(3, 2)]
    assert chain().losses(*nodes, append(4, 2)) == [("repeats", 4)]
    assert chain().losses(*nodes, append(4, 2, start="latest")) == []


def test_an_output_that_is_brought_back_repeats():
    rest = [http(), upsert(2, 1)]
    pipeline = SimulatedPipeline(*rest, append(3, 1)).fill("n1-out")
    pipeline.publish(*rest)
    pipeline.publish(*rest)
    assert pipeline.losses(*rest, append(3, 1)) == [("repeats", 3)]
    assert pipeline.losses(*rest, append(3, 1, start="latest")) == []
    assert pipeline.losses(*rest, append(4, 1)) == []
    assert pipeline.publish(http(topic={"partitions": 1}), upsert(2, 1)).removed_outputs == []


def test_an_output_under_a_new_id_repeats():
    assert direct(append).losses(http(), append(3, 1) | {"id": 4}) == [("repeats", 4)]


def test_truncating_needs_the_beginning_of_its_own_topics_only():
    nodes = [http(), go(2, 1), truncating(3, 2, **V2)]
    assert chain(truncating).fill("n2-out", holds_beginning=False).losses(*nodes) == [("cannot_rebuild", 3)]
    assert chain(truncating).fill("n1-out", holds_beginning=False).losses(*nodes) == []


def test_a_recreated_topic_cannot_rebuild_until_that_was_accepted():
    pipeline, wider = direct(truncating), http(topic={"partitions": 12})
    assert pipeline.losses(wider, truncating(3, 1, **V2)) == [("cannot_rebuild", 3)]
    pipeline.publish(wider, truncating(3, 1))
    pipeline.fill("n1-out").publish(wider, truncating(3, 1))
    assert pipeline.losses(wider, truncating(3, 1, **V2)) == [("cannot_rebuild", 3)]
    pipeline.publish(wider, truncating(3, 1, **V2))
    assert pipeline.losses(wider, truncating(3, 1, group_suffix="v3")) == []


def test_a_topic_that_never_held_anything_is_not_missed():
    pipeline, wider = SimulatedPipeline(http(), truncating(3, 1)).fill("n1-out", 0), http(topic={"partitions": 12})
    pipeline.publish(wider, truncating(3, 1))
    assert pipeline.fill("n1-out").losses(wider, truncating(3, 1, **V2)) == []


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ([http(1, {}), go(2, 1), upsert(3, 2)], []),
        ([http(1, {}), append(3, 1)], []),
        ([http(), go(2, 1), upsert(3, 1, 2)], [("several_paths", 3)]),
        ([http(), http(5), go(2, 1, 5), upsert(3, 2)], [("several_paths", 3)]),
        ([tables("a", "b"), upsert(3, 1)], []),
        ([http(), go(2, 1, scale={"min": 7}), append(3, 2)], [("few_partitions", 2)]),
        ([http(), append(3, 1, config={"dsn": "host=db"})], [("plain_credential", 3)]),
    ],
)
def test_warnings(nodes, expected):
    assert SimulatedPipeline().warnings(*nodes) == expected


def test_warnings_about_messages_already_there():
    pipeline = direct(upsert).fill("n1-out", lags={3: 9})
    assert pipeline.warnings(http(), go(2, 1), upsert(3, 2)) == [("left_unread", 3)]
    assert pipeline.warnings(http(topic={"compact": True}), upsert(3, 1)) == [("starts_compacting", 1)]


@pytest.mark.parametrize(
    ("before", "after", "named"),
    [
        ({}, {"max_unread": "1GB"}, ["drops_unread"]),
        ({"max_unread": "2GB"}, {"max_unread": "1GB"}, ["drops_unread"]),
        ({"max_unread": "1GB"}, {"max_unread": "2GB"}, []),
        ({"max_unread": "1GB"}, {"max_unread": "1GB", "retention": "1h"}, ["shorter_retention"]),
        ({"max_unread": "1GB", "retention": "forever"}, {"max_unread": "1GB"}, ["drops_unread", "shorter_retention"]),
        ({}, {"max_unread": "1GB", "retention": "forever"}, []),
        ({"compact": True}, {}, ["stops_compacting"]),
    ],
)
def test_a_plan_names_each_setting_that_drops_messages(before, after, named):
    pipeline = SimulatedPipeline(http(topic=before), upsert(3, 1)).fill("n1-out")
    assert pipeline.warnings(http(topic=after), upsert(3, 1)) == [(code, 1) for code in named]


def test_a_change_of_memory_restarts_the_node():
    assert chain().plan(http(), go(2, 1, memory="2GiB"), upsert(3, 2)).nodes[1].reasons == ["memory"]


def test_leaving_messages_that_then_never_reach_a_destination_needs_consent():
    rest = [http(), upsert(4, 1)]
    pipeline = SimulatedPipeline(*rest, upsert(3, 1)).fill("n1-out")
    assert pipeline.losses(*rest) == []
    assert pipeline.fill("n1-out", lags={3: 9}).losses(*rest) == [("unread_messages", 3)]
    assert pipeline.losses(*rest, http(5), upsert(3, 5)) == [("unread_messages", 3)]
    assert pipeline.losses(*rest, go(2, 1), upsert(3, 2)) == pipeline.losses(*rest, upsert(3, 1) | {"id": 6}) == []
    behind = SimulatedPipeline(*rest, go(2, 1), upsert(3, 2)).fill("n1-out", lags={2: 9}).fill("n2-out")
    assert behind.losses(*rest) == [("unread_messages", 2)]


def test_the_plan_id_follows_the_document_the_version_and_the_risk_but_not_counts():
    pipeline, nodes = direct(upsert), [http(topic={"partitions": 1}), upsert(3, 1)]
    safe = pipeline.plan(*nodes).plan_id
    risky = pipeline.fill("n1-out", 200, {3: 5}).plan(*nodes).plan_id
    assert pipeline.fill("n1-out", 300, {3: 50}).plan(*nodes).plan_id == risky
    others = [pipeline.plan(*nodes, next_version=9).plan_id, pipeline.plan(nodes[0], upsert(3, 1, label="x")).plan_id]
    assert len({safe, risky, *others}) == 4


def test_rolling_back_to_a_path_that_was_removed_repeats():
    first = [http(), http(5), go(2, 1), append(3, 2, 5)]
    pipeline = SimulatedPipeline(*first).fill("n1-out").fill("n2-out")
    pipeline.publish(http(), http(5), append(3, 5))
    assert pipeline.losses(*first) == [("repeats", 3)]


def test_a_successor_that_starts_at_the_end_loses_what_the_old_reader_left():
    nodes = [http(), append(3, 1, start="latest")]
    assert chain(append).losses(*nodes) == []
    assert chain(append).fill("n1-out", lags={2: 40}).losses(*nodes) == [("unread_messages", 1)]


def test_a_reload_that_has_not_begun_is_checked_again_when_its_settings_change():
    pipeline = direct(upsert).fill("n1-out", holds_beginning=False)
    pipeline.publish(http(), upsert(3, 1, **V2))
    assert pipeline.losses(http(), truncating(3, 1), pending_reloads={3}) == [("cannot_rebuild", 3)]
    assert pipeline.losses(http(), truncating(3, 1)) == []
    pipeline = direct(truncating)
    pipeline.publish(http(), truncating(3, 1, **V2))
    assert pipeline.losses(http(), append(3, 1), pending_reloads={3}) == [("repeats", 3)]


def test_two_outputs_on_one_table_are_known_as_such():
    same_table = {"table": "t3"}
    others = [http(), http(5), append(4, 5, config=same_table)]
    pipeline = SimulatedPipeline(*others, truncating(3, 1)).fill("n1-out").fill("n5-out")
    assert pipeline.losses(*others, truncating(3, 1, **V2)) == [("cannot_rebuild", 3)]
    successor = append(4, 1, config=same_table | {"on_reload": "truncate"})
    assert direct(append).losses(http(), successor) == [("repeats", 4)]


def test_a_table_that_mirrors_change_events_may_be_replayed():
    pipeline = SimulatedPipeline(tables("a"), append(3, 1)).fill("n1-a")
    assert pipeline.losses(tables("a"), append(3, 1, **V2)) == []
    assert pipeline.losses(tables("a"), append(3, 1, config={"mode": "append"}, **V2)) == [("repeats", 3)]


def test_an_input_that_relies_on_loopback_is_warned_of_where_a_service_exposes_it():
    def warnings(config, services):
        return [
            each.code
            for each in SimulatedPipeline().plan(http(config=config), append(3, 1), has_services=services).warnings
        ]

    assert warnings({}, services=True) == ["open_endpoint"]
    assert warnings({}, services=False) == warnings({"auth": "none"}, services=True) == []
