"""Reduces a dead letter's error to its cause, by masking everything that differs from message to message.

It reads errors as they were stored, which is always in English.
"""

import hashlib
import re
from functools import lru_cache
from typing import NamedTuple

_PLACEHOLDER = "…"
_CHARACTERS_READ = 600
_CHARACTERS_SHOWN = 200
_QUOTED = r""""(?:[^"\\]|\\.)*(?:"|$)|(?<!\w)'(?:[^'\\]|\\.)*(?:'|$)"""
_WORDS_BEFORE_A_NAME = r"column|table|relation|constraint|field|route|header|attribute|KeyError(?:\ at\ line\ \d+)?:"
_PARTS = re.compile(
    rf"""
      (?P<kept>
        \b(?:{_WORDS_BEFORE_A_NAME})[ ](?:{_QUOTED}) | \b(?:answered|status|HTTP)[ ]\d+\b
        | \b(?!(?<=,[ ])line[ ]\d+:)line[ ]\d+\b
        | \b(?:int|float|UTF-|base)(?:8|16|32|64)\b | \b[a-z]\d{{1,3}}\b
      )
    | (?P<row>(?:(?<==)|(?<=contains[ ]))\(.*(?:\)|$))
    | (?P<quoted>{_QUOTED})
    | (?<![\w.+-])[\w.+-]+@[\w.-]+
    | \b(?=[a-fA-F-]*\d)[\da-fA-F]{{8}}[\da-fA-F-]*\b
    | (?:(?<!\w)-)?\d+(?:[.,:/T+-]\d+)*Z?
    """,
    re.VERBOSE,
)
"""Matches what is kept (names, line numbers, statuses), and what is masked (rows, texts, emails, ids, numbers)."""


class Cause(NamedTuple):
    """An error with its data masked, and a short hash of that text."""

    id: str
    text: str


def error_cause(error: str) -> Cause:
    """Returns an error's cause.

    Names of columns and fields, line numbers and HTTP statuses stay in it, since each needs a different fix. The
    line of a row in a file, as in `a.csv, line 7:`, is data.
    """
    line = error[:_CHARACTERS_READ].strip().partition("\n")[0]
    return _cause(_PARTS.sub(_replacement, line)[:_CHARACTERS_SHOWN])


@lru_cache(maxsize=1024)
def _cause(text: str) -> Cause:
    """Builds a `Cause`. It is cached so that dead letters with the same cause share one object."""
    return Cause(hashlib.sha256(text.encode()).hexdigest()[:8], text)


def _replacement(part: re.Match[str]) -> str:
    if part["row"]:
        return f"({_PLACEHOLDER})"
    if part["kept"]:
        return part["kept"]
    if part["quoted"]:
        quote = part[0][0]
        return f"{quote}{_PLACEHOLDER}{quote}"
    return _PLACEHOLDER
