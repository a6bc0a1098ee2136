"""Counts of messages that are only upper bounds, and that say so wherever they go."""

from typing import Any

from pydantic import BaseModel, Field, model_validator

from duto_i18n import tr


class UpperBound(int):
    """A count of offsets, some of which may hold no message. A sum with it is one too, and a text reads `up to 12`."""

    def __add__(self, other: int) -> "UpperBound":
        return UpperBound(int(self) + int(other))

    __radd__ = __add__

    def __format__(self, specification: str) -> str:
        return f"up to {int(self):{specification}}"


def is_exact(*counts: object) -> bool:
    return not any(isinstance(count, UpperBound) for count in counts)


def bounded(count: int, exact: bool) -> int:
    """A count that was stored or sent, with its mark again."""
    return count if exact else UpperBound(count)


class Counted(BaseModel):
    exact: bool = Field(True, description=tr("When false, its counts are upper bounds, with some transaction markers."))

    @model_validator(mode="before")
    @classmethod
    def _mark(cls, given: Any) -> Any:
        return {"exact": is_exact(*given.values())} | given if isinstance(given, dict) else given
