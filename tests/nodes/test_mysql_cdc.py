"""Tests how `input.mysql_cdc` reads the log and snapshots, in this process, on real servers."""

# ruff: noqa: F811

import time
from concurrent.futures import ThreadPoolExecutor

import pymysql
import pytest

from duto_nodes.inputs.cdc.events import PAGE_BYTES
from duto_nodes.inputs.mysql_cdc import binlog
from duto_runtime import Misconfigured
from tests.support.cdc import decoded, summarize
from tests.support.mysql import run
from tests.support.mysql_mirror import only_mariadb, only_mysql, put, reader, require_mirror, source, start_following  # noqa: F401
from tests.support.waiting import wait_for


def operations(messages):
    return {message.header("duto-op").decode() for message in messages}


def test_changes_follow_the_snapshot_once_and_in_commit_order_through_restarts(source, reader):
    start_following(source, reader, page_rows=2)
    with source.server.connect(source.database) as slow:
        slow.begin()
        run(slow, "INSERT INTO t VALUES (10, 'begun first')")
        source.sql("INSERT INTO t VALUES (11, 'committed first')")
        slow.commit()
    source.sql("CREATE TABLE other (v text) ENGINE MyISAM")
    source.sql("INSERT INTO other VALUES ('not mirrored')")
    source.sql("FLUSH BINARY LOGS")
    source.sql("BEGIN")
    for change in (
        "UPDATE t SET v = 'x' WHERE id = 1",
        "DELETE FROM t WHERE id = 2",
        "UPDATE t SET id = 7 WHERE id = 3",
    ):
        source.sql(change)
    put(source, 20, 21)
    source.sql("COMMIT")
    messages = reader.drain(restarting=True)
    assert summarize(messages) == [
        *[("insert", 11), ("insert", 10), ("update", 1), ("delete", 2), ("delete", 3), ("insert", 7)],
        *[("insert", 20), ("insert", 21)],
    ]
    positions = [message.header("duto-position") for message in messages]
    assert positions == sorted(set(positions))
    assert messages[0].header("duto-types") == b'{"id":"int32","v":"text"}'
    assert abs(int(messages[0].header("duto-timestamp")) / 1000 - time.time()) < 600
    require_mirror(source, reader)


def test_a_large_compressed_transaction_is_read_in_pages_and_resumed_inside(source, reader):
    start_following(source, reader, columns="id int PRIMARY KEY, v text")
    reader.restart(page_rows=1000)
    name = "log_bin_compress" if source.server.is_mariadb else "binlog_transaction_compression"
    with source.global_setting(name, 1):
        source.disconnect()
        source.sql("BEGIN")
        put(source, 4, 3000)
        source.sql("UPDATE t SET v = REPEAT('x', 300) WHERE id = 1")
        source.sql("DELETE FROM t WHERE id > 2000")
        source.sql("COMMIT")
        first = wait_for(lambda: reader.read().messages)
        reader.restart()
        assert len(first) < 2000
        assert summarize(first + reader.drain(restarting=True)) == [
            *[("insert", id) for id in range(4, 3001)],
            ("update", 1),
            *[("delete", id) for id in range(2001, 3001)],
        ]
        source.sql(f"TRUNCATE t /* {'long enough to compress ' * 20} */")
        assert operations(reader.drain()) == {"delete"}
    require_mirror(source, reader)


@only_mysql
def test_a_snapshot_resumes_under_writes_and_no_row_returns_to_an_older_value(source, reader):
    source.sql("CREATE TABLE t (id int PRIMARY KEY, v int)")
    source.sql("INSERT INTO t VALUES " + ",".join(f"({id}, 0)" for id in range(40)))
    reader.restart(page_rows=4)
    messages = []
    for step in range(1, 7):
        messages += wait_for(lambda: reader.read().messages)
        source.sql(f"UPDATE t SET v = {step} WHERE id % 7 = {step}")
        source.sql(f"DELETE FROM t WHERE id = {40 - step}")
        if step % 2:
            reader.restart()
    messages += reader.drain()
    snapshotted = [id for op, id in summarize(messages) if op == "snapshot"]
    assert snapshotted == sorted(set(snapshotted))
    for id in range(34):
        values = [row["v"] for row in (decoded(each.value) for each in messages) if row and row["id"] == id]
        assert values == sorted(values)
    require_mirror(source, reader)


@only_mysql
def test_a_snapshot_begins_again_when_its_key_gets_another_order(source, reader):
    source.sql("CREATE TABLE t (id varchar(5) COLLATE utf8mb4_bin PRIMARY KEY)")
    source.sql("INSERT INTO t VALUES ('a'), ('B'), ('c'), ('D')")
    reader.restart(page_rows=2)
    assert summarize(wait_for(lambda: reader.read().messages)) == [("snapshot", "B"), ("snapshot", "D")]
    source.sql("ALTER TABLE t MODIFY id varchar(5) COLLATE utf8mb4_general_ci")
    reader.drain()
    require_mirror(source, reader)


@only_mysql
def test_reads_stay_small_with_large_rows_and_a_row_too_large_is_a_dead_letter(source, reader):
    source.sql("CREATE TABLE t (id int PRIMARY KEY, v longtext)")
    insert = "INSERT INTO t VALUES (%s, REPEAT('x', %s))"
    for first in (0, 100):
        source.sql(insert, first, 17 * 2**20)  # It takes two packets.
        for id in range(first + 1, first + 14):
            source.sql(insert, id, 900_000)
        sizes = []
        while len(sizes) < 13:
            read = [len(message.value) for message in reader.read().messages]
            assert sum(read) < PAGE_BYTES + 2**20
            sizes += read
        reader.drain()
    assert [decoded(message.key) for message, _ in reader.rejected] == [{"id": 0}, {"id": 100}]


@only_mariadb
def test_a_locked_table_holds_up_no_other(source, reader):
    source.sql("CREATE TABLE locked (id int PRIMARY KEY, v text)")
    put(source, 1, 1, "locked")
    start_following(source, reader)
    with source.server.connect(source.database) as other:
        run(other, "LOCK TABLES locked WRITE")
        reader.restart(tables=["t", "locked"])
        put(source, 4, 4)
        assert summarize(wait_for(lambda: reader.read().messages)) == [("insert", 4)]
        assert reader.read().messages == []
    assert summarize(reader.drain()) == [("snapshot", 1)]


def test_a_snapshot_waits_for_a_commit_that_is_logged_and_not_yet_visible(source, reader):
    start_following(source, reader)
    server = source.server
    # Such a commit waits for a replica to acknowledge it, and there is none.
    prefix = "rpl_semi_sync_master" if server.is_mariadb else "rpl_semi_sync_source"
    if not server.sql(f"SHOW VARIABLES LIKE '{prefix}_enabled'"):
        server.sql("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'")
    with (
        ThreadPoolExecutor() as pool,
        source.global_setting(f"{prefix}_timeout", 600_000),
        source.global_setting(f"{prefix}_wait_point", "AFTER_SYNC"),
        source.global_setting(f"{prefix}_enabled", 1),
    ):
        pool.submit(source.sql, "UPDATE t SET v = 'new' WHERE id = 1")
        assert summarize(wait_for(lambda: reader.read().messages)) == [("update", 1)]
        reader.restart(tables=[{"name": "t", "snapshot": 2}])
        assert [reader.read().messages for _ in range(3)] == [[]] * 3
    assert operations(reader.drain()) == {"snapshot"}
    require_mirror(source, reader)


def test_only_a_change_of_schema_that_may_alter_rows_snapshots_the_table_again(source, reader):
    start_following(source, reader, columns="id int AUTO_INCREMENT PRIMARY KEY, v varchar(20), n int, e enum('a')")
    for id, change in enumerate(
        [
            "ADD COLUMN note text COMMENT 'not null', ADD (x int DEFAULT NULL), ADD INDEX (n)",
            "MODIFY id bigint NOT NULL AUTO_INCREMENT",
            "MODIFY v VARCHAR(300), CHANGE n n bigint, MODIFY e enum('a', 'b')",
            "DROP COLUMN x, ALTER n SET DEFAULT 5, ENGINE = InnoDB",
        ],
        start=4,
    ):
        source.sql(f"ALTER TABLE t {change}")
        source.sql("CREATE TABLE IF NOT EXISTS t (id int PRIMARY KEY)")
        source.sql(f"INSERT INTO t (id, v, note) VALUES ({id}, 'a', 'noted')")
        (message,) = reader.drain()
    assert message.header("duto-types") == b'{"id":"int64","v":"text","n":"int64","e":"text","note":"text"}'
    assert reader.warnings == []
    require_mirror(source, reader)

    for changes in [
        ["ADD COLUMN x int"],  # The destination may still have the values of the one that was dropped.
        ["ADD COLUMN d int DEFAULT 7"],
        ["RENAME COLUMN d TO renamed"],
        ["MODIFY x int NOT NULL"],
        # The catalog shows nothing of these pairs, once both have run.
        ["ADD COLUMN y int DEFAULT 3", "ALTER y DROP DEFAULT"],
        ["MODIFY v varchar(1)", "MODIFY v varchar(300)"],
        ["DROP COLUMN note", "ADD COLUMN note text"],
    ]:
        source.sql("SET sql_mode = ''")
        for change in changes:
            source.sql(f"ALTER TABLE t {change}")
        assert "snapshot" in operations(reader.drain()), changes
        require_mirror(source, reader)
    assert "is snapshotted again, because" in reader.warnings[-1]


def test_a_backlog_is_read_with_the_columns_of_its_time_and_never_shows_an_excluded_one(source, reader):
    columns = "id int PRIMARY KEY, v varchar(20), cpf varchar(11) DEFAULT 'secret', n int DEFAULT 1"
    start_following(source, reader, columns=columns, tables=[{"name": "t", "exclude": ["CPF"]}])
    reader.restart(tables=[{"name": "t", "exclude": ["document"]}])
    put(source, 4, 4)
    source.sql("ALTER TABLE t ADD first int FIRST, MODIFY n varchar(5) DEFAULT 'one', RENAME COLUMN cpf TO document")
    put(source, 5, 5)
    messages = reader.drain()
    assert [(message.value, message.header("duto-types")) for message in messages[:2]] == [
        (b'{"id":4,"v":"v4","n":1}', b'{"id":"int32","v":"text","n":"int32"}'),
        (b'{"first":null,"id":5,"v":"v5","n":"one"}', b'{"first":"int32","id":"int32","v":"text","n":"text"}'),
    ]
    assert summarize(messages[2:]) == [("snapshot", id) for id in range(1, 6)]
    assert not any(b"secret" in message.value for message in messages)


@only_mariadb
def test_a_renamed_excluded_column_stops_the_node_before_any_of_it_is_sent(source, reader):
    def exclude(*names):
        reader.restart(tables=[{"name": f"{source.database}.*", "exclude": ["cpf", *names]}])

    def require_stop(problem):
        with pytest.raises(Misconfigured, match=f"{problem}. Add .* name to `exclude`"):
            reader.drain()

    for table in "tu":
        source.sql(f"CREATE TABLE {table} (id int PRIMARY KEY, v text, cpf varchar(9) DEFAULT 'secret')")
    put(source, 1, 1)
    exclude()
    reader.drain()
    source.sql("ALTER TABLE t RENAME COLUMN cpf TO a, ADD cpf text")
    put(source, 2, 2)
    require_stop("cpf of .*t is now named a")
    exclude("a")
    reader.drain()

    # The name `a` leaves `exclude` while the log still has a row from when it was the excluded column's.
    exclude("b")
    put(source, 3, 3)
    source.sql("ALTER TABLE t CHANGE a b varchar(9) DEFAULT 'secret', ADD a varchar(9) DEFAULT 'open'")
    assert decoded(reader.drain()[0].value) == {"id": 3, "v": "v3"}
    put(source, 4, 4)
    assert decoded(reader.drain()[0].value) == {"id": 4, "v": "v4", "a": "open"}

    source.sql("CREATE TABLE _t_gho LIKE t")
    source.sql("ALTER TABLE _t_gho RENAME COLUMN b TO c, ADD b text")
    source.sql("INSERT INTO _t_gho (id, v) SELECT id, v FROM t")
    exclude("b")
    assert reader.drain() == []
    source.sql("RENAME TABLE t TO _t_del, _t_gho TO t")
    require_stop("b of .*t is now named c")
    exclude("c")
    reader.drain()

    source.sql("SET STATEMENT sql_log_bin = 0 FOR ALTER TABLE t RENAME COLUMN c TO d")
    exclude()
    require_stop("c of .*t is gone, and may now be named d")
    exclude("d")
    put(source, 5, 5)
    reader.drain()
    assert [row["a"] for row in reader.latest(source.route())] == ["open"] * 5
    assert "secret" not in str(reader.latest(source.route()))


@only_mysql
@pytest.mark.parametrize(("key", "page_rows"), [("v(10)", 100), ("id, v DESC", 2)])
def test_a_key_that_needs_sorting_is_read_with_large_values_and_can_be_widened(source, reader, key, page_rows):
    source.sql(f"CREATE TABLE t (id int unsigned NOT NULL, v varchar(200), j json, PRIMARY KEY ({key}))")
    source.sql("INSERT INTO t VALUES (3, 'c', '1'), (1, 'a', JSON_ARRAY(REPEAT('x', 400000))), (1, 'b', '1')")
    reader.restart(page_rows=page_rows)
    snapshot = reader.drain()
    assert [decoded(message.value)["v"] for message in snapshot] == ["a", "b", "c"]
    source.sql("UPDATE t SET j = '2' WHERE v = 'c'")
    source.sql("ALTER TABLE t MODIFY id bigint unsigned NOT NULL")
    source.sql("UPDATE t SET j = '3' WHERE v = 'c'")
    assert [message.key for message in reader.drain()] == [snapshot[2].key] * 2


def test_truncate_a_swap_and_a_partition_operation_leave_the_mirror_right(source, reader):
    start_following(source, reader)
    source.sql("TRUNCATE TABLE t")
    put(source, 3, 4)
    events = summarize(reader.drain())
    assert (sorted(events[:3]), events[3:]) == ([("delete", id) for id in (1, 2, 3)], [("insert", 3), ("insert", 4)])

    source.sql("CREATE TABLE _t_gho (id int PRIMARY KEY, v varchar(20)) PARTITION BY HASH (id) PARTITIONS 2")
    put(source, 4, 9, "_t_gho")
    for statements in [
        ["RENAME /* gh-ost */ TABLE t TO _t_del, _t_gho TO t"],
        ["ALTER TABLE t TRUNCATE PARTITION p0"],
        ["DROP TABLE t", "CREATE TABLE t (PRIMARY KEY (id)) SELECT * FROM _t_del"],
    ]:
        for statement in statements:
            source.sql(statement)
        reader.drain()
        require_mirror(source, reader)


def test_a_change_that_cannot_be_read_stops_the_node_until_its_table_is_snapshotted(source, reader):
    start_following(source, reader, columns="id int PRIMARY KEY, v varchar(20), j json")
    source.sql("""UPDATE t SET j = '{"a": "%s", "b": 1}'""" % ("x" * 200))
    causes = {"binlog_format = 'STATEMENT'": "binlog_format", "binlog_row_image = 'MINIMAL'": "binlog_row_image"}
    if not source.server.is_mariadb:
        causes["binlog_row_value_options = 'PARTIAL_JSON'"] = "binlog_row_value_options"
    for number, (setting, cause) in enumerate(causes.items(), start=2):
        reader.drain()
        put(source, 10 + number, 10 + number)
        source.sql(f"SET SESSION {setting}")
        source.sql(f"UPDATE t SET j = JSON_SET(j, '$.b', {number})")
        source.disconnect()
        assert summarize(wait_for(lambda: reader.read().messages)) == [("insert", 10 + number)]
        for _ in range(2):
            with pytest.raises(Misconfigured, match=f"{cause} was .* give that table snapshot: {number}"):
                reader.drain()
        reader.restart(tables=[{"name": "t", "snapshot": number}])
        assert operations(reader.drain()) == {"snapshot"}
        assert f'"b": {number}' in str(min(reader.latest(source.route()), key=lambda row: row["id"])).replace("'", '"')

    with source.global_setting("binlog_row_metadata", "MINIMAL"):
        put(source, 30, 30)
    with pytest.raises(Misconfigured, match="binlog_row_metadata was not FULL"):
        reader.drain()
    reader.restart(on_gap="snapshot")
    assert ("snapshot", 30) in summarize(reader.drain())
    assert "A new snapshot was begun" in reader.warnings[-1]


def test_an_incident_and_an_unknown_event_stop_the_node(source, reader, monkeypatch):
    start_following(source, reader)
    source.sql("CREATE TABLE other (v text) ENGINE MyISAM")
    with (
        source.global_setting("max_binlog_stmt_cache_size", 4096),
        source.global_setting("binlog_stmt_cache_size", 4096),
    ):
        source.disconnect()
        with pytest.raises(pymysql.Error):  # The rows are written, and do not fit in the log.
            source.sql("INSERT INTO other VALUES (REPEAT('x', 20000)), (REPEAT('x', 20000))")
    with pytest.raises(Misconfigured, match="could not log some changes"):
        wait_for(lambda: reader.read() is None)
    reader.restart(tables=[{"name": "t", "snapshot": 2}])
    assert operations(reader.drain()) == {"snapshot"}

    reader.restart()
    assert reader.drain() == []

    monkeypatch.delitem(binlog.ROWS, 23 if source.server.is_mariadb else 30)
    reader.restart()
    put(source, 4, 4)
    with pytest.raises(Misconfigured, match="event of the unknown type"):
        reader.drain()
    monkeypatch.undo()
    assert summarize(reader.drain()) == [("insert", 4)]


def test_an_xa_transaction_is_sent_at_its_commit_and_never_if_it_is_rolled_back(source, reader):
    def prepare(xid, first, last):
        source.sql(f"XA START '{xid}'")
        put(source, first, last)
        source.sql(f"XA END '{xid}'")
        source.sql(f"XA PREPARE '{xid}'")
        source.disconnect()

    def finish(verb, xid):
        # MariaDB lets another session end the transaction only once its own has gone.
        wait_for(lambda: not source.sql("SELECT 1 FROM information_schema.processlist WHERE id = %s", sessions[xid]))
        source.sql(f"XA {verb} '{xid}'")

    source.sql("CREATE TABLE t (id int PRIMARY KEY, v varchar(20))")
    sessions = {}
    for xid, ids in {"early": (1, 1), "kept": (2, 3), "undone": (4, 4), "large": (10, 7000)}.items():
        [(sessions[xid],)] = source.sql("SELECT CONNECTION_ID()")
        prepare(xid, *ids)
        assert reader.drain() == []
    reader.restart()
    finish("ROLLBACK", "undone")
    finish("COMMIT", "kept")
    for statement in ("XA START 'one'", "INSERT INTO t VALUES (5, '')", "XA END 'one'", "XA COMMIT 'one' ONE PHASE"):
        source.sql(statement)
    assert summarize(reader.drain()) == [("insert", 2), ("insert", 3), ("insert", 5)]
    for xid in ("early", "large"):
        finish("COMMIT", xid)
        assert operations(reader.drain()) == {"snapshot"}
        require_mirror(source, reader)
    assert "prepared" not in reader.checkpoints["_log"]

    # The table is not mirrored when the transaction is prepared, and its snapshot ends before the commit.
    source.sql("CREATE TABLE other (id int PRIMARY KEY)")
    reader.restart(tables=["other"])
    [(sessions["unseen"],)] = source.sql("SELECT CONNECTION_ID()")
    prepare("unseen", 6, 6)
    reader.drain()
    reader.restart(tables=["t"])
    reader.drain()
    finish("COMMIT", "unseen")
    assert ("snapshot", 6) in summarize(reader.drain())


@only_mariadb
def test_rows_that_are_logged_and_then_rolled_back_are_not_sent_or_else_leave_the_mirror(source, reader):
    start_following(source, reader)
    source.sql("CREATE TABLE other (v text) ENGINE MyISAM")
    source.sql("BEGIN")
    put(source, 4, 4)
    source.sql("SAVEPOINT s")
    put(source, 5, 5)
    for statement in ("INSERT INTO other VALUES ('kept')", "ROLLBACK TO s", "COMMIT"):
        source.sql(statement)
    assert summarize(reader.drain()) == [("insert", 4)]

    def roll_back(table, last):
        source.sql("BEGIN")
        source.sql(f"CREATE TEMPORARY TABLE {table} (id int)")
        put(source, 5, last)
        source.sql("ROLLBACK")

    roll_back("small", 6)
    assert (reader.drain(), reader.warnings) == ([], [])
    reader.restart(page_rows=5)
    roll_back("over_a_page", 12)
    reader.drain()
    require_mirror(source, reader)


@only_mysql
def test_tagged_and_empty_transactions_are_part_of_the_position(source, reader):
    start_following(source, reader)
    uuid = "ff3e4567-e89b-12d3-a456-426655440080"
    for id, gtid in enumerate(["AUTOMATIC:lote", f"{uuid}:lote:{2**60}", f"{uuid}:7"], start=4):
        source.sql("SET gtid_next = %s", gtid)
        put(source, id, id)
        assert summarize(reader.drain(restarting=True)) == [("insert", id)]
    for statement in (f"SET gtid_next = '{uuid}:5'", "BEGIN", "COMMIT"):
        source.sql(statement)
    assert reader.drain() == []
    assert f"{uuid}:5:7,{uuid}:lote:{2**60}" in reader.checkpoints["_log"]["gtids"]
