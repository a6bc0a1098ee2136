"""Tests `output.snowflake` on a fake server and, if the environment names an account, on Snowflake itself."""

import json
import os
import re
import time
import tracemalloc
from contextlib import ExitStack
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from snowflake.connector.errors import ProgrammingError

from duto_nodes.connections.snowflake.session import Session
from duto_nodes.formats.changes import Kind, SourceType
from duto_nodes.outputs.snowflake import NODE, flush
from duto_nodes.outputs.snowflake.catalog import FORMAT1_COMMENT, Column
from duto_nodes.outputs.snowflake.values import convert_field
from duto_nodes.outputs.tables.rows import FieldValues, RawNumber
from duto_runtime.sdk.errors import Fenced, Misconfigured, Rejected, Unavailable
from duto_runtime.sdk.message import Message, Partition
from duto_runtime.testing import OutputConformance
from tests.support.change_events import EVERY_TYPE, EVERY_VALUE, change
from tests.support.postgres_output import batch, delete, failure
from tests.support.snowflake import SnowflakeDestination, unregistered_key
from tests.support.snowflake_output import Driver, fake_snowflake  # noqa: F401
from tests.support.snowflake_server import Warehouse

PREFIX = "DUTO_TEST_SNOWFLAKE_"
UPSERT = {"mode": "upsert", "key": ["id"]}
ID = {"id": SourceType(Kind.INT32)}
P0 = Partition("topic", 0)
fake_only = pytest.mark.parametrize("account", ["fake"], indirect=True)


@pytest.fixture(params=["fake", "real"])
def account(request):
    if request.param == "fake":
        return request.getfixturevalue("fake_account")
    given = {name.removeprefix(PREFIX).lower(): value for name, value in os.environ.items() if name.startswith(PREFIX)}
    if not given:
        pytest.skip(f"The real service needs {PREFIX}ACCOUNT, _USERNAME, _PRIVATE_KEY, _DATABASE and _WAREHOUSE")
    return given


@pytest.fixture
def db(account, tmp_path):
    with Driver(account) as driver, ExitStack() as driver.stack:
        driver.scratch, driver.late = tmp_path, []
        yield driver


def interrupt_at(monkeypatch, marker, action):
    """Calls `action` just before the first statement that contains `marker`."""
    run = Session.run

    def interrupted(session, statement, *parameters):
        if marker in statement:
            monkeypatch.setattr(Session, "run", run)
            action()
        return run(session, statement, *parameters)

    monkeypatch.setattr(Session, "run", interrupted)


def crash():
    raise Unavailable("interrupted")


class TestConformance(OutputConformance):
    @pytest.fixture
    def destination(self, fake_account):
        with Warehouse(fake_account) as warehouse:
            yield SnowflakeDestination(warehouse)


def test_tables_and_columns_are_created_and_names_stay_text(db):
    node, odd = db.open(), 'a"; DROP TABLE t; -- ? %s $x'
    assert db.deliver(node, {"id": 1, "ok": True, "later": None, "doc": {"a": [1]}, odd: "x\0y"}) == {}
    assert db.deliver(node, {"ID": 2, "later": "", "x" * 300 + "a": 1, "x" * 300 + "b": 2}) == {}
    types = db.types()
    assert (types["ID"], types["OK"], types["DOC"], len(types)) == ("NUMBER(38,0)", "BOOLEAN", "VARIANT", 7)
    first, second = db.sql("SELECT * FROM t ORDER BY id")
    assert (first[:2], json.loads(first[2]), first[3:]) == ((1, True), {"a": [1]}, ("x\0y", None, None, None))
    assert second == (2, None, None, None, "", 1, 2)


def test_every_digit_is_kept_as_a_column_widens(db):
    node = db.open()
    assert db.deliver(node, b'{"id":1,"v":9007199254740993}') == {}
    rejections = db.deliver(node, b'{"id":2,"v":0.1000000000000000055511}', b'{"id":3,"v":1e-23}', b'{"id":4,"v":1e99}')
    assert list(rejections) == [1, 2]
    found = db.column("SELECT CAST(v AS VARCHAR) FROM t ORDER BY id")
    assert list(map(Decimal, found)) == [9007199254740993, Decimal("0.1000000000000000055511")]


@pytest.mark.parametrize("step", ['RENAME COLUMN "W"', "ADD COLUMN", "IS NOT NULL", "DROP COLUMN"])
def test_an_interrupted_widening_loses_nothing(db, monkeypatch, step):
    db.deliver(node := db.open(), {"id": 1, "v": 7, "w": "x"})
    interrupt_at(monkeypatch, step, crash)
    with pytest.raises(Unavailable):
        db.deliver(node, {"id": 2, "v": 0.5})
    assert db.load({"id": 2, "v": 0.5}, epoch=2) == {}
    assert db.sql("SELECT * FROM t ORDER BY id") == [(1, 7, "x"), (2, Decimal("0.5"), None)]


def test_one_decimal_value_breaks_no_view(db):
    db.deliver(node := db.open(**UPSERT), {"total": 7, "id": 1, "doc": {"a": 1}, "s": "x"})
    db.sql("ALTER TABLE t ADD COLUMN own VARCHAR(5) COLLATE 'en-ci' COMMENT 'The shop''s'")
    db.sql("CREATE VIEW seen AS SELECT * FROM t")
    before = db.sql("DESCRIBE TABLE t")
    assert db.deliver(node, {"id": 2, "total": 0.5}) == {}
    assert db.sql("SELECT id, total, s FROM seen ORDER BY id") == [(1, 7, "x"), (2, Decimal("0.5"), None)]
    assert db.sql("DESCRIBE TABLE t")[2:] == before[2:]
    assert json.loads(db.column("SELECT doc FROM t WHERE id = 1")[0]) == {"a": 1}


@fake_only
def test_a_default_collation_makes_no_two_keys_one(db):
    db.sql("ALTER DATABASE duto SET DEFAULT_DDL_COLLATION = 'en-ci'")
    db.stack.callback(db.sql, "ALTER DATABASE duto SET DEFAULT_DDL_COLLATION = ''")
    db.deliver(node := db.open(**UPSERT), {"id": "a", "n": 1}, {"id": "A", "n": 2})
    db.deliver(node, {"id": "b", "n": 3})
    db.deliver(node, {"id": "B", "n": 4})
    assert db.column("SELECT id FROM t ORDER BY n") == ["a", "A", "b", "B"]


def test_a_session_does_not_take_the_accounts_calendar_or_order_of_nulls(db):
    names = ("WEEK_START", "WEEK_OF_YEAR_POLICY", "DEFAULT_NULL_ORDERING")
    assert [db.sql(f"SHOW PARAMETERS LIKE '{name}'")[0][1] for name in names] == ["0", "0", "LAST"]


@pytest.mark.parametrize("other", [b"0.123456789012", b"1" + b"0" * 35], ids=["widened", "outgrown"])
def test_a_column_that_another_node_changed_is_not_widened_by_an_old_plan(db, other):
    db.deliver(node := db.open(), {"id": 1, "v": 7})
    node.write(batch({"id": 2, "v": 0.5}))
    db.deliver(db.open(node=4), b'{"id":3,"v":%b}' % other)
    with pytest.raises(Unavailable, match="changed by another session"):
        node.commit({})
    assert list(map(Decimal, db.column("SELECT CAST(v AS VARCHAR) FROM t ORDER BY id"))) == [7, Decimal(other.decode())]


@fake_only
@pytest.mark.parametrize(
    ("rest", "change", "reason"),
    [
        (" NOT NULL", None, "NOT NULL"),
        (", PRIMARY KEY (v)", None, "primary key"),
        (", later NUMBER DEFAULT 1", None, '"LATER", which must be copied with it'),
        ("", "CLUSTER BY (v)", "clustering key"),
        ("", "MODIFY COLUMN V SET MASKING POLICY P", "masking policy"),
        ("", "ADD ROW ACCESS POLICY P ON (w)", "row access policy P"),
        ("", "ADD ROW ACCESS POLICY UNLISTED ON (w)", "hides rows"),
    ],
)
def test_a_column_that_cannot_be_copied_is_not_widened(db, rest, change, reason):
    db.sql(f"CREATE TABLE t (w NUMBER, v NUMBER COMMENT '{FORMAT1_COMMENT}'{rest})")
    db.sql("INSERT INTO t (w, v) VALUES (1, 7)")
    if change:
        db.sql(f"ALTER TABLE t {change}")
    dead = db.load({"v": 0.5}, {"v": 8})
    assert list(dead) == [0]
    assert re.search(rf"{reason}.*Replace it with a NUMBER\(38,1\)", dead[0])
    assert (db.types()["V"], db.column("SELECT v FROM t ORDER BY v")) == ("NUMBER(38,0)", [7, 8])


@fake_only
def test_a_widening_is_not_finished_under_a_new_policy(db, monkeypatch):
    db.deliver(node := db.open(), {"v": 7})
    interrupt_at(monkeypatch, "IS NOT NULL", crash)
    with pytest.raises(Unavailable):
        db.deliver(node, {"v": 0.5})
    db.sql("ALTER TABLE t ADD ROW ACCESS POLICY P ON (v)")
    with pytest.raises(Misconfigured, match="cannot finish widening"):
        db.load({"v": 0.5}, epoch=2)
    assert db.column("SELECT _duto_old_v FROM t") == [7]


def test_a_table_that_logs_errors_still_gives_dead_letters(db):
    db.sql("CREATE TABLE t (id NUMBER CHECK (id > 0))")
    db.sql("ALTER TABLE t SET ERROR_LOGGING = TRUE")
    db.load({"id": 0}, {"id": 1})
    assert ([message.value for message, _ in db.late], db.column("SELECT id FROM t")) == ([b'{"id": 0}'], [1])


def test_an_account_that_does_not_know_error_logging_signs_in(db, monkeypatch):
    def refuse():
        raise ProgrammingError("invalid parameter 'OPT_OUT_ERROR_LOGGING'", errno=1006, sqlstate="22023")

    interrupt_at(monkeypatch, "OPT_OUT_ERROR_LOGGING", refuse)
    assert db.node().check().startswith("signed in")


@fake_only
def test_new_rows_that_lack_a_required_column_are_found_at_once(db):
    db.sql("CREATE TABLE t (id NUMBER, a VARCHAR NOT NULL, b VARCHAR)")
    db.sql("INSERT INTO t VALUES (1, 'old', NULL), (2, 'old', NULL)")
    node, new = db.open(**UPSERT), [{"id": n} for n in range(10, 1000)]
    db.deliver(node, {"id": 1, "b": "x"}, delete(b"2"), {"id": 2}, {"id": 3, "a": "new"}, {"id": 3, "b": "y"}, *new)
    db.deliver(node, {"id": 3, "b": "z"}, {"id": 4})
    assert [json.loads(message.value) for message, _ in db.late] == [{"id": 2}, *new, {"id": 4}]
    assert all('"A" is NOT NULL' in reason for _, reason in db.late)
    assert db.sql("SELECT * FROM t ORDER BY id") == [(1, "old", "x"), (3, "new", "z")]
    assert sum(each.startswith("MERGE") for each in db.statements()) == 2


@fake_only
def test_the_search_for_refused_rows_has_a_limit(db, monkeypatch):
    monkeypatch.setattr(flush, "MAX_FAILURES", 5)
    db.sql("CREATE TABLE t (id NUMBER CHECK (id < 1))")
    with pytest.raises(Misconfigured, match=r"too many rows.*CHECK"):
        db.deliver(node := db.open(**UPSERT), *({"id": n} for n in range(50)), offsets={P0: 50})
    node.close()
    assert sum(each.startswith("MERGE") for each in db.statements()) < 15
    assert (db.late, db.column("SELECT id FROM t"), db.open(epoch=2).stored_offsets()) == ([], [], {})


@fake_only
@pytest.mark.parametrize("mode", [{}, UPSERT], ids=["append", "upsert"])
def test_no_statement_casts_the_values_of_another_table(db, mode):
    db.load({"id": 1, "to": "a"}, {"id": "x", "to": "b"}, table="{value.to}", **mode)
    assert [db.column(f"SELECT id FROM {name}") for name in "ab"] == [[1], ["x"]]
    moves = " ".join(each for each in db.statements() if each.startswith(("INSERT", "MERGE")))
    assert "CAST(IFF(T = 0, V0, NULL) AS" in moves
    assert not re.search(r"CAST\(V\d|V\d AS L", moves)


@fake_only
def test_the_offset_store_declares_room_for_its_state(db):
    db.open()
    assert any("AS VARCHAR(16777216)) AS STATE" in each for each in db.statements())


def test_check_says_that_truncating_was_not_tried(db):
    assert "TRUNCATE, which was not tried" in db.node(on_reload="truncate").check()
    assert "TRUNCATE" not in db.node().check()


def test_two_nodes_on_one_table_have_one_destination():
    def destination(**settings):
        base = {"account": "acme", "username": "a", "private_key": "hunter2", "database": "db", "table": "t"}
        return NODE.config(**base | settings).traits().destination

    login = {"username": "b", "private_key": "other", "role": "r", "warehouse": "w"}
    assert destination(account="ACME", database='"DB"', schema="raw", table="Public.T", **login) == destination()
    assert destination() not in [destination(**{name: "x"}) for name in ("account", "database", "schema", "table")]
    assert "hunter2" not in destination()


@pytest.mark.parametrize("mode", [{}, UPSERT], ids=["append", "upsert"])
def test_a_bad_row_costs_one_dead_letter_and_no_column(db, mode):
    db.sql("CREATE TABLE t (id NUMBER(9,0) CHECK (id <> 3), seen TIMESTAMP_TZ, d VARCHAR DEFAULT 'x')")
    node, at = db.open(**mode), "2031-05-06T07:08:09+02:00"
    node.write(first := batch({"id": 1, "seen": at, "d": None}, {"id": 2, "seen": "soon", "new": 1}))
    refused = Message(b"k", b'{"id": 3}', [("h", None)], "", "topic", 1, 42, 5)
    assert db.deliver(node, refused, {"id": 4}) == {}
    assert (list(first.rejections), [message for message, _ in db.late]) == ([1], [refused])
    assert db.sql("SELECT * FROM t ORDER BY id") == [
        (1, datetime(2031, 5, 6, 5, 8, 9, tzinfo=UTC), None),
        (4, None, "x"),
    ]


def test_changes_to_a_key_apply_in_order_across_the_batches_of_a_load(db):
    node = db.open(**UPSERT)
    db.deliver(node, *({"id": n, "a": "old", "b": "old"} for n in (1, 5, 6)))
    node.write(batch({"id": 7, "a": "1"}, {"id": 8}, {"id": 1, "b": "1"}, delete(b"1"), {"id": 5, "a": "1"}))
    db.deliver(
        node, {"id": "7", "a": "2"}, {"id": 1, "a": "2"}, {"id": 2}, delete({"id": 2}), {"id": 5}, {"id": 6, "b": None}
    )
    expected = [(1, "2", None), (5, "1", "old"), (6, "old", None), (7, "2", None), (8, None, None)]
    assert db.sql("SELECT * FROM t ORDER BY id") == expected


def test_an_upsert_that_has_no_key_in_the_table_is_failing(db):
    db.sql("CREATE TABLE t (id NUMBER)")
    with pytest.raises(Misconfigured, match='no writable column "other"'):
        db.open(mode="upsert", key=["other"])
    with pytest.raises(Misconfigured, match="ADD PRIMARY KEY"):
        db.load(change({"id": 1}, {}, ID))


def test_change_events_mirror_tables_with_their_types_and_keys(db):
    pair = {"a": SourceType(Kind.BYTES), "b": SourceType(Kind.DATE)}
    one, other = {"a": "AP8=", "b": "2031-05-06"}, {"a": "AA==", "b": "2031-05-06"}
    node = db.open(table="{table}")
    db.deliver(node, change({"id": 9}, None, ID), change({"id": 1}, {}, ID), change(one, {}, pair, "u"))
    events = change(other, {}, pair, "u"), change({"id": 1}, EVERY_VALUE, ID | EVERY_TYPE), change(one, None, pair, "U")
    assert list(db.deliver(node, *events, change({"stray": 1}, {}, {}))) == [3]
    assert (db.primary_key(), db.primary_key("u")) == (["ID"], ["A", "B"])
    assert db.sql("SELECT * FROM u") == [(b"\0", date(2031, 5, 6))]
    types = db.types()
    assert [types[f"C_{name}"] for name in ("INT16", "DECIMAL", "TIME", "TIMESTAMP", "TIMESTAMPTZ", "JSON")] == [
        "NUMBER(5,0)", "NUMBER(30,10)", "TIME(9)", "TIMESTAMP_NTZ(9)", "TIMESTAMP_TZ(9)", "VARIANT",
    ]  # fmt: skip
    assert db.sql("SELECT c_int64, c_float64, CAST(c_decimal AS VARCHAR), c_bytes, c_timestamptz FROM t") == [
        (2**63 - 1, 1e-300, EVERY_VALUE["c_decimal"], b"\0\xff", datetime(2031, 5, 6, 5, 8, 9, 123456, UTC))
    ]


def test_rows_and_offsets_commit_together(db, monkeypatch):
    db.deliver(node := db.open(), {"id": 1}, offsets={P0: 1})
    interrupt_at(monkeypatch, "STATE = ?", crash)
    with pytest.raises(Unavailable):
        db.deliver(node, {"id": 2, "new": 1}, offsets={P0: 2})
    assert db.open(epoch=2).stored_offsets() == {P0: 1}  # The first copy still holds its transaction open.
    assert db.column("SELECT id FROM t") == [1]
    assert db.open(generation=2, epoch=3).stored_offsets() == {}


@pytest.mark.parametrize("when", ["BEGIN", "INSERT INTO"])
def test_an_old_copy_that_wakes_up_can_neither_write_nor_take_over(db, monkeypatch, when):
    old = db.open()
    interrupt_at(monkeypatch, when, lambda: db.open(epoch=2))
    with pytest.raises(Fenced):
        db.deliver(old, {"id": 1}, offsets={P0: 1})
    with pytest.raises(Fenced):
        db.open(epoch=1)
    assert db.column("SELECT id FROM t") == []


def test_a_reload_empties_the_tables_of_a_template_once(db):
    settings = {"table": f"{db.schema}_2.{{value.to}}", "on_reload": "truncate"}
    db.load({"to": "a"}, {"to": "b"}, **settings)
    db.stack.callback(db.sql, f"DROP SCHEMA {db.schema}_2")
    db.load({"to": "a"}, generation=2, epoch=2, reload=True, **settings)
    db.open(generation=2, epoch=3, reload=True, **settings)
    assert [db.column(f"SELECT count(*) FROM {db.schema}_2.{name}") for name in "ab"] == [[1], [0]]


def test_check_names_what_is_wrong_and_changes_nothing(db):
    db.sql("CREATE TABLE t (id NUMBER)")
    assert f"may write to {db.schema}.T" in db.node(**UPSERT).check()
    assert db.column(f"SELECT table_name FROM information_schema.tables WHERE table_schema = '{db.schema}'") == ["T"]
    cases = [
        ({"schema": "nowhere"}, "cannot use the schema"),
        ({"private_key": "pem"}, "private_key cannot be read"),
        ({"private_key": unregistered_key()}, "refused the key"),
    ]
    for settings, words in cases:
        found = failure(node := db.node(**settings), node.check)
        assert (type(found), words in str(found)) == (Misconfigured, True), found


@fake_only
def test_it_loads_by_the_interval_or_at_the_end_of_a_backlog_and_is_silent_while_idle(db, monkeypatch):
    node = db.open(flush="1h")
    node.write(batch(Message(value=b'{"id":1}')))
    assert [node.due(), node.due()] == [False, True]
    node.commit({P0: 1})
    sent = db.statements()
    assert [sum(each.startswith(verb) for each in sent) for verb in ("COPY", "INSERT")] == [1, 1]
    node.due()
    node.commit({P0: 1})
    assert db.statements() == sent
    node.write(batch(Message(value=b'{"id":2}', timestamp=time.time_ns() // 10**6)))
    assert [node.due(), node.due()] == [False, False]
    assert [each.split()[0] for each in db.statements()[len(sent) :]] == ["DESCRIBE", "SHOW"]  # No warehouse wakes.
    later = time.monotonic() + 3600
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert node.due()


@fake_only
def test_what_waits_for_a_flush_is_on_disk_and_has_a_limit(db, monkeypatch):
    monkeypatch.setattr(flush, "MAX_BYTES", 20_000_000)
    node, value, dues = db.open(flush="1h"), json.dumps({"text": "x" * 10_000}).encode(), []
    tracemalloc.start()
    db.stack.callback(tracemalloc.stop)
    for _ in range(20):
        node.write(batch(*[Message(value=value, timestamp=time.time_ns() // 10**6)] * 100))
        dues.append(node.due())
    assert tracemalloc.get_traced_memory()[0] < 5_000_000
    assert dues == [False] * 19 + [True]


@pytest.mark.parametrize(
    ("declared", "value", "text"),
    [
        ("NUMBER(4,2)", RawNumber(b"1.5e1"), "15"),
        ("NUMBER(4,2)", RawNumber(b"0.125"), None),
        ("NUMBER(4,2)", 100, None),
        ("NUMBER(38,0)", RawNumber(b"1e999999999"), None),
        ("FLOAT", 9007199254740993, None),
        ("VARCHAR(2)", "çã", "çã"),
        ("VARCHAR(2)", "abc", None),
        ("BOOLEAN", "talvez", None),
        ("DATE", "2031-02-30", None),
        ("DATE", 20310506, None),
        ("TIME(3)", "07:08:09.1234", None),
        ("TIMESTAMP_NTZ(9)", "2031-05-06 07:08:09.1234567+02:00", "2031-05-06T05:08:09.1234567"),
        ("VARIANT", [RawNumber(b"1.000000000000000001e2")], "[100.0000000000000001]"),
        ("VARIANT", {"a": 10**40 + 1}, None),
        ("OBJECT", [], None),
    ],
)
def test_a_value_is_sent_whole_or_refused(declared, value, text):
    if text is None:
        with pytest.raises(Rejected, match='column "C" is'):
            convert_field(FieldValues([value]), Column("C", declared))
    else:
        assert convert_field(FieldValues([value, None]), Column("C", declared)).to_pylist() == [text, None]
