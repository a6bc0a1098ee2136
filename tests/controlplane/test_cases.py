"""Tests `duto test`. No test here has a server or a broker."""

import shutil
from pathlib import Path
from textwrap import dedent

import pytest

from duto_controlplane.trials import testing
from tests.support.duto import http_input, postgres
from tests.support.mirrored_source import mirror
from tests.support.trials import changes, python, write_pipeline

EXAMPLES = Path(__file__).parents[2] / "examples"


def write(folder, cases, *nodes):
    (folder / "pipeline.test.yaml").write_text(dedent(cases))
    return write_pipeline(folder, *nodes or (http_input(), python(2, ["n1"])))


def test_the_go_example_passes_and_a_broken_function_fails_it(run, tmp_path):
    assert run("test", EXAMPLES / "vendas") == "4 cases passed.\n"
    folder = shutil.copytree(EXAMPLES / "vendas", tmp_path / "vendas")
    source = (folder / "process.go").read_text()
    (folder / "process.go").write_text(source.replace("FloatString(2)", "FloatString(1)").replace("<= 0", "< 0"))
    output = run("test", folder / "pipeline.test.yaml", code=1)
    assert "case 1, an order gets its total and a tidy state code\n  value.total: expected 39.80, got 39.8\n" in output
    assert 'rejected: expected "quantidade must be a positive number", got nothing' in output
    assert output.endswith("1 case passed, 3 failed.\n")


def test_a_case_may_name_any_table_of_a_pattern(run, tmp_path):
    cases = "cases: [{input: {topic: n1-vendas-itens, key: a, value: {id: 1}}, expect: [{value: {id: 1}}]}]"
    assert run("test", write(tmp_path, cases, mirror("erp"), python(2, ["n1"]))) == "1 case passed.\n"


def test_chains_routes_and_secrets_work_as_when_published(run, tmp_path):
    router = """
        import os
        def process(message):
            order = message.json()
            assert "SECOND" not in os.environ
            message.headers["first"] = os.environ["FIRST"]
            for _ in range(order.get("copies", 1)):
                yield message.replace(route=order.get("route", ""))
    """
    marker = """
        import os, duto
        def process(message):
            assert "FIRST" not in os.environ
            if message.json().get("bad"):
                raise ValueError("refused with " + os.environ["SECOND"])
            return duto.Message(value=[message.topic, message.headers["first"]], key=message.key, headers={"a": "b"})
    """
    cases = """
        secrets: {first: fake-token-1, second: 20.50}
        cases:
          - input: {value: {id: 1}}
            expect: {topic: n2-out, key: 1, value: {id: 1}, headers: {first: fake-token-1}}
          - input:
              value: {id: 2, route: large, copies: 2}
              headers: {traceparent: &trace 00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01}
            expect:
              - {topic: n3-out, value: [p-n2-large, fake-token-1], headers: {a: b, traceparent: *trace}}
              - {key: 2}
          - {input: {value: {id: 3, copies: 0}}, expect: []}
          - {input: {value: {id: 4, route: nowhere}}, rejected: "n2: the function's result cannot be sent"}
          - {input: {value: {id: 5, route: large, bad: true}}, rejected: "n3: ValueError at line 99: refused with ***"}
          - input: {topic: n2-large, key: null, value: {}, headers: {first: direct}}
            expect: {key: null, value: [p-n2-large, direct]}
          - {input: {value: {id: 7}}, expect: {topic: n3-out, headers: {first: other}}}
    """
    nodes = [
        http_input(auth={"type": "bearer", "token": {"secret": "needs-no-placeholder"}}),
        python(3, ["n2-large"], marker, env={"SECOND": {"secret": "second"}}),
        python(2, ["n1"], router, routes=["large"], env={"FIRST": {"secret": "first"}}),
        postgres(4, ["n2-out", "n3"], "nor-this"),
    ]
    report = run("test", write(tmp_path, cases, *nodes), "--json", code=1)
    assert list(map(changes, report.items)) == [
        *[[]] * 6,
        [("topic", '"n3-out"', '"n2-out"'), ("headers.first", '"other"', '"***"')],
    ]
    output = run("test", write(tmp_path, cases.replace("second: 20.50", "other: x"), *nodes), code=1)
    assert "Add `secrets: {second: VALUE}`" in output


def test_what_counts_as_a_difference(run, tmp_path):
    cases = """
        ignore: [value.at]
        cases:
          - {input: {value: '{"b": [1, 2], "a": 1e-7, "at": 1}'}, expect: {value: {a: 1e-7, b: [1, 2]}}}
          - {input: {value: {cep: 01310, ok: no, day: 2026-01-02}}, expect: {value: '{"cep":"01310","ok":"no","day":"2026-01-02"}'}}
          - {input: {value: [{id: 1, n: 1}]}, expect: {value: [{id: 2, n: 1}]}, ignore: "value[*].id"}
          - {input: {value_base64: /wA=}, expect: {value_base64: /wA=}}
          - {input: {value: {a: 0.10, b: 1, c: "1", d: null}}, expect: {value: {a: 0.1, b: true, c: 1}}}
          - {input: {value: null}, expect: {value: ""}}
          - {input: {value: "null"}, expect: {value: null}}
          - {input: {value_base64: /wA=}, expect: {value_base64: /wE=}}
          - {input: {value: x}, expect: []}
          - {input: {value: x}, expect: [{value: x}, {value: y}], rejected: true}
    """  # noqa: E501
    report = run("test", write(tmp_path, cases, http_input(key=None), python(2, ["n1"])), "--json", code=1)
    assert list(map(changes, report.items)) == [
        *[[]] * 4,
        [("value.a", "0.1", "0.10"), ("value.b", "true", "1"), ("value.c", "1", '"1"'), ("value.d", None, "null")],
        [("value", '""', "null")],
        [("value", "null", '"null"')],
        [("value", "base64:/wE=", "base64:/wA=")],
        [("result", None, '"x"')],
        [("rejected", '"any error"', None), ("result", '"y"', None)],
    ]


def test_faust_keeps_its_state_from_case_to_case(run, tmp_path):
    (cases := tmp_path / "totals.yaml").write_text(
        dedent("""
        cases:
          - input: {value: {uf: SP, preco: 19.90, quantidade: 2, criado_em: "2025-03-01T10:15:00Z"}}
            expect: {key: SP, value: {uf: SP, hora: "2025-03-01T10:00:00Z", receita: 39.80}}
          - input: {value: {uf: SP, quantidade: 1, criado_em: "2025-03-01T10:16:00Z"}}
            rejected: KeyError
          - input: {value: {uf: RJ, preco: 5.00, quantidade: 1, criado_em: "2025-03-01T10:17:00Z"}}
            expect: {value: {uf: RJ, hora: "2025-03-01T10:00:00Z", receita: 5.00}}
          - input: {value: {uf: SP, preco: 0.20, quantidade: 1, criado_em: "2025-03-01T10:18:00Z"}}
            expect: {value: {uf: SP, hora: "2025-03-01T10:00:00Z", receita: 40.00}}
        """)
    )
    assert run("test", EXAMPLES / "receita-por-uf", cases) == "4 cases passed.\n"


@pytest.mark.parametrize(
    ("cases", "words"),
    [
        ("", "has no cases"),
        ("cases: []", "has no cases"),
        ("- input: {value: 1}", "must be a mapping, with a list under `cases`"),
        ("cases: [{input: {value: 1}}]", "case 1: say what must become of it"),
        ("cases: [{input: {value: 1}, expect: }]", "case 1: say what must become of it"),
        ("cases: [{input: {value: 1}, expected: []}]", "Did you mean expect?"),
        ("cases: [{input: {id: 1}, expect: []}]", "case 1 input: put the message's fields under `value`"),
        ("cases: [{input: {key: 1}, expect: []}]", "give its `value`"),
        ("cases: [{input: {value_base64: '!'}, expect: []}]", "input.value_base64: is not base64"),
        ("cases: [{input: {value: 1, topic: n7}, expect: []}]", 'case 1 input: "n7" names no topic'),
        ("cases: [{input: {value: 1}, expect: [], ignore: [total]}]", "like value.updated_at"),
        ("cases:\n\t- input: 1", "line 2"),
        (f"cases: [&c {{input: {{value: 1}}, expect: []}}{', *c' * 1000}]", "at most 1000"),
        (f"cases: [{{input: {{value: {'x' * 2**20}x}}, expect: []}}]", "the limit is 1,048,576"),
    ],
    ids=lambda text: text[:40],
)
def test_a_file_that_would_check_nothing_or_is_miswritten_fails(run, tmp_path, cases, words):
    assert words in run("test", write(tmp_path, cases), code=1)


def test_a_pipeline_that_cannot_run_fails_with_the_cause(run, tmp_path, monkeypatch):
    def outcome(*nodes):
        return run("test", write(tmp_path, "cases: [{input: {value: {id: 1}}, expect: []}]", *nodes), code=1)

    assert "there are no cases in" in run("test", write_pipeline(tmp_path, http_input(), python(2, ["n1"])), code=1)
    assert "has no Transform" in outcome(http_input(), postgres(2, ["n1"], "x"))
    assert "n2 config.source: line 1" in outcome(http_input(), python(2, ["n1"], "def process(:"))
    assert "Choose from: n1-out, n3-out" in outcome(http_input(), http_input(3), python(2, ["n1", "n3"]))
    assert "No module named 'absent'" in outcome(http_input(), python(2, ["n1"], "import absent\ndef process(m): ..."))
    flood = "def process(message):\n    return [message] * 20_001"
    assert "more than 20,000 messages" in outcome(http_input(), python(2, ["n1"], flood))
    monkeypatch.setattr(testing, "RUN_SECONDS", 1)
    assert "took more than 1 s" in outcome(http_input(), python(2, ["n1"], "def process(m):\n    while True: ..."))


def test_a_function_that_needs_several_batches_keeps_each_result_with_its_case(run, tmp_path):
    slow = """
        import os, time
        def process(message):
            if message.key == b"0":
                time.sleep(1.1)
            if message.key == b"2":
                os._exit(3)
            return message
    """
    cases = """
        cases:
          - {input: {value: {id: 0}}, expect: {key: 0}}
          - {input: {value: {id: 1}}, expect: {key: 1}}
          - {input: {value: {id: 2}}, rejected: exited with status 3}
          - {input: {value: {id: 3}}, expect: {key: 3}}
    """
    assert run("test", write(tmp_path, cases, http_input(), python(2, ["n1"], slow))) == "4 cases passed.\n"


def test_a_function_that_asks_for_a_retry_ends_the_run_with_its_reason(run, tmp_path):
    source = """
        import duto, os
        def process(message):
            if message.json()["id"] == 2:
                raise duto.Retry("cannot reach " + os.environ["DSN"])
            return message
    """
    cases = """
        secrets: {erp: the-erp-dsn}
        cases: [{input: {value: {id: 1}}, expect: []}, {input: {value: {id: 2}}, expect: []}]
    """
    pipeline = write(tmp_path, cases, http_input(), python(2, ["n1"], source, env={"DSN": {"secret": "erp"}}))
    output = run("test", pipeline, code=1)
    assert "the function asked for a retry: cannot reach " in output
    assert "the-erp-dsn" not in output
