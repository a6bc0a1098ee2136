"""Finds columns by the names that users write, and checks the names of new columns."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import MAX_NAME_LENGTH, Column, sanitised

INTERNAL_PREFIX = "_duto_"
"""The prefix of the columns that a query adds for its own use."""


def match_column(name: str, columns: Sequence[Column]) -> Column | None:
    """Finds a column by its exact name, then by its name in the source, then by the sanitised name."""
    safe_name = sanitised(name)
    candidates = (
        *(each for each in columns if each.name == name),
        *(each for each in columns if each.original == name),
        *(each for each in columns if each.name == safe_name),
    )
    return next((each for each in candidates if not each.name.startswith(INTERNAL_PREFIX)), None)


def find(name: str, columns: Sequence[Column]) -> Column:
    if column := match_column(name, columns):
        return column
    shown = [each.name for each in columns if not each.hidden and not each.name.startswith(INTERNAL_PREFIX)]
    hint = suggest_name(sanitised(name), shown)
    raise MedallionError(tr('there is no column "{name}". {hint}', name=name[:100], hint=hint))


def suggest_name(unknown: str, names: Sequence[str]) -> str:
    if close := get_close_matches(unknown[:100], names, n=1):
        return tr("Did you mean {name}?", name=close[0])
    return tr("Choose from: {choices}", choices=", ".join(names[:80])) if names else tr("None can be used here")


def valid_column_name(name: str) -> str:
    if len(safe_name := sanitised(name)) > MAX_NAME_LENGTH or safe_name.startswith(INTERNAL_PREFIX):
        raise MedallionError(
            tr(
                '"{name}" cannot name a column. Use up to {limit} characters, and do not begin with {prefix}',
                name=name[:100],
                limit=MAX_NAME_LENGTH,
                prefix=INTERNAL_PREFIX,
            )
        )
    return safe_name


def check_distinct(names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise MedallionError(tr("two columns would be named {name}. Give one another name", name=name))
        seen.add(name)
