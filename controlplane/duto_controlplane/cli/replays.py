"""Replaying a node, and following its progress."""

import time
from datetime import UTC, datetime
from typing import Annotated, Any

import typer
from typer import Option

from duto_controlplane.cli.arguments import AllowLoss, Name, Node, Note
from duto_controlplane.cli.client import Client, route
from duto_controlplane.cli.output import AsJson, say, show_json
from duto_controlplane.cli.plans import show_plan
from duto_controlplane.errors import ApiError
from duto_controlplane.pipeline.counts import bounded
from duto_controlplane.wording import counted
from duto_i18n import tr

_LOOK_EVERY = 0.5
_SAY_EVERY = 5.0
_TIME_HELP = tr("Start at this time, like '2026-03-01 14:30' in this machine's zone, or 2h for two hours ago.")
app = typer.Typer()


@app.command(rich_help_panel="Publish")
def replay(
    name: Name,
    node: Node,
    from_time: Annotated[str | None, Option(metavar="TIME", help=_TIME_HELP)] = None,
    from_version: Annotated[
        int | None, Option(min=1, help=tr("Redo what it handled since this version went live."))
    ] = None,
    table: Annotated[str | None, Option(help=tr("Only this table, like dbo.pedidos, or this route."))] = None,
    wait: Annotated[bool, Option("--wait", help=tr("Show the progress until the replay has finished."))] = False,
    suffix: Annotated[
        str | None, Option(help=tr("The new group suffix."), show_default=tr("the next of v2, v3, …"))
    ] = None,
    note: Note = None,
    allow_data_loss: AllowLoss = False,
    as_json: AsJson = False,
) -> None:
    """Have one node read its messages again: from the beginning, a time or a version, of all its tables or of one."""
    moment = None if from_time is None else _exact(from_time)
    scope = {"from_time": moment, "from_version": from_version, "table": table}
    request = {"note": note, "allow_data_loss": allow_data_loss, "group_suffix": suffix} | scope
    client = Client.configured()
    published = client.call("POST", route("pipelines", name, "nodes", node, "replay"), request)
    if as_json:
        show_json(published)
    else:
        show_plan(published["plan"])
        say(f"Published {name} version {published['version']}.", tr("bold green"))
    if wait:
        _wait(client, name, node, published["version"], as_json)


def progress_line(node: dict[str, Any]) -> str:
    progress = node["replay"]
    total = counted(bounded(progress["total"], progress["exact"]), "message")
    if progress["finished"]:
        state = tr("has finished, {total}", total=total)
    else:
        share = 100 * progress["done"] // progress["total"] if progress["total"] else 100
        state = f"has read {progress['done']:,} of {total} ({share}%)"
        state += "; the old rows stay until the swap" * progress["swap_pending"]
    return f"n{node['id']}: the replay {progress['start']} {state}"


def _exact(text: str) -> str:
    """With its offset from UTC, since the server may be in another zone."""
    from duto_controlplane.pipeline.times import read_time

    return read_time(text, datetime.now(UTC), None).isoformat()


def _wait(client: Client, name: str, id: int, version: int, as_json: bool) -> None:
    """A failing node keeps retrying, so its error is shown and the wait goes on."""
    said, say_at = "", 0.0
    while True:
        node = _replaying(client, name, id, version)
        finished = bool(node["replay"] and node["replay"]["finished"])
        if node["state"] == "paused" and not finished:
            raise ApiError(
                tr("n{id} is paused, so its replay waits. Start it with: duto resume {name} {id}", id=id, name=name),
                code="paused",
            )
        line = ". ".join(filter(None, [node["replay"] and progress_line(node), node["error"]]))
        if line and (finished or (line != said and time.monotonic() >= say_at)):
            say(line, error=as_json)
            said, say_at = line, time.monotonic() + _SAY_EVERY
        if finished:
            return
        time.sleep(_LOOK_EVERY)


def _replaying(client: Client, name: str, id: int, version: int) -> dict[str, Any]:
    nodes: list[dict[str, Any]] = client.call("GET", route("pipelines", name))["nodes"]
    node = next((each for each in nodes if each["id"] == id and each["generation"] == version), None)
    if node is None:
        raise ApiError(tr("a later version has removed n{id} or replayed it again", id=id), code="replay_replaced")
    if node["group"] is None:
        raise ApiError(
            tr("n{id} is replaying, but an Input's source has no known end to wait for. Leave out --wait", id=id)
        )
    return node
