"""Splits lists into pages, by the query parameters `limit` and `cursor`."""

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
    """The `cursor` of the next page, or null on the last page."""


@dataclass
class PageRequest:
    """The page that a request asks for."""

    limit: Annotated[int, Query(ge=1, le=1000)] = 100
    cursor: Annotated[  # verbatim
        str | None, Query(max_length=8192, description="The `next` of the previous page.")
    ] = None

    def numeric_cursor(self) -> int | None:
        """Parses the cursor of a list that is paged by a number. It must fit in 64 bits."""
        if self.cursor is None:
            return None
        if not (self.cursor.isascii() and self.cursor.isdigit() and len(self.cursor) < 19):
            raise bad_cursor()
        return int(self.cursor)

    def page_of(self, items: list[T], key: Callable[[T], object]) -> tuple[list[T], str | None]:
        """Returns the page and the next cursor. `items` follow the cursor, and exceed the limit if there are more."""
        next_cursor = str(key(items[self.limit - 1])) if len(items) > self.limit else None
        return items[: self.limit], next_cursor

    def page_by_name(self, items: Iterable[T], name: Callable[[T], str]) -> tuple[list[T], str | None]:
        """Sorts a whole list by name, and returns the page after the cursor and the next cursor."""
        return self.page_of(sorted((item for item in items if name(item) > (self.cursor or "")), key=name), name)


Paging = Annotated[PageRequest, Depends()]


def bad_cursor() -> ApiError:
    message = tr("the cursor is not one that this list gave. Pass the `next` of the previous page")
    return ApiError(message, code="bad_cursor")
