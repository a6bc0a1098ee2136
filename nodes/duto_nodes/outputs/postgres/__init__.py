"""`output.postgres`."""

from duto_nodes.outputs.postgres.config import PostgresConfig
from duto_runtime.sdk.nodetype import NodeType

NODE = NodeType(config=PostgresConfig, node="duto_nodes.outputs.postgres.node:PostgresOutput")
