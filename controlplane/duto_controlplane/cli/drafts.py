"""Defines the commands for drafts and versions, which pipelines and medallion projects have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument

from duto_controlplane.cli.arguments import AsJson
from duto_controlplane.cli.client import Client, route
from duto_controlplane.cli.help import App
from duto_controlplane.cli.output import format_time, say, show_json, show_list, show_problems, show_warnings
from duto_controlplane.documents.files import SUFFIXES
from duto_controlplane.documents.parsing import to_yaml
from duto_controlplane.errors import ApiError
from duto_i18n import tr, trn


@dataclass(frozen=True)
class DocumentKind:
    """What differs between the documents of pipelines and those of projects."""

    collection: str
    """The first part of their paths in the API."""
    default_file: str
    """The name of the file that is read when the user gives a folder."""
    read: Callable[[Path], dict[str, Any]]
    is_name: Callable[[str], bool]
    name_rule: str
    """The sentence that says which names are valid."""

    def resolve(self, target: str) -> tuple[str, dict[str, Any] | None]:
        """Reads a `FILE|NAME` argument. Returns the name, and the document if the target is a file or a folder."""
        if self.is_name(target) and not Path(target).is_file() and not Path(target, self.default_file).is_file():
            return target, None
        document = self.read(Path(target))
        return str(document.get("name") or ""), document

    def valid_name(self, name: str) -> str:
        """Returns the name, or raises `ApiError` if it is missing or invalid."""
        if not name:
            raise ApiError(tr("the file has no `name`. Add a line like `name: vendas`"))
        if not self.is_name(name):
            message = tr('"{name}" is not a valid name. {rule}', name=name, rule=self.name_rule)
            raise ApiError(message, code="invalid_name")
        return name

    def route(self, *parts: object) -> str:
        return route(self.collection, *parts)


def add_draft_and_version_commands(app: App, kind: DocumentKind, name_argument: Any) -> None:
    """Adds `draft save`, `draft show` and `versions`. `name_argument` is the `Argument` that takes a name."""
    drafts = App(help=tr("Save or show the draft, which is the document that is published next."))
    app.add_typer(drafts, name="draft")
    file_help = tr(
        "The file ({suffixes}), or a folder that holds {file}.", suffixes=", ".join(SUFFIXES), file=kind.default_file
    )

    @drafts.command(help=tr("Save a file as the draft. This does not affect what runs."))
    def save(file: Annotated[Path, Argument(metavar="FILE", help=file_help)]) -> None:
        document = kind.read(file)
        name = kind.valid_name(str(document.get("name") or ""))
        Client.configured().call("PUT", kind.route(name, "draft"), document)
        say(tr("Saved the draft of {name}.", name=name))

    @drafts.command(help=tr("Print the draft as YAML."))
    def show(name: Annotated[str, name_argument], as_json: AsJson = False) -> None:
        _show_document(Client.configured().call("GET", kind.route(name, "draft")), as_json)

    @app.command(help=tr("List the published versions, newest first, or print one version's document."))
    def versions(
        name: Annotated[str, name_argument],
        version: Annotated[
            int | None, Argument(metavar="VERSION", help=tr("The number of a version to print."))
        ] = None,
        as_json: AsJson = False,
    ) -> None:
        client = Client.configured()
        if version is not None:
            _show_document(client.call("GET", kind.route(name, "versions", version))["document"], as_json)
            return
        items = list(client.items(kind.route(name, "versions")))
        columns = [tr("version"), tr("time"), tr("author"), tr("note")]
        rows = ((item["version"], format_time(item["created_at"]), item["author"], item["note"]) for item in items)
        show_list(items, as_json, columns, rows, tr("{name} has not been published.", name=name))


def show_validation(name: str, validation: dict[str, list[Any]], as_json: bool) -> None:
    """Prints the problems and warnings, and exits: with 1 if there are problems."""
    problems = validation["problems"]
    if as_json:
        show_json(validation)
    else:
        show_problems(problems)
        show_warnings(validation.get("warnings", ()))
        if problems:
            say(trn("{count:,} problem to fix.", "{count:,} problems to fix.", len(problems)), "bold")
        else:
            say(tr("{name} is valid.", name=name), "bold")
    raise typer.Exit(1 if problems else 0)


def _show_document(document: dict[str, Any], as_json: bool) -> None:
    if as_json:
        show_json(document)
    else:
        print(to_yaml(document), end="")
