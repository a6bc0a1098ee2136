"""Loading only the rows whose cursor has reached the mark: the greatest cursor of the last whole load."""

from datetime import timedelta
from typing import Any, NamedTuple

from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import STAMPS, Column, Relation, Shape, sanitised
from duto_medallion.model.locales import LocaleName
from duto_medallion.model.project import Bronze
from duto_medallion.sql.casts import cast
from duto_medallion.sql.text import substituted
from duto_medallion.state.context import Context
from duto_medallion.warehouses.base import Change, select_all

_SAMPLE = 1000
_VALUE = "_duto_cursor"


class _Kind(NamedTuple):
    column: Column
    locale: LocaleName | None = None


_NUMBER, _TIME = Column(_VALUE, "decimal", scale=9), Column(_VALUE, "timestamp")
_KINDS = {
    "number": _Kind(_NUMBER),
    "number with a decimal comma": _Kind(_NUMBER, "pt-BR"),
    "date": _Kind(_TIME, "pt-BR"),
    "month-first date": _Kind(_TIME, "en-US"),
    "text": _Kind(Column(_VALUE)),
}
"""Of those that fit equally well, the first is taken."""


class Cursor:
    """Its memory has the cursor's `kind`, and the `mark` as the source wrote it. No message quotes a value."""

    def __init__(self, task: Bronze, context: Context, memory: dict[str, Any]) -> None:
        self._task = task
        self._context = context
        self._warehouse = context.warehouse
        self._kind: str | None = memory.get("kind") if context.backfill != "" else None
        self.mark: str | None = memory.get("mark")
        """Until `select` moves it, the least cursor that this load wants."""
        if (start := context.backfill) is not None:
            self.mark = None if not start else self._earlier(start) if self._kind else start

    @property
    def memory(self) -> dict[str, Any]:
        return {"kind": self._kind, "mark": self.mark}

    def select(
        self, read: Relation, present: list[str], sources: set[str], old: Relation | None, *, whole: bool
    ) -> Change:
        """The rows to add, of those read from `sources`. Unless that was the `whole` source, the mark stays."""
        if not read.rows:
            return Change(read, exp.true() if old else None)
        name = self._column(read.shape, present)
        self._kind = self._kind or self._guess(read, name)
        valued = self._valued(read, name)
        value = self._ordered(_column(_VALUE))
        wanted = self._warehouse.stage(_rows(valued, read.shape).where(self._reached(value)), read.shape)
        keep: exp.Expr = exp.true()
        if self._context.backfill is not None:
            keep = exp.or_(self._before(valued, name), _column("_source").isin(*sorted(sources)).not_())
        if wanted.rows and (old or len(sources) > 1):
            wanted = self._unseen(wanted, name, old, keep)
        if whole:
            self._advance(valued, name)
        for staged in (read, valued):
            self._warehouse.discard(staged)
        return Change(wanted, keep if old else None)

    def _column(self, shape: Shape, present: list[str]) -> str:
        given = self._task.cursor or ""
        names = [each.name for each in shape.columns if each.original == given] or [sanitised(given)]
        if names[0] not in present:
            raise MedallionError(tr("the source has no column with the name in `cursor`. Correct it"))
        return names[0]

    def _guess(self, read: Relation, name: str) -> str:
        text = _column(name)
        sample = exp.select(text).from_(read.table.copy()).where(text.neq("")).order_by(_column("_row")).limit(_SAMPLE)
        counts = [exp.Count(this=self._value(text, kind)) for kind in _KINDS]
        *typed, filled = self._warehouse.fetch(exp.select(*counts).from_(sample.subquery("sampled"))).rows[0]
        if not filled:
            raise MedallionError(tr("the cursor is empty in every row. Name a column that rises, like an id or a time"))
        if 2 * max(typed) >= filled:
            return list(_KINDS)[typed.index(max(typed))]
        self._warn(
            tr("the cursor is neither a number nor a date, so it is compared as text, in which A10 is before A9")
        )
        return "text"

    def _valued(self, read: Relation, name: str) -> Relation:
        """With each cursor parsed once."""
        if self.mark is not None:
            self._require(self.mark)
        query = _rows(read, read.shape).select(self._value(_column(name)).as_(_VALUE, quoted=True))
        valued = self._warehouse.stage(query, Shape((*read.shape.columns, _KINDS[self._kind or ""].column)))
        if unread := self._warehouse.count(valued.table, _column(_VALUE).is_(exp.null())):
            self._warn(
                tr(
                    "in {unread:,} rows the cursor is empty or is no {kind}. They are loaded unless the table "
                    "has them already",
                    unread=unread,
                    kind=self._kind,
                )
            )
        return valued

    def _reached(self, value: exp.Expr) -> exp.Expr:
        """Also true of a row without a cursor."""
        if self.mark is None:
            return exp.true()
        return exp.func("coalesce", value >= self._value(exp.Literal.string(self.mark)), exp.true())

    def _unseen(self, wanted: Relation, name: str, old: Relation | None, keep: exp.Expr) -> Relation:
        """Without the rows that an earlier file, or what stays of the table, has too.

        Equal rows are counted: if the table has a row twice and a file has it three times, one is new.
        """
        names = wanted.shape.names
        content = names[: -len(STAMPS)]
        loads = _rows(wanted, wanted.shape)
        candidates: exp.Query = loads
        if old is not None and old.shape.find(name):
            # The table counts as one file, with no name. Its `_row` is lower, so its rows come first.
            has = set(old.shape.names) - {"_source"}
            held = ((_column(each) if each in has else exp.convert("")).as_(each, quoted=True) for each in names)
            reached = self._reached(self._ordered(self._value(_column(name))))
            candidates = exp.select(*held).from_(old.table.copy()).where(reached, keep).union(loads, distinct=False)
        in_file = _numbered(candidates, names, [*content, "_source"], "_duto_nth")
        across = _numbered(in_file, names, [*content, "_duto_nth"], "_duto_copy")
        fresh = exp.select(*map(_column, names)).from_(across.subquery("numbered"))
        fresh = fresh.where(_column("_duto_copy").eq(1), _column("_source").neq("")).order_by(_column("_row"))
        unseen = self._warehouse.stage(fresh, wanted.shape)
        self._warehouse.discard(wanted)
        return unseen

    def _before(self, valued: Relation, name: str) -> exp.Expr:
        """The rows that a backfill leaves: those before its start, or before all that the source still has."""
        value = self._ordered(self._value(_column(name)))
        starts = [start for start in (self.mark, self._extreme(valued, name, greatest=False)) if start is not None]
        earlier = [value.copy() < self._value(exp.Literal.string(start)) for start in starts]
        return exp.func("coalesce", exp.or_(*earlier), exp.false()) if earlier else value.is_(exp.null()).not_()

    def _advance(self, valued: Relation, name: str) -> None:
        self.mark = self._extreme(valued, name, greatest=True) or self.mark
        if _KINDS[self._kind or ""].column is _TIME:
            tomorrow = exp.cast(
                exp.Literal.string(f"{self._context.started + timedelta(1):%Y-%m-%d %H:%M}"), "timestamp"
            )
            if self._warehouse.count(valued.table, _column(_VALUE) > tomorrow):
                self._warn(
                    tr("a cursor lies in the future, and no earlier row will be loaded. Correct it, and backfill")
                )

    def _extreme(self, valued: Relation, name: str, *, greatest: bool) -> str | None:
        """The greatest is never below the mark."""
        value = self._ordered(_column(_VALUE))
        query = exp.select(_column(name)).from_(valued.table.copy()).where(value.is_(exp.null()).not_())
        if greatest:
            query = query.where(self._reached(value))
        rows = self._warehouse.fetch(query.order_by(exp.Ordered(this=value.copy(), desc=greatest)).limit(1)).rows
        return rows[0][0] if rows else None

    def _earlier(self, start: str) -> str | None:
        """A backfill that began after the mark would pass over the rows between them."""
        self._require(start)
        if self.mark is None:
            return None
        first, second = (self._ordered(self._value(exp.Literal.string(each))) for each in (start, self.mark))
        return start if self._warehouse.value(exp.select(first < second)) else self.mark

    def _require(self, start: str) -> None:
        if self._warehouse.value(exp.select(self._value(exp.Literal.string(start)))) is None:
            raise MedallionError(tr("the backfill's start must be a {kind}, as the cursor is", kind=self._kind))

    def _value(self, text: exp.Expr, kind: str | None = None) -> exp.Expr:
        column, locale = _KINDS[kind or self._kind or ""]
        if column is _TIME:  # Times within one microsecond tie, which loses nothing.
            text = substituted(text, "([.][0-9]{6})[0-9]+", r"\1", self._warehouse.dialect)
        return exp.paren(cast(text, column, self._warehouse.dialect, locale))

    def _ordered(self, value: exp.Expr) -> exp.Expr:
        """By code point, whatever the database's collation."""
        if self._kind == "text" and self._warehouse.dialect == "postgres":
            return exp.paren(exp.Collate(this=value, expression=exp.to_identifier("C", quoted=True)))
        return value

    def _warn(self, warning: str) -> None:
        self._context.warn(f"{self._task.table}: {warning}")


def _column(name: str) -> exp.Column:
    return exp.column(name, quoted=True)


def _rows(relation: Relation, shape: Shape) -> exp.Select:
    return select_all(relation.table, shape.names)


def _numbered(query: exp.Query, names: list[str], by: list[str], alias: str) -> exp.Select:
    order = exp.Order(expressions=[exp.Ordered(this=_column("_row"))])
    number = exp.Window(this=exp.RowNumber(), partition_by=list(map(_column, by)), order=order)
    return exp.select(*map(_column, names), number.as_(alias, quoted=True)).from_(query.subquery(f"before{alias}"))
