"""`input.http` takes messages that senders POST to it.

`listener` runs the server, `connection` limits each sender, and `endpoint` turns a request into messages and answers.
"""

from duto_nodes.inputs.http.config import HttpInputConfig
from duto_runtime.sdk.nodetype import NodeType

NODE = NodeType(HttpInputConfig, "duto_nodes.inputs.http.listener:HttpInput")
