"""Implements the Kafka Output: picks each message's topic, value and timestamp, and hands it to the sender."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, count, repeat

from confluent_kafka import KafkaException

from duto_i18n import join, tr
from duto_nodes.connections.kafka import TIMESTAMP_HEADER, ClusterConnection, request_failure
from duto_nodes.outputs.kafka.config import KafkaOutputConfig
from duto_nodes.outputs.kafka.sender import OrderedSender, Outgoing
from duto_nodes.outputs.kafka.topics import Topics
from duto_nodes.outputs.persistent_errors import persistent_errors_of
from duto_runtime import Batch, Context, Failure, Misconfigured, Output, Rejected, Template


class KafkaOutput(Output[KafkaOutputConfig]):
    def __init__(self, config: KafkaOutputConfig, context: Context) -> None:
        super().__init__(config, context)
        self._template = Template(config.topic)
        self._fixed_topic = None if self._template.fields else config.topic
        self._connection = ClusterConnection(config.cluster(context.cluster))
        self._topics = Topics(config, context, self._connection)
        self._sender = OrderedSender(self._connection, self._topics)
        self._errors = persistent_errors_of(context.scratch)
        self._verified_topics: set[str] = set()
        """The topics whose write permission was checked after an error."""
        self._values = None
        if config.format != "raw":
            # This loads fastavro and httpx, which are slow to import.
            from duto_nodes.outputs.kafka.values import ValueEncoders

            self._values = ValueEncoders(config)

    def open(self) -> None:
        if not self._fixed_topic:
            self._connection.metadata(self._sender.producer)
            return
        self._prepare_fixed_topic(self._fixed_topic)
        if self._values:
            self._values.encoder(self._fixed_topic)

    def check(self) -> str:
        self._connection.metadata(self._sender.producer, self._fixed_topic)
        with _rejection_as_misconfigured():
            topic = self._fixed_topic and self._topics.check(self._sender.producer, self._fixed_topic)
        registry = self._values.check(self._fixed_topic) if self._values else None
        return join("; ", filter(None, [tr("connected to Kafka"), topic, registry]))

    def close(self) -> None:
        self._sender.close()
        if self._values:
            self._values.close()

    def classify(self, error: Exception) -> Failure | None:
        return request_failure(error.args[0], tr("use the cluster")) if isinstance(error, KafkaException) else None

    def write(self, batch: Batch) -> None:
        if self.config.bootstrap_servers is None:
            self.context.require_room(sum(map(len, filter(None, batch.values))), len(batch))
        outgoing: list[Outgoing] = []
        fixed_topic, values = self._fixed_topic, self._values
        if fixed_topic:
            self._prepare_fixed_topic(fixed_topic)
            if values is None and TIMESTAMP_HEADER not in dict(chain.from_iterable(filter(None, batch.headers))):
                unchanged = zip(count(), repeat(fixed_topic), batch.keys, batch.values, batch.headers, batch.timestamps)
                self._sender.send(list(unchanged), batch)
                return
        topic_errors: dict[str, Misconfigured] = {}
        held: list[tuple[int, str]] = []  # The index and topic of each message whose topic cannot be written.
        columns = zip(count(), batch.keys, batch.values, batch.headers, batch.timestamps)
        for index, key, value, headers, timestamp in columns:
            try:
                topic = fixed_topic or self._template.render(batch[index])
                if not fixed_topic and not self._prepare_chosen_topic(topic, topic_errors, encodes=value is not None):
                    held.append((index, topic))
                    continue
                if values and value is not None:
                    values.require_whole_row(headers)
                    value = values.encoder(topic)(value)
                header_timestamp = None
                for name, content in headers or ():
                    if name == TIMESTAMP_HEADER:
                        header_timestamp = content
                sent_timestamp = timestamp if header_timestamp is None else _parse_timestamp(header_timestamp)
                outgoing.append((index, topic, key, value, headers, sent_timestamp))
            except Rejected as error:
                batch.reject(index, str(error))
        if self._errors or held:
            self._reject_or_wait(held, topic_errors, outgoing, batch)
        try:
            self._sender.send(outgoing, batch)
        except Misconfigured:
            # With an error on record, the next attempt checks each topic, to find the one that caused it.
            self._errors.record(None, None, others_accepted=False)
            raise

    def _prepare_chosen_topic(self, topic: str, topic_errors: dict[str, Misconfigured], *, encodes: bool) -> bool:
        """Returns whether a topic that a message chose can be written. If not, `topic_errors` gets the reason."""
        if topic in topic_errors:
            return False
        try:
            self._sender.prepare(topic)
            if self._errors and topic not in self._verified_topics:
                self._topics.check(self._sender.producer, topic)
                self._verified_topics.add(topic)
            if self._values and encodes:
                self._values.encoder(topic)
        except Misconfigured as error:
            topic_errors[topic] = error
        return topic not in topic_errors

    def _reject_or_wait(
        self,
        held: list[tuple[int, str]],
        topic_errors: dict[str, Misconfigured],
        outgoing: list[Outgoing],
        batch: Batch,
    ) -> None:
        """Rejects the held messages once their topics' errors are permanent. Until then it raises, and all wait."""
        writable = {topic for _, topic, _, value, _, _ in outgoing if value is not None}
        self._errors.forget_fixed(writable)
        # Every error is recorded before one is raised, so that the waiting times of all topics run together.
        is_permanent = {
            topic: self._errors.record(topic, topic, others_accepted=bool(writable)) for topic in topic_errors
        }
        for topic, error in topic_errors.items():
            if not is_permanent[topic]:
                raise error
        for index, topic in held:
            batch.reject(index, str(topic_errors[topic]))

    def _prepare_fixed_topic(self, topic: str) -> None:
        with _rejection_as_misconfigured():
            self._sender.prepare(topic)


@contextmanager
def _rejection_as_misconfigured() -> Iterator[None]:
    """Blames the setting for a fixed topic that cannot be written, since no message chose it."""
    try:
        yield
    except Rejected as error:
        raise Misconfigured(tr("{error}. Change `topic`", error=error)) from None


def _parse_timestamp(text: bytes) -> int:
    if not text.isdigit() or len(text) > 18:
        name, value = TIMESTAMP_HEADER, repr(text[:40].decode(errors="replace"))
        raise Rejected(
            tr("the header {name} must hold milliseconds since 1970, and is {value}", name=name, value=value)
        )
    return int(text) or 1  # librdkafka takes 0 to mean now.
