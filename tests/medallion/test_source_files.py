"""Tests local files as sources: their checks, their landing, and incremental loads."""

import os
import shutil
import time

import pytest
from pydantic import ValidationError

from duto_medallion.bronze.sources import folders
from duto_medallion.model.project import Bronze


def bronze(path, source=None, **task):
    return [{"bronze": "t", "source": {"file": path, **(source or {})}, **task}]


def load(medallion, tasks, **request):
    """Runs the tasks, and returns the number of new rows."""
    task = medallion.succeed(tasks, request)["bronze:t"]
    assert medallion.rows("select count(*), count(distinct _row) from bronze.t") == [(task.rows, task.rows)]
    return task.new_rows


def column(medallion, name="id"):
    return [value for (value,) in medallion.rows(f"select {name} from bronze.t order by _row")]


def age(path, hours):
    os.utime(path, (then := time.time() - hours * 3600, then))


def test_an_invalid_source_fails_with_the_cause_and_keeps_the_table(medallion):
    age(medallion.write("in/old.csv", "id\n1\n"), 30)
    load(medallion, bronze("in/*.csv"))
    assert "older than max_age, 26h" in medallion.failure(bronze("in/*.csv", max_age="26h"))
    assert "the file in/new.csv does not exist" in medallion.failure(bronze("in/new.csv"))
    assert "no file matches in/*.json" in medallion.failure(bronze("in/*.json"))
    assert "in is a folder" in medallion.failure(bronze("in"))
    medallion.write("in/new.csv", "")
    assert "in/new.csv is empty" in medallion.failure(bronze("in/*.csv"))
    assert column(medallion) == ["1"]

    medallion.write("in/new.csv", "id\n2\n")
    assert load(medallion, bronze("in/*.csv", max_age="26h")) == 2


def test_globs_go_by_name_with_numbers_in_order(medallion):
    for name in ["v10.csv", "v9.csv", "2024/01/v.csv", ".v1.csv", ".hidden/v.csv", "v[1].csv"]:
        medallion.write(name, f"id\n{name}\n")
    (medallion.files / "2024/loop").symlink_to(medallion.files)
    load(medallion, bronze("**/*.csv"))
    assert column(medallion) == column(medallion, "_source") == ["2024/01/v.csv", "v9.csv", "v10.csv", "v[1].csv"]
    load(medallion, bronze("v[1].csv"))
    assert column(medallion) == ["v[1].csv"]


def test_on_a_server_no_path_leaves_the_workspaces_folder(medallion, tmp_path):
    (outside := tmp_path / "files-other").mkdir()
    (outside / "a.csv").write_text("id\noutside\n")
    (medallion.files / "link.csv").symlink_to(outside / "a.csv")
    (medallion.files / "linked").symlink_to(outside)
    (medallion.files / "alias.txt").symlink_to(medallion.write("in/a.csv", "id\ninside\n"))
    assert load(medallion, bronze(str(outside / "a.csv"))) == 1

    medallion.host["confined"] = True
    for path in [f"{outside}/a.csv", "../files-other/a.csv", "../*/a.csv", "link.csv", "l*.csv", "linked/*", "*/a.csv"]:
        assert "leads out of the workspace's folder" in medallion.failure(bronze(path)), path
    load(medallion, bronze("alias.txt"))
    assert column(medallion) == ["inside"]


def test_the_last_landings_are_kept_as_they_came(medallion):
    for number in range(4):
        medallion.write("v.csv", f"\ufeffid;x\r\n{number};é\r\n")
        load(medallion, bronze("v.csv", {"keep_landings": 2}))
    landed = sorted(medallion.workspace.landing.glob("_files/file/*/t/0001-v.csv"))
    assert [path.read_bytes().decode() for path in landed] == [f"\ufeffid;x\r\n{number};é\r\n" for number in (2, 3)]
    assert len(list(medallion.workspace.landing.glob("_files/file/*"))) == 2


def test_a_file_that_grows_while_it_is_copied_is_not_loaded(medallion, monkeypatch):
    path = medallion.write("v.csv", "id\n1\n2")
    copy = shutil.copyfile

    def copy_while_written(source, target):
        copy(source, target)
        path.write_text("id\n1\n23\n")

    with monkeypatch.context() as patch:
        patch.setattr(folders.shutil, "copyfile", copy_while_written)
        assert "v.csv changed while it was being read" in medallion.failure(bronze("v.csv"))
    assert not list(medallion.workspace.landing.rglob("*.csv"))
    load(medallion, bronze("v.csv"))
    assert column(medallion) == ["1", "23"]


def test_new_files_are_added_and_a_changed_one_replaces_its_own_rows(everywhere):
    tasks = bronze("*.csv", load="incremental")
    everywhere.write("a'1.csv", "id\n1\n2\n")
    assert load(everywhere, tasks) == 2
    gone = everywhere.write("b.csv", "id,extra\n3,x\n")
    everywhere.write("a'1.csv", "id\n1\n2\n")
    assert load(everywhere, tasks) == 1
    assert load(everywhere, tasks) == 0
    gone.unlink()
    everywhere.write("a'1.csv", "id\n1\n4\n")
    assert load(everywhere, tasks) == 2
    assert load(everywhere, tasks, backfill="") == 2
    assert everywhere.rows("select id, extra from bronze.t order by _row") == [("3", "x"), ("1", ""), ("4", "")]


def test_a_changed_source_is_loaded_from_the_start(medallion):
    medallion.write("a.csv", "id,only_a\n9,x\n")
    medallion.write("b.csv", "id\n1\n")
    load(medallion, bronze("a.csv", cursor="id"))
    run = medallion.run(bronze("b.csv", cursor="id"))
    assert any("loaded from the start" in warning for warning in run.warnings)
    assert column(medallion) == ["1"]
    assert "only_a" not in medallion.entry("bronze:t").shape.names


def test_names_hold_across_full_loads(medallion):
    medallion.write("v.ndjson", '{"preço":10,"Preco":20,"UF":"SP"}\n')
    load(medallion, bronze("v.ndjson"))
    names = {each.original: each.name for each in medallion.entry("bronze:t").shape.columns}
    medallion.write("v.ndjson", '{"Preco":30,"Uf":"RJ"}\n')
    load(medallion, bronze("v.ndjson"))
    assert medallion.rows(f"select {names['preço']}, {names['Preco']}, uf from bronze.t") == [("", "30", "RJ")]


def test_private_columns_are_marked_and_a_typo_fails(medallion):
    medallion.write("v.csv", "id,CPF do Cliente,Salário\n1,2,3\n")
    load(medallion, bronze("v.csv", pii=["CPF do Cliente"], hidden=["salario"]))
    columns = medallion.entry("bronze:t").shape.columns
    assert [(each.pii, each.hidden) for each in columns[:3]] == [(False, False), (True, False), (False, True)]
    assert "`pii`" in medallion.failure(bronze("v.csv", pii=["cpf"]))


def test_rows_that_tie_with_the_cursor_are_neither_lost_nor_doubled(everywhere):
    tasks = bronze("v.csv", cursor="Versão")
    everywhere.write("v.csv", "id,Versão\na,9\nb,10\nb,10\nnone,\n")
    assert load(everywhere, tasks) == 4
    everywhere.write("v.csv", "id,Versão\na,9\nb,10\nc,10.0\nb,10\nb,10\nnone,\nlate,2\n")
    assert load(everywhere, tasks) == 2
    everywhere.write("v.csv", "id,Versão\nd,10\ne,100\n")
    assert load(everywhere, tasks) == 2
    assert sorted(column(everywhere)) == ["a", "b", "b", "b", "c", "d", "e", "none"]

    everywhere.write("v.csv", "id,Versão\nA,9\nB,10\nE,100\nnone,\n")
    assert load(everywhere, tasks, backfill="50") == 2
    assert sorted(column(everywhere)) == ["E", "a", "b", "b", "b", "c", "d", "none"]
    everywhere.write("v.csv", "id,Versão\nB,10\nE,100\n")
    load(everywhere, tasks, backfill="")
    assert column(everywhere) == ["a", "B", "E"]


@pytest.mark.parametrize(
    ("earlier", "mark", "later"),
    [
        ("31/12/2023", "02/01/2024", "01/02/2024"),
        ("12/31/2023", "01/02/2024", "02/01/2024"),
        ("2024-01-01T12:00:00+03:00", "2024-01-01T10:00:00.123456789Z", "2024-01-01T08:00:00-03:00"),
        ("9007199254740992", "9007199254740993", "10000000000000000"),
        ("9,5", "999,5", "1.000,5"),
        ("Bz", "a1", "a2"),
    ],
)
def test_cursors_compare_as_what_they_are(medallion, earlier, mark, later):
    medallion.write("v.csv", f"id;at\n1;{mark}\n2;{earlier}\n")
    load(medallion, tasks := bronze("v.csv", cursor="at"))
    medallion.write("v.csv", f"id;at\n1;{mark}\nlate;{earlier}\n3;{later}\n")
    load(medallion, tasks)
    assert column(medallion) == ["1", "2", "3"]


@pytest.mark.parametrize("cursors", [("Bz", "a1", "a2"), ("31/12/2023", "02/01/2024 10:00", "2024-02-01")])
def test_text_and_date_cursors_compare_alike_in_every_warehouse(everywhere, cursors):
    test_cursors_compare_as_what_they_are(everywhere, *cursors)


def test_a_backfill_neither_doubles_overlapping_files_nor_drops_removed_ones(medallion):
    tasks = bronze("*.csv", cursor="day")
    removed = medallion.write("1.csv", "id,day\na,1\nb,1\n")
    load(medallion, tasks)
    medallion.write("2.csv", "id,day\nb,1\nc,2\n")
    medallion.write("3.csv", "id,day\nc,2\nd,3\n")
    assert load(medallion, tasks) == 2
    removed.unlink()
    load(medallion, tasks, backfill="")
    assert column(medallion) == ["a", "b", "c", "d"]


def test_a_backfill_skips_nothing_and_a_bad_cursor_is_named(medallion):
    medallion.write("v.csv", "id\n1\n")
    load(medallion, tasks := bronze("v.csv", cursor="id"))
    medallion.write("v.csv", "id\n1\n2\n3\n")
    assert "must be a number" in medallion.failure(tasks, {"backfill": "yesterday"})
    load(medallion, tasks, backfill="3")
    assert column(medallion) == ["1", "2", "3"]
    assert "no column with the name in `cursor`" in medallion.failure(bronze("v.csv", cursor="idd"))


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        ({"source": {}}, "exactly one of"),
        ({"source": {"file": "a.csv", "topic": "b"}}, "exactly one of"),
        ({"source": {"file": "https://example.com/a.csv"}}, "use the source `api`"),
        ({"source": {"topic": "_duto-changelog"}}, "internal to Duto"),
        ({"source": {"topic": "b"}, "cursor": "id"}, "takes no cursor"),
        ({"source": {"topic": "b"}, "max_age": "1h"}, "max_age is for files"),
        ({"source": {"api": "https://example.com"}, "load": "incremental"}, "a column that rises"),
        ({"source": {"api": {"url": "https://example.com", "paging": {"next": "a"}}}}, "goes with the type"),
        ({"source": {"gcs": {"bucket": "acme", "path": "../a.csv"}}}, "lies within `folder`"),
    ],
)
def test_settings_that_cannot_work_are_refused(task, cause):
    with pytest.raises(ValidationError, match=cause):
        Bronze.model_validate({"bronze": "t"} | task)
