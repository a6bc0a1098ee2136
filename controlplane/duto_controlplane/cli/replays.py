"""Defines the command that replays a node, and follows the replay's progress."""

import time
from datetime import UTC, datetime
from typing import Annotated, Any

from typer import Option

from duto_controlplane.cli.arguments import AllowLoss, AsJson, Node, Note, PipelineName
from duto_controlplane.cli.client import Client, route
from duto_controlplane.cli.help import App
from duto_controlplane.cli.output import say, show_json
from duto_controlplane.cli.plans import show_new_version
from duto_controlplane.errors import ApiError
from duto_controlplane.pipeline.counts import bounded
from duto_i18n import join, tr, trn

_POLL_SECONDS = 0.5
_PRINT_SECONDS = 5.0
"""The least time between two lines of progress."""
app = App()


@app.command(
    help=tr(
        "Make one node read its messages again.\n\n"
        "This publishes a version in which the node has a new consumer group. By default the node reads all its "
        "tables from the beginning."
    )
)
def replay(
    name: PipelineName,
    node: Node,
    from_time: Annotated[
        str | None,
        Option(
            metavar="TIME",
            help=tr("Start at this time, like '2026-03-01 14:30' in this machine's zone, or 2h for two hours ago."),
        ),
    ] = None,
    from_version: Annotated[
        int | None,
        Option(metavar="VERSION", min=1, help=tr("Replay what the node has handled since this version went live.")),
    ] = None,
    table: Annotated[
        str | None, Option(metavar="NAME", help=tr("Replay only this table, like dbo.pedidos, or this route."))
    ] = None,
    wait: Annotated[bool, Option("--wait", help=tr("Show the progress until the replay has finished."))] = False,
    suffix: Annotated[
        str | None,
        Option(
            metavar="SUFFIX",
            help=tr("The suffix of the new consumer group's name."),
            show_default=tr("the next of v2, v3 and so on"),
        ),
    ] = None,
    note: Note = None,
    allow_data_loss: AllowLoss = False,
    as_json: AsJson = False,
) -> None:
    start = None if from_time is None else _with_utc_offset(from_time)
    scope = {"from_time": start, "from_version": from_version, "table": table}
    request = {"note": note, "allow_data_loss": allow_data_loss, "group_suffix": suffix} | scope
    client = Client.configured()
    published = client.call("POST", route("pipelines", name, "nodes", node, "replay"), request)
    if as_json:
        show_json(published)
    else:
        show_new_version(name, published)
    if wait:
        _wait_until_finished(client, name, node, published["version"], as_json)


def progress_line(node: dict[str, Any]) -> str:
    """Describes the progress of the replay in a node's status."""
    progress = node["replay"]
    total = trn("{count:,} message", "{count:,} messages", bounded(progress["total"], progress["exact"]))
    if progress["finished"]:
        # Translators: {start} is a phrase such as "from the beginning", and {total} one such as "3 messages".
        return tr(
            "n{node}: the replay {start} has finished, {total}", node=node["id"], start=progress["start"], total=total
        )
    line = tr(
        "n{node}: the replay {start} has read {done:,} of {total} ({percent}%)",
        node=node["id"],
        start=progress["start"],
        done=progress["done"],
        total=total,
        percent=100 * progress["done"] // progress["total"] if progress["total"] else 100,
    )
    return join("; ", [line, tr("the old rows stay until the swap")]) if progress["swap_pending"] else line


def _with_utc_offset(text: str) -> str:
    """Parses a time in this machine's zone, and returns it in ISO 8601, since the server may be in another zone."""
    from duto_controlplane.pipeline.times import parse_time

    return parse_time(text, datetime.now(UTC), None).isoformat()


def _wait_until_finished(client: Client, name: str, id: int, version: int, as_json: bool) -> None:
    """Prints the progress. A failing node keeps retrying, so its error is printed and the wait continues."""
    last_line, next_print_at = "", 0.0
    while True:
        node = _fetch_replaying_node(client, name, id, version)
        finished = bool(node["replay"] and node["replay"]["finished"])
        if node["state"] == "paused" and not finished:
            message = tr(
                "n{node} is paused, so its replay waits. Start it with: duto resume {name} {node}", node=id, name=name
            )
            raise ApiError(message, code="paused")
        line = join(". ", filter(None, [node["replay"] and progress_line(node), node["error"]]))
        if line and (finished or (line != last_line and time.monotonic() >= next_print_at)):
            say(line, error=as_json)
            last_line, next_print_at = line, time.monotonic() + _PRINT_SECONDS
        if finished:
            return
        time.sleep(_POLL_SECONDS)


def _fetch_replaying_node(client: Client, name: str, id: int, version: int) -> dict[str, Any]:
    nodes: list[dict[str, Any]] = client.call("GET", route("pipelines", name))["nodes"]
    node = next((each for each in nodes if each["id"] == id and each["generation"] == version), None)
    if node is None:
        raise ApiError(tr("a later version has removed n{node} or replayed it again", node=id), code="replay_replaced")
    if node["group"] is None:
        raise ApiError(
            tr("n{node} is replaying, but an Input's source has no known end to wait for. Leave out --wait", node=id)
        )
    return node
