"""`output.snowflake`."""

from duto_nodes.outputs.snowflake.config import SnowflakeConfig
from duto_runtime.sdk.nodetype import NodeType

NODE = NodeType(
    SnowflakeConfig,
    "duto_nodes.outputs.snowflake.node:SnowflakeOutput",
    requires=("snowflake.connector", "pyarrow"),
    install="duto[snowflake]",
)
