"""What an ingestion asks of each kind of source."""

from abc import ABC, abstractmethod
from typing import Any

from sqlglot import exp

from duto_medallion.bronze.readers.parsing import Landed
from duto_medallion.bronze.sources.landing import Landing
from duto_medallion.model.project import Bronze
from duto_medallion.state.context import Context


class Origin(ABC):
    """The constructor does not connect. Failures are `MedallionError` or the runtime's `Failure`."""

    def __init__(self, task: Bronze, context: Context, memory: dict[str, Any]) -> None:
        self._task = task
        self._context = context
        self.memory = dict(memory)
        """Where the last load stopped: empty for a first or a full one. `land` moves it on."""
        self.keep: exp.Expr | None = exp.true()
        """After `land`: which of the earlier loads' rows stay."""
        self.whole = True
        """After `land`: false if the source has more than was landed."""

    @abstractmethod
    def validate(self) -> int:
        """Connect, check all that can be checked, and estimate the bytes to land."""

    @abstractmethod
    def land(self, landing: Landing) -> list[Landed]:
        """In the order of their rows. None if nothing is new."""

    @abstractmethod
    def close(self) -> None:
        """Also after a failure."""

    def _warn(self, warning: str) -> None:
        self._context.warn(f"{self._task.table}: {warning}")
