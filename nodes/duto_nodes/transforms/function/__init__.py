"""Holds what the Go and Python Transforms share: their settings, and the child process that runs the function."""

from duto_nodes.transforms.function.child import Program
from duto_nodes.transforms.function.config import FunctionConfig
from duto_nodes.transforms.function.node import Function

__all__ = ["Function", "FunctionConfig", "Program"]
