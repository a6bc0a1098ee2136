"""A program written for format 1's API keeps working: today's description offers all of it, and requires no more."""

import json
from pathlib import Path

import pytest

from duto_controlplane.api.app import create_app

FORMAT_1 = json.loads((Path(__file__).with_name("golden") / "format1" / "openapi.json").read_bytes())
LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems")
UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")


class Comparison:
    """Lists what `new` breaks of `old`."""

    def __init__(self, old, new):
        self.old, self.new = old, new
        self._open = set()

    def breaks(self):
        for path, methods in self.old["paths"].items():
            for method, old in methods.items():
                if new := self.new["paths"].get(path, {}).get(method):
                    yield from self.operation(old, new, f"{method.upper()} {path}")
                else:
                    yield f"{method.upper()} {path}: is gone"

    def operation(self, old, new, at):
        before, now = ({f"{p['in']} {p['name']}": p for p in each.get("parameters", ())} for each in (old, new))
        for name, parameter in before.items():
            yield from self.schema(parameter["schema"], now.get(name, {}).get("schema"), f"{at} {name}", sent=True)
        for name, parameter in now.items():
            if parameter.get("required") and not before.get(name, {}).get("required"):
                yield f"{at} {name}: is now required"
        before, now = old.get("requestBody", {}), new.get("requestBody", {})
        if now.get("required") and not before.get("required"):
            yield f"{at} body: is now required"
        yield from self.content(before, now, f"{at} body", sent=True)
        for status, response in old["responses"].items():
            if status in new["responses"]:
                yield from self.content(response, new["responses"][status], f"{at} {status}", sent=False)
            else:
                yield f"{at} {status}: is gone"

    def content(self, old, new, at, sent):
        for media, body in old.get("content", {}).items():
            now = new.get("content", {}).get(media)
            yield from self.schema(body.get("schema", {}), None if now is None else now.get("schema", {}), at, sent)

    def schema(self, old, new, at, sent):
        """`sent` is true of what a program sends, and false of what it gets."""
        if new is None:
            yield f"{at}: is gone"
            return
        for was in alternatives(old, self.old):
            found = [self.alternative(was, now, at, sent) for now in alternatives(new, self.new)]
            yield from min(found, key=lambda breaks: (f"{at}: has another type" in breaks, len(breaks)))

    def alternative(self, old, new, at, sent):
        if (pair := (id(old), id(new))) in self._open:  # a schema that holds itself
            return []
        self._open.add(pair)
        breaks = list(self._differences(old, new, at, sent))
        self._open.remove(pair)
        return breaks

    def _differences(self, old, new, at, sent):
        if old.get("type") != new.get("type") and not (sent and "type" not in new):
            yield f"{at}: has another type"
            return
        if (allowed := values(new)) is not None and (gone := [v for v in values(old) or () if v not in allowed]):
            yield f"{at}: lacks {gone}"
        for name, field in old.get("properties", {}).items():
            yield from self.schema(field, new.get("properties", {}).get(name), f"{at}.{name}", sent)
        for inner in "items", "additionalProperties":
            if isinstance(old.get(inner), dict) and isinstance(new.get(inner), dict):
                yield from self.schema(old[inner], new[inner], f"{at}[]", sent)
        before, now = set(old.get("required", ())), set(new.get("required", ()))
        if sent:
            yield from (f"{at}.{name}: is now required" for name in sorted(now - before))
            yield from (f"{at}: has a stricter {limit}" for limit in stricter(old, new))
        else:
            yield from (f"{at}.{name}: may now be absent" for name in sorted(before - now) if name in new["properties"])


def alternatives(schema, description):
    if "$ref" in schema:
        return alternatives(description["components"]["schemas"][schema["$ref"].rpartition("/")[2]], description)
    options = schema.get("anyOf") or schema.get("oneOf")
    return [each for option in options for each in alternatives(option, description)] if options else [schema]


def values(schema):
    return [schema["const"]] if "const" in schema else schema.get("enum")


def stricter(old, new):
    yield from (bound for bound in LOWER_BOUNDS if bound in new and new[bound] > old.get(bound, -float("inf")))
    yield from (bound for bound in UPPER_BOUNDS if bound in new and new[bound] < old.get(bound, float("inf")))
    if values(old) is None and values(new) is not None:
        yield "enum"


def test_todays_api_offers_all_of_format_1s_and_requires_no_more():
    assert list(Comparison(FORMAT_1, create_app(None).openapi()).breaks()) == []


LETTERS = "/api/v1/pipelines/{name}/nodes/{id}/dead-letters"


def listing(api):
    return api["paths"][LETTERS]["get"]


def model(api, name):
    return api["components"]["schemas"][name]


@pytest.mark.parametrize(
    ("edit", "found"),
    [
        (lambda api: api["paths"].pop(LETTERS), f"GET {LETTERS}: is gone"),
        (lambda api: listing(api)["responses"].pop("200"), "200: is gone"),
        (lambda api: listing(api)["parameters"].pop(), ": is gone"),
        (lambda api: listing(api)["parameters"][-1].update(required=True), ": is now required"),
        (lambda api: listing(api)["parameters"][0]["schema"].update(maxLength=1), "stricter maxLength"),
        (lambda api: model(api, "ShownDeadLetter")["properties"].pop("error"), "200.items[].error: is gone"),
        (lambda api: model(api, "Discarded")["properties"]["discarded"].update(type="string"), "another type"),
        (lambda api: model(api, "Discarded").pop("required"), "discarded: may now be absent"),
        (lambda api: model(api, "DiscardRequest").update(required=["all"]), "body.all: is now required"),
        (lambda api: model(api, "Token")["properties"]["role"]["enum"].remove("viewer"), "lacks ['viewer']"),
        (lambda api: model(api, "Token")["properties"]["role"]["enum"].append("another"), None),
        (lambda api: model(api, "DiscardRequest")["properties"].update(more={"type": "string"}), None),
    ],
)
def test_the_comparison_finds_each_kind_of_break_and_lets_additions_pass(edit, found):
    paths = {path: methods for path, methods in FORMAT_1["paths"].items() if LETTERS in path or "tokens" in path}
    edit(edited := json.loads(json.dumps(part := FORMAT_1 | {"paths": paths})))
    breaks = list(Comparison(part, edited).breaks())
    assert any(found in each for each in breaks) if found else breaks == []
