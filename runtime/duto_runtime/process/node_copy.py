"""One running copy of a node: what its attempts share."""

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

from duto_runtime.kafka.builds import download_build
from duto_runtime.kafka.clients import Cluster, kafka_failure
from duto_runtime.kafka.dead_letters import DeadLetter
from duto_runtime.kafka.ends import source_ends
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
def attempting(node: NodeT) -> Iterator[NodeT]:
    """The node sorts the errors that are raised meanwhile, and is closed at the end."""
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


def failure_of(error: Exception) -> Failure:
    """An error that nobody has sorted needs a person."""
    if isinstance(error, KafkaException):
        return kafka_failure(error.args[0])
    return error if isinstance(error, Failure) else Misconfigured(f"{type(error).__name__}: {error}")


@dataclass(kw_only=True)
class Copy:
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
        """Come first in every attempt: a copy that has been replaced must not fence its replacement."""
        topics: list[Source | Target] = [*self.spec.sources, *self.spec.targets.values()]
        self.cluster.require_topics({topic.name: topic.id for topic in topics})
        self.state.hold()

    def writer(self) -> Writer:
        """It is kept until the next, for the reason that `librdkafka.keep_alive` gives."""
        self._writer = None
        self._writer = Writer(fence(self.cluster, self.spec.transactional_id(self.slot)), self.spec.targets)
        return self._writer

    @contextmanager
    def opened(self, kind: type[NodeT], **given: Any) -> Iterator[NodeT]:
        """A new instance of the node, closed at the end, with `given` in its context."""
        with self.unopened(kind, **given) as node:
            node.open()
            yield node

    def unopened(self, kind: type[NodeT], **given: Any) -> AbstractContextManager[NodeT]:
        """The same, for what is asked in place of `open`."""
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
            source_ids={each.name: each.id for each in spec.sources if each.name != spec.redrive_topic},
            cluster=self.cluster.settings,
            reload_only=frozenset(spec.reload_only),
            ends=partial(source_ends, self.cluster, spec.sources),
            allow=self.status.meter.beat,
            require_room=self.disk.require,
            await_swap=self.status.meter.await_swap,
            warn=self.status.warn,
            agree=self.state.agree,
            holds_slot=self._holds_slot,
            timed_since=spec.timed_since,
            **given,
        )
        return attempting(kind(self.config, context))

    def dead_letters(
        self, rejected: Iterable[tuple[Message, str]], *, has_origin: bool = True
    ) -> list[tuple[bytes, bytes | None]]:
        """The records that store these messages as dead letters. One with no origin gets a key that no other has."""
        ids = {source.name: source.id for source in self.spec.sources}
        generation, since = self.spec.generation, self.spec.timed_since
        letters = [
            DeadLetter.of(message, ids.get(message.topic, ""), generation, self.redact(reason), since)
            for message, reason in rejected
        ]
        if not has_origin:
            letters = [replace(letter, suffix=f":{uuid.uuid4().hex}") for letter in letters]
        if letters:
            log.warning("dead letters", count=len(letters), first=letters[0].error)
        return [letter.record() for letter in letters]

    def _holds_slot(self) -> bool:
        try:
            self.state.hold()
        except Fenced:
            return False
        return True

    def _build(self) -> Path | None:
        if self.spec.build is None or self.spec.build_topic is None:
            return None
        executable = self.scratch / "function"
        if not executable.exists():
            download_build(self.cluster, self.spec.build_topic, self.spec.build, executable)
        return executable
