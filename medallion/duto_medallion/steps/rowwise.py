"""The steps that need one row at a time. A Silver may use them too."""

from decimal import Decimal

from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Column
from duto_medallion.model.steps import Computed, Conditional, Dates, Replace, Scalar, Split, Step, Text
from duto_medallion.sql.conversions import formatted, read
from duto_medallion.sql.dialects import Dialect
from duto_medallion.sql.expressions import Compiler
from duto_medallion.sql.functions import call
from duto_medallion.sql.names import check_distinct, new_name
from duto_medallion.sql.operators import boolean, choose, compare
from duto_medallion.sql.values import TIMES, Value, expect, literal
from duto_medallion.steps.flow import Flow


def advance(flow: Flow, step: Step, *, windows: bool = False) -> None:
    """Refuses a step that reads other rows. `windows` lets a `derive` do so."""
    if step.filter:
        flow.advance(flow.select().where(boolean(flow.compiler().compile(step.filter)).tree), flow.columns, flow.grain)
    elif step.derive:
        for name, formula in step.derive.items():
            flow.assign({new_name(name): flow.compiler(windows=windows).compile(formula)})
    elif step.select or step.drop or step.rename:
        kept = _kept(flow, step)
        check_distinct(name for name, _ in kept)
        flow.project(dict(kept))
    else:
        flow.assign(_assigned(flow, step))


def _kept(flow: Flow, step: Step) -> list[tuple[str, Column]]:
    if step.select:
        return [(each.name, each) for each in map(flow.find, step.select)]
    dropped = {flow.find(name).name for name in step.drop or ()}
    names = {flow.find(old).name: new_name(new) for old, new in (step.rename or {}).items()}
    if len(dropped) == len(flow.visible):
        raise MedallionError(tr("no column would be left"))
    return [(names.get(each.name, each.name), each) for each in flow.visible if each.name not in dropped]


def _assigned(flow: Flow, step: Step) -> dict[str, Value]:
    if step.text:
        return {
            _target(step.text, each): _text(step.text, each, flow.dialect) for each in map(flow.find, step.text.column)
        }
    if step.replace:
        return {
            _target(step.replace, column := flow.find(step.replace.column)): _replace(
                step.replace, column, flow.dialect
            )
        }
    if step.dates:
        return {_target(step.dates, column := flow.find(step.dates.column)): _dates(step.dates, column, flow.dialect)}
    if step.split:
        return _split(step.split, flow.find(step.split.column), flow.dialect)
    if step.conditional:
        return {new_name(step.conditional.into): _conditional(step.conditional, flow.compiler())}
    raise MedallionError(tr("it reads other rows, and a Silver works row by row. Move it to a Gold task"))


def _target(step: Text | Replace | Dates, column: Column) -> str:
    return new_name(step.into) if step.into else column.name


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
            value = call("replace", [value, literal(old), _as_written(new if new is not None else "")], dialect)
        return value
    written = _as_written if column.type == "text" else literal
    cases = [(compare(exp.EQ, value, literal(old), dialect), written(new)) for old, new in step.values.items()]
    return choose(cases, value)


def _as_written(value: Scalar) -> Value:
    if isinstance(value, float):
        return literal(f"{Decimal(str(value)):f}")
    return literal(value if value is None else str(value).lower() if isinstance(value, bool) else str(value))


def _dates(step: Dates, column: Column, dialect: Dialect) -> Value:
    value = Value.of(column)
    if column.type == "text":
        timed = step.extract == "hour" or any(field in (step.format or "") for field in ("%H", "%M", "%S", "HH"))
        value = read(value, Column("", "timestamp" if timed else "date"), dialect, step.locale, step.parse)
    value = expect(value, TIMES, tr("this step"))
    if step.truncate:
        value = call("date", [call("date_trunc", [literal(step.truncate), value], dialect)], dialect)
    if step.extract:
        return call("isodow" if step.extract == "weekday" else step.extract, [value], dialect)
    return formatted(value, step.format, dialect) if step.format else value


def _split(step: Split, column: Column, dialect: Dialect) -> dict[str, Value]:
    check_distinct(names := [new_name(each) for each in step.into])
    text, separator, parts = expect(Value.of(column), ["text"], tr("this step")), literal(step.separator), {}
    for number, name in enumerate(names, 1):
        part = call("trim", [call("split_part", [text, separator, literal(number)], dialect)], dialect)
        parts[name] = call("nullif", [part, literal("")], dialect)
    return parts


def _conditional(step: Conditional, compiler: Compiler) -> Value:
    def result(given: Scalar | Computed) -> Value:
        return compiler.compile(given.expression) if isinstance(given, Computed) else literal(given)

    return choose([(compiler.compile(case.when), result(case.then)) for case in step.cases], result(step.otherwise))
