"""Keeps the offsets of consumer groups that have no member, as while a node is paused.

Kafka deletes the offsets once a group has been empty for `offsets.retention.minutes`. A commit does not restart that
clock, but a member that joins and leaves does.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from confluent_kafka import Consumer, KafkaError, KafkaException
from confluent_kafka.admin import ConfigResource, ResourceType

from duto_controlplane.kafka.admin import TIMEOUT, Kafka, is_error
from duto_controlplane.store.pipelines import Pipeline
from duto_runtime.kafka.librdkafka import leave

_MAX_MEMBERS = 8
_JOIN_TIMEOUT = 30.0
_ASSUMED_RETENTION = 24 * 3600.0
"""The retention assumed if Duto's user may not read the brokers' settings: the lowest default Kafka has had."""
_FOREVER = 10 * 365 * 24 * 3600.0


@dataclass
class _TemporaryMember:
    """A consumer that joins a group, reads nothing, and leaves."""

    consumer: Consumer
    started_at: float = field(default_factory=time.monotonic)
    joined: bool = False

    def on_assign(self, consumer: Consumer, _partitions: object) -> None:
        consumer.assign([])
        self.joined = True

    def close(self) -> None:
        if not self.joined:
            leave(self.consumer)
        self.consumer.close()


class GroupKeepAlive:
    """Briefly joins each empty group, four times within the offsets' retention."""

    def __init__(self, kafka: Kafka) -> None:
        self._kafka = kafka
        self._retention: float | None = None
        self._last_active: dict[str, float] = {}
        """The time at which each group last had a member."""
        self._members: dict[str, _TemporaryMember] = {}

    def step(self, pipelines: Sequence[Pipeline]) -> None:
        """Joins the groups that are due. It never waits for a rebalance: a later step leaves the group."""
        self._retention = self._retention or self._offsets_retention()
        if self._retention > _FOREVER:
            return
        self._leave_joined_groups()
        groups = {}
        for pipeline in pipelines:
            for node in pipeline.published.nodes.values():
                if group := pipeline.published.group(node):
                    groups[group] = pipeline.sources(node)
        now = time.monotonic()
        self._last_active = {
            group: active_at
            for group, active_at in self._last_active.items()
            if group in groups and now < active_at + self._retention / 4
        }
        due = [group for group in groups if group not in self._last_active and group not in self._members]
        for group in due[: _MAX_MEMBERS - len(self._members)]:
            if self._kafka.groups.is_empty(group):
                self._join(group, groups[group])
            else:
                self._last_active[group] = now

    def close(self) -> None:
        while self._members:
            self._members.popitem()[1].close()

    def _join(self, group: str, topics: list[str]) -> None:
        """Joins the group. It supports the nodes' assignors, so that a copy that starts meanwhile can join too."""
        settings = {"group.id": group, "group.protocol": "classic", "partition.assignment.strategy": "range,roundrobin"}
        timing = {"session.timeout.ms": 10_000, "heartbeat.interval.ms": 1000}
        member = self._members[group] = _TemporaryMember(self._kafka.cluster.consumer(settings | timing))
        member.consumer.subscribe(topics, on_assign=member.on_assign)

    def _leave_joined_groups(self) -> None:
        for group, member in list(self._members.items()):
            member.consumer.poll(0)
            if member.joined:
                self._last_active[group] = member.started_at
            if member.joined or time.monotonic() > member.started_at + _JOIN_TIMEOUT:
                self._members.pop(group).close()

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
            return _ASSUMED_RETENTION
        minutes = settings.get("offsets.retention.minutes")
        return int(minutes.value) * 60.0 if minutes else _ASSUMED_RETENTION
