"""`output.http`."""

from duto_nodes.outputs.http.config import HttpOutputConfig
from duto_runtime.sdk.nodetype import NodeType

NODE = NodeType(config=HttpOutputConfig, node="duto_nodes.outputs.http.node:HttpOutput")
