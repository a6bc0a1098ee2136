"""Reads the field of a row that a setting such as `key` names, and says why a row has none."""

from functools import cache

from duto_i18n import tr
from duto_nodes.formats.json_keys import MissingKey, field_reader
from duto_runtime import Rejected

_field_reader = cache(field_reader)


class NoSuchField(Rejected):
    """The row does not have the field at all."""


def read_field(row: bytes, path: str, setting: str) -> bytes | None:
    """Returns the field that a setting names, or raises `Rejected`."""
    try:
        return _field_reader(path)(row)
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
