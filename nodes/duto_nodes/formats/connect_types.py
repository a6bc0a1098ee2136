"""Kafka Connect's schemas, in which Debezium describes a row: each column's type, and how to write its values."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import msgspec

from duto_i18n import tr
from duto_nodes.formats import debezium_values as decode
from duto_nodes.formats import logical
from duto_nodes.formats.changes import Kind, SourceType
from duto_nodes.formats.json_text import scan

STATED = (
    r"decimal\(([1-9][0-9]{0,2}),([0-9]{1,3})\)|(time|timestamp|interval)-(millis|micros|nanos)"
    r"|date|timestamptz|bytes|json|raw"
)
"""The types that a user may state for a column."""

_NUMBER = (int, msgspec.Raw, str)
_CONNECT = "org.apache.kafka.connect.data."
_LOGICAL = (_CONNECT, "io.debezium.data.", "io.debezium.time.", "avro.")

FAULTS = (ValueError, LookupError, TypeError, ArithmeticError)
"""What converting a value raises when it is not what its type says."""


class UnknownType(Exception):
    """A logical type, by name, whose values would pass on encoded."""


class Schema(msgspec.Struct):
    type: str = ""
    name: str | None = None
    field: str = ""
    parameters: dict[str, str] | None = None
    fields: "list[Schema]" = []
    items: "Schema | None" = None
    values: "Schema | None" = None


class Column(NamedTuple):
    type: SourceType
    takes: tuple[Any, ...]
    """The classes of the values that are of this type. A number with a fraction is `Raw`."""
    convert: Callable[[Any], Any] | None = None
    """May raise any of `FAULTS`."""


def _bounded(precision: int, scale: int) -> Column:
    bounds = (precision, scale) if 0 <= scale <= precision <= 1000 and precision else ()
    return Column(SourceType(Kind.DECIMAL, *bounds), _NUMBER, partial(decode.decimal, scale))


def _clock(kind: Kind, unit: str) -> Column:
    digits = logical.DIGITS[unit]
    if kind is Kind.TIME:
        return Column(SourceType(kind), (int,), partial(logical.time_text, digits=digits))
    return Column(SourceType(kind), (int,), partial(decode.timestamp, digits, "Z" if kind is Kind.TIMESTAMPTZ else ""))


def _duration(unit: str) -> Column:
    return Column(SourceType(Kind.INTERVAL), (int, msgspec.Raw), partial(decode.duration, logical.DIGITS[unit]))


def _iso(kind: Kind) -> Column:
    return Column(SourceType(kind), (str,), partial(decode.iso, "" if kind is Kind.TIMESTAMPTZ else "Z"))


def _struct(kind: Kind, convert: Callable[[Any], Any]) -> Column:
    return Column(SourceType(kind), (dict,), convert)


_PLAIN = {
    name: Column(SourceType(kind), takes)
    for names, kind, takes in (
        ("boolean", Kind.BOOL, (bool,)),
        ("int8 int16", Kind.INT16, (int,)),
        ("int32", Kind.INT32, (int,)),
        ("int64", Kind.INT64, (int,)),
        ("float float32", Kind.FLOAT32, _NUMBER),
        ("double float64", Kind.FLOAT64, _NUMBER),
        ("string", Kind.TEXT, (str,)),
        ("bytes", Kind.BYTES, (str,)),
    )
    for name in names.split()
}
_TEXT = _PLAIN["string"]
_DATE = Column(SourceType(Kind.DATE), (int,), decode.day)
_ZONED = _iso(Kind.TIMESTAMPTZ)
_JSON = Column(SourceType(Kind.JSON), (str,), scan)
_UUID = Column(SourceType(Kind.UUID), (str,))
_VECTOR = Column(SourceType(Kind.JSON), (list,))
_DEBEZIUM = {
    "time.Date": _DATE,
    "time.Time": _clock(Kind.TIME, "millis"),
    "time.MicroTime": _clock(Kind.TIME, "micros"),
    "time.NanoTime": _clock(Kind.TIME, "nanos"),
    "time.Timestamp": _clock(Kind.TIMESTAMP, "millis"),
    "time.MicroTimestamp": _clock(Kind.TIMESTAMP, "micros"),
    "time.NanoTimestamp": _clock(Kind.TIMESTAMP, "nanos"),
    "time.ZonedTimestamp": _ZONED,
    "time.ZonedTime": Column(SourceType(Kind.TIMETZ), (str,)),
    "time.IsoDate": _iso(Kind.DATE),
    "time.IsoTime": _iso(Kind.TIME),
    "time.IsoTimestamp": _iso(Kind.TIMESTAMP),
    "time.Year": _PLAIN["int32"],
    "time.Interval": Column(SourceType(Kind.INTERVAL), (str,)),
    "time.MicroDuration": _duration("micros"),
    "time.NanoDuration": _duration("nanos"),
    "time.StructuredDate": _struct(Kind.DATE, decode.structured_date),
    "time.StructuredTime": _struct(Kind.TIME, decode.structured_time),
    "time.StructuredZonedTime": _struct(Kind.TIMETZ, decode.structured_time),
    "time.StructuredTimestamp": _struct(Kind.TIMESTAMP, decode.structured_timestamp),
    "time.StructuredZonedTimestamp": _struct(Kind.TIMESTAMPTZ, decode.structured_timestamp),
    "time.StructuredDuration": _struct(Kind.INTERVAL, decode.structured_duration),
    "data.VariableScaleDecimal": _struct(Kind.DECIMAL, decode.variable_decimal),
    "data.Uuid": _UUID,
    "data.Json": _JSON,
    **dict.fromkeys(("data.Enum", "data.EnumSet", "data.Ltree", "data.Tsvector", "data.Xml"), _TEXT),
    **dict.fromkeys(("data.DoubleVector", "data.FloatVector"), _VECTOR),
    **dict.fromkeys(("data.SparseDoubleVector", "data.SparseVector"), _struct(Kind.TEXT, decode.sparse_vector)),
    **dict.fromkeys(("data.geometry.Geometry", "data.geometry.Geography"), _struct(Kind.TEXT, decode.shape)),
    "data.geometry.Point": _struct(Kind.TEXT, decode.point),
    "data.geometry.Circle": _struct(Kind.TEXT, decode.circle),
    "data.geometry.Line": _struct(Kind.TEXT, decode.line),
}
_AVRO = {
    "date": _DATE,
    "uuid": _UUID,
    **{f"time-{unit}": _clock(Kind.TIME, unit) for unit in logical.DIGITS},
    **{f"timestamp-{unit}": _clock(Kind.TIMESTAMPTZ, unit) for unit in logical.DIGITS},
    **{f"local-timestamp-{unit}": _clock(Kind.TIMESTAMP, unit) for unit in logical.DIGITS},
}
_NAMED = {
    f"{_CONNECT}Date": _DATE,
    f"{_CONNECT}Time": _clock(Kind.TIME, "millis"),
    f"{_CONNECT}Timestamp": _clock(Kind.TIMESTAMP, "millis"),
    **{f"io.debezium.{name}": each for name, each in _DEBEZIUM.items()},
    **{f"avro.{name}": each for name, each in _AVRO.items()},
}


def stated_column(text: str) -> Column | None:
    """`text` matches `STATED`. None leaves the values as they are written."""
    parts = re.fullmatch(STATED, text)
    if parts and parts[1]:
        return _bounded(int(parts[1]), int(parts[2]))
    if parts and parts[3]:
        return _duration(parts[4]) if parts[3] == "interval" else _clock(Kind(parts[3]), parts[4])
    return {"date": _DATE, "timestamptz": _ZONED, "json": _JSON, "bytes": _PLAIN["bytes"], "raw": None}[text]


def column(schema: Schema) -> Column:
    """Raises `UnknownType`, or `ValueError` for a decimal with no scale."""
    name, parameters = schema.name or "", schema.parameters or {}
    if name == f"{_CONNECT}Decimal":
        if "scale" not in parameters:
            raise ValueError(tr("the decimal {field} has no scale", field=schema.field))
        return _bounded(int(parameters.get("connect.decimal.precision", 0)), int(parameters["scale"]))
    if name == "io.debezium.data.Bits":
        return Column(SourceType(Kind.TEXT), (str,), partial(decode.bits, int(parameters.get("length", 0))))
    if name in _NAMED:
        return _NAMED[name]
    # Any struct may have a name, and so may the enums of Confluent's converters. Another name marks an encoding.
    is_enum = any(parameter.endswith(".Enum") for parameter in parameters)
    if name.startswith(_LOGICAL) or (name and schema.type in _PLAIN and not is_enum):
        raise UnknownType(name)
    return _PLAIN.get(schema.type) or Column(SourceType(Kind.JSON), (dict, list), _nested(schema))


def _nested(schema: Schema) -> Callable[[Any], Any]:
    fields = {field.field: column(field) for field in schema.fields}
    inner = schema.items or schema.values
    item = column(inner) if inner else None

    def write(of: Column | None, value: Any) -> Any:
        return of.convert(value) if of and of.convert and type(value) in of.takes else value

    def convert(value: Any) -> Any:
        if type(value) is dict:
            return {name: write(fields.get(name, item), each) for name, each in value.items()}
        if schema.type == "map":  # Its keys are not text, so it is a list of pairs.
            return [[*pair[:1], *map(partial(write, item), pair[1:])] if type(pair) is list else pair for pair in value]
        return [write(item, each) for each in value]

    return convert


def from_avro(avro: Any, named: Mapping[str, Any], field: str = "") -> Schema:
    """The schema that Connect's Avro converter wrote as this one."""
    if isinstance(avro, list):
        branches = [branch for branch in avro if branch != "null"]
        return from_avro(branches[0], named, field) if len(branches) == 1 else Schema(field=field)
    avro = named.get(avro, {"type": avro}) if isinstance(avro, str) else avro
    kind = {"int": "int32", "long": "int64", "record": "struct", "enum": "string", "fixed": "bytes"}.get(avro["type"])
    name, parameters = avro.get("connect.name"), avro.get("connect.parameters")
    if (logical_type := avro.get(logical.UNREAD)) == "decimal" and name is None:
        name = f"{_CONNECT}Decimal"
        parameters = {"scale": str(avro.get("scale", 0)), "connect.decimal.precision": str(avro.get("precision", 0))}
    elif logical_type and name is None:
        name = (
            f"avro.{logical_type}"
            if kind != "bytes"
            else tr("avro.{logical_type} in a fixed", logical_type=logical_type)
        )
    elif avro["type"] in ("enum", "fixed") and not str(name).startswith(_LOGICAL):
        name = None
    return Schema(
        type=avro.get("connect.type") or kind or avro["type"],
        name=name,
        field=field,
        parameters=parameters,
        fields=[from_avro(each["type"], named, each["name"]) for each in avro.get("fields", ())],
        items=from_avro(avro["items"], named) if "items" in avro else None,
        values=from_avro(avro["values"], named) if "values" in avro else None,
    )
