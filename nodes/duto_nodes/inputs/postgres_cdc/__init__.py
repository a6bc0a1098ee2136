"""Declares `input.postgres_cdc`, which mirrors PostgreSQL tables through logical replication."""

from duto_nodes.inputs.postgres_cdc.config import PostgresCdcConfig
from duto_runtime.sdk.nodetype import NodeType

NODE = NodeType(config=PostgresCdcConfig, node="duto_nodes.inputs.postgres_cdc.node:PostgresCdcInput")
