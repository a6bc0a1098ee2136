"""Tests the parsing and writing of YAML and JSON documents, and their limits."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from duto_controlplane.documents.files import read_pipeline
from duto_controlplane.documents.parsing import MAX_BYTES, MAX_DEPTH, MAX_VALUES, parse_document, to_yaml
from duto_controlplane.errors import ApiError


def load(text, is_json=False):
    return parse_document(text.encode() if isinstance(text, str) else text, is_json=is_json)


def error_for(text, is_json=False):
    with pytest.raises(ApiError) as caught:
        load(text, is_json)
    return caught.value


@pytest.mark.parametrize(
    "text", ["no", "on", "y", "0042", "12:30", "2024-01-02", "1.10", "1e3", "0x1F", "1_000", ".inf"]
)
def test_yaml_keeps_as_text_what_only_looks_like_something_else(text):
    assert load(f"a: {text}") == {"a": text}


def test_yaml_has_the_values_of_json_and_keys_are_text():
    assert load("{1: -7, true: 1.5, null: [true, ~, !!str 1]}") == {"1": -7, "true": 1.5, "null": [True, None, "1"]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize(("text", "is_json"), [("a: |\n  São\n  b\n\n", False), ('{\n"a": "São\\nb\\n"}\n', True)])
def test_a_file_as_windows_saves_it_reads_the_same(text, is_json, end, encoding):
    assert load(text.replace("\n", end).encode(encoding), is_json) == {"a": "São\nb\n"}


@pytest.mark.parametrize(
    ("text", "is_json", "cause"),
    [
        ("a: 1\nb: 2\na: 3", False, "line 3: 'a' is given twice"),
        ("1: a\n'1': b", False, "given twice"),
        ("a: {<<: {k: 1, k: 2}}", False, "given twice"),
        ('{"a": {"b": 1, "b": 2}}', True, "'b' is given twice"),
        ("a: 1\n\tb: 2", False, "line 2"),
        ("a:\n\t- b", False, "spaces and not tabs"),
        ("table: {schema}.{table}", False, "quote a template"),
        ("a: 1\n---\nb: 2", False, "another document"),
        ("a: *nowhere", False, "undefined alias"),
        ("? [a]\n: 1", False, "line 1"),
        ("", False, "must be a mapping"),
        ("[]", True, "must be a mapping"),
        ('{"a": 1,}', True, "line 1"),
        ('{"a": NaN}', True, "JSON"),
        ('{"a": 1e999}', True, "JSON"),
        ('{"a": "\\ud800"}', True, "UTF-8"),
        ("a: São".encode("cp1252"), False, "Save it as UTF-8"),
        ('{"a": "São"}'.encode("cp1252"), True, "Save it as UTF-8"),
    ],
)
def test_bad_syntax_is_refused_with_its_cause(text, is_json, cause):
    error = error_for(text, is_json)
    assert (error.code, cause in str(error), "\n" in str(error)) == ("syntax", True, False), error


@pytest.mark.parametrize("tag", ["!!bool", "!!timestamp", "!!int", "!!binary", "!secret", "!!python/name:os.getcwd"])
def test_a_tag_is_refused_without_its_value(tag):
    message = str(error_for(f"a: 1\nb: {tag} hunter2"))
    assert "line 2: tags are not supported" in message
    assert "hunter2" not in message


def test_aliases_are_copies_and_a_merge_may_be_overridden():
    document = load("deep: {x: &base {<<: {k: 1, j: 1}, k: 2}}\nb: {<<: *base, j: 3}\nc: *base")
    assert document == {"deep": {"x": {"k": 2, "j": 1}}, "b": {"k": 2, "j": 3}, "c": {"k": 2, "j": 1}}
    assert document["c"] is not document["deep"]["x"]


@pytest.mark.parametrize("level", ["a{n}: &a{n} [{refs}]", "a{n}: &a{n} {{<<: [{refs}]}}"])
def test_an_alias_bomb_is_refused(level):
    levels = [level.format(n=n, refs=", ".join([f"*a{n - 1}"] * 9)) for n in range(1, 25)]
    assert error_for("\n".join(["a0: &a0 {k: v}", *levels])).status == 413


@pytest.mark.parametrize(
    ("text", "is_json"),
    [
        (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 1000}]", False),
        (json.dumps({"a": [0] * MAX_VALUES}), True),
        ("#" * (MAX_BYTES + 1), False),
    ],
    ids=["long alias", "many values", "many bytes"],
)
def test_too_much_is_refused(text, is_json):
    assert error_for(text, is_json).code == "too_large"


@pytest.mark.parametrize("is_json", [True, False])
def test_depth_is_limited(is_json):
    def nested(depth):
        return '{"a": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"

    assert load(nested(MAX_DEPTH), is_json)
    assert {error_for(nested(depth), is_json).code for depth in (MAX_DEPTH + 1, 200_000)} == {"too_deep"}


def test_an_alias_of_itself_is_refused():
    assert error_for("a: &a [*a]").code == "too_deep"


TEXTS = st.text(max_size=8) | st.text("a1 \t\n\r#:-.\x85\u2028", max_size=8)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS


@settings(max_examples=200)
@given(st.dictionaries(TEXTS, SCALARS | st.lists(SCALARS, max_size=3), max_size=4))
def test_what_is_written_reads_back_the_same(document):
    assert load(to_yaml(document)) == document


def test_code_with_tabs_is_written_as_a_block():
    assert to_yaml({"source": "func f() {\n\treturn\n}\n"}) == "source: |\n  func f() {\n  \treturn\n  }\n"


def pipeline_file(folder, code):
    (folder / "pipeline.yaml").write_text("nodes: [{config: {source: {file: f.go}}}, 7]")
    if code is not None:
        (folder / "f.go").write_bytes(code)
    return folder


@pytest.mark.parametrize("code", [b"a\nb\n", b"\xef\xbb\xbfa\r\nb\r\n"])
def test_source_is_read_from_beside_the_file(tmp_path, code):
    assert read_pipeline(pipeline_file(tmp_path, code))["nodes"] == [{"config": {"source": "a\nb\n"}}, 7]


@pytest.mark.parametrize(
    ("code", "cause"),
    [(None, "No such file"), (b"\xe3o", "not UTF-8"), (b"x" * (MAX_BYTES + 1), "larger than")],
    ids=["absent", "latin-1", "large"],
)
def test_a_source_that_cannot_be_read_is_named(tmp_path, code, cause):
    with pytest.raises(ApiError, match=rf"f\.go .*{cause}"):
        read_pipeline(pipeline_file(tmp_path, code))
