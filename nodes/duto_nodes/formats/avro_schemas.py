"""Parses Avro schemas."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import msgspec
from fastavro import parse_schema
from fastavro.schema import SchemaParseException, UnknownType

from duto_i18n import tr


class ParsedSchema(NamedTuple):
    wrapper: Any
    """A record whose one field, `value`, has the schema. It encodes as that field does, and is parsed only once."""
    top: Any
    """The schema itself."""
    named: dict[str, Any]
    """The records, enums and fixed types that it defines or refers to, by name."""


def parse(schema: str, references: Iterable[str] = ()) -> ParsedSchema:
    """Parses a schema, whose `references` define the names that it uses. Call it inside `schema_errors`."""
    named: dict[str, Any] = {}
    for reference in references:
        parse_schema(msgspec.json.decode(reference), named)
    fields = [{"name": "value", "type": msgspec.json.decode(schema)}]
    wrapper: Any = parse_schema({"type": "record", "name": "_duto", "fields": fields}, named)
    return ParsedSchema(wrapper, wrapper["fields"][0]["type"], named)


@contextmanager
def schema_errors() -> Iterator[None]:
    """Turns whatever an invalid schema causes into a `ValueError`."""
    try:
        yield
    except UnknownType as error:
        raise ValueError(tr("it uses the unknown type {type}", type=error.name)) from None
    except KeyError as error:
        raise ValueError(tr("a part of it has no {attribute}", attribute=error)) from None
    except (SchemaParseException, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(str(error)) from None
