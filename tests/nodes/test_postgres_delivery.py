import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from psycopg.conninfo import make_conninfo
from pydantic import ValidationError

from duto_nodes.outputs.postgres import NODE
from duto_runtime.sdk.errors import Fenced, Misconfigured, Unavailable
from duto_runtime.sdk.message import Partition
from duto_runtime.sdk.settings import Traits, Unresolved
from tests.support.postgres_output import batch, deliver, destination, failure, new_role  # noqa: F401

A0, A1, B0 = Partition("a", 0), Partition("a", 1), Partition("b", 0)


def test_rows_and_offsets_are_stored_together_or_not_at_all(db):
    node = db.open()
    deliver(node, {"n": 1}, offsets={A0: 1, B0: 0})
    node.commit({A0: 2, A1: 5, B0: 0})
    node.write(batch({"n": 2}))
    node.close()
    assert db.open().stored_offsets() == {A0: 2, A1: 5, B0: 0}
    assert db.column("SELECT n FROM t") == [1]
    assert db.open(node=4).stored_offsets() == {}
    assert db.open(generation=2).stored_offsets() == {}


def test_offsets_stay_when_the_table_moves_to_another_schema(db):
    deliver(db.open(table="one.t"), {"n": 1}, offsets={A0: 1})
    deliver(db.open(table="two.t", node=4), {"n": 1}, offsets={A0: 9})
    assert db.open(table="two.t", epoch=2).stored_offsets() == {A0: 1}
    assert db.open(table="three.t", epoch=3).stored_offsets() == {A0: 1}


def test_nodes_may_start_together(db):
    def start(number):
        return deliver(db.open(table=f"new.t{number}", node=number), {"n": 1}, offsets={A0: number})

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(start, range(4))) == [{}] * 4
    assert db.column("SELECT next_offset FROM new._duto_offsets ORDER BY node") == [0, 1, 2, 3]


@pytest.mark.parametrize("newer", [{"epoch": 6}, {"generation": 2, "epoch": 1}])
def test_an_old_copy_can_neither_write_nor_take_over(db, newer):
    old = db.open(epoch=5)
    db.open(**newer)
    with pytest.raises(Fenced):
        old.write(batch({"n": 1}))
    with pytest.raises(Fenced):
        db.open(epoch=5)


def test_a_frozen_copy_does_not_block_its_successor(db):
    frozen = db.open(mode="upsert", key=["n"])
    frozen.write(batch({"n": 1, "by": "frozen"}))
    deliver(db.open(mode="upsert", key=["n"], epoch=2), {"n": 1, "by": "new"}, offsets={A0: 1})
    assert isinstance(failure(frozen, lambda: frozen.commit({A0: 7})), Unavailable)
    assert db.sql("SELECT * FROM t") == [(1, "new")]
    assert db.column("SELECT next_offset FROM _duto_offsets") == [1]


def test_an_old_copy_leaves_its_successors_transaction_alone(db):
    new = db.open(epoch=2)
    new.write(batch({"n": 1}))
    with pytest.raises(Fenced):
        db.open(epoch=1)
    new.commit({A0: 1})
    assert db.column("SELECT n FROM t") == [1]


def test_truncates_once_for_each_reload(db):
    for n, (settings, kept) in enumerate(
        [
            ({}, [0]),
            ({"reload": True}, [0, 1]),
            ({"generation": 2}, [0, 1, 2]),
            ({"generation": 3, "reload": True, "on_reload": "keep"}, [0, 1, 2, 3]),
            ({"generation": 4, "reload": True}, [4]),
            ({"generation": 4, "reload": True, "epoch": 2}, [4, 5]),
        ]
    ):
        db.load({"n": n}, **{"on_reload": "truncate", **settings})
        assert db.column("SELECT n FROM t ORDER BY n") == kept


def test_a_template_truncates_only_what_it_has_written(db):
    db.sql("CREATE TABLE other (n int); INSERT INTO other VALUES (1)")
    db.load({"t": "earlier"}, table="x_{value.t}")
    settings = {"table": "{value.t}", "on_reload": "truncate"}
    assert list(db.load({"t": "a"}, {"t": "b"}, {"t": "gone"}, {"t": "other", "n": "x"}, **settings)) == [3]
    db.sql("DROP TABLE gone")
    db.open(generation=2, reload=True, **settings)
    assert [db.column(f"SELECT count(*) FROM {name}")[0] for name in ("a", "b", "other", "x_earlier")] == [0, 0, 1, 1]


def test_a_role_that_may_create_only_in_its_schema(db):
    role, dsn = new_role(db)
    db.sql(f"CREATE SCHEMA raw; GRANT USAGE, CREATE ON SCHEMA raw TO {role}")
    assert db.load({"n": 1}, {"n": 1}, dsn=dsn, table="raw.t", mode="upsert", key=["n"]) == {}
    assert db.column("SELECT n FROM raw.t") == [1]


def test_missing_rights_are_explained_and_cost_no_message(db):
    role, dsn = new_role(db)
    db.sql(f"CREATE SCHEMA raw; CREATE TABLE raw.t (n int); GRANT USAGE ON SCHEMA raw TO {role}")

    def load(row):
        return db.load(row, dsn=dsn, table="raw.t")

    error = failure(db.node(), lambda: load({"n": 1}))
    assert isinstance(error, Misconfigured)
    db.sql(str(error).partition("Have an administrator run: ")[2])
    error = failure(db.node(), lambda: load({"n": 1}))
    assert isinstance(error, Misconfigured)
    assert "permission denied for table t" in str(error)
    db.sql(f"GRANT INSERT ON raw.t TO {role}")
    assert load({"n": 1}) == {}
    error = failure(db.node(), lambda: load({"n": 1, "extra": 2}))
    assert isinstance(error, Misconfigured)
    assert "cannot add columns (extra) to table raw.t" in str(error)
    db.sql("ALTER TABLE raw.t ENABLE ROW LEVEL SECURITY; CREATE POLICY everyone ON raw.t USING (true)")
    assert load({"n": 2}) == {}
    assert db.column("SELECT n FROM raw.t") == [1, 2]


def test_a_read_only_database_makes_no_dead_letter(db):
    db.sql(f"ALTER DATABASE {db.admin.info.dbname} SET default_transaction_read_only = on")
    assert isinstance(failure(db.node(), lambda: db.load({"n": 1})), Misconfigured)


def test_a_server_that_stops_is_unavailable(db, postgres_server):
    node = db.open()
    deliver(node, {"n": 1}, offsets={A0: 1})
    postgres_server.stop()
    assert isinstance(failure(node, lambda: deliver(node, {"n": 2})), Unavailable)
    assert isinstance(failure(node, db.open), Unavailable)
    postgres_server.start()
    assert db.open().stored_offsets() == {A0: 1}


@pytest.mark.parametrize("wrong", [{"password": "hunter2"}, {"dbname": "missing"}])
def test_a_refused_sign_in_is_misconfigured(db, wrong):
    with pytest.raises(Misconfigured) as raised:
        db.open(dsn=make_conninfo(db.dsn, **wrong))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "dsn",
    [
        "postgresql://u:hunter2%zz@{server}/d",
        "postgresql://u:x@hunter2@{server}/d",
        "postgresql://127.0.0.1:hunter2/x@{server}/d",
        "postgresql+psycopg://u:hunter2@{server}/d",
        "host=127.0.0.1 port={port} password=x hunter2",
    ],
)
def test_a_malformed_dsn_is_not_quoted(db, dsn):
    port = db.admin.info.port
    with pytest.raises(Misconfigured, match="malformed") as raised:
        db.open(dsn=dsn.format(server=f"127.0.0.1:{port}", port=port))
    assert "hunter2" not in str(raised.value)


def test_two_nodes_on_one_table_have_one_destination():
    def destination_of(dsn, table="t"):
        return NODE.config(dsn=dsn, table=table).traits().destination

    one = destination_of("postgresql://a:hunter2@db/shop")
    assert one == destination_of("postgres://b@DB:5432/shop?password=x&sslmode=require", "public.T")
    assert one == destination_of("host=db port=5432 password='x dbname=y' dbname = shop")
    assert one not in (destination_of("postgresql://db:5433/shop"), destination_of("postgresql://db/other"))
    assert "hunter2" not in one + destination_of("postgresql://a:hunter2/x@db/shop")
    a, b = Unresolved("{secret:a}"), Unresolved("{secret:b}")
    assert len({destination_of(a), destination_of(b), destination_of(a, a), destination_of(a, b)}) == 4


def test_traits():
    plain = NODE.config(dsn="x", table="t").traits()
    same = {"single_copy": True, "mirrors": True, "partial_updates": True, "destination": plain.destination}
    same |= {"verifiable": True}
    assert plain == Traits(on_repeat="appends", **same)
    assert NODE.config(dsn="x", table="t", on_reload="swap").traits() == replace(plain, truncates=True, swaps=True)
    assert NODE.config(dsn="x", table="{schema}.{table}").traits().row_scope == ("schema", "table")
    reloading = NODE.config(dsn="x", table="t", mode="upsert", on_reload="truncate").traits()
    assert reloading == replace(plain, on_repeat="harmless", upsert=True, truncates=True)
    assert NODE.config(dsn="x", table="u").traits().destination != plain.destination


@pytest.mark.parametrize(
    "settings",
    [{"table": name} for name in ("a.b.c", "a.", "", "{nope}", "{table", "s._duto_offsets")]
    + [{"key": ["id"]}, {"mode": "append", "key": ["id"]}, {"mode": "upsert", "key": ["id", "id"]}],
)
def test_refuses_unusable_settings(settings):
    with pytest.raises(ValidationError):
        NODE.config(**{"dsn": "x", "table": "t", **settings})


def test_the_config_loads_no_driver():
    check = "import sys, duto_nodes.outputs.postgres; sys.exit('psycopg' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0
