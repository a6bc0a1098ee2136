import json
import random
from decimal import Decimal

import pytest

from duto_nodes.outputs.postgres import loader
from duto_runtime.sdk.errors import Misconfigured
from duto_runtime.sdk.message import Message
from tests.support.postgres_output import delete, deliver, destination, failure  # noqa: F401

BY_ID = {"mode": "upsert", "key": ["id"]}


def event(key, value):
    return Message(json.dumps(key).encode(), None if value is None else json.dumps(value).encode())


def test_a_key_keeps_its_last_value(db):
    assert db.load({"id": 7, "v": "a"}, {"id": 8, "v": "b"}, {"id": 7, "v": "c"}, **BY_ID) == {}
    assert db.sql("SELECT * FROM t ORDER BY id") == [(7, "c"), (8, "b")]


def test_upserts_and_deletes_in_one_batch(db):
    changes = [
        delete(b"9"),
        {"id": 1, "v": "a", "w": 1},
        delete(b"1"),
        {"id": 1, "v": "b"},
        {"id": 2},
        delete({"id": 2}),
    ]
    assert db.load(*changes, **BY_ID) == {}
    assert db.sql("SELECT * FROM t") == [(1, "b", None)]


def test_a_bare_text_key_deletes(db):
    assert db.load({"id": "abc"}, {"id": "007"}, {"id": "{x}"}, {"id": "7"}, **BY_ID) == {}
    assert db.load(delete(b"abc"), delete(b"007"), delete(b"{x}"), **BY_ID) == {}
    assert db.column("SELECT id FROM t") == ["7"]


@pytest.mark.parametrize("together", [True, False])
def test_an_update_keeps_absent_columns_and_clears_null_ones(db, together):
    db.sql("CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, a text NOT NULL, b text, c text)")
    changes = [{"id": 1, "a": "a", "b": "b", "c": "c"}, {"id": 1, "b": None}, {"id": 1}]
    for messages in [changes] if together else [[change] for change in changes]:
        assert db.load(*messages, **BY_ID) == {}
    assert db.sql("SELECT * FROM t") == [(1, "a", None, "c")]


@pytest.mark.parametrize(
    ("type_", "one", "other"),
    [("int", 7, "07"), ("numeric", 7, 7.0), ("uuid", "a" * 32, "A" * 32), ("char(2)", "a", "a ")],
)
def test_keys_are_equal_as_postgres_sees_them(db, type_, one, other):
    db.sql(f"CREATE TABLE t (id {type_} PRIMARY KEY, a int, b int)")
    assert db.load({"id": one, "a": 1, "b": 1}, {"id": other, "b": 2}, **BY_ID) == {}
    assert db.sql("SELECT a, b FROM t") == [(1, 2)]


def test_a_refused_change_takes_no_other_with_it(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, n int CHECK (n > 0), s text)")
    changes = [{"id": 1, "n": 1}, {"id": 1, "n": -1}, {"id": 2, "n": "x", "s": "refused"}, {"id": 2, "n": 2}]
    assert list(db.load(*changes, **BY_ID)) == [1, 2]
    assert db.sql("SELECT * FROM t ORDER BY id") == [(1, 1, None), (2, 2, None)]


def test_unusable_keys_are_dead_letters(db):
    huge = random.Random(1).randbytes(4000).hex()
    dead = db.load({"v": 1}, {"id": None}, {"id": "a"}, Message(), delete({"other": 1}), {"id": huge}, **BY_ID)
    assert list(dead) == [0, 1, 3, 4, 5]
    assert dead[0] == 'the key field "id" is missing or null'
    assert db.sql("SELECT * FROM t") == [("a",)]


def test_change_events_use_the_message_key(db):
    one, two = {"loja": 1, "sku": "a"}, {"sku": "b", "loja": 1}
    changes = [event(one, one | {"n": 1}), event(two, {"n": 2}), event(one, None), event(two, {"n": 3})]
    wrong_keys = [event({"loja": 1}, {"n": 4}), event({"x": 1}, {"n": 4}), event("a", {"n": 4}), {"n": 4}]
    assert list(db.load(*changes, *wrong_keys, mode="upsert")) == [4, 5, 6, 7]
    assert db.sql("SELECT loja, sku, n FROM t") == [(1, "b", 3)]
    assert db.column(
        "SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 't'::regclass AND contype = 'p'"
    ) == ["PRIMARY KEY (loja, sku)"]


@pytest.mark.parametrize("settings", [BY_ID, {"mode": "upsert"}, BY_ID | {"table": "{value.to}"}])
def test_no_unique_index_names_the_fix(db, settings):
    db.sql("CREATE TABLE t (id int, n int); CREATE UNIQUE INDEX ON t (id) WHERE n > 0")
    message = event({"id": 1}, {"id": 1, "to": "t"})
    error = failure(db.node(), lambda: db.load(message, **settings))
    assert isinstance(error, Misconfigured)
    assert "public.t has no unique index on the key (id)" in str(error)
    db.sql(str(error).partition("Create it with: ")[2])
    assert db.load(message, **settings) == {}


def test_two_spellings_of_a_table_keep_their_order(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    changes = [{"to": "t", "id": 1, "n": 1}, {"to": "T", "id": 1, "n": 2}, {"to": "t", "id": 1, "n": 3}]
    assert db.load(*changes, table="{value.to}", **BY_ID) == {}
    assert db.column("SELECT n FROM t") == [3]


def test_a_row_as_wide_as_a_table_can_be(db):
    wide = {f"c{n}": True for n in range(1599)}
    db.sql(f"CREATE TABLE t (id int PRIMARY KEY, {', '.join(f'{name} boolean' for name in wide)})")
    assert db.load({"id": 1} | wide, {"id": 2}, {"id": 1, "c5": False}, **BY_ID) == {}
    assert db.sql("SELECT id, c4, c5 FROM t ORDER BY id") == [(1, True, False), (2, None, None)]


def test_an_update_after_many_new_keys(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, a int NOT NULL, b int)")
    node = db.open(**BY_ID)
    for start in (0, 1000, 2000):
        assert deliver(node, *({"id": n, "a": n} for n in range(start, start + 1000))) == {}
    assert deliver(node, {"id": 3000, "a": 0}, {"id": 5, "b": 1}) == {}
    assert db.sql("SELECT count(*), sum(b) FROM t") == [(3001, 1)]


# For each column: a value as JSON, and what it must be stored as.
REFUSED = object()
CHOICES = {
    "n": [("1", 1), ("-5", -5), ('"7"', 7), ("2.0", 2), ("null", None), ("2.5", REFUSED), ('"x"', REFUSED)],
    "p": [("1.25", Decimal("1.25")), ("3", 3), ("1e1", 10), ("null", None), ("1.255", REFUSED), ("1e9", REFUSED)],
    "s": [('"a"', "a"), ('"\\"\\\\n\\n"', '"\\n\n'), ('""', ""), ('"null"', "null"), ("1.50", "1.50"), ("null", None)],
    "j": [('{"a":["\\n"]}', {"a": ["\n"]}), ('"a"', "a"), ("4", 4), ("null", None), ('"\\u0000"', REFUSED)],
    "d": [('"x"', "x"), ("true", "true"), ("null", REFUSED), ('"\\u0000"', REFUSED), ('"too long"', REFUSED)],
}
DEFAULTS = dict.fromkeys(CHOICES) | {"d": "d"}


def random_change(rng, keys, untidy):
    """Returns a message, its key, and the values that it must store, which are None for a delete."""
    key = rng.randrange(keys)
    if rng.random() < untidy / 3:
        return delete(rng.choice([b"%d" % key, {"id": key}])), key, None
    picked = {
        name: rng.choice(options if rng.random() < untidy else options[:1])
        for name, options in CHOICES.items()
        if rng.random() >= untidy
    }
    fields = [f'"id":{rng.choice([key, json.dumps(f"0{key}")]) if untidy else key}']
    fields += [f'"{name}":{text}' for name, (text, _) in picked.items()]
    rng.shuffle(fields)
    return f"{{{','.join(fields)}}}".encode(), key, {name: stored for name, (_, stored) in picked.items()}


@pytest.mark.parametrize("upsert", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_any_batching_equals_one_message_at_a_time(db, monkeypatch, seed, upsert):
    monkeypatch.setattr("duto_nodes.outputs.tables.batches.CHUNK_BYTES", 1000)
    monkeypatch.setattr(loader, "NEW_KEYS_BEFORE_COPY", 3)
    db.sql(
        f"CREATE TABLE t (seq serial, id int {'UNIQUE' * upsert}, n int, p numeric(6,2), s text, j jsonb, "
        "d varchar(4) NOT NULL DEFAULT 'd')"
    )
    node = db.open(**BY_ID if upsert else {})
    rng = random.Random(seed)
    model = {}
    for _ in range(25):
        keys, untidy = rng.choice([5, 50, 10**6]), rng.choice([0, 0.05, 0.4])
        changes = [random_change(rng, keys, untidy) for _ in range(rng.choice([1, 8, 60]))]
        refused = []
        for index, (_, key, values) in enumerate(changes):
            if values is None and upsert:
                model.pop(key, None)
            elif values is None or REFUSED in values.values():
                refused.append(index)
            else:
                place = key if upsert else len(model)
                model[place] = model.get(place, {"id": key} | DEFAULTS) | values
        assert list(deliver(node, *(message for message, _, _ in changes))) == refused
        stored = db.sql(f"SELECT id, n, p, s, j, d FROM t ORDER BY {'id' if upsert else 'seq'}")
        assert stored == [tuple(row.values()) for _, row in sorted(model.items())]
