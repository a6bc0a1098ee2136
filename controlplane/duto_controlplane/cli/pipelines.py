"""The commands that change pipelines."""

from typing import Annotated

import typer
from typer import Argument, Option

from duto_controlplane.cli.arguments import AllowLoss, Name, Note, OptionalNode
from duto_controlplane.cli.client import Client, route
from duto_controlplane.cli.drafts import Kind, add_history_commands, show_validation
from duto_controlplane.cli.output import AsJson, say, show_json
from duto_controlplane.cli.plans import show_plan, show_published
from duto_controlplane.documents.files import read_pipeline
from duto_controlplane.errors import ApiError
from duto_controlplane.pipeline.names import NAME_RULE, is_pipeline_name
from duto_i18n import tr

_PANEL = "Publish"
app = typer.Typer()

Target = Annotated[str, Argument(metavar="FILE|NAME", help=tr("A pipeline file, or the name of a saved draft."))]

PIPELINES = Kind("pipeline", "pipelines", "pipeline.yaml", read_pipeline, is_pipeline_name, NAME_RULE)
resolve, named = PIPELINES.resolve, PIPELINES.named
add_history_commands(app, PIPELINES, _PANEL)


@app.command(rich_help_panel=_PANEL)
def validate(target: Target, as_json: AsJson = False) -> None:
    """List every problem. A file needs no server, so its secrets are not looked up."""
    name, document = resolve(target)
    if document is None:
        problems = Client.configured().call("POST", route("pipelines", name, "validate"))["problems"]
    else:
        from duto_controlplane.builds import validate_alone

        problems = [problem.model_dump() for problem in validate_alone(document)]
    show_validation(name, {"problems": problems}, as_json)


@app.command(rich_help_panel=_PANEL)
def check(target: Target, node: OptionalNode = None, as_json: AsJson = False) -> None:
    """Try each node's connection and permissions from the server, without publishing."""
    name, document = resolve(target)
    checks = Client.configured().call("POST", route("pipelines", named(name), "check"), document, node=node)
    if as_json:
        show_json(checks)
    for each in () if as_json else checks["items"]:
        style = {"ok": "green", "failed": "red"}.get(each["state"], "dim")
        say(f"{each['state']:<8}n{each['node']} {each['type']}: {each['message']}", style)
    raise typer.Exit(0 if checks["ok"] else 1)


@app.command(rich_help_panel=_PANEL)
def plan(
    target: Target,
    version: Annotated[int | None, Option(help=tr("Plan rolling back to this version instead."))] = None,
    as_json: AsJson = False,
) -> None:
    """Show what publishing would do to processes and to data. Nothing is saved."""
    name, document = resolve(target)
    client = Client.configured()
    if version is not None:
        planned = client.call("GET", route("pipelines", named(name), "versions", version, "plan"))
    else:
        planned = client.call("GET" if document is None else "POST", route("pipelines", named(name), "plan"), document)
    (show_json if as_json else show_plan)(planned)


@app.command(rich_help_panel=_PANEL)
def publish(
    target: Target,
    note: Note = None,
    allow_data_loss: AllowLoss = False,
    plan_id: Annotated[str | None, Option(help=tr("Publish only if the plan still has this id."))] = None,
    as_json: AsJson = False,
) -> None:
    """Publish the draft as a new version. A file is saved as the draft first."""
    name, document = resolve(target)
    client = Client.configured()
    if document is not None:
        client.call("PUT", route("pipelines", named(name), "draft"), document)
        # Its id ties the publish to this document, should a colleague save another in between.
        plan_id = plan_id or client.call("POST", route("pipelines", name, "plan"), document)["plan_id"]
    consent = {"note": note, "allow_data_loss": allow_data_loss, "plan_id": plan_id}
    show_published(client, name, client.call("POST", route("pipelines", name, "publish"), consent), as_json)


@app.command(rich_help_panel=_PANEL)
def rollback(
    name: Name,
    version: Annotated[int, Argument(help=tr("The version to publish again."))],
    note: Note = None,
    allow_data_loss: AllowLoss = False,
    as_json: AsJson = False,
) -> None:
    """Publish an old version again as a new one. Group suffixes and the draft stay as they are."""
    client = Client.configured()
    consent = {"note": note, "allow_data_loss": allow_data_loss}
    published = client.call("POST", route("pipelines", name, "versions", version, "publish"), consent)
    show_published(client, name, published, as_json)


@app.command(rich_help_panel=_PANEL)
def pause(name: Name, node: OptionalNode = None) -> None:
    """Drain and stop a pipeline, or one node. Messages wait in their topics."""
    say(f"Paused {_switch(name, node, 'pause')}.")


@app.command(rich_help_panel=_PANEL)
def resume(name: Name, node: OptionalNode = None, allow_data_loss: AllowLoss = False) -> None:
    """Start a paused pipeline, or one node, where it stopped; or let a node that has stopped to ask go on."""
    if allow_data_loss and node is None:
        raise ApiError(
            tr(
                "--allow-data-loss answers one node. Give its id, as in: duto resume {name} 3 --allow-data-loss",
                name=name,
            )
        )
    say(f"Resumed {_switch(name, node, 'resume', **({'allow_data_loss': True} if allow_data_loss else {}))}.")


@app.command(rich_help_panel=_PANEL)
def delete(name: Name, allow_data_loss: AllowLoss = False) -> None:
    """Stop a pipeline, and delete its topics, groups, versions and draft."""
    Client.configured().call("DELETE", route("pipelines", name), allow_data_loss=allow_data_loss)
    say(tr("Deleted {name}.", name=name))


def _switch(name: str, node: int | None, action: str, **query: bool) -> str:
    Client.configured().call(
        "POST", route("pipelines", name, *(() if node is None else ("nodes", node)), action), **query
    )
    return name if node is None else tr("n{node} of {name}", node=node, name=name)
