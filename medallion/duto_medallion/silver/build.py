"""Building a Silver: the rows that stay, and the rest with their reasons."""

from collections.abc import Sequence

from msgspec.structs import replace
from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Column, Relation, Shape
from duto_medallion.graph.task_graph import TaskGraph
from duto_medallion.model.project import Silver
from duto_medallion.silver import intake
from duto_medallion.silver.columns import assign_types
from duto_medallion.silver.row_validator import PLACE, VERDICT, Reason, RowValidator, named
from duto_medallion.silver.rules import apply_rules
from duto_medallion.silver.stepping import apply_steps, before_typing
from duto_medallion.silver.verdicts import failure, stage_verdicts, tally
from duto_medallion.sql.names import Marks
from duto_medallion.state.context import Context, Refined
from duto_medallion.steps.inputs import task_input
from duto_medallion.warehouses.base import Warehouse


def refine(task: Silver, gate: TaskGraph, context: Context) -> Refined:
    warehouse, marks = context.warehouse, Marks(task.pii, task.hidden)
    with marks.explaining():
        read = _input(task, gate, context, marks)
        sieve = intake.begin(read, task, warehouse.dialect, marks)
        early = before_typing(sieve, task)
        assign_types(sieve, task, warehouse, last=early == len(task.steps))
        apply_steps(sieve, task, early)
        key = list(dict.fromkeys(map(sieve.find, task.key)))
        apply_rules(sieve, task.rules, key)
        if read.rows:
            marks.check_all_found()
    with marks.explaining(), marks.without_values():
        verdicts = stage_verdicts(sieve, key, warehouse)
        reasons = [_discreet(each, sieve) for each in sieve.reasons]
        kept = _kept(sieve, verdicts, key, warehouse)
        rejected = _rejected(read, verdicts, reasons, sieve, str(gate.inputs.get(task.table, "sql")), warehouse)
        if kept.rows + rejected.rows != read.rows:
            raise MedallionError(tr("its input changed while it was read, or has a `_row` twice. Run it again"))
        counts = tally(verdicts, reasons, warehouse) if verdicts.rows else []
    warehouse.discard(verdicts)
    if read.shape.find(PLACE.name):
        warehouse.discard(read)
    return Refined(kept, rejected, failure(counts, read.rows, task.max_rejected))


def _input(task: Silver, gate: TaskGraph, context: Context, marks: Marks) -> Relation:
    if (table := gate.inputs.get(task.table)) and table.layer == "bronze":
        return context.relation(table)
    rows, shape = task_input(task, gate, context, marks)
    with marks.without_values():
        return intake.numbered(rows, shape, context.warehouse)


def _discreet(reason: Reason, sieve: RowValidator) -> Reason:
    if reason.uses & sieve.hidden:
        return reason._replace(
            text=tr("a hidden column: its value is invalid") if reason.fault else tr("filtered: by a step")
        )
    return reason if reason.text == intake.DELETED else reason._replace(text=sieve.marks.scrub(reason.text))


def _kept(sieve: RowValidator, verdicts: Relation, key: Sequence[Column], warehouse: Warehouse) -> Relation:
    query, shape = sieve.result()
    columns = (replace(each, original=None, json_numbers=False, dotted_text=False) for each in shape.columns)
    if verdicts.rows:
        same_row = named(PLACE, "verdicts").eq(named(PLACE, sieve.table.name))
        verdict = exp.select("1").from_(exp.alias_(verdicts.table, "verdicts", table=True)).where(same_row)
        query.where(exp.not_(exp.Exists(this=verdict)), copy=False)
    return warehouse.stage(query, Shape(tuple(columns), tuple(each.name for each in key) or shape.grain))


def _rejected(
    read: Relation,
    verdicts: Relation,
    reasons: Sequence[Reason],
    sieve: RowValidator,
    source: str,
    warehouse: Warehouse,
) -> Relation:
    """`source` stands in for the `_source` of rows that have none."""
    columns = [
        replace(each, pii=each.name in sieve.pii, hidden=each.name in sieve.hidden, repeat=None)
        for each in read.shape.columns
        if each.name not in (PLACE.name, "_reason")
    ]
    texts = [exp.If(this=exp.Literal.number(at), true=exp.Literal.string(each.text)) for at, each in enumerate(reasons)]
    added = {
        Column("_source"): exp.Literal.string(source),
        Column("_row", "integer"): intake.place_in(read, "input"),
        Column("_reason"): exp.Case(this=named(VERDICT), ifs=texts) if texts else exp.null(),
    }
    added = {column: tree for column, tree in added.items() if column.name not in {each.name for each in columns}}
    query = (
        exp.select(*map(named, columns), *(tree.as_(column.name, quoted=True) for column, tree in added.items()))
        .from_(exp.alias_(read.table, "input", table=True))
        .join(
            exp.alias_(verdicts.table, "verdicts", table=True),
            on=intake.place_in(read, "input").eq(named(PLACE, "verdicts")),
        )
        .order_by(intake.place_in(read, "input"))
    )
    return warehouse.stage(query, Shape((*columns, *added)))
