"""Splits a statement of MySQL or MariaDB into words, quoted texts and signs."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# The server runs what a comment holds if it begins with `/*!` or `/*M!`, so only the marks of those are left out.
_IGNORED = r"\s+|\#[^\n]*|--(?=\s|$)[^\n]*|/\*M?!\d*|/\*.*?\*/|\*/(?!\*)"
_NAME = r"`(?:[^`]|``)*+`"
_STRINGS = {
    True: r"""'(?:[^'\\]|''|\\.)*+'|"(?:[^"\\]|""|\\.)*+\"""",
    False: r"""'(?:[^']|'')*+'|"(?:[^"]|"")*+\"""",
}
_TOKENS = {
    has_escapes: re.compile(rf"{_IGNORED}|({_NAME}|{strings})|([\w$\x80-\uffff]+|.)", re.DOTALL | re.ASCII)
    for has_escapes, strings in _STRINGS.items()
}
_ESCAPES = {"0": "\0", "n": "\n", "r": "\r", "t": "\t", "b": "\b", "Z": "\x1a"}


class Token(NamedTuple):
    text: str
    """The token without its quotes."""
    word: str = ""
    """The text in upper case, unless it was quoted."""


def tokenize(sql: str, *, has_escapes: bool = True) -> Iterator[Token]:
    """Yields the tokens. `has_escapes` is false under the SQL mode NO_BACKSLASH_ESCAPES."""
    for match in _TOKENS[has_escapes].finditer(sql):
        if quoted := match[1]:
            text = quoted[1:-1].replace(quoted[0] * 2, quoted[0])
            if has_escapes and quoted[0] == "'":
                text = re.sub(r"(?s)\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), text)
            yield Token(text)
        elif match[2]:
            yield Token(match[2], match[2].upper())
