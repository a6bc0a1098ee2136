"""Tests the names that a Bronze's columns get."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from duto_medallion.bronze.readers.columns import ColumnRegistry
from tests.support.readers import Reader


@pytest.fixture
def read(tmp_path):
    return Reader(tmp_path, remembers=True)


def test_names_that_collide_keep_their_columns_across_loads(read):
    assert read('{"preço":10,"Preco":20}', "a.json") == [{"preco": "10", "preco_2": "20"}]
    assert len(read.warnings) == 1
    assert read('{"Preco":30}', "a.json") == [{"preco": "", "preco_2": "30"}]
    assert [column.original for column in read.known] == ["preço", "Preco"]
    assert (read.parsed.present, read.warnings) == (["preco_2"], [])
    assert read("Preco,novo,preço\n1,2,3") == [{"preco": "3", "preco_2": "1", "novo": "2"}]


def test_a_header_is_sanitised_and_its_repeats_are_stable(read):
    long = "x" * 70
    header = f"a,a,a_2,,,1º mês,+1,-1,_row,_unparsed,_extra_1,xmin,{long}1,{long}2"
    names = ["a", "a_3", "a_2", "coluna", "coluna_2", "col_1o_mes", "_1", "_1_2", "_row_2", "_unparsed_2"]
    names += ["_extra_1_2", "xmin_2", "x" * 63, "x" * 61 + "_2"]
    for _ in range(2):
        assert read(f"{header}\n{','.join(names)}\n") == [dict(zip(names, names, strict=True))]


def test_a_header_that_is_typed_again_fills_the_same_columns(read):
    read("UF,Preço Total\nSP,1\n")
    assert read("prec\u0327o  total ,uf\n2,RJ\n") == [{"uf": "RJ", "preco_total": "2"}]
    assert read("uf,preco_total\nMG,3\n") == [{"uf": "MG", "preco_total": "3"}]
    assert read.warnings == []


_NAME = st.sampled_from(["a", "A", "á", "a_2", "", "_row", "_extra", "_key", "x" * 64, "x" * 65]) | st.text(max_size=3)


@given(st.lists(st.lists(_NAME, max_size=6), max_size=4))
def test_names_are_always_distinct_safe_and_stable(loads):
    columns = ColumnRegistry([])
    positions = [columns.positions_of_fields(originals) for originals in loads]
    names = columns.shape.names
    assert len(set(names)) == len(names)
    assert all(re.fullmatch("[a-z_][a-z0-9_]{0,62}", name) for name in names)
    later = ColumnRegistry(columns.all)
    assert [later.positions_of_fields(originals) for originals in reversed(loads)] == positions[::-1]


def test_every_warehouse_takes_the_names_and_the_text(everywhere):
    tasks = [{"bronze": "t", "source": {"file": "*.json"}, "load": "incremental"}]
    everywhere.write("1.json", '{"preço":10,"Preco":20,"xmin":1.10,"select":"a\\u0000\\\\N"}\n{"cut\n')
    everywhere.succeed(tasks)
    everywhere.write("2.json", '{"Preco":30}')
    everywhere.succeed(tasks)
    assert everywhere.rows('SELECT preco, preco_2, xmin_2, "select", _unparsed FROM bronze.t ORDER BY _row') == [
        ("10", "20", "1.10", "a\ufffd\\N", ""),
        ("", "", "", "", '{"cut'),
        ("", "30", "", "", ""),
    ]
