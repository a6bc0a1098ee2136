"""`output.kafka`."""

from duto_nodes.outputs.kafka.config import KafkaOutputConfig
from duto_runtime.sdk.nodetype import NodeType

NODE = NodeType(config=KafkaOutputConfig, node="duto_nodes.outputs.kafka.node:KafkaOutput")
