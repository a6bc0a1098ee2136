"""The Kafka Output, `output.kafka`. It delivers a batch like this:

1. `node.KafkaOutput` picks each message's topic and timestamp.
2. `topics` checks that the topic may be written, and creates it if the settings allow that.
3. `values` converts each value, for `format: json` or `avro`.
4. `sender` produces the messages in order, and waits until each one is acknowledged or rejected.
"""

from duto_nodes.outputs.kafka.config import KafkaOutputConfig
from duto_runtime.sdk.nodetype import NodeType

NODE = NodeType(config=KafkaOutputConfig, node="duto_nodes.outputs.kafka.node:KafkaOutput")
