"""Encoding plain JSON, with no union wrappers, as Avro binary."""

from collections.abc import Iterable
from decimal import Decimal
from io import BytesIO
from typing import Any

import msgspec
from fastavro import schemaless_writer

from duto_i18n import tr
from duto_nodes.formats.avro_scalars import Convert, Misfit, needs, scalar
from duto_nodes.formats.avro_schemas import parse, schema_errors
from duto_runtime.sdk.errors import Rejected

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
