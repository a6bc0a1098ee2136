"""Reducing an error to its cause: what is left when all that differs from message to message is blanked."""

import hashlib
import re
from functools import lru_cache
from typing import NamedTuple

_BLANK = "…"
_READ = 600
_SHOWN = 200
_QUOTED = r""""(?:[^"\\]|\\.)*(?:"|$)|(?<!\w)'(?:[^'\\]|\\.)*(?:'|$)"""
_NAMED = r"column|table|relation|constraint|field|route|header|attribute|KeyError(?:\ at\ line\ \d+)?:"
_PARTS = re.compile(
    rf"""
      (?P<kept>
        \b(?:{_NAMED})[ ](?:{_QUOTED}) | \b(?:line|answered|status|HTTP)[ ]\d+\b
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


class Cause(NamedTuple):
    id: str
    text: str


def cause_of(error: str) -> Cause:
    """Names of columns and fields, line numbers and HTTP statuses stay, since each calls for a fix of its own."""
    line = error[:_READ].strip().partition("\n")[0]
    return _cause(_PARTS.sub(_blanked, line)[:_SHOWN])


@lru_cache(maxsize=1024)
def _cause(text: str) -> Cause:
    """Cached so that the letters of one cause share it."""
    return Cause(hashlib.sha256(text.encode()).hexdigest()[:8], text)


def _blanked(part: re.Match[str]) -> str:
    if part["row"]:
        return f"({_BLANK})"
    return part["kept"] or (f"{part[0][0]}{_BLANK}{part[0][0]}" if part["quoted"] else _BLANK)
