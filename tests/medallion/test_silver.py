"""Tests Silver tasks, as a project uses them."""

from datetime import date, datetime
from decimal import Decimal

import pytest
from pydantic import ValidationError

from duto_medallion.model.project import Silver


def tasks(file="in.csv", bronze=None, **silver):
    return [
        {"bronze": "b", "source": {"file": file}} | (bronze or {}),
        {"silver": "s", "depends_on": ["bronze:b"]} | silver,
    ]


def run_silver(medallion, content, file="in.csv", bronze=None, **silver):
    """Returns the rows that are kept, and each rejected row's reason."""
    medallion.write(file, content)
    done = medallion.succeed(tasks(file, bronze, **silver))
    kept, rejected = medallion.rows("SELECT * FROM silver.s ORDER BY 1"), reasons(medallion)
    assert (done["silver:s"].rows, done["silver:s"].rejected_rows) == (len(kept), len(rejected))
    assert len(kept) + len(rejected) == done["bronze:b"].rows
    return kept, rejected


def reasons(medallion, table="s"):
    return dict(medallion.rows(f"SELECT _row, _reason FROM silver._rejected_{table}"))


def assert_reasons_start_with(found, expected):
    assert {row: reason[: len(expected.get(row, reason))] for row, reason in found.items()} == expected


def test_a_boolean_column_with_sim_empty_nao_and_talvez(everywhere):
    content = "id;pago\n1;sim\n2;\n3;não\n4;talvez\n"
    kept, rejected = run_silver(everywhere, content, locale="pt-BR", columns={"id": "integer", "pago": "boolean"})
    assert kept == [(1, True), (2, None), (3, False)]
    assert rejected == {4: "pago: not a boolean in pt-BR, like sim or não. Set `locale`, or add a replace step"}
    assert everywhere.rows("SELECT id, pago, _source FROM silver._rejected_s") == [("4", "talvez", "in.csv")]


def test_the_brazilian_samples(everywhere, shared_data):
    for name in ("tesouro_rendimento_investir.csv", "b3_carteira_teorica.json"):
        everywhere.write(name, (shared_data / "brasil" / name).read_bytes())
    everywhere.succeed("""
        - {bronze: tesouro, source: {file: tesouro_rendimento_investir.csv}}
        - {bronze: b3, source: {file: b3_carteira_teorica.json}}
        - silver: tesouro
          from: bronze:tesouro
          locale: pt-BR
          columns: {Preço unitário de investimento: decimal, vence: {type: date, from: vencimento_do_titulo}}
        - {silver: b3, from: "bronze:b3", locale: pt-BR, columns: {theoricalQty: integer, part: decimal}, key: cod}
    """)
    selic = "SELECT preco_unitario_de_investimento, vence FROM silver.tesouro WHERE titulo = 'Tesouro Selic 2028'"
    assert everywhere.rows(selic) == [(Decimal("17198.54"), date(2028, 3, 1))]
    assert everywhere.entry("silver:tesouro").rows == 37
    assert everywhere.rows("SELECT count(*), sum(theoricalqty)::bigint, sum(part)::decimal(9,3) FROM silver.b3") == [
        (92, 96626612142, Decimal("100.001"))
    ]


def test_a_plain_decimal_has_two_places_or_as_many_as_its_values_need(everywhere):
    content = f"a,b,c,d\n1672,0.125,{'9' * 20}.5,1.5000\n-0.5,3,0.{'1' * 18},\n1,0.{'1' * 19},1,1\n"
    kept, rejected = run_silver(everywhere, content, columns=dict.fromkeys("abcd", "decimal"))
    assert [[value and str(value) for value in row] for row in kept] == [
        ["-0.50", "3.000", f"0.{'1' * 18}", None],
        ["1672.00", "0.125", f"{'9' * 20}.5{'0' * 17}", "1.50"],
    ]
    assert_reasons_start_with(rejected, {3: "b: it has more digits than decimal(18,3) holds"})


def test_json_numbers_are_in_no_locale(everywhere):
    lines = [
        '{"id": 1, "bare": 19.90, "text": "1.234", "both": 19.90, "n": 2.0}',
        '{"id": 2, "bare": 1.234, "text": "19,90", "both": "R$ 1.234,00", "n": 1e3}',
        '{"id": 3, "bare": -1.5e-4, "text": 7, "both": 1234, "n": 3}',
        '{"id": 4, "both": 1.234}',
        '{"id": 5, "both": "1.234"}',
        '{"id": 6, "text": "19.90"}',
    ]
    columns = {"id": "integer", "n": "integer"} | dict.fromkeys(["bare", "text", "both"], "decimal")
    kept, rejected = run_silver(everywhere, "\n".join(lines), "in.ndjson", locale="pt-BR", columns=columns)
    assert kept == [
        (1, Decimal("19.9"), 1234, Decimal("19.9"), 2),
        (2, Decimal("1.234"), Decimal("19.9"), 1234, 1000),
        (3, Decimal("-0.00015"), 7, 1234, 3),
    ]
    assert_reasons_start_with(rejected, {4: "both: ambiguous", 5: "both: ambiguous", 6: "text: not a number in pt-BR"})


def test_json_numbers_are_remembered_for_as_long_as_their_rows(medallion):
    silver = {"locale": "pt-BR", "columns": {"v": "decimal"}}
    medallion.write("parts/1.ndjson", '{"v": 1.234}\n')
    incremental = tasks("parts/*.ndjson", {"load": "incremental"}, **silver)
    medallion.succeed(incremental)
    medallion.write("parts/2.ndjson", '{"v": 5}\n')
    medallion.succeed(incremental)
    assert medallion.rows("SELECT v FROM silver.s ORDER BY v") == [(Decimal("1.234"),), (5,)]
    assert run_silver(medallion, "v;w\n1.234;x\n", **silver) == ([(1234, "x")], {})


def test_rules_apply_to_each_row_and_only_not_null_rejects_a_null(everywhere):
    rows = ["id,uf,cep,nota,dia", "1,SP,01001000,10,2024-01-01", "2,,,,", ",SP,,,", "4,XX,,,", "5,,010010009,,"]
    rows += ["6,,,10.5,", "7,,,,2023-12-31", "8,RJ,,0,"]
    rules = [
        {"not_null": "id"},
        {"in": {"uf": ["SP", "RJ"]}},
        {"matches": {"cep": r"\d{5}\-?\d{3}|n/a"}},
        {"between": {"nota": [0, 10], "dia": ["2024-01-01", None]}},
        {"check": "uf <> 'RJ' OR nota > 0", "name": "the rule of Rio"},
    ]
    kept, rejected = run_silver(
        everywhere, "\n".join(rows), columns={"id": "integer", "nota": "decimal", "dia": "date"}, rules=rules
    )
    assert kept == [(1, "SP", "01001000", 10, date(2024, 1, 1)), (2, None, None, None, None)]
    assert rejected == {
        3: "id: fails not_null",
        4: "uf: fails in",
        5: "cep: fails matches",
        6: "nota: fails between",
        7: "dia: fails between",
        8: "nota, uf: fails the rule of Rio",
    }


def test_of_valid_duplicates_the_last_stays(everywhere):
    content = "id,loja,v\n1,a,1\n01, a,2\n1,b,3\n1,a,x\n,a,5\n , ,\n2,a,1,50\n"
    kept, rejected = run_silver(everywhere, content, columns={"id": "integer", "v": "integer"}, key=["id", "loja"])
    assert sorted(kept) == [(1, "a", 2), (1, "b", 3)]
    assert_reasons_start_with(
        rejected, {1: "duplicate", 4: "v: not a", 5: "id: the key is null", 6: "blank", 7: "extra fields"}
    )
    assert everywhere.entry("silver:s").shape.grain == ("id", "loja")


def test_text_steps_come_before_typing_and_the_rest_after(everywhere):
    steps = [
        {"replace": {"column": "taxa", "values": {"%": ""}, "match": "part"}},
        {"replace": {"column": "qtd", "values": {"n/d": None}}},
        {"split": {"column": "local", "separator": "/", "into": ["cidade", "UF"]}},
        {"text": {"column": "estado", "apply": "upper"}},
        {"derive": {"total": "taxa * qtd"}},
        {"filter": "estado <> 'RJ'"},
        {"dates": {"column": "dia", "truncate": "month"}},
        {"select": ["estado", "total", "dia"]},
    ]
    rows = ["taxa;qtd;local;dia", "1,5%;2;Santos/sp;15/03/2024", "2%; n/d ;BH/mg;", "1%;1;Rio/rj;", "1%;1;?;"]
    rows += ["1%;1;Santos/sp;31/02/2024", "9%;9;Santos/sp;"]
    columns = {"taxa": "decimal", "qtd": "integer", "estado": {"from": "uf"}}
    silver = {"locale": "pt-BR", "columns": columns, "steps": steps, "rules": [{"check": "total < 50"}]}
    kept, rejected = run_silver(everywhere, "\n".join(rows), **silver)
    assert kept == [("MG", None, None), ("SP", 3, date(2024, 3, 1))]
    filtered = "filtered: by step 6 (estado <> 'RJ')"
    assert_reasons_start_with(
        rejected, {3: filtered, 4: filtered, 5: "dia: not a date", 6: "total: fails check (total < 50)"}
    )


def test_a_silver_reads_another_or_sql(everywhere):
    everywhere.write("in.csv", "id;v;dia;em\n1;2,00;20240131;31/01/2024 10:00\n2;2,50;20240101;\n3;2;20240231;\n")
    done = everywhere.succeed("""
        - {bronze: b, source: {file: in.csv}}
        - {silver: s, from: "bronze:b", locale: pt-BR, columns: {id: integer, v: decimal, dia: integer, em: timestamp}}
        - {silver: t, from: "silver:s", locale: pt-BR, columns: {v: integer, dia: {type: date, format: "%Y%m%d"}}}
        - {silver: u, sql: "SELECT v, id FROM silver.s", key: v}
        - {silver: w, sql: "SELECT 'k' AS k, v, _row FROM bronze.b", key: k, locale: pt-BR, columns: {v: decimal}}
    """)
    assert everywhere.rows("SELECT * FROM silver.t") == [(1, 2, date(2024, 1, 31), datetime(2024, 1, 31, 10))]  # noqa: DTZ001
    assert_reasons_start_with(reasons(everywhere, "t"), {2: "v: not a whole number", 3: "dia: not a date"})
    assert everywhere.rows("SELECT id FROM silver.u ORDER BY id") == [(2,), (3,)]
    assert everywhere.rows("SELECT id, _source FROM silver._rejected_u") == [(1, "sql")]
    assert everywhere.rows("SELECT * FROM silver.w") == [("k", 2)]
    assert [done[f"silver:{name}"].rejected_rows for name in "stuw"] == [0, 2, 1, 2]


@pytest.mark.parametrize(
    ("value", "typing", "fix"),
    [
        ("19.90", {"type": "decimal", "locale": "pt-BR"}, "like 1.234,56. Correct it, set the column's `locale`"),
        ("19,90", "decimal", "without a locale"),
        ("1.005", "decimal(6,2)", "more digits than decimal(6,2)"),
        ("1.23457E+11", "integer", "may have lost digits"),
        ("1e999", "float", "beyond the range"),
        ("01/02/2024", "date", "the day or the month may be first. Set `locale`"),
        ("2024-01-01 10:00:00.123456789", "timestamp", "six places"),
    ],
)
def test_a_reason_names_the_fix_and_not_the_value(medallion, value, typing, fix):
    _, rejected = run_silver(medallion, f"k;v\na;\nb;{value}\n", columns={"v": typing})
    assert fix in rejected[2]
    assert value not in rejected[2]


def test_only_faults_count_towards_max_rejected(medallion):
    content = "id,v\n1,1\n1,2\n2,x\n3,0\n , \n"
    silver = {"columns": {"v": "integer"}, "key": "id", "steps": [{"filter": "v > 0"}]}
    for limit in (1, "20%", 0.2):
        assert len(run_silver(medallion, content, max_rejected=limit, **silver)[1]) == 4
    medallion.write("in.csv", content.replace("1,2", "1,3"))
    for limit in (0, "19,9%", 0.1):
        assert "1 of 5 rows were rejected for faults" in medallion.failure(tasks(max_rejected=limit, **silver))
    assert medallion.rows("SELECT * FROM silver.s") == [("1", 2)]


def test_it_fails_when_every_row_is_rejected_and_not_when_there_is_none(medallion):
    silver = {"columns": {"v": "decimal"}, "key": "id", "max_rejected": "100%"}
    assert run_silver(medallion, "id;v\n", **silver) == ([], {})
    medallion.write("in.csv", "id;v\n1;1,5\n2;2,5\n")
    assert "every row was rejected (2). 2 for v: not a number" in medallion.failure(tasks(**silver))
    assert len(reasons(medallion)) == 2
    assert run_silver(medallion, "[]", "empty.json", {"load": "full"}, **silver) == ([], {})


def test_marks_cover_the_raw_columns_and_reasons_keep_them_private(medallion):
    lines = ['{"Doc": "1", "Salário": "1", "id": 1}', '{"Doc": "777"}', '{"Salário": "x"}', '{"Doc": "9'] * 2
    silver = {
        "columns": {"cpf": {"from": "Doc"}, "renda": {"type": "decimal", "from": "Salário"}},
        "rules": [{"check": "cpf <> '777'"}],
        "steps": [{"derive": {"anual": "renda * 12"}}],
        "key": ["id", "renda"],
    }
    _, rejected = run_silver(medallion, "\n".join(lines), "in.ndjson", pii="cpf", hidden="renda", **silver)
    assert_reasons_start_with(
        {row: rejected[row] for row in range(1, 5)},
        {1: "duplicate", 2: "cpf: fails check", 3: "a hidden column", 4: "unparsed"},
    )
    assert not [word for word in ("777", "renda", "sal") if word in str(rejected).lower()]

    def marked(table):
        columns = medallion.entry(table).shape.columns
        return [each.name for each in columns if each.pii], [each.name for each in columns if each.hidden]

    assert marked("silver:s") == (["cpf"], ["renda", "anual"])
    assert marked("silver:_rejected_s") == (["doc", "_unparsed"], ["salario"])


@pytest.mark.parametrize(
    ("silver", "message"),
    [
        ({"columns": {"precos": "decimal"}}, 'no column "precos". Did you mean preco?'),
        ({"key": "idd"}, "Did you mean id?"),
        ({"rules": [{"check": "preco > 0"}]}, "Give it a type in a Silver's `columns`"),
        ({"rules": [{"not_null": "_row"}]}, "rule 1: there is no column"),
        ({"columns": {"id": {"from": "preco"}}}, "two columns would be named id"),
        ({"pii": "cfp"}, '"cfp" of `pii` is no column'),
        ({"steps": [{"group_by": {"by": "id"}}]}, "Move it to a Gold task"),
    ],
)
def test_a_mistake_fails_the_task_and_names_the_fix(medallion, silver, message):
    medallion.write("in.csv", "id,Preço\n1,2\n")
    assert message in medallion.failure(tasks(**silver))


@pytest.mark.parametrize(
    ("silver", "message"),
    [
        ({"columns": {"a": "money"}}, "choose text, integer"),
        ({"columns": {"a": "decimal(2,3)"}}, "1 to 38 digits"),
        ({"columns": {"a": "decimal(10", "2)": None}}, "YAML needs quotes"),
        ({"columns": {"a": {"type": "decimal", "format": "%Y%m"}}}, "set `locale`"),
        ({"locale": "tlh"}, "pt-BR"),
        ({"max_rejected": "101%"}, "a share like 5%"),
        ({"max_rejected": -1}, "a share like 5%"),
        ({"rules": [{"unique": "a"}]}, "`key`"),
        ({"rules": [{"not_null": "a", "check": "true"}]}, "exactly one"),
        ({"rules": [{"between": {"a": [None, None]}}]}, "a least value"),
        *(({"rules": [{"matches": {"a": each}}]}, "matches") for each in ("(", r"\bx", "(?i)x", "x{300}", "x*?")),
    ],
)
def test_bad_settings_are_refused(silver, message):
    with pytest.raises(ValidationError, match=message):
        Silver.model_validate({"silver": "s"} | silver)


def test_a_table_may_have_many_columns(medallion):
    names = [f"c{number}" for number in range(300)]
    content = "\n".join(",".join(row) for row in (names, ["1"] * 300, ["1"] * 19 + ["x"] * 281))
    kept, rejected = run_silver(medallion, content, columns=dict.fromkeys(names[:20], "integer"))
    assert kept == [(1,) * 20 + ("1",) * 280]
    assert_reasons_start_with(rejected, {2: "c19: not a number"})


def test_a_step_never_sees_a_value_that_was_rejected(medallion):
    silver = {"locale": "pt-BR", "columns": {"n": "integer"}, "steps": [{"derive": {"square": "n * n"}}]}
    kept, rejected = run_silver(medallion, "n;x\n3;\n3.00000000000000001;\n", rules=[{"check": "square > 0"}], **silver)
    assert kept == [(3, None, 9)]
    assert_reasons_start_with(rejected, {2: "n: not a number"})
