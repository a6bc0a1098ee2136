"""Reads files into a Bronze's Parquet, with no project around them."""

from datetime import UTC, datetime
from itertools import count

import duckdb
import pytest

from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import INGEST_COLUMNS
from duto_medallion.bronze.readers.landed_files import LandedFile, parse_landed_files
from duto_nodes.sources.files.reading import Reading

INGEST_AT = datetime(2025, 3, 1, 12, 30, tzinfo=UTC)
_local = duckdb.connect()


class Reader:
    """Keeps the last load's `parsed`, `stamps` and `warnings`. With `remembers`, a load knows the earlier columns."""

    def __init__(self, folder, remembers=False):
        self._folder, self._remembers, self._numbers = folder, remembers, count()
        self.known = []

    def __call__(self, content, name="file.csv", **settings):
        return self.load([self.land(content, name)], **settings)

    def land(self, content, name):
        path = self._folder / f"{next(self._numbers)}-{name}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return LandedFile(path, name)

    def messages(self, messages, **settings):
        path = self._folder / f"{next(self._numbers)}.parquet"
        columns = "unnest($1::text[]) AS key, unnest($2::text[]) AS value"
        _local.execute(f"COPY (SELECT {columns}) TO $3", [*map(list, zip(*messages, strict=True)), str(path)])
        return self.load([LandedFile(path, "topic", "messages")], **settings)

    def load(self, files, first_row=1, **settings):
        """Returns the rows as dicts, without `INGEST_COLUMNS`."""
        self.warnings = []
        self.parsed = parsed = parse_landed_files(
            files,
            Reading(**settings),
            known=self.known,
            first_row=first_row,
            ingest_at=INGEST_AT,
            folder=self._folder,
            warn=self.warnings.append,
        )
        rows = []
        for file in parsed.files:
            result = _local.execute("FROM read_parquet(?)", [str(file)])
            assert [each[0] for each in result.description] == parsed.shape.names
            rows += result.fetchall()
        assert [row[-1] for row in rows] == list(range(first_row, first_row + parsed.rows))
        data_end = -len(INGEST_COLUMNS)
        self.stamps = [row[data_end:] for row in rows]
        if self._remembers:
            self.known = parsed.shape.columns[:data_end]
        return [dict(zip(parsed.shape.names[:data_end], row, strict=False)) for row in rows]

    def error_of(self, content, name="file.csv", **settings):
        with pytest.raises(MedallionError) as caught:
            self(content, name, **settings)
        assert str(caught.value).startswith(f"{name}: ")
        return str(caught.value)
