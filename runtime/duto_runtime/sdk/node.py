"""The contracts that node types implement. The runtime owns polling, batching, retries, commits and dead letters."""

import math
import socket
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from duto_runtime.sdk.errors import Failure, Misconfigured, Rejected
from duto_runtime.sdk.memory import MemoryLimit
from duto_runtime.sdk.message import Anchors, Batch, Message, Offsets, Result, time_suffix
from duto_runtime.sdk.settings import NodeConfig
from duto_runtime.sdk.spec import Target

if TYPE_CHECKING:  # `startup` must be the first to load structlog
    from structlog.typing import FilteringBoundLogger

ConfigT = TypeVar("ConfigT", bound=NodeConfig)
Rejections = Sequence[tuple[Message, str]]
"""Messages, each with the reason for its dead letter."""


def _nowhere(rejections: Rejections) -> None:
    raise Rejected(rejections[0][1])


def _refuse(_subject: str, problem: str) -> None:
    raise Misconfigured(problem)


@dataclass(frozen=True, kw_only=True)
class Context:
    """Who this copy is, and what the runtime has prepared for it."""

    pipeline: str
    pipeline_id: str
    """Unique to this pipeline: another of the same name, here or elsewhere, has another."""
    node: int
    slot: int = 0
    generation: int = 1
    """Rises with each change of group suffix, and is never reused."""
    epoch: int = 1
    """Higher at each start of a process, unless Duto was restored, and constant within it. Fits in an int64."""
    reload: bool = False
    """A new suffix began this generation. For an Output, only until an `open` has succeeded: do `on_reload`, once."""
    reload_only: frozenset[str] = frozenset()
    """If any, `on_reload` applies only to the tables that these source topics feed."""
    ends: Callable[[], Offsets] = dict
    """Asks Kafka where the committed messages of each source partition end now. Empty ones are left out."""
    allow: Callable[[float], None] = lambda seconds: None
    """Says that the current call may block for this many seconds, so that the process is not replaced as hung."""
    require_room: Callable[[int, int], None] = lambda size, read: None
    """Before writing `size` bytes, made from `read` messages, to Duto's own cluster. Let what it raises pass."""
    meanwhile: Callable[[], None] = lambda: None
    """For a Transform's `process` that has handed its work elsewhere, before it waits for the results.

    Under a backlog, the batch before is committed in this call. Let what it raises pass.
    """
    await_swap: Callable[[bool], None] = lambda pending: None
    """Says whether reloaded rows have yet to be swapped in. Until they are, the replay does not show as finished."""
    scratch: Path
    """A private folder that does not outlive the process."""
    memory: MemoryLimit = field(default_factory=MemoryLimit)
    """The runtime restarts a copy that stays above it. A node that runs users' code acts sooner."""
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
    reject: Callable[[Rejections], None] = _nowhere
    """For an Output that learns of refusals only while it commits. Returns once the dead letters are in Kafka.

    Under `on_error: halt` it raises instead, as `Batch.reject` does.
    """
    checkpoints: Mapping[str, Any] = field(default_factory=dict)
    """What an Input last committed in this generation."""
    anchors: Callable[[Offsets], Anchors] = lambda offsets: {}
    """For `Output.commit`: the anchors of the offsets that it was given, and of its dead letters. Store them all."""
    has_delivered: Callable[[], bool] = lambda: False
    """Asks Kafka whether this generation of an Output has committed any message to this destination."""
    holds_slot: Callable[[], bool] = lambda: False
    """Asks Kafka whether this is still the newest copy. If so, a higher epoch is from before Duto was restored."""
    confirm_loss: Callable[[str, str], None] = _refuse
    """For an Output that finds gone what it has delivered. Takes a name for that thing, and a sentence that says so.

    It raises, with the choices and their commands, until an operator has agreed to go on.
    """
    warn: Callable[[str], None] = lambda warning: None
    """Shows in the node's status and events. The node goes on running."""
    agree: Callable[[str, Any], Any] = lambda name, proposal: proposal
    """Stores a JSON value under a name, unless a copy of the node ever has, and returns the first that was stored.

    A proposal of None stores nothing, and gives None while the name is free.
    """
    timed_since: int = 0
    """The broker's time, in milliseconds, from which a message's `position` includes its timestamp."""
    log: "FilteringBoundLogger" = field(default_factory=lambda: import_module("structlog").get_logger())
    """Goes to `duto logs`, with the node's secrets blanked."""

    def position(self, message: Message) -> str:
        """Tells a message from every other, for good, and is the same each time that it is read or redriven."""
        topic = message.redrive.origin_id if message.redrive else self.source_ids.get(message.topic, message.topic)
        return f"{topic}:{message.partition}:{message.offset}{time_suffix(message.timestamp, self.timed_since)}"

    def rank(self, seal: "Seal", partition: int) -> float:
        """Where a partition's messages go among a seal's others.

        The first partition comes last, since it has the newer messages of a topic that went over to `ordering: total`.
        A seal of format 1 keeps its order, so that it is sent again unchanged.
        """
        return math.inf if partition == 0 and seal.time >= self.timed_since else partition

    def delivery(self, message: Message) -> str:
        """As `position`, but new with each redrive: for a receiver that would remember having refused the message."""
        position = self.position(message)
        return "{}/{}:{}:{}".format(position, *message.redrive.place) if message.redrive else position


class Node(ABC, Generic[ConfigT]):
    """One attempt at running a node. After any failure the runtime closes it, waits, and opens a new instance."""

    def __init__(self, config: ConfigT, context: Context) -> None:
        self.config = config
        self.context = context

    def open(self) -> None:
        """Connect and check what can be checked."""

    def close(self) -> None:
        """Release everything, and discard what is not committed. Also called when `open` failed."""

    def check(self) -> str | None:
        """For `duto check`, in place of `open`: try the connection and permissions, and say what was found to work.

        It must leave nothing changed, and not disturb a running copy. None means that there is nothing to try.
        """
        return None

    def classify(self, error: Exception) -> Failure | None:
        """Sort a driver's error as `Unavailable` or `Misconfigured`. One left unsorted shows the node as `failing`."""
        return None


@dataclass(frozen=True)
class Read:
    """What an Input took from its source. All of it goes into one Kafka transaction."""

    messages: Sequence[Message] = ()
    checkpoints: Mapping[str, Any] = field(default_factory=dict)
    """The checkpoints that moved, as JSON values; None removes one."""
    rejected: Rejections = ()
    """`topic`, `partition` and `offset` must identify each."""
    wait: float = 0.0
    """Seconds until the next `read`."""
    warning: str | None = None
    """Shown in the node's status until the process ends or another replaces it. The node goes on running."""


class Input(Node[ConfigT]):
    """Pulls from a source, starting at `context.checkpoints`."""

    @abstractmethod
    def read(self) -> Read:
        """Return what is new, within about a second. Being called again means that the last read is in Kafka."""


Emit = Callable[[Sequence[Message]], Awaitable[None]]
"""Resolves once Kafka has every message.

Raises `Unavailable` when it may not have them, and `Rejected`, before sending any, when one can never fit its topic.
"""


class Listener(Node[ConfigT]):
    """An Input that senders push to. Its traits say where it listens."""

    @abstractmethod
    async def serve(self, listening: socket.socket, emit: Emit, stopping: Callable[[], Awaitable[object]]) -> None:
        """Take requests until `stopping()` resolves, then answer those under way and return.

        Other copies accept from the same socket. Acknowledge a request only after `emit` has resolved.
        """


class Transform(Node[ConfigT]):
    """Turns messages into messages, inside one Kafka transaction per batch."""

    @abstractmethod
    def process(self, batch: Batch) -> Sequence[Result]:
        """Return the results in the order of their sources; a rejected message has none.

        The runtime rejects a message with a result that is too large or has an unknown route.
        """


@dataclass(frozen=True)
class Holding:
    """What one of a destination's tables holds now."""

    table: str
    rows: int
    foreign: bool = False
    """It is known to hold rows that the node's topics never had, or have lost."""
    earlier: bool = False
    """An earlier pipeline of the same name has loaded this destination."""


class Output(Node[ConfigT]):
    """Delivers messages. The runtime calls `write`, stores the dead letters, and calls `commit` when it is `due`."""

    @abstractmethod
    def write(self, batch: Batch) -> None:
        """Deliver the batch, or stage it for `commit`. Call `batch.reject` for a message that can never go in."""

    def due(self) -> bool:
        """Whether to commit now. Asked after each write, and a few times a second while anything is uncommitted."""
        return True

    def commit(self, offsets: Offsets) -> None:
        """Make all that was written durable. Offsets may move with no write before, over transaction markers.

        To be exactly-once, store `offsets` in the same transaction and return them from `stored_offsets`.
        """

    def stored_offsets(self) -> Offsets:
        """The offsets that the destination holds for this generation, asked after `open`. They outrank Kafka's."""
        return {}

    def stored_anchors(self) -> Anchors:
        """Those that `commit` stored with the offsets. Without them, a restored Duto may go unnoticed."""
        return {}

    def verify(self) -> None:
        """Called every 15 s while nothing is written. Raise if the destination is no longer as it was left."""

    def source_cut(self) -> None:
        """The topics have lost messages that the destination holds, so a replay would not bring all of it back."""

    def holdings(self) -> list[Holding] | None:
        """For the data-loss guards, in place of `open` and as harmless as `check`. None if it cannot be asked."""
        return None


@dataclass(frozen=True)
class Seal:
    """A set of messages that is fixed for good: it is the same however often it is sent, and by whichever copy."""

    id: str
    """Hexadecimal, and unique to the node, its generation and these messages."""
    time: int
    """Milliseconds since 1970: when it was sealed or, for a window, when the broker took its first message."""
    late: bool = False
    """Its window has already been sent, under another seal."""
    following: Callable[[], Sequence[Message]] = field(default=tuple, compare=False, repr=False)
    """When it is sent again, reads some of the messages that come next in this copy's partitions, in order.

    For an Output that must try others to tell a bad message from an outage. Each is still written in its turn.
    """


class SealedOutput(Output[ConfigT]):
    """An Output whose files or requests must be the same when they are retried.

    `write` only stages. When a commit is `due`, the runtime checkpoints the staged offsets and calls `send`. After a
    failure it writes exactly those messages again, in the same order within each partition, and sends the same seal.
    """

    @abstractmethod
    def send(self, seal: Seal) -> None:
        """Deliver all that is staged, and clear it. An earlier or a concurrent attempt may have delivered any of it."""

    def detach(self, seal: Seal) -> Callable[[], None] | None:
        """In place of `send`, to go on staging meanwhile: clear what is staged, and return what delivers it.

        That runs on another thread, and ends before the next `send`, `detach` or `close`.
        """
        return None

    def staged(self) -> bool:
        """Whether `send` has anything to do. If not, the runtime commits without sealing."""
        return True

    def window_end(self, timestamp: int) -> int | None:
        """To seal by a schedule instead of by `due`: when the window that holds this time ends, both in milliseconds.

        Messages then wait in Kafka until their window has ended, and each window is one seal. Needs a single copy.
        """
        return None
