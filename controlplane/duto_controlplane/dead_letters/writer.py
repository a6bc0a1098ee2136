"""Changing a node's dead letters in Kafka transactions, so that each is always in exactly one place."""

from collections.abc import Iterable

from confluent_kafka import TopicPartition
from msgspec.structs import replace

from duto_controlplane.background import wait_until
from duto_i18n import tr
from duto_runtime.kafka.clients import TIMEOUT, Cluster
from duto_runtime.kafka.dead_letters import DeadLetter
from duto_runtime.kafka.writer import Writer, fence
from duto_runtime.sdk.errors import Unavailable

_MOST_LETTERS = 5000
_MOST_BYTES = 8 * 1024 * 1024
"""Of one transaction, which must end well within its timeout."""


class DeadLetterWriter:
    """Making one ends the transaction of any before it, and waits until the topic shows the outcome."""

    def __init__(self, cluster: Cluster, transactional_id: str, topic: str) -> None:
        self._cluster = cluster
        self._topic = topic
        self._writer = Writer(fence(cluster, transactional_id), {})
        self._letters = self._bytes = 0
        self._await_outcomes()

    def keep(self, letter: DeadLetter) -> None:
        """In place of the one of its origin."""
        self._write([(self._topic, *letter.record(), 0)])

    def redrive(self, letter: DeadLetter, topic: str, partitions: int) -> None:
        """A stateful node has a key's state in the partition that the key itself picks."""
        origin, value = replace(letter, error="").record()  # An error may quote what has been corrected.
        key, partition = (origin, letter.partition % partitions) if letter.key is None else (letter.key, -1)
        self._write([(topic, key, value, partition), (self._topic, *letter.sent().record(), 0)])

    def finish(self) -> None:
        self._commit()
        self._await_outcomes()

    def _write(self, records: Iterable[tuple[str, bytes, bytes | None, int]]) -> None:
        if not self._letters:
            self._writer.producer.begin_transaction()
        self._letters += 1
        for topic, key, value, partition in records:
            self._writer.store(topic, [(key, value)], partition)
            self._bytes += len(key) + len(value or b"")
        if self._letters >= _MOST_LETTERS or self._bytes >= _MOST_BYTES:
            self._commit()

    def _commit(self) -> None:
        if self._letters:
            self._writer.commit()
        self._letters = self._bytes = 0

    def _await_outcomes(self) -> None:
        """A commit returns before its markers are written, and until then readers see the letters as they were."""
        partition = TopicPartition(self._topic, 0)
        with self._cluster.scanner(committed=False) as everything, self._cluster.scanner() as decided:
            end = everything.get_watermark_offsets(partition, TIMEOUT)[1]
            if not wait_until(lambda: decided.get_watermark_offsets(partition, TIMEOUT)[1] >= end, TIMEOUT):
                raise Unavailable(tr("a transaction on the node's dead letters is still open. Try again"))
