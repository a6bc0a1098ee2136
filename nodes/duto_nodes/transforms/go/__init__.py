"""`transform.go`: a user's Go function, compiled at publish and run as a child of the node's process."""

from duto_nodes.transforms.go.build import build
from duto_nodes.transforms.go.config import GoConfig
from duto_nodes.transforms.go.node import GoFunction
from duto_runtime.sdk.nodetype import NodeType

NODE = NodeType(GoConfig, GoFunction, build=build, sandbox="child")
