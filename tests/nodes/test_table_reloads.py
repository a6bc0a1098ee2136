"""Tests `on_reload` and the verification of stored offsets, in PostgreSQL and on the fake Snowflake."""

import itertools
import json

import psycopg
import pytest

from duto_runtime.sdk.errors import Fenced, Misconfigured, Stuck, Unavailable
from duto_runtime.sdk.message import Anchor, Message, Partition
from tests.support.postgres_output import delete, deliver, new_role
from tests.support.restores import dump, restore
from tests.support.snowflake_output import fake_snowflake  # noqa: F401
from tests.support.table_outputs import each_database, postgres_only, reloading, shadows  # noqa: F401

A0, A1, B0 = Partition("id-a", 0), Partition("id-a", 1), Partition("id-b", 0)
UPSERT = {"mode": "upsert", "key": ["id"]}
BY_TOPIC = {"table": "{topic}"}


def message_from(topic, id):
    return Message(value=json.dumps({"id": id}).encode(), topic=topic)


def ids(db, table="t"):
    return db.column(f"SELECT id FROM {table} ORDER BY id")


def test_the_old_rows_stay_until_every_partition_has_caught_up(db):
    db.load({"id": 1, "v": "old"}, {"id": 2, "v": "old"}, {"id": 9, "v": "stray"}, **UPSERT)
    pending = []
    node = reloading(db, {A0: 2, A1: 2}, pending=pending, **UPSERT)
    deliver(node, {"id": 1, "v": "new"}, {"id": 2, "v": "new"}, offsets={A0: 2, A1: 0})
    deliver(node, delete(b"2"), offsets={A0: 2, A1: 1})
    assert db.sql("SELECT id, v FROM t ORDER BY id") == [(1, "old"), (2, "old"), (9, "stray")]
    assert (len(shadows(db)), pending) == (1, [True])

    deliver(node, {"id": 3, "v": "new", "added": True}, offsets={A0: 2, A1: 2})
    assert db.sql("SELECT id, v, added FROM t ORDER BY id") == [(1, "new", None), (3, "new", True)]
    assert (shadows(db), pending) == ([], [True, False])
    deliver(node, {"id": 4}, offsets={A0: 3, A1: 2})
    reloading(db, {A0: 3, A1: 2}, epoch=2, **UPSERT)
    assert (ids(db), shadows(db)) == ([1, 3, 4], [])


def test_columns_that_widen_during_the_reload_keep_every_digit(db):
    db.load({"id": 1, "v": 7, "later": None})
    deliver(reloading(db, {A0: 1}), b'{"id":2,"v":0.125,"later":5}', offsets={A0: 1})
    assert [(id, float(v), later) for id, v, later in db.sql("SELECT id, v, later FROM t")] == [(2, 0.125, 5)]


def test_a_reload_of_empty_topics_empties_the_table_at_once(db):
    db.load({"id": 1})
    reloading(db, {})
    assert (ids(db), shadows(db)) == ([], [])


@pytest.mark.parametrize(
    ("db", "when"),
    [("postgres", "before"), ("postgres", "after"), pytest.param("snowflake", "before", marks=pytest.mark.soak)],
    indirect=["db"],
)
def test_a_swap_interrupted_at_any_commit_shows_old_rows_or_new_and_loads_each_once(db, monkeypatch, when):
    offset_store = type(db.open()._offset_store)
    commit = offset_store.commit

    def resume(**target):
        node = reloading(db, {A0: 2}, **target)
        for offset in range(node.stored_offsets().get(A0, 0), 2):
            deliver(node, {"id": offset + 1, "added": "x"}, offsets={A0: offset + 1})

    for crash_at in itertools.count():
        target, commits = {"node": 10 + crash_at, "table": f"t{crash_at}"}, itertools.count()

        def failing_commit(self, offsets, crash_at=crash_at, commits=commits):
            due = next(commits) == crash_at
            if not (due and when == "before"):
                commit(self, offsets)
            if due:
                raise Unavailable("interrupted")

        db.load({"id": 7}, **target)
        with monkeypatch.context() as patched:
            patched.setattr(offset_store, "commit", failing_commit)
            try:
                resume(**target)
                break
            except Unavailable:
                db.close_nodes()
                assert ids(db, f"t{crash_at}") in ([7], [1, 2])
        # The runtime asks for the reload until an `open` has succeeded, and the first two commits are part of that.
        resume(epoch=2, reload=crash_at < 2, **target)
        assert (ids(db, f"t{crash_at}"), shadows(db)) == ([1, 2], [])
    assert crash_at >= 6


def test_a_second_reload_replaces_the_first(db):
    db.load({"id": 7})
    first = reloading(db, {A0: 2})
    deliver(first, {"id": 1}, offsets={A0: 1})
    [abandoned] = shadows(db)
    second = reloading(db, {A0: 2}, generation=3)
    assert (second.stored_offsets(), ids(db), len(set(shadows(db)) - {abandoned}), len(shadows(db))) == ({}, [7], 1, 1)
    with pytest.raises((Fenced, Misconfigured)):
        deliver(first, {"id": 2}, offsets={A0: 2})
    first.close()
    deliver(second, {"id": 1}, {"id": 2}, offsets={A0: 2})
    assert (ids(db), shadows(db)) == ([1, 2], [])


def test_a_reload_that_keeps_its_rows_gives_up_an_unfinished_swap(db):
    db.load({"id": 7})
    deliver(reloading(db, {A0: 2}), {"id": 1}, offsets={A0: 1})
    deliver(reloading(db, {A0: 2}, generation=3, on_reload="keep"), {"id": 1}, offsets={A0: 1})
    assert (ids(db), shadows(db)) == ([1, 7], [])


def test_a_replay_from_a_time_continues_an_unfinished_swap(db):
    db.load({"id": 7}, **UPSERT)
    deliver(reloading(db, {A0: 3}, **UPSERT), {"id": 1}, {"id": 2}, offsets={A0: 2})
    node = reloading(db, {A0: 3}, generation=3, reload=False, **UPSERT)
    assert ids(db) == [7]
    deliver(node, {"id": 2}, {"id": 3}, offsets={A0: 3})
    assert (ids(db), shadows(db)) == ([1, 2, 3], [])


def test_a_swap_that_cannot_continue_says_why_and_leaves_the_old_rows(db):
    db.load({"id": 7})
    reloading(db, {A0: 2})
    with pytest.raises(Misconfigured, match="table was changed from t before the swap"):
        reloading(db, {A0: 2}, epoch=2, table="u")
    node = reloading(db, {A0: 2}, epoch=3)
    db.sql(f'DROP TABLE "{shadows(db)[0]}"')
    with pytest.raises(Misconfigured, match=r"is gone\. Replay the node again"):
        deliver(node, {"id": 1}, {"id": 2}, offsets={A0: 2})
    assert ids(db) == [7]
    deliver(reloading(db, {A0: 2}, generation=3), {"id": 1}, {"id": 2}, offsets={A0: 2})
    assert ids(db) == [1, 2]


@pytest.mark.parametrize(("on_reload", "meanwhile"), [("truncate", []), ("swap", [1])])
def test_one_table_is_reloaded_and_the_other_continues(db, on_reload, meanwhile):
    deliver(db.open(**BY_TOPIC), message_from("a", 1), message_from("b", 1), offsets={A0: 1, B0: 1})
    node = reloading(db, {A0: 1, B0: 2}, only=["a"], on_reload=on_reload, **BY_TOPIC)
    assert node.stored_offsets() == {B0: 1}
    deliver(node, message_from("b", 2), offsets={A0: 0, B0: 2})
    assert (ids(db, "a"), ids(db, "b")) == (meanwhile, [1, 2])
    deliver(node, message_from("a", 5), offsets={A0: 1, B0: 2})
    assert (ids(db, "a"), ids(db, "b"), shadows(db)) == ([5], [1, 2], [])


@pytest.mark.parametrize("on_reload", ["truncate", "swap"])
def test_a_table_that_another_topic_fills_too_is_not_reloaded_alone(db, on_reload):
    by_value = {"table": "t{value.id}"}
    deliver(db.open(**by_value), message_from("a", 1), message_from("b", 1), offsets={A0: 1, B0: 1})
    with pytest.raises(Misconfigured, match="also takes rows from b"):
        reloading(db, {A0: 1, B0: 1}, only=["a"], on_reload=on_reload, **by_value)
    kept = reloading(db, {A0: 1, B0: 1}, only=["a"], on_reload="keep", epoch=2, **by_value)
    assert (kept.stored_offsets(), ids(db, "t1")) == ({B0: 1}, [1, 1])


@pytest.mark.parametrize("db", ["snowflake"], indirect=True)
@pytest.mark.parametrize("policy", ["MODIFY COLUMN ID SET MASKING POLICY P", "ADD ROW ACCESS POLICY UNLISTED ON (id)"])
def test_a_table_under_a_policy_is_not_swapped(db, policy):
    db.load({"id": 7})
    db.sql(f"ALTER TABLE t {policy}")
    with pytest.raises(Misconfigured, match=r"swap cannot replace the rows.*policy"):
        reloading(db, {})
    assert (ids(db), shadows(db)) == ([7], [])


def test_check_says_that_the_rows_may_be_swapped(db):
    db.load(message_from("a", 1), **BY_TOPIC)
    assert f"may swap the rows of {db.schema}.a".lower() in db.node(on_reload="swap", **BY_TOPIC).check().lower()


@postgres_only
def test_views_grants_and_indexes_survive_a_swap_and_a_snapshot_keeps_the_old_rows(db):
    role, dsn = new_role(db)
    db.sql(
        "CREATE TABLE t (id int PRIMARY KEY, serial bigint GENERATED ALWAYS AS IDENTITY, v text DEFAULT 'none', "
        "twice int GENERATED ALWAYS AS (id * 2) STORED); CREATE INDEX by_v ON t (v); CREATE VIEW seen AS TABLE t; "
        f"GRANT USAGE ON SCHEMA public TO {role}; GRANT SELECT ON t, seen TO {role}; "
        f"ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {role}"
    )
    db.load({"id": 7}, **UPSERT)
    node = reloading(db, {A0: 2}, **UPSERT)
    deliver(node, {"id": 1}, offsets={A0: 1})
    with psycopg.connect(dsn) as reader:
        assert reader.execute(f'TABLE "{shadows(db)[0]}"').fetchall() == []
        reader.rollback()
        reader.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        assert reader.execute("SELECT id FROM seen").fetchall() == [(7,)]
        deliver(node, {"id": 2, "v": "x"}, offsets={A0: 2})
        assert reader.execute("SELECT id FROM t").fetchall() == [(7,)]
        reader.rollback()
        assert reader.execute("TABLE seen ORDER BY id").fetchall() == [(1, 2, "none", 2), (2, 3, "x", 4)]
    assert db.column("SELECT indexname FROM pg_indexes WHERE tablename = 't' ORDER BY 1") == ["by_v", "t_pkey"]


@postgres_only
def test_the_reload_refuses_the_rows_that_the_table_would_and_runs_its_triggers_once(db):
    db.sql(
        "CREATE TABLE shops (id int PRIMARY KEY); INSERT INTO shops VALUES (1); "
        "CREATE TABLE t (id int, shop int REFERENCES shops, v int CHECK (v > 0)) PARTITION BY RANGE (id); "
        "CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10); INSERT INTO t VALUES (7, 1, 1); "
        "CREATE FUNCTION doubled() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.v = NEW.v * 2; RETURN NEW; END'; "
        "CREATE TRIGGER doubling BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION doubled()"
    )
    node, good = reloading(db, {A0: 4}), {"id": 1, "shop": 1, "v": 1}
    refused = deliver(node, good, good | {"shop": 2}, good | {"v": 0}, good | {"id": 10}, offsets={A0: 4})
    assert list(refused) == [1, 2, 3]
    deliver(node, good | {"id": 2, "v": 5}, offsets={A0: 5})
    assert db.sql("SELECT id, v FROM low ORDER BY id") == [(1, 2), (2, 10)]


@postgres_only
@pytest.mark.parametrize(
    ("setup", "reason"),
    [
        ("CREATE TABLE items (id int REFERENCES t ON DELETE CASCADE)", "foreign key items_id_fkey of table items"),
        ("CREATE RULE quiet AS ON DELETE TO t DO INSTEAD NOTHING", "it has the rule quiet"),
        ("ALTER TABLE t ENABLE ROW LEVEL SECURITY", "row-level security"),
        ("REVOKE DELETE ON t FROM {role}", "lacks rights"),
    ],
)
def test_what_would_keep_a_swap_from_working_is_said_first_with_a_fix_that_works(db, setup, reason):
    role, dsn = new_role(db)
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (7)")
    db.sql(f"GRANT ALL ON SCHEMA public TO {role}; GRANT ALL ON t TO {role}; {setup.format(role=role)}")
    with pytest.raises(Misconfigured, match=reason):
        db.node(dsn=dsn, on_reload="swap").check()
    with pytest.raises(Misconfigured, match=reason) as raised:
        reloading(db, {A0: 1}, dsn=dsn)
    db.close_nodes()
    assert (ids(db), shadows(db)) == ([7], [])
    db.sql(str(raised.value).partition("run: ")[2])
    deliver(reloading(db, {A0: 1}, dsn=dsn, epoch=2), {"id": 1}, offsets={A0: 1})
    assert ids(db) == [1]


@postgres_only
def test_a_swap_that_the_table_refuses_keeps_the_old_rows_and_succeeds_later(db):
    db.load({"id": 7})
    node = reloading(db, {A0: 1})
    db.sql("ALTER TABLE t ADD CONSTRAINT large CHECK (id > 5)")
    with pytest.raises(Misconfigured, match=r"keeps its old rows.*large"):
        deliver(node, {"id": 1}, offsets={A0: 1})
    node.close()
    assert ids(db) == [7]
    db.sql("ALTER TABLE t DROP CONSTRAINT large")
    reloading(db, {A0: 1}, epoch=2, reload=False)
    assert (ids(db), shadows(db)) == ([1], [])


@postgres_only
def test_a_swap_that_needs_a_new_column_does_not_queue_readers_behind_a_long_one(db):
    db.load({"id": 7})
    node = reloading(db, {A0: 1})
    with psycopg.connect(db.dsn) as reader:
        reader.execute("TABLE t")
        with pytest.raises(Unavailable, match="another transaction is using"):
            deliver(node, {"id": 1, "added": 2}, offsets={A0: 1})
        assert ids(db) == [7]
    reloading(db, {A0: 1}, epoch=2, reload=False)
    assert db.sql("TABLE t") == [(1, 2)]


@pytest.mark.parametrize("table", ["t", "{topic}"])
def test_a_table_that_is_gone_stops_the_node_unless_it_is_replayed(db, table):
    node = db.open(table=table)
    deliver(node, message_from("t", 1), offsets={A0: 1})
    db.sql("DROP TABLE t")
    with pytest.raises(Misconfigured, match="which this node has loaded, is gone"):
        deliver(node, message_from("t", 2), offsets={A0: 2})
    db.close_nodes()
    with pytest.raises(Misconfigured, match="is gone"):
        db.load(message_from("t", 2), table=table, epoch=2)
    db.close_nodes()
    db.load(message_from("t", 1), message_from("t", 2), table=table, epoch=3, generation=2, reload=True)
    assert ids(db) == [1, 2]


@pytest.mark.parametrize("table", ["t", "{topic}"])
def test_a_recreated_table_stops_the_node(db, table):
    node = db.open(table=table)
    deliver(node, message_from("t", 1), offsets={A0: 1})
    db.sql("DROP TABLE t")
    db.sql("CREATE TABLE t (id integer)")
    with pytest.raises(Misconfigured, match="were not made or restored together"):
        deliver(node, message_from("t", 2), offsets={A0: 2})
    assert ids(db) == []


@postgres_only
@pytest.mark.parametrize("restored", ["t", "_duto_*"])
def test_a_table_and_its_offsets_that_are_restored_apart_stop_the_node(db, programs, restored):
    deliver(db.open(), {"id": 1}, offsets={A0: 1})
    old = dump(programs, db.dsn, f"--table={restored}")
    deliver(db.open(epoch=2), {"id": 2}, offsets={A0: 2})
    restore(programs, db.dsn, old)
    with pytest.raises(Misconfigured, match="were not made or restored together"):
        db.open(epoch=3)


def test_a_destination_without_the_offsets_of_a_node_that_has_delivered_is_left_untouched(db):
    with pytest.raises(Misconfigured, match="no longer has this node's offsets"):
        db.open(context={"has_delivered": lambda: True})
    assert db.column(f"SELECT table_name FROM information_schema.tables WHERE table_schema = '{db.schema}'") == []


def test_offsets_and_anchors_hold_whichever_side_was_restored_to_another_generation(db):
    anchors = {A0: Anchor(4, 1000)}
    deliver(db.open(generation=2, epoch=9, context={"anchors": lambda _: anchors}), {"id": 1}, offsets={A0: 5})
    for generation in (1, 3):
        db.close_nodes()
        node = db.open(generation=generation, context={"has_delivered": lambda: True, "holds_slot": lambda: True})
        assert (node.stored_offsets(), node.stored_anchors()) == ({A0: 5}, anchors)
    db.close_nodes()
    assert db.open(generation=2, reload=True, context={"holds_slot": lambda: True}).stored_offsets() == {}


def test_offsets_that_go_back_under_a_running_node_fail_its_next_transaction(db):
    node = db.open()
    deliver(node, {"id": 1}, offsets={A0: 1})
    tables = db.column(f"SELECT table_name FROM information_schema.tables WHERE table_schema = '{db.schema}'")
    own = [name for name in tables if name.lower().startswith("_duto")]
    for name in own:
        db.sql(f"CREATE TABLE old{name} AS SELECT * FROM {name}")
    deliver(node, {"id": 2}, offsets={A0: 2})
    for name in own:
        db.sql(f"DELETE FROM {name}")
        db.sql(f"INSERT INTO {name} SELECT * FROM old{name}")
    with pytest.raises(Unavailable, match="changed"):
        deliver(node, {"id": 3}, offsets={A0: 3})
    db.close_nodes()
    assert (db.open().stored_offsets(), ids(db)) == ({A0: 1}, [1, 2])


def test_a_second_duto_at_one_destination_stops_the_first(db):
    first = db.open(context={"holds_slot": lambda: True})
    db.open(epoch=2)
    with pytest.raises(Stuck, match="another Duto"):
        deliver(first, {"id": 1}, offsets={A0: 1})


def test_holdings_say_when_a_table_has_rows_that_the_topics_cannot_bring_back(db):
    def held(**settings):
        return [(each.rows, each.foreign) for each in db.node(**settings).holdings()]

    assert held() == []
    node = db.open()
    deliver(node, {"id": 1}, offsets={A0: 1})
    assert (held(), held(node=4)) == ([(1, False)], [(1, True)])
    node.source_cut()
    deliver(node, {"id": 2}, offsets={A0: 2})
    assert held() == [(2, True)]
    db.load({"id": 2}, generation=2, reload=True, on_reload="truncate")
    db.load({"id": 3}, node=4)
    assert (held(), held(node=4)) == ([(2, False)], [(2, True)])
