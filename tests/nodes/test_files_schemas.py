"""Tests that one node's files share one schema, across files, restarts and copies."""

import io
import json
import time
from decimal import Decimal

import duckdb
import fastavro
import pyarrow.parquet as pq
import pytest

from duto_nodes.formats.changes import Kind, SourceType
from tests.support.change_events import change
from tests.support.file_writer import NOON, Writer, message, messages, seal

typed = pytest.mark.parametrize("format", ["avro", "parquet"])
tabular = pytest.mark.parametrize("format", ["csv", "avro", "parquet"])


def deliver(home, *files, **settings):
    """Sends each file from a new writer. Returns the last writer, and the reasons for dead letters."""
    reasons = []
    for number, values in enumerate(files):
        writer = Writer(home, **settings)
        sent = [each if hasattr(each, "key") else message(each) for each in values]
        reasons += writer.deliver(sent, str(number), NOON + number).values()
    return writer, reasons


def read(writer):
    """Returns the distinct schemas of the files, and all their rows."""
    schemas, rows = set(), []
    for content in writer.files().values():
        if writer.config.format == "avro":
            reader = fastavro.reader(io.BytesIO(content))
            schemas.add(json.dumps(reader.writer_schema))
            rows += reader
        else:
            table = pq.read_table(io.BytesIO(content))
            schemas.add(str(table.schema))
            rows += table.to_pylist()
    return schemas, rows


def test_duckdb_reads_a_folder_of_parquet_as_one_table(tmp_path):
    files = ['{"total":10,"desconto":null}'], ['{"total":10.5,"desconto":2}'], ['{"total":9007199254740993}']
    writer, reasons = deliver(tmp_path, *files, format="parquet")
    assert (len(writer.files()), reasons) == (3, [])
    found = duckdb.read_parquet(f"{writer.disk.root}/**/*.parquet").fetchall()
    assert found == [(10, None), (Decimal("10.5"), "2"), (9007199254740993, None)]


@typed
@pytest.mark.parametrize("columns", [[], ["total", "desconto"]])
def test_later_files_have_the_first_ones_schema(tmp_path, format, columns):
    files = ['{"total":10,"desconto":null}'], ['{"desconto":2,"total":59.699999999999996}'], ['{"desconto":"x"}']
    writer, reasons = deliver(tmp_path, *files, format=format, columns=columns)
    schemas, rows = read(writer)
    assert (len(schemas), reasons) == (1, [])
    assert [tuple(row.values()) for row in rows] == [(10, None), (Decimal("59.699999999999996"), "2"), (None, "x")]


@typed
def test_a_value_that_cannot_fit_is_a_dead_letter_and_adds_no_column(tmp_path, format):
    bad = ['{"n":"007","a":1}', '{"n":true}', '{"n":1e-30}', '{"n":1e20}', '{"ok":"true"}', '{"ok":1}']
    bad += ['{"f":9007199254740993}', '{"f":"1.5"}']
    first = '{"n":7,"ok":true,"f":0.30000000000000004}'
    writer, reasons = deliver(tmp_path, [first], [*bad, '{"f":5.5e-170}'], format=format)
    assert len(reasons) == len(bad)
    assert reasons[0].startswith("the field 'n' does not fit decimal(38,18)")
    schemas, rows = read(writer)
    assert (len(schemas), rows) == (1, [json.loads(first), {"n": None, "ok": None, "f": 5.5e-170}])
    assert Writer(tmp_path, format=format, types={"n": "text"}).deliver(messages(bad[0]), "fixed") == {}


def test_csv_keeps_its_columns_in_order_and_adds_new_ones_last(tmp_path):
    writer, _ = deliver(tmp_path, ['{"a":1,"b":2}'], ['{"c":3,"b":"x","a":4}'], ['{"b":5}'], format="csv")
    assert list(writer.files().values()) == [b"a,b\r\n1,2\r\n", b"a,b,c\r\n4,x,3\r\n", b"a,b,c\r\n,5,\r\n"]


@typed
def test_copies_that_run_together_agree(tmp_path, format):
    one, other = Writer(tmp_path, format=format), Writer(tmp_path, format=format)
    one.stage(messages('{"a":1}'))
    assert list(other.stage(messages('{"b":true,"a":2.5}', '{"a":"x"}'))) == [1]
    one.send(seal("one"))
    other.send(seal("other", NOON + 1))
    schemas, rows = read(one)
    assert (len(schemas), rows) == (1, [{"a": 1, "b": None}, {"a": 2.5, "b": True}])


@tabular
def test_a_retried_file_is_the_same_after_the_schema_has_grown(tmp_path, format):
    sent, writer = [*messages('{"a":1}', '{"a":"x","b":1}', '{"c":null}')], Writer(tmp_path, format=format)
    rejections = {
        at: reason for at, each in enumerate(sent) for reason in writer.stage([each]).values()
    }  # fmt: skip
    sealed = seal(time=time.time_ns() // 1_000_000)
    writer.send(sealed)
    first = writer.files()
    writer.stage(messages('{"d":1}'))
    for name in first:
        (writer.disk.root / name).unlink()

    again = Writer(tmp_path, format=format)
    assert again.stage(sent) == rejections
    again.send(sealed)
    assert again.files() == first


def test_each_table_in_the_path_has_its_own_schema(tmp_path):
    events = [change({"id": 1}, {}, {}, "a"), change({"id": "x"}, {"n": 1}, {}, "b")]
    writer, reasons = deliver(tmp_path, events[:1], events[1:], format="parquet", path="{table}_{date}_{value.id}")
    assert ([list(row)[:2] for row in read(writer)[1]], reasons) == ([["id", "_deleted"], ["id", "n"]], [])


def test_change_events_give_their_types_and_mark_deletes_and_untouched_values(tmp_path):
    types = {"id": SourceType(Kind.INT32), "total": SourceType(Kind.DECIMAL, 12, 2), "f": SourceType(Kind.FLOAT64)}
    partial = change({"id": 1}, {"f": "-Infinity"}, types)
    partial.headers.append(("duto-unchanged", b'["total"]'))
    files = [change({"id": 1}, {"total": None, "f": 1}, types)], [change({"id": 1}, {"total": 1.5}, types), partial]
    writer, _ = deliver(tmp_path, *files, [change({"id": 1}, None, types)], format="parquet")
    assert duckdb.read_parquet(f"{writer.disk.root}/**/*.parquet").fetchall() == [
        (1, None, 1, None, None),
        (1, 1.5, None, None, None),
        (1, None, float("-inf"), None, '["total"]'),
        (1, None, None, True, None),
    ]
    assert "Add _unchanged" in Writer(tmp_path, format="csv", columns=["id", "total"]).deliver([partial])[0]


@typed
def test_one_message_cannot_use_up_the_columns(tmp_path, format):
    nulls, numbers = ({f"{name}{n}": value for n in range(1599)} for name, value in (("a", None), ("b", 1)))
    odd = {"_extra": 1, "x" * 300: 2}
    writer, reasons = deliver(
        tmp_path, *([json.dumps(each)] for each in (nulls, numbers, odd | {"n": 3})), format=format
    )
    first, second, last = read(writer)[1]
    assert (json.loads(first["_extra"]), len(json.loads(second["_extra"])), reasons) == (nulls, 599, [])
    assert (last["n"], json.loads(last["_extra"])) == (3, odd)


def test_fields_past_the_last_column_are_kept(tmp_path):
    wide = [json.dumps({f"f{n}": 1 for n in range(start, start + 1000)}) for start in (0, 1000)]
    writer, _ = deliver(tmp_path, wide, ['{"f0":2,"late":3}'], format="parquet")
    row = read(writer)[1][-1]
    assert (len(row), row["f0"], row["_extra"]) == (2001, 2, '{"late":3}')
