"""Changes a node's dead letters in Kafka transactions, so that each is always in exactly one place."""

from collections.abc import Iterable

from confluent_kafka import TopicPartition
from msgspec.structs import replace

from duto_controlplane.background import wait_until
from duto_i18n import tr
from duto_runtime.kafka.clients import TIMEOUT, Cluster
from duto_runtime.kafka.dead_letters import DeadLetter
from duto_runtime.kafka.writer import Writer, fence
from duto_runtime.sdk.errors import Unavailable

_MAX_DEAD_LETTERS = 5000
_MAX_BYTES = 8 * 1024 * 1024
"""The limits of one transaction, which must end well within its timeout."""


class DeadLetterWriter:
    """Writes to one dead-letter topic.

    Creating a writer ends the transaction of any earlier one, and waits until the topic shows the outcome.
    """

    def __init__(self, cluster: Cluster, transactional_id: str, topic: str) -> None:
        self._cluster = cluster
        self._topic = topic
        self._writer = Writer(fence(cluster, transactional_id), {})
        self._count = self._bytes = 0
        self._wait_for_markers()

    def put(self, dead_letter: DeadLetter) -> None:
        """Stores a dead letter in place of the one with the same origin."""
        self._write([(self._topic, *dead_letter.record(), 0)])

    def redrive(self, dead_letter: DeadLetter, topic: str, partitions: int) -> None:
        """Writes a dead letter to the redrive topic, and closes it in the same transaction."""
        origin, value = replace(dead_letter, error="").record()  # The error may quote what has been corrected.
        if dead_letter.key is None:
            key, partition = origin, dead_letter.partition % partitions
        else:
            # The key picks the partition, because that is where a stateful node has the key's state.
            key, partition = dead_letter.key, -1
        self._write([(topic, key, value, partition), (self._topic, *dead_letter.sent().record(), 0)])

    def flush(self) -> None:
        """Commits, and waits until readers see the changes."""
        self._commit()
        self._wait_for_markers()

    def _write(self, records: Iterable[tuple[str, bytes, bytes | None, int]]) -> None:
        if not self._count:
            self._writer.producer.begin_transaction()
        self._count += 1
        for topic, key, value, partition in records:
            self._writer.store(topic, [(key, value)], partition)
            self._bytes += len(key) + len(value or b"")
        if self._count >= _MAX_DEAD_LETTERS or self._bytes >= _MAX_BYTES:
            self._commit()

    def _commit(self) -> None:
        if self._count:
            self._writer.commit()
        self._count = self._bytes = 0

    def _wait_for_markers(self) -> None:
        """Waits for the transaction markers. A commit returns before them, while readers still see the old records."""
        partition = TopicPartition(self._topic, 0)
        with self._cluster.scanner(committed=False) as uncommitted, self._cluster.scanner() as read_committed:
            end = uncommitted.get_watermark_offsets(partition, TIMEOUT)[1]
            if not wait_until(lambda: read_committed.get_watermark_offsets(partition, TIMEOUT)[1] >= end, TIMEOUT):
                raise Unavailable(tr("a transaction on the node's dead letters is still open. Try again"))
