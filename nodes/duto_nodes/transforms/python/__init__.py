"""Declares `transform.python`, which checks a user's Python function at validation and runs it in a child process."""

from duto_nodes.transforms.python.config import PythonConfig
from duto_nodes.transforms.python.lint import lint
from duto_nodes.transforms.python.node import PythonFunction
from duto_runtime.sdk.nodetype import NodeType

NODE = NodeType(PythonConfig, PythonFunction, lint=lint, sandbox="child")
