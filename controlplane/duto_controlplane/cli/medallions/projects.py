"""The commands that change projects."""

from typing import Annotated, Any

import typer
from typer import Argument

from duto_controlplane.cli.arguments import Note
from duto_controlplane.cli.client import Client
from duto_controlplane.cli.drafts import Kind, add_history_commands, show_validation
from duto_controlplane.cli.output import AsJson, moment, say, show_json, show_list, show_problems
from duto_controlplane.documents.files import read_medallion
from duto_controlplane.medallions.names import NAME_RULE, is_project_name
from duto_i18n import tr

_PANEL = "Publish"
app = typer.Typer()

PROJECTS = Kind("project", "medallions", "medallion.yaml", read_medallion, is_project_name, NAME_RULE)
Name = Annotated[str, Argument(help=tr("The project."))]
Target = Annotated[
    str, Argument(metavar="FILE|NAME", help=tr("A project's file or folder, or its name on the server."))
]

add_history_commands(app, PROJECTS, _PANEL)


@app.command(rich_help_panel=_PANEL)
def validate(target: Target, as_json: AsJson = False) -> None:
    """List every problem and warning. A file needs no server, so its secrets are not looked up."""
    name, document = PROJECTS.resolve(target)
    if document is None:
        found = Client.configured().call("POST", PROJECTS.route(name, "validate"))
    else:
        from duto_controlplane.medallions.review import review

        found = review(document).validation().model_dump()
    show_validation(name, found, as_json)


@app.command(rich_help_panel=_PANEL)
def publish(target: Target, note: Note = None, as_json: AsJson = False) -> None:
    """Publish the draft as a new version. A file is saved as the draft first; its source files are not sent."""
    name, document = PROJECTS.resolve(target)
    client, headers = Client.configured(), {}
    if document is not None:
        saved = client.send("PUT", PROJECTS.route(PROJECTS.named(name), "draft"), json=document)
        headers["If-Match"] = saved.headers["ETag"]
    published = client.send("POST", PROJECTS.route(name, "publish"), json={"note": note}, headers=headers)
    _show_published(name, published.json(), as_json)


@app.command(rich_help_panel=_PANEL)
def rollback(
    name: Name,
    version: Annotated[int, Argument(help=tr("The version to publish again."))],
    note: Note = None,
    as_json: AsJson = False,
) -> None:
    """Publish an old version again as a new one. The draft stays, and so do the tables until the next run."""
    path = PROJECTS.route(name, "versions", version, "publish")
    _show_published(name, Client.configured().call("POST", path, {"note": note}), as_json)


@app.command(rich_help_panel=_PANEL)
def delete(name: Name) -> None:
    """Delete a project's draft, versions, runs and dashboard. Its tables stay, marked stale."""
    Client.configured().call("DELETE", PROJECTS.route(name))
    say(tr("Deleted {name}.", name=name))


@app.command("list", rich_help_panel=_PANEL)
def list_projects(as_json: AsJson = False) -> None:
    """List the server's projects, each with its last run and its next."""
    items = list(Client.configured().items(PROJECTS.route()))
    rows = (
        (
            *(each["name"], each["workspace"], each["version"]),
            (last := each["last_run"]) and f"{last['state']} {moment(last['started_at'])}",
            each["next_run"] and moment(each["next_run"]),
        )
        for each in items
    )
    show_list(
        items, as_json, ["project", "workspace", "version", tr("last run"), tr("next run")], rows, tr("No projects.")
    )


def _show_published(name: str, published: dict[str, Any], as_json: bool) -> None:
    if as_json:
        show_json(published)
        return
    show_problems(published["warnings"], "warning: ", "yellow")
    say(f"Published version {published['version']} of {name}. Run it with: duto medallion run {name}", tr("bold green"))
