"""Masks the credentials that were typed into a document, so that a viewer can read it.

A document may be an incomplete draft. A value that no schema describes, such as a misspelt setting or a setting of an
unknown node type, may be a credential, so it is masked too.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from pydantic import BaseModel

from duto_controlplane.errors import Invalid, Problem
from duto_controlplane.pipeline.document import NodeDocument, PipelineDocument
from duto_controlplane.pipeline.names import SECRET_NAME
from duto_controlplane.pipeline.validation_errors import dotted_path
from duto_controlplane.store.versioned import Document
from duto_i18n import tr
from duto_medallion.model.project import TASK_MODELS, Project
from duto_runtime.sdk.nodetype import installed_types
from duto_runtime.secrets.credentials import HIDDEN, in_setting, masked, without_credentials
from duto_runtime.secrets.redaction import SettingPath

Schema = dict[str, Any]


def masked_pipeline(document: Document) -> Document:
    if not isinstance(nodes := document.get("nodes"), list):
        return _mask_by_model(PipelineDocument, document) | _mask_by_model(None, {"nodes": nodes} if nodes else {})
    return _mask_by_model(PipelineDocument, document | {"nodes": []}) | {"nodes": list(map(_mask_node, nodes))}


def masked_project(document: Document) -> Document:
    return _mask_by_model(Project, document)


def restore_masked_values(document: Document, stored: Document, shown: Document) -> Document:
    """Puts the masked values back into a document that a viewer exported. `shown` is `stored` as a viewer reads it.

    A value is restored only where the document has exactly what the viewer saw in that place.
    """
    problems: list[Problem] = []

    def restore(value: Any, stored_value: Any, shown_value: Any, path: SettingPath) -> Any:
        if isinstance(value, str) and HIDDEN in value:
            if value != shown_value:
                message = tr("this was hidden from a viewer, and the draft has no such value here to put back")
                hint = tr("Write {{secret: NAME}}, or export the document with an editor's token")
                problems.append(Problem(code="hidden_value", path=dotted_path(path), message=message, hint=hint))
            return stored_value
        if not isinstance(value, dict | list):
            return value
        stored_children, shown_children = dict(_children(stored_value)), dict(_children(shown_value))
        steps = value if isinstance(value, dict) else range(len(value))
        items = [
            restore(child, stored_children.get(key), shown_children.get(key), (*path, step))
            for step, (key, child) in zip(steps, _children(value), strict=True)
        ]
        return dict(zip(value, items, strict=True)) if isinstance(value, dict) else items

    restored: Document = restore(document, stored, shown, ())
    if problems:
        raise Invalid(problems)
    return restored


def _children(value: Any) -> Iterator[tuple[object, Any]]:
    """Yields each child with its key. A node's key is its id and a Bronze's is its name, so they may be reordered."""
    if isinstance(value, dict):
        yield from value.items()
    for index, item in enumerate(value if isinstance(value, list) else ()):
        name = item.get("id", item.get("bronze")) if isinstance(item, dict) else None
        yield index if name is None else repr(name), item


def _mask_node(node: Any) -> Any:
    if not isinstance(node, dict) or "config" not in node:
        return _mask_by_model(NodeDocument, node)
    node_type = installed_types().get(str(node.get("type")))
    config = _mask_by_model(node_type.config if node_type else None, node["config"])
    return _mask_by_model(NodeDocument, node | {"config": None}) | {"config": config}


def _mask_by_model(model: type[BaseModel] | None, value: Any) -> Document:
    schemas = [_json_schema(model)] if model and isinstance(value, dict) else []
    shown: Document = _mask(value, schemas, schemas[0].get("$defs", {}) if schemas else {}, ())
    return shown


@cache
def _json_schema(model: type[BaseModel]) -> Schema:
    return model.model_json_schema()


def _mask(value: Any, schemas: list[Schema], definitions: dict[str, Schema], path: SettingPath) -> Any:
    """Masks a value by all the schemas that it might be meant to follow. With no schema, all of it is masked."""
    schemas = [alternative for schema in schemas for alternative in _alternatives(schema, definitions)]
    if any(schema.get("x-secret") for schema in schemas):
        schemas = []
    if isinstance(value, dict):
        is_secret_reference = path and value.keys() == {"secret"} and isinstance(value["secret"], str)
        if is_secret_reference:
            # What cannot be a secret's name may be its value, typed in the wrong place.
            return value if re.fullmatch(SECRET_NAME, value["secret"]) else {"secret": HIDDEN}
        return {
            without_credentials(key): _mask(item, _child_schemas(schemas, key), definitions, (*path, key))
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [
            _mask(item, _child_schemas(schemas, index), definitions, (*path, index)) for index, item in enumerate(value)
        ]
    if value is None or isinstance(value, bool) or value == "":
        return value
    # `auth` takes a mapping or the word `none`, so any other scalar there is probably a password.
    is_scalar_auth = path[-1:] == ("auth",) and value != "none"
    if not schemas or is_scalar_auth:
        return HIDDEN
    credentials = in_setting(path, str(value))
    return masked(str(value), credentials, HIDDEN) if credentials else value


def _alternatives(schema: Schema, definitions: dict[str, Schema]) -> Iterator[Schema]:
    """Yields the schema, and every schema that it refers to or combines."""
    yield schema
    members = [member for keyword in ("anyOf", "oneOf", "allOf") for member in schema.get(keyword, ())]
    if "$ref" in schema:
        members.append(definitions[schema["$ref"].rpartition("/")[2]])
    for member in members:
        yield from _alternatives(member, definitions)


def _child_schemas(schemas: list[Schema], key: str | int) -> list[Schema]:
    """Returns the schemas that the child at this key or index might follow."""
    children = []
    for schema in schemas:
        if not schema.keys() & {"type", "$ref", "anyOf", "oneOf", "allOf", "enum", "const"}:  # It takes any value.
            children.append(schema)
        elif isinstance(key, int):
            if schema.get("type") == "array":
                children += schema.get("prefixItems") or [schema.get("items", {})]
            elif isinstance(schema.get("additionalProperties"), dict):  # A list of names is short for such a mapping.
                children.append(schema["additionalProperties"])
        elif schema.get("type") == "string" and key in TASK_MODELS:  # `silver: vendas` is read as `silver:vendas`.
            children.append(schema)
        elif key in schema.get("properties", ()):
            children.append(schema["properties"][key])
        elif "patternProperties" in schema:
            children += schema["patternProperties"].values()
        elif additional := schema.get("additionalProperties"):
            children.append({} if additional is True else additional)
    return children
