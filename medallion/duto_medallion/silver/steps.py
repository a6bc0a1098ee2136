"""Applies a Silver's `steps`: the leading text steps before typing, and the rest after it."""

from dataclasses import replace

from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.tables import Column
from duto_medallion.model.project import Silver
from duto_medallion.model.steps import Dates, Step
from duto_medallion.silver.row_validator import RowValidator, column_ref
from duto_medallion.silver.rules import with_formula
from duto_medallion.sql.conversions import parse_text
from duto_medallion.sql.names import match_column
from duto_medallion.sql.operators import boolean
from duto_medallion.sql.text import call, cleaned
from duto_medallion.sql.values import Value
from duto_medallion.steps.rowwise import apply_row_step


def apply_leading_text_steps(validator: RowValidator, task: Silver) -> int:
    """Applies the leading steps that turn the input's text into text, and returns how many there are."""
    for number, step in enumerate(task.steps, 1):
        columns = [match_column(name, validator.visible) for name in _text_columns_read(step)]
        if not columns or not all(each and each.type == "text" for each in columns):
            return number - 1
        values = {each.name: Value.of(each) for each in columns if each}
        validator.assign(
            {name: replace(each, tree=cleaned(each.tree, validator.dialect)) for name, each in values.items()}
        )
        with validator.marks.error_context(tr("step {number} ({kind})", number=number, kind=step.kind)):
            apply_row_step(validator, step)
    return len(task.steps)


def apply_steps(validator: RowValidator, task: Silver, done: int) -> None:
    for number, step in enumerate(task.steps[done:], done + 1):
        with validator.marks.error_context(tr("step {number} ({kind})", number=number, kind=step.kind)):
            if step.filter:
                _filter(validator, step.filter, number)
            elif step.dates:
                dates = step.dates.model_copy(update={"locale": step.dates.locale or task.locale})
                _reject_unreadable(validator, dates, number)
                apply_row_step(validator, step.model_copy(update={"dates": dates}))
            else:
                apply_row_step(validator, step)


def _text_columns_read(step: Step) -> list[str]:
    single = step.replace or step.split
    if single:
        return [single.column]
    return step.text.column if step.text else []


def _filter(validator: RowValidator, formula: str, number: int) -> None:
    condition = boolean(validator.compiler().compile(formula))
    reason = with_formula(tr("filtered: by step {number}", number=number), formula, condition)
    reason_index = validator.reason(reason, condition.uses, is_fault=False)
    validator.reject([(exp.not_(call("COALESCE", condition.tree, exp.false())), reason_index)])


def _reject_unreadable(validator: RowValidator, step: Dates, number: int) -> None:
    """Rejects text that a `dates` step cannot read. The step itself would silently make it null."""
    if (column := validator.find(step.column)).type == "text":
        day = parse_text(Value.of(column), Column("", "date"), validator.dialect, step.locale, step.parse)
        unreadable = day.tree.is_(exp.null()).and_(exp.not_(column_ref(column).is_(exp.null())))
        text = tr(
            "{column}: not a date that step {number} can read. Correct it, or set `locale`",
            column=column.name,
            number=number,
        )
        validator.reject([(unreadable, validator.reason(text, [column.name]))])
