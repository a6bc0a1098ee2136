"""Finding a CSV file's delimiter and header, from its first lines."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.bronze.readers.splitting import Splitter
from duto_medallion.model.reading import Reading

_DELIMITERS = ",;\t|"
_UNDIVIDED = "\x1f"
"""The delimiter of a file of one column."""
_MOST_TITLES = 20
_SAMPLE_LINES, _SAMPLE_SIZE = 200, 2**18
_SEP = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*\s*', re.IGNORECASE)
_FIGURE = re.compile(r"\s*(R?\$)?[\s(+-]*\d[\d\s.,:/%)T-]*")


class Layout(NamedTuple):
    delimiter: str
    skipped: int
    """The lines above the header."""
    titles: int = 0
    """How many of them were judged to be titles."""


class _Table(NamedTuple):
    """The sample as one delimiter reads it."""

    delimiter: str
    rows: dict[int, list[str]]
    """By line."""
    header: int
    doubtful: bool

    @property
    def width(self) -> int:
        return len(self.rows[self.header])

    @property
    def regularity(self) -> float:
        widths = [len(fields) for line, fields in self.rows.items() if line >= self.header]
        return widths.count(self.width) / len(widths)

    def yields_to(self, later: "_Table") -> bool:
        """Whether its header is a title of the other, and the other's header no row of its own."""
        return not later.doubtful and len(self.rows.get(later.header, ())) < self.width and later.regularity > 0.8


def find_layout(lines: Iterator[str], reading: Reading) -> Layout:
    skipped = reading.skip_rows or 0
    above, sample = list(islice(lines, min(skipped, 1))), _sample(islice(lines, max(skipped - 1, 0), None))
    delimiter = reading.delimiter
    if sep := _SEP.fullmatch(next(iter(above or sample), "")):
        delimiter = delimiter or sep[1]
        if not above:
            skipped, sample = 1, sample[1:]
    titled = reading.skip_rows is None
    tables = [table for each in delimiter or _DELIMITERS if (table := _table(each, sample, titled))]
    if not tables:
        return Layout(delimiter or _UNDIVIDED, skipped)
    table = _best(tables)
    if table.doubtful:
        first, later = skipped + min(table.rows), skipped + table.header
        raise MedallionError(
            f"the header may be line {first + 1} or line {later + 1}. "
            f"Set `skip_rows` to the number of lines above it, like {first} or {later}"
        )
    return Layout(table.delimiter, skipped + table.header, sum(line < table.header for line in table.rows))


def _sample(lines: Iterator[str]) -> list[str]:
    sample, size = [], 0
    for line in islice(lines, _SAMPLE_LINES):
        sample.append(line)
        if (size := size + len(line)) > _SAMPLE_SIZE:
            break
    return sample


def _table(delimiter: str, sample: Sequence[str], titled: bool) -> _Table | None:
    """None if the delimiter divides no header."""
    rows = {record.line: record.fields or [record.text] for record in Splitter(delimiter).records(sample)}
    if not rows:
        return None
    first = min(rows)
    header, doubtful = _header(rows) if titled else (first, False)
    return _Table(delimiter, rows, header, doubtful) if len(rows[header]) > 1 else None


def _header(rows: dict[int, list[str]]) -> tuple[int, bool]:
    """Its line, and whether the first line could be the header just as well."""
    lines = list(rows)
    start = next((n for n, line in enumerate(lines[: _MOST_TITLES + 1]) if _reach(rows[line]) > 1), 0)
    below = [rows[line] for line in lines[start:]]
    if start and (2 * sum(len(fields) > 1 for fields in below) <= len(below) or len(below) < min(start, 2)):
        return lines[0], False
    usual = Counter(map(_reach, below)).most_common(1)[0][0]
    wide = next(n for n in range(start, len(lines)) if _reach(rows[lines[n]]) >= usual)
    if start < wide <= _MOST_TITLES and _names(rows[lines[wide]]):
        set_apart = lines[wide] > lines[wide - 1] + 1
        if set_apart or not all(_names(rows[line]) for line in lines[wide:]):
            return lines[wide], not set_apart
    if len(below) > 2 and _prose(below[0]) and _names(below[1]) and not _prose(below[1]) and not _names(below[2]):
        return lines[start + 1], True
    sentence = len(below[0]) == 2 and _prose(below[0])
    return lines[start], start > 0 and (sentence or not _names(below[0]))


def _prose(fields: Sequence[str]) -> bool:
    """Like `Vendas, janeiro` or `Período:;janeiro`."""
    return len(fields) > 1 and (fields[0].endswith(":") or all(field.startswith(" ") for field in fields[1:]))


def _reach(fields: Sequence[str]) -> int:
    """The width without the empty cells that a spreadsheet pads a title with."""
    return next((len(fields) - n for n, field in enumerate(reversed(fields)) if field.strip()), 0)


def _names(fields: Sequence[str]) -> bool:
    return not any(map(_FIGURE.fullmatch, fields))


def _best(tables: list[_Table]) -> _Table:
    tables.sort(key=lambda table: (table.header, -table.regularity))
    best = tables[0]
    for table in tables[1:]:
        if table.header > best.header and best.yields_to(table):
            best = table
    if rivals := [each for each in tables if each is not best and _rank(each) == _rank(best)]:
        both = " and ".join(f"`{each.delimiter}`".replace("\t", "tab") for each in (best, rivals[0]))
        raise MedallionError(tr("both {both} divide its lines evenly. Set `delimiter` to one of them", both=both))
    return best


def _rank(table: _Table) -> tuple[int, float]:
    return table.header, table.regularity
