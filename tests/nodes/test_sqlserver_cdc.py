"""Tests the CDC Input in this process, on a fake and on a real SQL Server."""

# ruff: noqa: F811

import base64
import random
import re
import time
import uuid
from contextlib import closing
from decimal import Decimal

import pytest
from structlog.testing import capture_logs

from duto_nodes.connections.sqlserver.session import Session
from duto_nodes.inputs.cdc.events import PAGE_BYTES
from duto_nodes.inputs.cdc.repairs import to_checkpoints
from duto_runtime import MAX_MESSAGE_BYTES, Unavailable
from duto_runtime.kafka.dead_letters import DeadLetter
from tests.support.cdc import decoded, error_message, summarize
from tests.support.sqlserver.back_ends import Source
from tests.support.sqlserver.driver.mssql_python.fake import Cursor
from tests.support.sqlserver.fixtures import source, sqlserver  # noqa: F401
from tests.support.sqlserver.reader import SqlServerReader
from tests.support.waiting import wait_for

PLAIN = "id int PRIMARY KEY, v nvarchar(50)"


@pytest.fixture
def reader(source, bootstrap_servers, tmp_path):
    made = SqlServerReader(source, bootstrap_servers, tmp_path)
    yield made
    made.restart()


def put(source, *ids, table="dbo.t"):
    source.insert(table, *({"id": id, "v": f"v{id}"} for id in ids))


def start_following(source, reader, *ids, columns=PLAIN, **settings):
    """Creates dbo.t with these rows, and reads its snapshot."""
    source.create("dbo.t", columns)
    if ids:
        put(source, *ids)
    reader.restart(**settings)
    assert summarize(reader.drain()) == [("snapshot", id) for id in ids]


def require_mirror(source, reader):
    assert reader.rows() == sorted(source.sql("SELECT id, v FROM dbo.t"), key=repr)


def run_fix(source, message):
    """Runs the T-SQL that a message gives."""
    for statement in message.partition(" run: ")[2].rstrip(";").split("; "):
        source.sql(statement)


def before_query(monkeypatch, about, action):
    """Acts once, just before the node's next query that names `about`."""
    stream, pending = Session.stream, [action]

    def intruding(self, query, *arguments):
        if about in query and pending:
            pending.pop()()
        return stream(self, query, *arguments)

    monkeypatch.setattr(Session, "stream", intruding)


def queries(monkeypatch, about):
    """Records the `TOP` and the fetch size of each query that names `about`, from now on."""
    stream, seen = Session.stream, []

    def watching(self, query, parameters, at_once):
        if about in query:
            seen.append((int(re.search(r"TOP \((\d+)", query)[1]), at_once))
        return stream(self, query, parameters, at_once)

    monkeypatch.setattr(Session, "stream", watching)
    return seen


def utf16(text):
    return text.encode("utf-16-le", "surrogatepass")


class TestChanges:
    def test_inserts_updates_deletes_and_key_changes_come_in_commit_order(self, source, reader):
        start_following(source, reader, 1, 2)
        began = time.time()
        put(source, 3)
        source.sql("UPDATE dbo.t SET v = N'ação' WHERE id = 1")
        with source.transaction(commit=False):
            put(source, 99)
        source.sql("DELETE FROM dbo.t WHERE id = 2")
        source.sql("UPDATE dbo.t SET id = 4 WHERE id = 3")
        messages = reader.drain()
        assert summarize(messages) == [("insert", 3), ("update", 1), ("delete", 2), ("delete", 3), ("insert", 4)]
        assert [decoded(message.value) for message in messages[1:3]] == [{"id": 1, "v": "ação"}, None]
        positions = [message.header("duto-position") for message in messages]
        assert positions == sorted(set(positions))
        for message in messages:
            assert (message.header("duto-schema"), message.header("duto-table")) == (b"dbo", b"t")
            assert message.header("duto-types") == b'{"id":"int32","v":"text"}'
            assert began - 60 < int(message.header("duto-timestamp")) / 1000 < time.time() + 60

    @pytest.mark.parametrize("page_rows", [1, 2, 3])
    def test_a_restart_at_any_row_of_a_transaction_loses_and_repeats_nothing(self, source, reader, page_rows):
        start_following(source, reader, 1, 2, 3, page_rows=page_rows)
        with source.transaction():
            source.sql("UPDATE dbo.t SET v = 'x'")
            source.sql("UPDATE dbo.t SET id = id + 10")
            source.sql("DELETE FROM dbo.t WHERE id = 12")
            put(source, 1)
        events = [("update", 1), ("update", 2), ("update", 3), ("delete", 1), ("delete", 2), ("delete", 3)]
        events += [("insert", 11), ("insert", 12), ("insert", 13), ("delete", 12), ("insert", 1)]
        assert sorted(summarize(reader.drain(restarting=True))) == sorted(events)
        require_mirror(source, reader)

    def test_a_deferred_update_leaves_the_row(self, source, reader):
        start_following(source, reader, 1, page_rows=1)
        source.sql("DBCC TRACEON (8207, -1)")
        try:
            source.sql("UPDATE dbo.t SET v = 'new' WHERE id = 1")
        finally:
            source.sql("DBCC TRACEOFF (8207, -1)")
        assert summarize(reader.drain(restarting=True)) == [("delete", 1), ("insert", 1)]

    def test_a_key_that_changes_only_in_case_is_deleted_even_at_the_end_of_a_page(self, source, reader):
        start_following(source, reader, "a", columns="id varchar(9) PRIMARY KEY, v nvarchar(9)", page_rows=1)
        source.sql("UPDATE dbo.t SET id = 'A'")
        assert summarize(reader.drain(restarting=True)) == [("delete", "a"), ("insert", "A")]

    def test_a_large_transaction_is_read_in_pages(self, source, reader):
        start_following(source, reader, page_rows=100)
        with source.transaction():
            put(source, *range(1000))
        source.capture()
        pages = [reader.read().messages for _ in range(10)]
        assert [summarize(page) for page in pages] == [
            [("insert", n + i) for i in range(100)] for n in range(0, 1000, 100)
        ]

    def test_wide_rows_end_a_page_by_size(self, source, reader):
        start_following(source, reader, columns="id int PRIMARY KEY, v nvarchar(max)")
        source.insert("dbo.t", *({"id": id, "v": "x" * 60_000} for id in range(200)))
        source.capture()
        first = reader.read().messages
        assert sum(len(message.value) for message in first) < PAGE_BYTES + 70_000
        assert summarize([*first, *reader.drain()]) == [("insert", id) for id in range(200)]

    @pytest.mark.parametrize("op", ["snapshot", "insert"])
    def test_it_asks_for_about_twice_a_page_that_ended_by_size_and_for_more_once_rows_are_small(
        self, source, reader, monkeypatch, op
    ):
        monkeypatch.setattr("duto_nodes.inputs.sqlserver_cdc.pages.PAGE_BYTES", 40_000)
        source.create("dbo.t", "id int PRIMARY KEY, v nvarchar(4000)")
        if op == "insert":
            reader.drain()
        source.insert("dbo.t", *({"id": id, "v": "x" * 4000 * (id < 30)} for id in range(200)))
        seen = queries(monkeypatch, "t.[v]")
        assert summarize(reader.drain()) == [(op, id) for id in range(200)]
        tops = [top - (op == "insert") for top, _ in seen]
        assert list(dict.fromkeys(tops))[:4] == [10_000, 16, 32, 64]

    @pytest.mark.parametrize(("columns", "expected"), [(1, 500), (50, 20)])
    def test_rows_are_fetched_by_their_declared_width(self, source, reader, monkeypatch, columns, expected):
        source.create("dbo.t", "id int PRIMARY KEY" + "".join(f", c{n} nvarchar(4000)" for n in range(columns)))
        seen = queries(monkeypatch, "t.[c0]")
        reader.drain()
        source.insert("dbo.t", {"id": 1})
        assert summarize(reader.drain()) == [("insert", 1)]
        assert {at_once for _, at_once in seen} == {expected}

    def test_an_update_carries_large_objects_that_it_did_not_change(self, source, reader):
        start_following(source, reader, columns="id int PRIMARY KEY, v int, a nvarchar(max), b text")
        source.insert("dbo.t", {"id": 1, "v": 1, "a": "long", "b": "old"})
        source.sql("UPDATE dbo.t SET v = 2")
        assert decoded(reader.drain()[1].value) == {"id": 1, "v": 2, "a": "long", "b": "old"}

    def test_rows_too_large_for_a_topic_are_dead_letters_of_their_own(self, source, reader):
        source.create("dbo.t", "id int PRIMARY KEY, v nvarchar(max)")
        sizes = [5, MAX_MESSAGE_BYTES, 5 * MAX_MESSAGE_BYTES, 5]
        source.disable("dbo.t", "dbo_t")  # Capture would refuse values this long.
        source.insert("dbo.t", *({"id": id, "v": "x" * size} for id, size in enumerate(sizes)))
        source.enable("dbo.t")
        assert summarize(reader.drain()) == [("snapshot", 0), ("snapshot", 3)]
        (whole, _), (cut, reason) = reader.rejected
        assert decoded(whole.value)["v"] == "x" * MAX_MESSAGE_BYTES
        assert (decoded(cut.key), len(cut.value)) == ({"id": 2}, 2 * MAX_MESSAGE_BYTES)
        assert re.search("dbo.t is over .* `exclude`. This dead letter holds its first", reason)
        assert len({DeadLetter.of(letter, "", 1, "").record()[0] for letter in (whole, cut)}) == 2


GUID = "6f9619ff-8b86-d011-b42d-00c04fc964ff"
TYPES = [
    ("bit", "1", "bool", True),
    ("tinyint", "255", "int16", 255),
    ("smallint", "-32768", "int16", -32768),
    ("int", "2147483647", "int32", 2147483647),
    ("bigint", "9007199254740993", "int64", 9007199254740993),
    ("decimal(38,20)", "'-123456789012345678.00000000000000000001'", "decimal(38,20)", None),
    ("numeric(6,2)", "'-0.05'", "decimal(6,2)", None),
    ("money", "'922337203685477.5807'", "decimal(19,4)", None),
    ("smallmoney", "'1.0001'", "decimal(10,4)", None),
    ("real", "0.5", "float32", Decimal("0.5")),
    ("float", "0.30000000000000004", "float64", Decimal("0.30000000000000004")),
    ("char(5)", "'pé'", "text", "pé   "),
    ("varchar(8000)", "'São João'", "text", "São João"),
    ("nchar(2)", "N'漢'", "text", "漢 "),
    ("nvarchar(20)", "N'😀 \"a\"'", "text", '😀 "a"'),
    ("varchar(max)", "''", "text", ""),
    ("text", "'ç'", "text", "ç"),
    ("ntext", "N'ñ'", "text", "ñ"),
    ("xml", "N'<a>é</a>'", "text", "<a>é</a>"),
    ("binary(3)", "0x01", "bytes", "AQAA"),
    ("varbinary(max)", "0x00ff", "bytes", "AP8="),
    ("image", "0xff", "bytes", "/w=="),
    ("hierarchyid", "0x58", "bytes", "WA=="),
    ("uniqueidentifier", f"'{GUID.upper()}'", "uuid", GUID),
    ("date", "'0001-01-01'", "date", None),
    ("time", "'23:59:59.9999999'", "time", None),
    ("smalldatetime", "'2031-05-06T07:08:00'", "timestamp", None),
    ("datetime", "'2031-05-06T07:08:09.997'", "timestamp", None),
    ("datetime2", "'9999-12-31T23:59:59.9999999'", "timestamp", None),
    ("datetimeoffset", "'2031-05-06T07:08:09.1234567-03:00'", "timestamptz", None),
]


class TestColumns:
    def test_every_type_arrives_without_loss_and_alike_in_snapshots_and_changes(self, source, reader):
        names = [f"c{n}" for n in range(len(TYPES))]
        columns = ", ".join(f"{name} {type_}" for name, (type_, *_) in zip(names, TYPES, strict=True))
        source.create("dbo.t", f"id int PRIMARY KEY, {columns}, twice AS (id * 2), version rowversion")
        insert = f"INSERT INTO dbo.t (id, {', '.join(names)}) VALUES (?, {', '.join(each[1] for each in TYPES)})"
        source.sql(insert, 1)
        messages = reader.drain()
        source.sql(insert, 2)
        source.sql("INSERT INTO dbo.t (id) VALUES (3)")
        *messages, nulls = messages + reader.drain()
        assert summarize(messages) == [("snapshot", 1), ("insert", 2)]
        expected = [
            (Decimal if "decimal" in kind else str)(text.strip("'")) if value is None else value
            for _, text, kind, value in TYPES
        ]
        for message in messages:
            row, types = decoded(message.value), decoded(message.header("duto-types"))
            assert list(row) == list(types) == ["id", *names, "version"]
            assert [(row[name], type(row[name])) for name in names] == [(value, type(value)) for value in expected]
            assert [types[name] for name in names] == [kind for _, _, kind, _ in TYPES]
            assert (types["version"], len(base64.b64decode(row["version"]))) == ("bytes", 8)
        assert {decoded(nulls.value)[name] for name in names} == {None}

    @pytest.mark.parametrize("type_", ["nchar(2)", "nvarchar(9)", "nvarchar(max)", "ntext"])
    def test_half_of_a_surrogate_pair_is_a_dead_letter(self, source, reader, type_):
        source.create("dbo.t", f"id int PRIMARY KEY, v {type_}")
        for id, op in [(1, "snapshot"), (3, "insert")]:
            source.sql("INSERT INTO dbo.t (id, v) VALUES (?, CAST(? AS nvarchar(9)))", id, utf16("a\ud83d"))
            put(source, id + 1)
            assert summarize(reader.drain()) == [(op, id + 1)]
        assert [decoded(letter.value) for letter, _ in reader.rejected] == [{"id": id, "v": "a\ud83d"} for id in (1, 3)]
        assert all("half of a surrogate pair" in reason for _, reason in reader.rejected)

    def test_a_pair_that_the_node_cuts_is_not_blamed(self, source, reader):
        source.create("dbo.t", "id int PRIMARY KEY, v nvarchar(max)")
        source.disable("dbo.t", "dbo_t")
        source.insert("dbo.t", {"id": 1, "v": "x" * (2 * MAX_MESSAGE_BYTES - 1) + "😀"})
        source.enable("dbo.t")
        assert reader.drain() == []
        [(_, reason)] = reader.rejected
        assert "dbo.t is over" in reason

    def test_a_key_with_half_of_a_pair_is_a_dead_letter_that_the_scan_gets_past(self, source, reader):
        source.create("dbo.t", "k nvarchar(9) NOT NULL, n decimal(5,2) NOT NULL, PRIMARY KEY (k, n)")
        for k, n in [("a", 1), ("b\ud83d", 1), ("b\ud83d", 2), ("c", 1)]:
            source.sql("INSERT INTO dbo.t (k, n) VALUES (CAST(? AS nvarchar(9)), ?)", utf16(k), n)
        reader.restart(page_rows=1)
        assert summarize(reader.drain(restarting=True)) == [("snapshot", "a", 1), ("snapshot", "c", 1)]
        source.sql("UPDATE dbo.t SET k = 'b' WHERE n = 2")
        assert summarize(reader.drain()) == [("insert", "b", 2)]
        letters = [letter for letter, _ in reader.rejected]
        told = [("snapshot", "1.00"), ("snapshot", "2.00"), ("delete", "2.00")]
        assert summarize(letters) == [(op, "b\ud83d", n) for op, n in told]
        assert len({DeadLetter.of(letter, "", 1, "").record()[0] for letter in letters}) == 3

    def test_a_type_that_would_lose_something_must_be_excluded(self, source, reader):
        source.create("dbo.t", "id int PRIMARY KEY, v nvarchar(9), odd sql_variant")
        put(source, 1)
        assert "odd of dbo.t is a sql_variant" in error_message(reader.drain)
        for exclude, flaw in [(["ODD"], "no column of exactly that name"), (["odd", "id"], "needs the column id")]:
            reader.restart(tables=[{"name": "t", "exclude": exclude}])
            assert flaw in error_message(reader.drain)
        reader.restart(tables=[{"name": "t", "exclude": ["odd"]}])
        assert [decoded(message.value) for message in reader.drain()] == [{"id": 1, "v": "v1"}]

    def test_odd_names_stay_names(self, source, reader):
        table, column = "[dbo].[Itens.do]] 'pedido'; --?]", 'preço] "x", ?'
        source.create(table, '[chave ]]] int PRIMARY KEY, [preço]] "x", ?] int', capture_instance="any name")
        source.insert(table, {"chave ]": 1, column: 2}, {"chave ]": 2, column: 2})
        reader.restart(tables=[table], page_rows=1)
        messages = reader.drain()
        source.insert(table, {"chave ]": 3, column: 2})
        messages += reader.drain()
        assert [decoded(message.value) for message in messages] == [{"chave ]": n, column: 2} for n in (1, 2, 3)]
        assert messages[0].header("duto-table") == b"Itens.do] 'pedido'; --?"

    def test_a_table_without_a_primary_key_needs_a_unique_index(self, source, reader):
        source.create("dbo.t", "id int NOT NULL, v nvarchar(9)")
        put(source, 1)
        assert "dbo.t has no key" in error_message(reader.drain)
        source.sql("CREATE UNIQUE INDEX by_id ON dbo.t (id)")
        source.enable("dbo.t", capture_instance="second", index_name="by_id")
        assert summarize(reader.drain()) == [("snapshot", 1)]


KEYS = {
    "uniqueidentifier": [str(uuid.UUID(int=random.Random(n).getrandbits(128))) for n in range(6)],
    "varchar(9)": ["a", "B", "c-d", "cc", "É"],
    "nvarchar(9)": ["", "a", "B", "ç", "漢"],
    "decimal(30,9)": ["-10", "0", "0.000000001", "9", "100000000000000000000.000000001", "100000000000000000000"],
    "datetime2": [f"2031-05-06T07:08:09.000000{n}" for n in range(3)],
    "datetime": ["2031-05-06T07:08:09.003", "2031-05-06T07:08:09.007", "2031-05-06T07:08:09"],
    "datetimeoffset": ["2031-05-06T07:00:00+05:00", "2031-05-06T06:00:00-03:00", "2031-05-06T05:00:00+00:00"],
    "varbinary(4)": [b"\x01", b"\xff", b"\x01\x02"],
    "real": [0.1, 0.2, 1e20],
}


class TestSnapshots:
    def test_it_resumes_after_any_row_in_the_servers_order_of_keys(self, source, reader):
        tables = [f"dbo.t{n}" for n in range(len(KEYS))]
        for table, (type_, keys) in zip(tables, KEYS.items(), strict=True):
            source.create(table, f"a {type_} NOT NULL, b int NOT NULL, PRIMARY KEY (a, b DESC)")
            source.insert(table, *({"a": key, "b": b} for key in keys for b in (1, 2)))
        reader.restart(tables=tables, page_rows=1)
        messages = reader.drain(restarting=True)
        for table, (type_, keys) in zip(tables, KEYS.items(), strict=True):
            found = [message.key for message in messages if message.route == table.replace(".", "-")]
            assert len(found) == len(set(found)) == 2 * len(keys), type_

    def test_what_changes_before_and_during_it_is_not_missed(self, source, reader):
        source.create("dbo.t", PLAIN)
        put(source, *range(10, 20))
        source.capture()
        source.sql("DELETE FROM dbo.t WHERE id = 19")
        reader.restart(page_rows=3)
        assert len(reader.read().messages) == 3
        source.sql("UPDATE dbo.t SET v = 'behind the scan' WHERE id = 10")
        source.sql("UPDATE dbo.t SET id = 1 WHERE id = 18")
        source.sql("UPDATE dbo.t SET id = 30 WHERE id = 11")
        reader.drain(restarting=True)
        require_mirror(source, reader)

    @pytest.mark.parametrize("captured_before", [False, True])
    def test_a_table_that_capture_has_not_reached_is_followed_from_its_start(self, source, reader, captured_before):
        if captured_before:
            source.create("dbo.other", PLAIN)
            source.capture()
        source.create("dbo.t", PLAIN)
        put(source, 1)
        assert summarize(reader.read().messages) == [("snapshot", 1)]
        assert reader.read().messages == []
        put(source, 2)
        assert summarize(reader.drain()) == [("insert", 1), ("insert", 2)]

    def test_an_added_table_is_snapshotted_while_the_others_continue(self, source, reader):
        start_following(source, reader, 1)
        source.create("dbo.u", PLAIN)
        put(source, 7, 8, 9, table="dbo.u")
        put(source, 2)
        reader.restart(tables=["dbo.u", "dbo.t"], page_rows=2)
        assert summarize(reader.drain()) == [("snapshot", 7), ("snapshot", 8), ("insert", 2), ("snapshot", 9)]
        reader.restart(tables=["dbo.u"])
        assert (reader.drain(), list(reader.checkpoints)) == ([], ["dbo-u"])

    def test_a_recreated_topic_is_snapshotted_again(self, source, reader):
        start_following(source, reader, 1, 2)
        reader.forget_topic("dbo-t")
        reader.restart()
        assert summarize(reader.drain()) == [("snapshot", 1), ("snapshot", 2)]

    def test_a_new_generation_deletes_the_keys_that_are_gone_since_the_last(self, source, reader):
        start_following(source, reader, 1, 2)
        source.sql("DELETE FROM dbo.t WHERE id = 1")
        reader.checkpoints = {}
        reader.restart()
        assert summarize(reader.drain()) == [("snapshot", 2), ("delete", 1)]


class TestInterruptions:
    @pytest.fixture
    def interrupt(self, source, monkeypatch):
        """Ends the next query of dbo.t's rows or changes after two rows, with this message and no exception."""
        if source.server.real:
            pytest.skip("A real server cannot be made to fail at a chosen row")
        execute, pending = Cursor.execute, []

        def interrupted(self, query, *arguments, **options):
            execute(self, query, *arguments, **options)
            if "t.[v]" in query and pending:
                self.interrupt(2, *pending.pop())
            return self

        monkeypatch.setattr(Cursor, "execute", interrupted)
        return lambda *message: pending.append(message)

    @pytest.mark.parametrize(
        "message", [("40001", 1205, "chosen as the deadlock victim"), ("01S01", 0, "Error in row")]
    )
    def test_an_error_among_the_rows_is_not_their_end(self, source, reader, interrupt, message):
        source.create("dbo.t", PLAIN)
        for op, ids in [("snapshot", (1, 2, 3)), ("insert", (4, 5, 6))]:
            put(source, *ids)
            interrupt(*message)
            with pytest.raises(Unavailable, match=message[2]):
                reader.drain()
            assert summarize(reader.read().messages) == [(op, id) for id in ids]

    def test_a_connection_that_breaks_inside_a_large_value_is_an_outage(self, source, reader, interrupt, monkeypatch):
        monkeypatch.setattr(Cursor, "interrupt", lambda cursor, *_: cursor.cut_link())
        source.create("dbo.t", PLAIN)
        put(source, 1)
        interrupt()
        with pytest.raises(Unavailable, match="broke off"):
            reader.drain()
        assert summarize(reader.drain()) == [("snapshot", 1)]

    def test_a_mere_warning_is_no_error(self, source, reader, interrupt):
        interrupt("01004", 0, "String data, right truncation")
        start_following(source, reader, 1, 2)

    def test_a_lock_timeout_among_the_rows_is_a_lock_timeout(self, source, reader, interrupt):
        source.create("dbo.t", PLAIN)
        put(source, 1, 2, 3)
        interrupt("42000", 1222, "Lock request time out period exceeded.")
        assert (reader.drain(), len(reader.warnings)) == ([], 1)
        reader.restart()
        assert summarize(reader.drain()) == [("snapshot", id) for id in (1, 2, 3)]

    def test_a_locked_row_holds_up_only_its_own_table(self, source, reader, monkeypatch):
        monkeypatch.setattr("duto_nodes.inputs.sqlserver_cdc.table._LOCK_BACKOFF_SECONDS", 2)
        for table in ("dbo.t", "dbo.u"):
            source.create(table, PLAIN)
        put(source, 1, 2, 3)
        put(source, 7, 8, 9, table="dbo.u")
        source.capture()
        reader.restart(tables=["dbo.t", "dbo.u"], page_rows=1)
        messages = []

        def read(count):
            wait_for(lambda: messages.extend(reader.read().messages) or len(messages) >= count)
            return [id for _, id in summarize(messages)]

        assert read(2) == [1, 7]
        before, tries = reader.checkpoints["dbo-t"], queries(monkeypatch, "[dbo].[t] AS t")
        with source.transaction(commit=False):
            source.sql("UPDATE dbo.t SET v = 'held' WHERE id = 2")
            assert read(4) == [1, 7, 8, 9]
            assert (reader.checkpoints["dbo-t"], len(tries)) == (before, 1)
        assert read(6) == [1, 7, 8, 9, 2, 3]
        [warning] = reader.warnings
        assert "dbo.t was locked" in warning
        require_mirror(source, reader)


class TestKeyChanges:
    def recreate(self, source, reader, was, now, value, *, checkpoint):
        """Reads a table with the key `was`, and recreates it with the key `now`."""
        reader.restart(on_gap="snapshot")
        source.create("dbo.t", f"{was} PRIMARY KEY")
        source.insert("dbo.t", {was.split()[0]: value})
        assert len(reader.drain()) == 1
        source.sql("DROP TABLE dbo.t")
        source.create("dbo.t", f"{now} PRIMARY KEY")
        source.insert("dbo.t", {now.split()[0]: value})
        if not checkpoint:
            reader.checkpoints = {}
        reader.restart()

    @pytest.mark.parametrize(
        ("was", "now", "value", "checkpoint", "told"),
        [
            ("id decimal(9,1)", "id decimal(9,2)", "1.5", True, "(id decimal of scale 1), and is now (id decimal of"),
            ("id datetime2(3)", "id datetime2", "2031-05-06T07:08:09.5", True, "is now (id datetime2(7))"),
            ("id nchar(2)", "id nchar(3)", "a", True, "was (id nchar(2)), and is now (id nchar(3))"),
            ("id datetime2(3)", "id datetime2", "2031-05-06T07:08:09.5", False, "is now (id datetime2(7))"),
            ("id varchar(2)", "id char(3)", "a", False, "was (id varchar), and is now (id char(3))"),
            ("id int", "id varchar(9)", 1, True, "was (id integer), and is now (id varchar)"),
            ("id int", "id decimal(9,2)", 1, False, "was (id integer), and is now (id decimal of scale 2)"),
            ("id int", "n int", 1, False, "was (id integer), and is now (n integer)"),
        ],
    )
    def test_a_key_whose_values_are_written_differently_needs_a_new_topic(
        self, source, reader, was, now, value, checkpoint, told
    ):
        self.recreate(source, reader, was, now, value, checkpoint=checkpoint)
        assert told in error_message(reader.drain)
        reader.restart(tables=[{"name": "dbo.t", "topic": "second"}])
        assert [op for op, _ in summarize(reader.drain())] == ["snapshot"]

    @pytest.mark.parametrize("checkpoint", [True, False])
    def test_a_wider_integer_is_the_same_key(self, source, reader, checkpoint):
        self.recreate(source, reader, "id int", "id bigint", 1, checkpoint=checkpoint)
        assert summarize(reader.drain()) == [("snapshot", 1)]


class TestGaps:
    def overtake(self, source):
        source.sql("DELETE FROM dbo.t WHERE id < 4")
        put(source, 20)
        source.capture()
        source.clean_up("dbo_t")

    def test_cleanup_that_overtakes_stops_the_node_until_a_snapshot_is_asked_for(self, source, reader):
        start_following(source, reader, 1, 5)
        self.overtake(source)
        for _ in range(2):
            assert re.search("dbo.t are missing: cleanup removed them .* snapshot: 2", error_message(reader.read))
        reader.restart(tables=[{"name": "dbo.t", "snapshot": 2}])
        assert summarize(reader.drain()) == [("snapshot", 5), ("snapshot", 20), ("delete", 1)]

    def test_or_it_snapshots_again_and_deletes_each_stale_key_once_through_a_restart(self, source, reader, monkeypatch):
        monkeypatch.setattr("duto_nodes.inputs.cdc.topics._RECORDS_PER_CALL", 3)
        start_following(source, reader, 0, 1, 2, 3, 4, on_gap="snapshot", page_rows=2)
        source.sql("DELETE FROM dbo.t WHERE id = 0")
        reader.drain()
        self.overtake(source)
        messages = []
        wait_for(lambda: messages.extend(reader.read().messages) or len(messages) > 2)
        reader.restart()
        messages += reader.drain()
        assert summarize(messages) == [("snapshot", 4), ("snapshot", 20), ("delete", 1), ("delete", 2), ("delete", 3)]
        assert messages[-1].header("duto-types") == b'{"id":"int32","v":"text"}'
        assert "cleanup removed them" in reader.warnings[0]

    def test_the_gap_of_every_table_is_reported_when_many_have_one_at_once(self, source, reader):
        tables = [f"dbo.t{number}" for number in range(5)]
        for table in tables:
            source.create(table, PLAIN)
            put(source, 1, table=table)
        reader.restart(tables=tables, on_gap="snapshot")
        reader.drain()
        for table in tables:
            source.disable(table, table.replace(".", "_"))
            put(source, 2, table=table)
            source.enable(table)
        with capture_logs() as logged:
            reader.drain()
        reported = " ".join([*reader.warnings, *(record["event"] for record in logged)])
        assert [table for table in tables if table not in reported] == []

    def test_cleanup_during_a_read_is_noticed(self, source, reader, monkeypatch):
        start_following(source, reader, 1)
        put(source, 2)
        put(source, 3)
        before_query(monkeypatch, "_CT", lambda: source.clean_up("dbo_t"))
        assert "cleanup removed them" in error_message(reader.drain)
        assert reader.rows() == [(1, "v1")]

    def test_a_quiet_table_never_looks_overtaken(self, source, reader):
        start_following(source, reader, 1)
        source.create("dbo.busy", PLAIN)
        for id in range(3):
            put(source, id, table="dbo.busy")
            assert reader.drain() == []
            source.clean_up("dbo_t")
            reader.restart()
        put(source, 2)
        assert summarize(reader.drain()) == [("insert", 2)]

    def test_disabling_and_enabling_capture_is_a_gap(self, source, reader):
        start_following(source, reader, 1)
        source.disable("dbo.t", "dbo_t")
        put(source, 2)
        source.enable("dbo.t")
        assert "their capture instance was dropped" in error_message(reader.drain)

    def test_a_database_that_lacks_a_commit_that_was_read_is_a_gap(self, source, reader):
        start_following(source, reader, 1)
        put(source, 2)
        reader.drain()
        source.sql("DELETE FROM cdc.lsn_time_mapping WHERE start_lsn = sys.fn_cdc_get_max_lsn()")
        reader.restart()
        assert "as after a restore" in error_message(reader.drain)

    def test_a_restored_database_that_gave_the_same_lsn_to_another_commit_is_a_gap(self, source, reader):
        start_following(source, reader, 1)
        source.sql(
            "UPDATE cdc.lsn_time_mapping SET tran_end_time = '2001-02-03T04:05:06' "
            "WHERE start_lsn = sys.fn_cdc_get_max_lsn()"
        )
        reader.restart()
        assert "as after a restore" in error_message(reader.drain)

    def test_a_restore_to_the_middle_of_a_snapshot_is_a_gap(self, source, reader):
        source.create("dbo.t", PLAIN)
        put(source, 1, 2, 3)
        source.capture()
        reader.restart(page_rows=1)
        reader.read()
        source.sql("UPDATE dbo.t SET v = 'undone' WHERE id = 2")
        source.capture()
        assert decoded(reader.read().messages[0].value)["v"] == "undone"
        source.sql("DELETE FROM cdc.lsn_time_mapping WHERE start_lsn = sys.fn_cdc_get_max_lsn()")
        reader.restart()
        assert "as after a restore" in error_message(reader.read)

    def test_a_recreated_table_is_a_gap_and_may_not_change_its_key(self, source, reader):
        start_following(source, reader, 1)
        source.sql("DROP TABLE dbo.t")
        source.create("dbo.t", "id int, v nvarchar(9) PRIMARY KEY")
        reader.restart()
        assert "no longer the table that was being read" in error_message(reader.drain)
        reader.restart(on_gap="snapshot")
        assert "was (id integer), and is now (v nvarchar)" in error_message(reader.drain)


class TestSchemaChanges:
    @pytest.mark.parametrize("restarting", [False, True])
    def test_it_switches_to_the_second_instance_with_no_gap_or_repeat(self, source, reader, restarting):
        start_following(source, reader, page_rows=1)
        put(source, 1)
        source.sql("ALTER TABLE dbo.t ADD w int")
        source.insert("dbo.t", {"id": 2, "w": 2})
        source.enable("dbo.t", capture_instance="a_second")
        source.insert("dbo.t", {"id": 3, "w": 3}, {"id": 4, "w": 4})
        messages = reader.drain(restarting=restarting)
        source.clean_up("dbo_t")
        source.clean_up("a_second")
        source.insert("dbo.t", {"id": 5, "w": 5})
        messages += reader.drain(restarting=restarting)
        source.disable("dbo.t", "dbo_t")
        source.insert("dbo.t", {"id": 6, "w": 6})
        messages += reader.drain()
        assert summarize(messages) == [("insert", id) for id in range(1, 7)]
        assert [decoded(message.value).get("w") for message in messages] == [None, None, 3, 4, 5, 6]

    def test_an_old_instance_that_is_dropped_unread_is_a_gap(self, source, reader):
        start_following(source, reader)
        put(source, 1)
        source.enable("dbo.t", capture_instance="second")
        source.disable("dbo.t", "dbo_t")
        assert "their capture instance was dropped" in error_message(reader.drain)

    def test_a_new_type_is_sent_and_a_dropped_column_is_null(self, source, reader):
        start_following(source, reader, columns="id int PRIMARY KEY, v int, gone int")
        source.sql("ALTER TABLE dbo.t ALTER COLUMN v bigint")
        source.sql("ALTER TABLE dbo.t DROP COLUMN gone")
        source.insert("dbo.t", {"id": 1, "v": 2**40})
        messages = reader.drain()
        reader.restart(tables=[{"name": "dbo.t", "snapshot": 2}])
        messages += reader.drain()
        assert summarize(messages) == [("insert", 1), ("snapshot", 1)]
        for message in messages:
            assert decoded(message.value) == {"id": 1, "v": 2**40, "gone": None}
            assert decoded(message.header("duto-types"))["v"] == "int64"


class TestSetup:
    @pytest.mark.parametrize("action", ["check", "drain"])
    def test_each_missing_step_has_its_own_message_whose_t_sql_fixes_it(
        self, sqlserver, bootstrap_servers, tmp_path, action
    ):
        with closing(Source(sqlserver, cdc=False)) as source:
            source.sql(f"CREATE TABLE dbo.t ({PLAIN})")
            put(source, 1)
            reader = SqlServerReader(source, bootstrap_servers, tmp_path)
            for cause in [
                "not enabled in the database",
                "does not exist, or .* has no permission",
                "not enabled for the table dbo.t",
                "no permission to read the change tables",
            ]:
                message = error_message(reader.check if action == "check" else reader.read)
                assert re.search(cause, message)
                run_fix(source, message)
            assert reader.check() == f"can read the rows and changes of 1 table in {source.name}"
            assert summarize(reader.read().messages) == [("snapshot", 1)]
            reader.restart()

    def test_errors_are_understood_whatever_the_logins_language(self, source, reader):
        source.create("dbo.t", PLAIN)
        source.sql(f"ALTER LOGIN {source.name} WITH DEFAULT_LANGUAGE = Brazilian")
        source.sql(f"REVOKE SELECT ON SCHEMA::cdc FROM {source.name}")
        assert "no permission to read the change tables" in error_message(reader.check)

    def test_a_gating_role_is_named(self, source, reader):
        source.create("dbo.t", PLAIN, role_name="cdc readers")
        put(source, 1)
        message = error_message(reader.drain)
        assert "ALTER ROLE [cdc readers] ADD MEMBER" in message
        run_fix(source, message)
        assert summarize(reader.drain()) == [("snapshot", 1)]

    def test_a_stopped_capture_job_is_reported_and_nothing_is_lost(self, source, reader):
        start_following(source, reader, 1)
        put(source, 2)
        reader.restart(capture_timeout="300ms")
        message = error_message(lambda: wait_for(lambda: reader.read().messages))
        assert re.search("capture job has captured nothing since .* EXEC sys.sp_cdc_start_job", message)
        assert error_message(reader.read) == error_message(reader.check) == message
        reader.restart(capture_timeout="15m")
        assert summarize(reader.drain()) == [("insert", 2)]

    def test_check_warns_of_a_collation_that_capture_gets_wrong(self, source, reader):
        source.create("dbo.t", "id int PRIMARY KEY, v varchar(9) COLLATE Latin1_General_CI_AS, w varchar(9)")
        assert "; v of dbo.t may be captured wrongly" in reader.check()


def test_a_repair_sends_each_row_again_or_a_delete_and_only_once(source, reader):
    start_following(source, reader, *range(1, 61))
    reader.checkpoints |= to_checkpoints("dbo-t", [b'{"id":%d}' % id for id in (99, *range(2, 61))])
    reader.restart()
    assert summarize(reader.drain(restarting=True)) == [("delete", 99), *(("snapshot", id) for id in range(2, 61))]
    assert list(reader.checkpoints) == ["dbo-t"]
