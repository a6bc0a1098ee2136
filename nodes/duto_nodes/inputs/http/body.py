"""Turns a request's body into messages, within the limits on their size and number."""

import re
import zlib
from codecs import BOM_UTF8
from functools import cache
from types import GenericAlias
from typing import Any

import msgspec
from msgspec import Raw

from duto_i18n import tr
from duto_nodes.formats.json_keys import field_finder, field_reader
from duto_nodes.formats.json_text import scan_json
from duto_nodes.inputs.http.content_type import ContentType, content_type
from duto_nodes.inputs.http.errors import HttpError
from duto_nodes.inputs.http.forms import form_json
from duto_nodes.inputs.http.headers import QUERY_HEADER
from duto_nodes.inputs.http.meta_batches import divide
from duto_nodes.inputs.http.unreadable import UNREADABLE, explain
from duto_runtime.sdk.message import MAX_MESSAGE_BYTES, Headers, Message, record_size

MIB = 1024 * 1024
MAX_REQUEST_BYTES = 16 * MIB
MAX_META_BYTES = 4 * MIB
MAX_MESSAGES = 100_000
MAX_COPIED_BYTES = 32 * MIB
"""The most that a request's headers may come to, once every message has its copy."""

_GZIP_STEP = 4096
"""Deflate grows at most about a thousandfold, so one step passes a limit by no more than 4 MiB."""
_ARRAY = re.compile(rb"(?:\xef\xbb\xbf)?\s*+\[")
_JSON = b"application/json"
_items_of = msgspec.json.Decoder(list[Raw]).decode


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


class BodyReader:
    """Reads bodies as the settings `key`, `split` and `form` say. Its methods raise `HttpError`."""

    def __init__(self, key_field: str | None, split: bool | str | None, reads_forms: bool, is_meta: bool) -> None:
        self._read_key = field_reader(key_field) if key_field else None
        self._split = split
        self._find_array = field_finder(split) if isinstance(split, str) else None
        self._splits_arrays = bool(key_field if split is None else split)
        self._reads_forms = reads_forms
        self._parses = bool(key_field or split)
        self._body_limit = MAX_META_BYTES if is_meta else MAX_MESSAGE_BYTES

    def limit(self, content: ContentType) -> int:
        """Returns the most bytes that a body of this type may have."""
        return MAX_REQUEST_BYTES if content.is_lines or self._splits_arrays else self._body_limit

    def is_one_message(self, body: bytes, content: ContentType) -> bool:
        """Tells at a glance whether `decode` and `messages` would give only `whole`."""
        if content.is_lines or content.charset or self._split or self._reads_forms:
            return False
        return not self._parses or body[:1] == b"{"

    def decode(self, body: bytes, content: ContentType, headers: Headers) -> tuple[bytes, Headers]:
        """Turns a form into JSON, and text into UTF-8. Returns the body, with headers that describe it."""
        if not body and (self._reads_forms or self._read_key) and (query := dict(headers).get(QUERY_HEADER)):
            return form_json(query, content_type(b"")), _with_type(headers, _JSON)
        # Many clients, such as curl, call any body a form.
        if self._reads_forms and content.is_form and not body.lstrip().startswith((b"{", b"[")):
            return form_json(body, content), _with_type(headers, _JSON)
        if content.charset and (content.is_text or content.is_lines or self._parses):
            described = f"{content.media_type}; charset=utf-8".encode("latin-1")
            return content.to_utf8(body), _with_type(headers, described)
        return body, headers

    def messages(self, body: bytes, content: ContentType, key: bytes | None, headers: Headers) -> list[Message]:
        """Returns the messages of a decoded body. `key` is for those that have none of their own."""
        if content.is_lines:
            return self._line_messages(body, key, _with_type(headers, _JSON))
        if self._split or (self._splits_arrays and _ARRAY.match(body)):
            subject = tr("The body")
            try:
                items = self._items(_utf8(body), subject)
            except UNREADABLE as error:
                raise HttpError(400, explain(error, subject, tr("It is split, so send one JSON value"))) from None
            return self._item_messages(items, key, _with_type(headers, _JSON))
        if len(body) > self._body_limit:
            raise too_large(self._body_limit)
        parts = _meta_parts(body) if len(body) > MAX_MESSAGE_BYTES else [body]
        return [self.whole(part, key, headers) for part in parts]

    def whole(self, body: bytes, key: bytes | None, headers: Headers) -> Message:
        if self._read_key is None:
            return Message(key, body, headers)
        try:
            return Message(self._read_key(body if body.isascii() else _utf8(body)), body, headers)
        except UNREADABLE as error:
            advice = tr("The key is read from it, so send one JSON object, or one per line as application/x-ndjson")
            raise HttpError(400, explain(error, tr("The body"), advice)) from None

    def _line_messages(self, body: bytes, key: bytes | None, headers: Headers) -> list[Message]:
        """Returns a message for each line that is not blank or, with `split`, for each item of each line."""
        lines = _lines(body)
        _check_count(len(lines), key, headers)
        read, splits = self._read_key or _check_json, self._split
        messages: list[Message] = []
        items: list[bytes] = []
        for number, line in enumerate(lines, 1):
            try:
                if not line.isascii():
                    line = _utf8(line)
                if len(line) > MAX_MESSAGE_BYTES:
                    raise _too_large_part(tr("Line {number}", number=number), line=number)
                if not line or line.isspace():
                    continue
                if splits:
                    items += self._items(line, tr("Line {number}", number=number))
                    if len(items) > MAX_MESSAGES:
                        raise _too_many_items()
                else:
                    messages.append(Message(key if (line_key := read(line)) is None else line_key, line, headers))
            except UNREADABLE as error:
                cause = explain(error, tr("Line {number}", number=number), tr("Put one whole JSON value on each line"))
                detail = tr("{cause} No line of this request was taken.", cause=cause)
                raise HttpError(400, detail, line=number) from None
        return self._item_messages(items, key, headers) if splits else messages

    def _items(self, text: bytes, subject: str) -> list[bytes]:
        """Returns the bytes of each item. Without a path, a value that is no array is the only item."""
        array = bytes(self._find_array(text)) if self._find_array else text
        if _ARRAY.match(array):
            if array.count(b",") >= MAX_MESSAGES and _has_too_many_items(array):
                raise _too_many_items()
            return list(map(bytes, _items_of(array)))
        if self._find_array:
            detail = tr(
                '{subject} has no array in the field "{field}", which this Input splits. Send one there.',
                subject=subject,
                field=self._split,
            )
            raise HttpError(400, detail)
        scan_json(text)
        return [text]

    def _item_messages(self, items: list[bytes], key: bytes | None, headers: Headers) -> list[Message]:
        _check_count(len(items), key, headers)
        messages = []
        for number, item in enumerate(items, 1):
            if len(item) > MAX_MESSAGE_BYTES:
                raise _too_large_part(tr("Item {number}", number=number))
            try:
                messages.append(Message(self._read_key(item) if self._read_key else key, item, headers))
            except UNREADABLE as error:
                cause = explain(error, tr("Item {number}", number=number), tr("Send valid JSON"))
                raise HttpError(400, tr("{cause} No item of this request was taken.", cause=cause)) from None
        return messages


def _with_type(headers: Headers, described: bytes) -> Headers:
    if not any(name == "content-type" for name, _ in headers):
        return [*headers, ("content-type", described)]
    return [(name, described if name == "content-type" else value) for name, value in headers]


def _meta_parts(body: bytes) -> list[bytes]:
    parts = []
    try:
        for part in divide(body, MAX_MESSAGE_BYTES):
            parts.append(part)
            if len(part) > MAX_MESSAGE_BYTES or len(parts) > MAX_REQUEST_BYTES // MAX_MESSAGE_BYTES:
                raise _too_large_part(tr("An event"))
    except UNREADABLE:
        raise too_large(MAX_MESSAGE_BYTES) from None
    return parts


def _lines(body: bytes) -> list[bytes]:
    """Splits the body into lines. They are counted first, because millions of empty ones would take much memory."""
    if max(body.count(b"\n"), body.count(b"\r")) > MAX_MESSAGES or len(lines := body.splitlines()) > MAX_MESSAGES:
        detail = tr("The body has more than {limit:,} lines. Split it into several requests.", limit=MAX_MESSAGES)
        raise HttpError(413, detail)
    return lines


@cache
def _longest_array() -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(GenericAlias(tuple, (Raw,) * MAX_MESSAGES))


def _has_too_many_items(array: bytes) -> bool:
    """Counts no further than the limit, because millions of tiny items would take much memory.

    A tuple's decoder fails validation at the first item too many. A shorter array has no end here, so it is no JSON.
    """
    try:
        _longest_array().decode(array.rstrip()[:-1])
    except msgspec.DecodeError as error:
        return isinstance(error, msgspec.ValidationError)
    return False


def _too_many_items() -> HttpError:
    detail = tr("The body has more than {limit:,} items. Split it into several requests.", limit=MAX_MESSAGES)
    return HttpError(413, detail)


def _too_large_part(subject: str, line: int | None = None) -> HttpError:
    detail = tr("{subject} is larger than 1 MiB, the limit for one message. Make it smaller.", subject=subject)
    return HttpError(413, detail, line=line)


def _check_count(count: int, key: bytes | None, headers: Headers) -> None:
    if count * record_size(key, None, headers) > MAX_COPIED_BYTES:
        detail = tr(
            "The headers, copied to each of {count:,} messages, come to more than {limit} MiB. Send fewer messages or "
            "smaller headers.",
            count=count,
            limit=MAX_COPIED_BYTES // MIB,
        )
        raise HttpError(413, detail)


def _check_json(text: bytes) -> None:
    """Reads no key, and only checks that the text is JSON."""
    scan_json(text)


def _utf8(text: bytes) -> bytes:
    """Checks the encoding, which `msgspec` does not do for what it skips, and removes a byte order mark."""
    text.decode()
    return text.removeprefix(BOM_UTF8)
