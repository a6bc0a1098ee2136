"""A pipeline's topic, read from where the last load stopped."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka import Message as Record

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.bronze.readers.parsing import Landed
from duto_medallion.bronze.sources.landing import Landing
from duto_medallion.bronze.sources.origin import Origin
from duto_medallion.model.project import Bronze
from duto_medallion.state.context import Context
from duto_medallion.warehouses import engine
from duto_runtime import Unavailable
from duto_runtime.kafka.clients import TIMEOUT, Cluster, scan
from duto_runtime.kafka.log import Log
from duto_runtime.sdk.message import Anchor, Offsets, Partition, Position
from duto_runtime.sdk.spec import Source

_SAMPLE = 200
_CONSUMER = {"group.id": "_duto-scan", "enable.partition.eof": True, "fetch.wait.max.ms": 10}

# Within a partition `arrival` never falls, so its order holds whatever the clocks did. Across partitions, time keeps
# the order of a key that moved when partitions were added.
_TO_PARQUET = """
COPY (
    SELECT key, value FROM read_json($lines, format = 'newline_delimited', maximum_object_size = 33554432, columns = {
        key: 'VARCHAR', value: 'VARCHAR', arrival: 'BIGINT', part: 'INTEGER', place: 'BIGINT'
    })
    ORDER BY arrival, part, place
) TO $parquet (FORMAT parquet, ROW_GROUP_SIZE 20480)
"""


class Topic(Origin):
    """Its memory has the topic's `id`, and by partition: the `next` offset, its anchor, and the `first` loaded."""

    def __init__(self, task: Bronze, context: Context, memory: dict[str, Any]) -> None:
        super().__init__(task, context, memory)
        if context.host.kafka is None:
            raise MedallionError(tr("a topic is read from Duto's Kafka, and there is none here. Run it on the server"))
        self._name = task.source.topic or ""
        self._cluster = Cluster(context.host.kafka)
        self._resources = ExitStack()
        self._spans: dict[int, range] = {}

    def validate(self) -> int:
        with self._explained():
            self._consumer = self._resources.enter_context(closing(self._cluster.consumer(_CONSUMER)))
            identity, partitions = self._describe()
            with Log(self._cluster, self._consumer, [Source(self._name, identity)]) as log:
                self._spans = self._plan(log, identity, [Partition(identity, number) for number in partitions])
            with closing(scan(self._consumer, self._name, self._spans)) as records:
                sizes = [len(each.key() or b"") + len(each.value() or b"") for each in islice(records, _SAMPLE)]
        return sum(sizes) if len(sizes) < _SAMPLE else sum(sizes) * sum(map(len, self._spans.values())) // _SAMPLE

    def land(self, landing: Landing) -> list[Landed]:
        if not any(self._spans.values()):
            return []
        scratch = self._context.scratch
        lines = scratch / f"messages-{self._task.bronze}.json"
        with self._explained():
            self._write(scan(self._consumer, self._name, self._spans), lines)
            if self._describe()[0] != self.memory["id"]:
                raise MedallionError(
                    tr("the topic {name} was made anew while it was being read. Run again", name=self._name)
                )
        parquet = landing.path("_topics", self._name, "messages.parquet")
        with engine.explained(), engine.connect(scratch / "spill-topic", [scratch, parquet.parent]) as connection:
            connection.execute(_TO_PARQUET, {"lines": str(lines), "parquet": str(parquet)})
        lines.unlink()
        return [Landed(parquet, self._name, "messages")]

    def close(self) -> None:
        self._resources.close()

    def _describe(self) -> tuple[str, list[int]]:
        admin = self._cluster.admin()
        topic = admin.describe_topics(TopicCollection([self._name]), request_timeout=TIMEOUT)[self._name].result()
        return str(topic.topic_id), [partition.id for partition in topic.partitions]

    def _plan(self, log: Log, identity: str, partitions: list[Partition]) -> dict[int, range]:
        """The offsets to read, of those that each partition holds."""
        starts = {at: log.bounds(at).start for at in partitions}
        first = self.memory.get("first", {str(at.number): start for at, start in starts.items()})
        following = dict.fromkeys(partitions, 0) if self._task.incremental else starts
        if self.memory.get("id", identity) != identity:
            self._warn(
                tr(
                    "the topic {name} was made anew. It is read from its beginning, after the rows of the old "
                    "one, whose last messages may never have been read. To drop the old rows, run once with "
                    "load: full",
                    name=self._name,
                )
            )
            first, following = None, dict.fromkeys(partitions, 0)
        elif self.memory:
            following, is_whole = self._resume(log, partitions)
            first = first if is_whole else None
        if self._context.backfill is not None and self.memory:
            if first is not None and all(first.get(str(at.number), 0) == start for at, start in starts.items()):
                self.keep, following = None, starts
            else:
                self._warn(
                    tr(
                        "{name} no longer has all that was loaded, so the backfill only adds what is new",
                        name=self._name,
                    )
                )
        ends = {at: log.bounds(at).stop for at in partitions}
        self.memory = {
            "id": identity,
            "first": first,
            "next": {str(at.number): end for at, end in ends.items()},
            "anchors": {str(at.number): log.anchor_before(at, end) for at, end in ends.items()},
        }
        return {at.number: self._unread(at.number, log.bounds(at), following[at]) for at in partitions}

    def _resume(self, log: Log, partitions: list[Partition]) -> tuple[Offsets, bool]:
        """The first offsets that were not loaded, and whether the log under them is as it was."""
        following = self.memory["next"]
        anchors = msgspec.convert(self.memory.get("anchors", {}), dict[str, Anchor | None])
        stored = {at: Position(following.get(str(at.number), 0), anchors.get(str(at.number))) for at in partitions}
        findings = log.prove(stored).items()
        if any(finding.state == "rewritten" for _, finding in findings):
            raise MedallionError(
                tr(
                    "the topic {name} was rewritten with messages that are no newer than those that were "
                    "loaded, so which of them are new is unknown. To load what it holds now, run once with "
                    "load: full",
                    name=self._name,
                )
            )
        if lost := sum(finding.lost for _, finding in findings):
            self._warn(
                tr(
                    "Kafka has lost the newest {lost:,} offsets that were loaded from {name}. Their rows "
                    "stay, and reading goes on with the first message that came since",
                    lost=lost,
                    name=self._name,
                )
            )
        return {at: finding.offset for at, finding in findings}, not lost

    def _unread(self, partition: int, held: range, following: int) -> range:
        if following < held.start:
            self._warn(
                f"up to {held.start - following:,} messages were removed from partition {partition} of {self._name} "
                f"before they were read (offsets {following} to {held.start - 1}). Run more often, or raise the "
                "topic's retention"
            )
        return range(max(following, held.start), held.stop)

    def _write(self, records: Iterator[Record], path: Path) -> None:
        encoder, latest, escaped = msgspec.json.Encoder(), dict.fromkeys(self._spans, 0), False

        def text(content: bytes | None) -> str | None:
            nonlocal escaped
            try:
                return None if content is None else content.decode()
            except UnicodeDecodeError as error:
                escaped = True
                return error.object.decode(errors="backslashreplace")

        with path.open("wb") as file:
            for record in records:
                partition = record.partition() or 0
                arrival = latest[partition] = max(latest[partition], record.timestamp()[1])
                line = _Line(text(record.key()), text(record.value()), arrival, partition, record.offset() or 0)
                file.write(encoder.encode(line) + b"\n")
        if escaped:
            self._warn(
                tr(
                    "{name} has messages that are not UTF-8. Such bytes are kept as escapes, like \\xff",
                    name=self._name,
                )
            )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Unavailable as error:
            raise MedallionError(str(error)) from None
        except KafkaException as error:
            reasons = {
                KafkaError.UNKNOWN_TOPIC_OR_PART: tr("it does not exist. Publish its pipeline, or see `duto topics`"),
                KafkaError._AUTO_OFFSET_RESET: tr("Kafka removed messages while they were being read. Run again"),
            }
            reason = reasons.get(error.args[0].code()) or f"Kafka failed: {error.args[0].str()}"
            raise MedallionError(tr("cannot read the topic {name}: {reason}", name=self._name, reason=reason)) from None


class _Line(msgspec.Struct, gc=False):
    key: str | None
    value: str | None
    arrival: int
    part: int
    place: int
