"""Tests causes, corrections, and the redrive checks that need no server."""

import json

import pytest
from msgspec.structs import replace
from pydantic import ValidationError

from duto_controlplane.dead_letters.checks import RedriveChecks
from duto_controlplane.dead_letters.correction import Correction, etag
from duto_controlplane.errors import PreconditionFailed, TooLarge
from duto_controlplane.kafka.dead_letter_causes import error_cause
from duto_controlplane.pipeline.parsing import with_secret_placeholders
from duto_runtime import Message
from duto_runtime.kafka.dead_letters import DeadLetter, Skip
from tests.support.planning import TYPES, SimulatedPipeline, append, go, http, node, sender, upsert


@pytest.mark.parametrize(
    ("one", "same", "other"),
    [
        (
            'column "total": invalid input syntax for type numeric: "R$ 10"',
            'column "total": invalid input syntax for type numeric: "a \\"b\\""',
            'column "frete": invalid input syntax for type numeric: "R$ 10"',
        ),
        (
            'violates check constraint "positive". Failing row contains (1, ana, -3)',
            'violates check constraint "positive". Failing row contains (22, (bia), cut sho',
            'violates check constraint "short". Failing row contains (1, ana, -3)',
        ),
        ("Key (uf)=(SP) already exists", "Key (uf)=(RJ) already exists", "Key (cep)=(SP) already exists"),
        ("KeyError at line 4: 'total'", "KeyError at line 4: 'total'\nmore", "KeyError at line 4: 'frete'"),
        ("ValueError at line 4: bad 'x'", "ValueError at line 4: bad 'y z'", "ValueError at line 9: bad 'x'"),
        ('http://h answered 422: {"n": 1}', 'http://h answered 422: {"n": -2.5}', 'http://h answered 400: {"n": 1}'),
        ("PED-1 of a@b.com isn't due 2031-05-06T07:08:09Z", "PED-22 of c.d@e.br isn't due 2031-12-01", "PED-1 is due"),
        ("no 3f2b8c1e-aaaa-4bbb-8ccc-0123456789ab", "no a0000000-1111-4222-8333-ffffffffffff", "no deadbeef"),
    ],
)
def test_errors_that_differ_only_in_their_data_have_one_cause(one, same, other):
    assert error_cause(one) == error_cause(same)
    assert error_cause(one).id != error_cause(other).id


def message(key, value, offset=0, topic="p-n1-out", partition=0, time=None, **headers):
    key, value = (json.dumps(part).encode() if isinstance(part, dict) else part for part in (key, value))
    named = [(f"duto-{name}", text.encode()) for name, text in headers.items()]
    return Message(key, value, named, "", topic, partition, offset, 1000 + offset if time is None else time)


def dead_letter(message, generation=1):
    return DeadLetter.of(message, f"id-{message.topic}", generation, "refused")


def test_a_correction_changes_only_what_it_names():
    before = replace(dead_letter(message(b"k", b"old", op="insert", table="t")), skip=Skip("superseded", "later"))
    edit = Correction(value_base64="/w==", headers={"duto-op": None, "x": "é"})
    after = edit.apply(before, "ana")
    assert (after.key, after.value, after.headers) == (b"k", b"\xff", [("duto-table", b"t"), ("x", "é".encode())])
    assert (after.corrected, after.skip, after.record()[0]) == (True, None, before.record()[0])
    assert [Correction(value=value).apply(before, "ana").value for value in (None, "")] == [None, b""]
    with pytest.raises(TooLarge):
        Correction(key="k" * 200_000).apply(replace(before, value=b"v" * 2**20), "ana")


@pytest.mark.parametrize(
    "body",
    [{}, {"value": {"a": 1}}, {"value": "a", "value_base64": "YQ=="}, {"key_base64": "é"}, {"key": "\ud800"}, {"x": 1}],
)
def test_a_malformed_correction_is_refused(body):
    with pytest.raises(ValidationError):
        Correction.model_validate(body)


def test_a_correction_does_not_replace_one_that_its_author_has_not_seen():
    seen = dead_letter(message(b"k", b"old"))
    anas = Correction(value="ana's").apply(seen, "ana")
    for expected in ([etag(seen)], None):
        with pytest.raises(PreconditionFailed, match="corrected by ana"):
            Correction(value="bia's").require_unchanged(anas, expected, "bia")
    with pytest.raises(PreconditionFailed):
        Correction(key="k2").require_unchanged(anas, [etag(seen)], "ana")
    for edit, expected, actor in [
        (Correction(value="bia's"), [etag(anas)], "bia"),
        (Correction(value="bia's"), ["*"], "bia"),
        (Correction(key="k2"), None, "bia"),
        (Correction(value="again"), None, "ana"),
    ]:
        edit.require_unchanged(anas, expected, actor)


def checks(*versions, at=2, trimmed_early=None):
    """`versions` are newest first, each a compiled pipeline and its time, or one `SimulatedPipeline`."""
    versions = [(each.facts.published, 0) if isinstance(each, SimulatedPipeline) else each for each in versions]
    nodes = versions[0][0].nodes
    traits = {
        id: TYPES[n.type].config.model_validate(with_secret_placeholders(n.config)).traits() for id, n in nodes.items()
    }
    return RedriveChecks(at, versions, traits, trimmed_early or {})


DEAD = dead_letter(message(b"7", {"id": 7}, 5))
HOUR = 3_600_000


def test_only_state_upstream_of_an_upsert_makes_a_dead_letter_uncertain_before_it_is_sent():
    counting = node(2, "transform.faust", [1], {"source": "pass"})
    assert "keeps state" in checks(SimulatedPipeline(http(), counting, upsert(3, 2))).check_uncertain(DEAD).reason
    assert (
        checks(SimulatedPipeline(http(), counting, append(3, 2), sender(4, 2), upsert(5, 1))).check_uncertain(DEAD)
        is None
    )
    assert checks(SimulatedPipeline(http(), go(2, 1), go(3, 2), upsert(4, 3))).check_uncertain(DEAD) is None


def test_a_source_that_the_upsert_dropped_after_the_rejection_may_have_brought_a_newer_row():
    life = SimulatedPipeline()
    both = life.publish(http(), http(5), go(2, 1), upsert(3, 2, 5))
    one = life.publish(http(), go(2, 1), upsert(3, 2))
    found = checks((one, 2000), (both, 0))
    assert found.check_uncertain(DEAD).verdict == "uncertain"
    assert found.check_uncertain(replace(DEAD, timestamp=10**5)) is None


def test_a_longer_retention_does_not_hide_what_the_shorter_one_trimmed():
    life = SimulatedPipeline()
    short = life.publish(http(topic={"retention": "1h"}), upsert(2, 1))
    long = life.publish(http(topic={"retention": "30d"}), upsert(2, 1))
    assert checks((long, 2 * HOUR), (short, 0)).origin(DEAD).kept_until == 0
    assert checks((long, HOUR), (short, 0)).origin(DEAD).kept_until == DEAD.timestamp + 30 * 24 * HOUR


def test_the_retention_is_not_trusted_for_messages_that_may_have_been_trimmed_early():
    life = SimulatedPipeline(http(), upsert(2, 1))
    found = [checks(life, trimmed_early={"p-n1-out": DEAD.timestamp + later}).origin(DEAD) for later in (1, -1)]
    assert [origin.kept_until for origin in found] == [0, DEAD.timestamp + 7 * 24 * HOUR]


def test_a_dead_letter_stays_superseded_after_the_evidence_is_trimmed():
    marked = replace(DEAD, skip=Skip("superseded", "its row came again"))
    assert checks(SimulatedPipeline(http(), upsert(2, 1))).check_superseded(marked) == marked.skip


def test_a_replay_supersedes_the_dead_letters_that_it_reads_again_unless_they_are_corrected():
    life = SimulatedPipeline(http(), append(2, 1)).fill("n1-out", 10)
    life.publish(http(), append(2, 1, group_suffix="v2"))
    superseded = checks(life).check_superseded
    assert "replay" in superseded(DEAD).reason
    assert [superseded(replace(DEAD, **it)) for it in ({"generation": 2}, {"offset": 10}, {"withholds": True})] == [
        None
    ] * 3


def test_unread_redriven_messages_are_deleted_only_with_consent():
    life = SimulatedPipeline(http(), upsert(2, 1), upsert(3, 1))
    assert life.losses(http(), upsert(2, 1), upsert(3, 1), redriven={2: 4}) == []
    assert life.losses(http(), upsert(3, 1), redriven={2: 4, 3: 1}) == [("unread_redrives", 2)]
    assert life.losses(http(), upsert(2, 1, group_suffix="v2"), redriven={2: 4, 3: 0}) == [("unread_redrives", 2)]
