"""Implements `output.postgres`, which loads rows and stores their offsets in one transaction.

A batch goes from `write` to `commit` like this, with the parts that all table Outputs share in `outputs.tables`:

1. `node` takes the batch, and `offset_store` begins a transaction that fails if a newer copy has taken over.
2. `catalog` describes each table, and `loader` loads the messages in savepoints, to find those that fail.
3. `schema` creates or alters the table, and `values` converts each field to its column's type.
4. The rows go in by COPY, or by the inserts, updates and deletes of `statements`. With `version` or `children`,
   `events` first leaves out the stale ones, and writes the related tables too.
5. `offset_store` stores the offsets and commits. `reload` then swaps tables in, if a replay has caught up.

`checks` verifies privileges for `duto check`, and that a table's rows can be swapped.
"""

from duto_nodes.outputs.postgres.config import PostgresConfig
from duto_runtime.sdk.nodetype import NodeType

NODE = NodeType(config=PostgresConfig, node="duto_nodes.outputs.postgres.node:PostgresOutput")
