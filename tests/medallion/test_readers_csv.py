"""Tests how CSV files are read."""

import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from duto_medallion.bronze.readers import csv_rows
from duto_medallion.bronze.readers.landed_files import LandedFile
from duto_medallion.bronze.readers.parquet_writer import ParquetWriter
from duto_nodes.sources.files.csv_splitter import CsvSplitter
from duto_nodes.sources.files.reading import Reading
from duto_nodes.sources.files.text import MAX_LINE_LENGTH
from tests.support.readers import INGEST_AT, Reader

CLEAN = "id;cliente;preço\n1;João;1,50\n2;Ana;2,00\n"
ROWS = [{"id": "1", "cliente": "João", "preco": "1,50"}, {"id": "2", "cliente": "Ana", "preco": "2,00"}]


@pytest.fixture
def read(tmp_path):
    return Reader(tmp_path)


@pytest.fixture(params=["small", "large"])
def any_size(request, read, monkeypatch):
    """Gives a reader twice: once as it is, and once with every file counted as large, and so offered to DuckDB."""
    if request.param == "large":
        monkeypatch.setattr(csv_rows, "MIN_DUCKDB_BYTES", 0)
    return read


def test_csv_spectrum(any_size, shared_data):
    files = sorted((shared_data / "csv_spectrum" / "csvs").iterdir())
    assert len(files) == 11
    for file in files:
        expected = json.loads((shared_data / "csv_spectrum" / "json" / f"{file.stem}.json").read_bytes())
        assert any_size.load([LandedFile(file, file.name)]) == expected, file.name


def test_the_treasury_file(any_size, shared_data):
    rows = any_size.load([LandedFile(shared_data / "brasil" / "tesouro_rendimento_investir.csv", "tesouro.csv")])
    assert len(rows) == 37
    assert rows[0] == {
        "titulo": "Tesouro Selic 2028",
        "rendimento_anual_do_titulo": "SELIC + 0,05%",
        "investimento_minimo": "R$ 171,98",
        "preco_unitario_de_investimento": "R$ 17.198,54",
        "vencimento_do_titulo": "01/03/2028",
    }
    assert any_size.parsed.shape.columns[0].original == "Título"
    assert any_size.warnings == []


def test_values_stay_as_written(any_size):
    assert any_size("cep;agencia\n01001000;0042\n") == [{"cep": "01001000", "agencia": "0042"}]
    values = ["1.10", "1e3", "NULL", "null", " a ", "\\N", "a\\", "#1", '5" tall', "9" * 40, "a\x1fb", "'"]
    assert any_size("".join(f"{value},x\n" for value in ["a", *values])) == [{"a": each, "x": "x"} for each in values]


SAVED = {
    "tabs": CLEAN.replace(";", "\t"),
    "pipes": CLEAN.replace(";", "|"),
    "commas": 'id,cliente,preço\n1,João,"1,50"\n2,Ana,"2,00"',
    "spaces around quotes": 'id, "cliente",  "preço"\n1, "João" , "1,50"\n2,Ana,  "2,00"\n',
    "bom and quotes": '\ufeff"id";"cliente";"preço"\n"1";"João";"1,50"\n"2";"Ana";"2,00"\n',
    "sep line": "\ufeffsep=;\r\n" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 1),
    "doubled cr": CLEAN.replace("\n", "\r\r\n"),
    "empty rows": "\n;;\n" + CLEAN.replace("\n", "\n;;\n\n") + "  \n",
    "rows end in a delimiter": CLEAN.replace("0\n", "0;\n"),
    "title": "Relatório de vendas\n" + CLEAN,
    "padded titles": "Relatório;;\nEmitido em 01/02/2024;;\n;;\n" + CLEAN,
    "titles with commas": 'Vendas, janeiro\nLoja "A", centro\nSão Paulo, SP\n' + CLEAN,
    "title with a label": "Relatório\nPeríodo:;01/2024\n\n" + CLEAN,
}


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms_read_alike(any_size, form):
    assert any_size(SAVED[form]) == ROWS
    assert ["`skip_rows`" in warning for warning in any_size.warnings] == [True] * ("title" in form)


@pytest.mark.parametrize("encoding", ["latin-1", "windows-1252", "utf-16", "utf-16-le"])
def test_an_encoding_is_declared(any_size, encoding):
    assert "Set `encoding`" in any_size.error_of(CLEAN.encode(encoding))
    assert any_size(CLEAN.encode(encoding), encoding=encoding) == ROWS


def test_a_wrong_encoding_is_refused_wherever_it_shows(read):
    assert "Set `encoding`" in read.error_of(b"a,b\n" + b"1,2\n" * 70_000 + b"3,S\xe3o\n")
    assert "Set `encoding`" in read.error_of(CLEAN.encode("utf-8-sig"), encoding="latin-1")
    assert "saved as CSV" in read.error_of(b"PK\3\4\x14\0", "vendas.xlsx")


@pytest.mark.parametrize(
    ("content", "fix", "first"),
    [
        ("nome;preço, R$\nAna;1,50\n", {"delimiter": ";"}, {"nome": "Ana", "preco__r_": "1,50"}),
        ("valor\n1,50\n2,30\n", {"skip_rows": 0}, {"valor": "1,50"}),
        ("nome\nSilva, Ana\nSouza, Bia\n", {"skip_rows": 0}, {"nome": "Silva, Ana"}),
        ("Vendas\nuf,2024\nSP,1\n", {"skip_rows": 1}, {"uf": "SP", "col_2024": "1"}),
        ("Vendas, janeiro\nuf,total\nSP,1\n", {"skip_rows": 1}, {"uf": "SP", "total": "1"}),
        ("Loja;Centro\na;b;c\n1;2;3\n4;5;6\n", {"skip_rows": 1}, {"a": "1", "b": "2", "c": "3"}),
    ],
)
def test_an_ambiguous_file_names_the_setting_that_fixes_it(read, content, fix, first):
    assert f"`{next(iter(fix))}`" in read.error_of(content)
    assert read(content, **fix)[0] == first


@pytest.mark.parametrize(
    ("content", "names", "rows"),
    [
        ("a,b\n", ["a", "b"], 0),
        ("nome\nAna\nSilva, Bia\nCaio\n", ["nome"], 3),
        ("nome;rua\nAna;A, fundos\nBia;B, frente\nCaio;C, casa;x\n", ["nome", "rua", "_extra_1"], 3),
        ("id,tags\n1,a|b|c\n2,d|e|f\n", ["id", "tags"], 2),
        (",a\n0,x\n1,y\n", ["coluna", "a"], 2),
        ("a,b\n1,2,3\n4,5,6\n", ["a", "b", "_extra_1"], 2),
        ("a,b,c\n1\n2\n3\n", ["a", "b", "c"], 3),
        ('"valor\ntotal";b\n1;2\n', ["valor_total", "b"], 1),
    ],
)
def test_a_first_line_that_is_the_header_stays_so(read, content, names, rows):
    assert len(read(content)) == rows
    assert read.parsed.present == names


def test_no_irregular_row_is_lost(any_size):
    rows = any_size('a,b\n1\n2,x,y,,z\n3,"open\n4,ok\n5,"x"y\n"",""\n6,a\0b\n7,"end')
    assert [list(row.values()) for row in rows] == [
        ["1", "", "", "", "", ""],
        ["2", "x", "y", "", "z", ""],
        ["", "", "", "", "", '3,"open'],
        ["4", "ok", "", "", "", ""],
        ["", "", "", "", "", '5,"x"y'],
        ["", "", "", "", "", ""],
        ["6", "a\ufffdb", "", "", "", ""],
        ["", "", "", "", "", '7,"end'],
    ]
    assert list(rows[0]) == ["a", "b", "_extra_1", "_extra_2", "_extra_3", "_unparsed"]
    assert [warning.split(" had ")[0].split(" could ")[0] for warning in any_size.warnings] == [
        "file.csv: 1 of its rows",
        "3 of the rows",
    ]


def test_a_large_file_goes_through_duckdb_in_order_among_others(read, monkeypatch):
    spooled, add = [], ParquetWriter.add
    monkeypatch.setattr(ParquetWriter, "add", lambda parts, tokens: (spooled.append(1), add(parts, tokens)))
    large = "id,Nome\n" + "".join(f'{number},"n, {number}"\n' for number in range(130_000))
    files = [read.land("id\nfirst\n", "a.csv"), read.land(large, "it's [b]*.csv"), read.land("NOME;uf\nz;SP", "c.txt")]
    rows = read.load(files, first_row=11)
    assert len(spooled) == 2
    assert [row["id"] for row in rows] == ["first", *map(str, range(130_000)), ""]
    assert rows[-2:] == [{"id": "129999", "nome": "n, 129999", "uf": ""}, {"id": "", "nome": "z", "uf": "SP"}]
    assert read.stamps[1] == (INGEST_AT.replace(tzinfo=None), "it's [b]*.csv", 12)


def test_many_small_files_make_one_part(read):
    assert len(read.load([read.land(CLEAN, f"{number}.csv") for number in range(50)])) == 100
    assert len(read.parsed.files) == 1
    assert read.load([]) == []


@given(st.lists(st.lists(st.text('a ,"\n\r;é', max_size=5), min_size=2, max_size=4).filter(any), max_size=5))
def test_the_splitter_reads_what_the_csv_module_writes(rows):
    csv.writer(text := io.StringIO(newline="")).writerows(rows)
    text.seek(0)
    assert [record.fields for record in CsvSplitter(",").records(text)] == rows


_FIELD = st.sampled_from(["", "x", " ", '""', '"x"', ' "x"', '"x" ', '"x,\ny"', 'x"', '"x""y"', '"x" "y"', '"', "\0"])


@settings(max_examples=40)
@given(st.lists(st.tuples(_FIELD, _FIELD).map(",".join), max_size=3), st.sampled_from(["\n", "\r\n"]))
def test_a_files_size_does_not_change_its_values(tmp_path_factory, lines, end):
    read, content = Reader(tmp_path_factory.mktemp("sizes")), end.join(["a,b", *lines])
    small = read(content, delimiter=",", skip_rows=0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(csv_rows, "MIN_DUCKDB_BYTES", 0)
        assert read(content, delimiter=",", skip_rows=0) == small


def test_limits_and_files_without_a_header(read):
    header = ",".join(f"c{number}" for number in range(1000))
    assert len(read(f"{header}\n1\n")[0]) == 1000
    assert "1,000 columns" in read.error_of(f"{header},more\n")
    assert "1,000 columns" in read.error_of("a,b\n1,2\n" + "1," * 5000)
    assert "line 2 is over the limit" in read.error_of("a,b\n" + "x" * (MAX_LINE_LENGTH + 1))
    assert len(read("a,b\n1," + "x" * 3_000_000)[0]["b"]) == 3_000_000
    assert "no header" in read.error_of("\ufeff\n\n")
    assert "Lower `skip_rows`" in read.error_of(CLEAN, skip_rows=5)
    assert "line 1, has a stray quote" in read.error_of('"a,b\n')


@pytest.mark.parametrize("bad", [{"encoding": "ansi-br"}, {"encoding": "hex"}, {"delimiter": ";;"}, {"skip_rows": -1}])
def test_bad_settings_are_refused(bad):
    with pytest.raises(ValidationError, match=next(iter(bad))):
        Reading(**bad)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r\r\n"])
def test_an_empty_value_in_a_file_of_one_column_is_a_null(medallion, end):
    medallion.write("a.csv", end.join(["pago", "sim", "", "não", "talvez", "", ""]))
    tasks = medallion.succeed("""
    - {bronze: a, source: {file: a.csv}}
    - {silver: a, from: "bronze:a", locale: pt-BR, columns: {pago: boolean}}
    """)
    assert (tasks["bronze:a"].rows, tasks["silver:a"].rejected_rows) == (4, 1)
    assert medallion.rows("SELECT pago FROM silver.a ORDER BY 1") == [(False,), (True,), (None,)]
