"""`input.kafka`."""

from duto_nodes.inputs.kafka.config import KafkaInputConfig
from duto_runtime.sdk.nodetype import NodeType

NODE = NodeType(config=KafkaInputConfig, node="duto_nodes.inputs.kafka.node:KafkaInput")
