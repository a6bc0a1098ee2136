"""Turns the rows of a page into messages, and finds the rows that cannot be messages."""

from collections.abc import Sequence
from contextlib import suppress
from time import time as clock
from typing import Any, NamedTuple

from duto_i18n import tr
from duto_nodes.inputs.api.config import ApiConfig
from duto_nodes.inputs.api.cursors import KINDS, UNREADABLE, infer_kind
from duto_nodes.inputs.api.fields import NoSuchField, key_reader, reader
from duto_runtime import MAX_MESSAGE_BYTES, Message, Misconfigured, Rejected
from duto_runtime.sdk.message import MAX_RECORD_BYTES

_SAMPLE_ROWS = 1000


class Row(NamedTuple):
    """A row to send. With a `problem`, it is a dead letter."""

    message: Message
    digest: bytes
    problem: str | None


class RowReader:
    def __init__(self, config: ApiConfig) -> None:
        self._cursor = config.cursor
        self._read_key = key_reader(config.key)
        self._read_cursor = reader(config.cursor, "cursor") if config.cursor else None

    def require_fields(self, rows: Sequence[bytes]) -> None:
        """Fails if there are several objects and none has the key or the cursor, since the setting is then wrong."""
        objects = [row for row in rows if row.startswith(b"{")]
        for read in filter(None, (self._read_key, self._read_cursor)):
            missing = []
            for row in objects:
                try:
                    read(row)
                except NoSuchField as error:
                    missing.append(error)
                    continue
                except Rejected:
                    pass
                break
            if len(missing) == len(objects) > 1:
                raise Misconfigured(
                    tr("{problem}, and nor has any other row of the first page. Correct it", problem=missing[0])
                )

    def cursor_kind(self, rows: Sequence[bytes]) -> str | None:
        """Returns the kind of cursor that the first rows have, or None if they show none."""
        texts = []
        for row in rows if self._read_cursor else ():
            with suppress(Rejected):
                texts.append(self._cursor_text(row))
            if len(texts) == _SAMPLE_ROWS:
                break
        return infer_kind([text for text in texts if text])

    def cursors(self, rows: Sequence[bytes], kind: str | None) -> tuple[list[Any], dict[Any, str], dict[int, str]]:
        """Returns each row's cursor value, the text of each value, and the problem of each row whose value is None."""
        if not self._read_cursor:
            return [None] * len(rows), {}, {}
        values, texts, problems = [], {}, {}
        parse = KINDS[kind].parse if kind else _unreadable
        for index, row in enumerate(rows):
            value = None
            try:
                value = parse(text := self._cursor_text(row))
                texts[value] = text
            except Rejected as error:
                problems[index] = str(error)
            except UNREADABLE:
                label = KINDS[kind].label if kind else tr("number or date")
                problems[index] = tr('the cursor "{field}" is no {kind}', field=self._cursor, kind=label)
            values.append(value)
        return values, texts, problems

    def row(self, value: bytes, digest: bytes, problem: str | None, page: int, position: int) -> Row:
        """Makes a row's message or dead letter. `page` and `position` count from 1."""
        key = None
        try:
            if not value.startswith(b"{"):
                raise Rejected(tr("the row is not a JSON object"))
            key = self._read_key(value)
            if len(value) > MAX_MESSAGE_BYTES or len(value) + len(key or b"") > MAX_RECORD_BYTES:
                key = None
                raise Rejected(
                    tr(
                        "the row has {size:,} bytes, and the limit is {limit:,}. Only its start is kept",
                        size=len(value),
                        limit=MAX_MESSAGE_BYTES,
                    )
                )
        except Rejected as error:
            problem = str(error)
        if problem is None:
            return Row(Message(key, value), digest, None)
        # The time tells it from a dead letter that another poll found in the same place.
        place = {"partition": page, "offset": position, "timestamp": int(clock() * 1000)}
        reason = tr("page {page}, row {position}: {problem}", page=page, position=position, problem=problem)
        return Row(Message(key, value[:MAX_MESSAGE_BYTES], topic="page", **place), digest, reason)  # type: ignore[arg-type]

    def _cursor_text(self, row: bytes) -> str:
        assert self._read_cursor is not None
        return (self._read_cursor(row) or b"").decode().strip()


def _unreadable(text: str) -> Any:
    raise ValueError
