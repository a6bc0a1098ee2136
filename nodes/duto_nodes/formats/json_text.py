"""Checking that a value is JSON, without building it."""

import msgspec

from duto_i18n import tr
from duto_runtime.sdk.errors import Rejected

scan = msgspec.json.Decoder(msgspec.Raw).decode
"""Raises `ValueError` or `RecursionError`. Of bytes, it does not check that they are UTF-8."""


def require_json(value: bytes) -> bytes:
    """The value as it is. Raises `Rejected`."""
    try:
        scan(value.decode())
    except (ValueError, RecursionError) as error:
        raise Rejected(tr("the value is not JSON: {error}", error=error)) from None
    return value
