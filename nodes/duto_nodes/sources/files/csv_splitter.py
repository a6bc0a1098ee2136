"""Splits CSV text into records.

Python's csv module cannot return the text of a broken record, nor resume on the line after an unclosed quote.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from duto_nodes.sources.files.text import MAX_LINE_LENGTH


class Record(NamedTuple):
    line: int
    """The line on which the record begins, counted from 0."""
    text: str
    fields: list[str] | None
    """The fields, or None if the record's quotes are broken."""
    gap: int = 0
    """The number of empty rows just above the record."""


class CsvSplitter:
    """Splits RFC 4180 CSV, and also CSV as people type it: with spaces around quotes, or a quote in a bare field."""

    def __init__(self, delimiter: str) -> None:
        self._delimiter = delimiter
        separator, pad = re.escape(delimiter), "" if delimiter == " " else " *+"
        inside = '(?:[^"]++|"")*+'
        field = f'(?:{pad}"{inside}"{pad}|(?!{pad}")[^{separator}]*+)'
        self._is_complete = re.compile(f"(?:{field}{separator})*+{field}").fullmatch
        self._has_open_quote = re.compile(f'(?:{field}{separator})*+{pad}"{inside}').fullmatch
        self._fields = re.compile(f'(?:{pad}"({inside})"{pad}|([^{separator}]*+)){separator}').findall

    def records(self, lines: Iterable[str], first_line: int = 0) -> Iterator[Record]:
        """Yields the records. It skips empty rows: blank lines, and lines that have only delimiters."""
        unread = enumerate(lines, first_line)
        pushed_back: list[tuple[int, str]] = []
        gap, line = 0, ""
        while numbered_line := (pushed_back.pop() if pushed_back else next(unread, None)):
            previous, (number, line) = line, numbered_line
            text = line.rstrip("\r\n")
            if '"' not in text:
                if not text.strip(self._delimiter) or (text.isspace() and self._delimiter not in text):
                    gap += not (line == "\r\n" and previous.endswith("\r"))  # CR CR LF ends one line.
                    continue
                yield Record(number, text, text.split(self._delimiter), gap)
            elif self._is_complete(text):
                yield Record(number, text, self._split(text), gap)
            elif not pushed_back and self._has_open_quote(text) and (rest := self._closing_lines(unread, pushed_back)):
                text = (line + rest).rstrip("\r\n")
                yield Record(number, text, self._split(text), gap)
            else:
                yield Record(number, text, None, gap)
            gap = 0

    def _closing_lines(self, unread: Iterator[tuple[int, str]], pushed_back: list[tuple[int, str]]) -> str | None:
        """Returns the lines that close an open quote. If none do, the lines are put back on `pushed_back`.

        Of those lines, only the last may open a quote of its own, which keeps the time linear.
        """
        taken, size = [], 0
        while size <= MAX_LINE_LENGTH and (numbered_line := next(unread, None)):
            taken.append(numbered_line)
            size += len(line := numbered_line[1])
            if '"' in line:
                text = '"' + line.rstrip("\r\n")
                if self._is_complete(text):
                    return "".join(line for _, line in taken)
                if not self._has_open_quote(text):
                    break
        pushed_back.extend(reversed(taken))
        return None

    def _split(self, text: str) -> list[str]:
        return [bare or quoted.replace('""', '"') for quoted, bare in self._fields(text + self._delimiter)]
