"""Works out which row of an upsert a message updates, and which fields it sets."""

from codecs import BOM_UTF8
from collections.abc import Collection, Hashable
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec

from duto_runtime.sdk.errors import Rejected
from duto_runtime.sdk.message import Message
from duto_runtime.sdk.row_versions import RowVersion, parse_version
from duto_runtime.sdk.settings import Traits
from duto_runtime.sdk.template import field_text

_CHANGE_HEADERS = {"duto-op", "duto-types"}
_decode = msgspec.json.Decoder(float_hook=Decimal).decode
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Update(NamedTuple):
    """What a message does to a row."""

    row: Hashable
    """Is equal for two messages whose keys would be equal in a column of numbers or of times."""
    spelling: Hashable
    """Is also equal if their keys would be equal in a column of any type."""
    fields: frozenset[str] | None
    """The fields that it sets, in lower case and without the key. None if it replaces or deletes the whole row."""
    version: RowVersion | None = None
    """Its value of the upsert's `version`. That field is not among `fields`, since no message can do without it."""


def is_upserted(message: Message, traits: Traits) -> bool:
    return traits.upsert or (traits.mirrors and _is_change_event(message))


def _is_change_event(message: Message) -> bool:
    return any(name in _CHANGE_HEADERS for name, _ in message.headers or ())


def update_of(message: Message, traits: Traits) -> Update | None:
    """Returns what the message does to its row, or None if it names no row."""
    if not is_upserted(message, traits):
        return None
    value = _json_object(message.value) if traits.row_key or traits.partial_updates else None
    key: Collection[str] = traits.row_key
    if key:
        texts = _key_fields(message, value, traits.row_key)
    elif traits.partial_updates and (document := _json_object(message.key)):
        key = sorted(document)
        texts = (*(name.lower() for name in key), *(_normalized(document[name]) for name in key))
    else:
        texts = None if message.key is None else (message.key.decode(errors="backslashreplace"),)
    is_not_an_object = traits.partial_updates and value is None and message.value is not None
    if texts is None or is_not_an_object:
        return None
    # Destinations fold the letter case of names.
    table = tuple(_scope_text(message, field).casefold() for field in traits.row_scope)
    if not traits.partial_updates:
        return Update((table, texts), texts, None)
    row = table, tuple(map(_as_typed_value, texts))
    if value is None:
        return Update(row, texts, None)
    fields = frozenset(map(str.lower, value)).difference(map(str.lower, key))
    if traits.child_arrays and not _is_change_event(message):  # A null array keeps the row's items.
        fields -= {name.lower() for name in value if value[name] is None and name.lower() in traits.child_arrays}
    if not traits.row_version:
        return Update(row, texts, fields)
    name = traits.row_version.lower()
    version = parse_version(str(_field(value, traits.row_version)))
    return Update(row, texts, fields - {name if name in fields else name.partition(".")[0]}, version)


def without_fields(value: bytes, fields: Collection[str]) -> bytes:
    """Returns the JSON object without these fields, given in lower case. The other fields keep their exact text."""
    document = _decode_fields(value.removeprefix(BOM_UTF8))
    return msgspec.json.encode({name: text for name, text in document.items() if name.lower() not in fields})


def _key_fields(message: Message, value: dict[str, Any] | None, fields: tuple[str, ...]) -> tuple[str, ...] | None:
    """Returns the values of the key's fields.

    A delete has them in its key, as an object or as one field's bare text.
    """
    deletes = message.value is None
    document = _json_object(message.key) if deletes else value
    if document is None:
        bare = message.key if deletes and len(fields) == 1 else None
        return None if bare is None else (_normalized(bare.decode(errors="replace")),)
    values = [_field(document, name) for name in fields]
    return None if any(each is None for each in values) else tuple(map(_normalized, values))


def _field(document: dict[str, Any], name: str) -> Any:
    """Finds a field by its exact name, or else as a dotted path, or else ignoring letter case."""
    if name in document:
        return document[name]
    root, *path = name.split(".")
    inner: Any = _field(document, root) if path else None
    for step in path:
        inner = inner.get(step) if isinstance(inner, dict) else None
    if inner is None:
        return next((value for other, value in document.items() if other.lower() == name.lower()), None)
    return inner


def _json_object(text: bytes | None) -> dict[str, Any] | None:
    if text and b"{" in text:
        try:
            document = _decode(text.removeprefix(BOM_UTF8))
        except (ValueError, ArithmeticError, RecursionError):
            return None
        return document if isinstance(document, dict) else None
    return None


def _normalized(value: Any) -> str:
    """Returns the text that a column would store: 7, 7.0 and "7" are one value, and so is a UUID in either case."""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if isinstance(value, Decimal) and "." in text and "E" not in text:
        return text.rstrip("0").removesuffix(".")
    return text.lower() if len(text) == 36 and text.count("-") == 4 else text


def _as_typed_value(text: str) -> Hashable:
    """Returns the number or the time that a text stands for, or else the text."""
    if not text[-1:].isdigit() and not text.lstrip()[:1].isdigit():
        return text
    try:
        if (number := Decimal(text)).is_finite():
            return number
    except ArithmeticError:
        with suppress(ValueError, OverflowError):
            time = datetime.fromisoformat(text)
            return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    return text


def _scope_text(message: Message, field: str) -> str:
    try:
        return field_text(message, field)
    except Rejected:
        return ""
