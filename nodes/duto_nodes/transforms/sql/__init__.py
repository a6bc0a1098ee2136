"""Declares `transform.sql`, which runs a user's query in DuckDB on many messages at once.

`messages` reads a batch into columns, with `values` for each type. `row_wise` checks that a query treats each message
alone, and makes every row name its message. `exact_json` and `exact_decimals` rewrite it to keep digits, and `query`
binds and runs it. `results` turns the rows into messages, and `change_events` applies the rules for change events.
`proposal` finds `columns` in sample messages, for the console.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from duto_nodes.transforms.sql.config import SqlConfig
from duto_runtime import Message, NodeType, Proposal
from duto_runtime.sdk.nodetype import Flaw


def _lint(config: SqlConfig) -> Iterator[Flaw]:
    from duto_nodes.transforms.sql.lint import flaws  # Only a pipeline that has this node loads DuckDB.

    return flaws(config)


def _propose(settings: Mapping[str, Any], messages: Sequence[Message]) -> Proposal:
    from duto_nodes.transforms.sql.proposal import propose

    return propose(settings, messages)


NODE = NodeType(SqlConfig, "duto_nodes.transforms.sql.node:SqlTransform", lint=_lint, propose=_propose)
