"""Reading a CSV file."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.bronze.readers.layout import Layout, find_layout
from duto_medallion.bronze.readers.parts import Parts, token
from duto_medallion.bronze.readers.splitting import Record, Splitter
from duto_medallion.bronze.readers.text import is_utf8, lines, opened
from duto_medallion.model.reading import Reading

SMALL = 2**18
"""A smaller file is not worth a statement and a part of its own."""

_BLOCK = 2**20


def read_csv(path: Path, reading: Reading, parts: Parts, warn: Callable[[str], None]) -> None:
    with opened(path, reading.encoding) as text:
        layout = find_layout(lines(text), reading)
    if layout.titles:
        warn(f"line {layout.skipped + 1} was taken as the header, below a title. Set `skip_rows` to confirm or change")
    with opened(path, reading.encoding) as text:
        records = Splitter(layout.delimiter).records(islice(lines(text), layout.skipped, None))
        if (header := next(records, None)) is None:
            raise MedallionError(
                "it has no header" + (". Lower `skip_rows`" if reading.skip_rows else tr(" and no rows"))
            )
        layout = layout._replace(skipped=layout.skipped + header.line)
        if header.fields is None:
            raise MedallionError(
                f"the header, on line {layout.skipped + 1}, has a stray quote. "
                "Remove it, or set `delimiter` or `skip_rows`"
            )
        places = parts.columns.of_header(header.fields)
        if path.stat().st_size >= SMALL and _read_whole(path, reading.encoding, layout, places, parts):
            return
        if longer := _read_records(records, places, parts):
            warn(
                tr(
                    "{longer:,} of its rows had more fields than the header. They are kept, from the column "
                    "_extra_1 on",
                    longer=longer,
                )
            )


def _read_records(records: Iterator[Record], places: list[int], parts: Parts) -> int:
    """Returns how many were longer than the header."""
    width, longer = len(places), 0
    in_order = places == list(range(width))
    for _, text, fields, gap in records:
        if width == 1:  # That is how an empty value is written in a file of one column.
            for _ in range(gap):
                parts.add_at({})
        if fields is None:
            parts.add_unparsed(text)
        elif len(fields) > width and any(fields[width:]):
            longer += 1
            while not fields[-1]:
                fields.pop()
            extras = [parts.columns.extra(number + 1) for number in range(len(fields) - width)]
            parts.add_at(dict(zip(places + extras, map(token, fields), strict=True)))
        elif in_order:
            parts.add(map(token, fields[:width]))
        else:
            parts.add_at(dict(zip(places, map(token, fields), strict=False)))
    return longer


def _read_whole(path: Path, encoding: str, layout: Layout, places: Sequence[int], parts: Parts) -> bool:
    """By DuckDB, if it would read the same values as `Splitter`."""
    if layout.delimiter == " " or not layout.delimiter.isascii() or len(places) == 1:
        return False
    plain = parts.folder / "plain.csv"
    try:
        if is_utf8(encoding) and not layout.skipped:
            with suppress(OSError):
                os.link(path, plain)
        if not plain.exists():
            with opened(path, encoding) as text, plain.open("w", encoding="utf-8", newline="") as copy:
                for _ in range(layout.skipped):
                    text.readline()
                shutil.copyfileobj(text, copy, _BLOCK)
        return not _trips_duckdb(plain) and parts.add_csv(plain, layout.delimiter, places)
    finally:
        plain.unlink(missing_ok=True)


def _trips_duckdb(path: Path) -> bool:
    """It keeps a NUL, misses a quote after two spaces, and joins `"a" "b"` into one value."""
    with path.open("rb") as file:
        edge = b""
        while block := file.read(_BLOCK):
            block = edge + block
            if b"\0" in block or (b'"' in block and (b'  "' in block or b'" "' in block)):
                return True
            edge = block[-2:]
    return False
