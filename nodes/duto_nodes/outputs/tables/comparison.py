"""Holds what every table Output does to compare one of its tables with a source's, for `duto verify`."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from operator import add
from types import NoneType
from typing import Any

from duto_i18n import tr
from duto_nodes.formats.changes import JSON_NULLS_HEADER, TYPES_HEADER, Kind, SourceType, read_types
from duto_nodes.outputs.tables.batches import Messages, load_or_reject
from duto_nodes.outputs.tables.config import TableConfig
from duto_nodes.outputs.tables.names import TableTemplate
from duto_nodes.outputs.tables.rows import ABSENT, Absent, FieldValues, RowReader, Rows
from duto_runtime.sdk.comparison import DestinationSide, Incomparable, Row, RowId, SourceSide
from duto_runtime.sdk.errors import Misconfigured, Rejected
from duto_runtime.sdk.message import Message


class TableSide(DestinationSide):
    """Reads messages as the Output does, and lets the database say what it would store for them."""

    def __init__(self, config: TableConfig, source: SourceSide, topic: str) -> None:
        if config.key and set(config.key) != set(source.key):
            raise Misconfigured(
                tr(
                    "the Output's `key` is ({key}), and the key of {table} is ({source_key}). Only rows with the "
                    "same key can be compared",
                    key=", ".join(config.key),
                    table=source.name,
                    source_key=", ".join(source.key),
                )
            )
        self.requested_name = TableTemplate(config.table).render(Message(headers=source.headers, topic=topic))
        self.key = list(source.key)
        self._types_header = dict(source.headers)[TYPES_HEADER] or b""
        types = read_types(self._types_header)
        self.columns, self._has_json = list(types), SourceType(Kind.JSON) in types.values()
        self._reader = RowReader(config.model_copy(update={"mode": "append", "key": []}))

    def use_columns(self, is_generated: Mapping[str, bool]) -> None:
        """Takes the fields that have a column. Any other must be null, and one for a generated column is ignored."""
        self.stored = [field for field, generated in is_generated.items() if not generated]
        """The first of `columns`. There are none if the table does not exist."""
        self.columns = [*self.stored, *(field for field in self.columns if field not in is_generated)]

    @abstractmethod
    def select_stored(self, ids: Sequence[RowId]) -> dict[RowId, Row]:
        """Works like `fetch`, for only the fields in `stored`."""

    @abstractmethod
    def select_ids(self, keys: Mapping[str, FieldValues]) -> list[RowId]:
        """Returns the id of each key, or raises `Rejected` if the table cannot hold one of them."""

    @abstractmethod
    def select_rows(self, fields: Mapping[str, FieldValues]) -> list[Row]:
        """Returns what `fetch` would give for these fields, or raises `Rejected` if a value does not fit."""

    def fetch(self, ids: Sequence[RowId]) -> dict[RowId, Row]:
        rows = self.select_stored(ids) if self.stored and ids else {}
        nulls = (None,) * (len(self.columns) - len(self.stored))
        return {id: row + nulls for id, row in rows.items()}

    def identify(self, keys: Sequence[bytes]) -> list[RowId | None]:
        def select(start: int, stop: int) -> list[RowId]:
            fields = self._parse(keys[start:stop]).fields
            if any(name not in fields or fields[name].value_types & {NoneType, Absent} for name in self.key):
                raise Rejected(tr("the message has no key"))
            return self.select_ids({name: fields[name] for name in self.key})

        return _each_or_else(len(keys), select, None) if self.stored else [None] * len(keys)

    def convert(self, messages: Sequence[Message]) -> list[Row]:
        if not (self.stored and messages):
            return [(Incomparable.UNKNOWN,)] * len(messages)
        json_nulls = [message.header(JSON_NULLS_HEADER) for message in messages] if self._has_json else ()
        rows = self._parse([message.value for message in messages], json_nulls)
        absent = FieldValues([ABSENT] * rows.count)
        fields = {name: rows.fields.get(name, absent) for name in self.columns}
        unstored = [
            [None if value is None else Incomparable.REFUSED for value in fields.pop(name).values]
            for name in self.columns[len(self.stored) :]
        ]
        converted = self._convert(fields)
        return list(map(add, converted, zip(*unstored, strict=True))) if unstored else converted

    def _convert(self, fields: Mapping[str, FieldValues]) -> list[Row]:
        if not any(field.has_absent for field in fields.values()):
            with suppress(Rejected):
                return self.select_rows(fields)
        return list(zip(*(self._convert_column(name, field) for name, field in fields.items()), strict=True))

    def _convert_column(self, name: str, field: FieldValues) -> list[Any]:
        present = [value for value in field.values if value is not ABSENT]

        def select(start: int, stop: int) -> list[Any]:
            return [value for (value,) in self.select_rows({name: FieldValues(present[start:stop], field.source_type)})]

        converted = iter(_each_or_else(len(present), select, Incomparable.REFUSED))
        return [Incomparable.UNKNOWN if value is ABSENT else next(converted) for value in field.values]

    def _parse(self, objects: Sequence[bytes | None], json_nulls: Sequence[bytes | None] = ()) -> Rows:
        return self._reader.read(Messages(objects, objects, [self._types_header], json_nulls))


def _each_or_else(count: int, select: Callable[[int, int], list[Any]], refused: Any) -> list[Any]:
    """Returns what `select` gives for each index, and `refused` for each index that makes it raise `Rejected`."""
    results: list[Any] = []
    load_or_reject(count, lambda start, stop: results.extend(select(start, stop)), lambda *_: results.append(refused))
    return results
