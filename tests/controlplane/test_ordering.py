"""Tests which ordering each topic gets, and what a plan says about order."""

from dataclasses import replace

import msgspec
import pytest

from duto_controlplane.pipeline.compiled import CompiledPipeline
from duto_controlplane.pipeline.ordering import with_orderings
from tests.support.planning import SimulatedPipeline, append, go, http, node, sender, tables, upsert

KEYLESS, BY_CUSTOMER = http(1, {}), http(1, {"key": "customer"})
BY_KEY = {"ordering": "key"}
KAFKA = node(1, "input.kafka", (), {"topics": ["orders"]})
CRON = node(1, "input.cron", (), {"schedule": "* * * * *", "key": "{tick}"})


def faust(id, *reads):
    return node(id, "transform.faust", reads, {"source": "import duto"})


def index(id, /, *reads, **config):
    return node(id, "output.elasticsearch", reads, {"url": "http://localhost:9200", "index": "orders"} | config)


def orderings(compiled):
    return [compiled.topics[name].ordering for name in sorted(compiled.topics)]


def spread(pipeline, topic="n1-out", read=0):
    """Puts ten messages in each of two partitions."""
    name = f"p-{topic}"
    pipeline.fill(topic, 20, {reader.id: 20 - 2 * read for reader in pipeline.facts.published.readers(name)})
    contents = pipeline.facts.topics[name]
    readers = {id: {0: read, 1: read} for id in contents.reader_offsets}
    pipeline.facts.topics[name] = replace(
        contents, end_offsets={0: 10, 1: 10}, start_offsets={0: 0, 1: 0}, reader_offsets=readers
    )
    return pipeline


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ([KEYLESS, go(2, 1), append(3, 2), sender(4, 1)], ["none", "none"]),
        ([KEYLESS, upsert(3, 1)], ["total"]),
        ([http(), upsert(3, 1)], ["key"]),
        ([http(), append(3, 1, config={"mode": "upsert", "key": ["shop", "id"]})], ["key"]),
        ([BY_CUSTOMER, upsert(3, 1)], ["total"]),
        ([http(1, {"key": {"header": "Id"}}), upsert(3, 1)], ["total"]),
        ([http(), upsert(3, 1), append(4, 1, config={"mode": "upsert", "key": ["customer"]})], ["total"]),
        ([KAFKA, upsert(3, 1)], ["total"]),
        ([CRON, upsert(3, 1)], ["total"]),
        ([http(), go(2, 1), upsert(3, 2)], ["key", "total"]),
        ([BY_CUSTOMER, go(2, 1), upsert(3, 2), go(4, 1), append(5, 4)], ["total", "total", "none"]),
        ([http(), go(2, 1), faust(4, 2), upsert(3, 4)], ["key", "none", "total"]),
        ([KEYLESS, faust(2, 1), upsert(3, 2)], ["total", "total"]),
        ([tables("a"), append(3, 1, config={"mode": "upsert"})], ["none"]),
        ([tables("a"), upsert(3, 1)], ["total"]),
        ([http(), index(3, 1)], ["none"]),
        ([http(), go(2, 1), index(3, 2)], ["total", "none"]),
        ([KEYLESS, index(3, 1, id={"field": "id"})], ["total"]),
        ([KEYLESS, index(3, 1, id="position")], ["none"]),
        ([BY_CUSTOMER | {"topic": BY_KEY}, go(2, 1, topic=BY_KEY), upsert(3, 2)], ["key", "key"]),
        ([http(topic={"ordering": "total"}), append(3, 1)], ["total"]),
    ],
)
def test_a_topic_upstream_of_an_upsert_is_spread_only_by_a_key_that_identifies_the_row(nodes, expected):
    assert orderings(SimulatedPipeline().publish(*nodes)) == expected


@pytest.mark.parametrize(
    ("before", "after", "empty", "filled"),
    [
        ([BY_CUSTOMER, upsert(3, 1)], [http(), upsert(3, 1)], "key", "total"),
        ([http(), upsert(3, 1)], [BY_CUSTOMER, upsert(3, 1)], "total", "total"),
        ([http(), upsert(3, 1)], [http(1, {"key": {"field": "id"}}), upsert(3, 1)], "key", "key"),
        ([http(), append(3, 1)], [http(), append(3, 1), upsert(4, 1)], "key", "total"),
        ([BY_CUSTOMER, upsert(3, 1), sender(4, 1)], [BY_CUSTOMER, sender(4, 1)], "none", "total"),
        ([KEYLESS, upsert(3, 1), sender(4, 1)], [KEYLESS, sender(4, 1)], "none", "none"),
        ([KEYLESS, upsert(3, 1)], [http(topic={"suffix": "new"}), upsert(3, 1)], "key", "key"),
    ],
)
def test_keys_in_a_topic_that_holds_messages_move_only_to_its_first_partition(before, after, empty, filled):
    assert orderings(SimulatedPipeline(*before).publish(*after)) == [empty]
    assert orderings(SimulatedPipeline(*before).fill("n1-out").publish(*after)) == [filled]


def test_spreading_a_topic_again_by_choice_needs_it_drained():
    pipeline, spreading = SimulatedPipeline(BY_CUSTOMER, upsert(3, 1)), [http(topic=BY_KEY), upsert(3, 1)]
    assert pipeline.fill("n1-out", lags={3: 5}).losses(*spreading) == [("reorders", 1)]
    assert (pipeline.fill("n1-out").losses(*spreading), pipeline.warnings(*spreading)) == ([], [("replay_order", 1)])


def test_another_key_upstream_of_a_stateful_node_needs_it_drained():
    rest = [faust(2, 1), upsert(3, 2)]
    pipeline = SimulatedPipeline(http(), *rest).fill("n1-out", lags={2: 5})
    assert (pipeline.losses(BY_CUSTOMER, *rest), pipeline.losses(http(), *rest)) == ([("reorders", 1)], [])


def test_a_stateful_node_is_not_given_a_key_in_two_partitions_without_consent():
    first = [BY_CUSTOMER, http(5), upsert(3, 1)]
    pipeline = SimulatedPipeline(*first).fill("n1-out")
    assert pipeline.losses(*first, faust(2, 1), append(4, 2)) == []
    assert pipeline.losses(*first, faust(2, 1, 5), append(4, 2)) == [("split_state", 2)]
    assert spread(pipeline).losses(*first, faust(2, 1), append(4, 2)) == [("split_state", 2)]


def test_a_plan_says_where_order_cannot_be_kept():
    assert SimulatedPipeline().warnings(BY_CUSTOMER, upsert(3, 1), faust(2, 1), append(4, 2)) == [("key_order", 3)]
    pipeline = spread(SimulatedPipeline(KEYLESS, append(3, 1)), read=10)
    assert pipeline.warnings(KEYLESS, append(3, 1), upsert(4, 1)) == [("unordered_backlog", 1)]
    assert pipeline.warnings(KEYLESS, append(3, 1), upsert(4, 1, start="latest")) == []
    notes = [change.notes for change in SimulatedPipeline().plan(http(), go(2, 1), upsert(3, 2)).nodes]
    assert "`topic.ordering: total`" in notes[0][0]
    assert notes[1:] == [["its messages keep to one partition, in order"], []]


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ([KEYLESS, go(2, 1), upsert(3, 2)], ["total", "total"]),
        ([http(), upsert(3, 1)], ["total"]),
        ([http(), faust(2, 1), upsert(3, 2)], ["none", "total"]),
        ([KEYLESS, append(3, 1)], ["none"]),
    ],
)
def test_a_version_stored_without_orderings_gets_them_and_keeps_them(nodes, expected):
    pipeline = SimulatedPipeline(*nodes).fill("n1-out")
    stored = msgspec.to_builtins(pipeline.facts.published)
    del stored["ordered"]
    for topic in stored["topics"].values():
        del topic["ordering"], topic["key_fields"]
    pipeline.facts = replace(pipeline.facts, published=with_orderings(msgspec.convert(stored, CompiledPipeline)))
    assert orderings(pipeline.facts.published) == expected
    assert {change.action for change in pipeline.plan(*nodes).nodes} == {"stay"}
