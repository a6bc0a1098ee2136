"""Tests what `input.mysql_cdc` asks of a server, and what it does when the server's history changes."""

# ruff: noqa: F811

import re
from contextlib import ExitStack

import pytest

from duto_runtime import Unavailable
from tests.support.cdc import LogReader, error_message, summarize
from tests.support.mysql import MySqlSource, ThrowawayMariaDb, ThrowawayMySql
from tests.support.mysql_mirror import only_mysql, put, reader, require_mirror, source, start_following  # noqa: F401
from tests.support.waiting import wait_for


def test_check_gives_sql_that_fixes_every_missing_step_at_once(source, reader):
    source.sql("CREATE TABLE t (id int PRIMARY KEY)")
    source.sql(f"REVOKE ALL PRIVILEGES, GRANT OPTION FROM {source.username}")
    wrong = {"binlog_format": "MIXED", "binlog_row_image": "MINIMAL", "binlog_row_metadata": "MINIMAL"}
    if not source.server.is_mariadb:
        wrong |= {"binlog_row_value_options": "PARTIAL_JSON", "gtid_mode": "ON_PERMISSIVE"}
    with ExitStack() as stack:
        for name, value in wrong.items():
            stack.enter_context(source.global_setting(name, value))
        statements = re.findall(r"(?:SET|GRANT) [^;]+;", error_message(reader.check))
        assert len(statements) == len(wrong) + 2
        for statement in statements:
            source.sql(statement)
        assert reader.check() == f"can read the rows and changes of 1 table in {source.database}"
    source.sql(f"REVOKE REPLICATION SLAVE ON *.* FROM {source.username}")
    assert "GRANT REPLICATION SLAVE" in error_message(reader.check)


def test_a_table_needs_a_key_and_a_pattern_leaves_out_those_without(source, reader):
    source.sql("CREATE TABLE t (id int UNIQUE)")
    source.sql("CREATE TABLE by_index (a int UNIQUE, id int NOT NULL, v text, UNIQUE KEY z (id))")
    source.sql("CREATE VIEW a_view AS SELECT 1 id")
    put(source, 1, 1, "by_index")
    assert "has no primary key" in error_message(reader.check)
    reader.restart(tables=["a_view"])
    assert "is not a plain table" in error_message(reader.check)
    reader.restart(tables=["by_index", {"name": "by_index", "topic": "again"}])
    assert "twice" in error_message(reader.check)
    reader.restart(tables=["*"])
    assert summarize(reader.drain()) == [("snapshot", 1)]
    (warning,) = reader.survey().warnings
    assert f"{source.database}.t is not mirrored" in warning


def test_a_survey_warns_of_a_short_retention_and_of_cascades_where_the_log_omits_them(source, reader):
    source.sql("CREATE TABLE parent (id int PRIMARY KEY)")
    source.sql("INSERT INTO parent VALUES (1)")
    key = "CONSTRAINT dono FOREIGN KEY (p) REFERENCES parent (id) ON DELETE CASCADE"
    start_following(source, reader, rows=1, columns=f"id int PRIMARY KEY, v text, p int DEFAULT 1, {key}")
    source.sql("DELETE FROM parent")
    is_logged = summarize(reader.drain()) == [("delete", 1)]
    with source.global_setting("binlog_expire_logs_seconds", 7200):
        retention, *cascades = reader.survey().warnings
    assert re.search("only 2 hours.* binlog_expire_logs_seconds = 604800;", retention)
    assert ["dono" in each and "duto verify --repair" in each for each in cascades] == ([] if is_logged else [True])


def test_tls_is_required_and_verified_as_the_setting_says(source, reader):
    source.sql("CREATE TABLE t (id int PRIMARY KEY)")
    reader.restart(tls="verify")
    # Only MySQL makes itself a certificate.
    if source.server.sql("SELECT @@ssl_cert") == [(None,)]:
        assert "does not offer TLS" in error_message(reader.check)
        return
    assert "set tls: trust" in error_message(reader.check)
    source.sql(f"ALTER USER {source.username} REQUIRE SSL")
    reader.restart(tls="trust")
    assert reader.check().startswith("can read")


def test_purged_logs_are_a_gap_only_if_they_were_not_read(source, reader):
    def purge():
        source.sql("FLUSH BINARY LOGS")
        newest = source.sql("SHOW BINARY LOGS")[-1][0]
        wait_for(lambda: source.sql("PURGE BINARY LOGS TO %s", newest) or len(source.sql("SHOW BINARY LOGS")) == 1)

    start_following(source, reader)
    reader.restart()
    purge()
    assert reader.drain() == []
    reader.restart()
    source.sql("DELETE FROM t WHERE id = 1")
    purge()
    assert "cannot send its binary log" in error_message(reader.drain)
    reader.restart(on_gap="snapshot")
    assert summarize(reader.drain()) == [("snapshot", 2), ("snapshot", 3), ("delete", 1)]


def test_a_reset_log_is_a_gap_also_once_its_gtids_have_been_used_again(source, reader):
    reset = "RESET MASTER" if source.server.is_mariadb else "RESET BINARY LOGS AND GTIDS"
    source.sql(reset)
    start_following(source, reader)
    reader.restart()
    source.sql(reset)
    assert "lacks transactions that were already read" in error_message(reader.drain)
    for id in range(4, 8):
        put(source, id, id)
    assert "to another transaction" in error_message(reader.drain)
    reader.restart(tables=[{"name": "t", "snapshot": 2}])
    reader.drain()
    require_mirror(source, reader)

    source.sql(reset)  # This time the node is connected.
    put(source, 8, 8)
    assert "are missing" in error_message(reader.drain)


@only_mysql
def test_a_new_snapshot_number_gets_past_a_transaction_without_a_gtid(source, reader):
    start_following(source, reader)
    with source.global_setting("gtid_mode", "ON_PERMISSIVE"), source.global_setting("gtid_mode", "OFF_PERMISSIVE"):
        put(source, 4, 4)
    reader.restart()
    assert "anonymous transaction" in error_message(reader.drain)
    reader.restart(tables=[{"name": "t", "snapshot": 2}])
    reader.drain()
    reader.restart()
    assert reader.drain() == []
    require_mirror(source, reader)

    # This time the node comes to it while it reads.
    reader.restart()
    put(source, 5, 5)
    with source.global_setting("gtid_mode", "ON_PERMISSIVE"), source.global_setting("gtid_mode", "OFF_PERMISSIVE"):
        put(source, 6, 6)
    put(source, 7, 7)
    assert "anonymous transaction" in error_message(reader.drain)
    reader.restart(tables=[{"name": "t", "snapshot": 3}])
    reader.drain()
    require_mirror(source, reader)


def test_it_continues_after_a_crash_and_on_a_replica_inside_a_transaction(source, reader, programs):
    server = source.server
    options = ["--log-slave-updates", "--binlog-row-event-max-size=1024", "--relay-log=relay"]
    with ThrowawayMariaDb(options) if server.is_mariadb else ThrowawayMySql(programs, options) as replica:
        server.sql("RESET MASTER" if server.is_mariadb else "RESET BINARY LOGS AND GTIDS")
        reader.source = source = MySqlSource(server)
        start_following(source, reader)
        server.kill()
        with pytest.raises(Unavailable):
            wait_for(lambda: reader.read() is None)
        server.start()
        put(source, 4, 3000)
        reader.restart(page_rows=100)
        messages = wait_for(lambda: reader.read().messages)
        assert len(messages) < 2997

        reader.restart(port=replica.port)
        side = "master" if server.is_mariadb else "source"
        login = {
            "host": "127.0.0.1",
            "port": server.port,
            "user": source.username,
            "password": source.settings["password"],
        }
        options = ", ".join(f"{side}_{name} = %s" for name in login)
        if server.is_mariadb:
            replica.sql(f"CHANGE MASTER TO {options}, master_use_gtid = slave_pos", *login.values())
        else:
            replica.sql(
                f"CHANGE REPLICATION SOURCE TO {options}, source_auto_position = 1, source_ssl = 1", *login.values()
            )
        replica.sql("START REPLICA")
        executed = "SELECT @@gtid_binlog_pos" if server.is_mariadb else "SELECT @@global.gtid_executed"
        wait_for(lambda: replica.sql(executed) == server.sql(executed))
        replica.sql("STOP REPLICA")
        replica.sql(f"INSERT INTO {source.database}.t VALUES (3001, 'after the failover')")
        messages += reader.drain()
        reader.restart()
        assert reader.drain() == []
    assert summarize(messages) == [("insert", id) for id in range(4, 3002)]


def test_two_nodes_read_one_server_without_ending_each_others_connection(source, reader, bootstrap_servers, tmp_path):
    start_following(source, reader)
    other = LogReader(source, bootstrap_servers, tmp_path, tables=["t"])
    other.drain()
    put(source, 4, 4)
    assert summarize(reader.drain()) == summarize(other.drain()) == [("insert", 4)]
    other.restart()
