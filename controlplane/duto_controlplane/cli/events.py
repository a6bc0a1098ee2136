"""The command that shows what Duto did by itself."""

from itertools import islice

import typer

from duto_controlplane.cli.arguments import Limit, Name, OptionalNode
from duto_controlplane.cli.client import Client, route
from duto_controlplane.cli.output import AsJson, moment, show_list
from duto_i18n import tr

app = typer.Typer()


@app.command(rich_help_panel="Observe")
def events(name: Name, node: OptionalNode = None, limit: Limit = 50, as_json: AsJson = False) -> None:
    """List what Duto saw or did by itself: scaling, stalls, hangs, memory, disk and warnings."""
    items = list(islice(Client.configured().items(route("pipelines", name, "events"), node=node), limit))[::-1]
    rows = ([moment(each["time"]), f"n{each['node']}", each["kind"], each["reason"]] for each in items)
    show_list(items, as_json, ["time", "node", "event", "reason"], rows, tr("No events."))
