"""Defines the base class of benchmark jobs."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from hashlib import blake2b
from typing import ClassVar, NamedTuple

from bench import orders
from bench.clock import Failed, Timing
from bench.run_context import Node, RunContext


class Digest(NamedTuple):
    """Holds a count of records, and a checksum of them that does not depend on their order."""

    records: int
    checksum: int

    @classmethod
    def of(cls, records: Iterable[bytes]) -> "Digest":
        count = checksum = 0
        for record in records:
            count += 1
            checksum += int.from_bytes(blake2b(record, digest_size=8).digest())
        return cls(count, checksum)

    def require(self, found: "Digest", place: str) -> None:
        if found.records != self.records:
            raise Failed(f"{place} holds {found.records:,} records, and {self.records:,} were sent")
        if found.checksum != self.checksum:
            raise Failed(f"{place} holds {found.records:,} records, but not the ones that were sent")


class Job(RunContext, ABC):
    """One run of one benchmark. To add a job, put a module in `bench/jobs` that names its class `JOB`.

    The runner publishes `nodes`, pauses node `subject`, calls `fill`, and times the node from its resume until `done`.
    Then it calls `check`. `baseline` runs before the resume or after the check, with that node paused.
    """

    title: ClassVar[str]
    rival: ClassVar[str]
    """What the baseline is."""
    target: ClassVar[float]
    """The least that Duto's rate may be, as a share of the baseline's."""
    share: ClassVar[float] = 1
    """The part of the backlog that it takes, for a destination that is slow."""
    subject: ClassVar[int] = 2

    def committed(self, group: str | None = None) -> bool:
        """Says whether a group, by default the subject's, has committed a backlog that holds no transaction markers."""
        group = group or f"{self.pipeline}-n{self.subject}-v1"
        return sum(self.group_offsets(group).values()) >= self.messages

    @abstractmethod
    def nodes(self) -> list[Node]:
        """Prepares the destination, and returns the pipeline's nodes."""

    def fill(self) -> None:
        """Puts the backlog in place. By default, orders are posted to node 1, which is `orders.INPUT`."""
        orders.post(self.testbed.nodes(self.pipeline)[1]["endpoint"], self.messages)

    @abstractmethod
    def done(self) -> bool:
        """Says whether the destination has committed the whole backlog. It is polled while timing, so keep it cheap."""

    @abstractmethod
    def check(self) -> None:
        """Reads everything back from the destination, and raises `Failed` unless it is exactly what was sent."""

    @abstractmethod
    def baseline(self) -> Timing:
        """Times the rival on the same data, from the start of its process, and checks its result too."""
