"""Tests what `input.postgres_cdc` needs of its source, what it does to it, and how it notices that changes are gone."""

# ruff: noqa: F811

import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from duto_deploy.postgres import ThrowawayPostgres
from duto_runtime import Unavailable
from tests.support.cdc import LogReader, error_message, summarize
from tests.support.postgres_source import (  # noqa: F401
    PLAIN,
    PostgresSource,
    put,
    reader,
    require_mirror,
    source,
    start_following,
)
from tests.support.waiting import wait_for


def run_fixes(source, message):
    """Runs the SQL that a message gives, as an administrator."""
    for statements in re.findall(r"(?:run|server): (.*;)", message):
        source.admin(statements)


def stop(source, reader):
    reader.restart()
    wait_for(
        lambda: not source.admin("SELECT 1 FROM pg_replication_slots WHERE active AND database = %s", source.database)
    )


def require_gap(source, reader, cause):
    """Checks that the node stops with this cause, again and again, and that `on_gap` then restores the mirror."""
    for _ in range(2):
        message = error_message(reader.drain)
        assert message.startswith("changes to public.t are missing")
        assert cause in message
    reader.restart(on_gap="snapshot")
    reader.drain()
    assert cause in reader.warnings.pop()
    put(source, 100, 100)
    assert summarize(reader.drain()) == [("insert", 100)]
    require_mirror(source, reader)
    source.sql("DELETE FROM t WHERE id = 100")
    reader.drain()
    reader.restart(on_gap="stop")


def test_check_gives_the_sql_for_every_missing_privilege_at_once(source, reader):
    app = f"{source.user}_app"
    source.admin(
        f"ALTER ROLE {source.user} NOREPLICATION; REVOKE CREATE ON DATABASE {source.database} FROM {source.user};"
        f'CREATE ROLE {app}; CREATE SCHEMA "A b"; CREATE TABLE "A b"."x;""y" ({PLAIN}); CREATE TABLE t ({PLAIN});'
        f"ALTER TABLE t OWNER TO {app}; INSERT INTO t VALUES (1); CREATE TABLE u ({PLAIN}); INSERT INTO u VALUES (2);"
        "ALTER TABLE u ENABLE ROW LEVEL SECURITY; ALTER TABLE u FORCE ROW LEVEL SECURITY; ALTER TABLE u SET UNLOGGED;"
        "ALTER TABLE t REPLICA IDENTITY NOTHING"
    )
    reader.restart(tables=["t", "u", '"A b"."x;""y"'])
    message = error_message(reader.check)
    assert (error_message(reader.read), source.slots()) == (message, [])
    assert "\n".join(reader.survey().warnings) == message
    run_fixes(source, message)
    assert reader.check() == f"can read the rows and changes of 3 tables in {source.database}"
    assert source.slots() == []
    assert summarize(reader.drain()) == [("snapshot", 1), ("snapshot", 2)]
    assert source.sql("SELECT pg_has_role('duto', 'MEMBER')") == [(False,)]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("CREATE TABLE t (id int, v text)", "has no primary key"),
        ("CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, v text)", "is deferrable"),
        (
            "CREATE TABLE t (id int NOT NULL UNIQUE, v text) PARTITION BY RANGE (id);"
            "ALTER TABLE t REPLICA IDENTITY USING INDEX t_id_key; CREATE TABLE p PARTITION OF t DEFAULT",
            "its key must be its primary key",
        ),
        ("CREATE TABLE x (id int, v text); CREATE VIEW t AS SELECT * FROM x", "is not an ordinary table"),
    ],
)
def test_a_table_whose_rows_have_no_key_is_refused_and_the_application_can_still_update_it(
    source, reader, table, cause
):
    source.sql(f"{table}; INSERT INTO t VALUES (1)")
    assert cause in error_message(reader.read)
    assert source.sql("UPDATE t SET v = 'x' RETURNING id") == [(1,)]
    assert (source.slots(), source.sql("SELECT pubname FROM pg_publication")) == ([], [])


def test_a_unique_index_can_be_the_key_and_a_table_that_loses_its_key_is_unpublished(source, reader):
    source.sql("CREATE TABLE t (id int NOT NULL, v text); CREATE UNIQUE INDEX i ON t (id) INCLUDE (v)")
    source.sql("ALTER TABLE t REPLICA IDENTITY USING INDEX i; INSERT INTO t VALUES (1)")
    assert summarize(reader.drain()) == [("snapshot", 1)]
    source.sql("DROP INDEX i")
    assert "has no primary key" in error_message(reader.drain)
    source.sql("UPDATE t SET id = 2; ALTER TABLE t ADD PRIMARY KEY (id); ALTER TABLE t REPLICA IDENTITY DEFAULT")
    require_gap(source, reader, "its changes were not logged")


def test_tls_is_verified_when_asked_for_and_a_dsn_keeps_its_own_mode(source, reader):
    source.sql(f"CREATE TABLE t ({PLAIN})")
    reader.restart(tls="trust")
    assert "`tls: optional` for a server without TLS" in error_message(reader.check)
    reader.restart(tls=None, dsn=make_conninfo(source.dsn, sslmode="require"))
    assert "does not support SSL" in error_message(reader.check)
    reader.restart(tls="optional")
    assert reader.check().startswith("can read")


def test_a_quiet_table_holds_no_wal_and_a_stopped_node_warns(source, reader, database):
    start_following(source, reader, wal_warning="1MiB")
    stop(source, reader)
    with psycopg.connect(database, autocommit=True) as other:
        other.execute("CREATE TABLE busy AS SELECT repeat('x', 1000) FROM generate_series(1, 5000)")
    survey = reader.survey()
    assert survey.retained_bytes > 5_000_000
    assert "holds more WAL than `wal_warning`" in survey.warnings[0]

    def holds_little():
        source.admin("CHECKPOINT")  # The server would log its running transactions within 15 s by itself.
        assert not reader.read().messages
        return reader.survey().retained_bytes < 100_000

    wait_for(holds_little)
    assert reader.survey().warnings == []
    assert reader.survey().resource == survey.resource


def test_a_wait_for_an_open_transaction_is_explained(source, reader, monkeypatch):
    monkeypatch.setattr("duto_nodes.inputs.postgres_cdc.waits._WARNING_SECONDS", 0)
    source.sql(f"CREATE TABLE t ({PLAIN})")
    with ThreadPoolExecutor(1) as pool, psycopg.connect(source.dsn) as writer:
        writer.execute("INSERT INTO t VALUES (1)")
        draining = pool.submit(reader.drain)
        assert "waiting for the server's open transactions" in wait_for(lambda: reader.warnings)[0]
    assert summarize(draining.result()) == [("snapshot", 1)]


def test_removal_drops_the_slot_and_the_publication_and_can_be_repeated(source, reader):
    start_following(source, reader)
    assert len(source.slots()) == 1
    for _ in range(2):
        reader.remove()
        assert (source.slots(), source.sql("SELECT pubname FROM pg_publication")) == ([], [])
    reader.restart(dsn=make_conninfo(source.dsn, dbname="dropped"))
    reader.remove()


def test_a_slot_or_publication_that_was_tampered_with_is_a_gap(source, reader):
    start_following(source, reader, 9)
    [slot] = source.slots()
    drop, delete = f"SELECT pg_drop_replication_slot('{slot}')", "DELETE FROM t WHERE id = (SELECT min(id) FROM t)"
    for statements, cause in [
        ([drop, delete], "is gone"),
        ([drop, delete, f"SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')"], "was recreated"),
        ([delete, f"SELECT pg_replication_slot_advance('{slot}', pg_current_wal_lsn())"], "read by another"),
        ([f"DROP PUBLICATION {slot}", delete], "dropped or altered"),
        ([f"ALTER PUBLICATION {slot} SET (publish = 'insert')", delete], "dropped or altered"),
        ([f"ALTER PUBLICATION {slot} DROP TABLE t", delete, f"ALTER PUBLICATION {slot} ADD TABLE t"], "not logged"),
        ([f"DROP TABLE t; CREATE TABLE t ({PLAIN}); INSERT INTO t VALUES (50)"], "no longer the table"),
    ]:
        stop(source, reader)
        for statement in statements:
            source.sql(statement)
        require_gap(source, reader, cause)
    stop(source, reader)
    source.sql(drop)
    assert "give that table snapshot: 2" in error_message(reader.read)
    reader.restart(tables=[{"name": "t", "snapshot": 2}])
    assert summarize(reader.drain()) == [("snapshot", 50)]


def test_missing_settings_an_invalidated_slot_a_restore_and_a_failover(postgres_programs, bootstrap_servers, tmp_path):
    with ThrowawayPostgres(postgres_programs) as server, PostgresSource(server) as source:
        reader = LogReader(source, bootstrap_servers, tmp_path, tables=["t"])
        data, backup = server.folder / "data", server.folder / "backup"

        def restart_server(action=lambda: None):
            reader.restart()
            server.stop()
            action()
            server.start()
            source.disconnect()

        def restore():
            shutil.rmtree(data)
            subprocess.run(["cp", "-a", backup, data], check=True)

        source.sql(f"CREATE TABLE t ({PLAIN})")
        run_fixes(source, error_message(reader.check))
        restart_server()
        put(source, 1, 3)
        reader.drain()

        server.kill()
        with pytest.raises(Unavailable):
            reader.drain()
        restart_server()
        put(source, 4, 4)
        assert summarize(reader.drain()) == [("insert", 4)]

        # A copy of the files has the slot and the timeline too. The second restore writes past the node's position.
        for rows, cause in [(0, "the log ends before"), (5000, "the log lacks the commit")]:
            shutil.rmtree(backup, ignore_errors=True)
            restart_server(lambda: subprocess.run(["cp", "-a", data, backup], check=True))
            put(source, 200, 700)
            reader.drain()
            restart_server(restore)
            put(source, 1000, 999 + rows)
            require_gap(source, reader, cause)

        restart_server((data / "standby.signal").touch)
        assert "Point the dsn at the primary" in error_message(reader.read)
        source.admin("SELECT pg_promote()")
        require_gap(source, reader, "on another timeline")

        source.admin("ALTER SYSTEM SET max_slot_wal_keep_size = '1MB'")
        restart_server()
        for _ in range(3):
            source.admin("DELETE FROM t WHERE id = (SELECT max(id) FROM t); SELECT pg_switch_wal()")
        source.admin("CHECKPOINT")
        assert "has invalidated the slot" in reader.survey().warnings[0]
        require_gap(source, reader, "max_slot_wal_keep_size")
