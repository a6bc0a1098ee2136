"""Defines the command that lists, and gives up, what Duto has yet to remove outside itself."""

from typing import Annotated, Any

from typer import Option

from duto_controlplane.cli.arguments import AsJson
from duto_controlplane.cli.client import Client, route
from duto_controlplane.cli.help import App
from duto_controlplane.cli.output import say, show_json
from duto_i18n import tr

app = App()


@app.command(
    help=tr(
        "List what removed nodes have left outside Duto, such as a replication slot whose server does not answer.\n\n"
        "Duto keeps trying to remove each one, until it succeeds or you give up."
    )
)
def removals(
    give_up: Annotated[
        str | None, Option(metavar="ID", help=tr("Stop trying to remove this one. You must then remove it yourself."))
    ] = None,
    as_json: AsJson = False,
) -> None:
    client = Client.configured()
    if give_up is not None:
        client.call("DELETE", route("removals", give_up))
    if as_json:
        show_json({"items": list(client.items("/removals"))})
    elif give_up is not None:
        say(tr("Gave up the removal {id}. If its source still exists, remove what is there yourself.", id=give_up))
    elif not show_pending_removals(client):
        say(tr("Nothing is left to remove."))


def show_pending_removals(client: Client, pipeline: str | None = None) -> bool:
    """Prints the removals that are owed, and returns whether there are any."""
    items = list(client.items("/removals", pipeline=pipeline))
    for removal in items:
        say(_describe(removal), "yellow")
        if removal["error"]:
            say(tr("  The last attempt failed: {error}", error=removal["error"]), "yellow")
            say(tr("  Duto keeps trying. To stop it, run: duto removals --give-up {id}", id=removal["id"]))
    return bool(items)


def _describe(removal: dict[str, Any]) -> str:
    node = tr("n{node} of {pipeline}", node=removal["node"], pipeline=removal["pipeline"])
    if removal["resource"]:
        return tr("Duto has yet to remove what {node} made: {resource}", node=node, resource=removal["resource"])
    return tr("Duto has yet to remove whatever {node} made outside it.", node=node)
