"""Tests which Outputs can be verified, where a repair may delete, and which results are kept."""

from contextlib import closing
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from duto_controlplane.store.database import Store, sqlite_url
from duto_controlplane.store.pipelines import Pipelines
from duto_controlplane.store.verifications import MAX_VERIFICATIONS, LastVerification, Verification, Verifications
from duto_controlplane.verifications.writers import topics_without_deletes
from duto_runtime.verification.protocol import TableReport
from tests.support.planning import SimulatedPipeline, append, go, http, node, sender

NIGHTLY = {"schedule": "0 3 * * *"}


def cdc(*tables):
    return node(1, "input.postgres_cdc", (), {"dsn": {"secret": "warehouse"}, "tables": list(tables or ["a"])})


@pytest.mark.parametrize(
    ("nodes", "path", "words"),
    [
        ([cdc(), go(2, 1), append(3, 2, verify=NIGHTLY)], "verify", "reads the Transform n2"),
        ([cdc(), http(5), append(3, 1, 5, verify=NIGHTLY)], "verify", "input.http has no tables"),
        ([cdc(), sender(3, 1, verify=NIGHTLY)], "verify", "output.sender cannot be compared"),
        ([cdc(), append(3, 1, config={"mode": "append"}, verify=NIGHTLY)], "verify", "mode: append"),
        ([cdc(), append(3, 1, config={"table": "t_{value.uf}"}, verify=NIGHTLY)], "verify", "{value.uf}"),
        ([cdc() | {"verify": NIGHTLY}, append(3, 1)], "verify", "not an Output"),
        ([cdc(), append(3, 1, verify={"schedule": "nightly"})], "verify.schedule", "cron expression"),
        ([cdc(), append(3, 1, verify={"rows_per_second": 0})], "verify.rows_per_second", "1"),
    ],
)
def test_only_a_direct_mirror_takes_the_setting(nodes, path, words):
    [problem] = SimulatedPipeline().problems(*nodes)
    assert problem.path == path
    assert words in str(problem)


def test_a_schedule_restarts_nothing():
    plan = SimulatedPipeline(cdc(), append(3, 1)).plan(cdc(), append(3, 1, verify=NIGHTLY))
    assert {each.action for each in plan.nodes} == {"stay"}


@pytest.mark.parametrize(
    ("template", "other_table", "is_shared"),
    [
        ("todos", "vendas.b", True),
        ("{table}", "vendas.A", True),
        ("{table}", "public.b", False),
        ("{schema}.{table}", "vendas.a", False),
    ],
)
def test_another_pipeline_keeps_deletes_only_from_the_tables_that_it_loads(template, other_table, is_shared):
    output = append(3, 1, config={"table": template})
    own, other = (SimulatedPipeline().publish(cdc(table), output) for table in ("public.a", other_table))
    [topic] = other.topics.values()
    other = replace(other, topics={"other": topic}, nodes=other.nodes | {3: replace(other.nodes[3], sources=["other"])})
    report = TableReport(node=3, input=1, table="public.a", topic="p-n1-public-a", extra=1)
    kept = topics_without_deletes("p", {"p": own, "q": other}, {3: [("q", other.nodes[3])]}, [report], [3])
    assert kept == ({report.topic: "n3 of q writes to the same table as n3"} if is_shared else {})


def test_deletes_wait_until_every_mirror_of_the_topic_was_compared():
    own = SimulatedPipeline().publish(cdc(), append(3, 1), append(4, 1), sender(6, 1))
    report = TableReport(node=3, input=1, table="public.a", topic="p-n1-public-a", extra=1)
    assert "n4 reads the same topic" in topics_without_deletes("p", {"p": own}, {}, [report], [3, 4])[report.topic]
    assert topics_without_deletes("p", {"p": own}, {}, [report, replace(report, node=4, extra=0)], [3, 4]) == {}


def test_old_results_go_except_an_outputs_last_and_all_go_with_their_pipeline(tmp_path):
    with closing(Store(sqlite_url(tmp_path / "duto.db"))) as store:
        pipelines, results, now = Pipelines(store), Verifications(store), datetime.now(UTC)
        pipelines.save_draft("p", {}, [], None, "ana")
        pipeline = pipelines.get("p")

        def add(node):
            id = results.next_id(pipeline.id)
            last = LastVerification(id=id, time=now, ok=True, complete=True, rows=0, missing=0, extra=0, different=0)
            results.add(pipeline.id, Verification(id=id, repair=False, started_by=None, started_at=now), {node: last})

        for output in [2, *[3] * (MAX_VERIFICATIONS + 1)]:
            add(output)
        assert [each.id for each in results.newest(pipeline.id, 5, 10)] == [4, 3, 1]
        assert {node: last.id for node, last in results.latest([pipeline.id])[pipeline.id].items()} == {2: 1, 3: 52}
        pipelines.delete(pipeline, [], "ana")
        add(2)
        assert results.newest(pipeline.id, None, 10) == []
