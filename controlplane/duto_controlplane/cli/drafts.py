"""The commands that pipelines and medallion projects have alike."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument

from duto_controlplane.cli.client import Client, route
from duto_controlplane.cli.output import AsJson, moment, say, show_json, show_list, show_problems
from duto_controlplane.documents.files import SUFFIXES
from duto_controlplane.documents.parsing import to_yaml
from duto_controlplane.errors import ApiError
from duto_controlplane.wording import counted
from duto_i18n import tr


@dataclass(frozen=True)
class Kind:
    noun: str
    collection: str
    """In the API's paths."""
    file: str
    """What a folder stands for."""
    read: Callable[[Path], dict[str, Any]]
    is_name: Callable[[str], bool]
    name_rule: str

    def resolve(self, target: str) -> tuple[str, dict[str, Any] | None]:
        """The name, and the document if the target is a file."""
        if self.is_name(target) and not Path(target).is_file() and not Path(target, self.file).is_file():
            return target, None
        document = self.read(Path(target))
        return str(document.get("name") or ""), document

    def named(self, name: str) -> str:
        if not name:
            raise ApiError(tr("the file does not name its {noun}. Add a line like `name: vendas`", noun=self.noun))
        if not self.is_name(name):
            raise ApiError(
                tr('"{name}" cannot name a {noun}. {name_rule}', name=name, noun=self.noun, name_rule=self.name_rule),
                code="invalid_name",
            )
        return name

    def route(self, *parts: object) -> str:
        return route(self.collection, *parts)


def add_history_commands(app: typer.Typer, kind: Kind, panel: str) -> None:
    """`draft save`, `draft show` and `versions`."""
    drafts = typer.Typer(help=tr("Save or show a {noun}'s draft.", noun=kind.noun), no_args_is_help=True)
    app.add_typer(drafts, name="draft", rich_help_panel=panel)
    the_name = Argument(help=tr("The {noun}.", noun=kind.noun))

    @drafts.command()
    def save(
        file: Annotated[
            Path, Argument(help=tr("A {noun} file ({suffixes}).", noun=kind.noun, suffixes=", ".join(SUFFIXES)))
        ],
    ) -> None:
        """Save a file as the draft. What runs is not affected."""
        document = kind.read(file)
        name = kind.named(str(document.get("name") or ""))
        Client.configured().call("PUT", kind.route(name, "draft"), document)
        say(tr("Saved the draft of {name}.", name=name))

    @drafts.command()
    def show(name: Annotated[str, the_name], as_json: AsJson = False) -> None:
        """Print the draft."""
        _show_document(Client.configured().call("GET", kind.route(name, "draft")), as_json)

    @app.command(rich_help_panel=panel, help=tr("List a {noun}'s versions, newest first.", noun=kind.noun))
    def versions(
        name: Annotated[str, the_name],
        version: Annotated[int | None, Argument(help=tr("Print this version's document."))] = None,
        as_json: AsJson = False,
    ) -> None:
        client = Client.configured()
        if version is not None:
            _show_document(client.call("GET", kind.route(name, "versions", version))["document"], as_json)
            return
        items = list(client.items(kind.route(name, "versions")))
        rows = ((each["version"], moment(each["created_at"]), each["author"], each["note"]) for each in items)
        show_list(
            items, as_json, ["version", "time", "author", "note"], rows, tr("{name} has not been published.", name=name)
        )


def show_validation(name: str, found: dict[str, list[Any]], as_json: bool) -> None:
    """Exits, with 1 if there are `problems`."""
    problems = found["problems"]
    if as_json:
        show_json(found)
    else:
        show_problems(problems, "", "red")
        show_problems(found.get("warnings", ()), "warning: ", "yellow")
        say(f"{counted(len(problems), 'problem')} to mend." if problems else tr("{name} is valid.", name=name), "bold")
    raise typer.Exit(1 if problems else 0)


def _show_document(document: dict[str, Any], as_json: bool) -> None:
    if as_json:
        show_json(document)
    else:
        print(to_yaml(document), end="")
