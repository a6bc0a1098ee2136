"""A landed file as text."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError

LONGEST_LINE = 16 * 2**20
"""In characters. It bounds a record that spans lines too."""


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


@contextmanager
def opened(path: Path, encoding: str) -> Iterator[TextIO]:
    """Line breaks stay as they are."""
    try:
        with path.open(encoding="utf-8-sig" if is_utf8(encoding) else encoding, newline="") as text:
            start = text.read(4)
            if "\0" in start or start.startswith(("ï»¿", "ÿþ", "þÿ", "PK\3\4")):
                raise UnicodeError
            text.seek(0)
            yield text
    except UnicodeError:
        raise MedallionError(
            tr(
                "it is not {encoding} text. Set `encoding` to the one that it was saved in, like utf-8, "
                "latin-1, windows-1252 or utf-16. A workbook or an archive must first be saved as CSV",
                encoding=encoding,
            )
        ) from None


def lines(text: TextIO) -> Iterator[str]:
    """Each with its line break."""
    number = 0
    while line := text.readline(LONGEST_LINE + 1):
        number += 1
        if len(line) > LONGEST_LINE:
            raise MedallionError(
                tr(
                    "line {number} is over the limit of {longest_line:,} characters. Split it",
                    number=number,
                    longest_line=LONGEST_LINE,
                )
            )
        yield line
