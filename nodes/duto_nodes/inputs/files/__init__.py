"""Declares the node type."""

from duto_runtime import Input, NodeConfig, NodeType


class FilesConfig(NodeConfig):
    """Reads files."""


class FilesInput(Input[FilesConfig]):
    pass


NODE = NodeType(FilesConfig, FilesInput)
