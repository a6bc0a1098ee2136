"""How two results differ, field by field. JSON numbers are compared by their digits, so 19.90 is not 19.9."""

import re
from base64 import b64encode
from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Iterator, Sequence
from itertools import islice, zip_longest
from typing import Any

import msgspec

from duto_controlplane.trials.models import Difference
from duto_i18n import tr
from duto_runtime import Message
from duto_runtime.secrets.redaction import Redactor

MAX_DIFFERENCES = 100
"""For one message."""
ABSENT: Any = object()

Fields = dict[str, Any]
"""The parts of a result by name. Bytes stay bytes unless they are a value that has fields."""
Pair = tuple[Fields | None, Fields | None]

_DEEPEST = 100
_LONGEST_TEXT = 2000
_parse = msgspec.json.Decoder(float_hook=msgspec.Raw).decode


def fields(message: Message) -> Fields:
    return {"key": message.key, "value": _value(message.value), "headers": dict(message.headers or ())}


def _value(content: bytes | None) -> Any:
    """Only an object or an array is parsed: the text `null` must differ from a null value, which is a delete."""
    try:
        parsed = None if content is None else _parse(content)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return content
    return parsed if isinstance(parsed, dict | list) else content


def pairing(before: Sequence[Hashable], after: Sequence[Hashable]) -> list[tuple[int | None, int | None]]:
    """Indexes of results that stand for each other: first those that go to the same place, then the rest in order."""
    waiting: defaultdict[Hashable, deque[int]] = defaultdict(deque)
    for index, place in enumerate(after):
        waiting[place].append(index)
    matched = {index: waiting[place].popleft() for index, place in enumerate(before) if waiting[place]}
    left = (index for index in range(len(before)) if index not in matched)
    return [*matched.items(), *zip_longest(left, sorted(index for rest in waiting.values() for index in rest))]


def without_lines(error: str) -> str:
    """An error is the same error when its code has only moved."""
    return re.sub(r"\bline \d+:", "line:", error)


class Differ:
    def __init__(self, ignored: Collection[str], redact: Redactor) -> None:
        self._ignored = set(ignored)
        self._redact = redact

    def of_results(self, pairs: Sequence[Pair]) -> list[Difference]:
        """Only the parts that the first of a pair has are compared."""
        found = (
            self.difference(path, before, after, number if len(pairs) > 1 else None)
            for number, pair in enumerate(pairs, 1)
            for path, before, after in self._of_pair(*pair)
        )
        return list(islice(found, MAX_DIFFERENCES))

    def difference(self, path: str, before: Any, after: Any, result: int | None = None) -> Difference:
        return Difference(result=result, path=self._redact(path), before=self._shown(before), after=self._shown(after))

    def _of_pair(self, before: Fields | None, after: Fields | None) -> Iterator[tuple[str, Any, Any]]:
        if before is None or after is None:
            yield "result", _whole(before), _whole(after)
            return
        for name in before:
            yield from self._walk(name, before[name], after[name], 0)

    def _walk(self, path: str, before: Any, after: Any, depth: int) -> Iterator[tuple[str, Any, Any]]:
        if self._ignored and not self._ignored.isdisjoint((path, re.sub(r"\[\d+\]", "[*]", path))):
            return
        if isinstance(before, dict) and isinstance(after, dict) and depth < _DEEPEST:
            for name in before | after:
                yield from self._walk(f"{path}.{name}", before.get(name, ABSENT), after.get(name, ABSENT), depth + 1)
        elif isinstance(before, list) and isinstance(after, list) and depth < _DEEPEST:
            for index, pair in enumerate(zip_longest(before, after, fillvalue=ABSENT)):
                yield from self._walk(f"{path}[{index}]", *pair, depth + 1)
        elif type(before) is not type(after) or before != after:
            yield path, before, after

    def _shown(self, value: Any) -> str | None:
        if value is ABSENT:
            return None
        if isinstance(value, bytes):
            content = self._redact.in_bytes(value)
            try:
                value = content.decode()
            except UnicodeDecodeError:
                return _clipped(f"base64:{b64encode(content).decode()}")
        return _clipped(self._redact(msgspec.json.encode(value).decode()))


def _whole(result: Fields | None) -> Any:
    return ABSENT if result is None else result.get("value", tr("any value"))


def _clipped(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"
