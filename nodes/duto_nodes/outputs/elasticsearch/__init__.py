"""The Elasticsearch Output, `output.elasticsearch`. It delivers a batch like this:

1. `checks.IndexIdentity` verifies that the index is still the one that the node has filled.
2. `actions` turns each message into an action of the bulk API, and fills in the fields that a change event left out.
3. `mappings` creates a missing index, and rejects a document that would add too many fields.
4. `node` sends one bulk request at a time. It classifies each action's result as delivered, a dead letter or a retry.
"""

from duto_nodes.outputs.elasticsearch.config import ElasticsearchConfig
from duto_runtime import NodeType

NODE = NodeType(
    ElasticsearchConfig,
    "duto_nodes.outputs.elasticsearch.node:ElasticsearchOutput",
    requires=("elasticsearch",),
    install="duto[elasticsearch]",
)
