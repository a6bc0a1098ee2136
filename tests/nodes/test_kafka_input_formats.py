import json
from base64 import b64encode
from contextlib import closing
from decimal import Decimal
from io import BytesIO
from uuid import uuid4

import fastavro
import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from duto_nodes.formats.avro_to_json import AvroDecoder
from duto_nodes.formats.json_to_avro import AvroEncoder
from duto_nodes.inputs.kafka.config import KafkaInputConfig
from duto_nodes.inputs.kafka.decoder import MessageDecoder
from duto_runtime.sdk.errors import Misconfigured, Rejected, Unavailable
from duto_runtime.sdk.message import Message
from tests.support.http_receiver import Receiver
from tests.support.schema_registry import schema_registry  # noqa: F401

MONEY = {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}
MICROS = {"type": "long", "logicalType": "timestamp-micros"}
DECIMAL = "org.apache.kafka.connect.data.Decimal"


def record(name="R", /, **fields):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in fields.items()]}


def avro(schema, datum):
    fastavro.schemaless_writer(buffer := BytesIO(), schema, datum)
    return buffer.getvalue()


def convert(value, key=None, headers=None, **config):
    with closing(MessageDecoder(KafkaInputConfig(topics=["t"], **config))) as values:
        return values.convert(Message(key, value, headers, topic="erp.dbo.pedidos", offset=7))


def unwrap(event, key=b'{"id": 1}', **config):
    return convert(event and json.dumps(event).encode(), key, format="debezium", **config)


def unwrap_keyed(event, **config):
    with closing(MessageDecoder(KafkaInputConfig(topics=["t"], format="debezium", key=["id"], **config))) as values:
        return values.convert(Message(None, json.dumps(event).encode()))


def wrapped(row, *fields):
    schema = {"type": "struct", "fields": [{"type": "struct", "field": "after", "fields": fields}]}
    return {"schema": schema, "payload": {"op": "c", "after": row, "source": {"db": "d", "schema": "s", "table": "t"}}}


@pytest.mark.parametrize(
    ("schema", "datum", "text"),
    [
        (["null", MONEY], Decimal("-0.05"), "-0.05"),
        (["null", MICROS], -1, '"1969-12-31T23:59:59.999999Z"'),
        (["null", MONEY], None, "null"),
        (MONEY | {"precision": 40, "scale": 38}, b"\x01", "0." + "0" * 37 + "1"),
        (MONEY | {"type": "fixed", "name": "F", "size": 3}, Decimal("-1.50"), "-1.50"),
        (["int", MICROS], 5, "5"),
        (["int", MICROS], 2**40, '"1970-01-13T17:25:11.627776Z"'),
        ({"type": "long", "logicalType": "local-timestamp-nanos"}, 1, '"1970-01-01T00:00:00.000000001"'),
        ({"type": "int", "logicalType": "date"}, -1, '"1969-12-31"'),
        ({"type": "int", "logicalType": "time-millis"}, 3_723_040, '"01:02:03.04"'),
        ({"type": "string", "logicalType": "date"}, "x", '"x"'),
        ({"type": "array", "items": "float"}, [3.14, float("-inf"), 3.4028235e38], '[3.14,"-Infinity",3.4028235e38]'),
        ({"type": "map", "values": ["null", "double"]}, {"a": float("nan")}, '{"a":"NaN"}'),
        (
            record("A", a=record("B", m=MONEY), b="B"),
            {"a": {"m": b"\x01"}, "b": {"m": b"\x02"}},
            '{"a":{"m":0.01},"b":{"m":0.02}}',
        ),
        ("bytes", b"\xff", '"/w=="'),
    ],
)
def test_avro_becomes_exact_plain_json(schema, datum, text):
    whole = record(v=schema)
    (message,) = convert(avro(whole, {"v": datum}), b"\x00k", format="avro", avro_schema=json.dumps(whole))
    assert (message.key, message.value.decode()) == (b"\x00k", f'{{"v":{text}}}')


@given(
    st.integers(-999_999, 999_999),
    st.integers(-62 * 10**15, 250 * 10**15),
    st.floats(width=32, allow_nan=False, allow_infinity=False),
)
def test_what_is_decoded_encodes_to_the_same_bytes(cents, micros, single):
    schema = record(a=["null", MONEY], b=MICROS, c="float")
    text = json.dumps(schema)
    first = AvroEncoder(text).encode(f'{{"a":{cents}e-2,"b":{micros},"c":{single!r}}}'.encode())
    assert AvroEncoder(text).encode(AvroDecoder(text).decode(first)) == first


CHAIN = json.dumps(record("L", text="string", at=MICROS, next=["null", "L"]))


@settings(max_examples=300)
@given(st.binary(max_size=12))
def test_any_bytes_are_json_or_rejected(content):
    try:
        assert json.loads(AvroDecoder(CHAIN).decode(content)).keys() == {"text", "at", "next"}
    except Rejected as error:
        assert "Avro schema" in str(error)  # noqa: PT017


@pytest.mark.parametrize(
    ("content", "reason"),
    [(b"\0\0\0\0", "1 byte is left over"), (b"\0", "ends early"), (b"\0\0\2" * 300_000, "nested too deeply")],
    ids=["long", "short", "deep"],
)
def test_avro_that_does_not_fit_is_rejected(content, reason):
    with pytest.raises(Rejected, match=reason):
        convert(content, format="avro", avro_schema=CHAIN)


def test_a_schema_under_which_a_few_bytes_could_fill_memory_is_refused():
    with pytest.raises(Misconfigured, match="take no bytes"):
        convert(b"", format="avro", avro_schema=json.dumps({"type": "array", "items": record(a="null")}))


def test_a_schemas_id_is_read_from_a_prefix_or_a_header(registry):
    config = {"format": "avro", "schema_registry": registry.url}
    registry.add("money", record("Money", amount=MONEY))
    references = [{"name": "Money", "subject": "money", "version": 1}]
    prefix = registry.add("t-value", record(total="Money"), references=references)
    for value, headers in ((prefix + b"\2\xfb", []), (b"\2\xfb", [("__value_schema_id", prefix)])):
        (message,) = convert(value, b"k", [("a", b"1"), *headers], **config)
        assert (message.key, message.value, message.headers) == (b"k", b'{"total":{"amount":-0.05}}', [("a", b"1")])
    blob, text = (registry.add(kind, kind) for kind in ("bytes", "string"))
    assert convert(blob + b"abc", **config)[0].value == b'"YWJj"'
    (tombstone,) = convert(None, text + b"\2k", avro_keys=True, **config)
    assert (tombstone.key, tombstone.value) == (b"k", None)


def test_an_unknown_schema_is_the_messages_fault_and_a_wrong_registry_is_not(registry):
    proto = registry.add("proto", 'syntax = "proto3"; message A {}', schemaType="PROTOBUF")
    unknown = b"\0" + (999).to_bytes(4)
    for value, reason in (
        (unknown, "no schema 999"),
        (b"\0\xff\xff\xff\xff", "no schema -1"),
        (b"{}", "names no"),
        (proto, "PROTO"),
    ):
        with pytest.raises(Rejected, match=reason):
            convert(value, format="avro", schema_registry=registry.url)
    with pytest.raises(Misconfigured, match="ends in /apis/ccompat"):
        convert(unknown, format="avro", schema_registry=registry.url.partition("/apis")[0])


def test_a_registry_with_guids_a_sign_in_and_an_outage():
    """Uses a stand-in, since Apicurio has no GUIDs, and signs users in only through an identity provider."""
    guid = uuid4()
    prefix = b"\1" + guid.bytes

    def answer(seen):
        if seen.headers["Authorization"] != "Basic " + b64encode(b"duto:right").decode():
            return 401
        return web.json_response({"schema": '"int"'}) if seen.path == f"/schemas/guids/{guid}" else 503

    def read(value, headers=None, password="right"):
        settings = {"url": stand_in.url, "username": "duto", "password": password}
        return convert(value, None, headers, format="avro", schema_registry=settings)[0].value

    with Receiver() as stand_in:
        stand_in.answer = answer
        assert read(prefix + b"\2") == read(b"\2", [("__value_schema_id", prefix)]) == b"1"
        with pytest.raises(Misconfigured, match="refused the sign-in"):
            read(prefix + b"\2", password="wrong")
        with pytest.raises(Unavailable, match="503"):
            read(b"\0\0\0\0\1\2")


@pytest.mark.parametrize(
    ("field", "value", "text", "type"),
    [
        (
            {"name": DECIMAL, "parameters": {"scale": "2", "connect.decimal.precision": "6"}},
            "+w==",
            "-0.05",
            "decimal(6,2)",
        ),
        ({"name": DECIMAL, "parameters": {"scale": "2"}}, 1.25, "1.25", "decimal"),
        ({"name": "io.debezium.data.VariableScaleDecimal"}, {"scale": 3, "value": "AQ=="}, "0.001", "decimal"),
        ({"name": "io.debezium.time.NanoTimestamp"}, -100, '"1969-12-31T23:59:59.9999999"', "timestamp"),
        ({"name": "io.debezium.time.IsoDate"}, "2031-05-06Z", '"2031-05-06"', "date"),
        ({"name": "io.debezium.data.Json"}, '{"a": 1.10}', '{"a": 1.10}', "json"),
        ({"type": "array", "items": {"name": "io.debezium.time.Date"}}, [1, None], '["1970-01-02",null]', "json"),
        ({"type": "int8"}, None, "null", "int16"),
        ({"type": "int32"}, "AQ==", '"AQ=="', None),
    ],
)
def test_debezium_values_follow_their_schema(field, value, text, type):
    (event,) = unwrap(wrapped({"v": value}, field | {"field": "v"}))
    assert (event.value.decode(), json.loads(event.header("duto-types")).get("v")) == (f'{{"v":{text}}}', type)


def test_an_event_says_where_it_came_from_and_its_wrapped_key_is_decoded():
    day = {"type": "int32", "name": "io.debezium.time.Date", "field": "day"}
    key = json.dumps({"schema": {"type": "struct", "fields": [day]}, "payload": {"day": 1}}).encode()
    (event,) = unwrap(wrapped({"day": 1}, day), key)
    assert event.key == event.value == b'{"day":"1970-01-02"}'
    assert dict(event.headers) == {
        "duto-op": b"insert",
        "duto-schema": b"s",
        "duto-table": b"t",
        "duto-position": b"erp.dbo.pedidos:0:7",
        "duto-types": b'{"day":"date"}',
    }
    for nothing in (None, {"schema": None, "payload": None}):
        (gone,) = unwrap(nothing, key)
        assert (gone.key, gone.value) == (event.key, None)
        assert [gone.header(f"duto-{name}") for name in ("op", "schema", "table")] == [b"delete", b"dbo", b"pedidos"]


def test_events_without_a_schema_take_stated_types_and_a_changed_key_is_a_delete_and_an_insert():
    update = {"op": "u", "before": {"id": 1}, "after": {"id": 2, "total": "EtaH", "at": 1, "other": "EtaH"}}
    events = unwrap_keyed(update, columns={"total": "decimal(8,4)", "at": "time-micros"})
    assert [(event.header("duto-op"), event.key, event.value) for event in events] == [
        (b"delete", b'{"id":1}', None),
        (b"insert", b'{"id":2}', b'{"id":2,"total":123.4567,"at":"00:00:00.000001","other":"EtaH"}'),
    ]


def test_debezium_in_avro(registry):
    total = MONEY | {"connect.name": DECIMAL, "connect.parameters": {"scale": "2", "connect.decimal.precision": "6"}}
    day = {"type": "int", "connect.name": "io.debezium.time.Date"}
    row = record("Value", id={"type": "int", "connect.type": "int16"}, total=["null", total], day=day)
    envelope, key = record("Envelope", before=["null", row], after=["null", "Value"], op="string"), record(id="int")
    datum = {"before": None, "after": {"id": 1, "total": Decimal("-0.05"), "day": 18460}, "op": "r"}
    parts = [registry.add("d", s) + avro(s, d) for s, d in ((envelope, datum), (key, {"id": 1}))]
    (event,) = convert(*parts, format="debezium", schema_registry=registry.url)
    assert (event.key, event.value) == (b'{"id":1}', b'{"id":1,"total":-0.05,"day":"2020-07-17"}')
    assert event.header("duto-types") == b'{"id":"int16","total":"decimal(6,2)","day":"date"}'


@pytest.mark.parametrize(
    ("event", "key", "reason"),
    [
        ({"op": "t"}, None, "truncated"),
        ({"ts_ms": 1}, None, "`op` is none"),
        ([1], None, "not a Debezium event"),
        ({"op": "c"}, None, "no `after`"),
        ({"op": "d", "before": {"id": 1}}, None, "no key to say which row"),
        ({"op": "c", "after": {}}, b"Struct{id=1}", "key is not a JSON object"),
        (wrapped({"v": 2**40}, {"field": "v", "name": "io.debezium.time.Date"}), None, '"v" cannot be read: day'),
        (
            wrapped(
                {"v": b64encode(b"1" * 9000).decode()}, {"field": "v", "name": DECIMAL, "parameters": {"scale": "0"}}
            ),
            None,
            "1024 bytes",
        ),
    ],
)
def test_what_is_no_change_event_is_rejected(event, key, reason):
    with pytest.raises(Rejected, match=reason):
        unwrap(event, key)
