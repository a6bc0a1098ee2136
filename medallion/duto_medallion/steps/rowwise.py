"""Compiles the steps that read one row at a time. A Silver may use them too."""

from decimal import Decimal

from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Column
from duto_medallion.model.steps import Computed, Conditional, Dates, Replace, Scalar, Split, Step, Text
from duto_medallion.sql.conversions import format_date, parse_text
from duto_medallion.sql.dialects import Dialect
from duto_medallion.sql.expressions import Compiler
from duto_medallion.sql.functions import call
from duto_medallion.sql.names import check_distinct, valid_column_name
from duto_medallion.sql.operators import boolean, choose, compare
from duto_medallion.sql.values import TIMES, Value, expect, literal
from duto_medallion.steps.query_builder import QueryBuilder


def apply_row_step(builder: QueryBuilder, step: Step, *, windows: bool = False) -> None:
    """Applies a step, and refuses one that reads other rows. `windows` allows window functions in a `derive`."""
    if step.filter:
        builder.add_step(
            builder.select().where(boolean(builder.compiler().compile(step.filter)).tree),
            builder.columns,
            builder.grain,
        )
    elif step.derive:
        for name, formula in step.derive.items():
            builder.assign({valid_column_name(name): builder.compiler(windows=windows).compile(formula)})
    elif step.select or step.drop or step.rename:
        kept = _kept_columns(builder, step)
        check_distinct(name for name, _ in kept)
        builder.project(dict(kept))
    else:
        builder.assign(_assigned_values(builder, step))


def _kept_columns(builder: QueryBuilder, step: Step) -> list[tuple[str, Column]]:
    if step.select:
        return [(each.name, each) for each in map(builder.find, step.select)]
    dropped = {builder.find(name).name for name in step.drop or ()}
    names = {builder.find(old).name: valid_column_name(new) for old, new in (step.rename or {}).items()}
    if len(dropped) == len(builder.visible):
        raise MedallionError(tr("no column would be left"))
    return [(names.get(each.name, each.name), each) for each in builder.visible if each.name not in dropped]


def _assigned_values(builder: QueryBuilder, step: Step) -> dict[str, Value]:
    if step.text:
        return {
            _target_name(step.text, each): _text(step.text, each, builder.dialect)
            for each in map(builder.find, step.text.column)
        }
    if step.replace:
        column = builder.find(step.replace.column)
        return {_target_name(step.replace, column): _replace(step.replace, column, builder.dialect)}
    if step.dates:
        column = builder.find(step.dates.column)
        return {_target_name(step.dates, column): _dates(step.dates, column, builder.dialect)}
    if step.split:
        return _split(step.split, builder.find(step.split.column), builder.dialect)
    if step.conditional:
        return {valid_column_name(step.conditional.into): _conditional(step.conditional, builder.compiler())}
    raise MedallionError(tr("it reads other rows, and a Silver works row by row. Move it to a Gold task"))


def _target_name(step: Text | Replace | Dates, column: Column) -> str:
    return valid_column_name(step.into) if step.into else column.name


def _text(step: Text, column: Column, dialect: Dialect) -> Value:
    value = Value.of(column)
    for operation in step.apply:
        value = call(operation, [value], dialect)
    return value


def _replace(step: Replace, column: Column, dialect: Dialect) -> Value:
    value = Value.of(column)
    if step.match == "part":
        if "" in step.values or len(step.values) > 50:
            raise MedallionError(tr("with `match: part`, give up to 50 values, and no empty one"))
        for old, new in step.values.items():
            value = call("replace", [value, literal(old), _as_text_literal(new if new is not None else "")], dialect)
        return value
    to_literal = _as_text_literal if column.type == "text" else literal
    cases = [(compare(exp.EQ, value, literal(old), dialect), to_literal(new)) for old, new in step.values.items()]
    return choose(cases, value)


def _as_text_literal(value: Scalar) -> Value:
    if isinstance(value, float):
        return literal(f"{Decimal(str(value)):f}")
    if isinstance(value, bool):
        return literal(str(value).lower())
    return literal(None if value is None else str(value))


def _dates(step: Dates, column: Column, dialect: Dialect) -> Value:
    value = Value.of(column)
    if column.type == "text":
        needs_time = step.extract == "hour" or any(field in (step.format or "") for field in ("%H", "%M", "%S", "HH"))
        value = parse_text(value, Column("", "timestamp" if needs_time else "date"), dialect, step.locale, step.parse)
    value = expect(value, TIMES, tr("this step"))
    if step.truncate:
        value = call("date", [call("date_trunc", [literal(step.truncate), value], dialect)], dialect)
    if step.extract:
        return call("isodow" if step.extract == "weekday" else step.extract, [value], dialect)
    return format_date(value, step.format, dialect) if step.format else value


def _split(step: Split, column: Column, dialect: Dialect) -> dict[str, Value]:
    check_distinct(names := [valid_column_name(each) for each in step.into])
    text = expect(Value.of(column), ["text"], tr("this step"))
    separator, parts = literal(step.separator), {}
    for number, name in enumerate(names, 1):
        part = call("trim", [call("split_part", [text, separator, literal(number)], dialect)], dialect)
        parts[name] = call("nullif", [part, literal("")], dialect)
    return parts


def _conditional(step: Conditional, compiler: Compiler) -> Value:
    def result(outcome: Scalar | Computed) -> Value:
        return compiler.compile(outcome.expression) if isinstance(outcome, Computed) else literal(outcome)

    return choose([(compiler.compile(case.when), result(case.then)) for case in step.cases], result(step.otherwise))
