"""Checks how the tables that patterns select become topics, with no server."""

from duto_controlplane.builds import validate_offline
from duto_runtime import SourceTable, Survey
from tests.support.planning import SimulatedPipeline, append, http, node, upsert

READER = append(2, 1)


def tables(*names):
    return node(1, "input.postgres_cdc", config={"dsn": {"secret": "warehouse"}, "tables": list(names)})


def found(*names, pattern="vendas.*", warnings=()):
    """Returns the facts of a survey of n1."""
    matches = [SourceTable(name.replace(".", "-"), *name.split("."), pattern) for name in names]
    return {"surveys": {1: Survey(tables=matches, warnings=list(warnings))}}


def topic_changes(plan):
    return {topic.name: topic.action for topic in plan.topics}


def with_tables(*names, reader=READER):
    pipeline = SimulatedPipeline()
    pipeline.publish(tables("vendas.*"), reader, **found(*names))
    return pipeline


def test_a_found_table_compiles_exactly_like_a_named_one():
    named = SimulatedPipeline(tables("vendas.a", "vendas.b"), upsert(2, 1))
    matched = with_tables("vendas.a", "vendas.b", reader=upsert(2, 1))
    assert matched.facts.published.topics == named.facts.published.topics
    assert matched.nodes[2] == named.nodes[2]


def test_a_reader_that_starts_at_the_end_reads_a_new_table_from_its_beginning():
    reader = READER | {"start": "latest"}
    pipeline = with_tables("vendas.a", reader=reader).fill("n1-vendas-a")
    pipeline.publish(tables("vendas.*"), reader, **found("vendas.a", "vendas.b"))
    assert (pipeline.nodes[2].sources, pipeline.nodes[2].starts) == (["p-n1-vendas-a", "p-n1-vendas-b"], {})


def test_a_table_keeps_its_topic_for_as_long_as_its_pattern_stays():
    pipeline = with_tables("vendas.a", "vendas.b").fill("n1-vendas-b", lags={2: 5})
    assert topic_changes(pipeline.plan(tables("vendas.*", "rh.*"), READER, **found("vendas.a"))) == {}

    narrowed = pipeline.plan(tables("vendas.a*"), READER, **found("vendas.a", pattern="vendas.a*"))
    assert topic_changes(narrowed) == {"p-n1-vendas-b": "delete"}
    assert [(loss.code, loss.path) for loss in narrowed.data_loss] == [("unread_messages", "p-n1-vendas-b")]
    # Naming a table that was found changes nothing.
    assert topic_changes(pipeline.plan(tables("vendas.*", "vendas.a"), READER, **found("vendas.b"))) == {}


def test_no_topic_is_dropped_on_a_guess_while_the_source_does_not_answer():
    pipeline = SimulatedPipeline()
    pipeline.publish(tables("rh.x", "vendas.*"), READER, **found("vendas.a"))
    silent = {"survey_errors": {1: "connection refused"}}
    for _ in range(2):
        plan = pipeline.plan(tables("*.*"), READER, **silent)
        assert topic_changes(plan) == {}
        assert ["connection refused" in each.message for each in plan.warnings] == [True]
        pipeline.publish(tables("*.*"), READER, **silent)
    answered = pipeline.plan(tables("*.*"), READER, **found("rh.x", pattern="*.*"))
    assert topic_changes(answered) == {"p-n1-vendas-a": "delete"}


def test_only_a_reader_without_its_topic_refuses_a_publish_and_it_says_why():
    pipeline = SimulatedPipeline()
    for facts in ({"survey_errors": {1: "the cause"}}, found(warnings=["the cause"])):
        (problem,) = pipeline.problems(tables("vendas.*"), READER, **facts)
        assert (problem.code, problem.node) == ("no_table", 2)
        assert problem.message.endswith(": the cause")
        assert pipeline.problems(tables("vendas.*", "rh.x"), READER, **facts) == []

    one_table = READER | {"from": ["n1-vendas-b"]}
    assert [each.code for each in pipeline.problems(tables("vendas.*"), one_table, **found("vendas.a"))] == ["no_table"]
    assert with_tables("vendas.a", "vendas.b", reader=one_table).nodes[2].sources == ["p-n1-vendas-b"]


def test_the_plan_id_does_not_depend_on_what_a_survey_says():
    pipeline = with_tables("vendas.a")
    before = pipeline.plan(tables("vendas.*"), READER, **found("vendas.a"))
    after = pipeline.plan(tables("vendas.*"), READER, **found("vendas.a", "vendas.b", warnings=["much WAL"]))
    assert [(each.node, each.message) for each in after.warnings] == [(1, "much WAL")]
    assert before.plan_id == after.plan_id


def test_patterns_alone_are_valid_without_a_server():
    for reads in (["n1"], ["n1-vendas-itens"]):
        assert validate_offline({"name": "p", "nodes": [tables("vendas.*"), READER | {"from": reads}]}) == []


def test_the_plan_says_what_will_be_removed():
    pipeline = SimulatedPipeline(tables("a"), READER)

    def notes(*nodes, now=None):
        surveys = {1: Survey(resource=now)} if now else {}
        return pipeline.plan(*nodes, resources={1: "slot A"}, surveys=surveys).nodes[0].notes

    assert notes(tables("a", "b"), READER, now="slot A") == []
    assert "removes what it has made at the old one: slot A" in notes(tables("a"), READER, now="slot B")[0]
    assert notes(http(5), append(2, 5)) == ["Duto removes what it has made outside: slot A"]
