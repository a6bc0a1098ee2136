"""Holds the pipeline and the resources of one contender's run."""

import uuid
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from confluent_kafka import ConsumerGroupTopicPartitions
from confluent_kafka.admin import AdminClient

from bench.clock import Failed, wait_until
from bench.testbed import Testbed
from duto_controlplane.cli.client import route

Node = dict[str, Any]


class RunContext:
    def __init__(self, testbed: Testbed, messages: int) -> None:
        self.testbed = testbed
        self.messages = messages
        self.pipeline = f"bench-{uuid.uuid4().hex[:10]}"
        """The pipeline's name, which is also the prefix of the names of a peer's topics and groups."""
        self.resources = ExitStack()
        """These are closed after the run."""

    @cached_property
    def admin(self) -> AdminClient:
        return self.testbed.kafka.admin()

    def group_offsets(self, group: str) -> dict[tuple[str, int], int]:
        """Returns the group's committed offsets, by topic and partition."""
        asked = self.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])
        return {(at.topic, at.partition): max(0, at.offset) for at in asked[group].result().topic_partitions}

    def publish(self, nodes: list[Node]) -> None:
        """Returns once every node runs."""
        self.begin_publishing(nodes)
        wait_until(lambda: all(node["state"] == "running" for node in self.healthy().values()), "the nodes to start")

    def begin_publishing(self, nodes: list[Node]) -> None:
        """Returns before the nodes run. The pipeline is deleted with the resources."""
        api, path = self.testbed.api, route("pipelines", self.pipeline)
        api.call("PUT", f"{path}/draft", {"name": self.pipeline, "nodes": nodes})
        self.resources.callback(api.call, "DELETE", path, allow_data_loss=True)
        api.call("POST", f"{path}/publish", {})

    def pause(self, node: int) -> None:
        self.testbed.api.call("POST", route("pipelines", self.pipeline, "nodes", node, "pause"))
        wait_until(lambda: not self.pids(node), "the node's process to end")

    def resume(self, node: int) -> None:
        self.testbed.api.call("POST", route("pipelines", self.pipeline, "nodes", node, "resume"))

    def pids(self, node: int) -> list[int]:
        return [replica["pid"] for replica in self.testbed.nodes(self.pipeline)[node]["replicas"] if replica["pid"]]

    def healthy_pids(self, node: int) -> list[int]:
        self.healthy()
        return self.pids(node)

    def healthy(self) -> dict[int, Any]:
        """Returns the nodes.

        Raises `Failed` if one is unhealthy. A restart counts, as it would hide CPU time and peak memory.
        """
        nodes = self.testbed.nodes(self.pipeline)
        for id, node in nodes.items():
            if node["state"] == "failing" or any(replica["restarts"] for replica in node["replicas"]):
                raise Failed(f"n{id} ({node['type']}) failed: {node['error'] or 'its process was restarted'}")
        return nodes
