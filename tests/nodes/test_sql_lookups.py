"""The SQL Transform's lookups, on a real PostgreSQL."""

import json

import pytest

from duto_deploy.host.ports import free_port
from duto_nodes.transforms.sql import lookups
from duto_runtime import Misconfigured, Unavailable
from tests.support.postgres_output import destination  # noqa: F401
from tests.support.sql_transform import opened, outcomes, values

QUERY = "select m.sku, p.* exclude (sku) from messages m left join produtos p on p.sku = m.sku"


def settings(db, query="select * from produtos order by nome; -- all", **more):
    return {"lookups": {"produtos": {"dsn": db.dsn, "query": query, **more}}}


def test_a_lookup_keeps_its_types_digits_and_order(db):
    db.sql(
        """create table produtos (
            sku char(5), nome text, preco numeric, ativo bool, em timestamptz, doc jsonb, tags int[]
        );
        insert into produtos values
            ('A', 'Café 100%', 0.1000000000000000055511, true, '2026-01-01 00:00-03', '{"p":19.90}', '{1}'),
            ('B', 'um', 5, null, null, null, null), ('B', 'dois', null, null, null, null, null)"""
    )
    one, two, none = values(QUERY, {"sku": "text"}, {"sku": "A"}, {"sku": "B"}, {"sku": "C"}, **settings(db))
    assert one == [
        '{"sku":"A","nome":"Café 100%","preco":0.1000000000000000055511,"ativo":true,"em":"2026-01-01T03:00:00Z",'
        '"doc":{"p": 19.90},"tags":"{1}"}'
    ]
    assert [json.loads(each)["nome"] for each in two + none] == ["dois", "um", None]


def test_a_stale_lookup_is_loaded_again_and_messages_wait_while_it_cannot_be(db):
    db.sql("create table produtos (sku text, nome text)")

    def name(node):
        ((result,),) = outcomes(node, [{"sku": "A"}])
        return json.loads(result.value)["nome"]

    with (
        opened(QUERY, {"sku": "text"}, **settings(db, refresh="1ms")) as fresh,
        opened(QUERY, {"sku": "text"}, **settings(db)) as cached,
    ):
        db.sql("insert into produtos values ('A', 'novo')")
        assert (name(fresh), name(cached)) == ("novo", None)
        db.sql("drop table produtos")
        with pytest.raises(Misconfigured, match=r'the lookup "produtos" cannot be loaded: .*does not exist'):
            name(fresh)


def test_a_lookup_that_cannot_be_used_names_the_cause(db, monkeypatch):
    db.sql("create table produtos as select 'A' as sku, 'n' as nome; create sequence s")
    monkeypatch.setattr(lookups, "MAX_LOOKUP_BYTES", 10_000)
    for query, words in {
        "select nextval('s') as sku": "read-only",
        "select 1 as sku; drop table produtos": "cannot be loaded",
        "select sku, sku from produtos": "two columns",
        "select generate_series(1, 10000) as sku": "Select fewer",
        "select 1e40 as sku": "38 digits",
        "select nome from produtos": r"query, line 1: .*sku",
    }.items():
        with pytest.raises(Misconfigured, match=words):
            values(QUERY, {"sku": "text"}, **settings(db, query))
    assert db.column("select sku from produtos") == ["A"]
    away = {"produtos": {"dsn": f"host=127.0.0.1 port={free_port()} password=s3cret", "query": "select 1"}}
    with pytest.raises(Unavailable, match="cannot connect"):
        values(QUERY, {"sku": "text"}, lookups=away)
