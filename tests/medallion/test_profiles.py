"""Tests the profiles of samples and of stored tables."""

import json
import random
from datetime import date
from decimal import Decimal

import pytest

from duto_medallion.base.tables import Column, Shape, Table
from duto_medallion.profiles.profile import MAX_BYTES, profile
from duto_medallion.profiles.sampling import SAMPLE_ROWS, profile_table


def profile_of(values, column=Column("a"), rows=None):  # noqa: B008
    return profile([{column.name: value} for value in values], Shape((column,)), rows).columns[0]


@pytest.mark.parametrize(
    ("values", "inferred", "least", "greatest"),
    [
        (["9", "10", " -3 "], "integer", "-3", "10"),
        (["1", "2", "3", "4", "n/a"], "integer", "1", "4"),
        (["1", "x"], "text", None, None),
        (["01001000", "20040002"], "text", None, None),
        (["10", "9.50"], "decimal", "9.50", "10"),
        (["R$ 1.234,56", "R$ 99,90", "2.000"], "decimal", "99.90", "2000"),
        (["31/01/2026", "01/02/2026"], "date", "2026-01-31", "2026-02-01"),
        (["01/31/2026", "02/01/2026"], "date", "2026-01-31", "2026-02-01"),
        (["2026-01-01T01:00:00+03:00", "2026-01-02"], "timestamp", "2025-12-31 22:00:00", "2026-01-02 00:00:00"),
        (["2026-02-30"], "text", None, None),
        (["Sim", "não"], "boolean", None, None),
        (["9" * 5000], "text", None, None),
        (["", " ", None], None, None, None),
    ],
)
def test_text_is_inferred_and_ranged_by_what_it_means(values, inferred, least, greatest):
    column = profile_of(values)
    assert (column.declared_type, column.inferred_type, column.min, column.max) == ("text", inferred, least, greatest)


def test_the_figures_of_a_column():
    column = profile_of(["bb", "bb", "a", "", None, "cccc", "d", "e", "f", "g"])
    assert (column.null_share, column.distinct, column.mean_length) == (0.2, 7, 1.6)
    assert column.examples == ["bb", "a", "cccc", "d", "e"]


def test_typed_values_keep_their_digits():
    money = profile_of([Decimal("90071992547409.93"), Decimal("0E-8")], Column("a", "decimal", 8))
    assert (money.min, money.max, money.mean_length) == ("0.00000000", "90071992547409.93", None)
    assert profile_of([date(2026, 1, 2), None], Column("a", "date")).max == "2026-01-02"
    assert profile_of([float("nan"), 2.0, 1.5], Column("a", "float")).min == "1.5"


def test_distinct_values_are_estimated_for_the_whole_table():
    assert profile_of([str(n) for n in range(100)], rows=50_000).distinct == 50_000
    assert profile_of([str(n % 4) for n in range(100)], rows=50_000).distinct == 4


def test_pii_shows_only_its_null_share_and_a_hidden_column_nothing():
    shape = Shape((Column("cpf", pii=True), Column("salario", hidden=True), Column("uf")))
    result = profile([{"cpf": "123", "salario": "9", "uf": "SP"}, {"cpf": "", "salario": "8", "uf": "RJ"}], shape)
    shown = result.columns[0].model_dump(exclude_none=True)
    assert shown == {"name": "cpf", "pii": True, "null_share": 0.5, "examples": ["•••"]}
    assert "salario" not in result.model_dump_json()


def test_every_cap_holds_with_a_warning_in_any_order_of_the_sample():
    shape = Shape(tuple(Column(f"c{number}") for number in range(70)))
    sample = [dict.fromkeys(shape.names, f"{row}{'💥' * 500}") for row in range(9)]
    result = profile(sample, shape)
    assert len(result.columns) == 50
    assert [len(example) for example in result.columns[0].examples] == [60] * 5
    assert len(json.dumps(result.model_dump())) <= MAX_BYTES
    assert [cap for cap in ("50 of 70", "60 characters", "32 KiB") if cap not in " ".join(result.warnings)] == []
    random.Random(1).shuffle(sample)
    assert profile(sample, shape) == result


def test_a_sample_of_no_rows():
    assert profile([], Shape((Column("a"),))).columns[0].null_share is None


def test_a_table_is_sampled_evenly_and_the_same_each_time(everywhere):
    rows = 3 * SAMPLE_ROWS
    everywhere.write("a.csv", "id,late\n" + "".join(f"{n},{'x' * (n >= rows / 2)}\n" for n in range(rows)))
    everywhere.succeed("[{bronze: a, source: {file: a.csv}}, {gold: b, sql: select late from bronze.a}]")
    with everywhere.open() as warehouse:
        keyed, again, keyless = (
            profile_table(warehouse, Table.parse(name)) for name in ("bronze:a", "bronze:a", "gold:b")
        )
    assert keyed == again
    assert (keyed.rows, keyed.sampled_rows, keyed.columns[0].distinct) == (rows, SAMPLE_ROWS, rows)
    assert keyed.columns[1].null_share == pytest.approx(0.5, abs=0.05)
    assert keyless.columns[0].null_share == 0.5
