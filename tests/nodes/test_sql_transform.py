"""What the SQL Transform makes of ordinary messages."""

import hashlib
import json
import random
import re
from pathlib import Path

import pytest

from duto_nodes.transforms.sql import engine
from duto_runtime import Message
from tests.support.sql_transform import opened, outcomes, values

ORDER = {"id": "integer", "total": "decimal", "teste": "boolean", "cliente": "json", "itens": "json"}


def test_it_filters_and_reshapes():
    query = "select id, total * 2 as dobro, cliente->>'uf' as uf from messages where not teste;"
    sold = '{"id": 1, "total": 19.90, "teste": false, "cliente": {"uf": "SP"}}'
    assert values(query, ORDER, sold, {"id": 2, "teste": True}, {"teste": False}) == [
        ['{"id":1,"dobro":39.80,"uf":"SP"}'],
        [],
        ['{"id":null,"dobro":null,"uf":null}'],
    ]


def test_a_star_keeps_the_other_fields_their_order_and_their_absence():
    query = "select * exclude (teste) replace (left(sha256(cpf), 4) as cpf), id + 1 as n from messages"
    value = '{"z":1.10,"cpf":"1","teste":true,"n":0,"id":"7","a":{"b":1e400}}'
    assert values(query, ORDER | {"cpf": "text"}, value) == [['{"z":1.10,"cpf":"6b86","n":8,"id":7,"a":{"b":1e400}}']]


@pytest.mark.parametrize(
    "query",
    [
        "select * from messages",
        "from messages",
        "with a as (select * from messages) select a.* from a",
        "select * from (select * from messages m)",
    ],
)
def test_a_star_needs_no_columns(query):
    assert values(query, {}, '{"a":1.50}') == values(query, ORDER, '{"a":1.50}') == [['{"a":1.50}']]


def test_a_message_that_only_gains_a_field_keeps_its_bytes():
    contents = ['{ "a" : 1.0 }\r\n', "\ufeff{ }", '\ufeff{"a":"%s"}', '{"n":0, "a":1}']
    found = values('select *, 1 as n, 2 as "%d" from messages', {}, *contents)
    assert found == [
        ['{ "a" : 1.0 ,"n":1,"%d":2}'],
        ['{"n":1,"%d":2}'],
        ['{"a":"%s","n":1,"%d":2}'],
        ['{"n":1,"a":1,"%d":2}'],
    ]


def test_a_field_in_another_letter_case_is_masked_too():
    query = "select * exclude (cpf) from messages"
    clean, respelled, both = values(
        query, {"cpf": "text"}, {"cpf": "1", "a": 2}, {"CPF": "1", "a": 2}, {"cpf": "", "Cpf": "1"}
    )
    assert clean == respelled == ['{"a":2}']
    assert "several fields" in both


@pytest.mark.parametrize(
    ("expression", "value", "expected"),
    [
        ("total", "0.1000000000000000055511", "0.1000000000000000055511"),
        ("total * 2", "0.1000000000000000055511", "0.2000000000000000111022"),
        ("total * 2", "123456789012345678901234.56", "246913578024691357802469.12"),
        ("total + 0", "1.5e3", "1500.00"),
        ("total * total * total * total * total", "100.5", "10252512531.28125"),
        ("coalesce(total, 0.125)", "null", "0.125"),
        ("case when id > 1 then total * id else total * 0.975 end", "1.01", "0.98475"),
        ("greatest(total * id, coalesce(null * total * id, total * 1.005))", "1.01", "1.01505"),
        ("[total * id, total * 1.005]", "1.01", "[1.01000,1.01505]"),
        ("(total / 4)::decimal(2,2)", "1", "0.25"),
        ("cliente", "19.90", '{"n":19.90}'),
        ("cliente->'n'", "19.90", "19.90"),
        ("cliente.n", "0.1000000000000000055511", "0.1000000000000000055511"),
        ("cliente->>'n'", "19.90", '"19.90"'),
        ("cliente->>'$.*'", "19.90", '["19.90"]'),
        ("json_extract_string(cliente, 'n') = '19.90'", "19.90", "true"),
        ("cliente::text", "19.90", r'"{\"n\":19.90}"'),
        ("'R$ ' || (cliente->'n')", "19.90", '"R$ 19.90"'),
        ("json_object('a', cliente, 'b', cliente->>'n')", "1e400", '{"a":{"n":1e400},"b":"1e400"}'),
        ("{'a': cliente->'n'}", "123456789012345678901234567890", '{"a":123456789012345678901234567890}'),
        ("json_type(cliente, 'n')", "19.90", '"DOUBLE"'),
        ("json_object('a', json_array(total))", "12345678901234567.89", '{"a":[12345678901234567.89]}'),
        ("{'a': total}::json->>'a'", "12345678901234567.89", '"12345678901234567.89"'),
        ("cliente::text::json->'n'", "12345678901234567.89", "12345678901234567.89"),
        ("cliente.n::int + try_cast(cliente.n as int)", "2.0", "4"),
        ("cliente.n in (10, 11)", "10.0", "true"),
        ("cliente.n > '20'::json", "30.5", "true"),
        ("cliente.n::varchar[]", "[10.50]", '["10.50"]'),
        ("""from_json(cliente, '{"n":"VARCHAR"}')""", "1.50", '{"n":"1.50"}'),
        ("replace(cliente.n, '.', ',')", "10.50", '"10,50"'),
        ("length(cliente) + (cliente like '%:1.5}')::int", "1.5", "10"),
        ("cliente->>'n'", r'"1.50 \" 2.50"', r'"1.50 \" 2.50"'),
        ("try_cast(cliente.n as decimal)", "1.5e-10", "null"),
        ("cliente.n::decimal", "1.5e-3", "0.0015"),
        ("cliente.n::decimal", "null", "null"),
        ("(cliente->'n') > 19", "19.4", "true"),
        ("(cliente->'n') between 19 and 19.3", "19.4", "false"),
        ("(cliente->>'n')::decimal", "0.12345", "0.12345"),
        ("(cliente->'n')::decimal(38,22)", "0.1000000000000000055511", "0.1000000000000000055511"),
    ],
)
def test_no_digit_is_lost(expression, value, expected):
    content = f'{{"id":1,"total":{"0" if "cliente" in expression else value},"cliente":{{"n":{value}}}}}'
    assert values(f"select {expression} as x from messages", ORDER, content) == [[f'{{"x":{expected}}}']]


@pytest.mark.parametrize(
    ("declared", "locale", "accepted", "refused"),
    [
        (
            "integer",
            None,
            {'"007"': "7", "7.0": "7", '" "': "null", "1e2": "100"},
            ["1.5", "true", str(2**63), "[1]", "1e999999999"],
        ),
        ("decimal(4,2)", None, {"10.500": "10.500", '"-.5"': "-0.5"}, ["1.005", "100", '"1,5"', '"NaN"']),
        (
            "decimal",
            "pt-BR",
            {'"R$ -1.234,50"': "-1234.50", '"1.234"': "1234", "1.234": "1.234"},
            ['"19.90"', '"1,2E+11"', '"$5"', '"-R$ -5"', '"R$"'],
        ),
        ("float", None, {"1e300": "1e300", '"NaN"': '"NaN"', '"1.5"': "1.5"}, ["1e309", '"x"']),
        ("boolean", "pt-BR", {'"NÃO"': "false", "1": "true"}, ['"talvez"', "2"]),
        (
            "date",
            "pt-BR",
            {'"1/2/2024"': '"2024-02-01"', '"2024-02-29T23:00:00-03:00"': '"2024-02-29"'},
            ['"2023-02-29"', '"31/12/24"', "20240101"],
        ),
        (
            "timestamp",
            None,
            {'"2024-01-02 3:04-03"': '"2024-01-02T03:04:00-03:00"'},
            ['"01/02/2024"', '"2024-01-01T25:00"'],
        ),
        ("text", None, {"1.50": '"1.50"', '" a\\u0000 "': '" a\\u0000 "', '{"a":1}': r'"{\"a\":1}"'}, []),
    ],
)
def test_a_value_is_converted_exactly_or_rejected(declared, locale, accepted, refused):
    contents = [f'{{"a":{value}}}' for value in [*accepted, *refused]]
    found = values("select a from messages where a is null or a = a", {"a": declared}, *contents, locale=locale)
    assert found[: len(accepted)] == [[f'{{"a":{value}}}'] for value in accepted.values()]
    assert all(f"is not {declared}" in reason for reason in found[len(accepted) :]), found


def test_days_are_cut_where_the_sender_is_and_instants_compare_as_instants():
    query = "select em::date as dia, em + interval 1 hour as depois, em < '2026-02-01T01:00:00Z' as antes from messages"
    moments = ["2026-01-31T22:30:00-03:00", "2026-01-31T22:30:00Z", "2026-01-31T22:30:00", "2026-02-01T00:10:00+05:30"]
    assert values(query, {"em": "timestamp"}, *({"em": each} for each in moments)) == [
        ['{"dia":"2026-01-31","depois":"2026-02-01T02:30:00Z","antes":false}'],
        ['{"dia":"2026-01-31","depois":"2026-01-31T23:30:00Z","antes":true}'],
        ['{"dia":"2026-01-31","depois":"2026-01-31T23:30:00","antes":true}'],
        ['{"dia":"2026-02-01","depois":"2026-01-31T19:40:00Z","antes":true}'],
    ]


def test_each_type_is_written_as_a_change_event_would_write_it():
    query = """select 'a'::blob as b, interval '-1 month 90.5 seconds' as i, '07:08:09+02'::timetz as t,
        'inf'::double as f, 1e300 as g, sum as "100%" from messages, (select sum(1) as sum)"""
    assert values(query, {}, {}) == [
        ['{"b":"YQ==","i":"P-1M0DT0H1M30.500000S","t":"07:08:09+02:00","f":"Infinity","g":1e+300,"100%":1}']
    ]


@pytest.mark.parametrize(
    "query",
    [
        "select unnest(itens->'$[*]') as item from messages",
        "select item from messages, unnest(itens->'$[*]') as t(item)",
        "select item from messages cross join unnest(itens::json[]) as item",
        "select t.* from messages, unnest(itens::json[]) as t(item)",
        "select item from messages, unnest(itens::json[]) with ordinality as t(item, n)",
        "select value as item from messages, json_each(itens)",
        "select item from messages, lateral (select unnest(itens::json[]) as item)",
        """with a as (select unnest(itens::json[]) as item from messages)
        select item from a left join (values (1), (3)) as v(n) on n = item->'n'""",
    ],
)
def test_an_array_is_split_in_its_order(query):
    arrays = [[{"n": n} for n in range(size)] for size in (5, 0, 3000, 5, 1)]
    found = values(query, ORDER, *({"itens": each} for each in arrays))
    assert [[json.loads(value)["item"] for value in each] for each in found] == arrays


def test_a_subquery_may_aggregate_the_message_s_own_array():
    query = "select (select sum((value->>'preco')::decimal(9,2)) from json_each(itens)) as total from messages"
    twice = '{"itens":[{"preco":19.90},{"preco":0.10}]}'
    assert values(query, ORDER, twice, twice, {}) == [['{"total":20.00}']] * 2 + [['{"total":null}']]


def test_a_column_is_used_through_its_alias():
    assert values("select id as n, n + 1 as m from messages where n > 0", ORDER, {"id": 1}) == [['{"n":1,"m":2}']]


def test_a_column_is_used_as_a_receiver_or_through_a_subquery_s_alias():
    assert values("select a.upper() as b, a::text from messages", {"a": "text"}, {"a": "x"}) == [
        ['{"b":"X","CAST(a AS text)":"x"}']
    ]
    query = "select k + 1 as m from (select n as k from (select id as n from messages))"
    assert values(query, ORDER, {"id": 1}) == [['{"m":2}']]


def test_an_undeclared_field_that_a_column_replaces_never_comes_out():
    assert values("select *, null as senha from messages", {}, {"Senha": "x"}) == [['{"senha":null}']]
    query = "select * exclude (senha) from (select *, null as senha from messages)"
    assert values(query, {}, {"senha": "x", "a": 1}) == [['{"a":1}']]


def test_another_query_s_timestamp_does_not_move_a_day():
    content = {"a": "2026-02-01T01:00:00Z", "b": "2026-02-01T01:00:00-03:00"}
    routes = {"b": "select hour(b) as hora from messages"}
    assert values("select day(a) as dia from messages", dict.fromkeys("ab", "timestamp"), content, routes=routes) == [
        ['{"dia":1}', '{"hora":1}']
    ]


def test_deep_json_in_a_text_does_not_crash_the_node():
    (reason,) = values("select json_contains(a, a) as b from messages", {"a": "text"}, {"a": "[" * 10**5 + "]" * 10**5})
    assert "the query failed" in reason


def test_routes_keys_headers_and_deletes():
    query = "select id, _key as was, _headers->>'a' as a from messages union all select -id, _topic, '' from messages"
    routes = {"grandes": "select * from messages where id > 1"}
    headers = [("a", b"x")]
    messages = [Message(b"k", b'{"id":2}', headers, topic="t"), Message(b"k", None, headers), Message(b"k", b"{}")]
    with opened(query, ORDER, routes=routes) as node:
        first, delete, _ = outcomes(node, messages)
    assert [(each.route, each.key, each.value, each.headers) for each in first + delete] == [
        ("", b"k", b'{"id":2,"was":"k","a":"x"}', headers),
        ("", b"k", b'{"id":-2,"was":"t","a":""}', headers),
        ("grandes", b"k", b'{"id":2}', headers),
        ("", b"k", None, headers),
        ("grandes", b"k", None, headers),
    ]
    with opened(query, ORDER, routes=routes, key="ID") as node:
        first, delete, keyless = outcomes(node, messages)
    assert [each.key for each in first] == [b"2", b"-2", b"2"]
    assert "a delete has no row" in delete
    assert "gives the key, and is null" in keyless


def test_a_bad_message_is_one_dead_letter():
    query = "select 10 / id as x, (cliente->>'n')::decimal as n, [1 / total] as y from messages"
    bad = [
        ('{"id":0}', "Division by zero"),
        ('{"id":"x"}', 'the field "id" holds "x", which is not integer'),
        ('{"cliente":{"n":"abc"}}', "Could not convert"),
        ('{"cliente":{"n":0.0000000001}}', "0.0000000001 (more than nine places"),
        ('{"total":0.' + "1" * 39 + "}", "more than 38 digits"),
        ("[1]", "not a JSON object"),
        ("", "not JSON"),
        ('{"a":' + "[" * 100_000, "not JSON"),
        (r'{"cliente":"\f\f\r\t1"}', "uses to keep digits"),
        (Message(b"", b'{"a":"\xe3"}'), "not JSON"),
    ]
    found = values(query, ORDER, *(each for content, _ in bad for each in [content, *[{"id": 5}] * 99]))
    for place, (_, reason) in enumerate(bad):
        assert reason in found[100 * place]
    assert found.count(['{"x":2.0,"n":null,"y":[null]}']) == 990


def test_a_message_that_makes_too_much_or_takes_too_long_costs_only_itself(monkeypatch):
    found = values("select * from messages, range(id)", ORDER, {"id": 1}, {"id": 200, "a": "x" * 100_000}, {"id": 1})
    assert [len(found[0]), len(found[2])] == [1, 1]
    assert "more than 16 MiB" in found[1]
    with opened("select (select sum(range) from range(id)) as n from messages", ORDER) as node:
        monkeypatch.setattr(engine, "TIMEOUT_SECONDS", 0.5)
        (slow,) = outcomes(node, [{"id": 10**15}])
        monkeypatch.undo()
        ((quick,),) = outcomes(node, [{"id": 4}])
    assert "it took more than" in slow
    assert quick.value == b'{"n":6}'


@pytest.mark.parametrize(
    "query",
    [
        "select *, total * total as t, total::text as s, typeof(total) as k, em::date as d from messages where id <> 3",
        """select (select y from range(9) r(y) where y >= id limit 1) as a,
            (select list(v) from unnest(itens::int[]) t(n) join range(4) r(v) on v <= n) as b from messages""",
        "select m.id, 6 // m.id as x, v from messages m, json_each(itens) left join range(4) as r(v) on v <= value",
    ],
)
def test_a_result_does_not_depend_on_the_batch(query):
    choose = random.Random(16).choice
    fields = {
        "id": ["0", "1", "2", "3", '"4"', "null", '"x"'],
        "total": ["1", "19.90", "0.125", "0.1000000000000000055511", "1e25", "null"],
        "em": ['"2026-01-31T23:00:00-03:00"', '"2026-01-31T23:00:00Z"', '"2026-01-31"', "null"],
        "itens": ["[]", "[3,1]", "[1.0,2,2]", "null"],
    }
    contents = [
        "{"
        + ", ".join(
            f'"{choose([name, name, name.upper(), name + "_"])}":{choose(each)}' for name, each in fields.items()
        )
        + "}"
        for _ in range(80)
    ]

    def seen(found):
        return [each if isinstance(each, str) else [result.value for result in each] for each in found]

    with opened(query, ORDER | {"em": "timestamp"}) as node:
        alone = seen(outcomes(node, [content])[0] for content in contents)
        assert seen(outcomes(node, contents)) == alone
        assert seen(outcomes(node, contents[::-1])) == alone[::-1]
    assert sum(isinstance(each, list) and bool(each) for each in alone) > 15


def test_the_manual_s_recipes_give_these_results():
    recipes = re.findall(r"(?m)^\| .* \| `(select .*)` \|$", (Path(__file__).parents[2] / "docs/sql.md").read_text())
    columns = ORDER | dict.fromkeys(("senha", "cpf", "codigo"), "text")
    given = {"id": 1, "total": -1, "senha": "s", "cpf": "1", "codigo": "x", "cliente": {"cpf": "1", "uf": "SP"}}
    given["itens"] = [{"sku": "A", "valor": 0.1}, {"sku": "B", "valor": 0.2}]
    *made, refused = (values(recipe, columns, given)[0] for recipe in recipes)
    assert [list(map(json.loads, each)) for each in made] == [
        [{name: value for name, value in given.items() if name != "senha"}],
        [given | {"cpf": hashlib.sha256(b"1").hexdigest()}],
        [given | {"cliente": {"uf": "SP"}}],
        [{"id": 1, "sku": "A"}, {"id": 1, "sku": "B"}],
        [{"id": 1, "soma": 0.3}],
        [{"codigo": None}],
    ]
    assert "negative total" in refused
