"""The `columns` that the SQL Transform proposes from sample messages."""

import pytest

from duto_nodes.transforms.sql import NODE
from duto_runtime import Message
from tests.support.sql_transform import message, values

INVOICE_KEY = "35261212345678000195550010000012341000012345"


def proposed(*contents, **settings):
    proposal = NODE.propose(settings, [message(content) for content in contents])
    return proposal.settings["columns"], proposal.notes


@pytest.mark.parametrize(
    ("written", "expected", "locale"),
    [
        (["1", "-20", "null", '""'], "integer", None),
        (["9223372036854775807"], "integer", None),
        (["1", "9223372036854775808"], "decimal", None),
        (["19.90"], "decimal", None),
        (["10.0"], "decimal", None),
        (["1", "1.5", "1e-7"], "decimal", None),
        (["1.5", "6.02e300"], "float", None),
        ([INVOICE_KEY, "1"], "text", None),
        (['"007"'], "text", None),
        (['"13010000"', '"01310-100"'], "text", None),
        (['"19.90"'], "text", None),
        (["13010000", '"01310100"'], "text", None),
        (['"true"'], "text", None),
        (['""'], "text", None),
        (["true", "false", "null"], "boolean", None),
        (["true", "1"], "text", None),
        (['"2026-01-31"', '" "'], "date", None),
        (['"2026-01-31"', '"2026-01-31T22:30:00-03:00"', '"2026-01-31 22:30:00.1234567"'], "timestamp", None),
        (['"2026-01-31"', '"2026-02-30"'], "text", None),
        (['"2026-01-31 is the day"'], "text", None),
        (['"2024.1.5"'], "text", None),
        (['"01/02/2026"'], "text", None),
        (["[]", '{"a": 1}', "1", '"x"'], "json", None),
        (['"R$ 1.234,56"', '"0,5"', '"12"'], "decimal", "pt-BR"),
        (['"31/12/2026"', '"1\\/2\\/2026"'], "date", "pt_br"),
        (['"31/12/2026 23:59"'], "timestamp", "pt-BR"),
        (['"13010000"', '"13.010"'], "text", "pt-BR"),
        (['"007,5"'], "text", "pt-BR"),
        (['"1,2E+11"'], "text", "pt-BR"),
        (['"123.456.789-09"'], "text", "pt-BR"),
        ([f'"R${" " * 500_000}x"'], "text", "pt-BR"),
    ],
)
def test_a_field_gets_a_type_that_all_its_values_fit(written, expected, locale):
    contents = [f'{{"v": {each}}}' for each in written]
    assert proposed(*contents, locale=locale) == ({"v": expected}, [])
    results = values("select v, v is null as n from messages", {"v": expected}, *contents, locale=locale)
    assert [type(each) for each in results] == [list] * len(written), results


def test_fields_that_cannot_be_columns_are_left_out_with_the_reason():
    columns, notes = proposed(
        {"ID": 1, "obs": None, "cpf": "1", "CPF": "2", "_duto_x": 1, "": 1},
        {"id": 1.5, "nome completo": "Ana"},
        {"id": 2},
        "[1]",
        Message(b"k", None),
        locale={"not": "one"},
    )
    assert list(columns.items()) == [("id", "decimal"), ("nome completo", "text")]
    assert notes == [
        'Left out, because a null shows no type: "obs".',
        'Left out, because SQL cannot tell letter cases apart: "cpf", "CPF".',
        'Left out, because a column cannot have such a name: "_duto_x", "".',
        "1 message is not a JSON object.",
    ]
    columns, [note] = proposed({f"c{n}": n for n in range(1020)})
    assert len(NODE.config(query="select 1", columns=columns).columns) == 1000
    assert note.endswith('"c1009", ….')


def test_a_change_event_gives_its_source_types_whatever_its_values_look_like():
    types = b'{"id":"int32","total":"decimal(12,2)","dia":"text","em":"timestamptz","doc":"json","u":"uuid"}'
    update = Message(b'{"id":1}', b'{"id":1,"total":"10","dia":"2026-01-31","em":null}', [("duto-types", types)])
    delete = Message(b'{"id":1}', None, [("duto-types", b'{"id":"int64","ativo":"bool","U":"text"}')])
    assert proposed(update, delete) == (
        {"id": "integer", "total": "decimal", "dia": "text", "em": "timestamp", "doc": "json", "ativo": "boolean"},
        ['Left out, because SQL cannot tell letter cases apart: "u", "U".'],
    )
