"""Tests that each expression gives one result, of one type, in every warehouse."""

import random
import re
from datetime import date, datetime
from decimal import ROUND_HALF_UP, Decimal, localcontext
from pathlib import Path

import pytest
from pydantic import TypeAdapter
from sqlglot import exp, parse_one

from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import Column, Shape
from duto_medallion.model.warehouses import WarehouseSetting
from duto_medallion.sql.expressions import Compiler
from duto_medallion.sql.guard import COMPILED_FUNCTIONS, FUNCTIONS
from duto_medallion.sql.marks import TaskMarks
from duto_runtime.secrets.redaction import replace_secrets

D = Decimal
ROW = {
    Column("n", "integer"): "7",
    Column("zero", "integer"): "0",
    Column("preco", "decimal", 2, 18): "10.25",
    Column("grande", "decimal", 2, 18): "9999999999999999.99",
    Column("f", "float"): "2.5",
    Column("nome"): "' São  João '",
    Column("nada"): "NULL",
    Column("dia", "date"): "'2021-01-03'",
    Column("hora", "timestamp"): "'2024-01-31 23:05:09'",
    Column("pago", "boolean"): "true",
}
RESULTS = {
    "n / 2": D("3.500000"),
    "-2 / 3": D("-0.666667"),
    "preco / 3": D("3.41666667"),
    "preco / 0.3": D("34.16666667"),
    "1 / 128": D("0.007813"),
    "preco / zero": None,
    "f / zero": None,
    "n % zero": None,
    "n // zero": None,
    "-n // 2": -3,
    "-n % 2": -1,
    "preco % 3": D("1.25"),
    "- -n": 7,
    "n - (2 - 1)": 6,
    "(n + 1) * 2": 16,
    "2000000000 * 2": 4_000_000_000,
    "preco * n": D("71.75"),
    "preco * 0.1": D("1.025"),
    "grande * preco": D("102499999999999999.8975"),
    "grande + grande": D("19999999999999999.98"),
    "preco * f": 25.625,
    "round(preco, 1)": D("10.3"),
    "round(-preco, 1)": D("-10.3"),
    "round(f)": D("3"),
    "round(1250, -2)": 1300,
    "cast(f as integer)": 3,
    "cast(pago as integer)": 1,
    "floor(-preco)": -11,
    "ceil(preco)": 11,
    "abs(-preco) * sign(-f)": D("-10.25"),
    "sqrt(-n)": None,
    "sqrt(6.25) + power(2, 3) + ln(1) + exp(0)": 11.5,
    "greatest(n, preco, null)": D("10.25"),
    "least('a', 'B', nada)": "B",
    "coalesce(nullif(n, 7), 0.5)": D("0.5"),
    "'B' < 'a' and 'z' < 'á'": True,
    "upper(trim(nome))": "SÃO  JOÃO",
    "upper('straße') || lower('ÉİÇ')": "STRASSEéiç",
    "unaccent(squeeze(nome))": "Sao Joao",
    "ltrim('xax', 'x') || rtrim(' a ')": "ax a",
    "squeeze('\xa0\ta \n\xa0b\r\n')": "a b",
    "digits('123.456-7')": "1234567",
    "length(nome)": 11,
    "substring(nome, 2, 3) || substring('abc', zero, 2) || left('abc', 1) || right('abc', n)": "Sãoabaabc",
    "left('abc', -1)": "",
    "split_part('a.b', '.', 2) || split_part('a.b', '.', 3) || split_part('a.b', '.', -2)": "ba",
    "split_part(nada, '.', 1)": None,
    "lpad(n, 3, '0') || rpad('a', 2, '_')": "007a_",
    "replace('a.b', '.', '\\1')": "a\\1b",
    "strpos(nome, 'ã')": 3,
    "contains(nome, '%') or starts_with(nome, '_') or not ends_with(nome, 'o ')": False,
    "nome like '%Jo_o%' and nome not like 'x' and nome ilike '%SÃO%' and 'a\\b' like 'a\\_'": True,
    "regexp_matches(nome, 'J[a-z]')": True,
    "regexp_replace('a1b2', '([0-9])', '<\\1>', 'g')": "a<1>b<2>",
    "concat('a', nada, n, preco, 0.5, pago, dia)": "a710.250.5true2021-01-03",
    "'a' || nada": None,
    "cast(hora as text)": "2024-01-31 23:05:09",
    "'it''s; -- \\ $1 ? %s :a'": "it's; -- \\ $1 ? %s :a",
    "cast('12' as integer) + cast('1.5' as decimal(5,2))": D("13.50"),
    "cast(nome as integer)": None,
    "date(strptime('31012024', '%d%m%Y'))": date(2024, 1, 31),
    "year(dia) * 10000 + month(dia) * 100 + day(dia)": 20210103,
    "week(dia)": 53,
    "isodow(dia)": 7,
    "extract(quarter from dia) + hour(hora) + date_part('minute', hora)": 29,
    "date_trunc('week', dia)": date(2020, 12, 28),
    "date_trunc('month', hora)": datetime.fromisoformat("2024-01-01"),
    "last_day(dia)": date(2021, 1, 31),
    "strftime(hora, 'Dia %d/%m/%Y, \"%H\"h 100%%')": 'Dia 31/01/2024, "23"h 100%',
    "dia + n": date(2021, 1, 10),
    "dia - date '2020-12-31'": 3,
    "date(hora) + interval 1 month": date(2024, 2, 29),
    "hora - interval 2 hours": datetime.fromisoformat("2024-01-31 21:05:09"),
    "date_diff('month', dia, hora)": 36,
    "date_diff('hour', hora, '2024-02-01 00:01:00')": 1,
    "dia between '2021-01-01' and hora": True,
    "dia < current_date": True,
    "n in (1, 7.0) and n not in (2) and nada is null and nome is not null": True,
    "(nada = 'a') is not true and nada is distinct from 'a'": True,
    "case n when 7 then preco else 0 end": D("10.25"),
    "if(not pago, 'a', null)": None,
    '"Preço" > 10': True,
}


def evaluate(medallion, row, formulas):
    setting = TypeAdapter(WarehouseSetting).validate_python(
        replace_secrets(medallion.warehouse, lambda name, _: medallion.secret(name))
    )
    shape = Shape(tuple(row))
    with medallion.workspace.connect(setting) as warehouse:
        source = warehouse.stage(parse_one(f"SELECT {', '.join(f'{v} AS {c.name}' for c, v in row.items())}"), shape)
        values = [Compiler(shape.columns, warehouse.dialect).compile(each) for each in formulas]
        query = exp.select(*(each.tree.as_(f"c{at}") for at, each in enumerate(values))).from_(source.table)
        stored = warehouse.stage(query, Shape(tuple(each.column(f"c{at}") for at, each in enumerate(values))))
        return warehouse.fetch(exp.select("*").from_(stored.table)).rows[0]


def test_results(everywhere):
    found = dict(zip(RESULTS, evaluate(everywhere, ROW, RESULTS), strict=True))
    assert found == RESULTS
    assert [each for each, value in RESULTS.items() if isinstance(value, D) and str(found[each]) != str(value)] == []


def test_division_is_exact(everywhere):
    """The fake Snowflake divides in floats, so its amounts are smaller."""
    rng, digits = random.Random(7), 5 if (everywhere.warehouse or {}).get("type") == "snowflake" else 17
    pairs = [
        [D(rng.randint(-(10**digits), 10**digits)).scaleb(-2), D(rng.randint(1, 9999)).scaleb(-1)] for _ in range(40)
    ]
    with localcontext(prec=60):
        expected = [(a / b).quantize(D("1e-8"), ROUND_HALF_UP) for a, b in pairs]
    assert list(evaluate(everywhere, ROW, [f"{a} / {b}" for a, b in pairs])) == expected


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("prco * 2", 'no column "prco". Did you mean preco?'),
        ("nome * 2", "needs a number, and nome is text"),
        ("dia > '31/01/2024'", "needs a date like 2024-01-31"),
        ("uper(nome)", "Did you mean upper?"),
        ("random()", "is not available"),
        ("unaccent(nome, nome)", "takes 1 argument"),
        ("sum(n)", "belongs in the `measures`"),
        ("share(n)", "reads other rows"),
        ("(select 1)", "cannot hold a SELECT"),
        ("n; drop table x", "exactly one"),
        ("n +", "cannot be read"),
        ("*", "where a value is needed"),
        ("concat(f)", "Round it first"),
        ("strftime(dia, '%Y %B')", "alike everywhere"),
        ("1e999", "out of range"),
        ("(" * 2000 + "1" + ")" * 2000, "nested too deeply"),
        ("sqrt(" * 20 + "n" + ")" * 20, "too large"),
    ],
    ids=lambda each: each[:20],
)
def test_invalid_expressions_are_refused(formula, message):
    with pytest.raises(MedallionError) as caught, TaskMarks().error_context():
        Compiler(tuple(ROW), "duckdb").compile(formula)
    assert message in str(caught.value)


def test_the_manual_lists_every_function():
    page = (Path(__file__).parents[2] / "docs" / "medallion" / "transformations.md").read_text()
    assert {*FUNCTIONS.values(), *COMPILED_FUNCTIONS} <= set(re.findall(r"`(\w+)", page))
