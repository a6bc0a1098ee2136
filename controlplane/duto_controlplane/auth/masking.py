"""Documents as a viewer reads them, without the credentials that were typed into them.

A document may be an incomplete draft. What no schema vouches for, such as a misspelt setting or the settings of an
unknown type of node, may be a credential, and is hidden too.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from pydantic import BaseModel

from duto_controlplane.errors import Invalid, Problem
from duto_controlplane.pipeline.document import NodeDocument, PipelineDocument
from duto_controlplane.pipeline.names import SECRET_NAME
from duto_controlplane.pipeline.validation_errors import dotted
from duto_controlplane.store.versioned import Document
from duto_i18n import tr
from duto_medallion.model.project import TASK_MODELS, Project
from duto_runtime.sdk.nodetype import installed_types
from duto_runtime.secrets.credentials import HIDDEN, in_setting, masked, without_credentials
from duto_runtime.secrets.redaction import SettingPath

Schema = dict[str, Any]


def masked_pipeline(document: Document) -> Document:
    if not isinstance(nodes := document.get("nodes"), list):
        return _masked_by(PipelineDocument, document) | _masked_by(None, {"nodes": nodes} if nodes else {})
    return _masked_by(PipelineDocument, document | {"nodes": []}) | {"nodes": list(map(_masked_node, nodes))}


def masked_project(document: Document) -> Document:
    return _masked_by(Project, document)


def unmasked(document: Document, stored: Document, shown: Document) -> Document:
    """A document that a viewer exported, with its hidden values back. `shown` is `stored` as a viewer reads it."""
    problems: list[Problem] = []

    def restore(given: Any, real: Any, seen: Any, path: SettingPath) -> Any:
        if isinstance(given, str) and HIDDEN in given:
            if given != seen:
                message = tr("this was hidden from a viewer, and the draft has no such value here to put back")
                hint = tr("Write {{secret: NAME}}, or export the document with an editor's token")
                problems.append(Problem(code="hidden_value", path=dotted(path), message=message, hint=hint))
            return real
        if not isinstance(given, dict | list):
            return given
        reals, seens = dict(_children(real)), dict(_children(seen))
        places = given if isinstance(given, dict) else range(len(given))
        items = [
            restore(item, reals.get(key), seens.get(key), (*path, place))
            for place, (key, item) in zip(places, _children(given), strict=True)
        ]
        return dict(zip(given, items, strict=True)) if isinstance(given, dict) else items

    restored: Document = restore(document, stored, shown, ())
    if problems:
        raise Invalid(problems)
    return restored


def _children(value: Any) -> Iterator[tuple[object, Any]]:
    """A node is known by its id and a Bronze by its name, wherever they have moved to."""
    if isinstance(value, dict):
        yield from value.items()
    for index, item in enumerate(value if isinstance(value, list) else ()):
        name = item.get("id", item.get("bronze")) if isinstance(item, dict) else None
        yield index if name is None else repr(name), item


def _masked_node(node: Any) -> Any:
    if not isinstance(node, dict) or "config" not in node:
        return _masked_by(NodeDocument, node)
    declared = installed_types().get(str(node.get("type")))
    config = _masked_by(declared.config if declared else None, node["config"])
    return _masked_by(NodeDocument, node | {"config": None}) | {"config": config}


def _masked_by(model: type[BaseModel] | None, value: Any) -> Document:
    schemas = [_schema(model)] if model and isinstance(value, dict) else []
    shown: Document = _masked(value, schemas, schemas[0].get("$defs", {}) if schemas else {}, ())
    return shown


@cache
def _schema(model: type[BaseModel]) -> Schema:
    return model.model_json_schema()


def _masked(value: Any, schemas: list[Schema], definitions: dict[str, Schema], path: SettingPath) -> Any:
    """`schemas` are all that the value might be meant to follow. With none, every value within it is hidden."""
    schemas = [each for schema in schemas for each in _alternatives(schema, definitions)]
    if any(schema.get("x-secret") for schema in schemas):
        schemas = []
    if isinstance(value, dict):
        if path and value.keys() == {"secret"} and isinstance(value["secret"], str):
            return value if re.fullmatch(SECRET_NAME, value["secret"]) else {"secret": HIDDEN}
        return {
            without_credentials(key): _masked(item, _inner(schemas, key), definitions, (*path, key))
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_masked(item, _inner(schemas, n), definitions, (*path, n)) for n, item in enumerate(value)]
    if value is None or isinstance(value, bool) or value == "":
        return value
    if not schemas or (path[-1:] == ("auth",) and value != "none"):
        return HIDDEN
    spans = in_setting(path, str(value))
    return masked(str(value), spans, HIDDEN) if spans else value


def _alternatives(schema: Schema, definitions: dict[str, Schema]) -> Iterator[Schema]:
    yield schema
    inner = [each for word in ("anyOf", "oneOf", "allOf") for each in schema.get(word, ())]
    if "$ref" in schema:
        inner.append(definitions[schema["$ref"].rpartition("/")[2]])
    for each in inner:
        yield from _alternatives(each, definitions)


def _inner(schemas: list[Schema], key: str | int) -> list[Schema]:
    found = []
    for schema in schemas:
        if not schema.keys() & {"type", "$ref", "anyOf", "oneOf", "allOf", "enum", "const"}:  # It takes any value.
            found.append(schema)
        elif isinstance(key, int):
            if schema.get("type") == "array":
                found += schema.get("prefixItems") or [schema.get("items", {})]
            elif isinstance(schema.get("additionalProperties"), dict):  # A list of names is short for such a mapping.
                found.append(schema["additionalProperties"])
        elif schema.get("type") == "string" and key in TASK_MODELS:  # `silver: vendas` is read as `silver:vendas`.
            found.append(schema)
        elif key in schema.get("properties", ()):
            found.append(schema["properties"][key])
        elif "patternProperties" in schema:
            found += schema["patternProperties"].values()
        elif others := schema.get("additionalProperties"):
            found.append({} if others is True else others)
    return found
