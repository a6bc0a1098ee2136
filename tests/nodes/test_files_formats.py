"""Tests what each file format writes, and what it rejects."""

import csv
import gzip
import io
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import fastavro
import pyarrow.parquet as pq
import pytest

from duto_nodes.outputs.files.config import FileConfig
from tests.support.file_writer import Writer, message, messages

typed = pytest.mark.parametrize("format", ["avro", "parquet"])
NOT_JSON = [b"", b"{", b"1 2", b'"\xff"', b"NaN", b'{"a":"\\ud800"}', b"[" * 100_000 + b"]" * 100_000]


def rows(writer):
    content = io.BytesIO(writer.only())
    if writer.config.format == "avro":
        return list(fastavro.reader(content))
    if writer.config.format == "parquet":
        return pq.read_table(content).to_pylist()
    return list(csv.DictReader(io.TextIOWrapper(content, "utf-8", newline="")))


@pytest.mark.parametrize("line_break", ["\n", "\r", "\r\n"])
def test_ndjson_has_one_line_for_each_value_with_every_digit(tmp_path, line_break):
    writer = Writer(tmp_path)
    pretty = '{\n "n": 9007199254740993,\n "x": 0.1000000000000000055511, "s": "a b\\n"\n}'.replace("\n", line_break)
    assert writer.deliver(messages('{"a": "é"}', pretty, "1.10")) == {}
    assert writer.only().decode() == (
        '{"a": "é"}\n{"n":9007199254740993,"x":0.1000000000000000055511,"s":"a b\\n"}\n1.10\n'
    )


@pytest.mark.parametrize("bad", NOT_JSON, ids=range(len(NOT_JSON)))
def test_what_is_not_json_is_a_dead_letter(tmp_path, bad):
    writer = Writer(tmp_path)
    rejections = writer.deliver(messages("1", bad, "3"))
    assert list(rejections) == [1]
    assert "not JSON" in rejections[1]
    assert writer.only() == b"1\n3\n"


def test_a_delete_is_written_as_its_key(tmp_path):
    writer = Writer(tmp_path)
    rejections = writer.deliver([message(None, key) for key in ('{"id":1.10}', "a", None, b"\xff")])
    assert list(rejections) == [3]
    assert writer.only().splitlines() == [
        b'{"id":1.10,"_deleted":true}',
        b'{"_key":"a","_deleted":true}',
        b'{"_key":null,"_deleted":true}',
    ]


def test_chosen_columns_must_be_able_to_show_a_delete(tmp_path):
    delete = [message(None, '{"id":7}')]
    assert "Add _deleted to columns" in Writer(tmp_path, format="csv", columns=["id"]).deliver(delete)[0]
    writer = Writer(tmp_path, format="csv", columns=["id", "_deleted"])
    writer.deliver(delete)
    assert writer.only() == b"id,_deleted\r\n7,true\r\n"


def test_csv_has_every_field_seen(tmp_path):
    writer = Writer(tmp_path, format="csv")
    writer.deliver(messages('{"a":0.1000000000000000055511,"b":"x,\\"y\\"\\n"}', '{"c": {"d": [1.10, "é"]},"a":null}'))
    assert rows(writer) == [
        {"a": "0.1000000000000000055511", "b": 'x,"y"\n', "c": ""},
        {"a": "", "b": "", "c": '{"d":[1.10,"é"]}'},
    ]


def test_csv_in_latin_1_refuses_only_what_it_would_have_to_write(tmp_path):
    writer = Writer(tmp_path, format="csv", columns=["uf", "preço"], delimiter=";", encoding="latin-1")
    rejections = writer.deliver(messages('{"preço":1,"uf":"São","x":"€"}', '{"uf":"\\u20ac"}', '{"other":1}'))
    assert rejections == {
        1: "the field 'uf' holds U+20AC, which latin-1 lacks",
        2: "the value has none of the fields in columns",
    }
    assert writer.only() == "uf;preço\r\nSão;1\r\n".encode("latin-1")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_gzipped_csv_has_one_byte_order_mark(tmp_path, encoding):
    writer = Writer(tmp_path, format="csv", encoding=encoding, compression="gzip")
    writer.deliver([message('{"a":"é"}', partition=partition) for partition in (0, 1)])
    assert gzip.decompress(writer.only()) == "a\r\né\r\né\r\n".encode(encoding)
    assert writer.only()[4:8] == bytes(4), "gzip's header must hold no time"
    assert next(iter(writer.files())).endswith(".csv.gz")


@pytest.mark.parametrize("escape", [True, False])
def test_text_stays_text_in_a_spreadsheet(tmp_path, escape):
    formulas = ["=1+1", "+5511", "-1+2", "@SUM(A1)", "\t=1", " =1"]
    harmless = [-5, -1.5e-30, "-1.234,50", "a=b"]
    writer = Writer(tmp_path, format="csv", escape_formulas=escape)
    writer.deliver(messages(*(json.dumps({"=a": each}) for each in formulas + harmless)))
    mark = "'" if escape else ""
    assert [row[f"{mark}=a"] for row in rows(writer)] == [mark + each for each in formulas] + list(map(str, harmless))


@typed
@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_types_are_guessed_to_hold_every_digit_of_the_first_values(tmp_path, format, compression):
    writer = Writer(tmp_path, format=format, compression=compression)
    first = '{"n":9007199254740993,"x":100,"mixed":1,"huge":1,"none":null,"big":9223372036854775808,"z":-0.0}'
    second = '{"n":-1,"x":-0.1000000000000000055511,"mixed":"a","huge":1e400,"ok":true,"o":{"a": [1.10]},"z":1e2}'
    assert writer.deliver(messages(first, second)) == {}
    assert rows(writer) == [
        {"n": 9007199254740993, "x": 100, "mixed": "1", "huge": "1", "none": None, "big": 2**63, "z": 0}
        | {"ok": None, "o": None},
        {"n": -1, "x": Decimal("-0.1000000000000000055511"), "mixed": "a", "huge": "1e400", "none": None}
        | {"big": None, "z": 100, "ok": True, "o": '{"a":[1.10]}'},
    ]
    assert next(iter(writer.files())).endswith(f".{format}")


@typed
def test_a_value_that_does_not_fit_its_declared_type_is_a_dead_letter(tmp_path, format):
    types = {"d": "decimal(6,2)", "t": "timestamp", "day": "date", "n": "integer", "f": "float", "b": "boolean"}
    good = '{"d":-0.05,"t":"1970-01-01T01:59:59.999999+02:00","day":"2031-05-06","n":"-7","f":0.5,"b":false,"more":1}'
    bad = ['{"d":0.001}', '{"d":10000}', '{"d":"NaN"}', '{"n":1.5}', '{"n":9223372036854775808}', '{"n":1e999999999}']
    bad += ['{"t":"2031-05-06T00:00:00.0000001Z"}', '{"day":"06/05/2031"}', '{"f":1e400}', '{"b":1}']
    writer = Writer(tmp_path, format=format, types=types)
    rejections = writer.deliver(messages(*bad, good))
    assert list(rejections) == list(range(len(bad)))
    assert rejections[0] == "the field 'd' does not fit its type, decimal(6,2)"
    timestamp = datetime(1969, 12, 31, 23, 59, 59, 999999, UTC)
    assert rows(writer) == [
        {"d": Decimal("-0.05"), "t": timestamp, "day": date(2031, 5, 6), "n": -7, "f": 0.5, "b": False, "more": 1}
    ]


def test_avro_keeps_fields_whose_names_it_cannot_have(tmp_path):
    writer = Writer(tmp_path, format="avro")
    writer.deliver(messages('{"preço":1,"pre_xE7o":2,"1":3,"":4}'))
    assert rows(writer) == [{"pre_xE7o_": 1, "pre_xE7o": 2, "_x31": 3, "_": 4}]


@pytest.mark.parametrize("format", ["csv", "avro", "parquet"])
class TestTables:
    def test_only_objects_within_the_nesting_limit_are_rows(self, tmp_path, format):
        writer = Writer(tmp_path, format=format)
        nested = ['{"a":' + "[" * depth + "]" * depth + "}" for depth in (200, 199)]
        brackets = json.dumps({"a": '"[' * 500})
        rejections = writer.deliver(messages(*NOT_JSON, "[1]", *nested, brackets))
        assert list(rejections) == list(range(len(NOT_JSON) + 2))
        assert [len(row["a"]) for row in rows(writer)] == [398, 1000]

    def test_fields_past_the_column_limit_are_kept_as_json(self, tmp_path, format):
        writer = Writer(tmp_path, format=format)
        writer.deliver(messages(json.dumps({f"f{n}": n for n in range(1002)})))
        (row,) = rows(writer)
        assert len(row) == 1001
        assert row["_extra"] == '{"f1000":1000,"f1001":1001}'

    def test_empty_objects_are_rows(self, tmp_path, format):
        writer = Writer(tmp_path, format=format)
        writer.deliver(messages("{}", "{}"))
        assert len(rows(writer)) == 2


def test_raw_keeps_every_version_of_a_name_in_order(tmp_path):
    writer = Writer(tmp_path, format="raw", path="{key}.xml")
    values = [b"\xff\x00\n", b"b", b"\xff\x00\n", b"", None]
    writer.deliver([message(value, "nota") for value in values])
    assert list(writer.files().values()) == [value or b"" for value in values]
    assert [name.endswith(".deleted.xml") for name in writer.files()] == [False] * 4 + [True]


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"path": "a.csv", "format": "avro"}, "Set format: csv"),
        ({"path": "a.ndjson.gz", "compression": "none"}, "Set compression: gzip"),
        ({"delimiter": ";"}, "no effect"),
        ({"format": "csv", "delimiter": "\\t"}, "one character"),
        ({"format": "csv", "encoding": "base64"}, "not a text encoding"),
        ({"format": "csv", "encoding": "ascii", "columns": ["preço"]}, "ascii lacks"),
        ({"format": "csv", "header": False}, "Set columns"),
        ({"format": "avro", "types": {"a": "decimal(39,2)"}}, "at most 38"),
        ({"roll_size": "big"}, "like 500kB"),
        ({"schedule": "daily"}, "cron expression"),
        ({"schedule": "0 0 * * *", "timezone": "Brasil"}, "not a time zone"),
        ({"schedule": "0 0 * * *", "roll_count": 5}, "no effect"),
        ({"schedule": "0 0 * * *", "format": "raw"}, "Remove either"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, complaint):
    with pytest.raises(ValueError, match=complaint):
        FileConfig(**settings)


def test_traits():
    assert FileConfig(format="parquet").traits().requires == (("pyarrow", "duto[parquet]"),)
    assert FileConfig(schedule="0 0 * * *").traits().single_copy
    assert (FileConfig().traits().requires, FileConfig().traits().single_copy) == ((), False)
