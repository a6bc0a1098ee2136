"""Reading single values without losing a digit."""

import base64
from decimal import Decimal
from typing import Any

import msgspec

from duto_runtime.sdk.errors import Rejected

encode = msgspec.json.Encoder(enc_hook=lambda _absent: None).encode


def as_json(value: Any) -> str:
    return encode(value).decode()


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else as_json(value)


def as_decimal(text: str) -> Decimal | None:
    """None for what is no finite number."""
    try:
        number = Decimal(text)
    except ArithmeticError:
        return None
    return number if number.is_finite() else None


def decimals(number: Decimal) -> int:
    """The place of the last digit that is not zero, counted from the decimal point."""
    _, digits, exponent = number.as_tuple()
    return len(bytes(digits).rstrip(b"\0")) - len(digits) - int(exponent)


def fits_double(number: Decimal) -> bool:
    """Whether it would be read back as the same number."""
    return Decimal(repr(float(number))) == number


def from_base64(value: Any) -> bytes:
    """The bytes of a change event's field."""
    try:
        return base64.b64decode(value, validate=True)
    except (ValueError, TypeError):
        raise Rejected(f"{as_text(value)[:100]} is not base64") from None
