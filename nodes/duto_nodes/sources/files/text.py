"""Opens a local file as text, and limits the length of its lines."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from duto_i18n import tr
from duto_runtime import Misconfigured

MAX_LINE_LENGTH = 16 * 2**20
"""The longest line, in characters. It also limits a record that spans lines."""


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    """Opens a file without translating its line breaks, and explains a wrong encoding."""
    try:
        with path.open(encoding="utf-8-sig" if is_utf8(encoding) else encoding, newline="") as text:
            start = text.read(4)
            if "\0" in start or start.startswith(("ï»¿", "ÿþ", "þÿ", "PK\3\4")):
                raise UnicodeError
            text.seek(0)
            yield text
    except UnicodeError:
        raise Misconfigured(
            tr(
                "it is not {encoding} text. Set `encoding` to the one that it was saved in, like utf-8, "
                "latin-1, windows-1252 or utf-16. A workbook or an archive must first be saved as CSV",
                encoding=encoding,
            )
        ) from None


def lines(text: TextIO, *, clip: bool = False) -> Iterator[str]:
    """Yields each line with its line break.

    A line over the limit is an error. With `clip`, its start is yielded instead, which is still over the limit. That
    has no double quotes, so it cannot open a CSV field that would swallow the next lines.
    """
    number = 0
    while line := text.readline(MAX_LINE_LENGTH + 1):
        number += 1
        if len(line) > MAX_LINE_LENGTH and clip:
            rest = line
            while rest and not rest.endswith(("\r", "\n")):
                rest = text.readline(2**20)
            line = line.replace('"', "'")
        elif len(line) > MAX_LINE_LENGTH:
            raise Misconfigured(
                tr(
                    "line {line} is over the limit of {limit:,} characters. Split it",
                    line=number,
                    limit=MAX_LINE_LENGTH,
                )
            )
        yield line
