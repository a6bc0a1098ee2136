"""Declares the node type."""

from duto_runtime import NodeConfig, NodeType, Transform


class SqlConfig(NodeConfig):
    """Runs a query."""


class SqlTransform(Transform[SqlConfig]):
    pass


NODE = NodeType(SqlConfig, SqlTransform)
