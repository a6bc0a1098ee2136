"""Finding a column by the name that a user wrote, and never naming a hidden one."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches

from msgspec.structs import replace

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import LONGEST_NAME, Column, sanitised

INTERNAL = "_duto_"
"""Begins the names of the columns that a query has for its own use."""


def matching(name: str, columns: Sequence[Column]) -> Column | None:
    plain = sanitised(name)
    fits = (
        *(each for each in columns if each.name == name),
        *(each for each in columns if each.original == name),
        *(each for each in columns if each.name == plain),
    )
    return next((each for each in fits if not each.name.startswith(INTERNAL)), None)


def find(name: str, columns: Sequence[Column]) -> Column:
    if column := matching(name, columns):
        return column
    shown = [each.name for each in columns if not each.hidden and not each.name.startswith(INTERNAL)]
    raise MedallionError(f'there is no column "{name[:100]}". {suggestion(sanitised(name), shown)}')


def suggestion(wrong: str, known: Sequence[str]) -> str:
    if close := get_close_matches(wrong[:100], known, n=1):
        return f"Did you mean {close[0]}?"
    return tr("Choose from: {known}", known=", ".join(known[:80])) if known else tr("None can be used here")


def new_name(name: str) -> str:
    if len(plain := sanitised(name)) > LONGEST_NAME or plain.startswith(INTERNAL):
        raise MedallionError(
            tr(
                '"{name}" cannot name a column. Use up to {longest_name} characters, and no {internal} first',
                name=name[:100],
                longest_name=LONGEST_NAME,
                internal=INTERNAL,
            )
        )
    return plain


def check_distinct(names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise MedallionError(tr("two columns would be named {name}. Give one another name", name=name))
        seen.add(name)


class Marks:
    """A task's `pii` and `hidden`, which apply to a column wherever it first appears."""

    def __init__(self, pii: Sequence[str] = (), hidden: Sequence[str] = ()) -> None:
        self._names = {"pii": pii, "hidden": hidden}
        self._found: set[str] = set()
        self._secret = set(hidden)
        self._private = False

    def apply(self, columns: Sequence[Column]) -> tuple[Column, ...]:
        marked = {each.name: each for each in columns}
        for mark, names in self._names.items():
            for name in names:
                if column := matching(name, columns):
                    marked[column.name] = replace(marked[column.name], **{mark: True})
                    self._found.add(name)
        self._secret.update(
            name for each in marked.values() if each.hidden for name in (each.name, each.original) if name
        )
        self._private |= any(each.pii or each.hidden for each in marked.values())
        return tuple(marked[each.name] for each in columns)

    def check_all_found(self) -> None:
        for mark, names in self._names.items():
            for number, name in enumerate(names, 1):
                if name not in self._found:
                    which = tr("entry {number}", number=number) if mark == "hidden" else f'"{name}"'
                    raise MedallionError(
                        tr(
                            "{which} of `{mark}` is no column that this task reads or makes. Correct it",
                            which=which,
                            mark=mark,
                        )
                    )

    def scrub(self, message: str) -> str:
        for name in sorted(self._secret, key=len, reverse=True):
            message = re.sub(rf"(?<![\w:]){re.escape(name)}(?!\w)", "•••", message, flags=re.IGNORECASE)
        return message

    @contextmanager
    def explaining(self, place: str = "") -> Iterator[None]:
        try:
            yield
        except MedallionError as error:
            raise MedallionError(f"{place}{': ' * bool(place)}{self.scrub(str(error))}") from None
        except RecursionError:
            raise MedallionError(f"{place or 'an expression'} is nested too deeply. Split it, or use IN") from None

    @contextmanager
    def without_values(self) -> Iterator[None]:
        """Around a statement. A warehouse's error may quote the value that it failed on."""
        try:
            yield
        except MedallionError as error:
            if not self._private:
                raise
            raise MedallionError(re.sub(r"""(['"]).*\1|(?<![A-Za-z_\d])\d[\d.e+-]*""", "•••", str(error))) from None
