"""Declares the node type."""

from duto_runtime import Input, NodeConfig, NodeType


class ApiConfig(NodeConfig):
    """Polls an API."""


class ApiInput(Input[ApiConfig]):
    pass


NODE = NodeType(ApiConfig, ApiInput)
