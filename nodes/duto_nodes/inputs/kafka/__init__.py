"""Declares `input.kafka`, which reads the topics of a Kafka cluster."""

from duto_nodes.inputs.kafka.config import KafkaInputConfig
from duto_runtime.sdk.nodetype import NodeType

NODE = NodeType(config=KafkaInputConfig, node="duto_nodes.inputs.kafka.node:KafkaInput")
