"""Tests the columns whose type Duto chose, in PostgreSQL and on the fake Snowflake."""

import json
from contextlib import ExitStack, closing
from datetime import datetime
from decimal import Decimal

import pytest

from duto_nodes.formats.changes import read_types
from duto_nodes.outputs.tables.types import common_type
from duto_runtime.sdk.message import Partition
from tests.support.change_events import change
from tests.support.postgres_output import Destination, delete, deliver
from tests.support.snowflake_output import Driver, fake_snowflake  # noqa: F401

UPSERT = {"mode": "upsert", "key": ["id"]}
A0 = Partition("id-a", 0)
FIRST = {"id": 7, "cep": 90210, "ok": True}
ALTERED = [{"id": "007"}, {"id": 1, "cep": "01310"}, {"id": 3, "ok": "n"}]
postgres_only = pytest.mark.parametrize("db", ["postgres"], indirect=True)


@pytest.fixture(params=["postgres", "snowflake"])
def db(request, tmp_path):
    if request.param == "postgres":
        with closing(Destination(request.getfixturevalue("database"))) as destination:
            yield destination
    else:
        with Driver(request.getfixturevalue("fake_account")) as driver, ExitStack() as driver.stack:
            driver.scratch, driver.late = tmp_path, []
            yield driver


def either(db, postgres, snowflake):
    return postgres if isinstance(db, Destination) else snowflake


def types(**named):
    return read_types(json.dumps(named).encode())


def event(id, key_type="int32", **columns):
    """Returns a change event. Each of `columns` is a type and a value."""
    named = types(id=key_type, **{name: type_ for name, (type_, _) in columns.items()})
    return change({"id": id}, {name: value for name, (_, value) in columns.items()}, named)


def swapping(db, **settings):
    return db.open(generation=2, reload=True, on_reload="swap", context={"ends": lambda: {A0: 1}}, **settings)


@pytest.mark.parametrize("together", [True, False])
def test_a_guessed_type_changes_no_later_value(db, together):
    node = db.open(**UPSERT)
    altered = [*ALTERED, delete(b"007"), delete({"id": " 7"}), {"id": 4, "ok": 1}, {"id": 4, "ok": "TRUE"}]
    altered += [{"id": 4, "cep": text} for text in ("+1", "1e3", "-0", "1_000", "NaN", "0x1F", "", True)]
    if not together:
        assert deliver(node, FIRST) == {}
    dead = deliver(node, *[FIRST] * together, *altered, {"id": "8", "cep": "-12", "ok": "false"})
    assert list(dead) == list(range(together, together + len(altered)))
    assert '"007" would not be stored as it was sent' in dead[together]
    assert db.sql("SELECT id, cep, ok FROM t ORDER BY id") == [(7, 90210, True), (8, -12, False)]
    assert deliver(node, delete(b"7")) == {}
    assert db.column("SELECT id FROM t") == [8]


def test_a_guessed_decimal_text_or_document_keeps_what_it_takes(db):
    node = db.open(**UPSERT)
    deliver(node, {"id": "a", "n": 1.5, "s": "x", "j": {}})
    kept = [b'{"id":"007","s":1.50,"j":"007"}', {"id": 7, "s": True, "j": '{"a":1}', "n": "2.25"}]
    assert list(deliver(node, *kept, {"id": 7.0}, {"id": "b", "n": "01.5"}, {"id": "b", "n": ".5"})) == [2, 3, 4]
    document = either(db, "j::text", "j")
    found = db.sql(f"SELECT id, n, s, {document} FROM t WHERE id <> 'a' ORDER BY id")
    assert found == [("007", None, "1.50", '"007"'), ("7", Decimal("2.25"), "true", json.dumps('{"a":1}'))]


def test_columns_that_the_user_typed_read_text_as_the_database_does(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, cep bigint, ok boolean)")
    assert db.load(FIRST | {"added": 1}, *ALTERED, **UPSERT) == {}
    assert db.sql("SELECT id, cep, ok FROM t ORDER BY id") == [(1, 1310, None), (3, None, False), (7, 90210, True)]


@postgres_only
def test_a_column_whose_type_or_comment_the_user_changed_is_the_users(db):
    db.load(FIRST, **UPSERT)
    db.sql("ALTER TABLE t ALTER id TYPE text, ALTER cep TYPE integer; COMMENT ON COLUMN t.ok IS NULL")
    assert db.load(*ALTERED, **UPSERT) == {}
    assert db.sql("TABLE t ORDER BY id") == [
        ("007", None, None),
        ("1", 1310, None),
        ("3", None, False),
        tuple((FIRST | {"id": "7"}).values()),
    ]


def test_the_guesses_of_format_1_are_recognised(db):
    db.sql(
        either(
            db,
            "CREATE TABLE t (ok boolean, id bigint PRIMARY KEY, cep bigint); "
            "COMMENT ON COLUMN t.id IS 'Added by Duto. Becomes numeric when a value needs it.'; "
            "COMMENT ON COLUMN t.cep IS 'Added by Duto. Becomes numeric when a value needs it.'",
            "CREATE TABLE t (id NUMBER(38,0) NOT NULL, cep NUMBER(38,0) COMMENT "
            "'Added by Duto. Gains decimal places when a value needs them.', ok BOOLEAN, PRIMARY KEY (id))",
        )
    )
    node = db.open(**UPSERT)
    assert list(deliver(node, FIRST, *ALTERED)) == [1, 2, 3]
    assert deliver(node, {"id": 8, "cep": 0.5}) == {}
    assert list(deliver(node, *ALTERED)) == [0, 1, 2]
    assert db.sql("SELECT id, cep, ok FROM t ORDER BY id") == [(7, 90210, True), (8, Decimal("0.5"), None)]


@pytest.mark.parametrize(
    ("one", "other", "both"),
    [
        ("int32", "int64", "int64"),
        ("int32", "decimal(5,2)", "decimal(12,2)"),
        ("decimal(12,2)", "decimal(8,4)", "decimal(14,4)"),
        ("decimal(12,2)", "decimal", "decimal"),
        ("int32", "float32", "float64"),
        ("int64", "float64", "decimal"),
        ("date", "timestamptz", "timestamptz"),
        ("time", "timestamp", "text"),
        ("bool", "int16", "text"),
    ],
)
def test_two_source_types_share_the_narrowest_that_holds_both(one, other, both):
    one, other, both = types(one=one, other=other, both=both).values()
    assert common_type(one, other) == common_type(other, one) == both
    assert common_type(both, one) == common_type(both, other) == both


BEFORE = {"n": ("int32", 1), "code": ("int32", 7), "total": ("decimal(6,2)", 1.25), "day": ("date", "2031-05-06")}
BEFORE |= {"b": ("bytes", "AP8="), "same": ("text", "x")}
AFTER = {"n": ("int64", 3_000_000_000), "code": ("text", "007"), "total": ("decimal(12,4)", 1234567.1255)}
AFTER |= {"day": ("timestamp", "2031-05-06T07:08:09"), "b": ("text", "é"), "same": ("text", "y")}
ROW_BEFORE = (1, "7", Decimal("1.25"), datetime.fromisoformat("2031-05-06"), "AP8=", "x")
ROW_AFTER = (3_000_000_000, "007", Decimal("1234567.1255"), datetime.fromisoformat("2031-05-06T07:08:09"), "é", "y")


@pytest.mark.parametrize("when", ["together", "later", "in a swap"])
def test_a_mirrored_column_follows_its_source_and_never_narrows(db, when):
    node = db.open()
    events = [event(1, **BEFORE), event(2**40, "int64", **AFTER), event(3, **BEFORE)]
    if when != "together":
        assert deliver(node, events[0]) == {}
    if when == "in a swap":
        node = swapping(db)
    assert deliver(node, *events[when == "later" :], offsets={A0: 1}) == {}
    assert db.sql("SELECT * FROM t ORDER BY id") == [(1, *ROW_BEFORE), (3, *ROW_BEFORE), (2**40, *ROW_AFTER)]
    assert list(db.types().values())[:5] == either(
        db,
        ["bigint", "bigint", "text", "numeric(12,4)", "timestamp without time zone"],
        ["NUMBER(19,0)", "NUMBER(19,0)", "VARCHAR(16777216)", "NUMBER(12,4)", "TIMESTAMP_NTZ(9)"],
    )


def test_stored_values_survive_a_change_of_type(db):
    uuid, timestamp = "6f9619ff-8b86-d011-b42d-00c04fc964ff", "2031-05-06T07:08:09.123456"
    before = {
        "ok": ("bool", True),
        "doc": ("json", [1]),
        "u": ("uuid", uuid),
        "n": ("decimal", 1.5),
        "ten": ("decimal", 10),
    }
    before |= {"at": ("timestamp", timestamp), "small": ("float32", 0.1), "whole": ("int32", 7)}
    after = dict.fromkeys(before, ("text", "x" * 40)) | {"small": ("float64", 1e-300), "whole": ("float64", 0.1 + 0.2)}
    node = db.open()
    assert deliver(node, event(1, **before), event(3, **before | {"ten": ("decimal", 0.5)})) == {}
    assert deliver(node, event(2, **after)) == {}
    old, new, _ = db.sql("SELECT * FROM t ORDER BY id")
    assert (*old[1:6], *old[7:]) == ("true", "[1]", uuid, "1.5", "10", 0.1, 7)
    assert datetime.fromisoformat(old[6]) == datetime.fromisoformat(timestamp)
    assert new[1:] == tuple(value for _, value in after.values())


def test_a_mirrored_key_that_becomes_text_merges_no_rows(db):
    node = db.open()
    deliver(node, event(7, v=("text", "old")))
    dead = deliver(node, event("007", "text", v=("text", "other")), event("7", "text", v=("text", "new")))
    found = db.sql("SELECT id, v FROM t ORDER BY id")
    assert (list(dead), found) == either(db, ([], [("007", "other"), ("7", "new")]), ([0], [(7, "new")]))


def test_a_date_that_cannot_follow_its_source_cuts_no_timestamp(db):
    db.load(event(1, v=("date", "2031-05-06")))
    db.sql(either(db, "CREATE VIEW seen AS TABLE t", "ALTER TABLE t CLUSTER BY (v)"))
    dead = db.load(event(2, v=("timestamp", None)), event(3, v=("timestamp", "2031-05-06T07:08:09")))
    assert list(dead) == [1]
    assert "holds date, and cannot follow its source to timestamp" in dead[1]


@postgres_only
def test_a_comment_makes_any_column_follow_its_source(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v int)")
    db.sql("COMMENT ON COLUMN t.v IS 'Added by Duto as integer. Follows its source''s type.'")
    assert db.load(event(1, v=("int64", 3_000_000_000))) == {}
    assert db.sql("TABLE t") == [(1, 3_000_000_000)]


def test_a_guessed_column_follows_a_source_and_the_users_does_not(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, own int)")
    node = db.open(**UPSERT)
    deliver(node, {"id": 1, "guessed": 7})
    assert deliver(node, event(2, own=("text", "007"), guessed=("text", "007"))) == {}
    assert db.sql("SELECT * FROM t ORDER BY id") == [(1, None, "7"), (2, 7, "007")]


@postgres_only
@pytest.mark.parametrize("in_swap", [False, True])
def test_a_mirrored_column_that_a_view_needs_changes_no_value_and_follows_once_it_can(db, in_swap):
    db.load(event(1, v=("int32", 1)))
    db.sql("CREATE VIEW seen AS TABLE t")
    node = swapping(db) if in_swap else db.open()
    assert list(deliver(node, event(1, v=("text", "8")), event(2, v=("text", "007")), offsets={A0: 1})) == [1]
    db.sql("DROP VIEW seen")
    assert deliver(node, event(2, v=("text", "007"))) == {}
    assert db.sql("TABLE t ORDER BY id") == [(1, "8"), (2, "007")]


@postgres_only
def test_a_mirrored_column_that_a_constraint_needs_changes_no_value(db):
    db.load(event(1, v=("int32", 1)))
    db.sql("ALTER TABLE t ADD CHECK (v > 0)")
    assert list(db.load(event(1, v=("text", "8")), event(2, v=("text", "007")))) == [1]
    assert db.sql("TABLE t") == [(1, 8)]


@pytest.mark.parametrize("exists", [False, True])
def test_one_message_cannot_use_up_the_columns(db, exists):
    node = db.open()
    if exists:
        deliver(node, {"id": 0})
    nulls, values = ({"id": 1} | {f"c{n}": value for n in range(1599)} for value in (None, True))
    dead = deliver(node, nulls, values, {"id": 2, "new": "x"})
    assert list(dead) == [1]
    assert "one message may add 800 columns" in dead[1]
    assert db.sql("SELECT * FROM t WHERE id > 0 ORDER BY id") == [(1, None), (2, "x")]


@postgres_only
def test_a_source_may_have_as_many_columns_as_a_table(db):
    assert db.load(event(1, **{f"c{n}": ("bool", None) for n in range(1599)})) == {}
    assert len(db.types()) == 1600


def test_an_update_that_leaves_out_an_untouched_value_keeps_it(db):
    node = db.open()
    deliver(node, event(1, nota=("text", "long"), uf=("text", "sp")))
    update = change({"id": 1}, {"uf": "rj"}, types(id="int32", nota="text", uf="text"))
    update.headers.append(("duto-unchanged", b'["nota"]'))
    assert deliver(node, update) == {}
    assert db.sql("SELECT nota, uf FROM t") == [("long", "rj")]


@postgres_only
def test_an_integer_key_widens_to_a_decimal_and_still_matches_its_rows(db):
    narrow, wide = (read_types(b'{"id":"%b","v":"text"}' % type_) for type_ in (b"int64", b"decimal(20,0)"))
    node = db.open(**UPSERT)
    deliver(node, change({"id": 1}, {"v": "old"}, narrow))
    deliver(node, change({"id": 1}, {"v": "new"}, wide), change({"id": 2**64 - 1}, {"v": "last"}, wide))
    assert db.sql("SELECT id, v FROM t ORDER BY id") == [(1, "new"), (2**64 - 1, "last")]
