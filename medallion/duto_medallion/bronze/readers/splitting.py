"""CSV text as records.

Python's csv module cannot give back the text of a broken record, nor resume on the line after an unclosed quote.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from duto_medallion.bronze.readers.text import LONGEST_LINE


class Record(NamedTuple):
    line: int
    """Where it begins, from 0."""
    text: str
    fields: list[str] | None
    """None if its quotes are broken."""
    gap: int = 0
    """The empty rows just above it."""


class Splitter:
    """RFC 4180, and as people type it: spaces may surround a quoted field, and a bare field may hold a quote."""

    def __init__(self, delimiter: str) -> None:
        self._delimiter = delimiter
        apart, pad = re.escape(delimiter), "" if delimiter == " " else " *+"
        inside = '(?:[^"]++|"")*+'
        field = f'(?:{pad}"{inside}"{pad}|(?!{pad}")[^{apart}]*+)'
        self._whole = re.compile(f"(?:{field}{apart})*+{field}").fullmatch
        self._open = re.compile(f'(?:{field}{apart})*+{pad}"{inside}').fullmatch
        self._fields = re.compile(f'(?:{pad}"({inside})"{pad}|([^{apart}]*+)){apart}').findall

    def records(self, lines: Iterable[str]) -> Iterator[Record]:
        """Without the empty rows: blank lines, and lines of delimiters alone."""
        ahead = enumerate(lines)
        again: list[tuple[int, str]] = []
        gap, line = 0, ""
        while numbered := (again.pop() if again else next(ahead, None)):
            above, (number, line) = line, numbered
            text = line.rstrip("\r\n")
            if '"' not in text:
                if not text.strip(self._delimiter) or (text.isspace() and self._delimiter not in text):
                    gap += not (line == "\r\n" and above.endswith("\r"))  # CR CR LF ends one line.
                    continue
                yield Record(number, text, text.split(self._delimiter), gap)
            elif self._whole(text):
                yield Record(number, text, self._split(text), gap)
            elif not again and self._open(text) and (rest := self._rest(ahead, again)):
                text = (line + rest).rstrip("\r\n")
                yield Record(number, text, self._split(text), gap)
            else:
                yield Record(number, text, None, gap)
            gap = 0

    def _rest(self, ahead: Iterator[tuple[int, str]], again: list[tuple[int, str]]) -> str | None:
        """The lines that close an open quote. If none do, they go back on `again`.

        Of those, only the last may open a quote of its own, which keeps the time linear.
        """
        taken, size = [], 0
        while size <= LONGEST_LINE and (numbered := next(ahead, None)):
            taken.append(numbered)
            size += len(line := numbered[1])
            if '"' in line:
                text = '"' + line.rstrip("\r\n")
                if self._whole(text):
                    return "".join(line for _, line in taken)
                if not self._open(text):
                    break
        again.extend(reversed(taken))
        return None

    def _split(self, text: str) -> list[str]:
        return [bare or quoted.replace('""', '"') for quoted, bare in self._fields(text + self._delimiter)]
