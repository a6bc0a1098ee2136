"""Detects a CSV file's delimiter and header from its first lines."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from duto_i18n import tr
from duto_nodes.sources.files.csv_splitter import CsvSplitter
from duto_nodes.sources.files.reading import Reading
from duto_runtime import Misconfigured

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
"""The delimiter used for a file of one column."""
_MAX_TITLE_LINES = 20
_SAMPLE_LINES, _SAMPLE_SIZE = 200, 2**18
_SEP = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*\s*', re.IGNORECASE)
_NUMBER_OR_DATE = re.compile(r"\s*(R?\$)?[\s(+-]*\d[\d\s.,:/%)T-]*")


class Layout(NamedTuple):
    """Says how a CSV file's lines are split, and where its header is."""

    delimiter: str
    skipped: int
    """The number of lines above the header."""
    titles: int = 0
    """The number of those lines that were taken for titles."""


class _Candidate(NamedTuple):
    """Holds the sample as one delimiter splits it."""

    delimiter: str
    rows: dict[int, list[str]]
    """The fields of each row, by line number."""
    header: int
    is_ambiguous: bool

    @property
    def width(self) -> int:
        return len(self.rows[self.header])

    @property
    def regularity(self) -> float:
        """The share of rows that are as wide as the header."""
        widths = [len(fields) for line, fields in self.rows.items() if line >= self.header]
        return widths.count(self.width) / len(widths)

    def yields_to(self, later: "_Candidate") -> bool:
        """Says whether this header is only a title above the `later` candidate's header."""
        return not later.is_ambiguous and len(self.rows.get(later.header, ())) < self.width and later.regularity > 0.8


def find_layout(lines: Iterator[str], reading: Reading) -> Layout:
    skipped = reading.skip_rows or 0
    above, sample = list(islice(lines, min(skipped, 1))), _sample(islice(lines, max(skipped - 1, 0), None))
    delimiter = reading.delimiter
    if sep := _SEP.fullmatch(next(iter(above or sample), "")):
        delimiter = delimiter or sep[1]
        if not above:
            skipped, sample = 1, sample[1:]
    may_have_titles = reading.skip_rows is None
    candidates = [
        candidate for each in delimiter or _DELIMITERS if (candidate := _candidate(each, sample, may_have_titles))
    ]
    if not candidates:
        return Layout(delimiter or _NO_DELIMITER, skipped)
    candidate = _best(candidates)
    if candidate.is_ambiguous:
        first, later = skipped + min(candidate.rows), skipped + candidate.header
        raise Misconfigured(
            tr(
                "the header may be line {line} or line {other_line}. Set `skip_rows` to the number of lines above it, "
                "like {skip} or {other_skip}",
                line=first + 1,
                other_line=later + 1,
                skip=first,
                other_skip=later,
            )
        )
    return Layout(
        candidate.delimiter, skipped + candidate.header, sum(line < candidate.header for line in candidate.rows)
    )


def _sample(lines: Iterator[str]) -> list[str]:
    sample, size = [], 0
    for line in islice(lines, _SAMPLE_LINES):
        sample.append(line)
        if (size := size + len(line)) > _SAMPLE_SIZE:
            break
    return sample


def _candidate(delimiter: str, sample: Sequence[str], may_have_titles: bool) -> _Candidate | None:
    """Splits the sample by a delimiter, and returns None if that leaves a header of only one field."""
    rows = {record.line: record.fields or [record.text] for record in CsvSplitter(delimiter).records(sample)}
    if not rows:
        return None
    first = min(rows)
    header, is_ambiguous = _find_header(rows) if may_have_titles else (first, False)
    return _Candidate(delimiter, rows, header, is_ambiguous) if len(rows[header]) > 1 else None


def _find_header(rows: dict[int, list[str]]) -> tuple[int, bool]:
    """Returns the header's line, and whether the first line could equally be the header."""
    lines = list(rows)
    start = next((n for n, line in enumerate(lines[: _MAX_TITLE_LINES + 1]) if _filled_width(rows[line]) > 1), 0)
    below = [rows[line] for line in lines[start:]]
    is_mostly_one_column = 2 * sum(len(fields) > 1 for fields in below) <= len(below)
    if start and (is_mostly_one_column or len(below) < min(start, 2)):
        return lines[0], False
    usual_width = Counter(map(_filled_width, below)).most_common(1)[0][0]
    first_full = next(n for n in range(start, len(lines)) if _filled_width(rows[lines[n]]) >= usual_width)
    if start < first_full <= _MAX_TITLE_LINES and _looks_like_header(rows[lines[first_full]]):
        follows_blank_line = lines[first_full] > lines[first_full - 1] + 1
        if follows_blank_line or not all(_looks_like_header(rows[line]) for line in lines[first_full:]):
            return lines[first_full], not follows_blank_line
    if (
        len(below) > 2
        and _looks_like_title(below[0])
        and _looks_like_header(below[1])
        and not _looks_like_title(below[1])
        and not _looks_like_header(below[2])
    ):
        return lines[start + 1], True
    is_sentence = len(below[0]) == 2 and _looks_like_title(below[0])
    return lines[start], start > 0 and (is_sentence or not _looks_like_header(below[0]))


def _looks_like_title(fields: Sequence[str]) -> bool:
    """Recognises a title, like `Vendas, janeiro` or `Período:;janeiro`."""
    return len(fields) > 1 and (fields[0].endswith(":") or all(field.startswith(" ") for field in fields[1:]))


def _filled_width(fields: Sequence[str]) -> int:
    """Returns a row's width without the empty cells that a spreadsheet pads a title with."""
    return next((len(fields) - n for n, field in enumerate(reversed(fields)) if field.strip()), 0)


def _looks_like_header(fields: Sequence[str]) -> bool:
    return not any(map(_NUMBER_OR_DATE.fullmatch, fields))


def _best(candidates: list[_Candidate]) -> _Candidate:
    candidates.sort(key=lambda candidate: (candidate.header, -candidate.regularity))
    best = candidates[0]
    for candidate in candidates[1:]:
        if candidate.header > best.header and best.yields_to(candidate):
            best = candidate
    if ties := [each for each in candidates if each is not best and _rank(each) == _rank(best)]:
        one, other = (f"`{each.delimiter}`".replace("\t", "tab") for each in (best, ties[0]))
        raise Misconfigured(
            tr("both {one} and {other} divide its lines evenly. Set `delimiter` to one of them", one=one, other=other)
        )
    return best


def _rank(candidate: _Candidate) -> tuple[int, float]:
    return candidate.header, candidate.regularity
