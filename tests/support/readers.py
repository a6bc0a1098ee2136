"""Reading files into Bronze's Parquet, with no project around them."""

from datetime import UTC, datetime
from itertools import count

import duckdb
import pytest

from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import STAMPS
from duto_medallion.bronze.readers.parsing import Landed, read_bronze
from duto_medallion.model.reading import Reading

INGEST_AT = datetime(2025, 3, 1, 12, 30, tzinfo=UTC)
_local = duckdb.connect()


class Reader:
    """`parsed`, `stamps` and `warnings` are of the last load. With `remembers`, a load knows the columns so far."""

    def __init__(self, folder, remembers=False):
        self._folder, self._remembers, self._numbers = folder, remembers, count()
        self.known = []

    def __call__(self, content, name="file.csv", **settings):
        return self.load([self.land(content, name)], **settings)

    def land(self, content, name):
        path = self._folder / f"{next(self._numbers)}-{name}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return Landed(path, name)

    def messages(self, messages, **settings):
        path = self._folder / f"{next(self._numbers)}.parquet"
        columns = "unnest($1::text[]) AS key, unnest($2::text[]) AS value"
        _local.execute(f"COPY (SELECT {columns}) TO $3", [*map(list, zip(*messages, strict=True)), str(path)])
        return self.load([Landed(path, "topic", "messages")], **settings)

    def load(self, files, first_row=1, **settings):
        """The rows as dicts, without their stamps."""
        self.warnings = []
        self.parsed = parsed = read_bronze(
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
        own = -len(STAMPS)
        self.stamps = [row[own:] for row in rows]
        if self._remembers:
            self.known = parsed.shape.columns[:own]
        return [dict(zip(parsed.shape.names[:own], row, strict=False)) for row in rows]

    def refusal(self, content, name="file.csv", **settings):
        with pytest.raises(MedallionError) as caught:
            self(content, name, **settings)
        assert str(caught.value).startswith(f"{name}: ")
        return str(caught.value)
