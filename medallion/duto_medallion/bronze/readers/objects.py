"""Reading JSON documents, NDJSON and a topic's messages.

msgspec cuts each object into the text of its values, because DuckDB's JSON reader rewrites numbers: 1.10 as 1.1.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from itertools import accumulate, islice
from pathlib import Path

import msgspec
from msgspec import Raw

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import TOPIC_COLUMNS
from duto_medallion.bronze.readers.columns import TooManyColumns
from duto_medallion.bronze.readers.envelopes import Fields, records_at, records_of
from duto_medallion.bronze.readers.parts import Parts, Token, token
from duto_medallion.bronze.readers.text import LONGEST_LINE, lines, opened
from duto_medallion.model.reading import Reading

DEEPEST = 200
LARGEST_DOCUMENT = 256 * 2**20

_ALL_BUT_BRACKETS = re.compile(r'(?:"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++)++')
_fields = msgspec.json.Decoder(Fields).decode


class Objects:
    """Adds JSON objects as rows, and anything else as an unparsed row."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._places: dict[str, int] = {}
        self._in_order: list[str] = []
        """The names of the first columns, for the usual object that has just those."""

    def add(self, text: str, beside: Mapping[int, Token] | None = None) -> None:
        if (fields := _parsed(text)) is None:
            self._parts.add_unparsed(text, beside)
        elif not beside and list(fields) == self._in_order:
            self._parts.add(fields.values())
        else:
            if new := [name for name in fields if name not in self._places]:
                self._places.update(zip(new, self._parts.columns.of_fields(new), strict=True))
            row: dict[int, Token] = {self._places[name]: value for name, value in fields.items()}
            if list(row) == list(range(len(row))):
                self._in_order = list(fields)
            self._parts.add_at({**row, **beside} if beside else row)

    def add_each(self, text: str, path: str | None, beside: Mapping[int, Token] | None = None) -> None:
        """A line or a message is one row, unless `records` names a path in it."""
        found = None if path is None or _too_deep(text) else records_at(text, path)
        if path is None:
            self.add(text, beside)
        elif found is None:
            self._parts.add_unparsed(text, beside)
        for record in found or ():
            self.add(str(record, "utf-8"), beside)


def read_messages(messages: Iterable[tuple[str | None, str | None]], path: str | None, parts: Parts) -> None:
    """No message fails the load, since the topic could never be read past it."""
    objects = Objects(parts)
    key_place, op_place = (parts.columns.own(column.name) for column in TOPIC_COLUMNS)
    for key, value in messages:
        if value is None:
            parts.add_at({key_place: token(key), op_place: token("delete")})
            continue
        try:
            objects.add_each(value, path, {key_place: token(key)})
        except TooManyColumns:
            parts.add_unparsed(value, {key_place: token(key)})


def read_ndjson(path: Path, reading: Reading, parts: Parts) -> None:
    objects = Objects(parts)
    with opened(path, reading.encoding) as text:
        for line in lines(text):
            if not line.isspace():
                objects.add_each(line.rstrip("\r\n"), reading.records)


def holds_lines(path: Path, encoding: str, *, expected: bool) -> bool:
    """Whether a JSON file is NDJSON. What is `expected` decides for a file of one line, or with no good line."""
    with opened(path, encoding) as text:
        pieces = iter(lambda: text.readline(LONGEST_LINE), "")
        first = next((line.strip() for line in pieces if not line.isspace()), "")
        later = (line for line in pieces if not line.isspace())
        if first in ("[", "{") or not first:
            return not first and expected
        if _parsed(first) is not None:
            return expected or next(later, None) is not None
        whole = [line.startswith("{") and _parsed(line) is not None for line in islice(later, 20)]
    if first.startswith("[") or first.endswith("["):
        return bool(whole) and all(whole)
    return any(whole) or (expected and not first.endswith(("{", ",")))


def read_document(path: Path, reading: Reading, parts: Parts, warn: Callable[[str], None]) -> None:
    """Several documents, one after another, are read as NDJSON's lines are."""
    if path.stat().st_size > LARGEST_DOCUMENT:
        raise MedallionError(f"a JSON document may have up to {LARGEST_DOCUMENT >> 20} MiB. Save it as NDJSON")
    with opened(path, reading.encoding) as text:
        content = b"".join(block.encode() for block in iter(lambda: text.read(2**20), ""))
    objects = Objects(parts)
    for record in _records(content, reading.records, warn):
        if len(record) > LONGEST_LINE:
            raise MedallionError(
                tr(
                    "a record is over the limit of {longest_line:,} characters. Set `records`",
                    longest_line=LONGEST_LINE,
                )
            )
        objects.add(str(record, "utf-8"))


def _records(content: bytes, path: str | None, warn: Callable[[str], None]) -> list[Raw]:
    try:
        documents = msgspec.json.Decoder(Raw).decode_lines(content)
        if not documents:
            raise MedallionError(tr("it is blank"))
        if path is None:
            return records_of(documents[0], warn) if len(documents) == 1 else documents
        found = [records_at(document, path) for document in documents]
    except RecursionError:
        raise MedallionError(tr("it is nested deeper than the limit of {deepest} levels", deepest=DEEPEST)) from None
    except msgspec.DecodeError as error:
        raise MedallionError(f"{_flaw(content, error)}. Mend it, or set `format` if it is ndjson or csv") from None
    if None in found:
        raise MedallionError(
            tr("it has no array or object at `{path}`. Set `records` to the path of its rows", path=path)
        )
    return [record for records in found for record in records or ()]


def _flaw(content: bytes, error: msgspec.DecodeError) -> str:
    if (found := re.search(r": (.*) \(byte (\d+)\)", str(error))) is None:
        return tr("it is cut short")
    at = int(found[2])
    cause = tr("JSON has no NaN or Infinity") if content.startswith((b"NaN", b"Infinity"), at) else found[1]
    line, column = content.count(b"\n", 0, at) + 1, at - content.rfind(b"\n", 0, at)
    return tr("it is not valid JSON at line {line}, column {column}: {cause}", line=line, column=column, cause=cause)


def _parsed(text: str) -> Fields | None:
    """Nested values lose the spaces between their tokens, so that a pretty-printed file reads as a compact one."""
    if len(text) > 2 * DEEPEST and _too_deep(text):
        return None
    try:
        nested = "[" in text or text.find("{", 1) > 0
        return _fields(msgspec.json.format(text, indent=-1) if nested else text)
    except (msgspec.DecodeError, RecursionError):
        return None


def _too_deep(text: str) -> bool:
    if text.count("[") + text.count("{") <= DEEPEST:
        return False
    brackets = _ALL_BUT_BRACKETS.sub("", text)
    return any(depth > DEEPEST for depth in accumulate(1 if each in "[{" else -1 for each in brackets))
