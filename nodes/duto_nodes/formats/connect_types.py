"""Maps Kafka Connect's schemas, in which Debezium describes a row, to each column's type and converter."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import msgspec

from duto_i18n import tr
from duto_nodes.formats import debezium_values as values
from duto_nodes.formats import logical
from duto_nodes.formats.changes import Kind, SourceType
from duto_nodes.formats.json_text import scan_json

COLUMN_TYPE_PATTERN = (
    r"decimal\(([1-9][0-9]{0,2}),([0-9]{1,3})\)|(time|timestamp|interval)-(millis|micros|nanos)"
    r"|date|timestamptz|bytes|json|raw"
)
"""Matches the types that a user may give a column in the `columns` setting."""

_NUMBER = (int, msgspec.Raw, str)
_CONNECT = "org.apache.kafka.connect.data."
_LOGICAL_PREFIXES = (_CONNECT, "io.debezium.data.", "io.debezium.time.", "avro.")

CONVERSION_ERRORS = (ValueError, LookupError, TypeError, ArithmeticError)
"""What a converter raises for a value that is not what its type says."""


class UnknownType(Exception):
    """Names a logical type that Duto cannot decode, and whose values would be passed on still encoded."""


class Schema(msgspec.Struct):
    """Holds a Kafka Connect schema, as its JSON converter writes it."""

    type: str = ""
    name: str | None = None
    field: str = ""
    parameters: dict[str, str] | None = None
    fields: "list[Schema]" = []
    items: "Schema | None" = None
    values: "Schema | None" = None


class Column(NamedTuple):
    """Says what type a column has in change events, and how to convert Debezium's values to that."""

    type: SourceType
    json_types: tuple[Any, ...]
    """The Python types of the values that match the schema. A number with a fraction is `Raw`."""
    convert: Callable[[Any], Any] | None = None
    """The converter, if the values need one. It may raise any of `CONVERSION_ERRORS`."""
    wider: "Column | None" = None
    """The column to use for a value that the converter refuses."""


def _decimal_column(precision: int, scale: int) -> Column:
    bounds = (precision, scale) if 0 <= scale <= precision <= 1000 and precision else ()
    return Column(SourceType(Kind.DECIMAL, *bounds), _NUMBER, partial(values.decode_decimal, scale))


def _time_column(kind: Kind, unit: str) -> Column:
    digits = logical.UNIT_DIGITS[unit]
    if kind is Kind.TIME:
        # MySQL's `time` is sent as a time of day, but runs from -838 to 838 hours.
        return Column(SourceType(kind), (int,), partial(logical.format_time, digits=digits), _duration_column(unit))
    zone = "Z" if kind is Kind.TIMESTAMPTZ else ""
    return Column(SourceType(kind), (int,), partial(values.decode_timestamp, digits, zone))


def _duration_column(unit: str) -> Column:
    digits = logical.UNIT_DIGITS[unit]
    return Column(SourceType(Kind.INTERVAL), (int, msgspec.Raw), partial(values.decode_duration, digits))


def _iso_column(kind: Kind) -> Column:
    return Column(SourceType(kind), (str,), partial(values.decode_iso, "" if kind is Kind.TIMESTAMPTZ else "Z"))


def _struct_column(kind: Kind, convert: Callable[[Any], Any]) -> Column:
    return Column(SourceType(kind), (dict,), convert)


_PRIMITIVES = {
    name: Column(SourceType(kind), json_types)
    for names, kind, json_types in (
        ("boolean", Kind.BOOL, (bool,)),
        ("int8 int16", Kind.INT16, (int,)),
        ("int32", Kind.INT32, (int,)),
        ("int64", Kind.INT64, (int,)),
        ("float float32", Kind.FLOAT32, _NUMBER),  # verbatim
        ("double float64", Kind.FLOAT64, _NUMBER),  # verbatim
        ("string", Kind.TEXT, (str,)),
        ("bytes", Kind.BYTES, (str,)),
    )
    for name in names.split()
}
_TEXT = _PRIMITIVES["string"]
_DATE = Column(SourceType(Kind.DATE), (int,), values.decode_date)
_ZONED = _iso_column(Kind.TIMESTAMPTZ)
_JSON = Column(SourceType(Kind.JSON), (str,), scan_json)
_UUID = Column(SourceType(Kind.UUID), (str,))
_VECTOR = Column(SourceType(Kind.JSON), (list,))
_DEBEZIUM = {
    "time.Date": _DATE,
    "time.Time": _time_column(Kind.TIME, "millis"),
    "time.MicroTime": _time_column(Kind.TIME, "micros"),
    "time.NanoTime": _time_column(Kind.TIME, "nanos"),
    "time.Timestamp": _time_column(Kind.TIMESTAMP, "millis"),
    "time.MicroTimestamp": _time_column(Kind.TIMESTAMP, "micros"),
    "time.NanoTimestamp": _time_column(Kind.TIMESTAMP, "nanos"),
    "time.ZonedTimestamp": _ZONED,
    "time.ZonedTime": Column(SourceType(Kind.TIMETZ), (str,)),
    "time.IsoDate": _iso_column(Kind.DATE),
    "time.IsoTime": _iso_column(Kind.TIME),
    "time.IsoTimestamp": _iso_column(Kind.TIMESTAMP),
    "time.Year": _PRIMITIVES["int32"],
    "time.Interval": Column(SourceType(Kind.INTERVAL), (str,)),
    "time.MicroDuration": _duration_column("micros"),
    "time.NanoDuration": _duration_column("nanos"),
    "time.StructuredDate": _struct_column(Kind.DATE, values.decode_structured_date),
    "time.StructuredTime": _struct_column(Kind.TIME, values.decode_structured_time),
    "time.StructuredZonedTime": _struct_column(Kind.TIMETZ, values.decode_structured_time),
    "time.StructuredTimestamp": _struct_column(Kind.TIMESTAMP, values.decode_structured_timestamp),
    "time.StructuredZonedTimestamp": _struct_column(Kind.TIMESTAMPTZ, values.decode_structured_timestamp),
    "time.StructuredDuration": _struct_column(Kind.INTERVAL, values.decode_structured_duration),
    "data.VariableScaleDecimal": _struct_column(Kind.DECIMAL, values.decode_variable_decimal),
    "data.Uuid": _UUID,
    "data.Json": _JSON,
    **dict.fromkeys(("data.Enum", "data.EnumSet", "data.Ltree", "data.Tsvector", "data.Xml"), _TEXT),
    **dict.fromkeys(("data.DoubleVector", "data.FloatVector"), _VECTOR),
    **dict.fromkeys(
        ("data.SparseDoubleVector", "data.SparseVector"), _struct_column(Kind.TEXT, values.decode_sparse_vector)
    ),
    **dict.fromkeys(
        ("data.geometry.Geometry", "data.geometry.Geography"), _struct_column(Kind.TEXT, values.decode_geometry)
    ),
    "data.geometry.Point": _struct_column(Kind.TEXT, values.decode_point),
    "data.geometry.Circle": _struct_column(Kind.TEXT, values.decode_circle),
    "data.geometry.Line": _struct_column(Kind.TEXT, values.decode_line),
}
_AVRO = {
    "date": _DATE,
    "uuid": _UUID,
    **{f"time-{unit}": _time_column(Kind.TIME, unit) for unit in logical.UNIT_DIGITS},
    **{f"timestamp-{unit}": _time_column(Kind.TIMESTAMPTZ, unit) for unit in logical.UNIT_DIGITS},
    **{f"local-timestamp-{unit}": _time_column(Kind.TIMESTAMP, unit) for unit in logical.UNIT_DIGITS},
}
_LOGICAL_TYPES = {
    f"{_CONNECT}Date": _DATE,
    f"{_CONNECT}Time": _time_column(Kind.TIME, "millis"),
    f"{_CONNECT}Timestamp": _time_column(Kind.TIMESTAMP, "millis"),
    **{f"io.debezium.{name}": each for name, each in _DEBEZIUM.items()},
    **{f"avro.{name}": each for name, each in _AVRO.items()},
}


def configured_column(text: str) -> Column | None:
    """Returns the column for a type that matches `COLUMN_TYPE_PATTERN`, or None for `raw`, which converts nothing."""
    parts = re.fullmatch(COLUMN_TYPE_PATTERN, text)
    if parts and parts[1]:
        return _decimal_column(int(parts[1]), int(parts[2]))
    if parts and parts[3]:
        return _duration_column(parts[4]) if parts[3] == "interval" else _time_column(Kind(parts[3]), parts[4])
    return {"date": _DATE, "timestamptz": _ZONED, "json": _JSON, "bytes": _PRIMITIVES["bytes"], "raw": None}[text]


def schema_column(schema: Schema) -> Column:
    """Returns the column for a field's schema. Raises `UnknownType`, or `ValueError` for a decimal with no scale."""
    name, parameters = schema.name or "", schema.parameters or {}
    if name == f"{_CONNECT}Decimal":
        if "scale" not in parameters:
            raise ValueError(tr("the decimal {field} has no scale", field=schema.field))
        return _decimal_column(int(parameters.get("connect.decimal.precision", 0)), int(parameters["scale"]))
    if name == "io.debezium.data.Bits":
        return Column(SourceType(Kind.TEXT), (str,), partial(values.decode_bits, int(parameters.get("length", 0))))
    if name in _LOGICAL_TYPES:
        return _LOGICAL_TYPES[name]
    # Any struct may have a name, and so may the enums of Confluent's converters. Another name marks an encoding.
    is_enum = any(parameter.endswith(".Enum") for parameter in parameters)
    is_encoded_primitive = name and schema.type in _PRIMITIVES and not is_enum
    if name.startswith(_LOGICAL_PREFIXES) or is_encoded_primitive:
        raise UnknownType(name)
    return _PRIMITIVES.get(schema.type) or Column(SourceType(Kind.JSON), (dict, list), _nested_converter(schema))


def _nested_converter(schema: Schema) -> Callable[[Any], Any]:
    """Returns a converter for a struct, a map or an array, which converts each value inside it."""
    fields = {field.field: schema_column(field) for field in schema.fields}
    inner = schema.items or schema.values
    item = schema_column(inner) if inner else None

    def convert_item(column: Column | None, value: Any) -> Any:
        return column.convert(value) if column and column.convert and type(value) in column.json_types else value

    def convert(value: Any) -> Any:
        if type(value) is dict:
            return {name: convert_item(fields.get(name, item), each) for name, each in value.items()}
        if schema.type == "map":  # Its keys are not text, so it is a list of pairs.
            return [
                [*pair[:1], *map(partial(convert_item, item), pair[1:])] if type(pair) is list else pair
                for pair in value
            ]
        return [convert_item(item, each) for each in value]

    return convert


def from_avro(avro: Any, named: Mapping[str, Any], field: str = "") -> Schema:
    """Returns the Connect schema that Connect's Avro converter wrote as this Avro schema."""
    if isinstance(avro, list):
        branches = [branch for branch in avro if branch != "null"]
        return from_avro(branches[0], named, field) if len(branches) == 1 else Schema(field=field)
    avro = named.get(avro, {"type": avro}) if isinstance(avro, str) else avro
    kind = {"int": "int32", "long": "int64", "record": "struct", "enum": "string", "fixed": "bytes"}.get(avro["type"])
    name = avro.get("connect.name")
    parameters = avro.get("connect.parameters")
    logical_type = avro.get(logical.ORIGINAL_TYPE_KEY)
    if logical_type == "decimal" and name is None:
        name = f"{_CONNECT}Decimal"
        parameters = {"scale": str(avro.get("scale", 0)), "connect.decimal.precision": str(avro.get("precision", 0))}
    elif logical_type and name is None:
        # No logical type has the second name, so a `fixed` with a logical type is reported as unknown.
        name = f"avro.{logical_type}" if kind != "bytes" else f"avro.{logical_type} in a fixed"  # verbatim
    elif avro["type"] in ("enum", "fixed") and not str(name).startswith(_LOGICAL_PREFIXES):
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
