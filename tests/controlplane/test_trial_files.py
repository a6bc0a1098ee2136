"""Tests the files that `duto try` reads and writes."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from duto_controlplane.errors import ApiError
from duto_controlplane.trials.cases import read_cases
from duto_controlplane.trials.comparing import compare
from duto_controlplane.trials.differences import Differ
from duto_controlplane.trials.message_files import read_messages
from duto_controlplane.trials.models import Trial
from duto_controlplane.trials.runner import FinalResult, Outcome
from duto_controlplane.trials.saving import save_cases
from duto_runtime import Message
from duto_runtime.secrets.redaction import Redactor

ORDERS = ['{"id": 1, "preco": 19.90}', '{"id": 2, "cidade": "São\u2028Paulo"}']


def values(path, content, limit=10, room=10_000):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    entries, has_more = read_messages(path, limit, room)
    return [each["value"] for each in entries] + ["more"] * has_more


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "layout", ["{}\n{}", "\r\n{}\r\n \r\n{}\r\n\r\n", "{}\r{}\r", "[{},{}]", "[\r\n {},\r\n {}\r\n]\r\n"]
)
def test_messages_are_read_as_written_however_the_file_was_saved(tmp_path, layout, encoding):
    assert values(tmp_path / "orders.json", layout.format(*ORDERS).encode(encoding)) == ORDERS


def test_one_line_is_one_message_in_ndjson_and_a_long_file_is_read_in_part(tmp_path):
    assert values(tmp_path / "a.ndjson", "[1, 2]\n") == ["[1, 2]"]
    assert values(tmp_path / "a.json", '{\n "items": [1.50]\n}\n') == ['{\n "items": [1.50]\n}']
    assert values(tmp_path / "a.ndjson", "1\n" * 9_000_000, limit=2) == ["1", "1", "more"]
    assert values(tmp_path / "a.ndjson", "1\n2\n3\n", room=30) == ["1", "2", "more"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'{"id": 1}\n\n{"id": 2,}\n', "line 3 is not JSON: trailing comma"),
        (b'[\n{"id": 1},\n{"id": 2}\n', "line 3 is not JSON: it ends too soon"),
        (b"id;uf\n1;SP\n", "line 1 is not JSON: invalid character at 'id;uf'"),
        ('{"uf": "Pará"}'.encode("cp1252"), "Save it as UTF-8"),
        (b" \n", "has no messages"),
        (b"[]", "has no messages"),
        (b"[" * 100_000, "nests too deeply"),
        (b'"%s"' % (b"x" * 10_000), "does not fit a request"),
    ],
    ids=lambda each: str(each)[:30],
)
def test_a_file_that_is_not_messages_is_refused_with_the_cause(tmp_path, content, words):
    with pytest.raises(ApiError, match=words):
        values(tmp_path / "orders.json", content)


def trial_of(*messages):
    """Returns the trial of a Transform that changes nothing."""
    outcomes = [Outcome(message, [FinalResult("n2-out", [3], message)]) for message in messages]
    items = [compare("n1-out", None, outcome, Differ([], Redactor()), Redactor()) for outcome in outcomes]
    about = {"version": None, "published_error": None, "counts": {}, "printed": [], "secrets": [], "stateful": False}
    return Trial.model_validate_json(Trial(items=items, **about).model_dump_json(exclude_unset=True))


AWKWARD = [
    "19.90",
    "1e5",
    "-0",
    "null",
    "~",
    "true",
    "<<",
    "a\n",
    "a\n\n",
    " a\n \n\tb",
    "a\r\nb",
    "\ufeff",
    "...\n",
    "",
]
TEXTS = st.sampled_from(AWKWARD) | st.text() | st.text(" \n\t\r#:-.|a\x85\x1c\u2028")
BYTES = st.none() | st.binary() | TEXTS.map(str.encode)


@settings(max_examples=80)
@given(st.lists(st.tuples(BYTES, BYTES, st.dictionaries(TEXTS, BYTES, max_size=2)), min_size=2, max_size=2))
def test_any_message_survives_being_saved_byte_for_byte(tmp_path_factory, pair):
    path = tmp_path_factory.mktemp("saved") / "p.test.yaml"
    parts = [(key, value, list(headers.items())) for key, value, headers in pair]
    for each in parts:
        save_cases(path, trial_of(Message(*each)), [], dict)
    cases = read_cases(path).cases
    assert [case.input.parts() for case in cases] == (parts[:1] if parts[0] == parts[1] else parts)
    assert [case.expect[0].parts() for case in cases] == [case.input.parts() for case in cases]


@pytest.mark.parametrize(
    "before",
    [
        "# mine\ncases:\n- input: {value: 1.50}  # mine\n  expect: []",
        "# mine\r\ncases:\r\n    -   input: {value: 1.50}\r\n        expect: []\r\n\r\n# mine\r\nignore: [key]\r\n",
        "\ufeff---\n# mine\ncases: [{input: {value: 1.50}, expect: []}]  # mine\n...\n",
        "# mine\ncases:  # mine\nsecrets: {a: b}\n",
        "# mine\nsecrets: {a: b}",
    ],
)
def test_saving_adds_to_a_file_and_keeps_what_it_has(tmp_path, before):
    (path := tmp_path / "p.test.yaml").write_bytes(before.encode())
    had = read_cases(path)
    assert save_cases(path, trial_of(Message(b"k", b"new")), [], dict).added == 1
    again = save_cases(path, trial_of(Message(b"k", b"new")), [], dict)
    assert (again.added, again.known) == (0, 1)
    now = read_cases(path)
    assert (now.cases[:-1], now.cases[-1].input.value) == (had.cases, "new")
    assert (now.ignore, now.secrets, path.read_text().count("# mine")) == (
        had.ignore,
        had.secrets,
        before.count("# mine"),
    )


@pytest.mark.parametrize("before", ["name: vendas\nnodes: []\n", json.dumps({"cases": []})])
def test_a_file_that_cannot_be_added_to_is_left_alone(tmp_path, before):
    (path := tmp_path / "p.yaml").write_text(before)
    with pytest.raises(ApiError):
        save_cases(path, trial_of(Message(b"k", b"new")), [], dict)
    assert path.read_text() == before


def test_cases_that_could_not_be_read_back_are_not_saved(tmp_path):
    with pytest.raises(ApiError, match="would pass 16 MiB"):
        save_cases(tmp_path / "p.yaml", trial_of(*(Message(None, b"%d" % n * 2**20) for n in range(9))), [], dict)
    assert not list(tmp_path.iterdir())
