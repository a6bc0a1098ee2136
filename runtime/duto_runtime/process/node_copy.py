"""Holds what the attempts of one running copy share, and opens the node for each of them."""

import socket
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import structlog
from confluent_kafka import KafkaException
from msgspec.structs import replace

from duto_i18n import join
from duto_runtime.kafka.builds import download_build
from duto_runtime.kafka.clients import Cluster, kafka_failure
from duto_runtime.kafka.dead_letters import DeadLetter
from duto_runtime.kafka.end_offsets import fetch_end_offsets
from duto_runtime.kafka.state import State
from duto_runtime.kafka.writer import Writer, fence
from duto_runtime.process.disk import DiskGuard
from duto_runtime.process.status import Status
from duto_runtime.sdk.errors import Failure, Fenced, Misconfigured
from duto_runtime.sdk.message import Message
from duto_runtime.sdk.node import Context, Node
from duto_runtime.sdk.settings import NodeConfig
from duto_runtime.sdk.spec import Source, Spec, Target
from duto_runtime.secrets.redaction import Redactor

NodeT = TypeVar("NodeT", bound=Node[Any])
log = structlog.get_logger()


@contextmanager
def managed_node(node: NodeT) -> Iterator[NodeT]:
    """Lets the node classify any error that is raised in the block, and closes the node at the end."""
    try:
        yield node
    except Exception as error:
        if not isinstance(error, Failure | KafkaException) and (failure := node.classify(error)):
            raise failure from error
        raise
    finally:
        try:
            node.close()
        except Exception:
            log.warning("the node did not close cleanly", exc_info=True)


def classify_error(error: Exception) -> Failure:
    """Converts any error to a `Failure`. One that nothing has classified needs a person, and so is `Misconfigured`."""
    if isinstance(error, KafkaException):
        return kafka_failure(error.args[0])
    return error if isinstance(error, Failure) else Misconfigured(join(": ", [type(error).__name__, error]))


@dataclass(kw_only=True)
class Copy:
    """One running copy of a node."""

    spec: Spec
    slot: int
    config: NodeConfig
    cluster: Cluster
    status: Status
    redact: Redactor
    scratch: Path
    stopping: threading.Event
    listening: socket.socket | None = None
    state: State = field(init=False)
    disk: DiskGuard = field(init=False)
    _writer: Writer | None = field(init=False, default=None)

    def __post_init__(self) -> None:
        self.disk = DiskGuard(self.spec)
        self.state = State(self.cluster, self.spec, self.slot)

    def take_slot(self) -> None:
        """Checks the topics and the slot.

        An attempt does this first, so that a replaced copy never fences its successor.
        """
        topics: list[Source | Target] = [*self.spec.sources, *self.spec.targets.values()]
        self.cluster.require_topics({topic.name: topic.id for topic in topics})
        self.state.hold()

    def writer(self) -> Writer:
        """Makes a new writer, which fences the last. The copy keeps it until the next: see `librdkafka.keep_alive`."""
        self._writer = None
        self._writer = Writer(fence(self.cluster, self.spec.transactional_id(self.slot)), self.spec.targets)
        return self._writer

    @contextmanager
    def opened(self, kind: type[NodeT], **context_fields: Any) -> Iterator[NodeT]:
        """Opens a new instance of the node, with these extra fields in its context, and closes it at the end."""
        with self.unopened(kind, **context_fields) as node:
            node.open()
            yield node

    def unopened(self, kind: type[NodeT], **context_fields: Any) -> AbstractContextManager[NodeT]:
        """Works like `opened` without calling `open`, for methods such as `holdings`."""
        spec = self.spec
        context = Context(
            pipeline=spec.pipeline,
            pipeline_id=spec.pipeline_id,
            node=spec.node,
            slot=self.slot,
            generation=spec.generation,
            epoch=self.state.epoch,
            scratch=self.scratch,
            memory=self.status.meter.memory,
            build=self._build(),
            topic_ids={route: target.id for route, target in spec.targets.items()},
            source_ids={source.name: source.id for source in spec.sources if source.name != spec.redrive_topic},
            cluster=self.cluster.settings,
            reload_only=frozenset(spec.reload_only),
            ends=partial(fetch_end_offsets, self.cluster, spec.sources),
            allow=self.status.meter.beat,
            require_room=self.disk.require,
            await_swap=self.status.meter.await_swap,
            warn=self.status.warn,
            agree=self.state.agree,
            holds_slot=self._holds_slot,
            timed_since=spec.timed_since,
            **context_fields,
        )
        return managed_node(kind(self.config, context))

    def dead_letters(
        self, rejected: Iterable[tuple[Message, str]], *, has_origin: bool = True
    ) -> list[tuple[bytes, bytes | None]]:
        """Returns the records that store these messages as dead letters. Without an origin, each gets a random key."""
        ids = {source.name: source.id for source in self.spec.sources}
        generation, since = self.spec.generation, self.spec.timed_since
        dead_letters = [
            DeadLetter.of(message, ids.get(message.topic, ""), generation, self.redact(reason), since)
            for message, reason in rejected
        ]
        if not has_origin:
            dead_letters = [replace(dead_letter, suffix=f":{uuid.uuid4().hex}") for dead_letter in dead_letters]
        if dead_letters:
            log.warning("dead letters", count=len(dead_letters), first=dead_letters[0].error)
        return [dead_letter.record() for dead_letter in dead_letters]

    def _holds_slot(self) -> bool:
        try:
            self.state.hold()
        except Fenced:
            return False
        return True

    def _build(self) -> Path | None:
        """Returns the node's compiled executable, if it has one, and downloads it on first use."""
        if self.spec.build is None or self.spec.build_topic is None:
            return None
        executable = self.scratch / "function"
        if not executable.exists():
            download_build(self.cluster, self.spec.build_topic, self.spec.build, executable)
        return executable
