"""Tests how JSON documents, NDJSON and a topic's messages are read."""

import json

import pytest

from duto_medallion.bronze.readers import json_rows
from duto_medallion.bronze.readers.landed_files import LandedFile
from tests.support.readers import Reader

RECORDS = [{"id": 1, "nome": "João"}, {"id": 2, "nome": "Ana"}]
ROWS = [{"id": "1", "nome": "João"}, {"id": "2", "nome": "Ana"}]
COMPACT = json.dumps(RECORDS, separators=(",", ":"))
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


@pytest.fixture
def read(tmp_path):
    return Reader(tmp_path)


@pytest.mark.parametrize("name", ["a.json", "a.ndjson"])
def test_values_stay_as_written(read, name):
    written = {"a": "1.10", "b": "9" * 40, "c": "1E3", "d": "-0", "e": "true", "f": '{"x":[1.10,"\\u00e9 "]}'}
    texts = {"g": "0042", "h": 'é "q" \\ \n\t😀', "i": "null", "j": ""}
    fields = [f'"{key}": {value}' for key, value in written.items()] + [json.dumps(texts)[1:-1], '"k": null']
    assert read("{" + ", ".join(fields) + "}", name) == [written | texts | {"k": ""}]


def test_text_that_no_warehouse_holds_still_loads(read):
    rows = read('{"a": "x\\u0000y"}\n{"a": "\\ud800"}\n{"a": 1}\n', "a.ndjson")
    assert rows[0]["a"] == "x\ufffdy"
    assert "\\ud800" in "".join(rows[1].values())
    assert rows[2]["a"] == "1"


SAVED = {
    "array": json.dumps(RECORDS),
    "pretty array": json.dumps(RECORDS, indent=2).replace("\n", "\r\n"),
    "a record a line": "[\n" + LINES.replace("\n", ",\n", 1) + "]",
    "lines": LINES,
    "lines from windows": "\ufeff\r\n" + LINES.replace("\n", "\r\n\r\n"),
    "pretty objects": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "pretty envelope": json.dumps({"id": "r1", "errors": [{"code": 1}], "data": RECORDS}, indent=2),
}


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms_read_alike(read, form):
    for name in ("a.json", "a.jsonl", "export"):
        assert read(SAVED[form], name) == ROWS, name
        assert read.warnings == []


def test_nested_values_read_alike_however_they_are_spaced(read):
    for indent in (None, 4):
        assert read(json.dumps([{"a": RECORDS}], indent=indent), "a.json") == [{"a": COMPACT}]


def test_envelopes(read):
    def rows(document, **settings):
        return read(json.dumps(document), "a.json", **settings)

    assert rows({"meta": {"n": 2}, "data": RECORDS}) == rows({"total": 2, "clientes": RECORDS}) == ROWS
    assert rows({"meta": {}, "data": []}) == rows({"total": 0, "clientes": []}) == rows([]) == []
    assert rows({"nome": "Ana", "tags": []}) == [{"nome": "Ana", "tags": "[]"}]
    assert rows({"loja": "Centro", "clientes": RECORDS}) == ROWS
    assert "`records`" in read.warnings[0]
    for record in ({"pedido_id": 7, "itens": RECORDS}, {"a": RECORDS, "b": RECORDS}, {"a": {"b": RECORDS}}):
        assert len(rows(record)) == 1
        assert "`records`" in read.warnings[0]
    assert rows({"a": {"b.c": RECORDS}}, records="a.b.c") == rows({"a": RECORDS, "data": []}, records="$.a") == ROWS
    assert rows({"data": RECORDS}, records=".") == [{"data": COMPACT}]
    assert "no array or object at `a.x`" in read.error_of('{"a": {"b": []}}', "a.json", records="a.x")


def test_the_b3_portfolio(read, shared_data):
    rows = read.load([LandedFile(shared_data / "brasil" / "b3_carteira_teorica.json", "b3.json")])
    assert len(rows) == 92
    assert sum(int(row["theoricalqty"].replace(".", "")) for row in rows) == 96_626_612_142
    assert read.warnings == []


def test_each_webhook_is_one_row(read, shared_data):
    files = sorted((shared_data / "webhooks").iterdir())
    events = [json.loads(file.read_bytes()) for file in files]
    rows = read.load([LandedFile(file, file.name) for file in files])
    assert [json.loads(row["repository"]) for row in rows] == [event["repository"] for event in events]
    push = json.loads((shared_data / "webhooks" / "push.json").read_bytes()) | {"commits": RECORDS}
    assert len(read(json.dumps(push, indent=2), "push.json")) == 1


def test_a_line_or_a_message_with_an_array_is_one_row(read):
    event = json.dumps({"data": RECORDS})
    assert read(event, "a.ndjson") == [{"data": COMPACT}]
    assert len(read(f"{event}\n" * 3, "a.json")) == 3
    assert len(read.messages([("k", event)])) == 1
    assert read(f"{event}\n{event}", "a.ndjson", records="data") == ROWS * 2
    page = read.land(LINES, "chunk-0001.json")._replace(format="ndjson")
    assert read.load([page], records="data", encoding="latin-1") == ROWS


@pytest.mark.parametrize("name", ["a.json", "a.ndjson"])
def test_a_line_that_cannot_be_parsed_is_kept(read, name):
    bad = ['{"a": "cut', " not json ", "[1, 2]", "7", '{"a": NaN}', '{"a": 1}{"a": 2}']
    rows = read("\n".join([*bad, '{"a": 1}', '{"b": 2, "a": 3}', "{}"]), name)
    assert rows == [
        *({"a": "", "b": "", "_unparsed": line} for line in bad),
        {"a": "1", "b": "", "_unparsed": ""},
        {"a": "3", "b": "2", "_unparsed": ""},
        {"a": "", "b": "", "_unparsed": ""},
    ]
    assert read.warnings == ["6 of the rows could not be parsed. Their text is kept in the column _unparsed"]


def test_a_broken_document_is_refused(read):
    pretty = json.dumps(RECORDS, indent=2)
    assert "is cut short" in read.error_of(pretty[:-8], "a.json")
    assert "not valid JSON at line 3, column 5" in read.error_of(pretty.replace('"id"', "id"), "a.json")
    assert "no NaN" in read.error_of('[{"a": NaN}]', "a.json")
    assert "trailing comma" in read.error_of('[{"a": 1},]', "a.json")
    assert "is blank" in read.error_of(" \n", "a.json")
    assert "Set `encoding`" in read.error_of(LINES.encode("latin-1"), "a.json")
    assert read(LINES.encode("latin-1"), "a.json", encoding="latin-1") == ROWS
    assert read('[{"a": 1}, 2]', "a.json") == [{"a": "1", "_unparsed": ""}, {"a": "", "_unparsed": "2"}]


def test_messages(read):
    wide = json.dumps(dict.fromkeys(map(str, range(1001))))
    rows = read.messages([("1", '{\n "a": [\n1.10\n]}'), ("1", None), (None, "oi"), ("2", ""), ("3", wide)])
    assert rows == [
        {"a": "[1.10]", "_key": "1", "_op": "", "_unparsed": ""},
        {"a": "", "_key": "1", "_op": "delete", "_unparsed": ""},
        {"a": "", "_key": "", "_op": "", "_unparsed": "oi"},
        {"a": "", "_key": "2", "_op": "", "_unparsed": '""'},
        {"a": "", "_key": "3", "_op": "", "_unparsed": wide},
    ]


def test_limits(read, monkeypatch):
    def nested(depth):
        return '{"a":' * depth + '"' + "[" * 500 + '"' + "}" * depth

    rows = read("\n".join(map(nested, (200, 201, 100_000))), "a.ndjson")
    assert [row["_unparsed"] for row in rows] == ["", nested(201), nested(100_000)]
    assert "200 levels" in read.error_of(nested(100_000), "a.json")
    assert "1,000 columns" in read.error_of("".join(f'{{"k{n}": 1}}\n' for n in range(1001)), "a.ndjson")
    monkeypatch.setattr(json_rows, "MAX_DOCUMENT_BYTES", 10)
    assert "Save it as NDJSON" in read.error_of(SAVED["array"], "a.json")
    assert read(LINES, "a.json") == ROWS
