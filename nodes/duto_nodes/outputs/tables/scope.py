"""Which tables and offsets a replay touches, when it may read only some of a node's topics again."""

from collections.abc import Collection
from typing import NamedTuple

from duto_i18n import tr
from duto_nodes.outputs.tables.names import TableName, TableTemplate
from duto_runtime.sdk.errors import Misconfigured
from duto_runtime.sdk.message import Offsets
from duto_runtime.sdk.node import Context


class Feed(NamedTuple):
    """A topic whose messages a node has loaded into a table."""

    table: TableName
    topic: str


def carried_offsets(previous: Offsets, context: Context) -> Offsets:
    """What a new generation keeps of the last one's offsets: those of the topics that it does not read again."""
    again = {context.source_ids.get(topic) for topic in context.reload_only}
    return {partition: offset for partition, offset in previous.items() if again and partition.topic_id not in again}


def reloaded_tables(template: str, feeds: Collection[Feed], context: Context) -> set[TableName]:
    """The tables whose rows `on_reload` may remove. Raises if the replay would not put all of them back."""
    fixed, only = TableTemplate(template).fixed, context.reload_only
    tables = {fixed} if fixed else {feed.table for feed in feeds if not only or feed.topic in only}
    for table in sorted(tables):
        if topics := left_out(table, template, feeds, context):
            raise Misconfigured(
                tr(
                    "table {table} also takes rows from {topics}, which this replay leaves out, so on_reload "
                    "would lose them. Replay all of the node's tables, or publish it with on_reload: keep",
                    table=table,
                    topics=", ".join(topics),
                )
            )
    return tables


def left_out(table: TableName, template: str, feeds: Collection[Feed], context: Context) -> list[str]:
    """The sources that feed a table, and that the replay does not read again."""
    if not context.reload_only:
        return []
    fixed = TableTemplate(template).fixed
    others = sorted(set(context.source_ids) - context.reload_only)
    return [topic for topic in others if fixed or Feed(table, topic) in feeds]
