"""Tests that each mistake in a pipeline gives one problem, with its place and its fix."""

import re
from typing import Annotated, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, AwareDatetime, Field, TypeAdapter, ValidationError

from duto_controlplane.errors import Invalid
from duto_controlplane.pipeline.document import MAX_NODES, with_suffixes
from duto_controlplane.pipeline.names import is_pipeline_name
from duto_controlplane.pipeline.parsing import parse_pipeline
from duto_controlplane.pipeline.validate import validate
from duto_controlplane.pipeline.validation_errors import error_message
from duto_controlplane.planning.compile import compile_pipeline
from duto_controlplane.planning.plan import plan
from duto_i18n import Text, translate
from duto_runtime import Flaw
from duto_runtime.sdk.duration import seconds
from tests.support.languages import pseudo_language
from tests.support.odd import edited, paths
from tests.support.planning import TYPES, SimulatedPipeline, append, go, http, node, sender, tables, upsert

IN, OUT = http(), append(3, 1)


def places(problems):
    return [(problem.code, problem.node, problem.path) for problem in problems]


def sql(id, source, **config):
    return {"id": id, "type": "transform.sql", "from": [f"n{source}"], "config": {"query": "from messages"} | config}


@pytest.mark.parametrize(
    ("nodes", "code", "id", "path", "words"),
    [
        ([IN], "no_output", None, "nodes", "output.postgres"),
        ([IN, go(2), OUT], "reads_nothing", 2, "from", "from: [n1]"),
        ([IN, append(3)], "reads_nothing", 3, "from", "Output reads nothing"),
        ([IN, http(5) | {"from": ["n1"]}, OUT], "input_reads", 5, "from", "Remove `from`"),
        ([IN, append(3, 9, 9)], "missing_node", 3, "from", "no node n9"),
        ([IN, OUT, append(4, 3)], "reads_output", 4, "from", "n3 is an Output"),
        ([IN, append(3, "1-otu")], "missing_topic", 3, "from", "Did you mean n1-out?"),
        ([tables("a"), append(3, "1-out")], "missing_topic", 3, "from", "n1-a"),
        ([IN, OUT | {"from": [1]}], "bad_reference", 3, "from", "Write n1"),
        ([IN, OUT | {"from": {"n1": 1}}], "invalid_setting", 3, "from", "must be a list"),
        ([IN, go(2, 1, 2), OUT], "cycle", 2, "from", "n2 → n2"),
        ([IN, go(2, 1, 4), go(4, 2), OUT], "cycle", 2, "from", "n2 → n4 → n2"),
        ([IN, OUT, OUT], "duplicate_id", 3, "id", "its own id"),
        ([http("1"), OUT], "invalid_setting", None, "nodes.0.id", "no quotes"),
        ([IN, OUT, "n4"], "invalid_setting", None, "nodes.2", "id, type, from"),
        ([IN, OUT, {"id": 4}], "required", 4, "type", "Set `type`"),
        ([IN, node(3, "output.postgress", [1])], "unknown_type", 3, "type", "Did you mean output.postgres?"),
        ([IN, node(3, "output.heavy", [1])], "missing_extra", 3, "type", "pip install 'duto[heavy]'"),
        ([IN, append(3, 1, config={"table": " "})], "required", 3, "config.table", "schema.table"),
        ([IN, append(3, 1, config={"dsn": None})], "required", 3, "config.dsn", "connection URL"),
        ([IN, append(3, 1, config={"mdoe": 1})], "unknown_setting", 3, "config.mdoe", "Did you mean mode?"),
        ([IN, append(3, 1, lable="x")], "unknown_setting", 3, "lable", "Did you mean label?"),
        ([IN, append(3, 1, topic={})], "unknown_setting", 3, "topic", "an Output has no topic"),
        ([IN, append(3, 1, config={"mode": "merge"})], "invalid_setting", 3, "config.mode", "'append' or 'upsert'"),
        ([IN, append(3, 1, config={"table": {"table": None}})], "invalid_setting", 3, "config.table", "Quote"),
        ([IN, append(3, 1, config={"table": "{tabel}"})], "invalid_setting", 3, "config.table", "not a template field"),
        ([IN, go(2, 1, config={"source": {"file": "f"}}), OUT], "invalid_setting", 2, "config.source", "Only the CLI"),
        ([IN, append(3, 1, config={"dsn": {"secret": "x"}})], "missing_secret", 3, "config.dsn", "duto secret set x"),
        ([IN, go(2, 1, config={"env": {"A": {"secret": "x"}}}), OUT], "missing_secret", 2, "config.env.A", '"x"'),
        ([tables({"secret": "warehouse"}), OUT], "invalid_setting", 1, "config.tables.0", "cannot be a secret"),
        ([http(1, {"port": {"secret": "warehouse"}}), OUT], "invalid_setting", 1, "config.port", "only a text"),
        ([http(1, {"key": {"heder": "x", "header": "x"}}), OUT], "unknown_setting", 1, "config.key.heder", "header?"),
        ([http(1, {"key": ["id"]}), OUT], "invalid_setting", 1, "config.key", "JSON field"),
        ([http(1, {"auth": "bearer"}), OUT], "invalid_setting", 1, "config.auth", "auth"),
        ([http(1, {"host": "0.0.0.0"}), OUT], "invalid_setting", 1, "config.auth", "auth"),
        ([IN, append(3, 1, scale={"max": 2})], "single_copy", 3, "scale", "one copy"),
        ([tables("a", scale={"min": 2}), OUT], "single_copy", 1, "scale", "Remove `scale`"),
        ([http(scale={"min": 3, "max": 2}), OUT], "invalid_setting", 1, "scale", "max is less than min"),
        ([http(scale=2), OUT], "invalid_setting", 1, "scale", "`min` and `max`"),
        ([http(topic={"retention": 7}), OUT], "invalid_setting", 1, "topic.retention", "7d"),
        ([http(topic={"partitions": 0}), OUT], "invalid_setting", 1, "topic.partitions", "1"),
        ([IN, append(3, 1, group_suffix="V 2")], "invalid_setting", 3, "group_suffix", "lower-case letters"),
        ([http(1, {}, topic={"compact": True}), OUT], "needs_key", 1, "topic.compact", "config.key"),
        ([tables("a"), sql(2, 1), sql(4, 2, key="id"), OUT], "rekeys_changes", 4, "config.key", "n1 sends change"),
        ([IN, go(2, 1, config={"routes": ["out"]}), OUT], "duplicate_topic", 2, "config.routes", "Rename"),
        ([http(1, {"port": 81}), http(2, {"port": 81}), OUT], "port_taken", 2, "config.port", "used by n1"),
        (
            [tables(*"abcdefghijklmnopq", topic={"partitions": 256}), OUT],
            "too_many_partitions",
            None,
            "nodes",
            "4096",
        ),
    ],
)
def test_one_mistake_is_one_problem_with_its_place_and_its_fix(nodes, code, id, path, words):
    problems = SimulatedPipeline().problems(*nodes)
    assert places(problems) == [(code, id, path)]
    assert problems[0].hint
    assert words in str(problems[0])


@pytest.mark.parametrize(
    ("facts", "place", "words"),
    [
        ({"flaws": {2: [Flaw("source", "undefined: x", 7)]}}, ("compile_error", 2, "config.source"), "line 7: undef"),
        ({"foreign_topics": {"p-n2-out"}}, ("topic_taken", 2, "topic"), "p-n2-out"),
        ({"taken_ports": {81: "n1 of other"}}, ("port_taken", 1, "config.port"), "n1 of other"),
    ],
)
def test_problems_that_come_from_facts(facts, place, words):
    problems = SimulatedPipeline().problems(http(1, {"port": 81}), go(2, 1), OUT, **facts)
    assert places(problems) == [place]
    assert words in problems[0].message


def test_a_published_id_keeps_its_type():
    assert places(SimulatedPipeline(IN, OUT).problems(IN, sender(3, 1))) == [("type_changed", 3, "type")]


def test_every_problem_is_listed_at_once_in_order_of_node():
    broken = append(3, 9, config={"dsn": {"secret": "x"}, "table": "", "extra": 1}, on_error="skip")
    problems = SimulatedPipeline().problems(broken, go(2))
    assert [problem.node for problem in problems] == [None, 2, 3, 3, 3, 3, 3]
    codes = "no_input reads_nothing invalid_setting required unknown_setting missing_node missing_secret"
    assert {problem.code for problem in problems} == set(codes.split())


def test_a_problem_reads_as_place_cause_and_fix():
    [problem] = SimulatedPipeline().problems(IN, OUT, secrets=set())
    assert str(problem) == 'n3 config.dsn: secret "warehouse" does not exist. Create it with: duto secret set warehouse'


def test_a_problem_can_be_translated_with_its_validators_reason_and_its_settings_description():
    [problem] = problems = SimulatedPipeline().problems(http(scale={"min": 3, "max": 2}), OUT)
    language = pseudo_language()
    assert translate(str(problem), language) == f"n1 scale: ‹max is less than min›. ‹{problem.hint}›"
    assert translate(str(Invalid(problems)), language) == "‹fix 1 problem first›"


@pytest.mark.parametrize(
    ("annotation", "values"),
    [
        (Annotated[int, Field(ge=1, le=2**60)], [0, 2**61, "x", 1.5, None]),
        (Annotated[float, Field(gt=0, lt=0.5, allow_inf_nan=False)], [0, 1, "x", None, float("nan")]),
        (Annotated[str, Field(min_length=1, max_length=2, pattern="^a")], ["", "aaa", "b", 1]),
        (Annotated[list[int], Field(min_length=1, max_length=2)], [[], [1, 2, 3], 1]),
        (Annotated[str, AfterValidator(seconds)], ["soon"]),
        (Literal["a", "b", "c"], ["d"]),
        (Literal["a"], ["d"]),
        (bool, ["x", None]),
        (dict, [1]),
        (AwareDatetime, [None, "2026-03-01T10:00"]),
    ],
)
def test_a_common_pydantic_error_has_a_template_that_says_what_pydantic_says(annotation, values):
    for value in values:
        with pytest.raises(ValidationError) as raised:
            TypeAdapter(annotation).validate_python(value)
        [error] = raised.value.errors()
        expected = re.sub(r"^\w+ should", "must", error["msg"].removeprefix("Value error, "))
        assert error_message(error) == expected.replace("a valid string", "text")
        assert isinstance(error_message(error), Text)


@pytest.mark.parametrize("dsn", [{"secret": "postgres://u:hunter2@h"}, ["hunter2"], {"password": "hunter2"}])
def test_a_problem_never_repeats_a_credential(dsn):
    [problem] = SimulatedPipeline().problems(IN, append(3, 1, config={"dsn": dsn}))
    assert "hunter2" not in problem.model_dump_json()


@pytest.mark.parametrize(
    "nodes",
    [
        [IN, OUT | {"from": "n1", "label": None, "group_suffix": 2, "scale": {"min": 1, "max": 1}}],
        [IN, append(3, 1, config={"table": {"secret": "warehouse"}})],
        [tables("dbo-pedidos"), append(3, "1-dbo-pedidos")],
        [http(topic={"retention": "forever"}), OUT],
    ],
)
def test_valid_pipelines(nodes):
    assert SimulatedPipeline().problems(*nodes) == []


def test_names():
    assert all(map(is_pipeline_name, ["a", "vendas-2024", "n1", "a-n", "a-n1x", "a" * 50]))
    assert not any(map(is_pipeline_name, ["", "A", "a_b", "a-", "-a", "a-n1", "a-n12-b", "a\n", "é", "a" * 51, 1]))


@pytest.mark.parametrize(
    ("document", "place"),
    [
        ({"nodes": [IN, OUT]}, ("required", None, "name")),
        ({"name": "a-n1", "nodes": [IN, OUT]}, ("invalid_name", None, "name")),
        ({"name": "p", "node": 1, "nodes": [IN, OUT]}, ("unknown_setting", None, "node")),
        (
            {"name": "p", "nodes": [IN, *(sender(n + 2, 1) for n in range(MAX_NODES))]},
            ("invalid_setting", None, "nodes"),
        ),
    ],
)
def test_problems_of_the_whole_document(document, place):
    assert places(validate(parse_pipeline(document, TYPES), SimulatedPipeline().facts)) == [place]


FULL = {
    "name": "p",
    "nodes": [
        http(
            1,
            {"key": {"field": "id"}, "port": 81, "path": "/", "host": "::1", "auth": {"type": "bearer", "token": "t"}},
        ),
        go(2, 1, config={"routes": ["a"], "env": {"A": "b"}, "modules": [], "timeout": 1}, scale={"min": 1, "max": 2}),
        go(4, "2-a", topic={"suffix": "x", "partitions": 1, "retention": "1h", "compact": True}, start="latest"),
        upsert(3, 2, 4, label="x", position={"x": 0, "y": 0}, group_suffix="v1", on_error="halt"),
    ],
}
WORDS = st.sampled_from(["n1", "n2-a", "n3", "out", "secret", "id", "type", "file", "warehouse", "", "{", "input.http"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.integers(0, 5) | st.floats(-1e300, 1e300) | st.text() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=500)
@given(st.dictionaries(st.sampled_from(list(paths(FULL))), JSON, max_size=3))
def test_any_document_is_either_planned_or_explained(edits):
    document = edited(FULL, edits)
    facts = SimulatedPipeline().facts
    parsed = parse_pipeline(with_suffixes(document, {2: "v2"}), TYPES)
    problems = validate(parsed, facts)
    assert all(problem.message and problem.hint for problem in problems)
    assert edits or not problems
    if not problems:
        planned = plan(document, parsed, compile_pipeline(parsed, facts), facts)
        assert {change.action for change in planned.nodes} == {"start"}
