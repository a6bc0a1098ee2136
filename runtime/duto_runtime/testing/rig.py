"""Runs copies of one node as real processes, with topics of their own and no control plane."""

import json
import re
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from confluent_kafka import KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import NewTopic, OffsetSpec

from duto_runtime.kafka.builds import upload_build
from duto_runtime.kafka.clients import DEAD_LETTER_MAX_BYTES, TIMEOUT, Cluster, scan
from duto_runtime.kafka.dead_letters import DeadLetter
from duto_runtime.kafka.groups import committed_offset
from duto_runtime.sdk.message import Batch, Message
from duto_runtime.sdk.nodetype import Workshop, node_type
from duto_runtime.sdk.settings import Unresolved
from duto_runtime.sdk.spec import KAFKA_FILE, Report, Source, Spec, Target
from duto_runtime.secrets.redaction import replace_secrets
from duto_runtime.testing.gate import LOOPBACK, unused_port

T = TypeVar("T")
PATIENCE = 120
"""The seconds that any wait may take."""
PARTITIONS = 3


class Process:
    """The process of one copy."""

    def __init__(self, command: list[str], log: Path) -> None:
        self._port = unused_port()
        with log.open("ab") as output:
            command = [*command, f"--status-port={self._port}", "--lifeline"]
            self.popen = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=output)

    def report(self) -> Report:
        return Report.decode(self.page("/status") or '{"state": "starting"}')

    def failures(self) -> float:
        match = re.search(r"^duto_failures_total\S* (\S+)", self.page("/metrics"), re.MULTILINE)
        return float(match[1]) if match else 0

    def page(self, path: str) -> str:
        try:
            with closing(HTTPConnection(LOOPBACK, self._port, timeout=TIMEOUT)) as connection:
                connection.request("GET", path)
                return connection.getresponse().read().decode()
        except (OSError, HTTPException):
            return ""

    def stop(self) -> int:
        """Stops the copy cleanly, and returns its exit status."""
        self.popen.terminate()
        return self.popen.wait(PATIENCE)


class Rig:
    """Creates a node's topics and spec, and starts copies of it.

    An Output or a Transform reads the topic `in`. A Transform or an Input writes `out`, and one topic per route.
    """

    def __init__(self, folder: Path, kafka: str | dict[str, str], type: str, routes: Iterable[str] = ()) -> None:
        """Creates the topics. `kafka` is the bootstrap servers, or librdkafka's settings."""
        self.cluster = Cluster({"bootstrap.servers": kafka} if isinstance(kafka, str) else kafka)
        self.processes: list[Process] = []
        self._folder = folder
        self._log = folder / "node.log"
        self._log.touch()
        self._ends: dict[tuple[str, int], int] = {}
        self._producer = self.cluster.producer({"message.timeout.ms": int(PATIENCE * 1000)})
        name, kind = f"rig-{uuid.uuid4().hex[:12]}", type.partition(".")[0]
        reads = [] if kind == "input" else [f"{name}-in"]
        writes = {} if kind == "output" else {route: f"{name}-{route or 'out'}" for route in ("", *routes)}
        sizes = dict.fromkeys([*reads, *writes.values()], PARTITIONS) | {f"{name}-state": 1, f"{name}-dead": 1}
        ids = self.create_topics(sizes)
        self.spec = Spec(
            pipeline=name,
            pipeline_id=uuid.uuid4().hex,
            node=2,
            type=type,
            config={},
            group=f"{name}-v1" if reads else None,
            sources=[Source(topic, ids[topic]) for topic in reads],
            targets={route: Target(topic, ids[topic]) for route, topic in writes.items()},
            state_topic=f"{name}-state",
            dead_letter_topic=f"{name}-dead",
        )

    def close(self) -> None:
        for process in self.processes:
            with process.popen:
                process.popen.kill()

    def change(self, **fields: Any) -> None:
        """Changes fields of the spec, for the copies that start from now on."""
        self.spec = msgspec.structs.replace(self.spec, **fields)

    def build(self, workshop: Workshop) -> None:
        """Compiles the spec's config, and uploads the result as a publish would."""
        declared, topic = node_type(self.spec.type), f"{self.spec.pipeline}-build"
        assert declared.build is not None
        config = declared.config.model_validate(replace_secrets(self.spec.config, lambda name, _: Unresolved(name)))
        build = declared.build(config, workshop)
        self.create_topics({topic: 1})
        upload_build(self.cluster, topic, build.key, build.path)
        self.change(build_topic=topic, build=build.key)

    def keep_state(self) -> None:
        """Gives the spec's generation a changelog, as a publish of a stateful node would."""
        topic = f"{self.spec.pipeline}-changelog-{self.spec.generation}"
        if self.spec.changelog is None or self.spec.changelog.name != topic:
            self.change(changelog=Target(topic, self.create_topics({topic: PARTITIONS})[topic], compact=True))

    def keep_delivery_ids(self) -> None:
        """Gives the spec a topic for the ids of deliveries, as a publish of a Listener that dedupes would."""
        if self.spec.delivery_ids is None:
            topic = f"{self.spec.pipeline}-delivery-ids"
            self.change(delivery_ids=Target(topic, self.create_topics({topic: 1})[topic]))

    def start(self, secrets: Mapping[str, str] = {}, *, slot: int = 0, crash: str | None = None) -> Process:
        """Starts a copy. With `crash`, it kills itself at that point: see `crash.py`."""
        folder = self._folder / f"copy-{len(self.processes)}"
        folder.mkdir()
        for name, value in {**secrets, KAFKA_FILE: json.dumps(dict(self.cluster.settings))}.items():
            (folder / name).write_bytes(value.encode())
        (spec := folder / ".spec.json").write_bytes(msgspec.json.encode(self.spec))
        program = ["duto_runtime"] if crash is None else ["duto_runtime.testing.crash", crash]
        command = [sys.executable, "-m", *program, f"--spec={spec}", f"--secrets={folder}", f"--slot={slot}"]
        self.processes.append(Process(command, self._log))
        return self.processes[-1]

    def open_redrives(self) -> None:
        """Gives the spec a redrive topic, as a first redrive would."""
        topic = f"{self.spec.pipeline}-redrive"
        source = Source(topic, self.create_topics({topic: PARTITIONS if self.spec.changelog else 1})[topic])
        self.change(sources=[*self.spec.sources, source], redrive_topic=topic)

    def redrive(self, dead_letters: Iterable[DeadLetter]) -> None:
        """Sends dead letters to the redrive topic. They also stay in the dead-letter topic."""
        self.send(
            (Message(dead_letter.key, dead_letter.record()[1]) for dead_letter in dead_letters), self.spec.redrive_topic
        )

    def send(self, messages: Iterable[Message], topic: str | None = None) -> None:
        errors = []

        def delivered(error: Any, record: Any) -> None:
            if error:
                errors.append(error)
            else:
                self._ends[record.topic(), record.partition()] = record.offset() + 1

        produce: Any = self._producer.produce
        name = topic or self.spec.sources[0].name
        for message in messages:
            produce(name, message.value, message.key, on_delivery=delivered, headers=message.headers)
        self._producer.flush()
        if errors:
            raise KafkaException(errors[0])

    def wait(self, condition: Callable[[], T], what: str) -> T:
        deadline = time.monotonic() + PATIENCE
        while not (value := condition()):
            if time.monotonic() > deadline:
                raise AssertionError(f"Waited {PATIENCE} s for {what}. The node's log ends:\n{self.log()[-4000:]}")
            time.sleep(0.05)
        return value

    def wait_committed(self) -> None:
        """Waits until the node's group has committed everything that was sent."""
        partitions = [TopicPartition(*place) for place in self._ends]

        def is_done(at: TopicPartition) -> bool:
            return (committed_offset(at, self.spec.generation) or 0) >= self._ends[at.topic, at.partition]

        with closing(self.cluster.consumer({"group.id": self.spec.group})) as consumer:
            self.wait(
                lambda: all(map(is_done, consumer.committed(partitions, PATIENCE))), "the group to commit everything"
            )

    def wait_decided(self, topic: str) -> None:
        """Waits until every transaction in the topic has ended. Markers reach the partitions at different times."""

        def ends(committed: bool) -> list[int]:
            with self.cluster.scanner(committed=committed) as scanner:
                return [scanner.get_watermark_offsets(TopicPartition(topic, n), TIMEOUT)[1] for n in range(PARTITIONS)]

        self.wait(lambda: ends(False) == ends(True), f"the transactions in {topic} to end")

    def read(self, topic: str, partitions: int = PARTITIONS) -> list[Message]:
        """Returns every committed message of a topic, in order within each partition."""
        with self.cluster.scanner() as scanner:
            return list(Batch(list(scan(scanner, topic, dict.fromkeys(range(partitions), range(sys.maxsize))))))

    def dead_letters(self) -> list[DeadLetter]:
        latest = {message.key: message.value for message in self.read(self.spec.dead_letter_topic, 1)}
        return [DeadLetter.decode(value) for value in latest.values() if value]

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def require_no_leaks(self, secrets: Iterable[str], texts: Iterable[str | None] = ()) -> None:
        """Checks that no line of a secret is in the log, in a dead letter's reason, or in these other `texts`."""
        everything = "\n".join(
            [self.log(), *(dead_letter.error for dead_letter in self.dead_letters()), *map(str, texts)]
        )
        assert [
            line for secret in secrets for line in secret.splitlines() if len(line) > 7 and line in everything
        ] == []

    def create_topics(self, partitions: Mapping[str, int]) -> dict[str, str]:
        """Creates topics with these numbers of partitions, and returns their ids."""
        admin = self.cluster.admin()
        config = {"max.message.bytes": str(DEAD_LETTER_MAX_BYTES), "message.timestamp.type": "LogAppendTime"}
        for creation in admin.create_topics(
            [NewTopic(name, count, config=config) for name, count in partitions.items()]
        ).values():
            creation.result()

        def ids() -> dict[str, str]:
            descriptions = admin.describe_topics(TopicCollection(list(partitions)))
            all_exist = all(future.exception() is None for future in descriptions.values())
            return {name: str(future.result().topic_id) for name, future in descriptions.items() if all_exist}

        def have_leaders() -> bool:
            """Without a leader, a first batch may be refused and a second taken, which would reorder them."""
            ends = {
                TopicPartition(name, n): OffsetSpec.latest() for name in partitions for n in range(partitions[name])
            }
            return all(future.exception() is None for future in admin.list_offsets(ends).values())

        return self.wait(lambda: ids() if have_leaders() else {}, "the topics")
