"""Holds sets of global transaction ids, which MySQL and MariaDB write in different ways."""

import re
import struct
from abc import ABC, abstractmethod
from uuid import UUID

Gtid = tuple[str, int]
"""A transaction's source and number. The source is MySQL's `uuid` or `uuid:tag`, or MariaDB's `domain-server`."""


class GtidSet(ABC):
    """The transactions up to some place in a log. Its text is what the server writes, and it is stored."""

    @staticmethod
    @abstractmethod
    def name(gtid: Gtid) -> str: ...

    @abstractmethod
    def add(self, gtid: Gtid) -> None: ...

    @abstractmethod
    def has(self, gtid: Gtid) -> bool: ...

    @abstractmethod
    def includes(self, other: "GtidSet") -> bool: ...

    @abstractmethod
    def last(self) -> list[Gtid]:
        """Returns the last transaction of each source."""

    @abstractmethod
    def before(self, gtid: Gtid) -> "GtidSet":
        """Returns the set to read from so that this transaction is the first of its source."""


class MySqlGtids(GtidSet):
    def __init__(self, text: str) -> None:
        self._ranges: dict[str, list[list[int]]] = {}
        """The first and last number of each range, in order, by source."""
        for member in re.findall(r"[^,\s]+", text):
            uuid, *parts = member.split(":")
            source = uuid
            for part in parts:
                if part[0].isdecimal():
                    first, _, last = part.partition("-")
                    self._add_range(source, int(first), int(last or first))
                else:
                    source = f"{uuid}:{part}"

    def __str__(self) -> str:
        return ",".join(
            ":".join([source, *(str(first) if first == last else f"{first}-{last}" for first, last in ranges)])
            for source, ranges in sorted(self._ranges.items())
        )

    @staticmethod
    def name(gtid: Gtid) -> str:
        return f"{gtid[0]}:{gtid[1]}"

    def add(self, gtid: Gtid) -> None:
        source, number = gtid
        if (ranges := self._ranges.get(source)) and ranges[-1][1] == number - 1:
            ranges[-1][1] = number
        else:
            self._add_range(source, number, number)

    def has(self, gtid: Gtid) -> bool:
        ranges = self._ranges.get(gtid[0], [])
        return bool(ranges) and gtid[1] <= ranges[-1][1] and any(first <= gtid[1] <= last for first, last in ranges)

    def includes(self, other: GtidSet) -> bool:
        assert isinstance(other, MySqlGtids)
        return all(
            any(start <= first and last <= end for start, end in self._ranges.get(source, ()))
            for source, ranges in other._ranges.items()
            for first, last in ranges
        )

    def last(self) -> list[Gtid]:
        return [(source, ranges[-1][1]) for source, ranges in self._ranges.items()]

    def before(self, gtid: Gtid) -> "MySqlGtids":
        earlier = MySqlGtids("")
        for source, ranges in self._ranges.items():
            for first, last in ranges:
                if first <= (end := min(last, gtid[1] - 1) if source == gtid[0] else last):
                    earlier._add_range(source, first, end)
        return earlier

    def encode(self) -> bytes:
        """Returns the set as a request for the log holds it. Only servers that have tags know the form with them."""
        has_tags = any(":" in source for source in self._ranges)
        parts = [struct.pack("<Q", 1 << 56 | len(self._ranges) << 8 | 1 if has_tags else len(self._ranges))]
        for source, ranges in sorted(self._ranges.items()):
            uuid, _, tag = source.partition(":")
            parts += UUID(uuid).bytes, has_tags * (bytes([2 * len(tag)]) + tag.encode()), struct.pack("<Q", len(ranges))
            parts += (struct.pack("<QQ", first, last + 1) for first, last in ranges)
        return b"".join(parts)

    def _add_range(self, source: str, first: int, last: int) -> None:
        merged: list[list[int]] = []
        for start, end in sorted([*self._ranges.get(source, ()), [first, last]]):
            if merged and start <= merged[-1][1] + 1:
                merged[-1][1] = max(merged[-1][1], end)
            else:
                merged.append([start, end])
        self._ranges[source] = merged


class MariaDbGtids(GtidSet):
    """Holds the last transaction of each replication domain, in which the numbers rise whichever server writes."""

    def __init__(self, text: str) -> None:
        self._last: dict[str, Gtid] = {}
        for source, number in re.findall(r"(\d+-\d+)-(\d+)", text):
            self.add((source, int(number)))

    def __str__(self) -> str:
        return ",".join(sorted(map(self.name, self._last.values())))

    @staticmethod
    def name(gtid: Gtid) -> str:
        return f"{gtid[0]}-{gtid[1]}"

    def add(self, gtid: Gtid) -> None:
        self._last[gtid[0].partition("-")[0]] = gtid

    def has(self, gtid: Gtid) -> bool:
        source, number = self._last.get(gtid[0].partition("-")[0], ("", 0))
        return source == gtid[0] and gtid[1] <= number

    def includes(self, other: GtidSet) -> bool:
        assert isinstance(other, MariaDbGtids)
        return all(domain in self._last and self._last[domain][1] >= gtid[1] for domain, gtid in other._last.items())

    def last(self) -> list[Gtid]:
        return list(self._last.values())

    def before(self, gtid: Gtid) -> "MariaDbGtids":
        earlier = MariaDbGtids(str(self))
        earlier.add((gtid[0], gtid[1] - 1))
        earlier._last = {domain: last for domain, last in earlier._last.items() if last[1]}
        return earlier
