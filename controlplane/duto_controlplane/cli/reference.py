"""Writes each node type's reference page from its config model: `python -m duto_controlplane.cli.reference FOLDER`."""

import inspect
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from duto_controlplane.documents.parsing import to_yaml
from duto_i18n import tr
from duto_runtime import NodeType
from duto_runtime.sdk.nodetype import installed_types

Schema = dict[str, Any]


def page(name: str, declared: NodeType) -> str:
    schema = declared.config.model_json_schema()
    install = [f"Needs `{declared.install}`.", ""] if declared.install else []
    lines = [
        tr("<!-- Written by `make reference` from the node's config model. -->"),
        f"# `{name}`",
        "",
        *install,
        inspect.getdoc(declared.config) or "",
        "",
        "## Example",
        "",
        f"```yaml\n{to_yaml([example(name, declared)])}```",
        "",
        "## Settings",
        "",
        "| Setting | Type | Default | Meaning |",
        "|---|---|---|---|",
        *_rows(schema, schema.get("$defs", {}), ""),
    ]
    return "\n".join(lines) + "\n"


def example(name: str, declared: NodeType) -> dict[str, Any]:
    """A node with the model's own example, or else with the examples of its required settings."""
    schema = declared.config.model_json_schema()
    required = {key: schema["properties"][key] for key in schema.get("required", ())}
    config = {key: {"secret": key} if each.get("x-secret") else each["examples"][0] for key, each in required.items()}
    place = {"id": 1, "type": name} if name.startswith("input.") else {"id": 2, "type": name, "from": ["n1"]}
    return place | {"config": schema.get("examples", [config])[0]}


def _rows(model: Schema, definitions: Schema, prefix: str) -> Iterator[str]:
    for key, field in model["properties"].items():
        forms = [
            definitions[each["$ref"].rpartition("/")[2]] if "$ref" in each else each
            for each in field.get("anyOf", [field])
        ]
        default = "required" if key in model.get("required", ()) else _literal(field.get("default"))
        meaning = field.get("description", "") + (tr(" Keep it in a secret.") if field.get("x-secret") else "")
        kinds = " or ".join(filter(None, map(_kind, forms)))
        yield f"| `{prefix}{key}` | {kinds} | {default} | {' '.join(meaning.split()).replace('|', '&#124;')} |"
        for form in forms:
            if "properties" in form:
                yield from _rows(form, definitions, f"{prefix}{key}.")


def _kind(form: Schema) -> str:
    if values := form.get("enum", [form["const"]] if "const" in form else None):
        return ", ".join(map(_literal, values))
    words = {"string": "text", "array": "list", "object": "mapping", "null": "", None: "any"}
    return words.get(form.get("type"), str(form.get("type")))


def _literal(value: Any) -> str:
    if value in (None, "", [], {}):
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    for type_name, node_type in installed_types().items():
        (folder / f"{type_name}.md").write_text(page(type_name, node_type))
