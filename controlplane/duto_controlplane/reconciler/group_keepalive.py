"""Keeping the offsets of groups that have no member, as while a node is paused.

Kafka deletes them once a group has been empty for `offsets.retention.minutes`, and a commit does not restart that
clock. A member that joins and leaves does.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from confluent_kafka import Consumer, KafkaError, KafkaException
from confluent_kafka.admin import ConfigResource, ResourceType

from duto_controlplane.kafka.admin import TIMEOUT, Kafka, is_error
from duto_controlplane.store.pipelines import Pipeline
from duto_runtime.kafka.librdkafka import leave

_AT_ONCE = 8
_PATIENCE = 30.0
_UNTOLD = 24 * 3600.0
"""The retention assumed where Duto's user may not read the brokers' settings: the lowest default Kafka has had."""
_FOREVER = 10 * 365 * 24 * 3600.0


@dataclass
class _Visit:
    consumer: Consumer
    began: float = field(default_factory=time.monotonic)
    joined: bool = False

    def on_assign(self, consumer: Consumer, _partitions: object) -> None:
        consumer.assign([])
        self.joined = True

    def close(self) -> None:
        if not self.joined:
            leave(self.consumer)
        self.consumer.close()


class GroupKeepAlive:
    def __init__(self, kafka: Kafka) -> None:
        self._kafka = kafka
        self._retention: float | None = None
        self._alive: dict[str, float] = {}
        """When each group last had a member."""
        self._visits: dict[str, _Visit] = {}

    def step(self, pipelines: Sequence[Pipeline]) -> None:
        """Never waits for a rebalance: a later step ends the visit."""
        self._retention = self._retention or self._offsets_retention()
        if self._retention > _FOREVER:
            return
        self._end_visits()
        groups = {
            group: pipeline.sources(node)
            for pipeline in pipelines
            for node in pipeline.published.nodes.values()
            if (group := pipeline.published.group(node))
        }
        now = time.monotonic()
        self._alive = {
            group: at for group, at in self._alive.items() if group in groups and now < at + self._retention / 4
        }
        due = [group for group in groups if group not in self._alive and group not in self._visits]
        for group in due[: _AT_ONCE - len(self._visits)]:
            if self._kafka.groups.is_empty(group):
                self._begin_visit(group, groups[group])
            else:
                self._alive[group] = now

    def close(self) -> None:
        while self._visits:
            self._visits.popitem()[1].close()

    def _begin_visit(self, group: str, topics: list[str]) -> None:
        """It agrees to a node's assignor, so that one that starts meanwhile can join."""
        settings = {"group.id": group, "group.protocol": "classic", "partition.assignment.strategy": "range,roundrobin"}
        timing = {"session.timeout.ms": 10_000, "heartbeat.interval.ms": 1000}
        visit = self._visits[group] = _Visit(self._kafka.cluster.consumer(settings | timing))
        visit.consumer.subscribe(topics, on_assign=visit.on_assign)

    def _end_visits(self) -> None:
        for group, visit in list(self._visits.items()):
            visit.consumer.poll(0)
            if visit.joined:
                self._alive[group] = visit.began
            if visit.joined or time.monotonic() > visit.began + _PATIENCE:
                self._visits.pop(group).close()

    def _offsets_retention(self) -> float:
        admin = self._kafka.admin
        broker = ConfigResource(
            ResourceType.BROKER, str(admin.describe_cluster(request_timeout=TIMEOUT).result().nodes[0].id)
        )
        try:
            settings = admin.describe_configs([broker], request_timeout=TIMEOUT)[broker].result()
        except KafkaException as error:
            if not is_error(error, KafkaError.CLUSTER_AUTHORIZATION_FAILED):
                raise
            return _UNTOLD
        minutes = settings.get("offsets.retention.minutes")
        return int(minutes.value) * 60.0 if minutes else _UNTOLD
