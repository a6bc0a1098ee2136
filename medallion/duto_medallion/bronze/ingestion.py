"""Ingesting one source: `validate`, `land`, `load`. The run then registers what was loaded."""

import hashlib
import json
from typing import Any, Self

from msgspec.structs import replace
from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.tables import STAMPS, TOPIC_COLUMNS, Column, Relation, Shape, sanitised
from duto_medallion.bronze.readers.parsing import Landed, read_bronze
from duto_medallion.bronze.sources.cursor import Cursor
from duto_medallion.bronze.sources.files import Files
from duto_medallion.bronze.sources.landing import Landing
from duto_medallion.bronze.sources.origin import Origin
from duto_medallion.bronze.sources.topic import Topic
from duto_medallion.model.project import Bronze
from duto_medallion.sql.names import Marks
from duto_medallion.state.context import Context, Loaded
from duto_medallion.warehouses.base import Change

_PLACE = {"host", "port", "share", "bucket", "folder", "path", "url", "params", "name"}
_READING = {"format", "encoding", "delimiter", "skip_rows", "records"}


class Ingestion:
    """Its memory has the `source` that it is of, the next `row`, and those of the `origin` and the `cursor`."""

    def __init__(self, task: Bronze, context: Context) -> None:
        self._task = task
        self._context = context
        self._before = context.warehouse.catalog.tables.get(str(task.table))
        memory = self._before.memory if self._before else {}
        self._same_source = memory.get("source") == _identity(task)
        self.incremental = task.incremental and self._same_source and memory.get("cursor_name") == self._cursor_name
        """Whether this load adds to the table."""
        if task.incremental and self._before and not self.incremental:
            context.warn(
                tr(
                    "{table}: its source or cursor has changed, so it is loaded anew, without its old rows",
                    table=task.table,
                )
            )
        self._memory: dict[str, Any] = memory if self.incremental else {}
        self._cursor = Cursor(task, context, self._memory.get("cursor", {})) if self._cursor_name else None
        self._origin = self._new_origin(self._memory.get("origin", {}))
        self._landed: list[Landed] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._origin.close()

    def validate(self) -> int:
        """About how many bytes the load will read."""
        return self._origin.validate()

    def land(self) -> None:
        landing = Landing(self._context.workspace.landing, self._task.bronze, self._context.started)
        with landing.keeping(self._task.source.keep_landings):
            self._landed = self._origin.land(landing)

    def load(self) -> Loaded:
        first_row = self._memory.get("row", 1)
        read, present = self._read(first_row) if self._landed else (self._nothing(), [])
        read = self._marked(self._with_earlier_traits(read))
        memory = {"source": _identity(self._task), "row": first_row + read.rows, "origin": self._origin.memory}
        if self._cursor:
            old = self._context.relation(self._task.table) if self.incremental else None
            sources = {each.source for each in self._landed}
            change = self._cursor.select(read, present, sources, old, whole=self._origin.whole)
            memory |= {"cursor_name": self._cursor_name, "cursor": self._cursor.memory}
        else:
            change = Change(read, self._origin.keep if self.incremental else None)
        return Loaded(change, memory, present)

    @property
    def _cursor_name(self) -> str | None:
        return self._task.cursor if self._task.incremental else None

    def _new_origin(self, memory: dict[str, Any]) -> Origin:
        task, context = self._task, self._context
        if task.source.api:
            from duto_medallion.bronze.sources.api import ApiPages  # aiohttp is slow to import.

            held = self._before.rows if self._before and self.incremental else 0
            return ApiPages(task, context, memory, self._cursor.mark if self._cursor else None, held)
        return (Topic if task.source.topic else Files)(task, context, memory)

    def _read(self, first_row: int) -> tuple[Relation, list[str]]:
        source, context = self._task.source, self._context
        parsed = read_bronze(
            self._landed,
            source,
            known=self._known(),
            first_row=first_row,
            ingest_at=context.started,
            folder=context.scratch,
            warn=lambda warning: context.warn(f"{self._task.table}: {warning}"),
        )
        read = context.warehouse.stage_files(parsed.files, parsed.shape)
        return (read, parsed.present) if self.incremental else self._renewed(read, parsed.present)

    def _known(self) -> list[Column]:
        """Another source's columns are known too, so that a file under a new name keeps its columns' names."""
        earlier = self._before.shape.columns[: -len(STAMPS)] if self._before else ()
        return [
            Column(each.name, original=each.original)
            for each in earlier
            if self._same_source or each.original is not None
        ]

    def _renewed(self, read: Relation, present: list[str]) -> tuple[Relation, list[str]]:
        """When no old row stays, a column that is respelled takes its old name, and another source's columns go."""
        known = {each.name for each in self._known()}
        absent = {each.name for each in read.shape.columns if each.original is not None and each.name not in present}
        columns: dict[str, tuple[str, Column]] = {}
        for each in read.shape.columns:
            name = sanitised(each.original or "")
            if each.original is not None and each.name not in known and name in absent:
                absent.remove(name)
                columns[name] = each.name, replace(each, name=name)
            else:
                columns[each.name] = each.name, each
        kept = [pair for name, pair in columns.items() if self._same_source or name not in absent]
        if len(kept) == len(read.shape.columns):
            return read, present
        query = exp.select(*(exp.column(old, quoted=True).as_(each.name, quoted=True) for old, each in kept))
        renewed = self._context.warehouse.stage(query.from_(read.table.copy()), Shape(tuple(each for _, each in kept)))
        self._context.warehouse.discard(read)
        return renewed, [each.name for old, each in kept if old in present]

    def _nothing(self) -> Relation:
        known = self._known() or (TOPIC_COLUMNS if self._task.source.topic else ())
        shape = Shape((*known, *STAMPS))
        nulls = (exp.null().as_(name, quoted=True) for name in shape.names)
        return self._context.warehouse.stage(exp.select(*nulls).where(exp.false()), shape)

    def _with_earlier_traits(self, read: Relation) -> Relation:
        """What is true of the values that stay remains true of their column."""
        earlier = {each.name: each for each in self._before.shape.columns} if self._before and self.incremental else {}
        columns = (
            replace(
                new, json_numbers=new.json_numbers or old.json_numbers, dotted_text=new.dotted_text or old.dotted_text
            )
            for new in read.shape.columns
            for old in [earlier.get(new.name, new)]
        )
        return Relation(read.table, Shape(tuple(columns)), read.rows)

    def _marked(self, read: Relation) -> Relation:
        """With `pii` and `hidden`. A source without rows need not have those columns."""
        marks = Marks(self._task.pii, self._task.hidden)
        shape = Shape(marks.apply(read.shape.columns))
        if read.rows:
            marks.check_all_found()
        return Relation(read.table, shape, read.rows)


def _identity(task: Bronze) -> str:
    """Where the rows come from and how they are read. New credentials or sizes make no new source."""
    source = task.source
    place = getattr(source, source.kind)
    parts = [source.kind, place if isinstance(place, str) else place.model_dump(include=_PLACE)]
    parts.append(source.model_dump(include=_READING, exclude_defaults=True))
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]
