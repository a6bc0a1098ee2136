"""Defines the base class of the CDC Inputs, which reports their tables' checkpoints and warnings to the runtime."""

from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar

import msgspec

from duto_i18n import join, trn
from duto_nodes.inputs.cdc.config import CdcConfig
from duto_nodes.inputs.cdc.events import Page
from duto_nodes.inputs.cdc.repairs import Repairs
from duto_nodes.inputs.cdc.table import Table
from duto_nodes.inputs.cdc.topics import OutputTopics
from duto_runtime.sdk.node import Context, Input, Read

ConfigT = TypeVar("ConfigT", bound=CdcConfig)
TableT = TypeVar("TableT", bound=Table[Any])

_WARNINGS_SHOWN = 3


class CdcInput(Input[ConfigT], Generic[ConfigT, TableT]):
    def __init__(self, config: ConfigT, context: Context) -> None:
        super().__init__(config, context)
        self.tables: dict[str, TableT] = {}
        """The tables that are being mirrored, by route."""
        self.topics = OutputTopics(context)
        self.repairs = Repairs(context.checkpoints)
        self._unclaimed = dict(context.checkpoints)
        # A route has no slash, and does not begin with an underscore.
        self._stored_routes = {name for name in context.checkpoints if "/" not in name and not name.startswith("_")}

    def close(self) -> None:
        for table in self.tables.values():
            table.close()

    def stored_checkpoint(self, route: str) -> Any:
        """Returns the table's checkpoint from before this attempt, or None if it has none that still applies."""
        stored = self._unclaimed.pop(route, None)
        applies = stored and route in self._stored_routes and stored["topic_id"] == self.context.topic_ids[route]
        return stored if applies else None

    def to_read(self, page: Page, checkpoints: Mapping[str, Any], wait: float) -> Read:
        return Read(page.messages, checkpoints, page.rejected, wait, self._take_warning())

    def take_checkpoints(self) -> dict[str, Any]:
        """Returns the checkpoints that changed, with None for a table that is no longer mirrored."""
        changed: dict[str, Any] = dict.fromkeys(self._stored_routes - self.tables.keys())
        self._stored_routes = set(self.tables)
        for route, table in self.tables.items():
            if table.checkpoint != table.stored:
                changed[route], table.stored = msgspec.to_builtins(table.checkpoint), table.checkpoint
        return changed | self.repairs.take_checkpoints()

    def _take_warning(self) -> str | None:
        warnings = [warning for table in self.tables.values() for warning in table.warnings]
        for table in self.tables.values():
            table.warnings.clear()
        shown, others = warnings[:_WARNINGS_SHOWN], warnings[_WARNINGS_SHOWN:]
        for warning in others:
            self.context.log.warning(warning)
        if others:
            shown.append(trn("{count} more warning is in the log", "{count} more warnings are in the log", len(others)))
        return join("; ", shown) or None


def check_summary(tables: int, database: str, notes: Sequence[str]) -> str:
    """Returns the result of a `check` that has passed."""
    summary = trn(
        "can read the rows and changes of {count} table in {database}",
        "can read the rows and changes of {count} tables in {database}",
        tables,
        database=database,
    )
    return join("; ", [summary, *notes])
