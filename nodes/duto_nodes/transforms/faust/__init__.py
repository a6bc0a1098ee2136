"""Declares `transform.faust`, which runs a user's Faust agents and tables on Duto's own consumer and transactions."""

from duto_nodes.transforms.faust.config import FaustConfig
from duto_nodes.transforms.faust.lint import lint
from duto_runtime.sdk.nodetype import NodeType

NODE = NodeType(
    FaustConfig,
    "duto_nodes.transforms.faust.node:FaustAgents",
    requires=("faust",),
    install="duto[faust]",
    lint=lint,
    sandbox="process",
)
