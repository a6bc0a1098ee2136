"""Which row of an upsert a message is about, and which fields it sets."""

from codecs import BOM_UTF8
from collections.abc import Collection, Hashable
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec

from duto_runtime.sdk.errors import Rejected
from duto_runtime.sdk.message import Message
from duto_runtime.sdk.settings import Traits
from duto_runtime.sdk.template import field_text

_CHANGE_HEADERS = {"duto-op", "duto-types"}
_decode = msgspec.json.Decoder(float_hook=Decimal).decode
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Update(NamedTuple):
    """What a message does to a row."""

    row: Hashable
    """Equal for two messages whose keys a column of numbers or of times would make equal."""
    spelling: Hashable
    """Also equal if a column of any type would."""
    fields: frozenset[str] | None
    """Those that it sets, in lower case and without the key. None if it replaces or deletes the whole row."""


def is_upserted(message: Message, traits: Traits) -> bool:
    return traits.upsert or (traits.mirrors and any(name in _CHANGE_HEADERS for name, _ in message.headers or ()))


def update_of(message: Message, traits: Traits) -> Update | None:
    """None if the message names no row."""
    if not is_upserted(message, traits):
        return None
    value = _object(message.value) if traits.row_key or traits.partial_updates else None
    key: Collection[str] = traits.row_key
    if key:
        texts = _key_fields(message, value, traits.row_key)
    elif traits.partial_updates and (found := _object(message.key)):
        key = sorted(found)
        texts = (*(name.lower() for name in key), *(_plain(found[name]) for name in key))
    else:
        texts = None if message.key is None else (message.key.decode(errors="backslashreplace"),)
    if texts is None or (traits.partial_updates and value is None and message.value is not None):
        return None
    # Destinations fold the letter case of names.
    table = tuple(_scope_text(message, field).casefold() for field in traits.row_scope)
    if not traits.partial_updates:
        return Update((table, texts), texts, None)
    fields = None if value is None else frozenset(map(str.lower, value)).difference(map(str.lower, key))
    return Update((table, tuple(map(_loose, texts))), texts, fields)


def without_fields(value: bytes, fields: Collection[str]) -> bytes:
    """The JSON object less these fields, which are in lower case. The others keep their exact text."""
    found = _decode_fields(value.removeprefix(BOM_UTF8))
    return msgspec.json.encode({name: text for name, text in found.items() if name.lower() not in fields})


def _key_fields(message: Message, value: dict[str, Any] | None, fields: tuple[str, ...]) -> tuple[str, ...] | None:
    """A delete has them in its key: an object, or the bare text of one field."""
    deletes = message.value is None
    found = _object(message.key) if deletes else value
    if found is None:
        bare = message.key if deletes and len(fields) == 1 else None
        return None if bare is None else (_plain(bare.decode(errors="replace")),)
    values = [_field(found, name) for name in fields]
    return None if any(each is None for each in values) else tuple(map(_plain, values))


def _field(found: dict[str, Any], name: str) -> Any:
    if name in found:
        return found[name]
    inner: Any = found
    for step in name.split("."):
        inner = inner.get(step) if isinstance(inner, dict) else None
    if inner is None:
        return next((value for other, value in found.items() if other.lower() == name.lower()), None)
    return inner


def _object(text: bytes | None) -> dict[str, Any] | None:
    if text and b"{" in text:
        try:
            found = _decode(text.removeprefix(BOM_UTF8))
        except (ValueError, ArithmeticError, RecursionError):
            return None
        return found if isinstance(found, dict) else None
    return None


def _plain(value: Any) -> str:
    """As a column takes them, 7, 7.0 and "7" are one value, and so is a UUID in either letter case."""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if isinstance(value, Decimal) and "." in text and "E" not in text:
        return text.rstrip("0").removesuffix(".")
    return text.lower() if len(text) == 36 and text.count("-") == 4 else text


def _loose(text: str) -> Hashable:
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
