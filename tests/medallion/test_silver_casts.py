"""Tests the casts from text to each type, on every warehouse."""

import random
from datetime import date, datetime
from decimal import Decimal

import pytest
from pydantic import TypeAdapter
from sqlglot import exp

from duto_medallion.base.tables import Column
from duto_medallion.model.date_formats import compile_format
from duto_medallion.model.warehouses import WarehouseSetting
from duto_medallion.sql import casts
from duto_medallion.warehouses.workspace import Workspace
from duto_runtime.secrets.redaction import replace_secrets

INTEGER, FLOAT, BOOLEAN = Column("v", "integer"), Column("v", "float"), Column("v", "boolean")
DATE, TIMESTAMP = Column("v", "date"), Column("v", "timestamp")


def decimal(precision, scale):
    return Column("v", "decimal", scale, precision)


def timestamp(text):
    return datetime.fromisoformat(text)


def invalid(*texts):
    return dict.fromkeys([*texts, "", " ", "x", "-", "\\", "'", "NaN", "infinity", "٣", "9" * 400, "1\n2"])


CASES = [
    (Column("v"), None, None, {" a  b\t": "a  b", "\u00a0à\r\n": "à", " ": None, "": None, "0042": "0042"}),
    (
        decimal(18, 2),
        "pt-BR",
        None,
        {
            "R$ 1.234,56": Decimal("1234.56"),
            "R$\u00a01.234.567,5": Decimal("1234567.5"),
            "1.234": 1234,
            "-R$ 5,00": -5,
            "R$ -5,00": -5,
            "- R$5": -5,
            " +,5\t": Decimal("0.5"),
            "1,2300": Decimal("1.23"),
            "9.999.999.999.999.999,99": Decimal("9999999999999999.99"),
        }
        | invalid("19.90", "0.123", "1,234.56", "1234.567", "1.23.456", "1,234", "1" + "0" * 16, "13,2%", "US$ 5")
        | invalid("10.000.000.000.000.000", "1,2E+11", "-R$ -5", "R$", "1 2", ","),
    ),
    (decimal(6, 2), "en-US", None, {"$1,234.5": Decimal("1234.5")} | invalid("19,90", "10,000", "1.234,56", "R$ 1")),
    (decimal(6, 2), "pt-PT", None, {"1 234,5 €": Decimal("1234.5"), "1.234": 1234} | invalid("1 23")),
    (decimal(2, 2), None, None, {"0.12": Decimal("0.12"), "-.1": Decimal("-0.1")} | invalid("1", "0.999", "0,1")),
    (decimal(38, 3), None, None, {"9" * 35 + ".001": Decimal("9" * 35 + ".001")} | invalid("9" * 36, "1e3", "1_0")),
    (
        INTEGER,
        "pt-BR",
        None,
        {"96.626.612.142": 96626612142, "0042": 42, "10,00": 10, "-0": 0, ",0": 0, "0" * 30 + "1": 1}
        | {str(2**63 - 1): 2**63 - 1, str(-(2**63)): -(2**63), "9007199254740993,0": 2**53 + 1}
        | invalid("1,5", "2.0", str(2**63), str(-(2**63) - 1), "0x10", "1e3"),
    ),
    (FLOAT, None, None, {"1.5e-7": 1.5e-7, "-2E+3": -2000.0, "0.1": 0.1} | invalid("1e999", "1e-999", "1,5")),
    (FLOAT, "pt-BR", None, {"1.234,5": 1234.5, "R$\u00a01,5e+2": 150.0} | invalid("19.90")),
    (
        BOOLEAN,
        "pt-BR",
        None,
        {"sim": True, " NÃO ": False, "Nao": False, "S": True, "TRUE": True, "0": False} | invalid("talvez", "2"),
    ),
    (BOOLEAN, None, None, {"yes": True, "False": False} | invalid("sim")),
    (
        DATE,
        "pt-BR",
        None,
        {"01/03/2028": date(2028, 3, 1), " 1.3.2028\t": date(2028, 3, 1), "10-11-2012": date(2012, 11, 10)}
        | {"2028-03-01": date(2028, 3, 1), "2028/3/1": date(2028, 3, 1), "29/02/2000": date(2000, 2, 29)}
        | {"2024-01-31T23:30:00-03:00": date(2024, 1, 31), "31/01/2024 8:05": date(2024, 1, 31)}
        | invalid("31/02/2024", "29/02/1900", "12/13/2024", "01/03/28", "0000-01-01", "2024-01-01 25:00", "today"),
    ),
    (DATE, "en-US", None, {"01/03/2028": date(2028, 1, 3), "1-3-2028": date(2028, 1, 3)} | invalid("13/01/2028")),
    (DATE, None, None, {"0001-01-01": date.min, "9999-12-31": date.max} | invalid("01/03/2028", "20280301")),
    (DATE, None, "%Y%m%d", {"20280301": date(2028, 3, 1)} | invalid("20280231", "2028031", "2028-03-01")),
    (DATE, None, "DD/MM/YY", {"1/3/28": date(2028, 3, 1), "01/03/69": date(1969, 3, 1)} | invalid("29/02/23")),
    (DATE, None, "(%m.%Y)", {"(03.2028)": date(2028, 3, 1)} | invalid("(03x2028)")),
    (
        TIMESTAMP,
        "pt-BR",
        None,
        {
            "01/03/2028 8:05": timestamp("2028-03-01 08:05"),
            "01/03/2028": timestamp("2028-03-01"),
            "2024-01-31T23:30:00-03:00": timestamp("2024-02-01 02:30"),
            "2024-01-31 00:00:01,5 +0530": timestamp("2024-01-30 18:30:01.5"),
            "2024-01-31T23:30:00.123456000Z": timestamp("2024-01-31 23:30:00.123456"),
            "1969-12-31 23:59:59.999999 UTC": timestamp("1969-12-31 23:59:59.999999"),
            "0001-01-01T00:00:00+00:00": timestamp("0001-01-01"),
        }
        | invalid("2024-01-31 24:00", "2024-01-31 10:00:60", "2024-02-30 10:00", "2024-01-31 10:00:00.1234567")
        | invalid("9999-12-31T23:59:59-03:00", "5000000-01-01 99999999999999:00"),
    ),
    (TIMESTAMP, None, "dd/mm/yyyy hh:mm", {"01/03/2028 08:05": timestamp("2028-03-01 08:05")} | invalid("01/03/2028")),
    (TIMESTAMP, None, "epoch_ms", {"-1": timestamp("1969-12-31 23:59:59.999")} | invalid("9" * 18, "1.5")),
    (TIMESTAMP, None, "epoch_us", {"1700000000000001": timestamp("2023-11-14 22:13:20.000001")}),
    (DATE, None, "epoch", {"1700000000": date(2023, 11, 14)} | invalid("1700000000000")),
]


@pytest.fixture
def read(warehouse_setting, tmp_path):
    """Reads texts as a type, and gives each one's value."""
    written, secrets = warehouse_setting
    setting = TypeAdapter(WarehouseSetting).validate_python(replace_secrets(written, lambda name, _: secrets[name]))
    with Workspace(tmp_path, "casts").connect(setting) as warehouse:

        def read(texts, to, locale=None, format=None):
            rows = exp.values([(text,) for text in texts], "texts", ["t"])
            value = casts.cast(exp.column("t"), to, warehouse.dialect, locale, format)
            return dict(warehouse.fetch(exp.select("t", value.as_("v")).from_(rows)).rows)

        yield read


def test_a_text_is_read_exactly_or_not_at_all(read):
    for to, locale, format, expected in CASES:
        assert read(expected, to, locale, format) == expected, (to, locale, format)


def test_the_calendar_is_pythons(read):
    def day(*parts):
        try:
            return date(*parts)
        except ValueError:
            return None

    days = [(2023, month, number) for month in range(14) for number in (0, 1, 9, 10, 28, 29, 30, 31, 32)]
    days += [(year, 2, 29) for year in (*range(1996, 2101), *range(0, 10_000, 100))]
    expected = {f"{number}/{month:02}/{year:04}": day(year, month, number) for year, month, number in days}
    assert read(expected, DATE, "pt-BR") == expected


def test_no_random_mix_of_digits_is_misread_or_fails_the_statement(read):
    rng = random.Random(7)
    pieces = ["0", "1", "9", "25", "000", "999", ".", ".", ",", "-", "R$ "]
    texts = {"".join(rng.choices(pieces, k=rng.randint(1, 6))) for _ in range(600)}
    found = {text: value for text, value in read(texts, decimal(7, 2), "pt-BR").items() if value is not None}
    assert 50 < len(found) < len(texts)
    for text, value in found.items():
        whole, _, fraction = text.replace("R$ ", "").partition(",")
        assert all(len(group) == 3 for group in whole.split(".")[1:]), text
        assert value == Decimal(f"{whole.replace('.', '')}.{fraction}"), text


@pytest.mark.parametrize("format", ["%d/%m", "%d/%b/%Y", "%Y%m%m", "%Y-%m-%", "%y%Y%m", "soon"])
def test_a_format_that_gives_no_date_is_refused(format):
    with pytest.raises(ValueError, match="like %d/%m/%Y"):
        compile_format(format)
