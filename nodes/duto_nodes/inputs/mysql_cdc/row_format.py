"""Joins values that are JSON already into the keys and values of events."""

from collections.abc import Mapping, Sequence
from operator import itemgetter

from duto_nodes.formats.changes import Kind, SourceType
from duto_nodes.inputs.mysql_cdc.values import JSON_NULL, encode


class RowFormat:
    """Holds templates for the `%` of bytes, which is several times faster than encoding a dictionary for each row."""

    def __init__(self, types: Mapping[str, SourceType], key: Sequence[str]) -> None:
        names = list(types)
        self.write_value = _template(names).__mod__
        """Takes a tuple with a row's values."""
        self._write_key = _template(key).__mod__
        self._key_values = itemgetter(*map(names.index, key))
        self.documents = [(index, name) for index, name in enumerate(names) if types[name].kind == Kind.JSON]

    def write_key(self, row: tuple[bytes, ...]) -> bytes:
        return self._write_key(self._key_values(row))

    def write_keys(self, rows: Sequence[tuple[bytes, ...]]) -> list[bytes]:
        return list(map(self._write_key, map(self._key_values, rows)))

    def json_nulls(self, row: tuple[bytes, ...]) -> list[str]:
        return [name for index, name in self.documents if row[index] is JSON_NULL]


def _template(names: Sequence[str]) -> bytes:
    return b"{%b}" % b",".join(encode(name).replace(b"%", b"%%") + b":%b" for name in names)
