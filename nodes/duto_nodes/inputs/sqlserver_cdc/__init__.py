"""Declares `input.sqlserver_cdc`, which mirrors SQL Server tables through change data capture (CDC)."""

from duto_nodes.inputs.sqlserver_cdc.config import SqlServerCdcConfig
from duto_runtime.sdk.nodetype import NodeType

NODE = NodeType(
    config=SqlServerCdcConfig,
    node="duto_nodes.inputs.sqlserver_cdc.node:SqlServerCdcInput",
    requires=("mssql_python",),
    install="duto[sqlserver]",
)
