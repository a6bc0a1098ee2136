"""Finds a secret in a text: as it is, in base64 or hex, or escaped as in URLs, JSON, HTML or source code."""

import base64
import html
import re
from bisect import bisect_right
from collections.abc import Collection, Iterator
from functools import lru_cache
from os.path import commonprefix
from string import ascii_letters, digits
from typing import NamedTuple

from duto_runtime.secrets.credentials import Span

SHORTEST = 4
"""The length of the shortest secret. Redacting a shorter one would garble every text, and hide nothing."""
_HEAD_BYTES = 12
"""A longer token is recognised by this many of its first bytes, so that it is redacted even if truncated."""
_NESTING = 3
"""How many levels of escapes are undone, as in the `repr` of JSON that holds a URL."""
_ESCAPE = re.compile(
    rb"""%[0-9a-fA-F]{2} | &(?:\#[0-9]{1,7}|\#[xX][0-9a-fA-F]{1,6}|[a-zA-Z]{2,8});
    | \\(?: u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2} | u[0-9a-fA-F]{4} | U000[0-9a-fA-F]{5}
          | x[0-9a-fA-F]{2} | [abfnrtv\\/"'] )""",
    re.VERBOSE,
)
_BASE64 = f"{ascii_letters}{digits}+/-_".encode()
_BASE64_MARGIN = 256
"""How many bytes of base64 on each side of a match are redacted with it."""


class Form(NamedTuple):
    """One encoding of a secret. As in a web form, a plus counts as a space, both here and in the searched text."""

    head: bytes
    whole: bytes
    is_base64: bool


def find(forms: Collection[Form], text: bytes, depth: int = _NESTING) -> list[Span]:
    """Finds the forms in a text.

    It unescapes the text instead of escaping the secrets, since libraries escape differently.
    """
    spaced = text.replace(b"+", b" ")
    spans = [span for form in forms if form.head in spaced for span in _occurrences(form, spaced, text)]
    if depth and (unescaped := _unescaped(text)) != text and (within := find(forms, unescaped, depth - 1)):
        spans += _before_unescaping(within, text)
    return spans


def forms_of(part: str) -> Iterator[Form]:
    """Yields the encodings of a secret, or of a part of one."""

    def form(whole: bytes, *, may_be_truncated: bool, is_base64: bool = False) -> Form:
        whole = whole.replace(b"+", b" ")
        return Form(whole[:_HEAD_BYTES] if may_be_truncated else whole, whole, is_base64)

    # The start of a URL, a connection string or a document is no secret, and their parts have forms of their own.
    is_token = not re.search(r"[\s{\[]|://|^/|=.*[^=]", part)
    for raw in {part.encode(errors="surrogatepass"), part.encode("latin-1", errors="replace")}:
        yield from (form(each, may_be_truncated=is_token) for each in (raw, _unescaped(raw)) if len(each) >= SHORTEST)
        yield from (form(each.encode(), may_be_truncated=False) for each in (raw.hex(), raw.hex().upper()))
        # Within a longer text, such as `user:password`, it may start at any of the three bytes of a base64 group.
        for shift, first in enumerate((0, 2, 3)):
            for encode in (base64.b64encode, base64.urlsafe_b64encode):
                core = encode(bytes(shift) + raw)[first : (shift + len(raw)) * 4 // 3]
                yield form(core, may_be_truncated=False, is_base64=True)


def _occurrences(form: Form, spaced: bytes, text: bytes) -> Iterator[Span]:
    end = 0
    while (start := spaced.find(form.head, end)) >= 0:
        end = start + len(commonprefix([spaced[start : start + len(form.whole)], form.whole]))  # noqa: RUF071
        if form.is_base64:
            before, after = text[max(0, start - _BASE64_MARGIN) : start], text[end : end + _BASE64_MARGIN]
            start -= len(before) - len(before.rstrip(_BASE64))
            end += len(after) - len(after.lstrip(_BASE64).lstrip(b"="))
        yield start, end


def _unescaped(text: bytes) -> bytes:
    return _ESCAPE.sub(lambda match: _unescape_one(match[0]), text)


@lru_cache(maxsize=4096)
def _unescape_one(escape: bytes) -> bytes:
    if escape.startswith((b"%", b"\\x")):
        return bytes.fromhex(escape[-2:].decode())
    if escape.startswith(b"&"):
        return html.unescape(escape.decode()).encode()
    text = "/" if escape == b"\\/" else escape.decode("unicode_escape")
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def _before_unescaping(spans: list[Span], text: bytes) -> list[Span]:
    """Converts spans of the unescaped text to spans of the original text."""
    ends, shifts = [0], [0]
    for escape in _ESCAPE.finditer(text):
        shifts.append(shifts[-1] + len(escape[0]) - len(_unescape_one(escape[0])))
        ends.append(escape.end() - shifts[-1])
    return [
        (start + shifts[bisect_right(ends, start) - 1], end + shifts[bisect_right(ends, end) - 1])
        for start, end in spans
    ]
