"""The benchmarks' checks can fail. Nothing here depends on speed."""

import pytest

from bench import testbed as testbeds
from bench.clock import Failed, Timing
from bench.jobs.go_relay import GoRelay
from bench.jobs.postgres_append import PostgresAppend
from bench.report import MEMORY_LIMIT, Summary
from bench.run import Run, run_once
from bench.usage import Usage
from duto_controlplane.cli.client import Client
from duto_runtime.kafka.clients import deliver
from tests.support.duto import query


@pytest.fixture
def testbed(duto, postgres_server, programs, tmp_path):
    return testbeds.Testbed(Client(duto.url, duto.token), postgres_server, programs, tmp_path, duto.process.pid)


def test_a_changed_or_lost_row_fails_the_run(testbed):
    class Damaged(PostgresAppend):
        def check(self):
            super().check()
            query(self.table.dsn, "UPDATE pedidos SET preco = preco + 0.01 WHERE pedido_id = 7")
            with pytest.raises(Failed, match="not the ones that were sent"):
                super().check()
            query(self.table.dsn, "DELETE FROM pedidos WHERE pedido_id = 7")
            super().check()

    with pytest.raises(Failed, match="holds 199 records, and 200 were sent"):
        run_once(Damaged(testbed, 200), baseline_first=True)


def test_an_extra_message_fails_the_run(testbed):
    class Damaged(GoRelay):
        def check(self):
            super().check()
            deliver(testbed.kafka.producer(), self.topic.name, [(b"7", b"{}")])
            super().check()

    with pytest.raises(Failed, match="holds 201 records, and 200 were sent"):
        run_once(Damaged(testbed, 200), baseline_first=True)


@pytest.mark.parametrize(
    ("seconds", "node", "child", "other", "met"),
    [
        (4.9, MEMORY_LIMIT, 1, 1, True),
        (5.1, 1, 1, 1, False),
        (4.9, MEMORY_LIMIT + 1, 1, 1, False),
        (4.9, 1, MEMORY_LIMIT + 1, 1, False),
        (4.9, 1, 1, MEMORY_LIMIT + 1, False),
    ],
)
def test_a_slow_or_large_node_misses_its_target(seconds, node, child, other, met):
    class Fifth(PostgresAppend):
        target = 0.2

    run = Run(Timing(seconds, Usage(1, node), Usage(1, child)), Timing(1), {"input.http": other})
    summary = Summary(Fifth, 1000, [run])
    assert summary.met is met
    assert ("MISSED" not in str(summary)) is met
