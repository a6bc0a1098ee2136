"""Declares `input.mysql_cdc`, which mirrors MySQL and MariaDB tables through the binary log."""

from duto_nodes.inputs.mysql_cdc.config import MySqlCdcConfig
from duto_runtime.sdk.nodetype import NodeType

NODE = NodeType(config=MySqlCdcConfig, node="duto_nodes.inputs.mysql_cdc.node:MySqlCdcInput")
