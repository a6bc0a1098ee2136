"""Lists, a page at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Generic, TypeVar

from fastapi import Depends, Query
from pydantic import BaseModel

from duto_controlplane.errors import ApiError
from duto_i18n import tr

T = TypeVar("T")


class Page(BaseModel, Generic[T]):
    items: list[T]
    next: str | None = None
    """The `cursor` of the next page; null on the last."""


@dataclass
class Window:
    limit: Annotated[int, Query(ge=1, le=1000)] = 100
    cursor: Annotated[str | None, Query(max_length=8192, description=tr("`next` of the page before."))] = None

    def number(self) -> int | None:
        """The cursor of a list that is paged by number."""
        if self.cursor is not None and not (self.cursor.isascii() and self.cursor.isdigit() and len(self.cursor) < 19):
            raise bad_cursor()
        return None if self.cursor is None else int(self.cursor)

    def cut(self, items: list[T], key: Callable[[T], object]) -> tuple[list[T], str | None]:
        """The page of items that follow the cursor, and the next cursor."""
        return items[: self.limit], str(key(items[self.limit - 1])) if len(items) > self.limit else None

    def by_name(self, items: Iterable[T], name: Callable[[T], str]) -> tuple[list[T], str | None]:
        return self.cut(sorted((item for item in items if name(item) > (self.cursor or "")), key=name), name)


Paged = Annotated[Window, Depends()]


def bad_cursor() -> ApiError:
    return ApiError(tr("the cursor is not one that this list gave. Pass `next` of the page before"), code="bad_cursor")
