"""Defines the interface that the reader of each kind of source implements."""

from abc import ABC, abstractmethod
from typing import Any

from sqlglot import exp

from duto_i18n import join
from duto_medallion.bronze.readers.landed_files import LandedFile
from duto_medallion.bronze.sources.landing import Landing
from duto_medallion.model.project import Bronze
from duto_medallion.state.context import Context


class SourceReader(ABC):
    """Lands a source's new data. The constructor does not connect, and failures are `MedallionError` or `Failure`."""

    def __init__(self, task: Bronze, context: Context, checkpoint: dict[str, Any]) -> None:
        self._task = task
        self._context = context
        self.checkpoint = dict(checkpoint)
        """The position at which the last load stopped, which `land` advances. It is empty for a first or full load."""
        self.keep: exp.Expr | None = exp.true()
        """After `land`, a condition that selects the earlier loads' rows to keep. None keeps no row."""
        self.is_complete = True
        """After `land`, whether everything that the source has was landed."""

    @abstractmethod
    def validate(self) -> int:
        """Connects, checks all that can be checked, and estimates the bytes to land."""

    @abstractmethod
    def land(self, landing: Landing) -> list[LandedFile]:
        """Writes the new data, and returns its files in the order of their rows.

        The list is empty if nothing is new.
        """

    @abstractmethod
    def close(self) -> None:
        """Disconnects. It is also called after a failure."""

    def _warn(self, warning: str) -> None:
        self._context.warn(join(": ", [self._task.table, warning]))
