"""Tests the messages and dead letters that the files Input makes of a file's content."""

import json
import tracemalloc

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from duto_controlplane.kafka.dead_letter_causes import error_cause
from duto_nodes.inputs.files import FilesConfig
from duto_nodes.inputs.files.batches import batches
from duto_nodes.inputs.files.rows import file_rows
from duto_nodes.sources.files import json_stream
from duto_nodes.sources.files.json_envelopes import records_of
from duto_nodes.sources.files.reading import Reading
from duto_nodes.sources.files.text import MAX_LINE_LENGTH
from duto_runtime import MAX_MESSAGE_BYTES, Misconfigured


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "copy"

    def rows(name, content, **settings):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        config = FilesConfig.model_validate({"gcs": {"bucket": "acme", "path": "*"}, **settings})
        return file_rows(path, name, config, lambda warning: None)

    return rows


def outcome(rows):
    """Returns each message's line, key and value, and the dead letters."""
    (*found,) = batches(rows, "f", "digest", 0)
    messages = [(int(m.header("duto-line")), m.key, m.value.decode()) for batch in found for m in batch.messages]
    return messages, [letter for batch in found for letter in batch.rejected]


def test_a_csv_row_is_an_object_of_its_texts_and_a_bad_row_costs_only_itself(rows):
    content = """Preços de março

 SKU ;preço;preço;;nota;
007;19.90;1.234,50;;"a;""b""
c";
8;1;2;3
9;1;2;3;4;5
10;"1"x;2;3;4
;1;2;3;4

11;;;;
"""
    messages, letters = outcome(rows("a.csv", content.encode("latin-1"), encoding="latin-1", key="sku", skip_rows=2))
    assert messages == [
        (4, b"007", r'{"SKU":"007","preço":"19.90","preço_2":"1.234,50","column_4":"","nota":"a;\"b\"\nc"}'),
        (11, b"11", '{"SKU":"11","preço":"","preço_2":"","column_4":"","nota":""}'),
    ]
    assert [(letter.value, reason) for letter, reason in letters] == [
        (b"8;1;2;3", "f, line 6: the header has 5 fields, and the row has 4"),
        (b"9;1;2;3;4;5", "f, line 7: the header has 5 fields, and the row has 6"),
        (b'10;"1"x;2;3;4', 'f, line 8: a quote is not closed, or is inside a quoted field. Write it there as ""'),
        (b";1;2;3;4", 'f, line 9: the column "sku", which `key` names, is empty'),
    ]


@pytest.mark.parametrize("name", ['tela 15"', "a\\b", "preço\nunitário", "__class__"])
def test_any_header_name_becomes_a_field(rows, name):
    ((_, _, value),), _ = outcome(rows("a.csv", 'id,"{}"\n1,2\n'.format(name.replace('"', '""'))))
    assert json.loads(value) == {"id": "1", name: "2"}


@pytest.mark.parametrize(
    ("name", "form", "separator"), [("a.ndjson", "{}", "\n"), ("a.json", '{{"total":9,"dados":[{}]}}', ",\n")]
)
def test_a_json_row_keeps_its_bytes_and_a_bad_row_costs_only_itself(rows, name, form, separator):
    good = ['{"c": {"id": 7.0}, "v": 19.90}', '{"c":{"id":"\\u00e3"},"v":0.1000000000000000055511}']
    bad = ['{"c":{"id":1},"v":NaN}', "[1]", '{"v":1}', '{"c":{"id":null}}', '{"a":' * 300 + "1" + "}" * 300]
    messages, letters = outcome(rows(name, form.format(separator.join([good[0], *bad, good[1]])), key="c.id"))
    assert messages == [(1, b"7.0", good[0]), (7, "ã".encode(), good[1])]
    assert [letter.value.decode() for letter, _ in letters] == bad
    causes = ["not valid JSON", "not a JSON object", 'no field "c.id"', "has null in", "nested deeper"]
    for line, (cause, (_, reason)) in enumerate(zip(causes, letters, strict=True), 2):
        assert reason.startswith(f"f, line {line}: ")
        assert cause in reason


def test_records_are_found_in_each_line_and_each_document_and_their_letters_stay_apart(rows):
    messages, letters = outcome(rows("a.ndjson", '{"r":[{"a":1},2,3]}\n{"s":1}\n{"r":{"a":4}}', records="r"))
    assert messages == [(1, None, '{"a":1}'), (3, None, '{"a":4}')]
    assert len({(letter.topic, letter.offset) for letter, _ in letters}) == 3
    documents = '{\n"a.b":{"r":[{"a":1}]}}\n{\n"x":[[]],"a":{"b":{"r":{"a":2}}}}'
    assert outcome(rows("a.json", documents, records="a.b.r"))[0] == [(2, None, '{"a":1}'), (4, None, '{"a":2}')]
    assert [line for line, *_ in outcome(rows("a.json", documents))[0]] == [1, 3]


@pytest.mark.parametrize(
    ("name", "start", "form"), [("a.csv", "a,b\n", '1,"{}"\n'), ("a.ndjson", "", '{{"a":"{}"}}\n')]
)
def test_a_row_of_any_length_is_one_dead_letter(rows, name, start, form):
    sizes = [1, MAX_MESSAGE_BYTES, MAX_LINE_LENGTH + 5, 2]
    messages, letters = outcome(rows(name, start + "".join(form.format("x" * size) for size in sizes), delimiter=","))
    assert [line - start.count("\n") for line, *_ in messages] == [1, 4]
    assert [(len(letter.value), "1 MiB" in reason) for letter, reason in letters] == [(MAX_MESSAGE_BYTES, True)] * 2


@pytest.mark.parametrize(
    ("name", "content", "options", "error"),
    [
        ("a.csv", b"a,b\n" + b"1,2\n" * 300_000 + b"\xe3,2\n", {}, "not utf-8 text. Set `encoding`"),
        ("a.csv", "a,b\n1,2\n", {"key": "id"}, 'no column "id". Correct `key`'),
        ("a.json", '[{"a":1},\n {"a":2}', {}, "cut short"),
        ("a.json", '[{"a":1},\n {"a":2,}]', {}, "line 2, column [89]"),
        ("a.json", '[{"a":1},\n {"a":2} {"a":3}]', {}, "line 2, column 10"),
        ("a.json", '{"r":[{"a":1}]}', {"records": "s"}, "no array or object at `s`"),
        ("a.json", '[{"a":1},' + "[" * 100_000, {}, "nested deeper"),
        ("a.json", '[{"a":1},"' + "x" * 2 * MAX_LINE_LENGTH, {}, "over the limit"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_cannot_be_read_to_its_end_fails_before_its_first_row(rows, name, content, options, error):
    with pytest.raises(Misconfigured, match=error):
        next(rows(name, content, **options))


_NAMES = st.sampled_from(["data", "itens", "id", "total", 'a"\\', "ç"])
_SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | _NAMES
_VALUES = st.recursive(_SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_NAMES, inner, max_size=3))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.dictionaries(_NAMES, _VALUES) | st.lists(_VALUES), st.sampled_from([None, 1]), st.integers(1, 40))
def test_streaming_finds_the_records_that_a_bronze_does_wherever_the_blocks_end(
    tmp_path_factory, document, indent, block
):
    text = json.dumps(document, indent=indent)
    (path := tmp_path_factory.getbasetemp() / "document.json").write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_stream, "_BLOCK", block)
        streamed = list(json_stream.stream_records(path, Reading(), lambda warning: None))
    expected = records_of(msgspec.Raw(text.encode()), lambda warning: None)
    assert [record for _, record in streamed] == [str(record, "utf-8") for record in expected]
    assert all(record.partition("\n")[0] in text.split("\n")[line - 1] for line, record in streamed)


@pytest.mark.parametrize(
    ("name", "form", "row"),
    [("a.csv", "a,b\n{}", "1,{}\n"), ("a.ndjson", "{}", '{{"a":"{}"}}\n'), ("a.json", "[\n{}{{}}]", '{{"a":"{}"}},')],
)
def test_memory_does_not_grow_with_the_file(rows, name, form, row):
    content = form.format(row.format("x" * 10_000) * 3000).encode()
    tracemalloc.start()
    try:
        count = sum(1 for _ in rows(name, content))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert count >= 3000
    assert peak < len(content) / 4


def test_rows_that_are_bad_in_the_same_way_have_one_cause(rows):
    _, letters = outcome(rows("a.csv", "a,b\n1,2\n3,4\n5,6\n7\n8\n"))
    assert [error_cause(reason).text for _, reason in letters] == [
        "f, line …: the header has … fields, and the row has …"
    ] * 2
