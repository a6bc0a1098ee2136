"""Cleans up in Kafka after copies that are no longer wanted."""

import time
from contextlib import closing

from duto_controlplane.kafka.admin import Kafka
from duto_runtime.kafka.groups import member
from duto_runtime.kafka.librdkafka import leave
from duto_runtime.kafka.state import State
from duto_runtime.kafka.writer import fence
from duto_runtime.sdk.spec import Spec


def fence_slot(kafka: Kafka, spec: Spec, slot: int) -> None:
    """Ends the slot's open transaction, and stops any copy that is still running in it from ever writing again."""
    if spec.listen is not None and spec.delivery_ids is None:
        return
    if kafka.describe([spec.state_topic]):
        State(kafka.cluster, spec, slot).claim()
    if spec.targets:
        fence(kafka.cluster, spec.transactional_id(slot))


def remove_member(kafka: Kafka, spec: Spec, slot: int) -> None:
    """Removes a killed copy from its group. The client has no such request, so it joins as that member and leaves."""
    if spec.group is None or spec.instance_id(slot) not in kafka.groups.members(spec.group):
        return
    joined: list[object] = []
    with closing(member(kafka.cluster, spec, slot)) as consumer:
        consumer.subscribe(
            [source.name for source in spec.sources], on_assign=lambda _, partitions: joined.append(partitions)
        )
        deadline = time.monotonic() + 3
        while not joined and time.monotonic() < deadline:
            consumer.poll(0.05)
        leave(consumer)
