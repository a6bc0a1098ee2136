"""Joins values that are JSON already into the keys and values of events."""

from collections.abc import Sequence
from operator import itemgetter

from duto_nodes.inputs.mysql_cdc.values import encode


class RowFormat:
    """Holds templates for the `%` of bytes, which is several times faster than encoding a dictionary for each row."""

    def __init__(self, names: Sequence[str], key: Sequence[str]) -> None:
        self.write_value = _template(names).__mod__
        """Takes a tuple with a row's values."""
        self._write_key = _template(key).__mod__
        self._key_values = itemgetter(*map(names.index, key))

    def write_key(self, row: tuple[bytes, ...]) -> bytes:
        return self._write_key(self._key_values(row))


def _template(names: Sequence[str]) -> bytes:
    return b"{%b}" % b",".join(encode(name).replace(b"%", b"%%") + b":%b" for name in names)
