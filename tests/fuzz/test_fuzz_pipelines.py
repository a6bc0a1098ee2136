"""Any text gives a document or a refusal, and any document gives a plan or problems."""

import json
from contextlib import suppress

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from duto_controlplane.documents.parsing import parse_document, parse_with_exact_numbers, to_yaml
from duto_controlplane.errors import ApiError
from duto_controlplane.pipeline.compiled import CompiledPipeline
from duto_controlplane.pipeline.facts import Facts
from duto_controlplane.pipeline.parsing import parse_pipeline
from duto_controlplane.pipeline.validate import validate
from duto_controlplane.planning.compile import compile_pipeline
from duto_controlplane.planning.plan import plan
from duto_runtime.sdk.nodetype import installed_types
from duto_runtime.secrets.redaction import replace_secrets, secret_references
from tests.support.odd import ODD, spoilt

TYPES = installed_types()
PIECES = [*"[]{},:-?#|>\"'\\\n\t\r\0\x85\ufeff=~", ": ", "\n  ", "- ", "a: ", "b: ", "<<: ", "&a ", "*a", "&b ", "*b"]
PIECES += ["!!str ", "!!set ", "! ", "!x ", "---\n", "...\n", "%YAML 1.1\n", "%TAG ! x\n", "nodes: ", "null", "1"]
PIECES += ['"\\ud800"', '"\\U99999999"', '"\\0"', "1.0e+999", "9" * 5000, "NaN", '"a"', "{a: 1}", "[1]"]
CONTENTS = st.binary() | st.lists(st.sampled_from(PIECES), max_size=12).map(lambda pieces: "".join(pieces).encode())
ANY = st.recursive(
    ODD | st.text() | st.integers(), lambda v: st.lists(v, max_size=2) | st.dictionaries(st.text(), v), max_leaves=3
)
FRAME = {"label": "a", "position": {"x": 0, "y": 0}, "scale": {"min": 1}, "health": {"hung_after": "1h"}}
FRAME |= {"topic": {"suffix": "a", "partitions": 1, "retention": "1d", "max_unread": "1GB"}, "group_suffix": "v1"}
NEEDS = {
    "input.kafka": ["topics"],
    "output.sftp": ["password", "host_key"],
    "output.snowflake": ["private_key"],
}
"""Settings that are optional by themselves, and that a node of the type cannot do without."""


def problems_or_plan(document):
    """Returns the codes of its problems. Each of them, or else what it compiles to, can be stored and shown."""
    secrets = set(secret_references(document).values())
    facts = Facts(published=CompiledPipeline(name="p"), secrets=secrets, ports={1: 9001, 2: 9002})
    parsed = parse_pipeline(document, TYPES)
    problems = validate(parsed, facts)
    assert all(problem.message and problem.hint and problem.model_dump_json() for problem in problems)
    if not problems:
        compiled = compile_pipeline(parsed, facts)
        assert (
            msgspec.json.decode(msgspec.json.encode(compiled), type=CompiledPipeline).nodes.keys()
            == parsed.nodes.keys()
        )
        assert plan(document, parsed, compiled, facts).model_dump_json()
    return problems


def around(node):
    """Returns the smallest pipeline that has this node."""
    source = {"id": 1, "type": "input.http"}
    sink = {"id": 3, "type": "output.kafka", "from": ["n2"], "config": {"topic": "t"}}
    kind, node = node["type"].partition(".")[0], node | {"id": 2}
    nodes = {"input": [node, sink], "transform": [source, node | {"from": ["n1"]}, sink]}
    return {"name": "p", "nodes": nodes.get(kind, [source, node | {"from": ["n1"]}])}


def samples(schema, definitions):
    """Values that a setting is documented to take, and for a group, one with each of its own settings."""
    schema = definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    yield from [*schema.get("examples", ()), *schema.get("enum", ()), schema.get("default")]
    for choice in schema.get("anyOf", ()):
        yield from samples(choice, definitions)
    parts = {name: list(samples(part, definitions)) for name, part in schema.get("properties", {}).items()}
    required = {name: parts[name][0] for name in schema.get("required", ())}
    yield from (required | {name: value} for name, values in parts.items() for value in values)


@settings(max_examples=5 * settings.default.max_examples)
@given(CONTENTS, st.sampled_from([b"", b"a: ", b'{"a": ']), st.booleans())
def test_any_text_is_a_document_or_is_refused_in_one_line(content, start, is_json):
    with suppress(ApiError):
        parse_with_exact_numbers(start + content, is_json=is_json, limit=2**20)
    try:
        document = parse_document(start + content, is_json=is_json)
    except ApiError as refusal:
        document, reason = None, str(refusal)
    if document is None:
        assert len(reason.encode().splitlines()) == 1
    else:
        assert parse_document(to_yaml(document).encode(), is_json=False) == document
        assert problems_or_plan(document)


@pytest.mark.parametrize("type", TYPES)
def test_any_settings_are_planned_or_explained(type):
    schema = TYPES[type].config.model_json_schema()
    values = {name: list(samples(part, schema.get("$defs"))) for name, part in schema["properties"].items()}
    needed = [*schema.get("required", ()), *NEEDS.get(type, ())]
    least = {
        name: {"secret": "s"} if schema["properties"][name].get("x-secret") else values[name][0] for name in needed
    }
    if "examples" in schema:  # It needs one of several settings, none of which is required.
        least = replace_secrets(schema["examples"][0], lambda *_: {"secret": "s"})
    assert problems_or_plan(around({"type": type, "config": least})) == []
    setting = st.sampled_from(list(values)).flatmap(lambda n: st.fixed_dictionaries({n: st.sampled_from(values[n])}))

    @settings(max_examples=settings.default.max_examples // 3)
    @given(setting, setting.flatmap(lambda one: spoilt(one, ANY, most=1)), st.just({}) | spoilt(FRAME, most=1))
    def check(good, bad, frame):
        content = json.dumps(around({"type": type, "config": least | good | bad, **frame})).encode()
        with suppress(ApiError):
            problems_or_plan(parse_document(content, is_json=True))

    check()
