"""Encodes plain JSON, with no union wrappers, as Avro binary. A value is stored exactly, or its message is rejected."""

import re
from base64 import b64decode
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Context, Decimal, Inexact, InvalidOperation
from functools import partial
from io import BytesIO
from typing import Any
from uuid import UUID

import msgspec
from fastavro import schemaless_writer

from duto_i18n import tr
from duto_nodes.formats.avro_schemas import parse, schema_errors
from duto_nodes.formats.logical import UNIT_DIGITS
from duto_runtime.sdk.errors import Rejected

Converter = Callable[[Any], Any]
"""Turns a JSON value, whose fractions are `Decimal`, into what fastavro writes. Raises `_InvalidValue`."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SECOND = timedelta(seconds=1)
_CLOCK = r"(?P<clock>\d\d:\d\d)(?:(?P<second>:\d\d)(?:[.,](?P<fraction>\d+))?)?"
_TIME = re.compile(_CLOCK, re.ASCII)
_TIMESTAMP = re.compile(rf"(?P<day>\d{{4}}-\d\d-\d\d)[Tt ]{_CLOCK}(?P<zone>[Zz]|[+-]\d\d(?::?\d\d)?)?", re.ASCII)
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d{1,9})?", re.ASCII)
_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_LARGEST = {"float": 3.4028235e38, "double": 1.7976931348623157e308}
_REQUIRED = object()
_decode = msgspec.json.Decoder(float_hook=Decimal).decode


class _InvalidValue(Exception):
    """Says that a value does not fit its schema.

    A union raises and discards one for each branch that it tries, so the reason is built only when it is needed.
    """

    def __init__(self, describe: Callable[[str], str], *path: str | int) -> None:
        self.describe = describe
        """Returns the reason, given the words that name the value."""
        self.path = list(path)
        """The way to the value from the top of the message. Each enclosing converter adds its step."""


def _must_be(expected: Callable[[], str], value: Any) -> _InvalidValue:
    """Returns the error for a wrong value. `expected` returns the words for the values that the schema takes."""
    return _InvalidValue(
        lambda subject: tr(
            "{subject} must be {expected}, and is {actual}", subject=subject, expected=expected(), actual=_show(value)
        )
    )


def _show(value: Any) -> str:
    if isinstance(value, dict):
        return tr("an object")
    if isinstance(value, list):
        return tr("an array")
    if isinstance(value, str):
        return f'"{value[:40]}"'
    return "null" if value is None else str(value).lower()[:40]


def _unknown_field(subject: str) -> str:
    return tr("{subject} is not in the schema", subject=subject)


def _missing_field(subject: str) -> str:
    return tr("{subject} is missing, and has no default", subject=subject)


def _scalar_converter(schema: Mapping[str, Any]) -> Converter:
    """Returns the converter for a type that holds no other values.

    A logical type that is unknown, or on the wrong type, counts as the type under it, as Avro prescribes.
    """
    kind, logical = schema["type"], str(schema.get("logicalType"))
    family, _, unit = logical.rpartition("-")
    if logical == "decimal" and kind in ("bytes", "fixed") and "precision" in schema:
        return _decimal_converter(schema["precision"], schema.get("scale", 0), schema.get("size"))
    if logical == "uuid" and (kind == "string" or schema.get("size") == 16):
        return _to_uuid if kind == "string" else lambda value: UUID(_to_uuid(value)).bytes
    if (kind, logical) == ("int", "date"):
        return _to_days
    if (kind, logical) in (("int", "time-millis"), ("long", "time-micros")):
        return partial(_to_time_units, UNIT_DIGITS[unit])
    if kind == "long" and family in ("timestamp", "local-timestamp") and unit in UNIT_DIGITS:
        return partial(_to_timestamp_units, UNIT_DIGITS[unit], family == "timestamp")
    if kind == "enum":
        return partial(_to_symbol, dict.fromkeys(schema["symbols"]))
    if kind in ("bytes", "fixed"):
        return partial(_to_bytes, schema.get("size"))
    return _PRIMITIVES[kind]


def _to_exact_type(python_type: type, expected: Callable[[], str], value: Any) -> Any:
    if type(value) is not python_type:
        raise _must_be(expected, value)
    return value


def _to_integer(limit: int, value: Any) -> int:
    if type(value) is int and -limit <= value < limit:
        return value
    if type(value) is Decimal and -limit <= value < limit and value == value.to_integral_value():
        return int(value)
    raise _must_be(partial(_describe_integer, limit), value)


def _describe_integer(limit: int) -> str:
    return tr("a whole number of {bits} bits", bits=limit.bit_length())


def _to_float(kind: str, value: Any) -> float:
    if type(value) in (int, Decimal) and abs(number := float(Decimal(value))) <= _LARGEST[kind]:
        return number
    raise _must_be(partial(_describe_float, kind), value)


def _describe_float(kind: str) -> str:
    return tr("a number that a {type} can hold", type=kind)


_PRIMITIVES: dict[str, Converter] = {
    "null": partial(_to_exact_type, type(None), lambda: "null"),
    "boolean": partial(_to_exact_type, bool, lambda: tr("true or false")),
    "string": partial(_to_exact_type, str, lambda: tr("a text")),
    "int": partial(_to_integer, 2**31),
    "long": partial(_to_integer, 2**63),
    "float": partial(_to_float, "float"),
    "double": partial(_to_float, "double"),
}


def _to_symbol(symbols: Mapping[str, None], value: Any) -> str:
    if type(value) is not str or value not in symbols:
        raise _must_be(partial(_describe_enum, symbols), value)
    return value


def _describe_enum(symbols: Mapping[str, None]) -> str:
    return tr("one of {symbols}", symbols=", ".join(symbols)[:200])


def _to_bytes(size: int | None, value: Any) -> bytes:
    try:
        content = b64decode(value, validate=True)
    except (ValueError, TypeError):
        raise _must_be(lambda: tr("a text in base64"), value) from None
    if size not in (None, len(content)):
        raise _must_be(lambda: tr("{size} bytes in base64", size=size), value)
    return content


def _to_uuid(value: Any) -> str:
    if type(value) is not str or not _UUID.fullmatch(value):
        raise _must_be(lambda: tr("a UUID"), value)
    return value


def _decimal_converter(precision: int, scale: int, size: int | None) -> Converter:
    exact = Context(prec=precision, traps=[Inexact, InvalidOperation])
    step = Decimal(f"1e-{scale}")

    def convert(value: Any) -> bytes:
        if type(value) not in (int, Decimal) and not (type(value) is str and _NUMBER.fullmatch(value)):
            raise _must_be(lambda: tr("a number"), value)
        try:
            units = int(exact.scaleb(exact.quantize(Decimal(value), step), scale))
        except ArithmeticError:
            raise _must_be(
                lambda: tr(
                    "a number that decimal({precision},{scale}) holds without rounding",
                    precision=precision,
                    scale=scale,
                ),
                value,
            ) from None
        return units.to_bytes(size or (units + (units < 0)).bit_length() // 8 + 1, signed=True)

    return convert


def _to_days(value: Any) -> int:
    if type(value) is int:
        return _to_integer(2**31, value)
    try:
        return (date.fromisoformat(value) - _EPOCH.date()).days
    except (ValueError, TypeError):
        raise _must_be(lambda: tr("a date like 2031-05-06"), value) from None


def _to_time_units(digits: int, value: Any) -> int:
    if type(value) is int and 0 <= value < 86_400 * 10**digits:
        return value
    try:
        parts = _match_groups(_TIME, value)
        clock = time.fromisoformat(parts["clock"] + parts["second"])
    except ValueError:
        raise _must_be(lambda: tr("a time like 07:08:09"), value) from None
    return _to_units(clock.hour * 3600 + clock.minute * 60 + clock.second, parts["fraction"], digits, value)


def _to_timestamp_units(digits: int, zoned: bool, value: Any) -> int:
    if type(value) is int:
        return _to_integer(2**63, value)
    try:
        parts = _match_groups(_TIMESTAMP, value)
        zone = parts["zone"].upper() or "Z"
        timestamp = datetime.fromisoformat(f"{parts['day']}T{parts['clock']}{parts['second']}{zone}")
    except ValueError:
        example = "2031-05-06T07:08:09Z" if zoned else "2031-05-06T07:08:09"
        raise _must_be(lambda: tr("a timestamp like {example}", example=example), value) from None
    if parts["zone"] and not zoned:
        raise _must_be(lambda: tr("a local timestamp, with no offset"), value)
    units = _to_units((timestamp - _EPOCH) // _SECOND, parts["fraction"], digits, value)
    if not -(2**63) <= units < 2**63:
        raise _must_be(lambda: tr("a timestamp between the years 1677 and 2262"), value)
    return units


def _match_groups(pattern: re.Pattern[str], value: Any) -> dict[str, str]:
    if type(value) is not str or not (match := pattern.fullmatch(value)):
        raise ValueError
    return match.groupdict("")


def _to_units(seconds: int, fraction: str, digits: int, value: str) -> int:
    """Returns a time as a count of units with `digits` decimal places, and never rounds it."""
    if fraction[digits:].strip("0"):
        raise _must_be(lambda: tr("a time with at most {digits} decimal places", digits=digits), value)
    return int(seconds * 10**digits + int(fraction[:digits].ljust(digits, "0")))


class AvroEncoder:
    """Encodes the values of one schema, whose `references` define the names that it uses.

    Raises `ValueError` if the schema is invalid.
    """

    def __init__(self, schema: str, references: Iterable[str] = ()) -> None:
        self._records: dict[str, Converter] = {}
        with schema_errors():
            self._wrapper, top, self._named = parse(schema, references)
            self._convert = self._converter(top)
        self._only_bytes = self._resolve(top)["type"] == "bytes"

    def encode(self, document: bytes, prefix: bytes = b"") -> bytes:
        """Returns Avro binary after `prefix`, the Schema Registry's header. Raises `Rejected`, naming the field."""
        buffer = BytesIO()
        try:
            datum = self._convert(_decode(document))
            if prefix and self._only_bytes:  # The wire format writes this type with no length.
                return prefix + bytes(datum)
            schemaless_writer(buffer, self._wrapper, {"value": datum})
        except _InvalidValue as invalid:
            path = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:100]}" for step in invalid.path)
            subject = tr("field {path}", path=path.removeprefix(".")) if path else tr("the value")
            raise Rejected(
                tr("the message does not fit the Avro schema: {problem}", problem=invalid.describe(subject))
            ) from None
        except (msgspec.DecodeError, UnicodeError, ArithmeticError) as error:
            raise Rejected(tr("the value is not JSON: {error}", error=error)) from None
        except RecursionError:
            raise Rejected(tr("the value is nested too deeply")) from None
        return prefix + buffer.getvalue()

    def _resolve(self, schema: Any) -> Any:
        """Returns a name, a union or a definition as a mapping with a `type`."""
        if isinstance(schema, list):
            return {"type": "union", "branches": schema}
        return self._named.get(schema, {"type": schema}) if isinstance(schema, str) else schema

    def _converter(self, schema: Any) -> Converter:
        schema = self._resolve(schema)
        match schema["type"]:
            case "union":
                return self._union_converter([self._resolve(branch) for branch in schema["branches"]])
            case "record" | "error":
                return self._records.get(schema["name"]) or self._record_converter(schema)
            case "array":
                return _array_converter(self._converter(schema["items"]))
            case "map":
                return _map_converter(self._converter(schema["values"]))
        return _scalar_converter(schema)

    def _union_converter(self, schemas: list[Any]) -> Converter:
        """Takes the first branch that fits. It tries `double` and `float` last, since they may round."""
        nullable = any(schema["type"] == "null" for schema in schemas)
        others = [schema for schema in schemas if schema["type"] != "null"]
        others.sort(key=lambda schema: {"double": 1, "float": 2}.get(schema["type"], 0))
        branches = [(_branch_name(schema), self._converter(schema)) for schema in others]

        def convert(value: Any) -> tuple[str, Any]:
            if value is None and nullable:
                return "null", None
            failures = []
            for name, branch in branches:
                try:
                    return name, branch(value)
                except _InvalidValue as invalid:
                    failures.append(invalid)
            # The branch that got deepest into the value is most likely the one that was meant.
            raise max(failures, key=lambda invalid: len(invalid.path), default=_must_be(lambda: "null", value))

        return convert

    def _record_converter(self, schema: Any) -> Converter:
        fields: list[tuple[str, Converter, Any]] = []
        names = {field["name"] for field in schema["fields"]}

        def convert(value: Any) -> dict[str, Any]:
            if type(value) is not dict:
                raise _must_be(lambda: tr("an object"), value)
            if not names.issuperset(value):
                raise _InvalidValue(_unknown_field, next(name for name in value if name not in names))
            record = {}
            try:
                for name, field, default in fields:
                    if name in value:
                        record[name] = field(value[name])
                    elif default is _REQUIRED:
                        raise _InvalidValue(_missing_field)
                    else:
                        record[name] = default
            except _InvalidValue as invalid:
                invalid.path.insert(0, name)
                raise
            return record

        self._records[schema["name"]] = convert  # This comes first, since the fields may refer to the record.
        fields += [
            (field["name"], self._converter(field["type"]), self._value_when_absent(field))
            for field in schema["fields"]
        ]
        return convert

    def _value_when_absent(self, field: Any) -> Any:
        """Returns what a field holds when the message lacks it, or `_REQUIRED`."""
        if "default" in field:
            return self._convert_default(field["type"], field["default"])
        return ("null", None) if isinstance(field["type"], list) and "null" in field["type"] else _REQUIRED

    def _convert_default(self, schema: Any, value: Any) -> Any:
        """Converts a default. A schema writes bytes as Latin-1 text, and a union's default in its first branch."""
        schema = self._resolve(schema)
        match schema["type"]:
            case "union":
                first = self._resolve("null" if value is None else next(b for b in schema["branches"] if b != "null"))
                return _branch_name(first), self._convert_default(first, value)
            case "record" | "error":
                return {
                    field["name"]: self._convert_default(field["type"], value.get(field["name"], field.get("default")))
                    for field in schema["fields"]
                }
            case "array":
                return [self._convert_default(schema["items"], item) for item in value]
            case "map":
                return {key: self._convert_default(schema["values"], item) for key, item in value.items()}
            case "bytes" | "fixed":
                return value.encode("latin-1")
        return value


def _branch_name(schema: Any) -> str:
    return str(schema["name" if schema["type"] in ("record", "error", "enum", "fixed") else "type"])


def _array_converter(item: Converter) -> Converter:
    def convert(value: Any) -> list[Any]:
        if type(value) is not list:
            raise _must_be(lambda: tr("an array"), value)
        return [_convert_item(index, item, each) for index, each in enumerate(value)]

    return convert


def _map_converter(item: Converter) -> Converter:
    def convert(value: Any) -> dict[str, Any]:
        if type(value) is not dict:
            raise _must_be(lambda: tr("an object"), value)
        return {key: _convert_item(key, item, each) for key, each in value.items()}

    return convert


def _convert_item(step: str | int, convert: Converter, value: Any) -> Any:
    try:
        return convert(value)
    except _InvalidValue as invalid:
        invalid.path.insert(0, step)
        raise
