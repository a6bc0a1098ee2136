"""Checks JSON, and splits an object into its fields, without building the values."""

import msgspec

from duto_i18n import tr
from duto_runtime.sdk.errors import Rejected

scan_json = msgspec.json.Decoder(msgspec.Raw).decode
"""Checks the syntax of JSON, and returns it as `Raw`. Raises `ValueError` or `RecursionError`.

It does not check that bytes are UTF-8.
"""

Fields = dict[str, msgspec.Raw]
decode_fields = msgspec.json.Decoder(Fields).decode
"""Splits a JSON object into the bytes of its values, so that no number is rewritten."""

DECODE_ERRORS = (msgspec.DecodeError, UnicodeError, RecursionError)


def require_json(value: bytes) -> bytes:
    """Returns the value as it is, or raises `Rejected` unless it is JSON in UTF-8."""
    try:
        scan_json(value.decode())
    except (ValueError, RecursionError) as error:
        raise Rejected(tr("the value is not JSON: {error}", error=error)) from None
    return value
