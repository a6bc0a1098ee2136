"""Checking a JSON text and taking one field from it, without building the rest."""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Raw

from duto_i18n import tr
from duto_nodes.formats.json_text import scan

KeyReader = Callable[[bytes], bytes | None]
"""Raises `NoKey`, or what `msgspec` raises for a text that is not JSON."""

_ABSENT = Raw()
_NOT_KEYS = {b"n": "null", b"{": tr("an object"), b"[": tr("an array")}
_unquote = msgspec.json.Decoder(str).decode


class NoKey(Exception):
    """Its text goes on from the name of a line or body, as in "Line 3 has no field …"."""


def check_json(text: bytes) -> None:
    """The `KeyReader` for messages whose key is not in their value."""
    scan(text)


def field_reader(path: str) -> KeyReader:
    """Reads a text without its quotes, and a number or boolean as it is written."""
    find = _finder(path)

    def read(text: bytes) -> bytes:
        found = bytes(find(text))
        first = found[:1]
        if first == b'"':
            return _unquote(found).encode() if b"\\" in found else found[1:-1]
        if not found:
            raise NoKey(tr('has no field "{path}", which gives the key. Send a JSON object with that field', path=path))
        if first in _NOT_KEYS:
            raise NoKey(
                f'has {_NOT_KEYS[first]} in the field "{path}", which gives the key. Put text or a number there'
            )
        return found

    return read


def _finder(path: str) -> Callable[[bytes | Raw], Raw]:
    """At each level, a field named with all the rest of the path wins over going deeper."""
    step, dot, rest = path.partition(".")
    names = {"whole": path, "step": step} if dot else {"whole": path}
    shape = msgspec.defstruct("Shape", [(name, Raw, _ABSENT) for name in names], rename=names)
    decode: Callable[[bytes | Raw], Any] = msgspec.json.Decoder(shape).decode
    deeper = _finder(rest) if dot else None

    def find(text: bytes | Raw) -> Raw:
        try:
            found = decode(text)
        except msgspec.ValidationError:
            scan(text)  # It is no object, and may be no JSON either.
            return _ABSENT
        whole: Raw = found.whole
        return deeper(found.step) if deeper and not whole and found.step else whole

    return find
