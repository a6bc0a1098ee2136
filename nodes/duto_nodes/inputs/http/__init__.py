"""`input.http` takes messages that senders POST to it.

`listener` runs the server, and `tls` and `connection` limit each sender. `endpoint` answers a request: it asks `auth`
who sent it, `body` for its messages, and `delivery_ids` how to recognise a repeat. `senders` lists the presets.
"""

from duto_nodes.inputs.http.config import HttpInputConfig
from duto_runtime.sdk.nodetype import NodeType

NODE = NodeType(HttpInputConfig, "duto_nodes.inputs.http.listener:HttpInput")
