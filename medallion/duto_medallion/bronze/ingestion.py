"""Ingests one source in three steps: `validate`, `land` and `load`. The run then commits what was loaded."""

import hashlib
import json
from typing import Any, Self

from msgspec.structs import replace
from sqlglot import exp

from duto_i18n import join, tr
from duto_medallion.base.tables import INGEST_COLUMNS, TOPIC_COLUMNS, Column, Relation, Shape, sanitised
from duto_medallion.bronze.readers.landed_files import LandedFile, parse_landed_files
from duto_medallion.bronze.sources.base import SourceReader
from duto_medallion.bronze.sources.cursor import Cursor
from duto_medallion.bronze.sources.files import FileReader
from duto_medallion.bronze.sources.landing import Landing
from duto_medallion.bronze.sources.topic import TopicReader
from duto_medallion.model.project import Bronze
from duto_medallion.sql.marks import TaskMarks
from duto_medallion.state.context import Context, StagedBronze
from duto_medallion.warehouses.base import Change

_LOCATION_SETTINGS = {"host", "port", "share", "bucket", "folder", "path", "url", "params", "name"}
_FORMAT_SETTINGS = {"format", "encoding", "delimiter", "skip_rows", "records"}


class Ingestion:
    """Loads one Bronze.

    Its checkpoint has the `source` that it belongs to, the next `row` number, and the checkpoints of the source's
    reader (`origin`) and of the `cursor`.
    """

    def __init__(self, task: Bronze, context: Context) -> None:
        self._task = task
        self._context = context
        self._previous = context.warehouse.catalog.tables.get(str(task.table))
        checkpoint = self._previous.checkpoint if self._previous else {}
        self._same_source = checkpoint.get("source") == _source_digest(task)
        has_same_cursor = checkpoint.get("cursor_name") == self._cursor_name
        self.incremental = task.incremental and self._same_source and has_same_cursor
        """Whether this load adds to the table. A checkpoint means nothing for another source or cursor."""
        if task.incremental and self._previous and not self.incremental:
            context.warn(
                tr(
                    "{table}: its source or cursor has changed, so it is loaded from the start, without its old rows",
                    table=task.table,
                )
            )
        self._checkpoint: dict[str, Any] = checkpoint if self.incremental else {}
        self._cursor = Cursor(task, context, self._checkpoint.get("cursor", {})) if self._cursor_name else None
        self._reader = self._new_reader(self._checkpoint.get("origin", {}))
        self._landed: list[LandedFile] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.close()

    def validate(self) -> int:
        """Checks the source, and estimates how many bytes the load will read."""
        return self._reader.validate()

    def land(self) -> None:
        """Copies the source's new data, unchanged, to the landing folder."""
        landing = Landing(self._context.workspace.landing, self._task.bronze, self._context.started)
        with landing.retaining(self._task.source.keep_landings):
            self._landed = self._reader.land(landing)

    def load(self) -> StagedBronze:
        """Parses the landed files, and stages the rows to add."""
        first_row = self._checkpoint.get("row", 1)
        read, present = self._read(first_row) if self._landed else (self._stage_empty(), [])
        read = self._with_marks(self._with_earlier_flags(read))
        checkpoint = {
            "source": _source_digest(self._task),
            "row": first_row + read.rows,
            "origin": self._reader.checkpoint,
        }
        if self._cursor:
            old = self._context.relation(self._task.table) if self.incremental else None
            sources = {each.source for each in self._landed}
            change = self._cursor.select(read, present, sources, old, is_complete=self._reader.is_complete)
            checkpoint |= {"cursor_name": self._cursor_name, "cursor": self._cursor.checkpoint}
        else:
            change = Change(read, self._reader.keep if self.incremental else None)
        return StagedBronze(change, checkpoint, present)

    @property
    def _cursor_name(self) -> str | None:
        return self._task.cursor if self._task.incremental else None

    def _new_reader(self, checkpoint: dict[str, Any]) -> SourceReader:
        task, context = self._task, self._context
        if task.source.api:
            from duto_medallion.bronze.sources.api import ApiReader  # aiohttp is slow to import.

            stored_rows = self._previous.rows if self._previous and self.incremental else 0
            return ApiReader(task, context, checkpoint, self._cursor.watermark if self._cursor else None, stored_rows)
        return (TopicReader if task.source.topic else FileReader)(task, context, checkpoint)

    def _read(self, first_row: int) -> tuple[Relation, list[str]]:
        source, context = self._task.source, self._context
        parsed = parse_landed_files(
            self._landed,
            source,
            known=self._known_columns(),
            first_row=first_row,
            ingest_at=context.started,
            folder=context.scratch,
            warn=lambda warning: context.warn(join(": ", [self._task.table, warning])),
        )
        read = context.warehouse.stage_files(parsed.files, parsed.shape)
        return (read, parsed.present) if self.incremental else self._reconcile_columns(read, parsed.present)

    def _known_columns(self) -> list[Column]:
        """Returns the table's existing columns.

        Even another source's count, so that a renamed file keeps their names.
        """
        earlier = self._previous.shape.columns[: -len(INGEST_COLUMNS)] if self._previous else ()
        return [
            Column(each.name, original=each.original)
            for each in earlier
            if self._same_source or each.original is not None
        ]

    def _reconcile_columns(self, read: Relation, present: list[str]) -> tuple[Relation, list[str]]:
        """Tidies the columns when no old row is kept.

        A respelled column takes its old name, and another source's columns are dropped.
        """
        known = {each.name for each in self._known_columns()}
        absent = {each.name for each in read.shape.columns if each.original is not None and each.name not in present}
        columns: dict[str, tuple[str, Column]] = {}
        for column in read.shape.columns:
            name = sanitised(column.original or "")
            if column.original is not None and column.name not in known and name in absent:
                absent.remove(name)
                columns[name] = column.name, replace(column, name=name)
            else:
                columns[column.name] = column.name, column
        kept = [pair for name, pair in columns.items() if self._same_source or name not in absent]
        if len(kept) == len(read.shape.columns):
            return read, present
        query = exp.select(*(exp.column(old, quoted=True).as_(each.name, quoted=True) for old, each in kept))
        reconciled = self._context.warehouse.stage(
            query.from_(read.table.copy()), Shape(tuple(each for _, each in kept))
        )
        self._context.warehouse.discard(read)
        return reconciled, [each.name for old, each in kept if old in present]

    def _stage_empty(self) -> Relation:
        known = self._known_columns() or (TOPIC_COLUMNS if self._task.source.topic else ())
        shape = Shape((*known, *INGEST_COLUMNS))
        nulls = (exp.null().as_(name, quoted=True) for name in shape.names)
        return self._context.warehouse.stage(exp.select(*nulls).where(exp.false()), shape)

    def _with_earlier_flags(self, read: Relation) -> Relation:
        """Keeps each column's `json_numbers` and `dotted_text` flags, since the rows that set them stay."""
        earlier = (
            {each.name: each for each in self._previous.shape.columns} if self._previous and self.incremental else {}
        )
        columns = (
            replace(
                new, json_numbers=new.json_numbers or old.json_numbers, dotted_text=new.dotted_text or old.dotted_text
            )
            for new in read.shape.columns
            for old in [earlier.get(new.name, new)]
        )
        return Relation(read.table, Shape(tuple(columns)), read.rows)

    def _with_marks(self, read: Relation) -> Relation:
        """Applies `pii` and `hidden`. A source without rows need not have those columns."""
        marks = TaskMarks(self._task.pii, self._task.hidden)
        shape = Shape(marks.apply(read.shape.columns))
        if read.rows:
            marks.check_all_found()
        return Relation(read.table, shape, read.rows)


def _source_digest(task: Bronze) -> str:
    """Hashes where the rows come from and how they are read. New credentials or sizes do not make a new source."""
    source = task.source
    location = getattr(source, source.kind)
    parts = [source.kind, location if isinstance(location, str) else location.model_dump(include=_LOCATION_SETTINGS)]
    parts.append(source.model_dump(include=_FORMAT_SETTINGS, exclude_defaults=True))
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]
