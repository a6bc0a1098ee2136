"""Defines the commands that validate, publish, list and delete medallion projects."""

from typing import Annotated, Any

from typer import Argument

from duto_controlplane.cli.arguments import AsJson, Note
from duto_controlplane.cli.client import Client
from duto_controlplane.cli.drafts import DocumentKind, add_draft_and_version_commands, show_validation
from duto_controlplane.cli.help import App
from duto_controlplane.cli.output import SUCCESS, format_time, say, show_json, show_list, show_warnings
from duto_controlplane.documents.files import read_medallion
from duto_controlplane.medallions.names import NAME_RULE, is_project_name
from duto_i18n import tr

app = App()

PROJECTS = DocumentKind("medallions", "medallion.yaml", read_medallion, is_project_name, NAME_RULE)
_NAME_ARGUMENT = Argument(metavar="PROJECT", help=tr("The project's name on the server."))
ProjectName = Annotated[str, _NAME_ARGUMENT]
Target = Annotated[
    str, Argument(metavar="FILE|NAME", help=tr("A project's file or folder, or its name on the server."))
]

add_draft_and_version_commands(app, PROJECTS, _NAME_ARGUMENT)


@app.command(
    help=tr(
        "List every problem and warning of a project.\n\n"
        "A file is validated without a server, so its secrets are not looked up. The exit code is 1 if there is a "
        "problem."
    )
)
def validate(target: Target, as_json: AsJson = False) -> None:
    name, document = PROJECTS.resolve(target)
    if document is None:
        validation = Client.configured().call("POST", PROJECTS.route(name, "validate"))
    else:
        from duto_controlplane.medallions.validation import validate_document

        validation = validate_document(document).report().model_dump()
    show_validation(name, validation, as_json)


@app.command(
    help=tr(
        "Publish a project on the server as a new version.\n\n"
        "A file is saved as the project's draft first. The data files that its sources read are not uploaded."
    )
)
def publish(target: Target, note: Note = None, as_json: AsJson = False) -> None:
    name, document = PROJECTS.resolve(target)
    client, headers = Client.configured(), {}
    if document is not None:
        saved = client.send("PUT", PROJECTS.route(PROJECTS.valid_name(name), "draft"), json=document)
        headers["If-Match"] = saved.headers["ETag"]
    published = client.send("POST", PROJECTS.route(name, "publish"), json={"note": note}, headers=headers)
    _show_published(name, published.json(), as_json)


@app.command(
    help=tr(
        "Publish an old version again as a new one.\n\n"
        "The draft does not change, and the tables do not change until the next run."
    )
)
def rollback(
    name: ProjectName,
    version: Annotated[int, Argument(metavar="VERSION", help=tr("The number of the version to publish again."))],
    note: Note = None,
    as_json: AsJson = False,
) -> None:
    path = PROJECTS.route(name, "versions", version, "publish")
    _show_published(name, Client.configured().call("POST", path, {"note": note}), as_json)


@app.command(help=tr("Delete a project's draft, versions, runs and dashboard. Its tables stay, marked stale."))
def delete(name: ProjectName) -> None:
    Client.configured().call("DELETE", PROJECTS.route(name))
    say(tr("Deleted {name}.", name=name))


@app.command("list", help=tr("List the server's projects, each with its last run and its next."))
def list_projects(as_json: AsJson = False) -> None:
    items = list(Client.configured().items(PROJECTS.route()))
    columns = [tr("project"), tr("workspace"), tr("version"), tr("last run"), tr("next run")]
    show_list(items, as_json, columns, map(_project_row, items), tr("No projects."))


def _project_row(project: dict[str, Any]) -> list[object]:
    last_run, next_run = project["last_run"], project["next_run"]
    return [
        project["name"],
        project["workspace"],
        project["version"],
        last_run and f"{last_run['state']} {format_time(last_run['started_at'])}",
        next_run and format_time(next_run),
    ]


def _show_published(name: str, published: dict[str, Any], as_json: bool) -> None:
    if as_json:
        show_json(published)
        return
    show_warnings(published["warnings"])
    message = tr(
        "Published version {version} of {name}. Run it with: duto medallion run {name}",
        version=published["version"],
        name=name,
    )
    say(message, SUCCESS)
