"""Tests `input.postgres_cdc` in this process, on a real server."""

# ruff: noqa: F811

import os
from decimal import Decimal

import psycopg
import pytest

from duto_nodes.inputs.cdc.events import PAGE_BYTES
from duto_runtime import MAX_MESSAGE_BYTES
from tests.support.cdc import decoded, error_message, summarize
from tests.support.postgres_output import destination  # noqa: F401
from tests.support.postgres_source import PLAIN, put, reader, require_mirror, source, start_following  # noqa: F401
from tests.support.waiting import wait_for


def large(size=100_000):
    return os.urandom(size // 2).hex()


def test_changes_follow_the_snapshot_once_and_in_commit_order_through_restarts(source, reader):
    start_following(source, reader, page_rows=2)
    with psycopg.connect(source.dsn) as slow:
        slow.execute("INSERT INTO t VALUES (10, 'begun first')")
        source.sql("INSERT INTO t VALUES (11, 'committed first')")
    source.sql("UPDATE t SET v = 'x' WHERE id = 1; DELETE FROM t WHERE id = 2; UPDATE t SET id = 7 WHERE id = 3")
    put(source, 20, 24)
    messages = reader.drain(restarting=True)
    assert summarize(messages) == [
        *[("insert", 11), ("insert", 10), ("update", 1), ("delete", 2), ("delete", 3), ("insert", 7)],
        *[("insert", id) for id in range(20, 25)],
    ]
    positions = [message.header("duto-position") for message in messages]
    assert positions == sorted(set(positions))
    assert (messages[0].header("duto-schema"), messages[0].header("duto-table")) == (b"public", b"t")
    assert messages[0].header("duto-types") == b'{"id":"int32","v":"text"}'
    [(now,)] = source.sql("SELECT extract(epoch FROM now()) * 1000")
    assert now - 600_000 < int(messages[0].header("duto-timestamp")) < now
    require_mirror(source, reader)


def test_the_slot_is_never_confirmed_past_the_checkpoint(source, reader):
    start_following(source, reader)
    before = reader.checkpoints
    put(source, 4, 4)
    wait_for(lambda: reader.read().messages)
    reader.checkpoints = before  # The process died before its transaction committed.
    reader.restart()
    assert summarize(reader.drain()) == [("insert", 4)]


def test_a_snapshot_resumes_and_never_overwrites_a_newer_change(source, reader):
    source.sql("CREATE TABLE t (id int PRIMARY KEY, v int)")
    source.sql("INSERT INTO t SELECT n, 0 FROM generate_series(1, 40) n")
    reader.restart(page_rows=4)
    messages = []
    for step in range(1, 9):
        messages += wait_for(lambda: reader.read().messages)
        source.sql(f"UPDATE t SET v = {step} WHERE id % 7 = {step}; DELETE FROM t WHERE id = {41 - step}")
        if step % 3 == 0:
            reader.restart()
    messages += reader.drain()
    snapshotted = [message.key for message in messages if message.header("duto-op") == b"snapshot"]
    assert len(snapshotted) == len(set(snapshotted)) > 20
    for key in set(snapshotted):
        values = [decoded(message.value)["v"] for message in messages if message.key == key and message.value]
        assert values == sorted(values)
    require_mirror(source, reader)


def test_what_was_read_ahead_of_a_commit_is_neither_lost_nor_repeated(source, reader):
    source.sql(f"CREATE TABLE t ({PLAIN}); INSERT INTO t SELECT n, repeat('x', 9000) FROM generate_series(1, 900) n")
    reader.restart(page_rows=150)
    for op, change in [("snapshot", "UPDATE t SET v = v || 'y'"), ("update", "SELECT")]:
        events = []
        while len(events) < 900:
            read = wait_for(lambda: (read := reader.read()).messages and read)
            assert read.ahead
            events += summarize(read.messages)
            if len(events) % 300 == 0:
                reader.restart()
        assert events + reader.drain() == [(op, id) for id in range(1, 901)]
        source.sql(change)


def test_an_added_table_is_snapshotted_alone_once_its_open_writers_have_ended(source, reader):
    start_following(source, reader)
    source.sql(f"CREATE TABLE u ({PLAIN})")
    with psycopg.connect(source.dsn) as writer:
        writer.execute("INSERT INTO u VALUES (1, 'written before it was published')")
        reader.restart(tables=["t", "u"])
        put(source, 4, 4)
        assert summarize(wait_for(lambda: reader.read().messages)) == [("insert", 4)]
        assert not reader.read().messages
        assert reader.checkpoints["public-u"]["snapshot"]
    assert {message.route for message in reader.drain()} == {"public-u"}
    put(source, 2, 2, "u")
    assert summarize(reader.drain()) == [("insert", 2)]
    require_mirror(source, reader, "u", "public-u")
    reader.restart(tables=["u"])
    reader.drain()
    assert source.sql("SELECT tablename FROM pg_publication_tables") == [("u",)]
    assert "public-t" not in reader.checkpoints


def test_a_pattern_finds_tables_and_leaves_out_those_without_a_key(source, reader):
    source.sql(
        f'CREATE SCHEMA vendas; CREATE TABLE vendas."Pedidos" ({PLAIN}, "CPF" text); CREATE TABLE vendas.log (v text)'
    )
    put(source, 1, 1, 'vendas."Pedidos"')
    reader.restart(tables=[{"name": "Vendas.*", "exclude": ["cpf"]}, "compras.*"])
    [message] = reader.drain()
    assert (message.route, decoded(message.value)) == ("vendas-pedidos", {"id": 1, "v": "v1"})
    source.sql(
        f"CREATE TABLE vendas.itens ({PLAIN}); INSERT INTO vendas.itens VALUES (5); UPDATE vendas.log SET v = ''"
    )
    survey = wait_for(lambda: (found := reader.read().survey) and len(found.tables) == 2 and found)
    assert [table.route for table in survey.tables] == ["vendas-pedidos", "vendas-itens"]
    assert "vendas.log is not mirrored: vendas.log has no primary key" in survey.warnings[0]
    assert survey.warnings[1] == "no table matches compras.* yet"
    reader.restart()
    assert summarize(reader.drain()) == [("snapshot", 5)]
    reader.restart(tables=[{"name": "vendas.*", "exclude": ["cfp"]}])
    assert "no table of vendas.* has such a column" in error_message(reader.read)


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL"])
def test_an_unchanged_large_value_stays_whole_through_updates_and_key_changes(source, reader, identity):
    source.sql("CREATE TABLE t (id int, parte text, uf text, nota text, PRIMARY KEY (id, parte))")
    source.sql(f"ALTER TABLE t REPLICA IDENTITY {identity}")
    source.sql("INSERT INTO t VALUES (7, 'a', 'SP', %s), (8, 'a', 'SP', %s)", nota := large(), large())
    reader.drain()
    source.sql("UPDATE t SET uf = 'RJ' WHERE id = 7")
    assert [decoded(each.value) for each in reader.drain()] == [{"id": 7, "parte": "a", "uf": "RJ", "nota": nota}]
    source.sql("UPDATE t SET uf = 'MG'; UPDATE t SET parte = 'b' WHERE id = 7; DELETE FROM t WHERE id = 8")
    messages = reader.drain()
    assert summarize(messages)[-3:] == [("delete", 7, "a"), ("insert", 7, "b"), ("delete", 8, "a")]
    assert all(len(decoded(message.value)["nota"]) == len(nota) for message in messages if message.value)
    assert reader.latest("public-t") == [{"id": 7, "parte": "b", "uf": "MG", "nota": nota}]


def test_reads_stay_small_with_large_values_and_a_row_too_large_is_a_dead_letter(source, reader):
    source.sql("CREATE TABLE t (id int PRIMARY KEY, v int, nota text); ALTER TABLE t ALTER nota SET STORAGE EXTERNAL")
    source.sql("INSERT INTO t SELECT n, 0, repeat('x', 600000) FROM generate_series(1, 30) n")
    source.sql("INSERT INTO t VALUES (31, 0, repeat('x', %s))", MAX_MESSAGE_BYTES)
    for version in (0, 1):
        ids = []
        while len(ids) < 30:
            messages = wait_for(lambda: reader.read().messages)
            assert sum(len(message.value) for message in messages) < PAGE_BYTES + MAX_MESSAGE_BYTES
            ids += [decoded(each.key)["id"] for each in messages if decoded(each.value)["v"] == version]
            if version:
                reader.restart()
        assert (ids, reader.drain()) == (list(range(1, 31)), [])
        source.sql("UPDATE t SET v = 1")
    assert [(letter.key, "`exclude`" in reason) for letter, reason in reader.rejected] == [(b'{"id":31}', True)] * 2


def test_a_commit_that_queries_cannot_see_yet_is_waited_for(source, reader):
    start_following(source, reader, 1)
    source.admin("ALTER SYSTEM SET synchronous_standby_names = 'absent'")
    source.admin(f"ALTER DATABASE {source.database} SET synchronous_commit = local")
    writer = psycopg.connect(source.dsn, autocommit=True, options="-c synchronous_commit=on")
    try:
        source.admin("SELECT pg_reload_conf()")
        wait_for(lambda: source.sql("SHOW synchronous_standby_names") == [("absent",)])
        source.admin("CHECKPOINT")  # The checkpointer is what tells the sessions to wait for a standby.
        writer.pgconn.send_query(f"UPDATE t SET v = '{(nota := large())}'; UPDATE t SET id = 2".encode())
        wait_for(lambda: source.sql("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'"))
        wait_for(lambda: not reader.read().messages and reader._node.log._batch)
        assert not reader.read().messages
    finally:
        source.admin("ALTER SYSTEM RESET synchronous_standby_names")
        source.admin("SELECT pg_reload_conf()")
        writer.close()
    reader.drain()
    assert reader.latest("public-t") == [{"id": 2, "v": nota}]


def test_truncate_deletes_each_key_before_later_changes(source, reader):
    start_following(source, reader, page_rows=2)
    source.sql("INSERT INTO t VALUES (4); DELETE FROM t WHERE id = 1; TRUNCATE t; INSERT INTO t VALUES (2, 'new')")
    messages = reader.drain(restarting=True)
    assert summarize(messages) == [("insert", 4), *(("delete", id) for id in range(1, 5)), ("insert", 2)]
    positions = [message.header("duto-position") for message in messages]
    assert positions == sorted(positions)
    source.sql("TRUNCATE t; INSERT INTO t VALUES (5), (6); TRUNCATE t; TRUNCATE t; INSERT INTO t VALUES (6)")
    events = [("delete", 2), ("insert", 5), ("insert", 6), ("delete", 5), ("delete", 6), ("insert", 6)]
    assert summarize(reader.drain()) == events
    require_mirror(source, reader)


def test_a_key_that_changes_while_stale_keys_are_found_is_not_deleted(source, reader):
    start_following(source, reader, 6, page_rows=1)
    source.admin(
        "SELECT pg_terminate_backend(active_pid, 5000) FROM pg_replication_slots WHERE database = %s", source.database
    )
    source.sql("DELETE FROM t WHERE id > 1")
    reader.checkpoints = {}  # A new group suffix.
    reader.restart()
    wait_for(lambda: ("delete", 2) in summarize(reader.read().messages))
    put(source, 6, 6)
    assert ("delete", 5) in summarize(reader.drain())
    require_mirror(source, reader)


def test_a_partitioned_table_is_one_table_also_when_whole_partitions_come_and_go(source, reader):
    source.sql(
        f"CREATE TABLE t ({PLAIN}) PARTITION BY RANGE (id); CREATE TABLE p1 PARTITION OF t FOR VALUES FROM (0) TO (10)"
    )
    source.sql(f"ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1, '{large()}')")
    reader.restart(tables=["public.*"])
    reader.drain()
    source.sql("CREATE TABLE p2 PARTITION OF t FOR VALUES FROM (10) TO (20); INSERT INTO t VALUES (11), (2)")
    source.sql(f"CREATE TABLE p3 ({PLAIN}); INSERT INTO p3 VALUES (21); ALTER TABLE t ATTACH PARTITION p3 DEFAULT")
    events = summarize(reader.drain())
    assert ("snapshot", 21) in events
    assert ("snapshot", 1) not in events
    source.sql("UPDATE t SET id = 3 WHERE id = 1; UPDATE t SET id = 12 WHERE id = 2")
    reader.drain()
    require_mirror(source, reader)
    short_lived = "CREATE TABLE p4 PARTITION OF t FOR VALUES FROM (30) TO (40); INSERT INTO t VALUES (31)"
    for change in (
        "INSERT INTO t VALUES (13); TRUNCATE p2",
        "ALTER TABLE t DETACH PARTITION p3; DELETE FROM p3; ALTER TABLE t ATTACH PARTITION p3 DEFAULT",
        f"{short_lived}; DROP TABLE p4",
        f"{short_lived}; COMMIT; TRUNCATE p4",
        "INSERT INTO t VALUES (50); ALTER TABLE t DETACH PARTITION p3",
        "TRUNCATE t",
    ):
        source.sql(change)
        reader.drain()
        require_mirror(source, reader)


def test_a_new_partition_does_not_restart_a_snapshot(source, reader):
    source.sql(f"CREATE TABLE t ({PLAIN}) PARTITION BY RANGE (id)")
    source.sql("CREATE TABLE p1 PARTITION OF t FOR VALUES FROM (5) TO (10); INSERT INTO t VALUES (5), (6), (7)")
    reader.restart(page_rows=1)
    assert summarize(wait_for(lambda: reader.read().messages)) == [("snapshot", 5)]
    source.sql(f"CREATE TABLE p2 ({PLAIN}); INSERT INTO p2 VALUES (1); ALTER TABLE t ATTACH PARTITION p2 DEFAULT")
    assert summarize(reader.drain(restarting=True)) == [("snapshot", 6), ("snapshot", 7), ("snapshot", 1)]


def test_a_large_value_that_can_no_longer_be_read_by_its_key_is_snapshotted(source, reader):
    source.sql("CREATE TYPE cor AS ENUM ('a'); CREATE TABLE t (c cor PRIMARY KEY, v int, nota text)")
    source.sql("INSERT INTO t VALUES ('a', 1, %s)", large())
    reader.drain()
    source.sql("UPDATE t SET v = 2; ALTER TYPE cor RENAME VALUE 'a' TO 'b'")
    reader.drain()
    require_mirror(source, reader)


def test_a_table_that_cannot_be_published_yet_holds_up_no_other(source, reader, monkeypatch):
    monkeypatch.setattr("duto_nodes.inputs.postgres_cdc.log._PUBLISH_RETRY_SECONDS", 1)
    start_following(source, reader)
    source.sql(f"CREATE TABLE u ({PLAIN}); INSERT INTO u VALUES (9)")
    with psycopg.connect(source.dsn) as indexing:
        indexing.execute("LOCK u IN SHARE UPDATE EXCLUSIVE MODE")
        put(source, 4, 4)
        reader.restart(tables=["t", "u"])
        assert summarize(wait_for(lambda: reader.read().messages)) == [("insert", 4)]
    assert summarize(wait_for(lambda: reader.read().messages)) == [("snapshot", 9)]


def test_only_a_change_of_schema_that_alters_rows_snapshots_the_table_again(source, reader):
    source.sql("CREATE TYPE cor AS ENUM ('azul')")
    start_following(source, reader, columns="id int PRIMARY KEY, v varchar(9), n int DEFAULT 1, c cor DEFAULT 'azul'")
    update = "UPDATE t SET v = v WHERE id = 1"
    for change, snapshots in [
        (f"ALTER TABLE t ADD a int; UPDATE t SET a = 1; {update}", False),
        ("ALTER TABLE t ALTER v TYPE text; ALTER TYPE cor ADD VALUE 'verde'; CLUSTER t USING t_pkey", None),
        (f"{update}; ALTER TABLE t DROP a; {update}", False),
        ("ALTER TABLE t ADD a int", True),
        (f"{update}; ALTER TABLE t ADD b int DEFAULT 5; ALTER TABLE t ALTER b DROP DEFAULT", True),
        ("ALTER TABLE t ADD r int DEFAULT (random() * 100)::int", True),
        ("ALTER TABLE t ALTER n TYPE int USING n * 2", True),
        ("ALTER TABLE t ALTER id TYPE bigint", True),
        (f"{update}; ALTER TABLE t RENAME b TO bb", True),
        ("ALTER TABLE t ADD x int; UPDATE t SET x = 1; ALTER TABLE t RENAME x TO y", True),
        ("ALTER TABLE t ADD z int; UPDATE t SET z = 1; ALTER TABLE t DROP z; ALTER TABLE t ADD z int", True),
        ("ALTER TYPE cor RENAME VALUE 'azul' TO 'anil'", True),
        ("ALTER TABLE t ADD g int GENERATED ALWAYS AS (n + 1) STORED", True),
        ("UPDATE t SET n = 9; ALTER TABLE t ALTER g DROP EXPRESSION", True),
        ("ALTER TYPE cor ADD VALUE 'rxo'", False),
        ("UPDATE t SET c = 'rxo'", False),
        (
            "ALTER TYPE cor ADD VALUE 'prto'; COMMIT; UPDATE t SET c = 'prto';"
            "ALTER TYPE cor RENAME VALUE 'prto' TO 'p'",
            True,
        ),
        (
            "CREATE DOMAIN d AS int; ALTER TABLE t ADD e d; UPDATE t SET e = 5;"
            "ALTER TABLE t ALTER e TYPE int; DROP DOMAIN d",
            None,
        ),
        ("VACUUM FULL t", False),
        ("UPDATE t SET n = 40", False),
    ]:
        source.sql(change)
        operations = {op for op, _ in summarize(reader.drain())}
        assert snapshots in (None, "snapshot" in operations), change
        require_mirror(source, reader)
    assert all(row["z"] is None and row["a"] is None for row in reader.latest("public-t"))
    assert "public.t is snapshotted again, because the column b was added with a default" in reader.warnings
    source.sql("ALTER TABLE t ALTER id TYPE text")
    assert "Give that table another `topic`" in error_message(reader.drain)


def test_an_excluded_column_reaches_no_topic_even_when_it_is_renamed(source, reader):
    start_following(source, reader, columns=f"{PLAIN}, cpf text", tables=[{"name": "T", "exclude": ["CPF"]}])
    source.sql(
        f"UPDATE t SET cpf = '{large()}'; UPDATE t SET v = 'x'; ALTER TABLE t RENAME cpf TO doc; UPDATE t SET v = 'y'"
    )
    assert "`exclude` names CPF, and public.t has no such column" in error_message(reader.drain)
    reader.restart(tables=[{"name": "t", "exclude": ["doc"]}])
    assert {tuple(decoded(message.value)) for message in reader.drain()} == {("id", "v")}
    source.sql(
        "ALTER TABLE t RENAME doc TO antigo; ALTER TABLE t ADD doc int; CREATE TABLE copia (LIKE t INCLUDING ALL)"
    )
    assert "the excluded column doc of public.t is now named antigo" in error_message(reader.drain)
    reader.restart(tables=["*", {"name": "t", "exclude": ["doc", "antigo"]}])
    assert "public.copia is not mirrored: it looks like a copy of public.t" in reader.survey().warnings[0]
    assert reader.drain() == []
    reader.restart(tables=[{"name": "t", "exclude": ["id"]}])
    assert "needs the column id" in error_message(reader.read)


TYPES = [
    ("bool", "true", "bool", True),
    ("int2", "-32768", "int16", -32768),
    ("int8", "9223372036854775807", "int64", 2**63 - 1),
    ("oid", "4294967295", "int64", 2**32 - 1),
    ("float4", "0.1", "float32", Decimal("0.1")),
    ("float8", "0.30000000000000004", "float64", Decimal("0.30000000000000004")),
    ("float8", "-Infinity", "float64", "-Infinity"),
    ("numeric(12,2)", "19.90", "decimal(12,2)", Decimal("19.90")),
    ("numeric", "NaN", "decimal", "NaN"),
    ("numeric", "9" * 5000, "decimal", "9" * 5000),
    ("money", "-1234.50", "decimal(19,2)", Decimal("-1234.50")),
    ("text", 'pão\t"a"\\N\r\n\x01😀', "text", 'pão\t"a"\\N\r\n\x01😀'),
    ("text", "\\N", "text", "\\N"),
    ("text", "", "text", ""),
    ("char(4)", "ab", "text", "ab  "),
    ("bytea", "\\x00ff5c", "bytes", "AP9c"),
    ("date", "0044-03-15 BC", "date", "0044-03-15 BC"),
    ("time", "24:00:00", "time", "24:00:00"),
    ("timetz", "09:00:00.5-03", "timetz", "09:00:00.5-03:00"),
    ("timestamp", "2031-05-06 07:08:09.123456", "timestamp", "2031-05-06T07:08:09.123456"),
    ("timestamp", "infinity", "timestamp", "infinity"),
    ("timestamptz", "2031-05-06 09:00-03", "timestamptz", "2031-05-06T12:00:00Z"),
    ("timestamptz", "0044-03-15 12:00Z BC", "timestamptz", "0044-03-15T12:00:00Z BC"),
    ("interval", "1 year -2 days 3.5 s", "interval", "P1Y-2DT3.5S"),
    ("uuid", "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11", "uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
    ("json", '{"a":\n 1.10}', "json", {"a": Decimal("1.10")}),
    ("jsonb", '"texto"', "json", "texto"),
    ("int4[]", "{{1,NULL},{3,4}}", "json", [[1, None], [3, 4]]),
    ("int4[]", "[0:1]={7,8}", "json", "[0:1]={7,8}"),
    ("text[]", '{"NULL",NULL,"a,\\"b\\\\",""}', "json", ["NULL", None, 'a,"b\\', ""]),
    ("text[]", "{}", "json", []),
    ("timestamptz[]", '{"2031-05-06 09:00-03"}', "json", ["2031-05-06T12:00:00Z"]),
    ("jsonb[]", '{"{\\"a\\": 1}"}', "json", [{"a": 1}]),
    ("box[]", "{(1,1),(0,0);(2,2),(1,1)}", "json", ["(1,1),(0,0)", "(2,2),(1,1)"]),
    ("cor", "azul", "text", "azul"),
    ("cor[]", "{azul}", "json", ["azul"]),
    ("preco", "1.5", "decimal(6,2)", Decimal("1.50")),
    ("preco[]", "{1.5}", "json", [Decimal("1.50")]),
    ("par", '(1,"a b")', "text", '(1,"a b")'),
    ("inet", "10.0.0.1", "text", "10.0.0.1"),
    ("varbit", "00101", "text", "00101"),
    ("int2vector", "1 2", "text", "1 2"),
    ("point", "(1.5,2)", "text", "(1.5,2)"),
    ("tstzrange", "[2031-05-06 09:00-03,)", "text", '["2031-05-06 12:00:00+00",)'),
    ("int4multirange", "{[1,3)}", "text", "{[1,3)}"),
    ("tsvector", "a:1", "text", "'a':1"),
]


def test_each_type_has_the_same_value_in_a_snapshot_and_in_a_change_whatever_the_roles_settings(source, reader):
    source.sql(
        "CREATE TYPE cor AS ENUM ('azul'); CREATE DOMAIN preco AS numeric(6,2); CREATE TYPE par AS (a int, b text)"
    )
    names = [f'c{index} "%b ç' for index in range(len(TYPES))]
    columns = ", ".join(
        '"{}" {}'.format(name.replace('"', '""'), case[0]) for name, case in zip(names, TYPES, strict=True)
    )
    source.sql(f"CREATE TABLE t (id int PRIMARY KEY, {columns})")
    source.sql(f"INSERT INTO t VALUES (1, {', '.join(['%s'] * len(TYPES))})", *(case[1] for case in TYPES))
    source.sql("INSERT INTO t VALUES (2)")
    for setting in (
        "DateStyle = 'SQL, DMY'",
        "TimeZone = 'America/Sao_Paulo'",
        "extra_float_digits = -5",
        "bytea_output = escape",
    ):
        source.admin(f"ALTER ROLE {source.user} SET {setting}")
    snapshot = reader.drain()
    source.sql("UPDATE t SET id = id")
    assert [message.value for message in reader.drain()] == [message.value for message in snapshot]
    assert decoded(snapshot[0].value) == {"id": 1} | {name: case[3] for name, case in zip(names, TYPES, strict=True)}
    assert decoded(snapshot[1].value) == {"id": 2} | dict.fromkeys(names)
    assert list(decoded(snapshot[0].header("duto-types")).values())[1:] == [case[2] for case in TYPES]


def test_every_value_reaches_a_postgresql_destination_unchanged(source, reader, db):
    # The other types become `text` or `jsonb` there.
    scalars = [case for case in TYPES if case[0] in ("text", "jsonb") or case[2] not in ("text", "json")]
    scalars = [case for case in scalars if case[0] != "preco"]
    scalars += [("jsonb", "null"), ("jsonb", "1.10"), ("jsonb", '"null"'), ("float8", "-0"), ("interval", "-1 mon 1 s")]
    columns = ", ".join(f"c{index} {case[0]}" for index, case in enumerate(scalars))
    source.sql(f"CREATE TABLE t (id int PRIMARY KEY, {columns}); INSERT INTO t VALUES (1)")
    source.sql(f"INSERT INTO t VALUES (2, {', '.join(['%s'] * len(scalars))})", *(case[1] for case in scalars))
    texts = ", ".join(f"c{index}{'::numeric' * (case[0] == 'money')}::text" for index, case in enumerate(scalars))
    for _ in range(2):
        assert db.load(*reader.drain()) == {}
        assert db.sql(f"SELECT id, {texts} FROM t ORDER BY id") == source.sql(f"SELECT id, {texts} FROM t ORDER BY id")
        source.sql("UPDATE t SET id = id + 2")


def test_a_snapshot_continues_after_a_key_of_any_type(source, reader):
    source.admin(f"CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext; GRANT USAGE ON SCHEMA ext TO {source.user}")
    keys = {
        "ext.citext": ["a", "B", "c", "D'\\"],
        "char(3)": ["aa", "ab", "ac"],
        "bytea": ["\\x00", "\\x0001", "\\xff"],
        "numeric": ["0.10", "0.1000000000000000001", "100", "NaN"],
        "timestamptz": ["0044-03-15 BC", "2031-05-06 09:00:00.000001-03", "infinity"],
        "text[]": ["{}", '{"a\\"b",NULL}', "{b}"],
        "bool": ["false", "true"],
        "float4": ["0.1", "0.2"],
        "money": ["-1.50", "2"],
    }
    for index, (type_, values) in enumerate(keys.items()):
        source.sql(f"CREATE TABLE t{index} (a int DEFAULT 1, k {type_}, PRIMARY KEY (a, k))")
        source.sql(f"INSERT INTO t{index} (k) VALUES {', '.join(['(%s)'] * len(values))}", *values)
    reader.restart(tables=["t*"], page_rows=1)
    routes = [message.route for message in reader.drain()]
    assert [routes.count(f"public-t{index}") for index in range(len(keys))] == [len(each) for each in keys.values()]
    source.sql("UPDATE t3 SET k = 0.100 WHERE k = 0.1")
    assert {message.key for message in reader.drain()} == {b'{"a":1,"k":0.1}'}


def test_a_repair_sends_each_keys_row_or_a_delete(source, reader):
    start_following(source, reader)
    keys = ['{"id":2}', '{"id":"not a number"}', '{"id":9}', '{"id":3}']
    reader.checkpoints |= {"repair/a": {"route": "public-t", "keys": keys}, "repair/b": {"route": "gone", "keys": keys}}
    reader.restart()
    events = [("snapshot", 2), ("delete", "not a number"), ("delete", 9), ("snapshot", 3)]
    assert summarize(reader.drain(restarting=True)) == events
    assert set(reader.checkpoints) == {"_log", "public-t"}
