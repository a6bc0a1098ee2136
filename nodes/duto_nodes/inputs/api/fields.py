"""Reads a row's key and cursor, and says why a row has none."""

from collections.abc import Callable

from duto_i18n import tr
from duto_nodes.formats.json_keys import MissingKey, field_reader
from duto_runtime import Rejected


class NoSuchField(Rejected):
    """The row does not have the field at all."""


def key_reader(path: str | None) -> Callable[[bytes], bytes | None]:
    return reader(path, "key") if path else lambda row: None


def reader(path: str, setting: str) -> Callable[[bytes], bytes | None]:
    """Returns a function that reads the field which a setting names, or raises `Rejected`."""
    read_field = field_reader(path)

    def read(row: bytes) -> bytes | None:
        try:
            return read_field(row)
        except MissingKey as missing:
            if missing.value is None:
                raise NoSuchField(
                    tr('the row has no field "{field}", which `{setting}` names', field=path, setting=setting)
                ) from None
            raise Rejected(
                tr(
                    'the row has {value} in the field "{field}", where `{setting}` needs text or a number',
                    value=missing.value,
                    field=path,
                    setting=setting,
                )
            ) from None
        except (ValueError, RecursionError) as error:
            raise Rejected(tr("the row cannot be read as JSON: {error}", error=error)) from None

    return read
