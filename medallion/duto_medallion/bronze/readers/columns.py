"""Assigns each field of a source to a Bronze column, with a name that is safe and stays the same across loads."""

import unicodedata
from collections.abc import Iterable, Sequence
from itertools import count

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import INGEST_COLUMNS, MAX_NAME_LENGTH, TOPIC_COLUMNS, Column, Shape, sanitised

MAX_COLUMNS = 1000
UNPARSED = "_unparsed"

_POSTGRES_SYSTEM_COLUMNS = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")
_EXTRAS = [f"_extra_{number}" for number in range(1, MAX_COLUMNS + 1)]
_RESERVED = {
    UNPARSED,
    "_reason",
    *_EXTRAS,
    *_POSTGRES_SYSTEM_COLUMNS,
    *(column.name for column in INGEST_COLUMNS + TOPIC_COLUMNS),
}


class TooManyColumns(MedallionError):
    def __init__(self) -> None:
        super().__init__(
            tr(
                "the table would pass the limit of {limit:,} columns. Check `delimiter` or `records`, "
                "or nest the fields whose names vary under one field",
                limit=MAX_COLUMNS,
            )
        )


class ColumnRegistry:
    """Holds a Bronze's columns during a load. Columns are only ever added, so each keeps its position in `all`."""

    def __init__(self, known: Sequence[Column]) -> None:
        self.all: list[Column] = []
        self.present: set[int] = set()
        """The positions of the columns that this load has."""
        self.suffixed = 0
        """The number of new columns that got a suffix, like `_2`, because their name was taken."""
        self._known_count = len(known)
        self._by_name: dict[str, int] = {}
        self._by_original: dict[str, list[int]] = {}
        for column in known:
            self._add(column)

    @property
    def shape(self) -> Shape:
        new = sorted(self.all[self._known_count :], key=lambda column: column.original is None)
        return Shape((*self.all[: self._known_count], *new, *INGEST_COLUMNS))

    def add_internal(self, name: str) -> int:
        """Returns the position of one of Duto's own columns, and adds the column if it is new."""
        position = self._by_name[name] if name in self._by_name else self._add(Column(name))
        self.present.add(position)
        return position

    def extra(self, number: int) -> int:
        """Returns the position for a field beyond the header's last."""
        name = f"_extra_{number}"
        self._check_room(name not in self._by_name)
        return self.add_internal(name)

    def positions_of_fields(self, originals: Sequence[str]) -> list[int]:
        return self._add_missing(originals, self._exact_positions(originals))

    def positions_of_header(self, originals: Sequence[str]) -> list[int]:
        """Matches a CSV header. A name that differs from an absent one only in case, accents or spacing is that one."""
        positions = self._exact_positions(originals)
        if None in positions:
            used = set(positions)
            absent = {
                _comparison_key(column.original): position
                for position, column in enumerate(self.all)
                if column.original is not None and position not in used
            }
            positions = [
                absent.pop(_comparison_key(original), None) if position is None else position
                for original, position in zip(originals, positions, strict=True)
            ]
        return self._add_missing(originals, positions)

    def _exact_positions(self, originals: Sequence[str]) -> list[int | None]:
        """Matches names exactly. A name that is repeated takes its columns in order."""
        if len(originals) > MAX_COLUMNS:
            raise TooManyColumns
        remaining = {original: iter(self._by_original.get(original, ())) for original in originals}
        return [next(remaining[original], None) for original in originals]

    def _add_missing(self, originals: Sequence[str], positions: Sequence[int | None]) -> list[int]:
        new = [original for original, position in zip(originals, positions, strict=True) if position is None]
        self._check_room(len(new))
        added = (self._add(Column(name, original=each)) for name, each in zip(self._new_names(new), new, strict=True))
        completed = [next(added) if position is None else position for position in positions]
        self.present.update(completed)
        return completed

    def _new_names(self, originals: Iterable[str]) -> list[str]:
        """Names new columns. A name with a suffix never takes the base name of another new column."""
        base_names = [sanitised(original)[:MAX_NAME_LENGTH] for original in originals]
        taken, wanted, names = {*_RESERVED, *self._by_name}, set(base_names), []
        for name in base_names:
            if name in taken:
                suffixed = (f"{name[: MAX_NAME_LENGTH - len(str(n)) - 1]}_{n}" for n in count(2))
                name = next(each for each in suffixed if each not in taken and each not in wanted)
                self.suffixed += 1
            taken.add(name)
            names.append(name)
        return names

    def _check_room(self, more: int) -> None:
        if more and len(self.all) + more > MAX_COLUMNS:
            raise TooManyColumns

    def _add(self, column: Column) -> int:
        self._by_name[column.name] = position = len(self.all)
        if column.original is not None:
            self._by_original.setdefault(column.original, []).append(position)
        self.all.append(column)
        return position


def _comparison_key(name: str) -> str:
    letters = (each for each in unicodedata.normalize("NFKD", name) if not unicodedata.combining(each))
    return " ".join("".join(letters).casefold().replace("_", " ").split())
