"""Defines the message that a function receives and returns, and converts its parts to bytes."""

from decimal import Decimal
from math import isfinite
from typing import Any

import msgspec

HeaderList = list[tuple[str, bytes | None]]
NO_HEADERS = msgspec.Raw(b"\xc0")

_parse = msgspec.json.Decoder(float_hook=Decimal).decode
_encode = msgspec.json.Encoder(decimal_format="number").encode
_decode_headers = msgspec.msgpack.Decoder(HeaderList | None).decode


class Message:
    """A message that `process` receives or returns.

    Attributes:
        key: `bytes`, or `None` for null. It may be set to a `str` or an `int`.
        value: `bytes`, or `None` for null. If set to a `str` it is sent as UTF-8, and if set to anything else, as JSON.
        topic: The topic that the message came from.
        route: Where the message goes: empty for the main topic, or one of the node's `routes`.
    """

    __slots__ = ("_headers", "_received", "key", "route", "topic", "value")

    def __init__(
        self,
        value: Any = None,
        key: Any = None,
        topic: str = "",
        _received: msgspec.Raw = NO_HEADERS,
        route: str = "",
        headers: dict[str, Any] | None = None,
    ) -> None:
        self.value = value
        self.key = key
        self.topic = topic
        self.route = route
        self._received = _received
        self._headers = headers

    @property
    def headers(self) -> dict[str, Any]:
        """The last value of each header, as `str`, or `None` for null. They are decoded at first use."""
        if self._headers is None:
            self._headers = _as_dict(_decode_headers(self._received) or [])
        return self._headers

    @headers.setter
    def headers(self, headers: dict[str, Any] | None) -> None:
        self._headers = dict(headers or {})

    def json(self) -> Any:
        """Parses the value as JSON, or returns `None` for null. A number with a fraction or exponent is a `Decimal`."""
        value = self.value
        if type(value) is not bytes and (value := value_bytes(value)) is None:
            return None
        return _parse(value)

    def replace(self, **changes: Any) -> "Message":
        """Returns a copy with another `key`, `value`, `headers` or `route`."""
        headers = None if self._headers is None else dict(self._headers)
        copy = Message(self.value, self.key, self.topic, self._received, self.route, headers)
        for name, value in changes.items():
            setattr(copy, name, value)
        return copy

    def __repr__(self) -> str:
        return f"Message(key={self.key!r}, value={self.value!r}, headers={self.headers!r}, route={self.route!r})"


def write_json(value: Any) -> bytes:
    """Encodes a value as JSON. It raises for NaN and infinity, which the encoder would silently write as null."""
    written = _encode(value)
    if b"null" in written:
        parts = [msgspec.to_builtins(value, builtin_types=(Decimal,))]
        for part in parts:
            if (kind := type(part)) is float and not isfinite(part):
                raise ValueError(f"JSON has no number for {part}. Give None, or a text")
            if kind is dict or kind is list or kind is tuple:
                parts += part.values() if kind is dict else part
    return written


def value_bytes(value: Any) -> bytes | None:
    if value is None or isinstance(value, bytes | bytearray | memoryview):
        return None if value is None else bytes(value)
    return value.encode() if isinstance(value, str) else write_json(value)


def key_or_header_bytes(content: Any, label: str) -> bytes | None:
    """Converts a key or a header's value to bytes. `label` names it in the error."""
    if content is None or isinstance(content, bytes | bytearray):
        return None if content is None else bytes(content)
    if isinstance(content, str):
        return content.encode(errors="surrogateescape")
    if type(content) is int:
        return b"%d" % content
    raise TypeError(f"{label} must be bytes, str, int or None, not {type(content).__name__}")


def headers_to_send(message: Message, source: msgspec.Raw) -> HeaderList | None:
    """Returns the message's headers, or None if they are exactly those that the `source` message came with.

    Headers that the function did not change keep their order, repeats and nulls.
    """
    received: HeaderList = _decode_headers(message._received) or []
    before, after = _as_dict(received), message.headers
    if message._received is source and after == before:
        return None
    changed = {name: value for name, value in after.items() if name not in before or value != before[name]}
    remaining = dict(changed)
    merged = []
    for name, value in received:
        if name in remaining:
            merged.append(_header(name, remaining.pop(name)))
        elif name in after and name not in changed:
            merged.append((name, value))
    return merged + [_header(name, value) for name, value in remaining.items()]


def _header(name: Any, value: Any) -> tuple[str, bytes | None]:
    if not isinstance(name, str) or "\0" in name:
        raise ValueError(f"the header name {name!r:.80} must be a str with no NUL character")
    return str(name), key_or_header_bytes(value, f"the header {name!r:.80}")


def _as_dict(headers: HeaderList) -> dict[str, Any]:
    return {name: None if value is None else value.decode(errors="surrogateescape") for name, value in headers}
