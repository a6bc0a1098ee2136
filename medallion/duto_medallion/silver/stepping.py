"""A Silver's `steps`, around its typing."""

from dataclasses import replace

from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.tables import Column
from duto_medallion.model.project import Silver
from duto_medallion.model.steps import Dates, Step
from duto_medallion.silver.row_validator import RowValidator, named
from duto_medallion.silver.rules import quoted
from duto_medallion.sql.conversions import read
from duto_medallion.sql.names import matching
from duto_medallion.sql.operators import boolean
from duto_medallion.sql.text import call, cleaned
from duto_medallion.sql.values import Value
from duto_medallion.steps.rowwise import advance


def before_typing(sieve: RowValidator, task: Silver) -> int:
    """Applies the leading steps that make text of the input's text, and says how many they are."""
    for number, step in enumerate(task.steps, 1):
        columns = [matching(name, sieve.visible) for name in _text_read(step)]
        if not columns or not all(each and each.type == "text" for each in columns):
            return number - 1
        values = {each.name: Value.of(each) for each in columns if each}
        sieve.assign({name: replace(each, tree=cleaned(each.tree, sieve.dialect)) for name, each in values.items()})
        with sieve.marks.explaining(tr("step {number} ({kind})", number=number, kind=step.kind)):
            advance(sieve, step)
    return len(task.steps)


def apply_steps(sieve: RowValidator, task: Silver, done: int) -> None:
    for number, step in enumerate(task.steps[done:], done + 1):
        with sieve.marks.explaining(tr("step {number} ({kind})", number=number, kind=step.kind)):
            if step.filter:
                _filter(sieve, step.filter, number)
            elif step.dates:
                dates = step.dates.model_copy(update={"locale": step.dates.locale or task.locale})
                _reject_unreadable(sieve, dates, number)
                advance(sieve, step.model_copy(update={"dates": dates}))
            else:
                advance(sieve, step)


def _text_read(step: Step) -> list[str]:
    single = step.replace or step.split
    return [single.column] if single else step.text.column if step.text else []


def _filter(sieve: RowValidator, formula: str, number: int) -> None:
    stays = boolean(sieve.compiler().compile(formula))
    verdict = sieve.reason(f"filtered: by step {number}{quoted(formula, stays)}", stays.uses, fault=False)
    sieve.reject([(exp.not_(call("COALESCE", stays.tree, exp.false())), verdict)])


def _reject_unreadable(sieve: RowValidator, step: Dates, number: int) -> None:
    """The step itself would make a null of it."""
    if (column := sieve.find(step.column)).type == "text":
        day = read(Value.of(column), Column("", "date"), sieve.dialect, step.locale, step.parse)
        unreadable = day.tree.is_(exp.null()).and_(exp.not_(named(column).is_(exp.null())))
        text = tr(
            "{column}: not a date that step {number} can read. Correct it, or set `locale`",
            column=column.name,
            number=number,
        )
        sieve.reject([(unreadable, sieve.reason(text, [column.name]))])
