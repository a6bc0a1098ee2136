"""Finding a secret in a text: as it is, in base64 or hex, and escaped as in URLs, JSON, HTML or source code."""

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
"""Blanking anything shorter would garble every text and hide nothing."""
_HEAD = 12
"""A longer token is known by this much of its start, so that one that was cut short is blanked too."""
_NESTING = 3
"""Escapes within escapes, as in the `repr` of JSON that holds a URL."""
_ESCAPE = re.compile(
    rb"""%[0-9a-fA-F]{2} | &(?:\#[0-9]{1,7}|\#[xX][0-9a-fA-F]{1,6}|[a-zA-Z]{2,8});
    | \\(?: u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2} | u[0-9a-fA-F]{4} | U000[0-9a-fA-F]{5}
          | x[0-9a-fA-F]{2} | [abfnrtv\\/"'] )""",
    re.VERBOSE,
)
_BASE64 = f"{ascii_letters}{digits}+/-_".encode()
_AROUND = 256


class Form(NamedTuple):
    """One spelling of a secret. As in a web form, a plus is a space, in it and in the texts that are searched."""

    head: bytes
    whole: bytes
    is_base64: bool


def find(forms: Collection[Form], text: bytes, depth: int = _NESTING) -> list[Span]:
    """The text is unescaped, and not each secret escaped, since libraries differ in what they escape."""
    spaced = text.replace(b"+", b" ")
    found = [span for form in forms if form.head in spaced for span in _places(form, spaced, text)]
    if depth and (plain := _unescaped(text)) != text and (within := find(forms, plain, depth - 1)):
        found += _before_unescaping(within, text)
    return found


def forms_of(part: str) -> Iterator[Form]:
    def form(whole: bytes, *, may_be_cut: bool, is_base64: bool = False) -> Form:
        whole = whole.replace(b"+", b" ")
        return Form(whole[:_HEAD] if may_be_cut else whole, whole, is_base64)

    # The start of a URL, a connection string or a document is no secret, and their parts have forms of their own.
    is_token = not re.search(r"[\s{\[]|://|^/|=.*[^=]", part)
    for raw in {part.encode(errors="surrogatepass"), part.encode("latin-1", errors="replace")}:
        yield from (form(each, may_be_cut=is_token) for each in (raw, _unescaped(raw)) if len(each) >= SHORTEST)
        yield from (form(each.encode(), may_be_cut=False) for each in (raw.hex(), raw.hex().upper()))
        # Within a longer text, such as `user:password`, it starts at any of three places in a group of base64.
        for shift, first in enumerate((0, 2, 3)):
            for encode in (base64.b64encode, base64.urlsafe_b64encode):
                core = encode(bytes(shift) + raw)[first : (shift + len(raw)) * 4 // 3]
                yield form(core, may_be_cut=False, is_base64=True)


def _places(form: Form, spaced: bytes, text: bytes) -> Iterator[Span]:
    end = 0
    while (start := spaced.find(form.head, end)) >= 0:
        end = start + len(commonprefix([spaced[start : start + len(form.whole)], form.whole]))  # noqa: RUF071
        if form.is_base64:
            before, after = text[max(0, start - _AROUND) : start], text[end : end + _AROUND]
            start -= len(before) - len(before.rstrip(_BASE64))
            end += len(after) - len(after.lstrip(_BASE64).lstrip(b"="))
        yield start, end


def _unescaped(text: bytes) -> bytes:
    return _ESCAPE.sub(lambda match: _meaning(match[0]), text)


@lru_cache(maxsize=4096)
def _meaning(escape: bytes) -> bytes:
    if escape.startswith((b"%", b"\\x")):
        return bytes.fromhex(escape[-2:].decode())
    if escape.startswith(b"&"):
        return html.unescape(escape.decode()).encode()
    text = "/" if escape == b"\\/" else escape.decode("unicode_escape")
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def _before_unescaping(spans: list[Span], text: bytes) -> list[Span]:
    """Where spans of the unescaped text lie in the text."""
    ends, shifts = [0], [0]
    for escape in _ESCAPE.finditer(text):
        shifts.append(shifts[-1] + len(escape[0]) - len(_meaning(escape[0])))
        ends.append(escape.end() - shifts[-1])
    return [
        (start + shifts[bisect_right(ends, start) - 1], end + shifts[bisect_right(ends, end) - 1])
        for start, end in spans
    ]
