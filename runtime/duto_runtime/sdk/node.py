"""Defines the classes that a node type subclasses. The runtime does the polling, batching, retries and commits.

| Subclass | When the node | And implement |
|---|---|---|
| `Input` | pulls from a source | `read` |
| `Listener` | takes what senders push to it | `serve` |
| `Transform` | turns messages into other messages | `process` |
| `StatefulTransform` | also keeps state between messages | `process`, `restore`, `changes` |
| `Output` | writes to a destination | `write`, and `commit` if it stages |
| `SealedOutput` | sends files or requests that must be identical when retried | `write`, `send` |
"""

import math
import socket
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from duto_runtime.sdk.comparison import DestinationSide, SourceSide
from duto_runtime.sdk.errors import Failure, Misconfigured, Rejected
from duto_runtime.sdk.memory import MemoryLimit
from duto_runtime.sdk.message import Anchors, Batch, Delivery, Message, Offsets, Result, time_suffix
from duto_runtime.sdk.settings import NodeConfig
from duto_runtime.sdk.spec import Target
from duto_runtime.sdk.survey import Survey

if TYPE_CHECKING:  # `startup` must be the first to load structlog
    from structlog.typing import FilteringBoundLogger

ConfigT = TypeVar("ConfigT", bound=NodeConfig)
Rejections = Sequence[tuple[Message, str]]
"""Messages, each with the reason for its dead letter."""


def _raise_rejected(rejections: Rejections) -> None:
    """Stands for `Context.reject` where there is no dead-letter topic."""
    raise Rejected(rejections[0][1])


def _raise_misconfigured(_subject: str, problem: str) -> None:
    """Stands for `Context.confirm_loss` where no operator can be asked."""
    raise Misconfigured(problem)


@dataclass(frozen=True, kw_only=True)
class Context:
    """Tells a node which copy it is, and gives it the runtime's services. A node finds it in `self.context`."""

    pipeline: str
    pipeline_id: str
    """The pipeline's unique id. Another pipeline of the same name, in this Duto or another, has a different id."""
    node: int
    """The node's number in its pipeline."""
    slot: int = 0
    """This copy's number among the copies of the node, from 0. A replacement has the same number."""
    generation: int = 1
    """A number that rises with each change of group suffix, as in a replay, and is never reused."""
    epoch: int = 1
    """A fencing token that fits in an int64.

    It is constant within a process, and higher in each new process, unless Duto was restored from a backup.
    """
    reload: bool = False
    """Whether a new group suffix began this generation.

    For an Output it is true only until an `open` has succeeded, so that the Output applies `on_reload` once.
    """
    reload_only: frozenset[str] = frozenset()
    """If not empty, `on_reload` applies only to the tables that these source topics feed."""
    ends: Callable[[], Offsets] = dict
    """Asks Kafka for the end offset of the committed messages in each source partition. Leaves out empty ones."""
    allow: Callable[[float], None] = lambda seconds: None
    """Announces that the current call may block for this many seconds, so that the copy is not replaced as hung."""
    require_room: Callable[[int, int], None] = lambda size, read: None
    """Checks that the disk of Duto's own cluster has room for `size` bytes, made from `read` messages.

    Call it before writing to that cluster directly, and do not catch what it raises.
    """
    meanwhile: Callable[[], None] = lambda: None
    """Lets the runtime commit the previous batch while a Transform waits for another process.

    Call it in `process`, after handing the work over and before waiting for the results. It commits only under a
    backlog. Do not catch what it raises.
    """
    await_swap: Callable[[bool], None] = lambda pending: None
    """Reports whether reloaded rows still have to be swapped in. Until they are, the replay shows as unfinished."""
    scratch: Path
    """A private folder that is removed when the process ends."""
    memory: MemoryLimit = field(default_factory=MemoryLimit)
    """The copy's memory limit.

    The runtime restarts a copy that stays above it. A node that runs users' code should restart that code sooner.
    """
    build: Path | None = None
    """The executable that `NodeType.build` made."""
    topic_ids: Mapping[str, str] = field(default_factory=dict)
    """The id of each topic that the node writes, by route; the main topic is under the empty name."""
    source_ids: Mapping[str, str] = field(default_factory=dict)
    """The id of each topic that the node reads, by name."""
    group: str | None = None
    """For a stateful Transform, its consumer group."""
    targets: Mapping[str, Target] = field(default_factory=dict)
    """For a stateful Transform, the topics that it writes, by route."""
    cluster: Mapping[str, str] = field(default_factory=dict, repr=False)
    """librdkafka's settings for reaching Duto's own cluster."""
    reject: Callable[[Rejections], None] = _raise_rejected
    """Makes dead letters for an Output that learns of rejections only while it commits.

    It returns once they are in Kafka. Under `on_error: halt` it raises instead, as `Batch.reject` does.
    """
    checkpoints: Mapping[str, Any] = field(default_factory=dict)
    """The checkpoints that an Input last committed in this generation."""
    anchors: Callable[[Offsets], Anchors] = lambda offsets: {}
    """Returns the anchors of the offsets given to `Output.commit`, and that of the node's last dead letter.

    Store them all with the offsets, and return them from `Output.stored_anchors`.
    """
    has_delivered: Callable[[], bool] = lambda: False
    """Asks Kafka whether this generation of an Output has committed any message to this destination."""
    holds_slot: Callable[[], bool] = lambda: False
    """Asks Kafka whether this is still the newest copy in its slot.

    If it is, a higher epoch found at the destination is from before Duto was restored.
    """
    confirm_loss: Callable[[str, str], None] = _raise_misconfigured
    """Stops an Output that finds that something it delivered, such as a table, is gone.

    Pass a name for that thing, and one sentence that says what happened to it. The call raises, showing the operator's
    choices and their commands, until an operator has agreed to continue.
    """
    warn: Callable[[str], None] = lambda warning: None
    """Shows a warning in the node's status and events. The node keeps running."""
    agree: Callable[[str, Any], Any] = lambda name, proposal: proposal
    """Makes all copies of the node agree, for good, on one JSON value under a name.

    It stores the proposal unless any copy has ever stored one, and returns the first that was stored. A proposal of
    None stores nothing, and returns None while the name has no value.
    """
    timed_since: int = 0
    """The broker's time, in milliseconds, from which a message's `position` includes its timestamp."""
    log: "FilteringBoundLogger" = field(default_factory=lambda: import_module("structlog").get_logger())
    """Writes to `duto logs`, with the node's secrets redacted."""

    def position(self, message: Message) -> str:
        """Returns a message's permanent, unique id. It is the same each time that the message is read or redriven."""
        topic = message.redrive.origin_id if message.redrive else self.source_ids.get(message.topic, message.topic)
        return f"{topic}:{message.partition}:{message.offset}{time_suffix(message.timestamp, self.timed_since)}"

    def rank(self, seal: "Seal", partition: int) -> float:
        """Returns the sort key that orders a partition's messages among the other partitions of a seal.

        Partition 0 comes last, since it has the newer messages of a topic that was changed to `ordering: total`. A seal
        of format 1 keeps its old order, so that it is sent again unchanged.
        """
        return math.inf if partition == 0 and seal.time >= self.timed_since else partition

    def delivery(self, message: Message) -> str:
        """Returns an id like `position`, but a new one for each redrive.

        Use it for a receiver that would remember having refused the message.
        """
        position = self.position(message)
        return "{}/{}:{}:{}".format(position, *message.redrive.place) if message.redrive else position


class Node(ABC, Generic[ConfigT]):
    """The base of all nodes. An instance serves one attempt at running the node.

    After any failure the runtime closes the instance, waits, and opens a new one that continues from the last commit.
    So a node needs no retry loop of its own.
    """

    def __init__(self, config: ConfigT, context: Context) -> None:
        self.config = config
        self.context = context

    def open(self) -> None:
        """Connects, and checks what can be checked. It is called once, before the node gets any work."""

    def close(self) -> None:
        """Releases everything, and discards what is not committed. It is also called when `open` has failed."""

    def check(self) -> str | None:
        """Tries the connection and permissions for `duto check`, and returns a sentence on what was found to work.

        It is called in place of `open`. It must change nothing, and must not disturb a running copy. None means that
        there is nothing to try.
        """
        return None

    def remove(self) -> None:
        """Removes what the node has made outside Duto, such as a replication slot. Its traits must say `removable`.

        It is called in place of `open`, after the node or its pipeline is gone and its copies have stopped. It is
        called again until it returns, so it must accept that there is nothing left to remove.
        """

    def classify(self, error: Exception) -> Failure | None:
        """Converts a driver's error to `Unavailable` or `Misconfigured`. With None, the node shows as `failing`."""
        return None


@dataclass(frozen=True)
class Read:
    """The result of one `Input.read`. The runtime commits all of it in one Kafka transaction."""

    messages: Sequence[Message] = ()
    checkpoints: Mapping[str, Any] = field(default_factory=dict)
    """The checkpoints that changed, as JSON values. None removes one."""
    rejected: Rejections = ()
    """The items that become dead letters. Give each a `topic`, `partition` and `offset` that identify it."""
    wait: float = 0.0
    """The seconds to wait before the next `read`."""
    warning: str | None = None
    """A warning that the node's status shows until the process ends or another replaces it. The node keeps running."""
    survey: Survey | None = None
    """What `Input.survey` would return now. Give one every few seconds, so that Duto need not ask for it."""
    ahead: Callable[[], None] | None = None
    """Work for the next `read` that can be done while this one is being committed, such as fetching a page.

    It must not rely on that commit, and it may not be called at all.
    """


class Input(Node[ConfigT]):
    """A node that pulls from a source, starting at `context.checkpoints`."""

    @abstractmethod
    def read(self) -> Read:
        """Returns what is new, within about a second. When it is called again, the last `Read` has been committed."""

    def survey(self) -> Survey:
        """Looks at the source, for plans and for the status of a node that is paused. Its traits must say `surveyed`.

        Like `check`, it is called in place of `open`, and must change nothing.
        """
        return Survey()

    def source_sides(self, routes: Sequence[str]) -> Mapping[str, SourceSide | Misconfigured]:
        """Describes these routes' tables as they are now, for `duto verify`. Its traits must say `verifiable`.

        It is called in place of `open`, perhaps several times. It leaves out a table that is gone, and gives the
        reason for one that it can no longer mirror.
        """
        raise NotImplementedError


class Emit(Protocol):
    def __call__(self, messages: Sequence[Message], deliveries: Sequence[Delivery] = (), /) -> Awaitable[None]:
        """Sends a Listener's messages, and returns once Kafka has all of them.

        It raises `Unavailable` when Kafka may not have them. It raises `Rejected`, before sending any, when one of them
        can never fit its topic. If the traits say `dedupes`, it leaves out the `deliveries` that Kafka already has.
        """


class Listener(Node[ConfigT]):
    """An Input that senders push to. `Traits.listen` says where it listens."""

    @abstractmethod
    async def serve(self, listening: socket.socket, emit: Emit, stopping: Callable[[], Awaitable[object]]) -> None:
        """Takes requests until `stopping()` resolves, then answers those in progress and returns.

        Other copies accept from the same socket. Acknowledge a request only after `emit` has returned.
        """


class Transform(Node[ConfigT]):
    """A node that turns messages into messages. Each batch's results and offsets commit in one Kafka transaction."""

    @abstractmethod
    def process(self, batch: Batch) -> Sequence[Result]:
        """Returns the results in the order of their source messages. A rejected message has no results.

        The runtime rejects a message if one of its results is too large or has an unknown route.
        """


Changes = Mapping[int, Mapping[bytes, bytes | None]]
"""By partition, the new value of each key of the state; None removes it."""


class StatefulTransform(Transform[ConfigT]):
    """A Transform that keeps state. Its traits must say `stateful`.

    State is kept by partition number, and one copy is assigned the same numbers in every source. Changes go to the
    node's changelog topic, in the same transaction as the results and the offsets. A rejected message must leave no
    change, so the node itself must refuse a result that does not fit `context.targets`.
    """

    @abstractmethod
    def restore(self, state: dict[int, dict[bytes, bytes]]) -> None:
        """Replaces all state with this, by partition and key. It is called whenever the copy is assigned partitions."""

    @abstractmethod
    def changes(self) -> Changes:
        """Returns what has changed since the last call. Each entry must fit in a message."""

    def tick(self) -> Sequence[Result]:
        """Does what is due by the clock. It is called between batches, and a few times a second when idle."""
        return ()


@dataclass(frozen=True)
class Holding:
    """Describes what one of a destination's tables holds now, so that a plan can say what a reload would remove."""

    table: str
    rows: int
    foreign: bool = False
    """The table is known to hold rows that the node's topics never had, or no longer have."""
    earlier: bool = False
    """An earlier pipeline of the same name has loaded this destination."""
    parent: str = ""
    """For a table of an upsert's `children`, the table that it is loaded with."""


class Output(Node[ConfigT]):
    """A node that delivers messages to a destination.

    For each batch the runtime calls `write`, and stores the dead letters. When `due` returns True it calls `commit`,
    and then commits the offsets in Kafka. After a failure, every message since the last commit is written again.
    """

    @abstractmethod
    def write(self, batch: Batch) -> None:
        """Delivers the batch, or stages it for `commit`. Call `batch.reject` for a message that can never go in."""

    def due(self) -> bool:
        """Returns whether to commit now.

        It is called after each `write`, and a few times a second while anything is uncommitted.
        """
        return True

    def commit(self, offsets: Offsets) -> None:
        """Makes everything that was written durable.

        To be exactly-once, store `offsets` in the same transaction, and return them from `stored_offsets`. It may be
        called with no `write` before it, because offsets also move past Kafka's transaction markers.
        """

    def stored_offsets(self) -> Offsets:
        """Returns the offsets that the destination holds for this generation.

        It is called after `open`. Reading resumes at these offsets, in preference to the consumer group's.
        """
        return {}

    def stored_anchors(self) -> Anchors:
        """Returns the anchors that `commit` stored with the offsets. Without them, a restore may go unnoticed."""
        return {}

    def verify(self) -> None:
        """Raises if the destination is no longer as the node left it.

        It is called every 15 s while nothing is written.
        """

    def source_cut(self) -> None:
        """Is called when the topics have lost messages that the destination holds, so a replay cannot restore them."""

    def holdings(self) -> list[Holding] | None:
        """Returns what the destination's tables hold, for the data-loss guards, or None if it cannot tell.

        Like `check`, it is called in place of `open`, and must change nothing.
        """
        return None

    def destination_side(self, source: SourceSide, topic: str) -> DestinationSide:
        """Describes the table that this source's messages go to, for `duto verify`. Its traits must say `verifiable`.

        It is called in place of `open`, for each table. It raises `Misconfigured` if the two cannot be compared.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class Seal:
    """Identifies a set of messages that is fixed for good. The set is the same in every retry, by any copy."""

    id: str
    """A hexadecimal id that is unique to the node, its generation and these messages."""
    time: int
    """When it was sealed or, for a window, when the broker appended its first message; in milliseconds since 1970."""
    late: bool = False
    """Whether its window has already been sent under another seal."""
    following: Callable[[], Sequence[Message]] = field(default=tuple, compare=False, repr=False)
    """When the seal is sent again, reads some of the messages that come next in this copy's partitions, in order.

    An Output can try them to tell a bad message from an outage. Each is still given to `write` later, as usual.
    """


class SealedOutput(Output[ConfigT]):
    """An Output whose files or requests must be identical when they are retried.

    `write` only stages messages. When a commit is `due`, the runtime records the staged offsets in Kafka as a seal, and
    calls `send`. After a failure it writes exactly those messages again, in the same order within each partition, and
    sends the same seal.
    """

    @abstractmethod
    def send(self, seal: Seal) -> None:
        """Delivers everything that is staged, and clears it.

        An earlier or a concurrent attempt may already have delivered any part of it.
        """

    def detach(self, seal: Seal) -> Callable[[], None] | None:
        """Clears what is staged, and returns a function that delivers it. With None, the runtime calls `send`.

        The function runs on another thread, so that staging can continue. It ends before the next `send`, `detach` or
        `close`.
        """
        return None

    def staged(self) -> bool:
        """Returns whether `send` has anything to do. If not, the runtime commits without sealing."""
        return True

    def window_end(self, timestamp: int) -> int | None:
        """Returns the end of the window that holds this time, both in milliseconds since 1970.

        Implement it to seal by a schedule instead of by `due`. Messages then wait in Kafka until their window has
        ended, and each window is one seal. The node must have a single copy.
        """
        return None
