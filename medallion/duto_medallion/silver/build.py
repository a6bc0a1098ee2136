"""Builds a Silver: the rows that are kept, and the rejected rows with their reasons."""

from collections.abc import Sequence

from msgspec.structs import replace
from sqlglot import exp

from duto_i18n import plain, tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Column, Relation, Shape
from duto_medallion.graph.task_graph import TaskGraph
from duto_medallion.model.project import Silver
from duto_medallion.silver import inputs
from duto_medallion.silver.columns import assign_types
from duto_medallion.silver.rejections import count_reasons, failure_reason, stage_rejections
from duto_medallion.silver.row_validator import REASON_INDEX, ROW_ID, Reason, RowValidator, column_ref
from duto_medallion.silver.rules import apply_rules
from duto_medallion.silver.steps import apply_leading_text_steps, apply_steps
from duto_medallion.sql.marks import TaskMarks
from duto_medallion.state.context import Context, StagedSilver
from duto_medallion.steps.inputs import compile_input
from duto_medallion.warehouses.base import Warehouse


def build_silver(task: Silver, graph: TaskGraph, context: Context) -> StagedSilver:
    """Stages a Silver's kept and rejected rows, without committing them."""
    warehouse, marks = context.warehouse, TaskMarks(task.pii, task.hidden)
    with marks.error_context():
        read = _read_input(task, graph, context, marks)
        validator = inputs.new_validator(read, task, warehouse.dialect, marks)
        leading_steps = apply_leading_text_steps(validator, task)
        assign_types(validator, task, warehouse, last=leading_steps == len(task.steps))
        apply_steps(validator, task, leading_steps)
        key = list(dict.fromkeys(map(validator.find, task.key)))
        apply_rules(validator, task.rules, key)
        if read.rows:
            marks.check_all_found()
    with marks.error_context(), marks.masking_error_values():
        rejections = stage_rejections(validator, key, warehouse)
        reasons = [_without_hidden_names(each, validator) for each in validator.reasons]
        kept = _stage_kept(validator, rejections, key, warehouse)
        rejected = _stage_rejected(
            read, rejections, reasons, validator, str(graph.inputs.get(task.table, "sql")), warehouse
        )
        # Every row must be either kept or rejected, or rows were lost or doubled.
        if kept.rows + rejected.rows != read.rows:
            raise MedallionError(tr("its input changed while it was read, or has a `_row` twice. Run it again"))
        counts = count_reasons(rejections, reasons, warehouse) if rejections.rows else []
    warehouse.discard(rejections)
    input_was_staged = read.shape.find(ROW_ID.name) is not None
    if input_was_staged:
        warehouse.discard(read)
    return StagedSilver(kept, rejected, failure_reason(counts, read.rows, task.max_rejected))


def _read_input(task: Silver, graph: TaskGraph, context: Context, marks: TaskMarks) -> Relation:
    if (table := graph.inputs.get(task.table)) and table.layer == "bronze":
        return context.relation(table)
    rows, shape = compile_input(task, graph, context, marks)
    with marks.masking_error_values():
        return inputs.stage_with_row_ids(rows, shape, context.warehouse)


def _without_hidden_names(reason: Reason, validator: RowValidator) -> Reason:
    """Rewrites a reason so that it does not name a hidden column."""
    if reason.uses & validator.hidden:
        text = tr("a hidden column: its value is invalid") if reason.is_fault else tr("filtered: by a step")
        return reason._replace(text=text)
    return (
        reason
        if reason.text == inputs.DELETED_REASON
        else reason._replace(text=validator.marks.mask_hidden_names(reason.text))
    )


def _stage_kept(validator: RowValidator, rejections: Relation, key: Sequence[Column], warehouse: Warehouse) -> Relation:
    query, shape = validator.result()
    columns = (replace(each, original=None, json_numbers=False, dotted_text=False) for each in shape.columns)
    if rejections.rows:
        same_row = column_ref(ROW_ID, "verdicts").eq(column_ref(ROW_ID, validator.table.name))
        rejection = exp.select("1").from_(exp.alias_(rejections.table, "verdicts", table=True)).where(same_row)
        query.where(exp.not_(exp.Exists(this=rejection)), copy=False)
    return warehouse.stage(query, Shape(tuple(columns), tuple(each.name for each in key) or shape.grain))


def _stage_rejected(
    read: Relation,
    rejections: Relation,
    reasons: Sequence[Reason],
    validator: RowValidator,
    source: str,
    warehouse: Warehouse,
) -> Relation:
    """Stages the rejected rows as they were read. `source` is the `_source` of rows that have none."""
    columns = [
        replace(each, pii=each.name in validator.pii, hidden=each.name in validator.hidden, repeat=None)
        for each in read.shape.columns
        if each.name not in (ROW_ID.name, "_reason")
    ]
    texts = [
        exp.If(this=exp.Literal.number(index), true=exp.Literal.string(plain(reason.text)))
        for index, reason in enumerate(reasons)
    ]
    added = {
        Column("_source"): exp.Literal.string(source),
        Column("_row", "integer"): inputs.row_id_of(read, "input"),
        Column("_reason"): exp.Case(this=column_ref(REASON_INDEX), ifs=texts) if texts else exp.null(),
    }
    added = {column: tree for column, tree in added.items() if column.name not in {each.name for each in columns}}
    query = (
        exp.select(*map(column_ref, columns), *(tree.as_(column.name, quoted=True) for column, tree in added.items()))
        .from_(exp.alias_(read.table, "input", table=True))
        .join(
            exp.alias_(rejections.table, "verdicts", table=True),
            on=inputs.row_id_of(read, "input").eq(column_ref(ROW_ID, "verdicts")),
        )
        .order_by(inputs.row_id_of(read, "input"))
    )
    return warehouse.stage(query, Shape((*columns, *added)))
