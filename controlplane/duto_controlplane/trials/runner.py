"""Passing messages through a version's Transforms, each in a process that is given only its own secrets."""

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
from duto_controlplane.trials.wiring import Place, Wiring, secrets_of
from duto_i18n import tr
from duto_i18n.wire import from_wire
from duto_runtime import Message, Rejected
from duto_runtime.dry_run.trial import Reply, Request
from duto_runtime.kafka.writer import unsendable
from duto_runtime.sdk.keying import Keying
from duto_runtime.sdk.spec import Target
from duto_runtime.secrets.redaction import Redactor

RUN_SECONDS = 120
_LONGEST_TEXT = 8192


class Sample(NamedTuple):
    place: Place
    message: Message
    """One that was read from Kafka has its `topic`."""
    keyed: bool = True
    """False leaves the key to the Input."""

    @classmethod
    def of(cls, given: Given, place: Place) -> "Sample":
        key, value, headers = given.parts()
        seconds = given.time.timestamp() if given.time else time.time()
        message = Message(key, value, headers or None, timestamp=round(seconds * 1000))
        for _, reason in unsendable([message], {"": Target("", "")}):
            raise TooLarge(reason)
        return cls(place, message, given.has("key"))


class Delivered(NamedTuple):
    topic: str
    outputs: list[int]
    message: Message


@dataclass
class Outcome:
    """What became of one sample. Its errors have their secrets blanked, and its messages do not."""

    input: Message
    results: list[Delivered] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)


class Run(NamedTuple):
    outcomes: list[Outcome]
    printed: list[Printed]


_Topics = dict[Place, list[tuple[int, Message]]]
"""Each message with the index of the sample that it came from."""


class Flow:
    """A node that two versions share is run once on the same messages, so its clock or chance shows as no change."""

    def __init__(self, builds: Builds, secrets: Mapping[str, str], environment: Mapping[str, str]) -> None:
        self.redact = Redactor()
        self.redact.add(secrets.values())
        self._builds = builds
        self._secrets = secrets
        self._environment = environment
        self._replies: dict[bytes, Reply] = {}

    def run(self, wiring: Wiring, samples: Sequence[Sample]) -> Run:
        """Raises `Invalid` for a Transform that cannot start, or that passes a limit."""
        run = Run([Outcome(sample.message) for sample in samples], [])
        topics: _Topics = {place: [] for place in wiring.topics}
        for index, (sample, outcome) in enumerate(zip(samples, run.outcomes, strict=True)):
            if sample.place in topics and self._admit(wiring.steps[sample.place.node], sample, outcome):
                topics[sample.place].append((index, outcome.input))
        builds = {step.node.id: self._builds.executable(step) for step in wiring.transforms}
        deadline = time.monotonic() + RUN_SECONDS
        for step in wiring.transforms:
            origins, messages = _inbox(wiring, step, topics)
            request = self._request(wiring, step, messages, builds[step.node.id])
            reply = self._reply(step, request, deadline)
            run.printed.extend(Printed(node=step.node.id, text=self._text(line)) for line in reply.printed)
            for source, reason in sorted(reply.rejections.items()):
                run.outcomes[origins[source]].rejections.append(self._rejection(step, reason))
            for result in reply.results:
                place, origin = Place(step.node.id, result.route), origins[result.source]
                sent = Message(result.key, result.value, result.headers, result.route)
                topics[place].append((origin, replace(sent, timestamp=messages[result.source].timestamp)))
                outputs = wiring.readers(place, "output")
                if outputs or not wiring.readers(place, "transform"):
                    run.outcomes[origin].results.append(Delivered(wiring.label(place), outputs, sent))
        return run

    def _admit(self, writer: ParsedNode, sample: Sample, outcome: Outcome) -> bool:
        if not sample.keyed and isinstance(writer.config, Keying):
            try:
                outcome.input = replace(sample.message, key=writer.config.key_of(sample.message))
            except Rejected as rejected:
                outcome.rejections.append(Rejection(node=writer.node.id, error=self._text(str(rejected)), halts=False))
        return not outcome.rejections

    def _request(self, wiring: Wiring, step: ParsedNode, messages: list[Message], build: Path | None) -> Request:
        node = step.node
        self.redact.add_written(node.config, step.config)
        read = [wiring.topics[place] for place in wiring.sources[node.id]]
        written = {route: wiring.topics[Place(node.id, route)] for route in step.suffixes}
        return Request(
            pipeline=wiring.name,
            node=node.id,
            type=node.type,
            config=node.config,
            secrets={name: self._secrets[name] for name in sorted(secrets_of(step))},
            build=None if build is None else str(build),
            sources={topic.name: topic.partitions for topic in read},
            targets={route: Target(topic.name, topic.name, topic.compact) for route, topic in written.items()},
            messages=messages,
            memory=int(node.memory) if node.memory else None,
        )

    def _reply(self, step: ParsedNode, request: Request, deadline: float) -> Reply:
        encoded = msgspec.msgpack.encode(request)
        if encoded not in self._replies:
            self._replies[encoded] = _ask(encoded, self._environment, deadline - time.monotonic())
        if (reply := self._replies[encoded]).error is not None:
            raise Invalid([Problem(code="trial_failed", node=step.node.id, message=self._text(reply.error))])
        return reply

    def _rejection(self, step: ParsedNode, reason: str) -> Rejection:
        return Rejection(node=step.node.id, error=self._text(reason), halts=step.node.on_error == "halt")

    def _text(self, text: str) -> str:
        return self.redact(text)[:_LONGEST_TEXT]


def _inbox(wiring: Wiring, step: ParsedNode, topics: _Topics) -> tuple[list[int], list[Message]]:
    """What the node reads, in the order of the samples. A key picks the partition that it would in Kafka."""
    waiting = [(*each, wiring.topics[place]) for place in wiring.sources[step.node.id] for each in topics[place]]
    waiting.sort(key=lambda each: each[0])
    messages = [
        replace(message, topic=topic.name, partition=murmur2(message.key or b"", topic.partitions), offset=offset)
        for offset, (_, message, topic) in enumerate(waiting)
    ]
    return [origin for origin, _, _ in waiting], messages


def _ask(request: bytes, environment: Mapping[str, str], seconds: float) -> Reply:
    with tempfile.TemporaryDirectory(prefix="duto-trial-", ignore_cleanup_errors=True) as scratch:
        try:
            done = subprocess.run(
                [sys.executable, "-P", "-m", "duto_runtime.dry_run.trial"],
                input=request,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                cwd=scratch,
                env=environment,
                timeout=seconds,
            )
            return from_wire(msgspec.msgpack.decode(done.stdout), Reply)
        except subprocess.TimeoutExpired:
            return Reply(
                error=tr(
                    "the Transforms took more than {run_seconds} s in all. Give them fewer messages",
                    run_seconds=RUN_SECONDS,
                )
            )
        except msgspec.DecodeError:
            return Reply(
                error=tr(
                    "its process ended before it had answered, with exit status {returncode}",
                    returncode=done.returncode,
                )
            )
