"""Tests Debezium's encodings, as version 3.7 sent them from PostgreSQL 18, by loading them into a real PostgreSQL."""

import json
import struct
from base64 import b64decode, b64encode
from contextlib import closing
from datetime import timedelta
from io import BytesIO

import fastavro
import pytest

from duto_nodes.inputs.kafka.config import KafkaInputConfig
from duto_nodes.inputs.kafka.decoder import MessageDecoder
from duto_runtime.sdk.errors import Rejected
from duto_runtime.sdk.message import Message
from tests.support.postgres_output import destination  # noqa: F401
from tests.support.schema_registry import schema_registry  # noqa: F401

MARKER = "__debezium_unavailable_value"
MARKER_BASE64 = "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="
ID = {"field": "id", "type": "int32"}


def named(type_, name, **parameters):
    return {"type": type_, "name": f"io.debezium.{name}", "parameters": parameters}


def array(items):
    return {"type": "array", "items": items}


def clock(**parts):
    return {"hour": 7, "minute": 8, "second": 9, "nanos": 500_000_000, "precision": 6} | parts


def duration(**parts):
    return dict.fromkeys(("years", "months", "days", "hours", "minutes", "seconds", "nanos"), 0) | parts


STRING, JSON, DATE = {"type": "string"}, named("string", "data.Json"), named("int32", "time.Date")
MICROS, DURATION = named("int64", "time.MicroTimestamp"), named("int64", "time.MicroDuration")
GEOMETRY = named("struct", "data.geometry.Geometry")
POINT = {"x": 1.5, "y": 2.0, "wkb": "AQEAAAAAAAAAAAD4PwAAAAAAAABA", "srid": None}
SEGMENT = "AQIAAAACAAAAAAAAAAAA8D8AAAAAAAAAQAAAAAAAAAhAAAAAAAAAEEA="
TRIANGLE = "AQMAAAABAAAABAAAAAAAAAAAAPA/AAAAAAAAAEAAAAAAAAAIQAAAAAAAABBAAAAAAAAAFEAAAAAAAAAcQAAAAAAAAPA/AAAAAAAAAEA="
BOX = b64encode(struct.pack("<BIII10d", 1, 3, 1, 5, 3, 4, 3, 2, 1, 2, 1, 4, 3, 4)).decode()
MANY = struct.pack(">BIIBI3dBII", 0, 1007, 2, 0, 1001, 1, 2, 0.1, 0, 1005, 0)

# The source's type and value, then Debezium's schema and value.
SENT = [
    ("interval", "00:01:30", DURATION, 90_000_000),
    ("interval", "-24:00:01.5", DURATION, -86_401_500_000),
    ("interval", "00:00:00", DURATION, 0),
    ("interval", "00:01:30", named("double", "time.NanoDuration"), 9e10),
    ("interval", "1 year 2 mons 3 days 04:05:06.78", named("string", "time.Interval"), "P1Y2M3DT4H5M6.78S"),
    ("interval", "-1 days -00:00:01.5", named("struct", "time.StructuredDuration"),
     duration(days=-1, seconds=-1, nanos=-500_000_000)),
    ("interval", "1 mon", named("struct", "time.StructuredDuration"), duration(months=1)),
    ("timestamp", "infinity", MICROS, 2**63 - 1),
    ("timestamp", "-infinity", MICROS, -(2**63)),
    ("timestamp", "infinity", MICROS, 9223372036825200000),
    ("timestamp", "-infinity", named("int64", "time.Timestamp"), -9223372036832400000),
    ("timestamp", "infinity", named("int64", "time.NanoTimestamp"), 2**63 - 1),
    ("timestamp", "infinity", named("string", "time.IsoTimestamp"), "+292278994-08-16T23:00:00Z"),
    ("timestamp", "-infinity", named("string", "time.IsoTimestamp"), "-292275055-05-16T23:00:00Z"),
    ("timestamp", "infinity", named("struct", "time.StructuredTimestamp"), {"specialValue": "POSITIVE_INFINITY"}),
    ("timestamptz", "-infinity", named("string", "time.ZonedTimestamp"), "-infinity"),
    ("timestamptz", "2031-05-06 10:08:09.5+00", named("struct", "time.StructuredZonedTimestamp"),
     clock(year=2031, month=5, day=6, offsetSeconds=-10800)),
    ("date", "infinity", DATE, 2146033979),
    ("date", "infinity", DATE, -2147472692),
    ("date", "-infinity", DATE, -2147472691),
    ("date", "-infinity", named("string", "time.IsoDate"), "-5877611-06-22Z"),
    ("date", "2031-05-06", named("struct", "time.StructuredDate"), {"year": 2031, "month": 5, "day": 6}),
    ("time", "24:00:00", named("int64", "time.MicroTime"), 86_400_000_000),
    ("time", "07:08:09.5", named("struct", "time.StructuredTime"), clock()),
    ("timetz", "05:08:09.5+00", named("string", "time.ZonedTime"), "05:08:09.5Z"),
    ("timetz", "07:08:09.5+02", named("struct", "time.StructuredZonedTime"), clock(offsetSeconds=7200)),
    ("bit(10)", "1000000011", named("bytes", "data.Bits", length="10"), "AwI="),
    ("bit(10)", "0000000000", named("bytes", "data.Bits", length="10"), ""),
    ("varbit", "100000000001", named("bytes", "data.Bits", length="2147483647"), "AQg="),
    ("point", "(1.5,2)", named("struct", "data.geometry.Point"), POINT),
    ("circle", "<(1.5,2),3>", named("struct", "data.geometry.Circle"), {"center": POINT, "radius": 3.0}),
    ("line", "{1,2,3}", named("struct", "data.geometry.Line"), {"a": 1.0, "b": 2.0, "c": 3.0}),
    ("box", "(3,4),(1,2)", GEOMETRY, {"wkb": BOX, "extensions": {"type": "box"}}),
    ("lseg", "[(1,2),(3,4)]", GEOMETRY, {"wkb": SEGMENT, "extensions": {"type": "lseg"}}),
    ("path", "((1,2),(3,4))", GEOMETRY, {"wkb": SEGMENT, "extensions": {"type": "path", "closed": "true"}}),
    ("polygon", "((1,2),(3,4),(5,7))", GEOMETRY, {"wkb": TRIANGLE, "extensions": {"type": "polygon"}}),
    ("int4", "2031", named("int32", "time.Year"), 2031),
    ("xml", "<a/>", named("string", "data.Xml"), "<a/>"),
    ("tsvector", "'a':1 'b'", named("string", "data.Tsvector"), "'a':1 'b'"),
    ("hstore", r'"a"=>"\"1\\", "b"=>NULL', JSON, json.dumps({"a": '"1\\', "b": None})),
    ("hstore", '"a"=>"1"', {"type": "map", "values": STRING}, {"a": "1"}),
    ("hstore[]", r'{"\"a\"=>\"1\""}', array(JSON), ['{"a":"1"}']),
    ("bytea[]", r'{"\\x00ff",NULL}', array({"type": "bytes"}), ["AP8=", None]),
    ("date[]", "{2031-05-06,infinity}", array(DATE), [22405, 2146033979]),
    ("timestamp[]", '{"2031-05-06 01:02:03",infinity}', array(MICROS), [1935795723000000, 2**63 - 1]),
    # These types come from extensions, which read the same text.
    ("text", "SRID=4326;POINT(1 2)", GEOMETRY, {"wkb": "AQEAACDmEAAAAAAAAAAA8D8AAAAAAAAAQA==", "srid": 4326}),
    ("text", "SRID=3857;POINT Z (1 2 3)", GEOMETRY,
     {"wkb": "AQEAAKARDwAAAAAAAAAA8D8AAAAAAAAAQAAAAAAAAAhA", "srid": 3857}),
    ("text", "POLYGON((1 2,3 4,5 7,1 2))", named("struct", "data.geometry.Geography"), {"wkb": TRIANGLE}),
    ("text", "GEOMETRYCOLLECTION Z (POINT Z (1 2 0.1),MULTILINESTRING Z EMPTY)", GEOMETRY,
     {"wkb": b64encode(MANY).decode()}),
    ("text", "[1.0,2.5,0.1]", named("array", "data.DoubleVector"), [1.0, 2.5, 0.1]),
    ("text", "{1:1.5,3:2}/5", named("struct", "data.SparseDoubleVector"),
     {"dimensions": 5, "vector": [[3, 2.0], [1, 1.5]]}),
]  # fmt: skip

# The source's type, Debezium's schema and the same in Avro, a value, and the marker in its place.
LARGE = [
    ("text", STRING, "string", "a", MARKER),
    ("bytea", {"type": "bytes"}, "bytes", "AP8=", MARKER_BASE64),
    ("jsonb", JSON, "string", '{"a": 1}', MARKER),
    ("hstore", JSON, "string", '{"a":"1"}', f'{{"{MARKER}":"{MARKER}"}}'),
    ("hstore", {"type": "map", "values": STRING}, {"type": "map", "values": "string"}, {"a": "1"}, {MARKER: MARKER}),
    ("text[]", array(STRING), array("string"), ["a", "b"], [MARKER]),
    ("jsonb[]", array(JSON), array("string"), ['{"a": 1}'], [MARKER]),
    ("bytea[]", array({"type": "bytes"}), array("bytes"), ["AP8="], [MARKER_BASE64]),
    ("int4[]", array({"type": "int32"}), array("int"), [95, 95], list(MARKER.encode())),
    ("int8[]", array({"type": "int64"}), array("long"), [1], list(MARKER.encode())),
    ("date[]", array(DATE), array({"type": "int", "connect.name": DATE["name"]}), [1], list(MARKER.encode())),
    ("uuid[]", array(named("string", "data.Uuid")), array("string"), ["6f9619ff-8b86-d011-b42d-00c04fc964ff"],
     ["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]),
]  # fmt: skip


def unwrap(*values, key=b'{"id":1}', config=None):
    with closing(MessageDecoder(KafkaInputConfig(topics=["t"], format="debezium", **config or {}))) as reader:
        encoded = [json.dumps(value).encode() if isinstance(value, dict) else value for value in values]
        return [event for value in encoded for event in reader.convert(Message(key, value, topic="erp.public.t"))]


def row(values):
    return {"id": 1} | {f"c{index}": value for index, value in enumerate(values)}


def struct_of(schemas):
    return {"type": "struct", "fields": [ID, *(each | {"field": f"c{index}"} for index, each in enumerate(schemas))]}


def envelope(op, schemas, values):
    schema = {"type": "struct", "fields": [struct_of(schemas) | {"field": "after"}]}
    return {"schema": schema, "payload": {"op": op, "after": row(values)}}


def in_avro(registry, op, types, values):
    fields = [{"name": name, "type": type_} for name, type_ in (row(types) | {"id": "int"}).items()]
    after = {"name": "after", "type": ["null", {"type": "record", "name": "Value", "fields": fields}]}
    schema = {"type": "record", "name": "Envelope", "fields": [after, {"name": "op", "type": "string"}]}
    values = [
        b64decode(value) if type_ == "bytes" else list(map(b64decode, value)) if type_ == array("bytes") else value
        for type_, value in zip(types, values, strict=True)
    ]
    fastavro.schemaless_writer(buffer := BytesIO(), schema, {"op": op, "after": row(values)})
    return registry.add("t-value", schema) + buffer.getvalue()


def create(db, types):
    db.sql("CREATE EXTENSION hstore")
    db.sql(f"CREATE TABLE t (id int PRIMARY KEY, {', '.join(f'c{index} {each}' for index, each in enumerate(types))})")


@pytest.mark.parametrize("mirrored", [False, True], ids=["the user's table", "Duto's table"])
def test_every_logical_type_arrives_as_the_source_had_it(db, mirrored):
    types, texts, schemas, values = zip(*SENT, strict=True)
    if not mirrored:
        create(db, types)
    assert db.load(*unwrap(envelope("c", schemas, values))) == {}
    for index, (type_, text) in enumerate(zip(types, texts, strict=True)):
        if not (mirrored and db.types()[f"c{index}"] == "jsonb"):  # As Duto keeps arrays and maps.
            assert db.column(f"SELECT format('%s', c{index}::{type_}) FROM t") == [text]


def test_a_mirrored_column_that_holds_microseconds_takes_intervals_as_text(db):
    assert db.load(*unwrap(envelope("c", [{"type": "int64"}], [90_000_000]))) == {}
    assert db.load(*unwrap(envelope("u", [DURATION, DURATION], [90_000_000] * 2))) == {}
    assert db.sql("SELECT c0, c1 FROM t") == [("PT1M30S", timedelta(seconds=90))]


@pytest.mark.parametrize("form", ["schema", "no schema", "avro"])
def test_a_large_value_that_an_update_left_alone_stays(db, registry, form):
    types, schemas, avro, values, markers = zip(*LARGE, strict=True)
    create(db, [*types, "int"])
    assert db.load(*unwrap(envelope("c", schemas, values))) == {}
    (before,) = db.sql("SELECT * FROM t")
    assert None not in before[:-1]

    update = envelope("u", [*schemas, {"type": "int32"}], [*markers, 7])
    if form == "avro":
        sent = in_avro(registry, "u", [*avro, "int"], [*markers, 7])
        (event,) = unwrap(sent, config={"schema_registry": registry.url})
    else:
        (event,) = unwrap(update if form == "schema" else update["payload"])
    assert db.load(event) == {}
    assert db.sql("SELECT * FROM t") == [(*before[:-1], 7)]
    assert json.loads(event.header("duto-unchanged")) == list(row(values))[1:]


def test_a_row_that_moved_to_a_new_key_without_its_large_value_is_a_dead_letter():
    with pytest.raises(Rejected, match=r'"c0".*REPLICA IDENTITY FULL'):
        unwrap(envelope("c", [STRING], [MARKER]))


@pytest.mark.parametrize(
    "schema",
    [named("struct", "data.Future"), {"type": "int64", "name": "com.acme.Ticks"}, array(named("int64", "time.Era"))],
)
def test_an_unknown_logical_type_is_a_dead_letter_until_its_column_is_given_a_type(schema):
    with pytest.raises(Rejected, match=r'column "c0" has the logical type \w+\.'):
        unwrap(envelope("c", [schema], [90]))
    assert unwrap(envelope("c", [schema], [None]))[0].value == b'{"id":1,"c0":null}'
    for configured, text in (("raw", 90), ("interval-millis", "PT0.09S")):
        (event,) = unwrap(envelope("c", [schema], [90]), config={"columns": {"c0": configured}})
        assert json.loads(event.value) == row([text])


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (GEOMETRY, {"wkb": SEGMENT[:20]}),
        (GEOMETRY, {"srid": 1}),
        (GEOMETRY, {"wkb": b64encode(struct.pack("<BII", 1, 2, 2**32 - 1)).decode()}),
        (named("struct", "time.StructuredDate"), {"year": None, "month": 1, "day": 1}),
        (named("string", "time.IsoTimestamp"), "-0043-03-15T01:02:03Z"),
        (named("struct", "data.SparseDoubleVector"), {"vector": [1]}),
    ],
)
def test_a_value_that_cannot_be_decoded_names_its_column(schema, value):
    with pytest.raises(Rejected, match='column "c0" cannot be read'):
        unwrap(envelope("c", [schema], [value]))


def test_avros_own_logical_types_are_decoded_where_connect_names_none(registry):
    types = [
        {"type": "int", "logicalType": "date"},
        {"type": "long", "logicalType": "timestamp-micros"},
        {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2},
        {"type": "enum", "name": "Mood", "symbols": ["a"], "connect.name": "Mood"},
    ]
    sent = in_avro(registry, "c", types, [1, 1, b"\xfb", "a"])
    (event,) = unwrap(sent, config={"schema_registry": registry.url})
    assert json.loads(event.value) == row(["1970-01-02", "1970-01-01T00:00:00.000001Z", -0.05, "a"])


def test_a_flat_row_is_typed_by_its_schema(db):
    total = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
    schema = struct_of([total, DATE])
    schema["fields"] += [{"field": name, "type": "string"} for name in ("op", "source", "__deleted")]
    flat = {"schema": schema, "payload": row(["BNI=", 22405]) | {"op": "d", "source": "site", "__deleted": "false"}}
    assert db.load(*unwrap(flat)) == {}
    assert db.sql("SELECT t::text FROM t") == [("(1,12.34,2031-05-06,d,site)",)]
    assert list(db.types().values()) == ["integer", "numeric", "date", "text", "text"]

    assert db.load(*unwrap(flat | {"payload": {"id": 1, "__deleted": "true"}})) == {}
    assert db.sql("SELECT * FROM t") == []
    for key in (None, b"1", b'{"schema":{"type":"int32"},"payload":1}'):
        assert db.load(*unwrap(flat, key=key), mode="upsert", key=["id"]) == {}
        assert db.column("SELECT id FROM t") == [1]


def test_a_tombstone_that_names_no_row_is_dropped_only_after_its_own_delete():
    config = {"key": ["c0"]}
    assert len(unwrap({"op": "d", "before": row(["a"])}, None, config=config)) == 1
    with pytest.raises(Rejected, match="tombstone"):
        unwrap({"schema": struct_of([STRING]), "payload": row(["a"])}, None, config=config)


def test_a_debezium_heartbeat_is_not_a_row():
    schema = struct_of([]) | {"name": "io.debezium.connector.common.Heartbeat"}
    with pytest.raises(Rejected, match="not a Debezium event"):
        unwrap({"schema": schema, "payload": {"id": 1}})
