"""Encoding plain JSON, with no union wrappers, as Avro binary."""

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
from duto_nodes.formats.logical import DIGITS
from duto_runtime.sdk.errors import Rejected

Convert = Callable[[Any], Any]
"""Takes a JSON value whose fractions are `Decimal`. Raises `Misfit`."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SECOND = timedelta(seconds=1)
_CLOCK = r"(?P<clock>\d\d:\d\d)(?:(?P<second>:\d\d)(?:[.,](?P<fraction>\d+))?)?"
_TIME = re.compile(_CLOCK, re.ASCII)
_MOMENT = re.compile(rf"(?P<day>\d{{4}}-\d\d-\d\d)[Tt ]{_CLOCK}(?P<zone>[Zz]|[+-]\d\d(?::?\d\d)?)?", re.ASCII)
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d{1,9})?", re.ASCII)
_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_LARGEST = {"float": 3.4028235e38, "double": 1.7976931348623157e308}


class Misfit(Exception):
    """`path` leads to the value from the top of the message, and is filled in on the way up."""

    def __init__(self, problem: str, *path: str | int) -> None:
        self.problem = problem
        self.path = list(path)


def needs(wanted: str, value: Any) -> Misfit:
    if isinstance(value, dict | list):
        found = tr("an object") if isinstance(value, dict) else tr("an array")
    elif isinstance(value, str):
        found = f'"{value[:40]}"'
    else:
        found = "null" if value is None else str(value).lower()[:40]
    return Misfit(tr("must be {wanted}, and is {found}", wanted=wanted, found=found))


def scalar(schema: Mapping[str, Any]) -> Convert:
    """A logical type that is unknown, or on the wrong type, counts as the type under it, as Avro prescribes."""
    kind, logical = schema["type"], str(schema.get("logicalType"))
    family, _, unit = logical.rpartition("-")
    if logical == "decimal" and kind in ("bytes", "fixed") and "precision" in schema:
        return _decimal(schema["precision"], schema.get("scale", 0), schema.get("size"))
    if logical == "uuid" and (kind == "string" or schema.get("size") == 16):
        return _uuid if kind == "string" else lambda value: UUID(_uuid(value)).bytes
    if (kind, logical) == ("int", "date"):
        return _date
    if (kind, logical) in (("int", "time-millis"), ("long", "time-micros")):
        return partial(_time, DIGITS[unit])
    if kind == "long" and family in ("timestamp", "local-timestamp") and unit in DIGITS:
        return partial(_timestamp, DIGITS[unit], family == "timestamp")
    if kind == "enum":
        return partial(_symbol, dict.fromkeys(schema["symbols"]))
    if kind in ("bytes", "fixed"):
        return partial(_bytes, schema.get("size"))
    return _PRIMITIVES[kind]


def _exactly(kind: type, wanted: str, value: Any) -> Any:
    if type(value) is not kind:
        raise needs(wanted, value)
    return value


def _whole(limit: int, value: Any) -> int:
    if type(value) is int and -limit <= value < limit:
        return value
    if type(value) is Decimal and -limit <= value < limit and value == value.to_integral_value():
        return int(value)
    raise needs(f"a whole number of {limit.bit_length()} bits", value)


def _floating(kind: str, value: Any) -> float:
    if type(value) in (int, Decimal) and abs(number := float(Decimal(value))) <= _LARGEST[kind]:
        return number
    raise needs(tr("a number that a {kind} can hold", kind=kind), value)


_PRIMITIVES: dict[str, Convert] = {
    "null": partial(_exactly, type(None), "null"),
    "boolean": partial(_exactly, bool, tr("true or false")),
    "string": partial(_exactly, str, tr("a text")),
    "int": partial(_whole, 2**31),
    "long": partial(_whole, 2**63),
    "float": partial(_floating, "float"),
    "double": partial(_floating, "double"),
}


def _symbol(symbols: Mapping[str, None], value: Any) -> str:
    if type(value) is not str or value not in symbols:
        raise needs(tr("one of {symbols}", symbols=", ".join(symbols)[:200]), value)
    return value


def _bytes(size: int | None, value: Any) -> bytes:
    try:
        content = b64decode(value, validate=True)
    except (ValueError, TypeError):
        raise needs(tr("a text in base64"), value) from None
    if size not in (None, len(content)):
        raise needs(tr("{size} bytes in base64", size=size), value)
    return content


def _uuid(value: Any) -> str:
    if type(value) is not str or not _UUID.fullmatch(value):
        raise needs("a UUID", value)
    return value


def _decimal(precision: int, scale: int, size: int | None) -> Convert:
    exact, step = Context(prec=precision, traps=[Inexact, InvalidOperation]), Decimal(f"1e-{scale}")

    def convert(value: Any) -> bytes:
        if type(value) not in (int, Decimal) and not (type(value) is str and _NUMBER.fullmatch(value)):
            raise needs(tr("a number"), value)
        try:
            units = int(exact.scaleb(exact.quantize(Decimal(value), step), scale))
        except ArithmeticError:
            raise needs(
                tr(
                    "a number that decimal({precision},{scale}) holds without rounding",
                    precision=precision,
                    scale=scale,
                ),
                value,
            ) from None
        return units.to_bytes(size or (units + (units < 0)).bit_length() // 8 + 1, signed=True)

    return convert


def _date(value: Any) -> int:
    if type(value) is int:
        return _whole(2**31, value)
    try:
        return (date.fromisoformat(value) - _EPOCH.date()).days
    except (ValueError, TypeError):
        raise needs(tr("a date like 2031-05-06"), value) from None


def _time(digits: int, value: Any) -> int:
    if type(value) is int and 0 <= value < 86_400 * 10**digits:
        return value
    try:
        parts = _parts(_TIME, value)
        clock = time.fromisoformat(parts["clock"] + parts["second"])
    except ValueError:
        raise needs(tr("a time like 07:08:09"), value) from None
    return _units(clock.hour * 3600 + clock.minute * 60 + clock.second, parts["fraction"], digits, value)


def _timestamp(digits: int, zoned: bool, value: Any) -> int:
    if type(value) is int:
        return _whole(2**63, value)
    try:
        parts = _parts(_MOMENT, value)
        zone = parts["zone"].upper() or "Z"
        moment = datetime.fromisoformat(f"{parts['day']}T{parts['clock']}{parts['second']}{zone}")
    except ValueError:
        raise needs(f"a timestamp like 2031-05-06T07:08:09{'Z' if zoned else ''}", value) from None
    if parts["zone"] and not zoned:
        raise needs(tr("a local timestamp, with no offset"), value)
    units = _units((moment - _EPOCH) // _SECOND, parts["fraction"], digits, value)
    if not -(2**63) <= units < 2**63:
        raise needs(tr("between the years 1677 and 2262"), value)
    return units


def _parts(pattern: re.Pattern[str], value: Any) -> dict[str, str]:
    if type(value) is not str or not (match := pattern.fullmatch(value)):
        raise ValueError
    return match.groupdict("")


def _units(seconds: int, fraction: str, digits: int, value: str) -> int:
    if fraction[digits:].strip("0"):
        raise needs(tr("a time with at most {digits} decimal places", digits=digits), value)
    return int(seconds * 10**digits + int(fraction[:digits].ljust(digits, "0")))


_decode = msgspec.json.Decoder(float_hook=Decimal).decode
_REQUIRED = object()


class AvroEncoder:
    """Raises `ValueError` for a schema that is not valid. `references` define the names that it uses."""

    def __init__(self, schema: str, references: Iterable[str] = ()) -> None:
        self._records: dict[str, Convert] = {}
        with schema_errors():
            self._wrapper, top, self._named = parse(schema, references)
            self._convert = self._converter(top)
        self._only_bytes = self._resolve(top)["type"] == "bytes"

    def encode(self, document: bytes, prefix: bytes = b"") -> bytes:
        """`prefix` is that of the Schema Registry's wire format. Raises `Rejected`, naming the field."""
        buffer = BytesIO()
        try:
            datum = self._convert(_decode(document))
            if prefix and self._only_bytes:  # which that format writes with no length
                return prefix + bytes(datum)
            schemaless_writer(buffer, self._wrapper, {"value": datum})
        except Misfit as misfit:
            path = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:100]}" for step in misfit.path)
            place = f"field {path.removeprefix('.')}" if path else tr("the value")
            raise Rejected(
                tr("the message does not fit the Avro schema: {place} {problem}", place=place, problem=misfit.problem)
            ) from None
        except (msgspec.DecodeError, UnicodeError, ArithmeticError) as error:
            raise Rejected(tr("the value is not JSON: {error}", error=error)) from None
        except RecursionError:
            raise Rejected(tr("the value is nested too deeply")) from None
        return prefix + buffer.getvalue()

    def _resolve(self, schema: Any) -> Any:
        """As a mapping with a `type`."""
        if isinstance(schema, list):
            return {"type": "union", "branches": schema}
        return self._named.get(schema, {"type": schema}) if isinstance(schema, str) else schema

    def _converter(self, schema: Any) -> Convert:
        schema = self._resolve(schema)
        match schema["type"]:
            case "union":
                return self._union([self._resolve(branch) for branch in schema["branches"]])
            case "record" | "error":
                return self._records.get(schema["name"]) or self._record(schema)
            case "array":
                return _array(self._converter(schema["items"]))
            case "map":
                return _map(self._converter(schema["values"]))
        return scalar(schema)

    def _union(self, schemas: list[Any]) -> Convert:
        """Takes the first branch that fits, and one that may round only if no other does."""
        nullable = any(schema["type"] == "null" for schema in schemas)
        others = [schema for schema in schemas if schema["type"] != "null"]
        others.sort(key=lambda schema: {"double": 1, "float": 2}.get(schema["type"], 0))
        branches = [(_branch_name(schema), self._converter(schema)) for schema in others]

        def convert(value: Any) -> tuple[str, Any]:
            if value is None and nullable:
                return "null", None
            misfits = []
            for name, branch in branches:
                try:
                    return name, branch(value)
                except Misfit as misfit:
                    misfits.append(misfit)
            raise max(misfits, key=lambda misfit: len(misfit.path), default=needs("null", value))

        return convert

    def _record(self, schema: Any) -> Convert:
        fields: list[tuple[str, Convert, Any]] = []
        names = {field["name"] for field in schema["fields"]}

        def convert(value: Any) -> dict[str, Any]:
            if type(value) is not dict:
                raise needs(tr("an object"), value)
            if not names.issuperset(value):
                raise Misfit(tr("is not in the schema"), next(name for name in value if name not in names))
            record = {}
            try:
                for name, field, default in fields:
                    if name in value:
                        record[name] = field(value[name])
                    elif default is _REQUIRED:
                        raise Misfit(tr("is missing, and has no default"))
                    else:
                        record[name] = default
            except Misfit as misfit:
                misfit.path.insert(0, name)
                raise
            return record

        self._records[schema["name"]] = convert  # before its fields, which may refer to it
        fields += [(field["name"], self._converter(field["type"]), self._absent(field)) for field in schema["fields"]]
        return convert

    def _absent(self, field: Any) -> Any:
        """What a field holds when the message lacks it."""
        if "default" in field:
            return self._default(field["type"], field["default"])
        return ("null", None) if isinstance(field["type"], list) and "null" in field["type"] else _REQUIRED

    def _default(self, schema: Any, value: Any) -> Any:
        """A schema writes bytes as Latin-1 text, and a union's default as a value of its first branch."""
        schema = self._resolve(schema)
        match schema["type"]:
            case "union":
                first = self._resolve("null" if value is None else next(b for b in schema["branches"] if b != "null"))
                return _branch_name(first), self._default(first, value)
            case "record" | "error":
                return {
                    field["name"]: self._default(field["type"], value.get(field["name"], field.get("default")))
                    for field in schema["fields"]
                }
            case "array":
                return [self._default(schema["items"], item) for item in value]
            case "map":
                return {key: self._default(schema["values"], item) for key, item in value.items()}
            case "bytes" | "fixed":
                return value.encode("latin-1")
        return value


def _branch_name(schema: Any) -> str:
    return str(schema["name" if schema["type"] in ("record", "error", "enum", "fixed") else "type"])


def _array(item: Convert) -> Convert:
    def convert(value: Any) -> list[Any]:
        if type(value) is not list:
            raise needs(tr("an array"), value)
        return [_within(index, item, each) for index, each in enumerate(value)]

    return convert


def _map(item: Convert) -> Convert:
    def convert(value: Any) -> dict[str, Any]:
        if type(value) is not dict:
            raise needs(tr("an object"), value)
        return {key: _within(key, item, each) for key, each in value.items()}

    return convert


def _within(step: str | int, convert: Convert, value: Any) -> Any:
    try:
        return convert(value)
    except Misfit as misfit:
        misfit.path.insert(0, step)
        raise
