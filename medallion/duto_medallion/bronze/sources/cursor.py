"""Loads only the rows whose cursor has reached the watermark: the greatest cursor of the last complete load."""

from datetime import timedelta
from typing import Any, NamedTuple

from sqlglot import exp

from duto_i18n import join, tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import INGEST_COLUMNS, Column, Relation, Shape, sanitised
from duto_medallion.model.project import Bronze
from duto_medallion.sql.casts import cast
from duto_medallion.sql.text import regex_replace
from duto_medallion.state.context import Context
from duto_medallion.warehouses.base import Change, select_all
from duto_nodes.formats.locales import LocaleName

_SAMPLE_ROWS = 1000
_VALUE = "_duto_cursor"


class _Kind(NamedTuple):
    """Says how a cursor's text is parsed for comparison."""

    label: str
    """The kind's name in a message."""
    column: Column
    locale: LocaleName | None = None


_NUMBER, _TIME = Column(_VALUE, "decimal", scale=9), Column(_VALUE, "timestamp")
_KINDS = {
    "number": _Kind(tr("number"), _NUMBER),
    "number with a decimal comma": _Kind(tr("number with a decimal comma"), _NUMBER, "pt-BR"),  # verbatim
    "date": _Kind(tr("date"), _TIME, "pt-BR"),
    "month-first date": _Kind(tr("month-first date"), _TIME, "en-US"),
    "text": _Kind(tr("text"), Column(_VALUE)),
}
"""The kinds of cursor, by the name that a checkpoint stores. Of those that fit equally well, the first is taken."""


class Cursor:
    """Selects the new rows of one load. No message quotes a cursor's value.

    Its checkpoint has the cursor's `kind`, and the watermark (stored as "mark") as the source wrote it.
    """

    def __init__(self, task: Bronze, context: Context, checkpoint: dict[str, Any]) -> None:
        self._task = task
        self._context = context
        self._warehouse = context.warehouse
        self._kind: str | None = checkpoint.get("kind") if context.backfill != "" else None
        self.watermark: str | None = checkpoint.get("mark")
        """The lowest cursor that this load wants, until `select` advances it."""
        if context.backfill == "":
            self.watermark = None
        elif context.backfill is not None:
            self.watermark = self._backfill_start(context.backfill) if self._kind else context.backfill

    @property
    def checkpoint(self) -> dict[str, Any]:
        return {"kind": self._kind, "mark": self.watermark}

    def select(
        self, read: Relation, present: list[str], sources: set[str], old: Relation | None, *, is_complete: bool
    ) -> Change:
        """Returns the rows to add and the old rows to keep. The watermark advances only after a complete load."""
        if not read.rows:
            return Change(read, exp.true() if old else None)
        name = self._cursor_column(read.shape, present)
        self._kind = self._kind or self._infer_kind(read, name)
        with_cursor = self._stage_with_cursor(read, name)
        # Rows that equal the watermark are wanted too, since some of them may be new. Duplicates are removed below.
        value = self._sortable(_column(_VALUE))
        wanted = self._warehouse.stage(_rows(with_cursor, read.shape).where(self._reaches_watermark(value)), read.shape)
        keep: exp.Expr = exp.true()
        if self._context.backfill is not None:
            # A backfill replaces only rows that it has read again: from its start on, and from the same files.
            from_other_file = _column("_source").isin(*sorted(sources)).not_()
            keep = exp.or_(self._before_backfill(with_cursor, name), from_other_file)
        may_overlap = old is not None or len(sources) > 1
        if wanted.rows and may_overlap:
            wanted = self._without_duplicates(wanted, name, old, keep)
        # After a capped load, the rows that were not read may have lower cursors than those that were.
        if is_complete:
            self._advance_watermark(with_cursor, name)
        for staged in (read, with_cursor):
            self._warehouse.discard(staged)
        return Change(wanted, keep if old else None)

    def _cursor_column(self, shape: Shape, present: list[str]) -> str:
        configured = self._task.cursor or ""
        names = [each.name for each in shape.columns if each.original == configured] or [sanitised(configured)]
        if names[0] not in present:
            raise MedallionError(tr("the source has no column with the name in `cursor`. Correct it"))
        return names[0]

    def _infer_kind(self, read: Relation, name: str) -> str:
        """Infers the cursor's kind from the first rows. It is a number or a date if at least half of them are."""
        text = _column(name)
        sample = (
            exp.select(text).from_(read.table.copy()).where(text.neq("")).order_by(_column("_row")).limit(_SAMPLE_ROWS)
        )
        counts = [exp.Count(this=self._parse(text, kind)) for kind in _KINDS]
        *valid_counts, non_empty = self._warehouse.fetch(exp.select(*counts).from_(sample.subquery("sampled"))).rows[0]
        if not non_empty:
            raise MedallionError(tr("the cursor is empty in every row. Name a column that rises, like an id or a time"))
        if 2 * max(valid_counts) >= non_empty:
            return list(_KINDS)[valid_counts.index(max(valid_counts))]
        self._warn(
            tr("the cursor is neither a number nor a date, so it is compared as text, in which A10 is before A9")
        )
        return "text"

    def _stage_with_cursor(self, read: Relation, name: str) -> Relation:
        """Stages the rows with their cursor parsed into an extra column, so that it is parsed only once."""
        if self.watermark is not None:
            self._check_start(self.watermark)
        query = _rows(read, read.shape).select(self._parse(_column(name)).as_(_VALUE, quoted=True))
        with_cursor = self._warehouse.stage(query, Shape((*read.shape.columns, _KINDS[self._kind or ""].column)))
        if unreadable := self._warehouse.count(with_cursor.table, _column(_VALUE).is_(exp.null())):
            self._warn(
                tr(
                    "in {count:,} rows the cursor is empty or is no {kind}. They are loaded unless the table has them "
                    "already",
                    count=unreadable,
                    kind=_KINDS[self._kind or ""].label,
                )
            )
        return with_cursor

    def _reaches_watermark(self, value: exp.Expr) -> exp.Expr:
        """Tests for a cursor at or after the watermark. A row without a cursor passes, so that it is not lost."""
        if self.watermark is None:
            return exp.true()
        return exp.func("coalesce", value >= self._parse(exp.Literal.string(self.watermark)), exp.true())

    def _without_duplicates(self, wanted: Relation, name: str, old: Relation | None, keep: exp.Expr) -> Relation:
        """Removes the rows that are also in an earlier file, or among the table's kept rows.

        Equal rows are counted: if the table has a row twice and a file has it three times, one is new.
        """
        names = wanted.shape.names
        content = names[: -len(INGEST_COLUMNS)]
        loads = _rows(wanted, wanted.shape)
        candidates: exp.Query = loads
        if old is not None and old.shape.find(name):
            # The table counts as one file, with no name. Its `_row` is lower, so its rows come first.
            old_names = set(old.shape.names) - {"_source"}
            old_columns = (
                (_column(each) if each in old_names else exp.convert("")).as_(each, quoted=True) for each in names
            )
            reached = self._reaches_watermark(self._sortable(self._parse(_column(name))))
            candidates = (
                exp.select(*old_columns).from_(old.table.copy()).where(reached, keep).union(loads, distinct=False)
            )
        # Equal rows are numbered within each file. The nth of them is new only in the first file that has an nth.
        in_file = _with_row_number(candidates, names, [*content, "_source"], "_duto_nth")
        across = _with_row_number(in_file, names, [*content, "_duto_nth"], "_duto_copy")
        new_rows = exp.select(*map(_column, names)).from_(across.subquery("numbered"))
        new_rows = new_rows.where(_column("_duto_copy").eq(1), _column("_source").neq("")).order_by(_column("_row"))
        unseen = self._warehouse.stage(new_rows, wanted.shape)
        self._warehouse.discard(wanted)
        return unseen

    def _before_backfill(self, with_cursor: Relation, name: str) -> exp.Expr:
        """Selects the rows that a backfill keeps: those before its start, or before all that the source still has."""
        value = self._sortable(self._parse(_column(name)))
        starts = [
            start
            for start in (self.watermark, self._min_or_max_cursor(with_cursor, name, greatest=False))
            if start is not None
        ]
        earlier = [value.copy() < self._parse(exp.Literal.string(start)) for start in starts]
        return exp.func("coalesce", exp.or_(*earlier), exp.false()) if earlier else value.is_(exp.null()).not_()

    def _advance_watermark(self, with_cursor: Relation, name: str) -> None:
        self.watermark = self._min_or_max_cursor(with_cursor, name, greatest=True) or self.watermark
        if _KINDS[self._kind or ""].column is _TIME:
            tomorrow = exp.cast(
                exp.Literal.string(f"{self._context.started + timedelta(1):%Y-%m-%d %H:%M}"), "timestamp"
            )
            if self._warehouse.count(with_cursor.table, _column(_VALUE) > tomorrow):
                self._warn(
                    tr("a cursor lies in the future, and no earlier row will be loaded. Correct it, and backfill")
                )

    def _min_or_max_cursor(self, with_cursor: Relation, name: str, *, greatest: bool) -> str | None:
        """Returns the least or the greatest cursor, as the source wrote it.

        The greatest is never below the watermark.
        """
        value = self._sortable(_column(_VALUE))
        query = exp.select(_column(name)).from_(with_cursor.table.copy()).where(value.is_(exp.null()).not_())
        if greatest:
            query = query.where(self._reaches_watermark(value))
        rows = self._warehouse.fetch(query.order_by(exp.Ordered(this=value.copy(), desc=greatest)).limit(1)).rows
        return rows[0][0] if rows else None

    def _backfill_start(self, start: str) -> str | None:
        """Returns the earlier of `start` and the watermark, since a later start would skip the rows between them."""
        self._check_start(start)
        if self.watermark is None:
            return None
        first, second = (self._sortable(self._parse(exp.Literal.string(each))) for each in (start, self.watermark))
        return start if self._warehouse.value(exp.select(first < second)) else self.watermark

    def _check_start(self, start: str) -> None:
        if self._warehouse.value(exp.select(self._parse(exp.Literal.string(start)))) is None:
            raise MedallionError(
                tr("the backfill's start must be a {kind}, as the cursor is", kind=_KINDS[self._kind or ""].label)
            )

    def _parse(self, text: exp.Expr, kind: str | None = None) -> exp.Expr:
        _, column, locale = _KINDS[kind or self._kind or ""]
        if column is _TIME:  # Times within one microsecond tie, which loses nothing.
            text = regex_replace(text, "([.][0-9]{6})[0-9]+", r"\1", self._warehouse.dialect)
        return exp.paren(cast(text, column, self._warehouse.dialect, locale))

    def _sortable(self, value: exp.Expr) -> exp.Expr:
        """Makes a text cursor compare by code point, whatever the database's collation."""
        if self._kind == "text" and self._warehouse.dialect == "postgres":
            return exp.paren(exp.Collate(this=value, expression=exp.to_identifier("C", quoted=True)))
        return value

    def _warn(self, warning: str) -> None:
        self._context.warn(join(": ", [self._task.table, warning]))


def _column(name: str) -> exp.Column:
    return exp.column(name, quoted=True)


def _rows(relation: Relation, shape: Shape) -> exp.Select:
    return select_all(relation.table, shape.names)


def _with_row_number(query: exp.Query, names: list[str], by: list[str], alias: str) -> exp.Select:
    order = exp.Order(expressions=[exp.Ordered(this=_column("_row"))])
    number = exp.Window(this=exp.RowNumber(), partition_by=list(map(_column, by)), order=order)
    return exp.select(*map(_column, names), number.as_(alias, quoted=True)).from_(query.subquery(f"before{alias}"))
