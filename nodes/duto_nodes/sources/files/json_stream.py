"""Reads the records of a JSON document of any size one at a time, each as it is written, with its line."""

import json
import re
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TextIO

from duto_i18n import tr
from duto_nodes.sources.files import json_errors
from duto_nodes.sources.files.json_envelopes import path_steps, rows_field
from duto_nodes.sources.files.reading import Reading
from duto_nodes.sources.files.text import MAX_LINE_LENGTH, open_text
from duto_runtime import Misconfigured

_BLOCK = 2**18
_MARGIN = 16
"""A number, a literal or an escape that ends this near the end of the buffer may go on in the next block."""
_MAX_FIELDS = 10_000
"""The most fields of an object that are looked at to tell whether it is an envelope."""
_OBJECTS = b"[{}]"

_not_space = re.compile(r"[^ \t\r\n]").search
# It only finds where a value ends. NaN and raw control characters pass, so that they cost only their own record.
_decode = json.JSONDecoder(object_pairs_hook=len, parse_float=len, parse_int=len, strict=False).raw_decode


def stream_records(path: Path, reading: Reading, warn: Callable[[str], None]) -> Iterator[tuple[int, str]]:
    """Yields each record's first line and its text. It first reads the whole file, so any error comes before them."""
    try:
        with open_text(path, reading.encoding) as text:
            if reading.records is None:
                steps = _find_records(_Scanner(text), warn)
            else:
                steps = path_steps(reading.records)
                deque(_records(_Scanner(text), steps), 0)
        with open_text(path, reading.encoding) as text:
            yield from _records(_Scanner(text), steps)
    except RecursionError:
        raise Misconfigured(json_errors.too_deep()) from None


class _Scanner:
    """Moves through JSON text, and holds only a block of it, or one value."""

    def __init__(self, text: TextIO) -> None:
        self._text = text
        self._buffer = ""
        self._at = 0
        self._line, self._counted = 1, 0
        """The line number at a position in the buffer."""
        self._first_column = 0
        """How many characters of the buffer's first line came before the buffer."""

    def peek(self) -> str:
        """Skips white space and returns the next character, or an empty text at the end."""
        while not (found := _not_space(self._buffer, self._at)):
            self._at = len(self._buffer)
            if not self._read_more():
                return ""
        self._at = found.start()
        return found[0]

    def value(self) -> tuple[int, str]:
        """Takes the next value, and returns its first line and its text."""
        self.peek()
        while True:
            try:
                end = _decode(self._buffer, self._at)[1]
            except json.JSONDecodeError as error:
                may_go_on = error.pos + _MARGIN > len(self._buffer) or error.msg.startswith("Unterminated")
                if not (may_go_on and self._read_more()):
                    is_cut_short = error.pos == len(self._buffer) or error.msg.startswith("Unterminated")
                    raise self._error(error.pos, None if is_cut_short else error.msg.lower()) from None
            else:
                if end + _MARGIN <= len(self._buffer) or not self._read_more():
                    start, self._at = self._at, end
                    return self._line_at(start), self._buffer[start:end]

    def items(self) -> Iterator[tuple[int, str]]:
        """Takes the array that comes next, one `value` at a time."""
        return (self.value() for _ in self._elements("]"))

    def names(self) -> Iterator[str]:
        """Takes the object that comes next. After each name, the caller must take that field's value."""
        for _ in self._elements("}"):
            self._expect('"')
            name = json.loads(self.value()[1], strict=False)
            self._expect(":")
            self._at += 1
            yield name

    def skip(self) -> bytes:
        """Takes a value of any size. Returns a sketch of it, which shows whether it is or has an array of objects."""
        if self.peek() == "{":
            return b"{%s}" % (_OBJECTS if sum(_OBJECTS in self.skip() for _ in self.names()) else b"")
        if self.peek() != "[":
            self.value()
            return b"0"
        items = self.items()
        first = next(items, None)
        deque(items, 0)
        return b"[]" if first is None else _OBJECTS if first[1].startswith("{") else b"[0]"

    def _elements(self, closing: str) -> Iterator[None]:
        """Takes the brackets and commas of an array or an object, and pauses before each element."""
        self._at += 1
        if self.peek() != closing:
            yield
            while self.peek() == ",":
                self._at += 1
                yield
            self._expect(closing)
        self._at += 1

    def _expect(self, character: str) -> None:
        if (found := self.peek()) != character:
            cause = tr("`{character}` was not expected", character=found) if found else None
            raise self._error(self._at, cause)

    def _read_more(self) -> bool:
        """Replaces what was taken with more text. At the end of the file it returns False, and changes nothing."""
        untaken = len(self._buffer) - self._at
        if untaken > MAX_LINE_LENGTH:
            raise Misconfigured(json_errors.too_large())
        if not (more := self._text.read(max(_BLOCK, untaken // 2))):
            return False
        self._line_at(self._at)
        self._first_column = self._column_at(self._at)
        self._buffer, self._at, self._counted = self._buffer[self._at :] + more, 0, 0
        return True

    def _line_at(self, position: int) -> int:
        self._line += self._buffer.count("\n", self._counted, position)
        self._counted = position
        return self._line

    def _column_at(self, position: int) -> int:
        line_break = self._buffer.rfind("\n", 0, position)
        return self._first_column + position if line_break < 0 else position - line_break - 1

    def _error(self, position: int, cause: str | None) -> Misconfigured:
        if cause is None:
            return Misconfigured(json_errors.cut_short())
        return Misconfigured(json_errors.invalid(self._line_at(position), self._column_at(position) + 1, cause))


def _find_records(scanner: _Scanner, warn: Callable[[str], None]) -> list[str] | None:
    """Reads the file to its end, and returns the path of its records, or None if each document is one."""
    if not (first := scanner.peek()):
        raise Misconfigured(json_errors.blank())
    fields: dict[str, bytes] = {}
    if first == "{":
        for name in scanner.names():
            sketch = scanner.skip()
            if len(fields) < _MAX_FIELDS:
                fields[name] = sketch
    else:
        scanner.skip()
    has_more_documents = bool(scanner.peek())
    while scanner.peek():
        scanner.value()
    if has_more_documents:
        return None
    if first == "[":
        return []
    return None if (field := rows_field(fields, warn)) is None else [field]


def _records(scanner: _Scanner, steps: list[str] | None) -> Iterator[tuple[int, str]]:
    found = False

    def at_path(steps: list[str]) -> Iterator[tuple[int, str]]:
        nonlocal found
        opening = scanner.peek()
        if not steps and opening in ("[", "{"):
            found = True
            yield from scanner.items() if opening == "[" else [scanner.value()]
        elif opening == "{":
            rests = {".".join(steps[:n]): steps[n:] for n in range(1, len(steps) + 1)}  # A name may have dots.
            for name in scanner.names():
                if name in rests:
                    yield from at_path(rests[name])
                else:
                    scanner.skip()
        else:
            scanner.skip()

    if not scanner.peek():
        raise Misconfigured(json_errors.blank())
    while scanner.peek():
        if steps is None:
            yield scanner.value()
            continue
        found = False
        yield from at_path(steps)
        if not found:
            raise Misconfigured(json_errors.no_records(".".join(steps) or "."))
