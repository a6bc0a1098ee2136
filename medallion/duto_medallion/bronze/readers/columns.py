"""The columns of a Bronze, and the names that they get."""

import unicodedata
from collections.abc import Iterable, Sequence
from itertools import count

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import LONGEST_NAME, STAMPS, TOPIC_COLUMNS, Column, Shape, sanitised

MOST_COLUMNS = 1000
UNPARSED = "_unparsed"

_POSTGRES_OWN = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")
_EXTRAS = [f"_extra_{number}" for number in range(1, MOST_COLUMNS + 1)]
_RESERVED = {UNPARSED, "_reason", *_EXTRAS, *_POSTGRES_OWN, *(column.name for column in STAMPS + TOPIC_COLUMNS)}


class TooManyColumns(MedallionError):
    def __init__(self) -> None:
        super().__init__(
            tr(
                "the table would pass the limit of {most_columns:,} columns. Check `delimiter` or `records`, "
                "or nest the fields whose names vary under one field",
                most_columns=MOST_COLUMNS,
            )
        )


class Columns:
    """Columns are only ever added, so each keeps its place in `all`."""

    def __init__(self, known: Sequence[Column]) -> None:
        self.all: list[Column] = []
        self.present: set[int] = set()
        self.numbered = 0
        """How many new columns found their plain name taken."""
        self._known = len(known)
        self._by_name: dict[str, int] = {}
        self._by_original: dict[str, list[int]] = {}
        for column in known:
            self._add(column)

    @property
    def shape(self) -> Shape:
        new = sorted(self.all[self._known :], key=lambda column: column.original is None)
        return Shape((*self.all[: self._known], *new, *STAMPS))

    def own(self, name: str) -> int:
        """The place of one of Duto's columns."""
        place = self._by_name[name] if name in self._by_name else self._add(Column(name))
        self.present.add(place)
        return place

    def extra(self, number: int) -> int:
        """The place for a field past the header's last."""
        name = f"_extra_{number}"
        self._make_room(name not in self._by_name)
        return self.own(name)

    def of_fields(self, originals: Sequence[str]) -> list[int]:
        return self._complete(originals, self._exact(originals))

    def of_header(self, originals: Sequence[str]) -> list[int]:
        """A header is whole, so a name that differs from an absent one only in case, accents or spacing is that one."""
        places = self._exact(originals)
        if None in places:
            used = set(places)
            absent = {
                _folded(column.original): place
                for place, column in enumerate(self.all)
                if column.original is not None and place not in used
            }
            places = [
                absent.pop(_folded(original), None) if place is None else place
                for original, place in zip(originals, places, strict=True)
            ]
        return self._complete(originals, places)

    def _exact(self, originals: Sequence[str]) -> list[int | None]:
        """A repeated name takes its columns in order."""
        if len(originals) > MOST_COLUMNS:
            raise TooManyColumns
        left = {original: iter(self._by_original.get(original, ())) for original in originals}
        return [next(left[original], None) for original in originals]

    def _complete(self, originals: Sequence[str], places: Sequence[int | None]) -> list[int]:
        new = [original for original, place in zip(originals, places, strict=True) if place is None]
        self._make_room(len(new))
        added = (self._add(Column(name, original=each)) for name, each in zip(self._names(new), new, strict=True))
        found = [next(added) if place is None else place for place in places]
        self.present.update(found)
        return found

    def _names(self, originals: Iterable[str]) -> list[str]:
        """A numbered name never takes the plain name of another of them."""
        plain = [sanitised(original)[:LONGEST_NAME] for original in originals]
        taken, wanted, names = {*_RESERVED, *self._by_name}, set(plain), []
        for name in plain:
            if name in taken:
                numbered = (f"{name[: LONGEST_NAME - len(str(n)) - 1]}_{n}" for n in count(2))
                name = next(each for each in numbered if each not in taken and each not in wanted)
                self.numbered += 1
            taken.add(name)
            names.append(name)
        return names

    def _make_room(self, more: int) -> None:
        if more and len(self.all) + more > MOST_COLUMNS:
            raise TooManyColumns

    def _add(self, column: Column) -> int:
        self._by_name[column.name] = place = len(self.all)
        if column.original is not None:
            self._by_original.setdefault(column.original, []).append(place)
        self.all.append(column)
        return place


def _folded(name: str) -> str:
    letters = (each for each in unicodedata.normalize("NFKD", name) if not unicodedata.combining(each))
    return " ".join("".join(letters).casefold().replace("_", " ").split())
