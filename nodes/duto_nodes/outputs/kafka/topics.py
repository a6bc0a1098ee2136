"""Checks that the node may write a topic, and creates a missing one."""

import time
from functools import cached_property

from confluent_kafka import KafkaError, KafkaException, Producer, TopicCollection
from confluent_kafka.admin import AclOperation, NewTopic

from duto_i18n import tr
from duto_nodes.connections.kafka import ClusterConnection, is_pipeline_topic, request_failure, topic_name_problem
from duto_nodes.outputs.kafka.config import KafkaOutputConfig
from duto_runtime.kafka.clients import TIMEOUT
from duto_runtime.sdk.errors import Misconfigured, Rejected, Unavailable
from duto_runtime.sdk.node import Context


class Topics:
    """Applies the node's rules for topic names, and looks topics up on the cluster."""

    def __init__(self, config: KafkaOutputConfig, context: Context, connection: ClusterConnection) -> None:
        self._config = config
        self._context = context
        self._connection = connection

    def _require_allowed_name(self, topic: str) -> None:
        """Raises `Rejected` for a name that the node must not write."""
        problem = topic_name_problem(topic)
        is_pipelines_name = topic in self._context.source_ids or is_pipeline_topic(topic, self._context.pipeline)
        if not problem and is_pipelines_name and self._is_own_cluster:
            problem = tr("on Duto's own cluster, that name is reserved for this pipeline's topics")
        if problem:
            raise Rejected(tr("cannot write to topic {topic}: {problem}", topic=repr(topic[:300]), problem=problem))

    def ensure(self, producer: Producer, topic: str) -> int:
        """Returns the topic's number of partitions once the producer knows them, creating the topic if need be.

        Left to itself, the producer would wait 30 s for a missing topic.
        """
        self._require_allowed_name(topic)
        if (count := self._partition_count(producer, topic)) is None:
            self._create(topic)
        deadline = time.monotonic() + TIMEOUT
        while not count:
            if time.monotonic() > deadline:
                raise Unavailable(tr("topic {topic} is not ready yet", topic=topic))
            time.sleep(0.05)
            count = self._partition_count(producer, topic)
        return count

    def check(self, producer: Producer, topic: str) -> str:
        """Says whether the topic can be written or created, and changes nothing."""
        self._require_allowed_name(topic)
        if self._partition_count(producer, topic) is None:
            self._create(topic, validate_only=True)
            return tr("topic {topic} can be created", topic=topic)
        with self._connection.client(self._connection.cluster.admin) as admin:
            futures = admin.describe_topics(
                TopicCollection([topic]), include_authorized_operations=True, request_timeout=TIMEOUT
            )
            allowed = futures[topic].result().authorized_operations
        if allowed is None:
            return tr("topic {topic} exists", topic=topic)
        if not {AclOperation.WRITE, AclOperation.ALL}.intersection(allowed):
            raise Misconfigured(
                tr("Kafka does not let this node write to topic {topic}. Grant its user Write on it", topic=topic)
            )
        return tr("topic {topic} can be written", topic=topic)

    def _partition_count(self, producer: Producer, topic: str) -> int | None:
        """Returns None if the topic does not exist."""
        metadata = self._connection.metadata(producer, topic).topics[topic]
        error = metadata.error
        if error and error.code() not in (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.LEADER_NOT_AVAILABLE):
            raise request_failure(error, tr("write to topic {topic}", topic=topic))
        return None if error and error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART else len(metadata.partitions)

    def _create(self, topic: str, *, validate_only: bool = False) -> None:
        if not self._config.create_topics:
            raise Misconfigured(tr("topic {topic} does not exist. Create it, or turn on `create_topics`", topic=topic))
        with self._connection.client(self._connection.cluster.admin) as admin:
            try:
                futures = admin.create_topics([NewTopic(topic)], validate_only=validate_only, request_timeout=TIMEOUT)
                futures[topic].result()
            except KafkaException as raised:
                error = raised.args[0]
                if error.code() == KafkaError.TOPIC_EXCEPTION:  # It differs from another topic only by `.` and `_`.
                    raise Rejected(tr("cannot create topic {topic}: {error}", topic=topic, error=error.str())) from None
                if error.code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise request_failure(error, tr("create topic {topic}", topic=topic)) from None

    @cached_property
    def _is_own_cluster(self) -> bool:
        return self._connection.is_own_cluster(self._context.cluster)
