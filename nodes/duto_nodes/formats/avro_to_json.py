"""Decodes Avro binary as plain JSON, with no union wrappers."""

import json
from collections.abc import Callable, Iterable
from functools import partial
from io import BytesIO
from typing import Any
from uuid import UUID

import msgspec
from fastavro import _read_py, schemaless_reader
from fastavro.read import LOGICAL_READERS

from duto_i18n import tr, trn
from duto_nodes.formats import logical
from duto_nodes.formats.avro_schemas import parse, schema_errors
from duto_runtime.sdk.errors import Rejected

_READER = "duto-reader"
_RECORDS = ("record", "error")
_FLOATS = {"float": logical.float_to_json, "double": logical.double_to_json}


def _read_with_attached(value: Any, schema: Any, _reader_schema: Any) -> Any:
    return schema[_READER](value)


# fastavro's own readers round decimals and use the local time zone. So a type carries its own reader instead.
for _kind in ("int", "long", "bytes", "fixed", *_FLOATS):
    LOGICAL_READERS[f"{_kind}-{_READER}"] = _read_with_attached


class AvroDecoder:
    """Decodes the values of one schema. Raises `ValueError` if the schema is invalid.

    With `logical_types` off, a value of a logical type stays as Avro stores it.
    """

    def __init__(self, schema: str, references: Iterable[str] = (), *, logical_types: bool = True) -> None:
        self._logical_types = logical_types
        self._read: Any = schemaless_reader
        with schema_errors():
            self._wrapper, _, self.named = parse(_with_valid_decimals(schema), map(_with_valid_decimals, references))
            for definition in (self._wrapper, *self.named.values()):
                self._attach_readers(definition, ())
        self.schema = self._wrapper["fields"][0]["type"]

    def decode(self, content: bytes, *, framed: bool = False) -> bytes:
        """Returns JSON, or raises `Rejected`. `framed` is for a value in the Schema Registry's wire format."""
        try:
            return msgspec.json.encode(self._read_datum(content, framed))
        except RecursionError:
            raise Rejected(tr("it is nested too deeply")) from None
        except (EOFError, IndexError):
            raise Rejected(
                tr("it does not fit its Avro schema: it ends early, or has an invalid union or enum index")
            ) from None
        except Exception as error:  # Wrong bytes can make fastavro raise anything.
            raise Rejected(tr("it does not fit its Avro schema: {error}", error=error)) from None

    def _read_datum(self, content: bytes, framed: bool) -> Any:
        top = self.schema if isinstance(self.schema, dict) else {"type": self.schema}
        if framed and top["type"] == "bytes":  # The wire format writes this type with no length.
            return top.get(_READER, bytes)(content)
        buffer = BytesIO(content)
        datum = self._read(buffer, self._wrapper)["value"]
        if extra := len(content) - buffer.tell():
            raise ValueError(trn("{count} byte is left over", "{count} bytes are left over", extra))
        return datum

    def _attach_readers(self, schema: Any, enclosing: tuple[str, ...]) -> Any:
        """Gives a reader to each type that JSON writes differently from how Avro stores it. Changes `schema` in place.

        `enclosing` has the names of the records around it.
        """
        if isinstance(schema, list):
            return [self._attach_readers(branch, enclosing) for branch in schema]
        if isinstance(schema, str):
            if schema in enclosing:  # Deep nesting of a recursive type would crash the compiled reader.
                self._read = _read_py.schemaless_reader
            return self._attach_readers({"type": schema}, enclosing) if schema in _FLOATS else schema
        if schema["type"] in _RECORDS:
            for field in schema["fields"]:
                field["type"] = self._attach_readers(field["type"], (*enclosing, schema["name"]))
        for part in {"array": ["items"], "map": ["values"]}.get(schema["type"], ()):
            schema[part] = self._attach_readers(schema[part], enclosing)
        if schema["type"] == "array" and self._takes_no_bytes(schema["items"], ()):
            raise ValueError(tr("it has an array of items that take no bytes, so a message could hold any number"))
        if _READER not in schema:
            reader = _FLOATS.get(schema["type"]) or (_logical_reader(schema) if self._logical_types else None)
            if "logicalType" in schema:
                schema[logical.ORIGINAL_TYPE_KEY] = schema.pop("logicalType")
            schema.update({"logicalType": _READER, _READER: reader} if reader else {})
        return schema

    def _takes_no_bytes(self, schema: Any, enclosing: tuple[str, ...]) -> bool:
        schema = self.named.get(schema, {"type": schema}) if isinstance(schema, str) else schema
        if isinstance(schema, list) or schema.get("name") in enclosing:
            return False
        if schema["type"] in _RECORDS:
            return all(self._takes_no_bytes(field["type"], (*enclosing, schema["name"])) for field in schema["fields"])
        return bool(schema["type"] == "null" or (schema["type"] == "fixed" and schema["size"] == 0))


def _with_valid_decimals(schema: str) -> str:
    """Raises each decimal's precision to its scale, as Avro requires. Debezium copies PostgreSQL's, which need not."""

    def repaired(part: dict[str, Any]) -> dict[str, Any]:
        bounds = part.get("precision"), part.get("scale")
        is_decimal = part.get("logicalType") == "decimal" and all(type(bound) is int for bound in bounds)
        return part | {"precision": max(part["precision"], part["scale"])} if is_decimal else part

    return json.dumps(json.loads(schema, object_hook=repaired))


def _logical_reader(schema: dict[str, Any]) -> Callable[[Any], Any] | None:
    """Returns a logical type's reader. One that is unknown or on the wrong type has none, as Avro prescribes."""
    match schema["type"], *str(schema.get("logicalType")).split("-"):
        case "bytes" | "fixed", "decimal" if "precision" in schema:
            return partial(logical.decimal_to_json, scale=schema.get("scale", 0))
        case "fixed", "uuid" if schema["size"] == 16:
            return lambda value: UUID(bytes=value)
        case "int", "date":
            return logical.format_date
        case ("int", "time", "millis" as unit) | ("long", "time", "micros" as unit):
            return partial(logical.format_time, digits=logical.UNIT_DIGITS[unit])
        case "long", "timestamp", unit if unit in logical.UNIT_DIGITS:
            return partial(logical.format_timestamp, digits=logical.UNIT_DIGITS[unit], zone="Z")
        case "long", "local", "timestamp", unit if unit in logical.UNIT_DIGITS:
            return partial(logical.format_timestamp, digits=logical.UNIT_DIGITS[unit])
    return None
