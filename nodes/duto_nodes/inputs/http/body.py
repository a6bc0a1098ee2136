"""Turns a request's body into messages, and reads their keys without building the rest of their JSON."""

import zlib
from codecs import BOM_UTF8

import msgspec

from duto_i18n import tr
from duto_nodes.formats.json_keys import KeyReader, MissingKey, field_reader
from duto_nodes.formats.json_text import scan_json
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
_UNREADABLE = (MissingKey, msgspec.DecodeError, UnicodeDecodeError, RecursionError)


def too_large(limit: int) -> HttpError:
    if limit == MAX_MESSAGE_BYTES:
        detail = tr(
            "The body is larger than {limit} MiB, the limit for one message. Send less, or send one message per line "
            "as application/x-ndjson.",
            limit=limit // MIB,
        )
    else:
        detail = tr(
            "The body is larger than {limit} MiB, the limit for one request. Split it into several.", limit=limit // MIB
        )
    return HttpError(413, detail)


def inflate(body: bytes, limit: int) -> bytes:
    """Decompresses gzip of any number of members, and stops as soon as the result passes `limit`."""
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
        raise HttpError(400, _explain(error, tr("The body"), advice)) from None


def line_messages(body: bytes, read_key: KeyReader | None, key: bytes | None, headers: Headers) -> list[Message]:
    """Returns a message for each line that is not blank. `key` is for lines that have none of their own."""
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
                messages.append(Message(key if (line_key := read(line)) is None else line_key, line, headers))
        except _UNREADABLE as error:
            cause = _explain(error, tr("Line {number}", number=number), tr("Put one whole JSON value on each line"))
            raise HttpError(400, tr("{cause} No line of this request was taken.", cause=cause), line=number) from None
    return messages


def _split(body: bytes, copied_bytes: int) -> list[bytes]:
    """Splits the body into lines. They are counted first, because millions of empty ones would take much memory."""
    if max(body.count(b"\n"), body.count(b"\r")) > MAX_LINES or len(lines := body.splitlines()) > MAX_LINES:
        raise HttpError(
            413, tr("The body has more than {max_lines:,} lines. Split it into several requests.", max_lines=MAX_LINES)
        )
    if len(lines) * copied_bytes > MAX_COPIED_BYTES:
        raise HttpError(
            413,
            tr(
                "The headers, copied to each of {lines:,} lines, come to more than {limit} MiB. Send fewer lines or "
                "smaller headers.",
                lines=len(lines),
                limit=MAX_COPIED_BYTES // MIB,
            ),
        )
    return lines


def _utf8(text: bytes) -> bytes:
    """Checks the encoding, which `msgspec` does not do for what it skips, and removes a byte order mark."""
    text.decode()
    return text.removeprefix(BOM_UTF8)


def _explain(error: Exception, subject: str, advice: str) -> str:
    """Says why `subject`, which is the body or one of its lines, could not be read."""
    match error:
        case MissingKey(value=None):
            return tr(
                '{subject} has no field "{field}", which gives the key. Send a JSON object with that field.',
                subject=subject,
                field=error.field,
            )
        case MissingKey():
            return tr(
                '{subject} has {value} in the field "{field}", which gives the key. Put text or a number there.',
                subject=subject,
                value=error.value,
                field=error.field,
            )
        case UnicodeDecodeError():
            return tr(
                "{subject} is not UTF-8 (byte {byte}). Save it as UTF-8, or set Content-Encoding if it is gzip.",
                subject=subject,
                byte=error.start,
            )
        case RecursionError():
            return tr("{subject} nests too deeply. Keep JSON to a few hundred levels.", subject=subject)
    cause = str(error).removeprefix("JSON is malformed: ")
    return tr("{subject} is not JSON: {cause}. {advice}.", subject=subject, cause=cause, advice=advice)


def check_json(text: bytes) -> None:
    """Reads no key, and only checks that the text is JSON."""
    scan_json(text)


def sample_key(message: Message, field: str | None, header: str | None) -> bytes | None:
    """Returns the key that the Input would give a message from a file, for `duto try` and `duto test`."""
    if header:
        if key := {name.lower(): value for name, value in message.headers or ()}.get(header.lower()):
            return key
        raise Rejected(tr('It has no header "{header}", which gives the key.', header=header))
    try:
        return body_key(message.value or b"", field_reader(field)) if field else None
    except HttpError as error:
        raise Rejected(str(error)) from None
