"""What the SQL Transform makes of change events."""

import json

import pytest

from duto_runtime import Message
from tests.support.sql_transform import opened, outcomes

TYPES = {"id": "int32", "total": "decimal(12,2)", "cpf": "text", "nota": "text", "doc": "json"}
COLUMNS = {"id": "integer", "total": "decimal", "cpf": "text"}
ROW = {"id": 7, "total": 10, "cpf": "1", "nota": "n", "doc": None}


def event(row=ROW, **headers):
    named = {"op": "update" if row else "delete", "types": json.dumps(TYPES)} | headers
    listed = [("duto-" + name.replace("_", "-"), value.encode()) for name, value in named.items()]
    return Message(b'{"id":7}', row and json.dumps(row).encode(), listed)


def run(query, *events, columns=COLUMNS, **settings):
    def seen(result):
        headers = {name.removeprefix("duto-"): value.decode() for name, value in result.headers}
        assert result.key == b'{"id":7}'
        return (
            result.route,
            result.value and json.loads(result.value),
            headers | {"types": json.loads(headers["types"])},
        )

    with opened(query, columns, **settings) as node:
        return [each if isinstance(each, str) else list(map(seen, each)) for each in outcomes(node, events)]


def test_a_filtered_event_becomes_a_delete_on_each_topic_that_it_left():
    routes = {"grandes": "select total from messages where total > 100"}
    small, large, delete = run(
        "select * from messages where total <= 100", event(), event(ROW | {"total": 500}), event(None), routes=routes
    )
    kept, gone = {"op": "update"}, {"op": "delete"}
    whole, part = {"types": TYPES}, {"types": {"total": "decimal(12,2)", "id": "int32"}}
    assert small == [("", ROW, kept | whole), ("grandes", None, gone | part)]
    assert large == [("", None, gone | whole), ("grandes", {"total": 500}, kept | part)]
    assert delete == [("", None, gone | whole), ("grandes", None, gone | part)]


def test_the_types_follow_the_result():
    query = """select * exclude (cpf) replace (total::text as total), id as antigo, total * 2 as dobro,
        total::decimal(5,1) as curto, cpf = '1' as ok, {'a': 1} as nota from messages"""
    (((_, _, headers),),) = run(query, event())
    assert headers["types"] == {
        "id": "int32",
        "total": "text",
        "nota": "json",
        "doc": "json",
        "antigo": "int32",
        "dobro": "decimal",
        "curto": "decimal(5,1)",
        "ok": "bool",
    }


def test_a_computed_column_has_one_type_whichever_values_are_null():
    types = json.dumps({"id": "int32", "em": "timestamptz"})
    rows = [{"id": 7, "em": "2026-01-01T00:00:00Z"}, {"id": 7, "em": None}, None]
    query = "select em, em + interval 1 day as depois from messages"
    found = run(query, *(event(row, types=types) for row in rows), columns={"em": "timestamp"})
    assert [each[0][2]["types"] for each in found] == [
        {"id": "int32", "em": "timestamptz", "depois": "timestamptz"}
    ] * 3


def test_what_the_source_left_out_stays_left_out_or_rejects_the_event():
    partial = event({"id": 7, "total": 1, "doc": None}, unchanged='["nota","cpf"]', json_nulls='["doc"]')
    columns = COLUMNS | {"doc": "json"}
    (((_, row, headers),),) = run(
        "select id, c, doc as d from (select id, cpf as c, doc from messages)", partial, columns=columns
    )
    assert (row, headers["unchanged"], headers["json-nulls"]) == ({"id": 7, "d": None}, '["c"]', '["d"]')
    (((_, row, headers),),) = run("select * exclude (cpf) from messages", partial)
    assert (row, headers["unchanged"]) == ({"id": 7, "total": 1, "doc": None}, '["nota"]')
    (((_, _, headers),),) = run("select id from messages", partial)
    assert headers.keys() == {"op", "types"}
    (reason,) = run("select * from messages where cpf <> ''", partial)
    assert 'needs "cpf"' in reason


@pytest.mark.parametrize(
    ("query", "settings", "words"),
    [
        ("select * from messages", {"key": "cpf"}, "must keep its key"),
        ("select * replace (id + 1 as id) from messages", {}, "must keep its key"),
        ("select * exclude (id) from messages", {}, "must keep its key"),
        ("select cpf as id from messages", {}, "must keep its key"),
        ("select messages.* from messages, range(2)", {}, "made 2 rows"),
        ("select * from messages", {"columns": {"CPF": "text"}}, "Use its spelling"),
    ],
)
def test_an_event_stays_one_row_under_its_key(query, settings, words):
    (reason,) = run(query, event(), **settings)
    assert words in reason
