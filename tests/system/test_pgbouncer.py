"""Tests the PostgreSQL nodes through a real PgBouncer in transaction mode."""

import os
import signal

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from duto_runtime.sdk.errors import Unavailable
from duto_runtime.sdk.message import Partition
from tests.support.duto import http_input, postgres, query, row_count
from tests.support.pgbouncer import running_pgbouncer
from tests.support.postgres_output import batch, deliver, destination, failure  # noqa: F401
from tests.support.traffic import TABLE, Traffic
from tests.support.waiting import wait_for

A0 = Partition("a", 0)


@pytest.fixture
def pooled(database):
    with running_pgbouncer(database) as dsn:
        yield dsn


def test_rows_arrive_exactly_once_through_a_kill_a_schema_change_and_a_reload(duto, pipeline, database, pooled):
    query(database, TABLE)
    secret = duto.secret(pooled)
    upserts = postgres(3, ["n1"], secret, "latest", mode="upsert", key=["id"], on_reload="swap")
    pipeline.publish(http_input(), postgres(2, ["n1"], secret), upserts)
    with Traffic(pipeline.wait_running()[1]["endpoint"]) as traffic:
        wait_for(lambda: row_count(database) and row_count(database, "latest"), what="the first rows")
        # The lock holds both nodes inside a transaction, after their rows and before their commit.
        with psycopg.connect(database) as blocker:
            blocker.execute("SELECT FROM _duto_offsets FOR UPDATE")
            waiting = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
            wait_for(lambda: len(query(database, waiting)) == 2, what="both nodes to wait for the lock")
            for node in (2, 3):
                os.kill(pipeline.pids()[node][0], signal.SIGKILL)
        traffic.wait_for_more()
    pipeline.wait_caught_up()
    traffic.check(database)

    pipeline.send({"id": 2**70, "n": -1, "uf": "SP"})  # This widens a column of `latest`, and adds one.
    newest = "SELECT id::numeric, max(n), NULL FROM orders GROUP BY id"
    expected = [*sorted(query(database, newest)), (2**70, -1, "SP")]

    def is_right():
        return query(database, "SELECT * FROM latest ORDER BY id") == expected

    wait_for(is_right, what="the new column")
    query(database, "UPDATE latest SET n = 0")
    assert duto.cli("replay", pipeline.name, "3", "--allow-data-loss").returncode == 0
    wait_for(is_right, what="the reloaded table")
    assert pipeline.dead_letters(3) == []


@pytest.mark.parametrize("settings", [[], ["ignore_startup_parameters = options, replication"]])
def test_the_check_of_the_cdc_input_asks_for_a_direct_connection(duto, pipeline, database, settings):
    query(database, "CREATE TABLE pedidos (id int PRIMARY KEY)")
    with running_pgbouncer(database, *settings) as pooled:
        config = {"dsn": {"secret": duto.secret(pooled)}, "tables": ["pedidos"]}
        pipeline.save({"id": 1, "type": "input.postgres_cdc", "config": config})
        result = duto.cli("check", pipeline.name)
    assert result.returncode == 1
    assert "must reach PostgreSQL itself, since a pooler such as PgBouncer" in " ".join(result.stdout.split())


def test_a_frozen_copy_loses_its_pooled_session_to_its_successor(db, pooled):
    frozen = db.open(dsn=pooled)
    frozen.write(batch({"by": "frozen"}))
    deliver(db.open(dsn=pooled, epoch=2), {"by": "new"}, offsets={A0: 1})
    assert isinstance(failure(frozen, lambda: frozen.commit({A0: 7})), Unavailable)
    assert db.sql("SELECT t.by, next_offset FROM t, _duto_offsets") == [("new", 1)]


def test_a_server_that_is_down_behind_the_pooler_is_unavailable(db, postgres_server):
    with running_pgbouncer(db.dsn, "query_wait_timeout = 1", "client_login_timeout = 1") as pooled:
        node = db.open(dsn=pooled)
        postgres_server.stop()
        assert isinstance(failure(node, lambda: deliver(node, {"n": 1})), Unavailable)
        # A sign-in needs the server for a database that is new to the pooler, and for a role that it must look up.
        for change in ({}, {"dbname": "postgres"}, {"user": "other"}):
            node = db.node(dsn=make_conninfo(pooled, **change))
            assert isinstance(failure(node, node.open), Unavailable), change
