"""Declares the node type."""

from duto_runtime import NodeConfig, NodeType, Output


class S3Config(NodeConfig):
    """Writes files to S3."""


class S3Output(Output[S3Config]):
    pass


NODE = NodeType(S3Config, S3Output)
