"""Declares `transform.go`, which compiles a user's Go function at publish and runs it in a child process."""

from duto_nodes.transforms.go.build import build
from duto_nodes.transforms.go.config import GoConfig
from duto_nodes.transforms.go.node import GoFunction
from duto_runtime.sdk.nodetype import NodeType

NODE = NodeType(GoConfig, GoFunction, build=build, sandbox="child")
