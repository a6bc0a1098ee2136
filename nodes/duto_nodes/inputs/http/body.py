"""Turning a request's body into messages."""

import zlib
from codecs import BOM_UTF8
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Raw

from duto_i18n import tr
from duto_nodes.formats.json_text import scan
from duto_nodes.inputs.http.errors import HttpError
from duto_runtime.sdk.errors import Rejected
from duto_runtime.sdk.message import MAX_MESSAGE_BYTES, Headers, Message, record_size

MIB = 1024 * 1024
MAX_REQUEST_BYTES = 16 * MIB
MAX_LINES = 100_000
MAX_COPIED_BYTES = 32 * MIB
"""The most that a request's headers may come to, once every line has its copy."""

_GZIP_STEP = 4096
"""Deflate grows at most about a thousandfold, so one step passes a limit by no more than 4 MiB."""
KeyReader = Callable[[bytes], bytes | None]
"""Raises `NoKey`, or what `msgspec` raises for a text that is not JSON."""

_ABSENT = Raw()
_NOT_KEYS = {b"n": "null", b"{": tr("an object"), b"[": tr("an array")}
_unquote = msgspec.json.Decoder(str).decode


class NoKey(Exception):
    """Its text goes on from the name of a line or body, as in "Line 3 has no field …"."""


_UNREADABLE = (NoKey, msgspec.DecodeError, UnicodeDecodeError, RecursionError)


def too_large(limit: int) -> HttpError:
    if limit == MAX_MESSAGE_BYTES:
        advice = tr("one message. Send less, or send one message per line as application/x-ndjson")
    else:
        advice = tr("one request. Split it into several")
    return HttpError(413, f"The body is larger than {limit // MIB} MiB, the limit for {advice}.")


def inflate(body: bytes, limit: int) -> bytes:
    """Undo gzip, of any number of members, stopping as soon as the result passes `limit`."""
    inflated = bytearray()
    member = zlib.decompressobj(wbits=31)
    try:
        for start in range(0, len(body), _GZIP_STEP):
            piece = body[start : start + _GZIP_STEP]
            while piece:
                if member.eof:
                    member = zlib.decompressobj(wbits=31)
                inflated += member.decompress(piece)
                if len(inflated) > limit:
                    raise too_large(limit)
                piece = member.unused_data
    except zlib.error as error:
        raise HttpError(
            400, tr("The body is not valid gzip ({error}). Compress it, or drop Content-Encoding.", error=error)
        ) from None
    if not member.eof:
        raise HttpError(400, tr("The gzip body is cut short. Send the whole of it."))
    return bytes(inflated)


def body_key(body: bytes, read_key: KeyReader) -> bytes | None:
    try:
        if not body.isascii():
            body = _utf8(body)
        return read_key(body)
    except _UNREADABLE as error:
        advice = tr("The key is read from it, so send one JSON object, or one per line as application/x-ndjson")
        raise HttpError(400, f"The body {_fault(error, advice)}.") from None


def line_messages(body: bytes, read_key: KeyReader | None, key: bytes | None, headers: Headers) -> list[Message]:
    """A message for each line that is not blank. `key` is for lines that have none of their own."""
    headers = [(name, b"application/json" if name == "content-type" else value) for name, value in headers]
    lines = _split(body, record_size(key, None, headers))
    read = read_key or check_json
    messages = []
    for number, line in enumerate(lines, 1):
        try:
            if not line.isascii():
                line = _utf8(line)
            if len(line) > MAX_MESSAGE_BYTES:
                detail = tr(
                    "Line {number} is larger than 1 MiB, the limit for one message. Make it smaller.", number=number
                )
                raise HttpError(413, detail, line=number)
            if line and not line.isspace():
                messages.append(Message(key if (own := read(line)) is None else own, line, headers))
        except _UNREADABLE as error:
            fault = _fault(error, tr("Put one whole JSON value on each line"))
            raise HttpError(
                400,
                tr("Line {number} {fault}. No line of this request was taken.", number=number, fault=fault),
                line=number,
            ) from None
    return messages


def _split(body: bytes, copied_bytes: int) -> list[bytes]:
    """Line ends are counted first, because millions of empty lines would take much memory to split."""
    if max(body.count(b"\n"), body.count(b"\r")) > MAX_LINES or len(lines := body.splitlines()) > MAX_LINES:
        raise HttpError(
            413, tr("The body has more than {max_lines:,} lines. Split it into several requests.", max_lines=MAX_LINES)
        )
    if len(lines) * copied_bytes > MAX_COPIED_BYTES:
        raise HttpError(
            413,
            f"The headers, copied to each of {len(lines):,} lines, come to more than {MAX_COPIED_BYTES // MIB} MiB. "
            "Send fewer lines or smaller headers.",
        )
    return lines


def _utf8(text: bytes) -> bytes:
    """Without its BOM. `msgspec` does not check the encoding of what it skips."""
    text.decode()
    return text.removeprefix(BOM_UTF8)


def _fault(error: Exception, advice: str) -> str:
    match error:
        case NoKey():
            return str(error)
        case UnicodeDecodeError():
            return tr(
                "is not UTF-8 (byte {start}). Save it as UTF-8, or set Content-Encoding if it is gzip",
                start=error.start,
            )
        case RecursionError():
            return tr("nests too deeply. Keep JSON to a few hundred levels")
    return f"is not JSON: {str(error).removeprefix('JSON is malformed: ')}. {advice}"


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


def sample_key(message: Message, field: str | None, header: str | None) -> bytes | None:
    if header:
        if key := {name.lower(): value for name, value in message.headers or ()}.get(header.lower()):
            return key
        raise Rejected(tr('It has no header "{header}", which gives the key.', header=header))
    try:
        return body_key(message.value or b"", field_reader(field)) if field else None
    except HttpError as refusal:
        raise Rejected(str(refusal)) from None
