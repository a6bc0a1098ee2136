"""Marks the message counts that are only upper bounds, so that sums, texts and responses can say so."""

from typing import Any

from pydantic import BaseModel, Field, model_validator

from duto_i18n import tr


class UpperBound(int):
    """Counts offsets, some of which may hold no message. A sum with it is an upper bound too. It prints `up to 12`."""

    def __add__(self, other: int) -> "UpperBound":
        return UpperBound(int(self) + int(other))

    __radd__ = __add__

    def __format__(self, specification: str) -> str:
        return tr("up to {count}", count=format(int(self), specification))


def is_exact(*counts: object) -> bool:
    return not any(isinstance(count, UpperBound) for count in counts)


def bounded(count: int, exact: bool) -> int:
    """Returns a count that was stored or sent as a plain number, as an `UpperBound` again unless it is `exact`."""
    return count if exact else UpperBound(count)


class Counted(BaseModel):
    """Gives a response the field `exact`, which is false if any of its counts is an `UpperBound`."""

    exact: bool = Field(True, description=tr("False if the counts may include transaction markers."))

    @model_validator(mode="before")
    @classmethod
    def _set_exact(cls, fields: Any) -> Any:
        return {"exact": is_exact(*fields.values())} | fields if isinstance(fields, dict) else fields
