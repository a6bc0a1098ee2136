"""Opens a CSV file at its header."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from duto_i18n import tr
from duto_nodes.sources.files.csv_layout import Layout, find_layout
from duto_nodes.sources.files.csv_splitter import CsvSplitter, Record
from duto_nodes.sources.files.reading import Reading
from duto_nodes.sources.files.text import lines, open_text
from duto_runtime import Misconfigured


class CsvFile(NamedTuple):
    layout: Layout
    header: list[str]
    records: Iterator[Record]
    """The records below the header."""


@contextmanager
def open_csv(path: Path, reading: Reading, warn: Callable[[str], None], *, clip: bool = False) -> Iterator[CsvFile]:
    """Finds the layout and reads the header. `clip` is that of `lines`."""
    with open_text(path, reading.encoding) as text:
        layout = find_layout(lines(text, clip=clip), reading)
    if layout.titles:
        warn(
            tr(
                "line {line} was taken as the header, below a title. Set `skip_rows` to confirm or change",
                line=layout.skipped + 1,
            )
        )
    with open_text(path, reading.encoding) as text:
        records = CsvSplitter(layout.delimiter).records(
            islice(lines(text, clip=clip), layout.skipped, None), layout.skipped
        )
        if (header := next(records, None)) is None:
            raise Misconfigured(
                tr("it has no header. Lower `skip_rows`") if reading.skip_rows else tr("it has no header and no rows")
            )
        if header.fields is None:
            raise Misconfigured(
                tr(
                    "the header, on line {line}, has a stray quote. Remove it, or set `delimiter` or `skip_rows`",
                    line=header.line + 1,
                )
            )
        yield CsvFile(layout._replace(skipped=header.line), header.fields, records)
