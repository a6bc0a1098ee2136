"""The Kafka Output."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, count, repeat

from confluent_kafka import KafkaException

from duto_i18n import tr
from duto_nodes.connections.kafka import TIMESTAMP_HEADER, Link, failure
from duto_nodes.outputs.kafka.config import KafkaOutputConfig
from duto_nodes.outputs.kafka.sender import Outgoing, Sender
from duto_nodes.outputs.kafka.topics import Topics
from duto_nodes.outputs.lasting import lasting_refusals
from duto_runtime import Batch, Context, Failure, Misconfigured, Output, Rejected, Template


class KafkaOutput(Output[KafkaOutputConfig]):
    def __init__(self, config: KafkaOutputConfig, context: Context) -> None:
        super().__init__(config, context)
        self._template = Template(config.topic)
        self._fixed = None if self._template.fields else config.topic
        self._link = Link(config.cluster(context.cluster))
        self._topics = Topics(config, context, self._link)
        self._sender = Sender(self._link, self._topics)
        self._refusals = lasting_refusals(context.scratch)
        self._writable: set[str] = set()
        self._values = None
        if config.format != "raw":
            from duto_nodes.outputs.kafka.values import Values  # loads fastavro and httpx, which start slowly

            self._values = Values(config)

    def open(self) -> None:
        if not self._fixed:
            self._link.metadata(self._sender.producer)
            return
        self._prepare_fixed(self._fixed)
        if self._values:
            self._values.encoder(self._fixed)

    def check(self) -> str:
        self._link.metadata(self._sender.producer, self._fixed)
        with _as_a_setting():
            topic = self._fixed and self._topics.check(self._sender.producer, self._fixed)
        registry = self._values.check(self._fixed) if self._values else None
        return "; ".join(filter(None, [tr("connected to Kafka"), topic, registry]))

    def close(self) -> None:
        self._sender.close()
        if self._values:
            self._values.close()

    def classify(self, error: Exception) -> Failure | None:
        return failure(error.args[0], tr("complete a request")) if isinstance(error, KafkaException) else None

    def write(self, batch: Batch) -> None:
        if self.config.bootstrap_servers is None:
            self.context.require_room(sum(map(len, filter(None, batch.values))), len(batch))
        outgoing: list[Outgoing] = []
        fixed, values = self._fixed, self._values
        if fixed:
            self._prepare_fixed(fixed)
            if values is None and TIMESTAMP_HEADER not in dict(chain.from_iterable(filter(None, batch.headers))):
                as_they_are = zip(count(), repeat(fixed), batch.keys, batch.values, batch.headers, batch.timestamps)
                self._sender.send(list(as_they_are), batch)
                return
        barred: dict[str, Misconfigured] = {}
        held: list[tuple[int, str]] = []
        columns = zip(count(), batch.keys, batch.values, batch.headers, batch.timestamps)
        for index, key, value, headers, timestamp in columns:
            try:
                topic = fixed or self._template.render(batch[index])
                if not fixed and not self._prepare_chosen(topic, barred, encodes=value is not None):
                    held.append((index, topic))
                    continue
                if values and value is not None:
                    values.require_whole(headers)
                    value = values.encoder(topic)(value)
                stamp = None
                for name, content in headers or ():
                    if name == TIMESTAMP_HEADER:
                        stamp = content
                outgoing.append((index, topic, key, value, headers, timestamp if stamp is None else _millis(stamp)))
            except Rejected as error:
                batch.reject(index, str(error))
        if self._refusals or held:
            self._give_up(held, barred, outgoing, batch)
        try:
            self._sender.send(outgoing, batch)
        except Misconfigured:
            self._refusals.is_final(None, None, others_taken=False)  # The next attempt asks which topic it was.
            raise

    def _prepare_chosen(self, topic: str, barred: dict[str, Misconfigured], *, encodes: bool) -> bool:
        """Whether a topic that a message chose can be written. If not, `barred` has the reason."""
        if topic in barred:
            return False
        try:
            self._sender.prepare(topic)
            if self._refusals and topic not in self._writable:
                self._topics.check(self._sender.producer, topic)
                self._writable.add(topic)
            if self._values and encodes:
                self._values.encoder(topic)
        except Misconfigured as error:
            barred[topic] = error
        return topic not in barred

    def _give_up(
        self, held: list[tuple[int, str]], barred: dict[str, Misconfigured], outgoing: list[Outgoing], batch: Batch
    ) -> None:
        """Reject the messages of topics that stay barred while others can be written. Until then, all wait."""
        written = {topic for _, topic, _, value, _, _ in outgoing if value is not None}
        self._refusals.forget(written)
        waiting = [topic for topic in barred if not self._refusals.is_final(topic, topic, others_taken=bool(written))]
        if waiting:
            raise barred[waiting[0]]
        for index, topic in held:
            batch.reject(index, str(barred[topic]))

    def _prepare_fixed(self, topic: str) -> None:
        with _as_a_setting():
            self._sender.prepare(topic)


@contextmanager
def _as_a_setting() -> Iterator[None]:
    """A topic that no message chose is the fault of none."""
    try:
        yield
    except Rejected as error:
        raise Misconfigured(f"{error}. Change `topic`") from None


def _millis(text: bytes) -> int:
    if not text.isdigit() or len(text) > 18:
        shown = text[:40].decode(errors="replace")
        raise Rejected(
            tr(
                "the header {timestamp_header} must hold milliseconds since 1970, and is {shown}",
                timestamp_header=TIMESTAMP_HEADER,
                shown=repr(shown),
            )
        )
    return int(text) or 1  # librdkafka takes 0 to mean now
