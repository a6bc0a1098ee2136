"""Turns the rows of a page into messages, and finds the rows that cannot be messages."""

from collections.abc import Sequence
from operator import itemgetter
from time import time as clock
from typing import Any

import msgspec

from duto_i18n import tr
from duto_nodes.inputs.api.config import ApiConfig
from duto_nodes.inputs.api.cursors import KINDS, infer_kind, parse_all
from duto_nodes.inputs.api.fields import read_columns
from duto_nodes.inputs.api.last_sent import identity_of
from duto_nodes.sources.api.page import Page
from duto_nodes.sources.fields import NoSuchField
from duto_runtime import MAX_MESSAGE_BYTES, Message, Misconfigured
from duto_runtime.sdk.message import MAX_RECORD_BYTES

_SAMPLE_ROWS = 1000
_OPENING_BRACE = ord("{")
_ALWAYS_FITS = MAX_RECORD_BYTES // 2
"""A row of this size fits in a message, whatever part of it is the key."""


class Row(msgspec.Struct, gc=False):
    """A row to send. With a `problem`, it is a dead letter."""

    message: Message
    digest: bytes
    problem: str | None = None
    identity: bytes | None = None
    """It is set if an earlier version of the row may have been sent."""


class PageRows:
    """Holds the rows of one page, with their keys and cursors."""

    def __init__(self, page: Page, number: int, config: ApiConfig, kind: str | None) -> None:
        """`number` counts from 1. Without the cursor's `kind`, it is inferred from these rows."""
        self.values = values = list(map(bytes, page.rows))
        self._number = number
        paths = {"cursor": config.cursor, "key": config.key}
        self._columns = columns = read_columns(values, {name: path for name, path in paths.items() if path})
        self._keys = columns["key"].texts if config.key else [None] * len(values)
        self.problems = {index: str(error) for each in columns.values() for index, error in each.problems.items()}
        """By index, why a row is a dead letter."""
        self.kind = kind
        self.cursors: list[Any] = [None] * len(values)
        """Each row's cursor as a value to compare, or None."""
        self.cursor_texts = [""] * len(values)
        """Each row's cursor as the API wrote it."""
        if config.cursor:
            self._parse_cursors(config.cursor)
        self._find_unsendable()

    def require_fields(self) -> None:
        """Fails if there are several rows and none has the key or the cursor, since the setting is then wrong."""
        for _, problems in self._columns.values():
            missing = [error for error in problems.values() if isinstance(error, NoSuchField)]
            if len(missing) == len(self.values) > 1:
                raise Misconfigured(
                    tr(
                        "{problem}, and nor has any other row of the first page. Correct it, or set records",
                        problem=missing[0],
                    )
                )

    def rows(self, indexes: Sequence[int], digests: Sequence[bytes]) -> list[Row]:
        keys, values, problems = self._keys, self.values, self.problems
        return [
            self._dead_letter(index, digest) if index in problems else Row(Message(keys[index], values[index]), digest)
            for index, digest in zip(indexes, digests, strict=True)
        ]

    def identity(self, index: int) -> bytes:
        return identity_of(self._keys[index] or b"", self.cursor_texts[index])

    def reason(self, index: int) -> str:
        problem = self.problems[index]
        return tr("page {page}, row {position}: {problem}", page=self._number, position=index + 1, problem=problem)

    def _dead_letter(self, index: int, digest: bytes) -> Row:
        key, value = self._keys[index], self.values[index][:MAX_MESSAGE_BYTES]
        key = key and key[: MAX_RECORD_BYTES - MAX_MESSAGE_BYTES]
        # The time tells it from a dead letter that another poll found in the same place.
        now = int(clock() * 1000)
        message = Message(key, value, topic="page", partition=self._number, offset=index + 1, timestamp=now)
        return Row(message, digest, self.reason(index))

    def _parse_cursors(self, field: str) -> None:
        self.cursor_texts = texts = [raw.decode().strip() if raw else "" for raw in self._columns["cursor"].texts]
        self.kind = self.kind or infer_kind([*filter(None, dict.fromkeys(texts))][:_SAMPLE_ROWS])
        self.cursors = parse_all(self.kind, texts)
        if None in self.cursors:
            label = KINDS[self.kind].label if self.kind else tr("number or date")
            problem = tr('the cursor "{field}" is no {kind}', field=field, kind=label)
            self.problems = {index: problem for index, each in enumerate(self.cursors) if each is None} | self.problems

    def _find_unsendable(self) -> None:
        """Finds the rows that are no objects, or too large."""
        if set(map(itemgetter(0), self.values)) == {_OPENING_BRACE} and max(map(len, self.values)) <= _ALWAYS_FITS:
            return
        for index, value in enumerate(self.values):
            if value[0] != _OPENING_BRACE:
                self.problems[index] = tr("the row is not a JSON object")
            elif len(value) > _ALWAYS_FITS:
                has_room_for_key = len(value) + len(self._keys[index] or b"") <= MAX_RECORD_BYTES
                if len(value) > MAX_MESSAGE_BYTES or not has_room_for_key:
                    self.problems[index] = tr(
                        "the row has {size:,} bytes, which is too large for a message. Only its first MiB is kept",
                        size=len(value),
                    )
