import json
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import pytest

from duto_nodes.outputs.tables.batches import load_or_reject
from duto_runtime.sdk.errors import Halted, Misconfigured, Rejected
from duto_runtime.sdk.message import Message
from tests.support.postgres_output import batch, deliver, destination, failure  # noqa: F401

MODES = pytest.mark.parametrize("mode", [{}, {"mode": "upsert", "key": ["id"]}], ids=["append", "upsert"])
TEXTS = [
    "",
    "null",
    "NULL",
    'a"b',
    "a\\b",
    "\\n",
    "\\\\n\n",
    "\r\n\t\b\f\x01",
    "\n\\.\n",
    "]\n[",
    "ação😀",
    "\\u0000",
    "{,}",
]


@MODES
def test_text_arrives_as_it_is(db, mode):
    assert db.load(*({"id": n, "s": text, "j": [text]} for n, text in enumerate(TEXTS)), **mode) == {}
    assert db.sql("SELECT s, j FROM t ORDER BY id") == [(text, [text]) for text in TEXTS]


@MODES
@pytest.mark.parametrize(("type_", "bad"), [("tsvector", "'open"), ("ltree", "a..b"), ("regclass", "nowhere")])
def test_text_that_a_type_cannot_read_costs_one_dead_letter(db, mode, type_, bad):
    db.sql(f"CREATE EXTENSION ltree; CREATE TABLE t (id int PRIMARY KEY, v {type_})")
    assert list(db.load({"id": 1, "v": "t"}, {"id": 2, "v": bad}, {"id": 3, "v": "t"}, **mode)) == [1]
    assert db.column("SELECT id FROM t ORDER BY id") == [1, 3]


@MODES
@pytest.mark.parametrize("state", ["42601", "XX000"])
def test_a_trigger_that_fails_like_a_bad_value_makes_no_dead_letter(db, mode, state):
    db.sql(
        "CREATE TABLE t (id int PRIMARY KEY, v tsvector); "
        f"CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE SQLSTATE '{state}'; END$$; "
        "CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION f()"
    )
    node = db.open(**mode)
    assert isinstance(failure(node, lambda: deliver(node, {"id": 1, "v": "a"})), Misconfigured)


@MODES
def test_nul_costs_one_dead_letter(db, mode):
    dead = db.load({"id": 1, "s": "a"}, {"id": 2, "s": "x\0y"}, {"id": 3, "s": "c"}, **mode)
    assert list(dead) == [1]
    assert "NUL" in dead[1]
    assert db.column("SELECT id FROM t ORDER BY id") == [1, 3]


@MODES
def test_times_are_stored_in_utc(db, mode):
    db.sql(f"ALTER DATABASE {db.admin.info.dbname} SET TimeZone = 'America/Sao_Paulo'")
    db.sql("CREATE TABLE t (id int PRIMARY KEY, zoned timestamptz, plain timestamp)")
    for n, text in enumerate(["2031-05-06T07:08:09+02:00", "2031-05-06T05:08:09Z", "2031-05-06 05:08:09"]):
        assert db.load({"id": n, "zoned": text, "plain": text}, **mode) == {}
    instant = datetime(2031, 5, 6, 5, 8, 9, tzinfo=UTC)
    assert db.sql("SELECT zoned, plain FROM t") == [(instant, instant.replace(tzinfo=None))] * 3


@MODES
def test_every_digit_is_kept(db, mode):
    long = "0.1000000000000000055511"
    value = f'{{"id": 9007199254740993, "x": {long}, "big": {10**30 + 1}, "j": {{"x": {long}, "n": {10**30 + 1}}}}}'
    assert db.load(value.encode(), **mode) == {}
    assert db.sql("SELECT id, x, big, j->>'x', j->>'n' FROM t") == [
        (9007199254740993, Decimal(long), 10**30 + 1, long, str(10**30 + 1))
    ]


@MODES
def test_values_are_converted_to_existing_column_types(db, mode):
    db.sql("CREATE TYPE mood AS ENUM ('ok', 'bad'); CREATE DOMAIN cents AS numeric(6,2) NOT NULL CHECK (VALUE > 0)")
    db.sql(
        "CREATE TABLE t (id int PRIMARY KEY, u uuid, m mood, c cents, b bytea, ok bool, tags text[], grid int[], "
        "docs jsonb[], j json, js jsonb, s text, o text, code char(3), f float8)"
    )
    row = {"id": "1", "u": str(UUID(int=5)), "m": "ok", "c": 1.5, "b": "\\x00ff", "ok": True, "tags": [*TEXTS, None]}
    row |= {"grid": [[1, 2.0], [3, 4]], "docs": [{"a": '"'}, [1]], "j": {"a": "\0"}, "js": "text", "s": 1.25}
    row |= {"o": {"a": 1}, "code": "abc", "f": 0.1 + 0.2}
    dead = db.load(row, row | {"id": 2, "c": -1}, row | {"id": 3, "m": "so-so"}, row | {"id": 4, "js": "\0"}, **mode)
    assert list(dead) == [1, 2, 3]
    stored = row | {"id": 1, "u": UUID(int=5), "b": b"\x00\xff", "s": "1.25", "o": '{"a":1}'}
    assert db.sql("SELECT * FROM t") == [tuple(stored.values())]


@MODES
@pytest.mark.parametrize(
    ("type_", "fits", "changed"),
    [
        ("numeric(6,2)", ["1.25", "1.2500", "125e-2", '"1.25"'], ["1.255", '"1.255"', "1e-3", "12345.5"]),
        ("numeric(6,-2)", ["1200", "0"], ["1250"]),
        ("integer", ["7", "7.0", "7e2", '"7"'], ["7.5", '"7.5"', "3000000000", "1e999999999", "true"]),
        ("float8", ["0.1", "1e300", "0.30000000000000004"], ["9007199254740993", "0.1000000000000000055511", "1e999"]),
        ("real", ["0.1", "16777216", "3.1415927"], ["16777217", "3.14159265", "1e39"]),
        ("numeric(6,2)[]", ["[1.25]", '"{1.25}"'], ["[1.255]", '"{1.255}"']),
        ("varchar(3)", ['"açã"', '"a  "', "123"], ['"abcd"', '"abc "', "1234"]),
    ],
)
def test_refuses_what_would_be_rounded_or_truncated(db, mode, type_, fits, changed):
    db.sql(f"CREATE TABLE t (id int PRIMARY KEY, x {type_})")
    dead = db.load(*(f'{{"id": {n}, "x": {text}}}'.encode() for n, text in enumerate(fits + changed)), **mode)
    assert list(dead) == list(range(len(fits), len(fits + changed)))
    assert db.column("SELECT count(x) FROM t") == [len(fits)]


@MODES
def test_defaults_generated_and_identity_columns(db, mode):
    db.sql("CREATE DOMAIN uf AS text DEFAULT 'SP'")
    db.sql(
        "CREATE TABLE t (id int PRIMARY KEY, n bigint GENERATED ALWAYS AS IDENTITY, s text DEFAULT '100%', uf uf, "
        "twice int GENERATED ALWAYS AS (id * 2) STORED)"
    )
    assert db.load({"id": 1}, {"id": 2, "s": None, "twice": 0, "uf": "RJ"}, {"id": 3, "s": "x", "n": 50}, **mode) == {}
    assert db.sql("SELECT * FROM t ORDER BY id") == [
        (1, 1, "100%", "SP", 2),
        (2, 2, None, "RJ", 4),
        (3, 50, "x", "SP", 6),
    ]


@MODES
def test_constraints_cost_only_their_row(db, mode):
    db.sql("CREATE TABLE parent (id int PRIMARY KEY); INSERT INTO parent VALUES (1)")
    db.sql(
        "CREATE TABLE t (id int PRIMARY KEY, p int NOT NULL REFERENCES parent DEFERRABLE INITIALLY DEFERRED) "
        "PARTITION BY RANGE (id); CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (0) TO (10)"
    )
    dead = db.load({"id": 1, "p": 1}, {"id": 2, "p": 9}, {"id": 3}, {"id": 11, "p": 1}, {"id": 4, "p": 1}, **mode)
    assert list(dead) == [1, 2, 3]
    assert "foreign key" in dead[1]
    assert db.column("SELECT id FROM t ORDER BY id") == [1, 4]


def test_messages_that_cannot_be_rows_are_dead_letters(db):
    deep = b'{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}"
    bad = {b"[1]": "object", b"null": "object", b"": "JSON", b'{"a": NaN}': "JSON", b'{"a":"\xff"}': "UTF-8"}
    bad |= {b'{"a":"\\ud800"}': "JSON", b'{"a":1}{"a":2}': "JSON", deep: "nested", b'{"\\u0000":1}': "NUL"}
    bad |= {None: "upsert"}
    dead = db.load(*(Message(value=value) for value in bad), b'\xef\xbb\xbf{"a": "ok"}\r\n', {})
    assert list(dead) == list(range(len(bad)))
    for reason, word in zip(dead.values(), bad.values(), strict=True):
        assert word in reason
    assert db.sql("SELECT * FROM t") == [("ok",), (None,)]


def test_created_columns_take_the_type_of_their_first_value(db):
    node = db.open()
    deliver(node, {"n": 1, "big": 1, "late": None, "cep": "01001000", "day": "2031-05-06", "ok": True, "j": [1]})
    assert list(db.types().values()) == ["bigint", "bigint", "text", "text", "text", "boolean", "jsonb"]
    dead = deliver(node, {"n": 1.5, "big": 2**63, "late": 4, "new": {"a": 1}}, {"ok": "maybe", "stray": 1})
    assert list(dead) == [1]
    assert 'column "ok"' in dead[1]
    assert db.types().items() >= {"n": "numeric", "big": "numeric", "late": "bigint", "new": "jsonb"}.items()
    assert "stray" not in db.types()
    assert db.sql("SELECT n, big, late FROM t ORDER BY n") == [(1, 1, None), (Decimal("1.5"), 2**63, 4)]


def test_a_column_that_a_view_needs_keeps_its_type(db):
    db.load({"n": 1, "late": None})
    db.sql("CREATE VIEW v AS SELECT * FROM t")
    dead = db.load({"n": 1.5}, {"n": 2, "late": 4})
    assert dead == {0: 'column "n" is bigint: 1.5 would lose digits'}
    assert db.sql("SELECT * FROM v ORDER BY n") == [(1, None), (2, "4")]


@MODES
def test_awkward_names(db, mode):
    long = "ç" * 31 + "x"
    row = {"id": 0, long + "1": 1, long + "2": 2, "": 3, '100% "$1" {x}': 4, "xmin": 5, "a\\b\n": 6}
    for n in range(2):
        assert db.load(row | {"id": n}, row | {"id": n + 2}, table='"a.b %s ""c"""', **mode) == {}
    assert sorted(db.sql('SELECT * FROM "a.b %s ""c"""')) == [(n, 1, 2, 3, 4, 5, 6) for n in range(4)]


def test_letter_case(db):
    db.sql("CREATE SCHEMA raw; CREATE TABLE raw.t (nome text)")
    assert db.load({"Nome": "a"}, {"nome": "b"}, {"NOME": "c", "e": 1, "E": 2}, {"E": 3}, table="Raw.T") == {}
    assert list(db.types("raw.t")) == ["nome", "e", "E"]
    assert db.sql("SELECT * FROM raw.t") == [("a", None, None), ("b", None, None), ("c", 1, 2), (None, None, 3)]


def test_the_column_limit_costs_only_messages_past_it(db):
    def wide(start, stop):
        return {f"c{n}": True for n in range(start, stop)}

    db.sql(f"CREATE TABLE t ({', '.join(f'{name} boolean' for name in wide(0, 1598))})")
    dead = db.load(wide(0, 1601), wide(0, 1599), wide(1598, 1601), wide(1599, 1600))
    assert list(dead) == [0, 2]
    assert all("1600" in reason for reason in dead.values())
    assert len(db.types()) == 1600


def test_follows_a_table_that_is_altered(db):
    node = db.open()
    deliver(node, {"a": 1.255, "b": "x"})
    db.sql("ALTER TABLE t DROP b, ALTER a TYPE numeric(6,2)")
    assert list(deliver(node, {"a": 1.255}, {"a": 2, "b": True})) == [0]
    assert db.types() == {"a": "numeric(6,2)", "b": "boolean"}


def test_loads_through_a_view(db):
    db.sql("CREATE TABLE base (a int); CREATE VIEW t AS SELECT * FROM base WHERE a > 0 WITH CHECK OPTION")
    assert list(db.load({"a": 1}, {"a": 0})) == [1]
    assert db.column("SELECT a FROM base") == [1]


def test_webhooks_arrive_whole(db, shared_data):
    files = [path.read_bytes() for path in sorted((shared_data / "webhooks").glob("*.json"))]
    assert db.load(*files) == {}
    for stored, file in zip(db.column("SELECT to_jsonb(t) FROM t"), files, strict=True):
        assert stored == dict.fromkeys(stored) | json.loads(file)


def test_a_bad_row_among_many_keeps_the_order_of_the_rest(db):
    db.sql("CREATE TABLE t (seq serial, n int, s text)")
    rows = [{"n": "x" if n == 7001 else n, "s": "y" * (900_000 if n % 4000 == 0 else 1)} for n in range(12_000)]
    assert list(db.load(*rows)) == [7001]
    assert db.column("SELECT n FROM t ORDER BY seq") == [n for n in range(12_000) if n != 7001]


@pytest.mark.parametrize(("bad", "most_loads"), [({6789}, 45), (set(range(10_000)), 10_010)], ids=["one", "all"])
def test_finding_bad_messages_takes_linear_work(bad, most_loads):
    sizes, rejected = [], []

    def load(start, stop):
        sizes.append(stop - start)
        if not bad.isdisjoint(range(start, stop)):
            raise Rejected("bad")

    load_or_reject(10_000, load, lambda index, _: rejected.append(index))
    assert rejected == sorted(bad)
    assert len(sizes) <= most_loads
    assert sum(sizes) <= 30_000


def test_halting_stores_nothing(db):
    db.sql("CREATE TABLE t (n int)")
    node = db.open()
    with pytest.raises(Halted):
        node.write(batch({"n": 1}, {"n": "x"}, halt=True))
    node.close()
    assert db.sql("SELECT * FROM t") == []


def test_an_exhausted_sequence_makes_no_dead_letter(db):
    db.sql("CREATE TABLE t (seq smallserial, n int); SELECT setval('t_seq_seq', 32767)")
    node = db.open()
    assert isinstance(failure(node, lambda: deliver(node, {"n": 1})), Misconfigured)


def test_a_template_cannot_leave_its_schema(db):
    db.sql("CREATE SCHEMA raw; CREATE TABLE raw.a (n int PRIMARY KEY, to_ text)")
    long = "x" * 63
    names = ["a", "public.b", "_duto_offsets", "", None, "a_pkey", long + "1", long + "2"]
    dead = db.load(*({"n": n, "to": {"t": name}} for n, name in enumerate(names)), table="raw.{value.to.t}")
    assert sorted(dead) == [2, 3, 4, 5]
    assert db.column('SELECT n FROM raw.a UNION ALL SELECT n FROM raw."public.b"') == [0, 1]
    assert db.column("SELECT count(*) FROM pg_tables WHERE schemaname = 'raw' AND tablename LIKE 'xxx%'") == [2]
    assert db.column("SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == []


def test_tables_of_one_batch_may_refer_to_each_other(db):
    db.sql("CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child (id int REFERENCES parent)")
    db.sql("INSERT INTO parent VALUES (1)")
    changes = [(b"child", b'{"id":1}'), (b"parent", b'{"id":2}'), (b"child", b'{"id":2}')]
    messages = [Message(None, value, [("duto-table", table), ("duto-schema", b"public")]) for table, value in changes]
    assert db.load(*messages, table="{schema}.{table}") == {}
    assert db.column("SELECT id FROM child") == [1, 2]
