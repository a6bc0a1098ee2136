"""`input.http`: an endpoint that senders POST to."""

from duto_nodes.inputs.http.config import HttpInputConfig
from duto_runtime.sdk.nodetype import NodeType

NODE = NodeType(HttpInputConfig, "duto_nodes.inputs.http.listener:HttpInput")
