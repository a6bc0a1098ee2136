"""Arrays, forms, charsets and query strings."""

import json

import pytest

from tests.support import http_input
from tests.support.http_input import NDJSON

serve = http_input.serve
MIB = 1024 * 1024
FORM = "application/x-www-form-urlencoded"
ITEMS = [b'{"id": 1.50, "x": [1e999,\n"],"]}', '{ "id":"ação","n":0.1000000000000000055511 }'.encode()]
ARRAY = b"[ %s ,\r\n%s\n]" % tuple(ITEMS)


@pytest.mark.parametrize(
    ("settings", "body", "headers"),
    [
        ({}, b"\xef\xbb\xbf\n" + ARRAY, {}),
        ({"split": True}, ARRAY, {"Content-Type": FORM}),
        ({"split": "data.pedidos"}, b'{"data": {"pedidos": %s}}' % ARRAY, {}),
    ],
)
def test_each_item_keeps_its_bytes(serve, settings, body, headers):
    node = serve(key="id", **settings)
    assert node.post(body, headers).json == {"accepted": 2}
    assert [(each.key.decode(), each.value) for each in node.messages] == [("1.50", ITEMS[0]), ("ação", ITEMS[1])]
    assert node.messages[1].headers == [("content-type", b"application/json")]


def test_split_takes_one_object_an_empty_array_lines_and_more_than_a_message_holds(serve):
    node, large = serve(split=True), b'"%s"' % (b"," * (MIB - 2))
    for body, headers in [(b'{"a": 1}', {}), (b"[]", {}), (b"[1,2]\n\n3", NDJSON), (b"[%s,%s]" % (large, large), {})]:
        assert node.post(body, headers).status == 202
    assert node.values == [b'{"a": 1}', b"1", b"2", b"3", large, large]
    assert node.post(b"[%s1]" % (b"1," * 99_999)).json == {"accepted": 100_000}


@pytest.mark.parametrize(
    ("settings", "body", "status", "cause"),
    [
        ({"key": "id"}, lambda: b'[{"id": 1}, {}]', 400, 'Item 2 has no field "id"'),
        ({"key": "id", "split": False}, lambda: b'[{"id": 1}]', 400, 'The body has no field "id"'),
        ({"key": "id"}, lambda: b'{"id": 1}' + b" " * MIB, 413, "1 MiB"),
        ({"split": "itens"}, lambda: b'{"itens": {}}', 400, 'no array in the field "itens"'),
        ({"split": True}, lambda: b"[1, 2", 400, "not JSON"),
        ({"split": True}, lambda: b'["S\xe3o"]', 400, "not UTF-8"),
        ({"split": True}, lambda: b"[" * 500_000, 400, "too deeply"),
        ({"split": True}, lambda: b"[1, %s]" % (b"1" * (MIB + 1)), 413, "Item 2"),
        ({"split": True}, lambda: b"[%s1]" % (b"1," * 100_000), 413, "100,000 items"),
        ({"split": True}, lambda: b"[%s1]" % (b"1," * 8_000_000), 413, "100,000 items"),
        ({"form": "json"}, lambda: b"a=1&" * 10_001, 413, "10,000 fields"),
        ({"form": "json", "key": "id"}, lambda: b"%" * (MIB + 1), 413, "The form is larger"),
        ({"form": "json"}, lambda: b"cidade=S%E3o", 400, "Name its charset"),
    ],
)
def test_a_body_that_cannot_be_read_is_refused_whole(serve, settings, body, status, cause):
    node = serve(**settings)
    answer = node.post(body(), {"Content-Type": FORM})
    assert (answer.status, node.emits) == (status, 0)
    assert cause in answer.json["detail"]


def test_a_form_becomes_json(serve):
    node = serve(form="json", key="id")
    node.post(b"id=007&c=S%C3%A3o+Paulo&t=a&t=b&l%5B%5D=1&e=&f", {"Content-Type": FORM})
    node.post(b"id=007&c=S%E3o+Paulo", {"Content-Type": f'{FORM}; Charset="ISO-8859-1"'})
    node.post(b'{"id": "007"}', {"Content-Type": FORM})
    node.post(path="/?id=007&token=hunter2")
    assert list(map(json.loads, node.values)) == [
        {"id": "007", "c": "São Paulo", "t": ["a", "b"], "l[]": ["1"], "e": "", "f": ""},
        {"id": "007", "c": "São Paulo"},
        {"id": "007"},
        {"id": "007"},
    ]
    assert node.messages[1].headers == [("content-type", b"application/json")]


def test_text_is_converted_from_its_declared_charset(serve):
    node, text = serve(), '"São"'

    def post(body, kind):
        return node.post(body, {"Content-Type": kind}).status

    post(text.encode("cp1252"), "application/json; charset=windows-1252")
    post(f"{text}\n".encode("utf-16"), "application/jsonl;charset=UTF-16")
    post(text.encode(), "text/plain; charset=us-ascii")
    post(b"<a>\xe3</a>", "text/xml; charset=latin1")
    assert node.values == [text.encode()] * 3 + [b"<a>\xe3</a>"]
    assert node.messages[0].headers == [("content-type", b"application/json; charset=utf-8")]
    assert post(b"\x81", "application/json; charset=cp1252") == 400
    for name in ("utf8mb4", "binary", "zlib", "punycode", "rot13", "mbcs"):
        assert (post(text.encode(), f"application/json; charset={name}"), node.values[-1]) == (202, text.encode())


def test_the_query_travels_without_its_credentials(serve):
    node = serve(auth={"type": "bearer", "token": "hunter2"})
    credentials = "access_token=x&apiKey=x&key=x&%73ecret=x&sig=x&senha=x&auth[user]=x&a=1;token=x&t=hunter2&hunter2"
    credentials += "&hottok=x"
    headers = {"Authorization": "Bearer hunter2", "Duto-Query": "forged=1", "X-Hotmart-Hottok": "x"}
    for query in (f"topic=payment&{credentials}&id=98765&chave_nfe=3%201", credentials, ""):
        assert node.post(b"", headers, f"/?{query}").status == 202
    assert [(each.value, each.headers) for each in node.messages] == [
        (b"", [("duto-query", b"topic=payment&id=98765&chave_nfe=3%201")]),
        (b"", []),
        (b"", []),
    ]
