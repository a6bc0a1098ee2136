"""Converts the server's binary forms of decimals, dates and times to the text that a query would return."""

from collections.abc import Callable

_DIGIT_BYTES = (0, 1, 1, 2, 2, 3, 3, 4, 4, 4)
"""The bytes that hold a group of this many digits."""


def decimal_size(precision: int, scale: int) -> int:
    return sum(_DIGIT_BYTES[digits] for digits in _groups(precision, scale))


def decimal_reader(precision: int, scale: int) -> Callable[[bytes], bytes]:
    """Returns a reader of decimals. Their first bit is set unless they are negative, which inverts all the others."""
    shift = 8 * decimal_size(precision, scale)
    sign_bit, all_bits = 1 << (shift - 1), (1 << shift) - 1
    groups = []
    for digits in _groups(precision, scale):
        bits = 8 * _DIGIT_BYTES[digits]
        shift -= bits
        groups.append((10**digits, shift, (1 << bits) - 1))
    unit, template = 10**scale, b"%%d.%%0%dd" % scale

    def read(data: bytes) -> bytes:
        packed, number = int.from_bytes(data) ^ sign_bit, 0
        if is_negative := packed & sign_bit:
            packed ^= all_bits
        for factor, group_shift, mask in groups:
            number = number * factor + (packed >> group_shift & mask)
        text = template % divmod(number, unit) if scale else b"%d" % number
        return b"-" + text if is_negative and number else text

    return read


def datetime_text(fields: int) -> bytes:
    """Converts the 39 bits that hold a date and a time to the second."""
    year, month = divmod(fields >> 22, 13)
    clock = fields >> 12 & 31, fields >> 6 & 63, fields & 63
    return b"%04d-%02d-%02d %02d:%02d:%02d" % (year, month, fields >> 17 & 31, *clock)


def time_parts(fields: int) -> tuple[int, int, int]:
    """Returns the hours, minutes and seconds of a time."""
    return fields >> 12 & 1023, fields >> 6 & 63, fields & 63


def _groups(precision: int, scale: int) -> list[int]:
    whole = precision - scale
    return [digits for digits in (whole % 9, *[9] * (whole // 9 + scale // 9), scale % 9) if digits]
