"""Passes messages through a version's Transforms. Each runs in a process that is given only its own secrets."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec
from confluent_kafka import murmur2
from msgspec.structs import replace

from duto_controlplane.builds import Builds
from duto_controlplane.errors import Invalid, Problem, TooLarge
from duto_controlplane.pipeline.parsing import ParsedNode
from duto_controlplane.trials.models import Given, Printed, Rejection
from duto_controlplane.trials.wiring import TopicRef, Wiring, secret_names
from duto_i18n import edited, tr
from duto_i18n.wire import from_wire
from duto_runtime import Message, Rejected
from duto_runtime.dry_run.trial import Reply, Request
from duto_runtime.kafka.writer import unsendable
from duto_runtime.sdk.settings import Keying, Receiving
from duto_runtime.sdk.spec import Target
from duto_runtime.secrets.redaction import Redactor

RUN_SECONDS = 120
"""The time allowed for all the Transforms of one version."""
_MAX_TEXT_LENGTH = 8192


class Sample(NamedTuple):
    """Holds a message to run, with the topic where it enters."""

    topic: TopicRef
    message: Message
    """Its `topic` is set only if it was read from Kafka."""
    has_key: bool = True
    """If false, the message gets the key that its Input would give it."""

    @classmethod
    def of(cls, given: Given, topic_ref: TopicRef) -> "Sample":
        """Makes a sample of a user's message. Raises `TooLarge` if Kafka would not accept it."""
        key, value, headers = given.parts()
        seconds = given.time.timestamp() if given.time else time.time()
        message = Message(key, value, headers or None, timestamp=round(seconds * 1000))
        for _, reason in unsendable([message], {"": Target("", "")}):
            raise TooLarge(reason)
        return cls(topic_ref, message, given.has("key"))


class FinalResult(NamedTuple):
    """Holds a result that leaves the Transforms, with the Outputs that read its topic."""

    topic: str
    outputs: list[int]
    message: Message


@dataclass
class Outcome:
    """Records what became of one sample. Secrets are redacted in its errors, but not in its messages."""

    input: Message
    results: list[FinalResult] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)
    received: list[Message] = field(default_factory=list)
    """The messages that entered the topic. An Input may split, convert or refuse a sample."""
    converted: bool = False
    """The Input made other messages of the sample than one with the same value and headers."""


_TopicContents = dict[TopicRef, list[tuple[int, Message]]]
"""The messages in each topic, each with the index of the sample that it came from."""


class Run(NamedTuple):
    outcomes: list[Outcome]
    printed: list[Printed]
    topics: _TopicContents


class TransformRunner:
    """Runs samples through Transforms, with topics that are only lists in memory.

    A node that two versions share runs only once on the same messages. So a result that depends on the clock or on
    random numbers does not show as a change.
    """

    def __init__(
        self, builds: Builds, secrets: Mapping[str, str], environment: Mapping[str, str], seconds: int
    ) -> None:
        self._seconds = seconds
        self.redact = Redactor()
        self.redact.add(secrets.values())
        self._builds = builds
        self._secrets = secrets
        self._environment = environment
        self._replies: dict[bytes, Reply] = {}

    def run(self, wiring: Wiring, samples: Sequence[Sample], only: Sequence[ParsedNode] | None = None) -> Run:
        """Returns each sample's outcome, from all the Transforms or `only` some.

        Raises `Invalid` for a Transform that cannot start, or exceeds a limit.
        """
        transforms = wiring.transforms if only is None else only
        topics: _TopicContents = {topic_ref: [] for topic_ref in wiring.topics}
        run = Run([Outcome(sample.message) for sample in samples], [], topics)
        for index, (sample, outcome) in enumerate(zip(samples, run.outcomes, strict=True)):
            if sample.topic in topics:
                outcome.received = self._receive(wiring.nodes[sample.topic.node], sample, outcome)
                topics[sample.topic] += [(index, message) for message in outcome.received]
        builds = {node.id: self._builds.executable(node) for node in transforms}
        deadline = time.monotonic() + self._seconds
        for node in transforms:
            sample_indexes, messages = input_messages(wiring, node, topics)
            request = self._build_request(wiring, node, messages, builds[node.id])
            reply = self._run_node(node, request, deadline)
            run.printed.extend(Printed(node=node.id, text=self._redact_and_truncate(line)) for line in reply.printed)
            for source, reason in sorted(reply.rejections.items()):
                run.outcomes[sample_indexes[source]].rejections.append(self._rejection(node, reason))
            for result in reply.results:
                topic_ref, sample_index = TopicRef(node.id, result.route), sample_indexes[result.source]
                sent = Message(result.key, result.value, result.headers, result.route)
                topics[topic_ref].append((sample_index, replace(sent, timestamp=messages[result.source].timestamp)))
                outputs = wiring.readers(topic_ref, "output")
                is_final = outputs or not wiring.readers(topic_ref, "transform")
                if is_final:
                    run.outcomes[sample_index].results.append(FinalResult(wiring.label(topic_ref), outputs, sent))
        return run

    def _receive(self, writer: ParsedNode, sample: Sample, outcome: Outcome) -> list[Message]:
        """Returns the messages that its Input would make of a sample without a key. There are none if it refuses it."""
        config, message = writer.config, sample.message
        if sample.has_key or not isinstance(config, Keying | Receiving):
            return [message]
        try:
            if isinstance(config, Receiving):
                messages = config.messages_of(message)
            else:
                messages = [replace(message, key=config.key_of(message))]
        except Rejected as rejected:
            error = self._redact_and_truncate(str(rejected))
            outcome.rejections.append(Rejection(node=writer.id, error=error, halts=False))
            return []
        outcome.converted = [(each.value, each.headers) for each in messages] != [(message.value, message.headers)]
        if not outcome.converted:
            outcome.input = replace(message, key=messages[0].key)
        return messages

    def _build_request(self, wiring: Wiring, node: ParsedNode, messages: list[Message], build: Path | None) -> Request:
        document = node.document
        self.redact.add_plain_text(document.config, node.config)
        sources = [wiring.topics[topic_ref] for topic_ref in wiring.sources[node.id]]
        targets = {route: wiring.topics[TopicRef(node.id, route)] for route in node.suffixes}
        return Request(
            pipeline=wiring.name,
            node=node.id,
            type=document.type,
            config=document.config,
            secrets={name: self._secrets[name] for name in sorted(secret_names(node))},
            build=None if build is None else str(build),
            sources={topic.name: topic.partitions for topic in sources},
            targets={route: Target(topic.name, topic.name, topic.compact) for route, topic in targets.items()},
            messages=messages,
            memory=int(document.memory) if document.memory else None,
        )

    def _run_node(self, node: ParsedNode, request: Request, deadline: float) -> Reply:
        """Returns the node's reply, from the cache if it has already had this very request."""
        encoded = msgspec.msgpack.encode(request)
        if encoded not in self._replies:
            self._replies[encoded] = _run_process(encoded, self._environment, deadline, self._seconds)
        if (reply := self._replies[encoded]).error is not None:
            raise Invalid([Problem(code="trial_failed", node=node.id, message=self._redact_and_truncate(reply.error))])
        return reply

    def _rejection(self, node: ParsedNode, reason: str) -> Rejection:
        return Rejection(node=node.id, error=self._redact_and_truncate(reason), halts=node.document.on_error == "halt")

    def _redact_and_truncate(self, text: str) -> str:
        return edited(self.redact(text), lambda part: part[:_MAX_TEXT_LENGTH])


def input_messages(wiring: Wiring, node: ParsedNode, topics: _TopicContents) -> tuple[list[int], list[Message]]:
    """Returns the messages that the node reads, in the order of their samples, and the index of each one's sample.

    Each message gets the partition that its key would have in Kafka.
    """
    waiting = [
        (sample_index, message, wiring.topics[topic_ref])
        for topic_ref in wiring.sources[node.id]
        for sample_index, message in topics[topic_ref]
    ]
    waiting.sort(key=lambda each: each[0])
    messages = [
        replace(message, topic=topic.name, partition=murmur2(message.key or b"", topic.partitions), offset=offset)
        for offset, (_, message, topic) in enumerate(waiting)
    ]
    return [sample_index for sample_index, _, _ in waiting], messages


def _run_process(request: bytes, environment: Mapping[str, str], deadline: float, allowed: int) -> Reply:
    with tempfile.TemporaryDirectory(prefix="duto-trial-", ignore_cleanup_errors=True) as scratch:
        try:
            process = subprocess.run(
                [sys.executable, "-P", "-m", "duto_runtime.dry_run.trial"],
                input=request,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                cwd=scratch,
                env=environment,
                timeout=deadline - time.monotonic(),
            )
            return from_wire(msgspec.msgpack.decode(process.stdout), Reply)
        except subprocess.TimeoutExpired:
            error = tr("the Transforms took more than {seconds} s in all. Give them fewer messages", seconds=allowed)
        except msgspec.DecodeError:
            error = tr("its process ended before it had answered, with exit status {status}", status=process.returncode)
        return Reply(error=error)
