import json
from datetime import UTC, date, datetime, time
from decimal import Decimal
from io import BytesIO
from uuid import UUID

import pytest
from fastavro import schemaless_reader
from hypothesis import given
from hypothesis import strategies as st

from duto_nodes.formats.json_to_avro import AvroEncoder
from duto_runtime.sdk.errors import Rejected


def logical(kind, name, **more):
    return {"type": kind, "logicalType": name, **more}


def record(name="R", /, **fields):
    return {"type": "record", "name": name, "fields": [{"name": each, "type": fields[each]} for each in fields]}


def encode(schema, text):
    return AvroEncoder(json.dumps(schema)).encode(text.encode())


def round_trip(schema, text):
    return schemaless_reader(BytesIO(encode(schema, text)), schema)


MONEY = logical("bytes", "decimal", precision=6, scale=2)
MICROS = logical("long", "timestamp-micros")
ID = "123e4567-e89b-12d3-a456-426614174000"
LIST = record("Link", next=["null", "Link"])


def test_a_negative_decimal_and_the_last_microsecond_of_1969_are_exact():
    schema = record(total=["null", MONEY], at=["null", MICROS])
    text = '{"total": -0.05, "at": "1969-12-31T23:59:59.999999Z"}'
    assert encode(schema, text) == encode(schema, '{"total": "-0.05", "at": -1}') == b"\x02\x02\xfb\x02\x01"
    assert round_trip(schema, text) == {
        "total": Decimal("-0.05"),
        "at": datetime(1969, 12, 31, 23, 59, 59, 999999, UTC),
    }


@given(st.integers(-(10**38) + 1, 10**38 - 1), st.integers(0, 38), st.booleans())
def test_a_decimal_keeps_every_digit(units, scale, fixed):
    schema = logical("fixed" if fixed else "bytes", "decimal", precision=38, scale=scale)
    number = Decimal(f"{units}e-{scale}")
    assert round_trip(schema | ({"name": "D", "size": 16} if fixed else {}), f"{number:f}") == number


@given(st.datetimes().filter(lambda timestamp: 1 < timestamp.year < 9999), st.sampled_from(["Z", "-03:00", "+05:45"]))
def test_a_timestamp_keeps_its_instant(timestamp, zone):
    text = timestamp.isoformat() + zone
    assert round_trip(MICROS, json.dumps(text)) == datetime.fromisoformat(text)


@pytest.mark.parametrize(
    ("schema", "text", "expected"),
    [
        ("long", "9007199254740993", 9007199254740993),
        ("int", "3.0", 3),
        (["double", "long"], "9007199254740993", 9007199254740993),
        (["null", "long", "double"], "0.5", 0.5),
        (["null", "string"], "null", None),
        ("bytes", '"AP8="', b"\x00\xff"),
        (logical("int", "date"), '"1969-12-31"', date(1969, 12, 31)),
        (logical("int", "time-millis"), '"07:08:09.5"', time(7, 8, 9, 500_000)),
        (logical("long", "local-timestamp-millis"), '"2031-05-06 07:08"', datetime.fromisoformat("2031-05-06T07:08")),
        (logical("long", "timestamp-nanos"), '"1970-01-01T00:00:01.000000001Z"', 1_000_000_001),
        (logical("string", "uuid"), f'"{ID}"', UUID(ID)),
        (["null", {"type": "enum", "name": "a.Uf", "symbols": ["RJ", "SP"]}], '"SP"', "SP"),
        ([record("A", a="int"), record("B", b="int")], '{"b": 1}', {"b": 1}),
        ({"type": "map", "values": ["null", MONEY]}, '{"ç": 1, "b": null}', {"ç": Decimal(1), "b": None}),
        (LIST, '{"next": {}}', {"next": {"next": None}}),
    ],
)
def test_plain_json_fits(schema, text, expected):
    assert round_trip(schema, text) == expected


def test_an_absent_field_takes_its_default():
    defaults = {"a": (["string", "null"], "x"), "b": ("bytes", "\xff"), "c": (["long", "string"], 7)}
    fields = [{"name": name, "type": kind, "default": value} for name, (kind, value) in defaults.items()]
    schema = record() | {"fields": fields}
    assert round_trip(schema, "{}") == {"a": "x", "b": b"\xff", "c": 7}
    assert round_trip(schema, '{"a": null}')["a"] is None


@pytest.mark.parametrize(
    ("schema", "text", "reason"),
    [
        (MONEY, "0.001", "without rounding"),
        (MONEY, "10000", "without rounding"),
        (MONEY, "1e999999999", "without rounding"),
        (MONEY, '"NaN"', "a number"),
        (MICROS, '"2031-05-06T07:08:09.0000001Z"', "at most 6 decimal places"),
        (MICROS, '"2031-02-30T07:08:09Z"', "a timestamp like"),
        (logical("long", "local-timestamp-micros"), '"2031-05-06T07:08:09Z"', "no offset"),
        ("int", "2147483648", "32 bits"),
        ("long", "1e999999999", "64 bits"),
        ("long", "true", "whole number"),
        ("float", "1e39", "a float can hold"),
        (record(a="int"), "{}", "field a is missing"),
        (record(a="int"), '{"a": 1, "b": 2}', "field b is not in the schema"),
        (record(a=["null", {"type": "array", "items": record("I", n="int")}]), '{"a": [{"n": "x"}]}', r"a\[0\]\.n"),
        ("string", "", "not JSON"),
        pytest.param(LIST, '{"next":' * 50_000 + "null" + "}" * 50_000, "nested too deeply", id="deep"),
    ],
)
def test_what_does_not_fit_is_rejected_by_name(schema, text, reason):
    with pytest.raises(Rejected, match=reason):
        encode(schema, text)


@pytest.mark.parametrize("schema", ["{", "{}", "3", '{"type": "record", "name": "R", "fields": [{"name": "a"}]}'])
def test_a_broken_schema_is_a_value_error(schema):
    with pytest.raises(ValueError, match=r"\w"):
        AvroEncoder(schema)
