"""Defines the commands that validate, publish, pause and delete pipelines."""

from typing import Annotated

import typer
from typer import Argument, Option

from duto_controlplane.cli.arguments import AllowLoss, AsJson, Note, OptionalNode, PipelineName
from duto_controlplane.cli.client import Client, route
from duto_controlplane.cli.drafts import DocumentKind, add_draft_and_version_commands, show_validation
from duto_controlplane.cli.help import App
from duto_controlplane.cli.output import say, show_json
from duto_controlplane.cli.plans import show_plan, show_published
from duto_controlplane.cli.removals import show_pending_removals
from duto_controlplane.documents.files import read_pipeline
from duto_controlplane.errors import ApiError
from duto_controlplane.pipeline.names import NAME_RULE, is_pipeline_name
from duto_i18n import tr

app = App()

Target = Annotated[
    str,
    Argument(metavar="FILE|NAME", help=tr("A pipeline's file or folder, or its name to use the draft on the server.")),
]

PIPELINES = DocumentKind("pipelines", "pipeline.yaml", read_pipeline, is_pipeline_name, NAME_RULE)
add_draft_and_version_commands(app, PIPELINES, Argument(metavar="PIPELINE", help=tr("The pipeline's name.")))


@app.command(
    help=tr(
        "List every problem of a pipeline.\n\n"
        "A file is validated without a server, so its secrets are not looked up. The exit code is 1 if there is a "
        "problem."
    )
)
def validate(target: Target, as_json: AsJson = False) -> None:
    name, document = PIPELINES.resolve(target)
    if document is None:
        problems = Client.configured().call("POST", route("pipelines", name, "validate"))["problems"]
    else:
        from duto_controlplane.builds import validate_offline

        problems = [problem.model_dump() for problem in validate_offline(document)]
    show_validation(name, {"problems": problems}, as_json)


@app.command(
    help=tr(
        "Test each node's connection and permissions from the server, without publishing.\n\n"
        "The exit code is 1 if a check fails."
    )
)
def check(target: Target, node: OptionalNode = None, as_json: AsJson = False) -> None:
    name, document = PIPELINES.resolve(target)
    checks = Client.configured().call(
        "POST", route("pipelines", PIPELINES.valid_name(name), "check"), document, node=node
    )
    if as_json:
        show_json(checks)
    else:
        for item in checks["items"]:
            style = {"ok": "green", "failed": "red"}.get(item["state"], "dim")
            message = item["message"].replace("\n", "\n" + " " * 8)
            say(f"{item['state']:<8}n{item['node']} {item['type']}: {message}", style)
    raise typer.Exit(0 if checks["ok"] else 1)


@app.command(help=tr("Show what publishing would do to processes and to data, without saving anything."))
def plan(
    target: Target,
    version: Annotated[
        int | None, Option(metavar="VERSION", help=tr("Show what rolling back to this version would do instead."))
    ] = None,
    as_json: AsJson = False,
) -> None:
    name, document = PIPELINES.resolve(target)
    client = Client.configured()
    path = route("pipelines", PIPELINES.valid_name(name))
    if version is not None:
        planned = client.call("GET", path + route("versions", version, "plan"))
    else:
        planned = client.call("GET" if document is None else "POST", f"{path}/plan", document)
    (show_json if as_json else show_plan)(planned)


@app.command(help=tr("Publish a pipeline as a new version.\n\nA file is saved as the pipeline's draft first."))
def publish(
    target: Target,
    note: Note = None,
    allow_data_loss: AllowLoss = False,
    plan_id: Annotated[
        str | None, Option(metavar="ID", help=tr("Publish only if the plan still has this id, from `duto plan`."))
    ] = None,
    as_json: AsJson = False,
) -> None:
    name, document = PIPELINES.resolve(target)
    client = Client.configured()
    if document is not None:
        client.call("PUT", route("pipelines", PIPELINES.valid_name(name), "draft"), document)
        # The plan's id ties the publish to this document, in case a colleague saves another draft in between.
        plan_id = plan_id or client.call("POST", route("pipelines", name, "plan"), document)["plan_id"]
    options = {"note": note, "allow_data_loss": allow_data_loss, "plan_id": plan_id}
    show_published(client, name, client.call("POST", route("pipelines", name, "publish"), options), as_json)


@app.command(
    help=tr(
        "Publish an old version again as a new one.\n\n"
        "The draft does not change. Neither do the group suffixes, so nodes continue from their current offsets."
    )
)
def rollback(
    name: PipelineName,
    version: Annotated[int, Argument(metavar="VERSION", help=tr("The number of the version to publish again."))],
    note: Note = None,
    allow_data_loss: AllowLoss = False,
    as_json: AsJson = False,
) -> None:
    client = Client.configured()
    options = {"note": note, "allow_data_loss": allow_data_loss}
    published = client.call("POST", route("pipelines", name, "versions", version, "publish"), options)
    show_published(client, name, published, as_json)


@app.command(help=tr("Drain and stop a pipeline, or one node. Messages wait in their topics."))
def pause(name: PipelineName, node: OptionalNode = None) -> None:
    Client.configured().call("POST", _action_route(name, node, "pause"))
    say(tr("Paused {name}.", name=name) if node is None else tr("Paused n{node} of {name}.", node=node, name=name))


@app.command(
    help=tr(
        "Start a paused pipeline, or one node, where it stopped.\n\n"
        "A node may also stop by itself, because continuing would lose data. To let it continue, give its id and "
        "--allow-data-loss."
    )
)
def resume(name: PipelineName, node: OptionalNode = None, allow_data_loss: AllowLoss = False) -> None:
    if allow_data_loss and node is None:
        raise ApiError(
            tr(
                "--allow-data-loss applies to one node. Give its id, as in: duto resume {name} 3 --allow-data-loss",
                name=name,
            )
        )
    Client.configured().call("POST", _action_route(name, node, "resume"), allow_data_loss=allow_data_loss or None)
    say(tr("Resumed {name}.", name=name) if node is None else tr("Resumed n{node} of {name}.", node=node, name=name))


@app.command(
    help=tr(
        "Stop a pipeline, and delete its topics, consumer groups, versions and draft.\n\n"
        "What its nodes have made outside Duto, such as a replication slot, is removed too."
    )
)
def delete(name: PipelineName, allow_data_loss: AllowLoss = False) -> None:
    client = Client.configured()
    client.call("DELETE", route("pipelines", name), allow_data_loss=allow_data_loss)
    say(tr("Deleted {name}.", name=name))
    show_pending_removals(client, name)


def _action_route(name: str, node: int | None, action: str) -> str:
    return route("pipelines", name, action) if node is None else route("pipelines", name, "nodes", node, action)
