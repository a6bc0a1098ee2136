"""Implements `output.snowflake`, which collects batches on disk and loads them with their offsets in one transaction.

A batch goes from `write` to `commit` like this, with the parts that all table Outputs share in `outputs.tables`:

1. `node` hands the batch to the current `flush`, and `catalog` describes each of its tables.
2. `staging` writes the rows to disk. `schema` plans the columns that they need, and `values` converts them to text.
3. When the flush is due, `staging` uploads all rows to a temporary table, and `schema` runs the planned DDL.
4. `offset_store` begins a transaction that fails if a newer copy has taken over, and `statements` fill the tables.
   With `version` or `children`, `events` has staged the items too, and `event_writer` leaves out the stale events.
5. `offset_store` stores the offsets and commits. `reload` then swaps tables in, if a replay has caught up.

`checks` verifies privileges for `duto check`, and that columns or rows can be copied without losing any.
"""

from duto_nodes.outputs.snowflake.config import SnowflakeConfig
from duto_runtime.sdk.nodetype import NodeType

NODE = NodeType(
    SnowflakeConfig,
    "duto_nodes.outputs.snowflake.node:SnowflakeOutput",
    requires=("snowflake.connector", "pyarrow"),
    install="duto[snowflake]",
)
