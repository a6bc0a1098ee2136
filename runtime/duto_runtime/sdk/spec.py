"""Defines the spec file that a copy of a node starts from, and the report that the copy gives back.

A copy runs as `python -m duto_runtime --spec FILE --secrets FOLDER --slot N`. FOLDER has one file per secret that the
node uses, and `KAFKA_FILE`.
"""

import hashlib
from typing import Any, Literal

import msgspec

from duto_i18n.wire import from_wire
from duto_runtime.sdk.survey import Survey

EXIT_FENCED = 3
"""The exit status of a copy that has lost its slot."""
EXIT_OUT_OF_MEMORY = 4
"""The exit status of a copy that has stopped for passing its memory limit."""

DRAIN_SECONDS = 20
"""How long a stopping copy may take to commit what it holds. After that it exits without committing."""

STATUS_TOKEN_VARIABLE = "DUTO_STATUS_TOKEN"
"""If this variable is set, a copy serves `/status` and `/metrics` only with its value as the bearer token."""

SPEC_FORMAT = 1
KAFKA_FILE = ".kafka.json"
"""The file with librdkafka's settings for reaching the cluster, credentials included, as a JSON object."""

Ordering = Literal["none", "key", "total"]
"""How a topic is partitioned: by the key's bytes, by the key's value however it is spelled, or all in partition 0."""


class Source(msgspec.Struct, frozen=True):
    """A topic that the node reads."""

    name: str
    id: str
    start: dict[int, int] = {}
    """By partition, the offsets before which nothing is read."""
    total_order: bool = False
    """The topic's messages now go to partition 0, so those in other partitions are older."""


class Target(msgspec.Struct, frozen=True):
    """A topic that the node writes."""

    name: str
    id: str
    compact: bool = False
    ordering: Ordering = "none"
    partitions: int = 1


class Address(msgspec.Struct, frozen=True):
    host: str
    port: int


class Spec(msgspec.Struct, frozen=True, kw_only=True):
    """Everything that a copy needs, except secrets. A copy is restarted exactly when this or a secret changes."""

    format: int = SPEC_FORMAT
    pipeline: str
    pipeline_id: str
    node: int
    type: str
    config: dict[str, Any]
    """The node's settings as published, with `{secret: NAME}` unresolved."""
    on_error: Literal["dead_letter", "halt"] = "dead_letter"
    group: str | None = None
    generation: int = 1
    reload: bool = False
    """A change of group suffix began this generation."""
    unverified: bool = False
    """The destination did not answer the plan, so the Output checks for an earlier pipeline's rows before it loads."""
    sources: list[Source] = []
    targets: dict[str, Target] = {}
    """The topics that the node writes, by route. The main topic is under the empty name."""
    state_topic: str
    epoch_base: int = 0
    """The number added to offsets of the state topic to give epochs. It rises whenever that topic is recreated."""
    dead_letter_topic: str
    redrive_topic: str | None = None
    """The topic among `sources` that brings dead letters back, once any has been redriven in this generation."""
    reads_origins: bool = False
    """The sources may hold a Transform's results of redriven dead letters, so the node must check their headers."""
    changelog: Target | None = None
    """Where a stateful node keeps this generation's state."""
    delivery_ids: Target | None = None
    """Where a Listener that dedupes keeps the ids of its deliveries."""
    build_topic: str | None = None
    build: str | None = None
    listen: Address | None = None
    reload_only: list[str] = []
    """For a reload of only some tables, the sources that are read again from their beginning."""
    timed_since: int = 0
    """The time, in milliseconds, from which a message's identity includes its timestamp."""
    hung_after: float = 600.0
    """The seconds that one step of the copy's loop may take before the copy counts as hung."""
    memory: int | None = None
    """The bytes that the copy may use, its function included. None leaves it to the default."""
    disk: str | None = None
    """A folder on the bundled broker's disk, which the copy must not fill."""
    depth: int = 0
    """For a Transform, the length of the longest chain of nodes upstream of it."""

    def transactional_id(self, slot: int) -> str:
        return f"{self.pipeline}-n{self.node}-{self.pipeline_id[:8]}-{slot}"

    def instance_id(self, slot: int) -> str:
        """Returns the copy's `group.instance.id`.

        It depends on the sources, because a static member that returns gets its old assignment back.
        """
        sources = hashlib.sha256(",".join(source.id for source in self.sources).encode())
        return f"{self.transactional_id(slot)}-{sources.hexdigest()[:8]}"


LATENCY_BOUNDS = (0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, 600.0, 3600.0, float("inf"))


class Activity(msgspec.Struct, frozen=True, kw_only=True):
    """A copy's counters, which start from zero with each process."""

    started: float
    """When the process started, in seconds since 1970. Another value means another process."""
    read: int = 0
    """The messages read and committed."""
    written: int = 0
    dead_letters: int = 0
    failures: int = 0
    staged: int = 0
    """The messages that the node has taken and not yet committed, as while a file fills."""
    waiting: bool = False
    """Whether unread messages are waiting for their scheduled window to end."""
    swap_pending: bool = False
    """The node is reloading into new tables, and has not yet swapped them in."""
    blocked_seconds: float = 0.0
    """How long the loop's current step has taken."""
    cpu_seconds: float = 0.0
    memory_bytes: int = 0
    """The memory of the copy and of the processes that it has started."""
    memory_restarts: int = 0
    """How often the node's function was restarted for passing the memory limit."""
    latencies: list[int] = []
    """A histogram of commits, by the age of their first message. Its buckets end at `LATENCY_BOUNDS`."""
    latency_seconds: float = 0.0
    """The sum of those ages."""


class Report(msgspec.Struct, frozen=True):
    """What a copy answers to `GET /status`."""

    state: Literal["starting", "running", "failing"]
    error: str | None = None
    """Why the copy is failing, or what it is waiting for."""
    warning: str | None = None
    """Something that did not stop the copy but that a person should know, such as a gap in a topic."""
    activity: Activity | None = None
    """The counters. None when a runner made the report, about a copy that did not answer."""
    decision: str | None = None
    """The id of the loss or repeat that `error` describes, for an operator to accept."""
    earlier_warnings: list[str] = []
    """The last few warnings before `warning`, oldest first, so that none is lost between two polls."""
    survey: Survey | None = None
    """The Input's last `Read.survey`, while that is recent."""
    settings_digest: str | None = None
    """Identifies the settings and the secrets' values that the copy runs with."""

    @classmethod
    def decode(cls, body: bytes | str) -> "Report":
        """Reads a `/status` page, keeping the ids of its texts. Raises `msgspec.DecodeError` if it is no report."""
        return from_wire(msgspec.json.decode(body), cls)
