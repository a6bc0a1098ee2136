"""Compares two results field by field. JSON numbers are compared by their digits, so 19.90 is not 19.9."""

import re
from base64 import b64encode
from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Iterator, Sequence
from itertools import islice, zip_longest
from typing import Any

import msgspec

from duto_controlplane.trials.models import Difference
from duto_runtime import Message
from duto_runtime.secrets.redaction import Redactor

MAX_DIFFERENCES = 100
"""The most differences that are reported for one message."""
ABSENT: Any = object()
"""The placeholder for a part that one side does not have. None would mean null."""

Fields = dict[str, Any]
"""The parts of a result by name. They are bytes, except a value that is a JSON object or array."""
Pair = tuple[Fields | None, Fields | None]

_MAX_DEPTH = 100
_MAX_TEXT_LENGTH = 2000
_decode_json = msgspec.json.Decoder(float_hook=msgspec.Raw).decode


def message_fields(message: Message) -> Fields:
    return {"key": message.key, "value": _parse_value(message.value), "headers": dict(message.headers or ())}


def _parse_value(content: bytes | None) -> Any:
    """Parses only an object or an array, so that the text `null` differs from a null value, which is a delete."""
    try:
        parsed = None if content is None else _decode_json(content)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return content
    return parsed if isinstance(parsed, dict | list) else content


def pair_results(before: Sequence[Hashable], after: Sequence[Hashable]) -> list[tuple[int | None, int | None]]:
    """Pairs the indexes of two lists of results: first those with equal targets, and then the rest in order."""
    unpaired: defaultdict[Hashable, deque[int]] = defaultdict(deque)
    for index, target in enumerate(after):
        unpaired[target].append(index)
    paired = {index: unpaired[target].popleft() for index, target in enumerate(before) if unpaired[target]}
    rest_before = (index for index in range(len(before)) if index not in paired)
    rest_after = sorted(index for indexes in unpaired.values() for index in indexes)
    return [*paired.items(), *zip_longest(rest_before, rest_after)]


def without_line_numbers(error: str) -> str:
    """Removes the line numbers from an error, so that it compares equal when its code has only moved."""
    return re.sub(r"\bline \d+:", "line:", error)


class Differ:
    """Lists the differences between results, without the ignored parts and with secrets redacted."""

    def __init__(self, ignored: Collection[str], redact: Redactor) -> None:
        self._ignored = set(ignored)
        self._redact = redact

    def compare_results(self, pairs: Sequence[Pair]) -> list[Difference]:
        """Returns the differences within each pair. Only the parts that the first of a pair has are compared."""
        differences = (
            self.difference(path, before, after, number if len(pairs) > 1 else None)
            for number, pair in enumerate(pairs, 1)
            for path, before, after in self._compare_pair(*pair)
        )
        return list(islice(differences, MAX_DIFFERENCES))

    def difference(self, path: str, before: Any, after: Any, result: int | None = None) -> Difference:
        return Difference(
            result=result, path=self._redact(path), before=self._format(before), after=self._format(after)
        )

    def _compare_pair(self, before: Fields | None, after: Fields | None) -> Iterator[tuple[str, Any, Any]]:
        if before is None or after is None:
            yield "result", _unpaired_value(before), _unpaired_value(after)
            return
        for name in before:
            yield from self._walk(name, before[name], after[name], 0)

    def _walk(self, path: str, before: Any, after: Any, depth: int) -> Iterator[tuple[str, Any, Any]]:
        if self._ignored and not self._ignored.isdisjoint((path, re.sub(r"\[\d+\]", "[*]", path))):
            return
        if isinstance(before, dict) and isinstance(after, dict) and depth < _MAX_DEPTH:
            for name in before | after:
                yield from self._walk(f"{path}.{name}", before.get(name, ABSENT), after.get(name, ABSENT), depth + 1)
        elif isinstance(before, list) and isinstance(after, list) and depth < _MAX_DEPTH:
            for index, pair in enumerate(zip_longest(before, after, fillvalue=ABSENT)):
                yield from self._walk(f"{path}[{index}]", *pair, depth + 1)
        elif type(before) is not type(after) or before != after:
            yield path, before, after

    def _format(self, value: Any) -> str | None:
        """Returns the value as JSON, or as base64 if it is not UTF-8."""
        if value is ABSENT:
            return None
        if isinstance(value, bytes):
            content = self._redact.in_bytes(value)
            try:
                value = content.decode()
            except UnicodeDecodeError:
                return _truncate(f"base64:{b64encode(content).decode()}")
        return _truncate(self._redact(msgspec.json.encode(value).decode()))


def _unpaired_value(result: Fields | None) -> Any:
    """Returns what is shown for a result that has no partner. A case need not say what value it expects."""
    return ABSENT if result is None else result.get("value", "any value")  # verbatim


def _truncate(text: str) -> str:
    return text if len(text) <= _MAX_TEXT_LENGTH else f"{text[:_MAX_TEXT_LENGTH]}…"
