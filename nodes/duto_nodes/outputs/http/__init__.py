"""The HTTP Output, `output.http`. It delivers a batch like this:

1. `node.HttpOutput` picks a mode: `node.PerMessageMode`, or `batching.BatchMode` for several messages in a request.
2. `sender` renders each message's URL and headers, runs the requests concurrently in each key's order, and classifies
   each response as a delivery, a dead letter or a failure to retry.
3. `poison` decides whether a request that keeps failing is a bad message or an outage.
4. `progress` remembers the outcomes that are not yet committed, so that a retry repeats as little as possible.
"""

from duto_nodes.outputs.http.config import HttpOutputConfig
from duto_runtime.sdk.nodetype import NodeType

NODE = NodeType(config=HttpOutputConfig, node="duto_nodes.outputs.http.node:HttpOutput")
