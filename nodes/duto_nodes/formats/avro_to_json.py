"""Decoding Avro binary as plain JSON, with no union wrappers."""

from collections.abc import Callable, Iterable
from functools import partial
from io import BytesIO
from typing import Any
from uuid import UUID

import msgspec
from fastavro import _read_py, schemaless_reader
from fastavro.read import LOGICAL_READERS

from duto_i18n import tr
from duto_nodes.formats import logical
from duto_nodes.formats.avro_schemas import parse, schema_errors
from duto_runtime.sdk.errors import Rejected

_READER = "duto-reader"
_RECORDS = ("record", "error")
_FLOATS = {"float": logical.single_number, "double": logical.double_number}


def _read_marked(value: Any, schema: Any, _reader_schema: Any) -> Any:
    return schema[_READER](value)


# fastavro's own readers round decimals and use the local time zone. A type that `_mark` has marked brings its own.
for _kind in ("int", "long", "bytes", "fixed", *_FLOATS):
    LOGICAL_READERS[f"{_kind}-{_READER}"] = _read_marked


class AvroDecoder:
    """Raises `ValueError` for a schema that is not valid. With `logical_types` off, they stay as they are stored."""

    def __init__(self, schema: str, references: Iterable[str] = (), *, logical_types: bool = True) -> None:
        self._logical_types = logical_types
        self._read: Any = schemaless_reader
        with schema_errors():
            self._wrapper, _, self.named = parse(schema, references)
            for each in (self._wrapper, *self.named.values()):
                self._mark(each, ())
        self.schema = self._wrapper["fields"][0]["type"]

    def decode(self, content: bytes, *, framed: bool = False) -> bytes:
        """`framed` says that it came in the Schema Registry's wire format. Raises `Rejected`."""
        try:
            return msgspec.json.encode(self._datum(content, framed))
        except RecursionError:
            raise Rejected(tr("it is nested too deeply")) from None
        except (EOFError, IndexError):
            raise Rejected(
                tr("it does not fit its Avro schema: it ends early, or picks a choice that is none")
            ) from None
        except Exception as error:  # fastavro lets through whatever wrong bytes lead to
            raise Rejected(tr("it does not fit its Avro schema: {error}", error=error)) from None

    def _datum(self, content: bytes, framed: bool) -> Any:
        top = self.schema if isinstance(self.schema, dict) else {"type": self.schema}
        if framed and top["type"] == "bytes":  # which that format writes with no length
            return top.get(_READER, bytes)(content)
        buffer = BytesIO(content)
        datum = self._read(buffer, self._wrapper)["value"]
        if left := len(content) - buffer.tell():
            raise ValueError(tr("{left} bytes are left over", left=left))
        return datum

    def _mark(self, schema: Any, within: tuple[str, ...]) -> Any:
        """Give each type that JSON writes otherwise than Avro stores it a reader, in place."""
        if isinstance(schema, list):
            return [self._mark(branch, within) for branch in schema]
        if isinstance(schema, str):
            if schema in within:  # The compiled reader would overflow the stack on a long chain.
                self._read = _read_py.schemaless_reader
            return self._mark({"type": schema}, within) if schema in _FLOATS else schema
        if schema["type"] in _RECORDS:
            for field in schema["fields"]:
                field["type"] = self._mark(field["type"], (*within, schema["name"]))
        for part in {"array": ["items"], "map": ["values"]}.get(schema["type"], ()):
            schema[part] = self._mark(schema[part], within)
        if schema["type"] == "array" and self._is_empty(schema["items"], ()):
            raise ValueError(tr("it has an array of items that take no bytes, so a message could hold any number"))
        if _READER not in schema:
            reader = _FLOATS.get(schema["type"]) or (_logical(schema) if self._logical_types else None)
            if "logicalType" in schema:
                schema[logical.UNREAD] = schema.pop("logicalType")
            schema.update({"logicalType": _READER, _READER: reader} if reader else {})
        return schema

    def _is_empty(self, schema: Any, within: tuple[str, ...]) -> bool:
        schema = self.named.get(schema, {"type": schema}) if isinstance(schema, str) else schema
        if isinstance(schema, list) or schema.get("name") in within:
            return False
        if schema["type"] in _RECORDS:
            return all(self._is_empty(field["type"], (*within, schema["name"])) for field in schema["fields"])
        return bool(schema["type"] == "null" or (schema["type"] == "fixed" and schema["size"] == 0))


def _logical(schema: dict[str, Any]) -> Callable[[Any], Any] | None:
    """A logical type that is unknown, or on the wrong type, counts as the type under it, as Avro prescribes."""
    match schema["type"], *str(schema.get("logicalType")).split("-"):
        case "bytes" | "fixed", "decimal" if "precision" in schema:
            return partial(logical.decimal_number, scale=schema.get("scale", 0))
        case "fixed", "uuid" if schema["size"] == 16:
            return lambda value: UUID(bytes=value)
        case "int", "date":
            return logical.date_text
        case ("int", "time", "millis" as unit) | ("long", "time", "micros" as unit):
            return partial(logical.time_text, digits=logical.DIGITS[unit])
        case "long", "timestamp", unit if unit in logical.DIGITS:
            return partial(logical.timestamp_text, digits=logical.DIGITS[unit], zone="Z")
        case "long", "local", "timestamp", unit if unit in logical.DIGITS:
            return partial(logical.timestamp_text, digits=logical.DIGITS[unit])
    return None
