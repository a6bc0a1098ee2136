"""Writes the reference pages of the node types and of the CLI: `python -m duto_controlplane.cli.reference docs`."""
# verbatim file: it writes the documentation.

import inspect
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer.main
from typer.core import TyperGroup

from duto_controlplane.cli import app
from duto_controlplane.cli.help import CommandHelp
from duto_controlplane.documents.parsing import to_yaml
from duto_runtime import NodeType
from duto_runtime.sdk.nodetype import installed_types

Schema = dict[str, Any]

_TYPE_NAMES = {"string": "text", "array": "list", "object": "mapping", "null": "", None: "any"}


def node_page(name: str, node_type: NodeType) -> str:
    """Returns a node type's page, from its config model."""
    schema = node_type.config.model_json_schema()
    install = [f"Needs `{node_type.install}`.", ""] if node_type.install else []
    lines = [
        "<!-- Written by `make reference` from the node's config model. -->",
        f"# `{name}`",
        "",
        *install,
        inspect.getdoc(node_type.config) or "",
        "",
        "## Example",
        "",
        f"```yaml\n{to_yaml([example_node(name, node_type)])}```",
        "",
        "## Settings",
        "",
        "| Setting | Type | Default | Meaning |",
        "|---|---|---|---|",
        *_setting_rows(schema, schema.get("$defs", {}), ""),
    ]
    return "\n".join(lines) + "\n"


def example_node(name: str, node_type: NodeType) -> dict[str, Any]:
    """Returns a node with the model's own example, or else with the examples of its required settings."""
    schema = node_type.config.model_json_schema()
    required = {key: schema["properties"][key] for key in schema.get("required", ())}
    config = {key: {"secret": key} if each.get("x-secret") else each["examples"][0] for key, each in required.items()}
    node = {"id": 1, "type": name} if name.startswith("input.") else {"id": 2, "type": name, "from": ["n1"]}
    return node | {"config": schema.get("examples", [config])[0]}


def _setting_rows(model: Schema, definitions: Schema, prefix: str) -> Iterator[str]:
    for key, field in model["properties"].items():
        alternatives = [
            definitions[each["$ref"].rpartition("/")[2]] if "$ref" in each else each
            for each in field.get("anyOf", [field])
        ]
        default = "required" if key in model.get("required", ()) else _literal(field.get("default"))
        meaning = field.get("description", "") + (" Keep it in a secret." if field.get("x-secret") else "")
        types = " or ".join(filter(None, map(_type_name, alternatives)))
        yield f"| `{prefix}{key}` | {types} | {default} | {_cell(meaning)} |"
        for alternative in alternatives:
            if "properties" in alternative:
                yield from _setting_rows(alternative, definitions, f"{prefix}{key}.")
            for reference in _entry_models(alternative):
                yield from _setting_rows(definitions[reference], definitions, f"{prefix}{key}.NAME.")


def _entry_models(schema: Schema) -> list[str]:
    """Returns the name of the model of a mapping's values, if they have one."""
    values = [*schema.get("patternProperties", {}).values(), schema.get("additionalProperties")]
    return [each["$ref"].rpartition("/")[2] for each in values if isinstance(each, dict) and "$ref" in each]


def _type_name(schema: Schema) -> str:
    if values := schema.get("enum", [schema["const"]] if "const" in schema else None):
        return ", ".join(map(_literal, values))
    return _TYPE_NAMES.get(schema.get("type"), str(schema.get("type")))


def _literal(value: Any) -> str:
    if value in (None, "", [], {}):
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "&#124;")


def root_command() -> CommandHelp:
    command = typer.main.get_command(app)
    assert isinstance(command, TyperGroup)
    return CommandHelp("duto", command)


def leaf_commands(group: CommandHelp) -> Iterator[CommandHelp]:
    """Yields the commands of a group and of its subgroups, in the order of its help. A command yields itself."""
    if not group.subcommands:
        yield group
    for commands in group.subcommands.values():
        for command in commands:
            yield from leaf_commands(command)


def cli_page() -> str:
    """Returns the CLI's page, from the commands' own help: an index by section, and then every command."""
    root = root_command()
    sections = {
        heading: [leaf for command in commands for leaf in leaf_commands(command)]
        for heading, commands in root.subcommands.items()
    }
    blocks = [
        "<!-- Written by `make reference` from the commands' help. -->\n# The `duto` command",
        *map(_prose, root.paragraphs[1:]),
        "`duto COMMAND --help` prints a command's part of this page, and `duto --version` prints Duto's version. "
        "A command exits with 1 if it fails, and with 2 if its arguments are wrong.",
        "## Index",
    ]
    for heading, commands in sections.items():
        rows = (
            f"| [`{each.path}`](#{each.path.replace(' ', '-')}) | {_cell(_prose(each.paragraphs[0]))} |"
            for each in commands
        )
        blocks.append("\n".join([f"| {heading} | |", "|---|---|", *rows]))
    for heading, commands in sections.items():
        blocks.append(f"## {heading}")
        for command in commands:
            blocks += _command_blocks(command)
    return "\n\n".join(blocks) + "\n"


def _command_blocks(command: CommandHelp) -> Iterator[str]:
    yield f"### `{command.path}`"
    yield from map(_prose, command.paragraphs)
    yield f"```text\n{command.usage}\n```"
    for heading, parameters in command.parameters.items():
        if parameters:
            rows = (
                "| `{}` | {} | {} |".format(
                    each.label.replace("|", r"\|"), _cell(_prose(each.default or "")), _cell(_prose(each.help))
                )
                for each in parameters
            )
            yield "\n".join([f"| {heading} | Default | Meaning |", "|---|---|---|", *rows])
    if command.example:
        yield f"Example:\n\n```sh\n{command.example}\n```"


def _prose(text: str) -> str:
    """Marks the flags and environment variables in a help text as code, where they are not so already."""
    return re.sub(r"`[^`]*`|(--[a-z][\w-]*|\bDUTO_\w+)", lambda match: f"`{match[1]}`" if match[1] else match[0], text)


def write_pages(docs: Path) -> None:
    pages = {docs / "nodes" / f"{name}.md": node_page(name, each) for name, each in installed_types().items()}
    pages[docs / "cli.md"] = cli_page()
    for path, text in pages.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


if __name__ == "__main__":
    write_pages(Path(sys.argv[1]))
