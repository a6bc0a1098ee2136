"""Declares `input.cron`, which sends a message at each tick of a schedule."""

from duto_nodes.inputs.cron.config import CronConfig
from duto_runtime.sdk.nodetype import NodeType

NODE = NodeType(CronConfig, "duto_nodes.inputs.cron.node:CronInput")
