"""Chooses a message's partition, for topics whose order matters to an upsert."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from uuid import UUID

from confluent_kafka import murmur2

from duto_runtime.sdk.spec import Target

Partitioner = Callable[[bytes | None], int]
"""A function from a key to its partition."""

ANY = -1
"""Leaves the choice of partition to the client, which hashes the key's bytes as Java clients do."""

_LONGEST_KEY = 200
_TYPED_KEY = re.compile(
    rb"""\s*(?: (?P<uuid> \{? [0-9a-f]{8} (?:-?[0-9a-f]{4}){3} -?[0-9a-f]{12} \}? (?<!\d{32}) )
    | (?P<number> [+-]? (?:\d+\.?\d*|\.\d+) (?:e[+-]?\d+)? )
    | (?P<time> \d{4}-\d\d-\d\d (?:[T\ ][\d:.+Z\ -]+)? ) )\s*""",
    re.VERBOSE | re.IGNORECASE,
)


def partitioner(target: Target) -> Partitioner | None:
    """Returns the topic's partitioner, or None if the client chooses every message's partition."""
    if target.ordering == "total":
        return lambda key: 0
    return partial(_by_value, target.partitions) if target.ordering == "key" else None


def _by_value(partitions: int, key: bytes | None) -> int:
    """Gives equal values the same partition, however their keys are spelled."""
    if key is None:
        return 0
    if key.isdigit() and key[0] != 0x30:  # An integer without a leading zero is already canonical.
        return ANY
    return ANY if (normalized := canonical(key)) == key else murmur2(normalized, partitions)


def canonical(key: bytes) -> bytes:
    """Returns one spelling of a number, a UUID or a time, since a column takes 7, 7.0 and 007 as one value.

    Other text loses its trailing spaces and its ASCII capitals, which `char` and `citext` columns ignore. The result
    only picks the partition, so it does no harm where a text column keeps such keys apart.
    """
    if len(key) > _LONGEST_KEY or (match := _TYPED_KEY.fullmatch(key)) is None:
        return key.rstrip(b" ").lower()
    text = key.strip().decode()
    with suppress(ValueError, ArithmeticError):
        if match.lastgroup == "uuid":
            return str(UUID(text)).encode()
        if match.lastgroup == "number":
            number = Decimal(text)
            whole = not number or (number.adjusted() < _LONGEST_KEY and number == number.to_integral_value())
            return repr(int(number) if whole else float(number)).encode()
        time = datetime.fromisoformat(text.upper())
        time = time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
        return time.isoformat().removesuffix("T00:00:00").encode()
    return key.strip().lower()
