"""Tests `version` and `children`, in PostgreSQL and on the fake Snowflake."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone

import pytest
from pydantic import ValidationError

from duto_controlplane.pipeline.mirrors import TypedNode, why_not_verifiable
from duto_nodes.formats.changes import Kind, SourceType
from duto_nodes.outputs.postgres import NODE
from duto_runtime.sdk.errors import Misconfigured, Stuck
from duto_runtime.sdk.message import Message, Partition
from duto_runtime.sdk.row_versions import parse_version
from tests.support.change_events import change
from tests.support.postgres_output import batch, delete, deliver, new_role
from tests.support.snowflake_output import fake_snowflake  # noqa: F401
from tests.support.table_outputs import each_database, postgres_only, reloading, shadows  # noqa: F401

A0, B0 = Partition("id-a", 0), Partition("id-b", 0)
UPSERT = {"mode": "upsert", "key": ["id"]}
VERSION = UPSERT | {"version": "v"}
CHILDREN = UPSERT | {"children": {"itens": "itens"}}
BOTH = VERSION | CHILDREN


def send(db, node, *messages, offsets=None):
    """Delivers one batch, and returns the reasons by index, also of what Snowflake refuses at the commit."""
    numbered = batch(*messages)
    numbered = [Message(each.key, each.value, each.headers, "", each.topic, 0, at) for at, each in enumerate(numbered)]
    return send_as_is(db, node, numbered, offsets)


def send_as_is(db, node, messages, offsets=None):
    late = getattr(db, "late", [])
    late.clear()
    reasons = deliver(node, *messages, offsets=offsets)
    return {messages[index].offset: reason for index, reason in reasons.items()} | {
        message.offset: reason for message, reason in late
    }


def items(db, table="itens", key="id"):
    return db.sql(f"SELECT {key}, position, sku FROM {table} ORDER BY 1, 2")


def order(id, v, *skus, **fields):
    return {"id": id, "v": v, "itens": [{"sku": sku} for sku in skus]} | fields


@pytest.mark.parametrize(
    "ascending",
    [
        ["-1", "9", "10", "10.5", "1.1e1", "9007199254740992", "9007199254740993", "9" * 40, "1e40"],
        ["2031-05-06", "2031-05-06T09:00+02", "2031-05-06 07:00:01", "2031-05-06T04:00:01.25-03:00"],
        ["2031-05-06T07:00:01,3Z", "2031-05-06t07:00:01.300000001z", "2031-05-06 04:00:02 -0300"],
    ],
)
def test_versions_are_ordered_as_numbers_or_instants(ascending):
    versions = list(map(parse_version, ascending))
    assert versions == sorted(set(versions))


def test_what_is_no_version():
    texts = ["", "true", "NaN", "1_0", "٣", "06/05/2031", "2031-02-30", "2031-05-06T25:00", "now", "1" * 500]
    assert list(filter(parse_version, texts)) == []


def test_a_late_event_and_a_missing_item(db):
    node = db.open(**BOTH | {"version": "updated_at"})
    paid = {"id": 1, "status": "pago", "updated_at": "2031-05-06T12:00:00Z", "itens": [{"sku": "a"}, {"sku": "b"}]}
    sent = {"id": 1, "status": "enviado", "updated_at": "2031-05-06 09:00:00.5-03:00"}
    for message in (paid, sent, paid | {"itens": []}):
        assert send(db, node, message) == {}
    assert (db.column("SELECT status FROM t"), items(db)) == (["enviado"], [(1, 1, "a"), (1, 2, "b")])
    assert send(db, node, sent | {"itens": [{"sku": "b"}]}) == {}
    assert items(db) == [(1, 1, "b")]
    assert "itens" not in map(str.lower, db.types())
    with pytest.raises(Misconfigured, match=r"(?i)itens holds the items of t, which those of \S+quotes would replace"):
        db.load({"id": 1, "itens": []}, node=4, table="quotes", **CHILDREN)


def test_a_history_that_is_sent_again_loses_no_row_and_brings_none_back(db):
    node = db.open(**VERSION)
    recreated = [{"id": 1, "v": 1}, delete(b"1"), {"id": 1, "v": 3}]
    filtered_at_first = [delete(b"2"), {"id": 2, "v": 1}]
    resent = [{"id": 3, "v": 1}, delete(b"3"), {"id": 3, "v": 1}]
    for _ in range(2):
        assert send(db, node, *recreated, *filtered_at_first, *resent) == {}
        assert db.sql("SELECT id, v FROM t ORDER BY id") == [(1, 3), (2, 1)]


def test_unusable_versions_are_dead_letters(db):
    db.load({"id": 1, "v": "9"}, {"id": 2}, {"id": 3, "v": "soon"}, {"id": 4, "v": "soon"}, **UPSERT)
    bad = [{"id": 1}, {"id": 1, "v": None}, {"id": 1, "v": "31/12/2030"}, {"id": 1, "v": "2031-05-06"}]
    good = [{"id": 1, "v": 8}, {"id": 1, "V": "10"}, {"id": 1, "v": 9}, {"id": 2, "v": -5}, delete(b"4")]
    reasons = send(db, db.open(**VERSION), *bad, {"id": 3, "v": 1}, *good)
    assert sorted(reasons) == [0, 1, 2, 3, 4]
    assert reasons[0] == reasons[1] == 'the version field "v" is missing or null'
    assert "31/12/2030, which is neither a number nor a time" in reasons[2]
    assert "2031-05-06, which cannot be compared with the row's 9" in reasons[3]
    assert db.sql("SELECT id, v FROM t ORDER BY id") == [(1, "10"), (2, "-5"), (3, "soon")]


TIMES = ["2031-05-06T09:00:00.25+02:00", "2031-05-06 07:00:00.5", "2031-05-06T04:00:00.75-03:00"]


@pytest.mark.parametrize(
    ("db", "columns", "setting", "versions"),
    [
        ("postgres", '"V" timestamp', "v", TIMES),
        ("postgres", "v timestamptz", "v", [f"2031-05-06T07:00:00.00000{n}Z" for n in ("04", "16", "17")]),
        ("postgres", "v char(30)", "v", [9, 2**70, 2**70 + 1]),
        ("postgres", "v float8", "v", [0.1, 1700000000.000001, 1700000000.000002]),
        ("postgres", "v jsonb", "v", TIMES),
        ("postgres", "meta jsonb", "meta.v", [9, 2**70, 2**70 + 1]),
        ("postgres", '"meta.v" int', "meta.v", [9, 10, 11]),
        ("snowflake", "v TIMESTAMP_TZ(9)", "v", TIMES),
        ("snowflake", "v FLOAT", "v", [0.1, 1700000000.000001, 1700000000.000002]),
        ("snowflake", "meta VARIANT", "meta.v", TIMES),
    ],
    indirect=["db"],
)
def test_a_version_in_a_column_of_the_users(db, columns, setting, versions):
    db.sql(f"CREATE TABLE t (id int PRIMARY KEY, {columns}, n int)")
    node = db.open(**UPSERT, version=setting)
    events = [{"meta": {"v": v}} if columns.startswith("meta") else {setting: v} for v in versions]
    low, middle, high = ({"id": 1, "n": n} | event for n, event in enumerate(events))
    for messages, expected in [([middle], [1]), ([low], [1]), ([high, low], [2]), ([delete(b"01"), high], [])]:
        assert send(db, node, *messages) == {}
        assert db.column("SELECT n FROM t") == expected


@postgres_only
def test_a_column_that_would_round_a_version_refuses_it(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v date)")
    reasons = db.load({"id": 1, "v": "2031-05-06"}, {"id": 1, "v": "2031-05-06T10:00:00Z"}, **VERSION)
    assert list(reasons) == [1]
    assert "would not keep the version" in reasons[1]


@postgres_only
def test_a_trigger_may_keep_a_row_but_not_overwrite_its_version(db):
    db.sql(
        "CREATE TABLE t (id int PRIMARY KEY, v timestamptz, does text);"
        "CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN"
        " IF new.does = 'skip' THEN RETURN old; ELSIF new.does = 'touch' THEN new.v = now(); END IF; RETURN new;"
        "END$$; CREATE TRIGGER touch BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION touch()"
    )
    node = db.open(**VERSION)
    low, middle, high = ({"id": 1, "v": f"2020-01-0{day}T10:00:00.123456789Z"} for day in (1, 2, 3))
    assert send(db, node, low, low | {"id": 2}, middle, high | {"does": "skip"}, delete(b"2")) == {}
    with pytest.raises(Misconfigured, match=r'a trigger of table public\.t overwrites the version in column "v"'):
        send(db, node, high | {"does": "touch"})
    assert db.column("SELECT v::date::text FROM t") == ["2020-01-02"]


def test_items_of_any_shape_lose_nothing(db):
    own = {"id": 70, "itens_id": 71, "Position": "top", "sku": "a"}
    messages = [{"id": 1, "Itens": [own, own, "x", None]}, {"id": 2, "itens": {"sku": "a"}}, {"id": 3, "itens": None}]
    node = db.open(**CHILDREN)
    reasons = send(db, node, *messages, {"id": 4, "novo": 1, "itens": [{"sku": "b"}, {"id": "x"}]})
    assert reasons[1] == '"itens" must be an array for `children`, and is {"sku":"a"}'
    assert (sorted(reasons), list(map(str.lower, db.types()))) == ([1, 3], ["id"])
    rows = db.sql("SELECT * FROM itens ORDER BY position")
    names = ["id", "position", "itens_id", "itens_itens_id", "itens_position", "sku", "value"]
    assert list(map(str.lower, db.types("itens"))) == names
    assert rows == [
        (1, 1, 70, 71, "top", "a", None),
        (1, 2, 70, 71, "top", "a", None),
        (1, 3, None, None, None, None, "x"),
        (1, 4, None, None, None, None, None),
    ]
    assert (send(db, node, {"id": 1, "itens": None}), len(db.sql("SELECT * FROM itens"))) == ({}, 4)
    assert send(db, node, {"id": 1, "itens": []}) == {}
    assert (db.column("SELECT id FROM t ORDER BY id"), items(db)) == ([1, 3], [])


def test_a_child_table_of_the_users_with_a_foreign_key(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v int)")
    db.sql("CREATE TABLE other (id int, sku varchar, PRIMARY KEY (id))")
    with pytest.raises(Misconfigured, match=r"(?i)has no columns for the key \(id\) of .*foreign key"):
        db.node(**UPSERT, children={"itens": "other"}).check()
    columns = "id int, pedido int, sku varchar CHECK (sku <> 'bad')"
    db.sql(f"CREATE TABLE itens ({columns}, FOREIGN KEY (pedido) REFERENCES t (id))")
    node = db.open(**BOTH)
    assert send(db, node, order(1, 1, "a"), order(2, 1, "b"), order(3, 1, "c")) == {}
    refused = order(1, 9, "x", "bad")
    assert list(send(db, node, delete(b"2"), refused, order(1, 2, "y"), order(1, 0), order(3, 9, "bad"))) == [1, 4]
    assert db.sql("SELECT id, v FROM t ORDER BY id") == [(1, 2), (3, 1)]
    assert items(db, key="pedido") == [(1, 1, "y"), (3, 1, "c")]
    replaced = order(3, 2, "bad"), {"id": 3, "v": 2, "itens": [{"id": 5}]}
    assert list(send(db, node, *replaced, order(2, 1, "b"))) == [0]
    assert db.sql("SELECT pedido, id FROM itens ORDER BY 1") == [(1, None), (3, 5)]


def test_an_items_own_id_is_not_taken_for_its_parents(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    db.sql("CREATE TABLE itens (id int, pedido_id int)")
    with pytest.raises(Misconfigured, match=r'(?i)either "id" or "pedido_id" of table \S+ could hold the key'):
        db.load({"id": 1, "itens": []}, **CHILDREN)
    db.sql("CREATE TABLE numbered (id int, position int, produto_id int, PRIMARY KEY (id, position))")
    db.sql("CREATE TABLE linked (id int, pedido_id int, FOREIGN KEY (pedido_id) REFERENCES t (id))")
    node = db.open(**UPSERT, children={"a": "numbered", "b": "linked"})
    assert send(db, node, {"id": 1, "a": [{"produto_id": 5}], "b": [{"id": 70, "pedido_id": "1"}, {"id": 71}]}) == {}
    assert db.sql("SELECT * FROM numbered") == [(1, 1, 5)]
    assert db.sql("SELECT * FROM linked ORDER BY id") == [(70, 1, 1), (71, 1, 2)]
    if db.schema == "public":
        assert send(db, node, {"id": 1, "b": [{"id": 70, "pedido_id": 9}]}) == {}
        assert db.sql("SELECT pedido_id, b_pedido_id FROM linked") == [(1, 9)]
        db.sql("CREATE TABLE counted (id serial, pedido int)")
        with pytest.raises(Misconfigured, match="has no columns for the key"):
            db.node(**UPSERT, children={"a": "counted"}).check()


@postgres_only
def test_a_swap_keeps_the_foreign_key_of_a_child_table_and_refuses_any_other(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE itens (id serial PRIMARY KEY, pedido int REFERENCES t)")
    db.load(order(1, 5, "old"), **BOTH)
    assert "may swap the rows of public.t, public.itens" in db.node(on_reload="swap", **BOTH).check()
    node = reloading(db, {A0: 2}, **BOTH)
    assert send(db, node, order(2, 1, "new"), offsets={A0: 1}) == {}
    assert items(db, key="pedido") == [(1, 1, "old")]
    assert send(db, node, order(3, 1, "new"), offsets={A0: 2}) == {}
    assert (items(db, key="pedido"), shadows(db)) == ([(2, 1, "new"), (3, 1, "new")], [])
    db.sql("CREATE TABLE notas (pedido int REFERENCES t ON DELETE CASCADE)")
    with pytest.raises(Misconfigured, match="of table notas refers to it"):
        reloading(db, {A0: 2}, generation=3, **BOTH)


@postgres_only
def test_related_tables_have_an_index_and_follow_the_type_of_the_key(db):
    node = db.open(**BOTH)
    assert send(db, node, order(1, 1, "a"), order(2, 1, "b"), delete(b"2")) == {}
    assert send(db, node, order(2**70, 1, "c"), order(2, 1, "b"), order(2**71, 1), delete(b"%d" % 2**71)) == {}
    assert items(db) == [(1, 1, "a"), (2**70, 1, "c")]
    assert db.sql("SELECT * FROM _duto_deleted_t ORDER BY id") == [(2, "1"), (2**71, "1")]
    assert db.column("SELECT indexdef FROM pg_indexes WHERE tablename = 'itens'")[0].endswith('(id, "position")')


def test_change_events_with_a_key_of_two_fields_that_widens(db):
    node = db.open(mode="upsert", version="v", children={"itens": "itens"})

    def event(n, v, kind=Kind.INT16, **fields):
        types = {"loja": SourceType(Kind.TEXT), "n": SourceType(kind), "itens": SourceType(Kind.JSON)}
        return change({"loja": "sp", "n": n}, v and {"v": v, "itens": [{"sku": "a"}]} | fields, types)

    assert send(db, node, event(1, 5), event(2, 5), event(2, None)) == {}
    assert send(db, node, event(2, 5), event(2**40, 1, Kind.INT64)) == {}
    assert db.sql("SELECT loja, n FROM itens ORDER BY n") == [("sp", 1), ("sp", 2**40)]
    assert send(db, node, event(2**40, 2, Kind.INT64, itens=None)) == {}
    assert db.sql("SELECT loja, n FROM itens") == [("sp", 1)]


@pytest.mark.parametrize(
    ("db", "on_reload"),
    [
        ("postgres", "truncate"),
        ("postgres", "swap"),
        ("snowflake", "swap"),
        pytest.param("snowflake", "truncate", marks=pytest.mark.soak),
    ],
    indirect=["db"],
)
def test_a_reload_of_one_topic_covers_its_related_tables_and_no_others(db, on_reload):
    settings = VERSION | {"table": "de_{topic}", "children": {"itens": "{topic}_itens"}, "on_reload": on_reload}

    def on(topic, *messages):
        return [Message(each.key, each.value, topic=topic) for each in batch(*messages)]

    history = order(1, 5, "old"), order(2, 5, "old"), delete(b"2")
    assert send(db, db.open(**settings), *on("a", *history), *on("b", *history), offsets={A0: 3, B0: 3}) == {}
    holdings = [(each.table.split(".")[1].lower(), each.rows, each.foreign) for each in db.node(**settings).holdings()]
    assert holdings == [(name, 1, False) for name in ("de_a", "a_itens", "de_b", "b_itens")]
    node = reloading(db, {A0: 2, B0: 3}, only=["a"], **settings)
    assert send(db, node, *on("a", order(2, 1, "new")), offsets={A0: 1}) == {}
    assert items(db, "a_itens") == ([(1, 1, "old")] if on_reload == "swap" else [(2, 1, "new")])
    assert send(db, node, *on("a", order(3, 1)), *on("b", order(2, 5, "new")), offsets={A0: 2, B0: 4}) == {}
    assert (items(db, "a_itens"), items(db, "b_itens"), shadows(db)) == ([(2, 1, "new")], [(1, 1, "old")], [])
    assert db.sql("SELECT * FROM _duto_deleted_de_a") == []


def test_a_dropped_table_is_noticed_unless_the_settings_no_longer_name_it(db):
    send(db, db.open(**BOTH), order(1, 5, "a"), delete(b"1"), offsets={A0: 2})
    db.sql("DROP TABLE itens")
    with pytest.raises(Stuck, match=r"(?i)itens, which this node has loaded, is gone"):
        db.open(epoch=2, context={"confirm_loss": refuse_loss}, **BOTH)
    db.open(epoch=3, context={"confirm_loss": refuse_loss}, **VERSION)
    db.sql("DROP TABLE t")
    node = reloading(db, {A0: 1}, on_reload="keep", **VERSION)
    assert send(db, node, {"id": 1, "v": 1}) == {}
    assert db.sql("SELECT id, v FROM t") == [(1, 1)]


def refuse_loss(_subject, problem):
    raise Stuck(problem)


@postgres_only
def test_check_names_the_rights_that_related_tables_need(db):
    db.load(order(1, 1, "a"), **BOTH)
    role, dsn = new_role(db)
    db.sql(f"GRANT USAGE ON SCHEMA public TO {role}; GRANT ALL ON t, _duto_nodes TO {role}")
    db.sql(f"GRANT INSERT ON itens TO {role}")
    with pytest.raises(Misconfigured, match=r'DELETE ON "public"."itens".*CREATE ON SCHEMA') as error:
        db.node(dsn=dsn, **BOTH).check()
    db.sql(str(error.value).partition("Run: ")[2])
    db.sql("ALTER TABLE itens DROP position")
    with pytest.raises(Misconfigured, match="needs a column that numbers its items") as error:
        db.node(dsn=dsn, **BOTH).check()
    db.sql(str(error.value).partition("Run: ")[2])
    assert "may load public.t, public.itens" in db.node(dsn=dsn, **BOTH).check()
    db.sql("CREATE TABLE _duto_deleted_t (id bigint PRIMARY KEY, _duto_version text)")
    db.sql(f"REVOKE CREATE ON SCHEMA public FROM {role}; GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}")
    assert send(db, db.open(dsn=dsn, epoch=2, **BOTH), delete(b"1"), order(1, 1, "a"), order(2, 1, "b")) == {}
    assert items(db) == [(2, 1, "b")]


@postgres_only
def test_two_nodes_that_load_one_table_keep_the_higher_version(db):
    db.load({"id": 1, "v": 1}, **VERSION)
    newer, older = db.open(node=4, **VERSION), db.open(node=5, **VERSION)
    newer.write(batch({"id": 1, "v": 3}))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(deliver, older, {"id": 1, "v": 2})
        while not (waiting.done() or db.sql("SELECT 1 FROM pg_locks WHERE NOT granted")):
            pass
        newer.commit({})
        assert waiting.result() == {}
    assert db.column("SELECT v FROM t") == [3]


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"version": "v"}, "version needs one row for each key"),
        ({"mode": "append", "children": {"a": "b"}}, "children needs one row for each key"),
        (UPSERT | {"version": "ID"}, "id can be in only one of"),
        (CHILDREN | {"version": "itens.v"}, "itens can be in only one of"),
        (UPSERT | {"children": {"a.b": "x"}}, "only top-level fields"),
        (UPSERT | {"children": {"a": "public.T"}}, "public.T is named twice"),
        (UPSERT | {"children": {"a": "x", "b": "x"}}, "x is named twice"),
        (UPSERT | {"children": {"a": "_duto_x"}}, "reserved"),
        (CHILDREN | {"table": "{topic}"}, "must have the same template fields"),
        (UPSERT | {"table": "{topic}.t", "children": {"a": "raw.x"}}, "must have the same template fields"),
        (CHILDREN | {"key": ["position"]}, "Rename that key field"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, problem):
    with pytest.raises(ValidationError, match=problem):
        NODE.config(**{"dsn": "host=db", "table": "t"} | settings)


@pytest.mark.parametrize(("settings", "name"), [(VERSION, "`version`"), (CHILDREN, "`children`")])
def test_verify_refuses_these_settings(settings, name):
    traits = NODE.config(dsn="host=db", table="t", **settings).traits()
    assert name in why_not_verifiable(TypedNode(2, "output.postgres", traits), [])


def random_events(rng, count, instants, refusable):
    """Returns shuffled and repeated events. Each has its message, and its key, version and fields for the model."""
    events = []
    while len(events) < count:
        key, version = rng.randrange(count // 12), len(events) // 8 + rng.randrange(6)
        if events and rng.random() < 0.15:
            events.append(rng.choice(events[-20:]))
        elif rng.random() < 0.15:
            events.append((delete(rng.choice([b"%d" % key, {"id": key}])), key, None, None))
        else:
            fields = {name: rng.choice([None, 1, 2, 3]) for name in "ab" if rng.random() < 0.6}
            if rng.random() < 0.6:
                skus = ["x", "y", "z", *["bad"] * (rng.random() < refusable)]
                fields["itens"] = rng.choice([None, *([{"sku": rng.choice(skus)} for _ in range(n)] for n in range(4))])
            time = datetime(2031, 5, 6, tzinfo=UTC) + timedelta(seconds=version / 4)
            time = time.astimezone(timezone(timedelta(hours=rng.randint(-3, 3)))).isoformat(rng.choice("T "))
            spelled = time if instants else rng.choice([version, str(version)])
            events.append(
                (Message(value=json.dumps({"id": key, "v": spelled} | fields).encode()), key, version, fields)
            )
    return events


def apply_one_by_one(events):
    """Returns the rows, the items and the offsets of the dead letters."""
    rows, lowest, dead = {}, {}, set()
    for offset, (_, key, version, fields) in enumerate(events):
        if fields is None:
            if key in rows:
                lowest[key] = rows.pop(key)["v"] + (key not in lowest)
            elif rows or lowest:  # Before that there is no table.
                lowest.setdefault(key, 0)
        elif version >= (rows[key]["v"] if key in rows else lowest.get(key, 0)):
            if {"sku": "bad"} in (fields.get("itens") or []):
                dead.add(offset)
            else:
                given = {name: value for name, value in fields.items() if (name, value) != ("itens", None)}
                rows[key] = rows.get(key, {}) | given | {"v": version}
    parents = [(key, row.get("a"), row.get("b")) for key, row in sorted(rows.items())]
    arrays = [(key, row.get("itens") or []) for key, row in sorted(rows.items())]
    return parents, [(key, at, item["sku"]) for key, array in arrays for at, item in enumerate(array, 1)], dead


@pytest.mark.parametrize(
    ("db", "seed", "count", "reloads"),
    [
        *(("postgres", seed, 240, ["keep", "truncate", "keep", "swap"]) for seed in range(4)),
        ("snowflake", 0, 48, ["keep"]),
        *(
            pytest.param("snowflake", seed, 120, ["swap", "keep", "truncate"], marks=pytest.mark.soak)
            for seed in (1, 2)
        ),
    ],
    indirect=["db"],
)
def test_no_batching_kill_or_reload_changes_the_result(db, seed, count, reloads):
    rng = random.Random(seed)
    has_constraint = seed % 4 > 1
    if has_constraint:
        db.sql("CREATE TABLE itens (id int, sku text CHECK (sku <> 'bad'))")
    events = random_events(rng, count, instants=seed % 2, refusable=0.3 * has_constraint)
    messages = [Message(each.key, each.value, topic="a", offset=at) for at, (each, *_) in enumerate(events)]
    epoch = 0
    for generation, on_reload in enumerate(["keep", *reloads], 1):
        node, offset, dead = None, 0, set()
        while offset < count:
            if node is None:
                epoch += 1
                copy = {"generation": generation, "epoch": epoch, "on_reload": on_reload}
                node = reloading(db, {A0: count}, **copy, **BOTH)
                assert node.stored_offsets().get(A0, 0) == offset
            part = messages[offset : offset + rng.choice([1, 5, 20, count // 2])]
            if rng.random() < 0.15:
                node.write(batch(*part))
                node.close()
                node = None
                continue
            offset += len(part)
            dead |= send_as_is(db, node, part, {A0: offset}).keys()
        parents, children, refused = apply_one_by_one(events)
        assert (db.sql("SELECT id, a, b FROM t ORDER BY id"), items(db)) == (parents, children)
        if generation == 1 or on_reload != "keep":
            assert dead == refused
