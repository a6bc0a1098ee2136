"""Tests how much of a redriven message an upsert takes, and what a node reads in place of its dead letters."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from duto_runtime import Batch, Message, Result, Traits
from duto_runtime.kafka.dead_letters import DeadLetter
from duto_runtime.redrive.conflicts import ConflictChecker
from duto_runtime.redrive.dead_letter_index import DeadLetterIndex
from duto_runtime.redrive.origin_header import add_origin_headers, extract_origin
from duto_runtime.sdk.message import Partition, Redrive
from duto_runtime.sdk.origin import Origin
from duto_runtime.sdk.spec import Target

TABLE = Traits(upsert=True, partial_updates=True, row_key=("id",))
NEW = {"id": 7, "total": 500, "status": "new"}


def message(key, value, offset=0, topic="in", partition=0, time=None, **headers):
    key, value = (json.dumps(part).encode() if isinstance(part, dict) else part for part in (key, value))
    named = [(f"duto-{name}", text.encode()) for name, text in headers.items()]
    return Message(key, value, named, "", topic, partition, offset, 1000 + offset if time is None else time)


def dead_letter(message, generation=1):
    """Makes a dead letter. In these tests a topic's id is its name."""
    return DeadLetter.of(message, message.topic, generation, "refused")


def redriven(message, **origin):
    stored = dead_letter(message)
    return replace(stored, origin=replace(stored.first_origin(), **origin)).redriven(("redrive", 0, 0))


def made(value, *, key=b"7", at=50, offset=5, time=1005, slot=(8, 10), **origin):
    """Returns a Transform's result of a redriven dead letter, as it is read at this offset."""
    origin = Origin(
        "upstream",
        0,
        offset,
        time,
        {"in": {0: slot}} if slot else {},
        **{"kept_until": None, "noted_at": 1010} | origin,
    )
    return replace(message(key, value, at), redrive=Redrive(("in", 0, at), "in", 0, False, origin))


def outcome(again, *taken, traits=TABLE, firsts=()):
    """Returns what is written, if anything, and the verdict on the dead letter, if one stays."""
    checker = ConflictChecker(traits)
    checker.watch(arrival := checker.arrival(again, again.topic))
    for each in taken:
        checker.observe(each, each.topic)
    decision = checker.decide(arrival, {Partition("in", number): first for number, first in dict(firsts).items()})
    written = [json.loads(decision.value(again.value) or "null")] if decision.writes else []
    return [*written, *([decision.skip.verdict] if decision.skip else [])]


OWN = redriven(message(b"7", NEW, 5))
TOTAL = {"id": 7, "total": 500}


@pytest.mark.parametrize(
    ("taken", "expected"),
    [
        (message(b"7", {"id": 7, "status": "paid"}, 6), [TOTAL]),
        (message(b"7", {"ID": 7, "Status": None}, 6), [TOTAL]),
        (message(b"7", {"id": 7, "status": "older"}, 4), [NEW]),
        (message(b"7", {"id": 7, "status": "after a cut"}, 4, time=9000), [TOTAL, "uncertain"]),
        (message(b"7", {"id": 7, "note": "x"}, 6), [NEW]),
        (message(b"other", NEW | {"id": 7.0}, 6), ["superseded"]),
        (message(b"7", None, 6), ["superseded"]),
        (message({"id": 7}, None, 6), ["superseded"]),
        (message(None, NEW | {"id": "7"}, 0, partition=1, time=2000), ["superseded"]),
        (message(None, NEW, 9, partition=1, time=1), [NEW]),
        (message(None, NEW, 0, partition=1, time=OWN.timestamp), ["uncertain"]),
        (message(b"007", {"id": "007", "status": "paid"}, 6), [TOTAL, "uncertain"]),
        (message(b"007", None, 6), ["uncertain"]),
        (message(b"7", NEW | {"id": 70}, 6), [NEW]),
        (message(b"7", b"{no json", 6), [NEW]),
    ],
)
def test_a_dead_letter_loses_the_fields_that_a_later_message_of_its_row_sets(taken, expected):
    assert outcome(OWN, taken) == expected


EVENT = {"id": 7, "meta": {"v": 10}, "status": "new", "itens": [{"sku": "a"}, {"sku": "b"}]}


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        ([{"meta": {"v": "9"}, "status": "older", "itens": []}], [EVENT]),
        ([{"meta": {"v": 11}, "status": "paid"}, {"meta": {"v": 9}, "status": "older"}], ["superseded"]),
        ([{"meta": {"v": "10.0"}, "itens": [{"sku": "a"}]}], [{"id": 7, "meta": {"v": 10}, "status": "new"}]),
        ([{"meta": {"v": 10}, "status": "paid", "itens": None}], ["superseded"]),
        ([None, {"meta": {"v": 9}, "status": "older"}], ["superseded"]),
    ],
)
def test_with_a_version_only_an_equal_one_is_decided_by_arrival_and_an_array_stays_whole(later, expected):
    traits = Traits(upsert=True, partial_updates=True, row_key=("id",), row_version="meta.v")
    taken = [message(b"7", fields and {"id": 7} | fields, offset) for offset, fields in enumerate(later, 6)]
    assert outcome(redriven(message(b"7", EVENT, 5)), *taken, traits=traits) == expected


def test_a_later_null_array_does_not_replace_the_items_of_a_redriven_message():
    traits = Traits(upsert=True, partial_updates=True, row_key=("id",), child_arrays=("itens",))
    again = redriven(message(b"7", {"id": 7, "status": "pago", "Itens": [1]}, 5))
    later = message(b"7", {"id": 7, "status": None, "Itens": None}, 6)
    assert outcome(again, later, traits=traits) == [{"id": 7, "Itens": [1]}]


def test_the_fields_that_stay_keep_every_digit():
    checker, again = ConflictChecker(TABLE), redriven(message(b"7", b'{"id":7,"a":1.10000000000000000001,"b":1}'))
    checker.watch(arrival := checker.arrival(again, "in"))
    checker.observe(message(b"7", {"id": 7, "b": 2}, 1), "in")
    assert checker.decide(arrival, {}).value(again.value) == b'{"id":7,"a":1.10000000000000000001}'


def test_a_delete_is_written_only_if_its_row_was_not_updated_since():
    delete = redriven(message(b"7", None, 5))
    assert outcome(delete, message(b"7", NEW, 4)) == [None]
    assert outcome(delete, message(b"7", TOTAL, 6)) == ["superseded"]


def test_a_time_that_is_spelled_otherwise_may_be_the_same_row():
    again = redriven(message(None, value := {"id": "2031-05-06T10:00:00Z", "n": 1}, 5))
    assert outcome(again, message(None, {"id": "2031-05-06 07:00-03:00", "n": 2}, 6)) == ["uncertain"]
    assert outcome(again, message(None, {"id": "2031-05-06 07:00Z", "n": 2}, 6)) == [value]


def test_change_events_are_told_apart_by_the_table_that_they_land_in():
    mirror = Traits(mirrors=True, partial_updates=True, row_scope=("table",))
    again = redriven(message({"a": 1, "b": 2}, value := {"a": 1, "c": 3}, 5, op="insert", table="x"))
    same, elsewhere = (message(b'{ "b":2, "a":1 }', None, 6, op="delete", table=table) for table in "Xy")
    assert [outcome(again, later, traits=mirror) for later in (same, elsewhere)] == [["superseded"], [value]]
    assert ConflictChecker(mirror).arrival(message({"a": 1}, {"a": 1}), "in") is None


def test_a_document_is_replaced_whole_and_is_known_by_its_index_and_id():
    value = {"a": {"b": 1}, "uf": "SP", "only": "here"}
    again, later = redriven(message(b"1", value, 5)), message(b"2", {"a": {"b": 1}, "uf": "RJ"}, 6)
    assert outcome(again, later, traits=Traits(upsert=True, row_key=("a.b",))) == ["superseded"]
    assert outcome(again, later, traits=Traits(upsert=True, row_key=("a.b",), row_scope=("value.uf",))) == [value]
    assert outcome(again, later, traits=Traits(upsert=True)) == [value]


def test_what_may_have_been_trimmed_or_compacted_is_uncertain_until_that_is_accepted():
    expired, paid = redriven(message(b"7", NEW, 5), kept_until=1), message(b"7", {"id": 7, "status": "paid"}, 9)
    assert outcome(OWN, firsts={0: 6, 1: 3}) == [NEW]
    assert outcome(OWN, firsts={0: 7}) == outcome(expired, firsts={1: 3}) == outcome(expired, paid) == ["uncertain"]
    assert outcome(redriven(message(b"7", NEW, 5), forced=True), paid, firsts={0: 7}) == [TOTAL]
    assert [outcome(made(NEW), firsts={0: first}) for first in (10, 11)] == [[NEW], ["uncertain"]]


def test_a_transforms_result_takes_the_place_that_was_noted_when_its_source_was_rejected():
    def paid(offset, key=b"7", **place):
        return message(key, {"id": 7, "status": "paid"}, offset, **place)

    assert [outcome(made(NEW), paid(offset)) for offset in (4, 9, 10)] == [[NEW], [NEW], [TOTAL]]
    assert outcome(made(NEW, ordered="all"), paid(9, time=9000)) == [TOTAL, "uncertain"]
    # It was written after the dead letter had arrived and before that was read, so its source may be newer.
    assert outcome(made(NEW), paid(7)) == outcome(made(NEW, ordered="key"), paid(7, b"8")) == [TOTAL, "uncertain"]
    assert outcome(made(NEW, ordered="key"), paid(7)) == outcome(made(NEW, ordered="all"), paid(7, b"8")) == [NEW]
    assert (
        outcome(made(NEW), paid(20, topic="aside")) == outcome(made(NEW, slot=None), paid(20)) == [TOTAL, "uncertain"]
    )


def test_a_result_of_an_older_dead_letter_is_no_newer_for_having_come_later():
    older, newer = (made({"id": 7, "status": "x"}, at=40, offset=n, time=1000 + n, slot=(n, n)) for n in (3, 7))
    assert [outcome(made(NEW), other) for other in (older, newer)] == [[NEW], [TOTAL]]
    assert [outcome(OWN, other) for other in (older, newer)] == [[NEW], [TOTAL]]


CHANGES = st.none() | st.sets(st.sampled_from("abc"), min_size=1)


@given(st.lists(st.tuples(st.integers(0, 1), CHANGES, st.booleans()), max_size=10), st.randoms())
def test_redriving_in_any_order_gives_each_field_the_value_that_no_rejection_would_have(history, random):
    def apply(table, id, value):
        table[id] = None if value is None else (table.get(id) or {}) | value

    ideal, table, taken, dead = {}, {}, [], []
    for n, (id, fields, is_rejected) in enumerate(history):
        value = fields and {"id": id} | dict.fromkeys(fields, n)
        apply(ideal, id, value)
        (dead if is_rejected else taken).append(message(b"%d" % id, value, n))
        if not is_rejected:
            apply(table, id, value)
    random.shuffle(dead)
    undeleted = set()
    for again in map(redriven, dead):
        (result,) = outcome(again, *taken)
        if result != "superseded":
            apply(table, int(again.key), result)
        elif again.value is None:
            undeleted.add(int(again.key))
        taken.append(again)
    for id, row in ideal.items():
        # A row that has come again since a delete is not emptied, so it may keep fields from before.
        assert row.items() <= table[id].items() if row and id in undeleted else table.get(id) == row


def test_the_origin_goes_in_a_header_that_counts_only_in_the_topic_that_it_was_written_to():
    origin = Origin("in", 0, 5, 1005, {"out": {0: (1, 2)}, "other": {0: (3, 4)}}, "key")
    again = replace(dead_letter(message(b"7", NEW, 5)), origin=origin).redriven(("redrive", 0, 0))
    batch = Batch.of([again, again]).part([0, 1], {0: again})
    results = [Result(0, b"7", b"{}", [("a", b"1")]), Result(0, b"8", b"{}"), Result(1, b"7", b"{}")]
    add_origin_headers(results, batch, {"": Target("out", "out")})
    kept, rekeyed, ordinary = (Message(each.key, each.value, each.headers) for each in results)
    assert extract_origin(kept, "out").headers == [("a", b"1")]
    assert extract_origin(kept, "out").redrive.origin == replace(origin, slots={"out": {0: (1, 2)}})
    assert (extract_origin(rekeyed, "out").redrive.origin.ordered, ordinary.headers) == (None, None)
    assert extract_origin(kept, "elsewhere") is kept


def test_a_message_that_was_rejected_is_taken_again_only_in_a_replay():
    original = message(b"7", b"bad", 5)
    refused = dead_letter(original)
    corrected = replace(refused, value=b"good", corrected=True, withholds=True)

    def taken(stored, read=original):
        values = []
        for generation in (1, 2):
            (index := DeadLetterIndex(generation)).add(stored)
            values.append((resolved := index.resolve(read, "in")) and resolved.value)
        return values

    assert taken(refused) == taken(refused.sent()) == taken(corrected.discarded(1)) == [None, b"bad"]
    assert (taken(corrected), taken(corrected.sent())) == ([None, None], [None, b"good"])
    assert taken(corrected.sent(), replace(original, timestamp=9, value=b"after a cut")) == [b"after a cut"] * 2
    assert b"good" not in corrected.discarded(1).record()[1]


def test_a_redrive_that_was_rejected_is_not_tried_again_after_a_restore():
    first = dead_letter(message(b"7", b"bad", 5)).redriven(("redrive", 0, 0))
    second = replace(dead_letter(first), rejected_at=first.redrive.rejected_at + 1)
    (index := DeadLetterIndex(1)).add(second.sent())
    assert (index.was_rejected(first), index.was_rejected(second.redriven(("redrive", 0, 1)))) == (True, False)
