"""Parsing an Avro schema."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import msgspec
from fastavro import parse_schema
from fastavro.schema import SchemaParseException, UnknownType

from duto_i18n import tr


class Parsed(NamedTuple):
    wrapper: Any
    """A record whose one field, `value`, has the schema. It is encoded as that field is, and is parsed just once."""
    top: Any
    named: dict[str, Any]


def parse(schema: str, references: Iterable[str] = ()) -> Parsed:
    """`references` define the names that it uses. Call it under `schema_errors`."""
    named: dict[str, Any] = {}
    for reference in references:
        parse_schema(msgspec.json.decode(reference), named)
    fields = [{"name": "value", "type": msgspec.json.decode(schema)}]
    wrapper: Any = parse_schema({"type": "record", "name": "_duto", "fields": fields}, named)
    return Parsed(wrapper, wrapper["fields"][0]["type"], named)


@contextmanager
def schema_errors() -> Iterator[None]:
    """Whatever a schema that is not valid causes becomes a `ValueError`."""
    try:
        yield
    except UnknownType as error:
        raise ValueError(tr("it uses the unknown type {error}", error=error.name)) from None
    except KeyError as error:
        raise ValueError(tr("a part of it has no {error}", error=error)) from None
    except (SchemaParseException, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(str(error)) from None
