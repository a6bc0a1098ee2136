"""Applies a task's `pii` and `hidden` while its SQL is compiled, and keeps marked names and values out of errors."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from duto_i18n import edited, join, tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Column
from duto_medallion.sql.names import match_column


class TaskMarks:
    """Applies a task's `pii` and `hidden` to each column where it first appears, and masks the task's errors."""

    def __init__(self, pii: Sequence[str] = (), hidden: Sequence[str] = ()) -> None:
        self._names = {"pii": pii, "hidden": hidden}
        self._matched: set[str] = set()
        self._hidden_names = set(hidden)
        self._has_marked_column = False

    def apply(self, columns: Sequence[Column]) -> tuple[Column, ...]:
        """Returns the columns with the task's marks added, and remembers which of them are hidden."""
        marked = {each.name: each for each in columns}
        for mark, names in self._names.items():
            for name in names:
                if column := match_column(name, columns):
                    marked[column.name] = replace(marked[column.name], **{mark: True})
                    self._matched.add(name)
        self._hidden_names.update(
            name for each in marked.values() if each.hidden for name in (each.name, each.original) if name
        )
        self._has_marked_column |= any(each.pii or each.hidden for each in marked.values())
        return tuple(marked[each.name] for each in columns)

    def check_all_found(self) -> None:
        """Refuses a mark that matched no column, since a typo would leave the real column unmasked."""
        for mark, names in self._names.items():
            for number, name in enumerate(names, 1):
                if name in self._matched:
                    continue
                # A hidden column's name must not appear in a message, so its position is given.
                entry = tr("entry {number}", number=number) if mark == "hidden" else f'"{name}"'
                raise MedallionError(
                    tr(
                        "{entry} of `{setting}` is no column that this task reads or makes. Correct it",
                        entry=entry,
                        setting=mark,
                    )
                )

    def mask_hidden_names(self, message: str) -> str:
        """Replaces the names of hidden columns in a message by the mask."""
        return edited(message, self._mask_names_in)

    def _mask_names_in(self, message: str) -> str:
        for name in sorted(self._hidden_names, key=len, reverse=True):
            message = re.sub(rf"(?<![\w:]){re.escape(name)}(?!\w)", "•••", message, flags=re.IGNORECASE)
        return message

    @contextmanager
    def error_context(self, place: str = "") -> Iterator[None]:
        """Masks hidden names in the block's errors, and puts `place`, like `step 2 (derive)`, before them."""
        try:
            yield
        except MedallionError as error:
            cause = self.mask_hidden_names(str(error))
            raise MedallionError(join(": ", [place, cause]) if place else cause) from None
        except RecursionError:
            raise MedallionError(
                tr("{place} is nested too deeply. Split it, or use IN", place=place or tr("an expression"))
            ) from None

    @contextmanager
    def masking_error_values(self) -> Iterator[None]:
        """Masks quoted text and numbers in the block's errors, if any column is marked.

        A warehouse's error may quote the value on which a statement failed.
        """
        try:
            yield
        except MedallionError as error:
            if not self._has_marked_column:
                raise
            raise MedallionError(edited(str(error), _mask_values)) from None


def _mask_values(message: str) -> str:
    return re.sub(r"""(['"]).*\1|(?<![A-Za-z_\d])\d[\d.e+-]*""", "•••", message)
