"""Proposes `columns` from sample messages. Every sample fits the types that it proposes."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError

from duto_i18n import tr, trn
from duto_nodes.formats.changes import TYPES_HEADER, Kind, read_types
from duto_nodes.formats.column_types import MAX_DIGITS, DeclaredType
from duto_nodes.formats.locales import CONVENTIONS, Conventions, Locale
from duto_nodes.transforms.sql.config import MAX_COLUMNS, RESERVED_PREFIX, ColumnName
from duto_nodes.transforms.sql.messages import read_objects
from duto_nodes.transforms.sql.values import NULL, Converter, digits_of
from duto_runtime.sdk.errors import Rejected
from duto_runtime.sdk.message import Message
from duto_runtime.sdk.nodetype import Proposal

_OF_SOURCE = {
    Kind.BOOL: "boolean",
    Kind.INT16: "integer",
    Kind.INT32: "integer",
    Kind.INT64: "integer",
    Kind.FLOAT32: "float",
    Kind.FLOAT64: "float",
    Kind.DECIMAL: "decimal",
    Kind.DATE: "date",
    Kind.TIMESTAMP: "timestamp",
    Kind.TIMESTAMPTZ: "timestamp",
    Kind.JSON: "json",
}
"""The type for a change event's column. Any other is text."""
_DIGITS = "digits"
"""A text of digits alone. It may be a code such as a CEP, so it is a number only beside amounts."""
_BLANK = "blank"
_WIDEST = {
    "integer": {"integer"},
    "decimal": {"integer", "decimal", _DIGITS},
    "float": {"integer", "decimal", "float"},
    "boolean": {"boolean"},
    "date": {"date"},
    "timestamp": {"date", "timestamp"},
}
"""For each type, the kinds of value that may be mixed with its own."""
_DAY = re.compile(rb'"(?:\d{4}-\d\d-\d\d|\d\d?[-/.]\d\d?[-/.]\d{4})(?P<time>[^"]*)"')
_MAX_NAMED = 10


def propose(settings: Mapping[str, Any], messages: Sequence[Message]) -> Proposal:
    """Proposes a column for each field, in the order of their first appearance. Only `locale` is read of `settings`."""
    classifier = _Classifier(_conventions(settings.get("locale")))
    kinds: dict[str, set[str]] = defaultdict(set)
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    clashing: set[str] = set()
    of_events: set[str] = set()
    unreadable: dict[int, str] = {}
    values = [b"{}" if message.value is None else message.value for message in messages]
    for message, fields in zip(messages, read_objects(values, unreadable), strict=True):
        typed = _source_types(message)
        found = {name: classifier.kind(bytes(value)) for name, value in fields.items()} | typed
        clashing |= {name for name, count in Counter(map(str.lower, found)).items() if count > 1}
        of_events |= set(map(str.lower, typed))
        for name, kind in found.items():
            spellings[name.lower()][name] += 1
            kinds[name.lower()] |= {kind} if kind else set()
    # A change event must be spelled as its column is.
    clashing |= {name for name in of_events if len(spellings[name]) > 1}

    columns: dict[str, str] = {}
    left_out: dict[str, list[str]] = defaultdict(list)
    for folded, seen in spellings.items():
        [(name, _)] = seen.most_common(1)
        if folded in clashing:
            left_out["clashing"] += seen
        elif folded.startswith(RESERVED_PREFIX) or not _is_column_name(name):
            left_out["unnamed"].append(name)
        elif not kinds[folded]:
            left_out["null"].append(name)
        elif len(columns) == MAX_COLUMNS:
            left_out["excess"].append(name)
        else:
            columns[name] = _common_type(kinds[folded])
    return Proposal({"columns": columns}, list(_notes(left_out, len(unreadable))))


def _common_type(kinds: set[str]) -> str:
    filled = kinds - {_BLANK}
    fitting = (name for name, mixed in _WIDEST.items() if name in filled and filled <= mixed)
    return "json" if "json" in kinds else next(fitting, "text")


def _notes(left_out: Mapping[str, list[str]], unreadable: int) -> Iterator[str]:
    for cause, names in left_out.items():
        listed = ", ".join([*(f'"{name[:80]}"' for name in names[:_MAX_NAMED]), *["…"][: len(names) > _MAX_NAMED]])
        yield {
            "null": tr("Left out, because a null shows no type: {names}.", names=listed),
            "clashing": tr("Left out, because SQL cannot tell letter cases apart: {names}.", names=listed),
            "unnamed": tr("Left out, because a column cannot have such a name: {names}.", names=listed),
            "excess": tr(
                "Left out, because a node has up to {limit:,} columns: {names}.", limit=MAX_COLUMNS, names=listed
            ),
        }[cause]
    if unreadable:
        yield trn("{count:,} message is not a JSON object.", "{count:,} messages are not JSON objects.", unreadable)


class _Classifier:
    """Finds the narrowest kind of a value, with the converters that the node itself uses."""

    def __init__(self, conventions: Conventions) -> None:
        self._has_locale = conventions.order is not None
        self._point = conventions.point.encode()
        kinds = ("integer", "decimal", "float", "date", "timestamp")
        self._converters = {kind: Converter("", DeclaredType(kind), conventions) for kind in kinds}

    def kind(self, value: bytes) -> str | None:
        if value == NULL:
            return None
        if value in (b"true", b"false"):
            return "boolean"
        if value.startswith((b"{", b"[")):
            return "json"
        return self._of_string(value) if value.startswith(b'"') else self._of_number(value)

    def _of_number(self, value: bytes) -> str:
        if value.lstrip(b"-").isdigit() and self._converted("integer", value):
            return "integer"
        if self._is_decimal(value):
            return "decimal"
        # A float would round a long number that was written in full, such as the key of an invoice.
        return "float" if b"e" in value.lower() and self._converted("float", value) else "text"

    def _of_string(self, value: bytes) -> str:
        value = value.replace(b"\\/", b"/")
        if not value[1:-1].strip():
            return _BLANK
        if day := _DAY.fullmatch(value):
            kind = "timestamp" if day["time"] else "date"
            return kind if self._converted(kind, value) else "text"
        has_leading_zero = re.match(rb'"\D*0\d', value)
        if not self._has_locale or has_leading_zero or not self._is_decimal(value):
            return "text"
        return "decimal" if self._point in value else _DIGITS

    def _is_decimal(self, value: bytes) -> bool:
        written = self._converted("decimal", value)
        return written is not None and sum(digits_of(written)) <= MAX_DIGITS

    def _converted(self, kind: str, value: bytes) -> bytes | None:
        with suppress(Rejected):
            return self._converters[kind].convert(value)
        return None


def _source_types(message: Message) -> dict[str, str]:
    """Returns the types of a change event's columns. A decimal gets no bounds, since the source may widen them."""
    with suppress(Rejected):
        if header := dict(message.headers or ()).get(TYPES_HEADER):
            return {name: _OF_SOURCE.get(each.kind, "text") for name, each in read_types(header).items()}
    return {}


_parse_locale = TypeAdapter[Locale](Locale).validate_python
_parse_column_name = TypeAdapter[ColumnName](ColumnName).validate_python


def _conventions(locale: Any) -> Conventions:
    with suppress(ValidationError):
        return CONVENTIONS[_parse_locale(locale)]
    return CONVENTIONS[None]


def _is_column_name(name: str) -> bool:
    with suppress(ValidationError):
        return bool(_parse_column_name(name))
    return False
