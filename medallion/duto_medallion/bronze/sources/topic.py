"""Reads a pipeline's topic, from where the last load stopped."""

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
from duto_medallion.bronze.readers.landed_files import LandedFile
from duto_medallion.bronze.sources.base import SourceReader
from duto_medallion.bronze.sources.landing import Landing
from duto_medallion.model.project import Bronze
from duto_medallion.state.context import Context
from duto_medallion.warehouses import duckdb_engine
from duto_runtime import Unavailable
from duto_runtime.kafka.clients import TIMEOUT, Cluster, scan
from duto_runtime.kafka.log import Log
from duto_runtime.sdk.message import Anchor, Offsets, Partition, Position
from duto_runtime.sdk.spec import Source

_SAMPLE_MESSAGES = 200
_CONSUMER = {"group.id": "_duto-scan", "enable.partition.eof": True, "fetch.wait.max.ms": 10}

# Within a partition `arrival` never decreases, so the offsets' order holds whatever the clocks did. Across partitions,
# time keeps the order of a key that moved when partitions were added.
_TO_PARQUET = """
COPY (
    SELECT key, value FROM read_json($lines, format = 'newline_delimited', maximum_object_size = 33554432, columns = {
        key: 'VARCHAR', value: 'VARCHAR', arrival: 'BIGINT', part: 'INTEGER', place: 'BIGINT'
    })
    ORDER BY arrival, part, place
) TO $parquet (FORMAT parquet, ROW_GROUP_SIZE 20480)
"""


class TopicReader(SourceReader):
    """Lands a topic's committed messages.

    Its checkpoint has the topic's `id` and, for each partition, the `next` offset, its anchor, and the `first` offset
    that was loaded. `first` is None once the topic has been recreated or truncated.
    """

    def __init__(self, task: Bronze, context: Context, checkpoint: dict[str, Any]) -> None:
        super().__init__(task, context, checkpoint)
        if context.host.kafka is None:
            raise MedallionError(tr("a topic is read from Duto's Kafka, and there is none here. Run it on the server"))
        self._name = task.source.topic or ""
        self._cluster = Cluster(context.host.kafka)
        self._resources = ExitStack()
        self._ranges: dict[int, range] = {}

    def validate(self) -> int:
        with self._converting_errors():
            self._consumer = self._resources.enter_context(closing(self._cluster.consumer(_CONSUMER)))
            topic_id, partitions = self._describe()
            with Log(self._cluster, self._consumer, [Source(self._name, topic_id)]) as log:
                self._ranges = self._plan_ranges(log, topic_id, [Partition(topic_id, number) for number in partitions])
            with closing(scan(self._consumer, self._name, self._ranges)) as records:
                sizes = [
                    len(each.key() or b"") + len(each.value() or b"") for each in islice(records, _SAMPLE_MESSAGES)
                ]
        return (
            sum(sizes)
            if len(sizes) < _SAMPLE_MESSAGES
            else sum(sizes) * sum(map(len, self._ranges.values())) // _SAMPLE_MESSAGES
        )

    def land(self, landing: Landing) -> list[LandedFile]:
        if not any(self._ranges.values()):
            return []
        scratch = self._context.scratch
        lines = scratch / f"messages-{self._task.bronze}.json"
        with self._converting_errors():
            self._write(scan(self._consumer, self._name, self._ranges), lines)
            if self._describe()[0] != self.checkpoint["id"]:
                raise MedallionError(
                    tr("the topic {topic} was recreated while it was being read. Run again", topic=self._name)
                )
        parquet = landing.path("_topics", self._name, "messages.parquet")
        with (
            duckdb_engine.converting_errors(),
            duckdb_engine.connect(scratch / "spill-topic", [scratch, parquet.parent]) as connection,
        ):
            connection.execute(_TO_PARQUET, {"lines": str(lines), "parquet": str(parquet)})
        lines.unlink()
        return [LandedFile(parquet, self._name, "messages")]

    def close(self) -> None:
        self._resources.close()

    def _describe(self) -> tuple[str, list[int]]:
        admin = self._cluster.admin()
        topic = admin.describe_topics(TopicCollection([self._name]), request_timeout=TIMEOUT)[self._name].result()
        return str(topic.topic_id), [partition.id for partition in topic.partitions]

    def _plan_ranges(self, log: Log, topic_id: str, partitions: list[Partition]) -> dict[int, range]:
        """Returns the offsets to read in each partition, and advances the checkpoint past them."""
        starts = {partition: log.bounds(partition).start for partition in partitions}
        first = self.checkpoint.get("first", {str(partition.number): start for partition, start in starts.items()})
        next_offsets = dict.fromkeys(partitions, 0) if self._task.incremental else starts
        was_recreated = self.checkpoint.get("id", topic_id) != topic_id
        if was_recreated:
            self._warn(
                tr(
                    "the topic {topic} was recreated. It is read from its beginning, after the rows of the old one, "
                    "whose last messages may never have been read. To drop the old rows, run once with load: full",
                    topic=self._name,
                )
            )
            first, next_offsets = None, dict.fromkeys(partitions, 0)
        elif self.checkpoint:
            next_offsets, log_is_intact = self._resume(log, partitions)
            first = first if log_is_intact else None
        if self._context.backfill is not None and self.checkpoint:
            # A backfill may replace the table only if the topic still holds every message that was loaded.
            holds_all_loaded = first is not None and all(
                first.get(str(partition.number), 0) == start for partition, start in starts.items()
            )
            if holds_all_loaded:
                self.keep, next_offsets = None, starts
            else:
                self._warn(
                    tr(
                        "{topic} no longer has all that was loaded, so the backfill only adds what is new",
                        topic=self._name,
                    )
                )
        ends = {partition: log.bounds(partition).stop for partition in partitions}
        self.checkpoint = {
            "id": topic_id,
            "first": first,
            "next": {str(partition.number): end for partition, end in ends.items()},
            "anchors": {str(partition.number): log.anchor_before(partition, end) for partition, end in ends.items()},
        }
        return {
            partition.number: self._unread_range(partition.number, log.bounds(partition), next_offsets[partition])
            for partition in partitions
        }

    def _resume(self, log: Log, partitions: list[Partition]) -> tuple[Offsets, bool]:
        """Returns the first offsets that were not loaded, and whether the log before them is unchanged."""
        next_offsets = self.checkpoint["next"]
        anchors = msgspec.convert(self.checkpoint.get("anchors", {}), dict[str, Anchor | None])
        stored = {at: Position(next_offsets.get(str(at.number), 0), anchors.get(str(at.number))) for at in partitions}
        findings = log.verify(stored).items()
        if any(finding.state == "rewritten" for _, finding in findings):
            raise MedallionError(
                tr(
                    "the topic {topic} was rewritten with messages that are no newer than those that were loaded, so "
                    "which of them are new is unknown. To load what it holds now, run once with load: full",
                    topic=self._name,
                )
            )
        if lost := sum(finding.lost for _, finding in findings):
            self._warn(
                tr(
                    "Kafka has lost the newest {count:,} offsets that were loaded from {topic}. Their rows stay, and "
                    "reading continues with the first message that came since",
                    count=lost,
                    topic=self._name,
                )
            )
        return {at: finding.offset for at, finding in findings}, not lost

    def _unread_range(self, partition: int, retained: range, next_offset: int) -> range:
        if next_offset < retained.start:
            self._warn(
                tr(
                    "up to {count:,} messages were removed from partition {partition} of {topic} before they were "
                    "read (offsets {start} to {end}). Run more often, or raise the topic's retention",
                    count=retained.start - next_offset,
                    partition=partition,
                    topic=self._name,
                    start=next_offset,
                    end=retained.start - 1,
                )
            )
        return range(max(next_offset, retained.start), retained.stop)

    def _write(self, records: Iterator[Record], path: Path) -> None:
        encoder, latest, escaped = msgspec.json.Encoder(), dict.fromkeys(self._ranges, 0), False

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
                    "{topic} has messages that are not UTF-8. Such bytes are kept as escapes, like \\xff",
                    topic=self._name,
                )
            )

    @contextmanager
    def _converting_errors(self) -> Iterator[None]:
        try:
            yield
        except Unavailable as error:
            raise MedallionError(str(error)) from None
        except KafkaException as error:
            reasons = {
                KafkaError.UNKNOWN_TOPIC_OR_PART: tr("it does not exist. Publish its pipeline, or see `duto topics`"),
                KafkaError._AUTO_OFFSET_RESET: tr("Kafka removed messages while they were being read. Run again"),
            }
            reason = reasons.get(error.args[0].code()) or tr("Kafka failed: {error}", error=error.args[0].str())
            raise MedallionError(
                tr("cannot read the topic {topic}: {reason}", topic=self._name, reason=reason)
            ) from None


class _Line(msgspec.Struct, gc=False):
    """Holds one message for `_TO_PARQUET`. `part` is its partition, and `place` is its offset."""

    key: str | None
    value: str | None
    arrival: int
    part: int
    place: int
