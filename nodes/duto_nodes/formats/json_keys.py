"""Reads a message's key from a field of its JSON, without building the rest of it."""

import re
from collections.abc import Callable
from typing import Annotated, Any

import msgspec
from msgspec import Raw
from pydantic import AfterValidator

from duto_i18n import tr
from duto_nodes.formats.json_text import scan_json

KeyReader = Callable[[bytes], bytes | None]
"""Reads the key of one JSON text. Raises `MissingKey`, or what `msgspec` raises for a text that is not JSON."""

_ABSENT = Raw()
_NOT_KEYS = {b"n": "null", b"{": tr("an object"), b"[": tr("an array")}
_unquote = msgspec.json.Decoder(str).decode


class MissingKey(Exception):
    """The key's field is absent, or holds a `value` that cannot be a key."""

    def __init__(self, field: str, value: str | None = None) -> None:
        self.field = field
        self.value = value


def _check_field_name(name: str) -> str:
    if not re.fullmatch(r'[^"\\\x00-\x1f]+', name):
        raise ValueError(tr("name a field, with no quote or backslash, like pedido_id"))
    return name


FieldName = Annotated[str, AfterValidator(_check_field_name)]
"""The type of a setting that holds a field's dotted path."""


def field_reader(path: str) -> KeyReader:
    """Returns a reader of the key at this path. A text loses its quotes, and a number or boolean stays as written."""
    find = field_finder(path)

    return lambda text: key_of(bytes(find(text)), path)


def key_of(value: bytes, field: str) -> bytes:
    """Returns the key that a field's JSON gives, or raises `MissingKey`. An empty value is an absent field."""
    first = value[:1]
    if first == b'"':
        return _unquote(value).encode() if b"\\" in value else value[1:-1]
    if not value or first in _NOT_KEYS:
        raise MissingKey(field, _NOT_KEYS.get(first))
    return value


def field_finder(path: str) -> Callable[[bytes | Raw], Raw]:
    """Returns a function that finds the field. A name that has the dots in it wins over nested objects."""
    step, dot, rest = path.partition(".")
    names = {"whole": path, "step": step} if dot else {"whole": path}
    shape = msgspec.defstruct("Shape", [(name, Raw, _ABSENT) for name in names], rename=names)
    decode: Callable[[bytes | Raw], Any] = msgspec.json.Decoder(shape).decode
    deeper = field_finder(rest) if dot else None

    def find(text: bytes | Raw) -> Raw:
        try:
            found = decode(text)
        except msgspec.ValidationError:
            scan_json(text)  # It is no object, and may be no JSON either.
            return _ABSENT
        whole: Raw = found.whole
        return deeper(found.step) if deeper and not whole and found.step else whole

    return find
