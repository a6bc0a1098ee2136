"""The commands that look at pipelines, and change nothing."""

import time
from collections.abc import Iterator
from datetime import timedelta
from itertools import islice
from typing import Annotated, Any

import typer
from typer import Argument, Option

from duto_controlplane.cli.arguments import Follow, Limit, Name, OptionalNode
from duto_controlplane.cli.client import Client, route
from duto_controlplane.cli.output import AsJson, console, count_cell, moment, say, show_json, show_list, table
from duto_controlplane.cli.replays import progress_line
from duto_i18n import tr

_PANEL = "Observe"
_FOLLOW_PAUSE = 0.5
app = typer.Typer()

TOPIC_COLUMNS = ["topic", "pipeline", "node", "partitions", "messages", "group", "lag"]


@app.command(rich_help_panel=_PANEL)
def status(
    name: Annotated[str | None, Argument(help=tr("One pipeline, node by node."))] = None, as_json: AsJson = False
) -> None:
    """Show the pipelines, or one pipeline's nodes."""
    client = Client.configured()
    if name is None:
        items = list(client.items("/pipelines"))
        columns = ["pipeline", "state", "version", "nodes", "lag", tr("dead letters")]
        show_list(
            items, as_json, columns, map(_pipeline_row, items), tr("No pipelines yet. Add one with: duto publish FILE")
        )
        if not as_json and (error := next((each["error"] for each in items if each["error"]), None)):
            say(f"{error}.", "red")
        return
    pipeline = client.call("GET", route("pipelines", name))
    if as_json:
        show_json(pipeline)
        return
    say(
        f"{name}: version {pipeline['version']}"
        if pipeline["version"]
        else tr("{name}: a draft, not published", name=name),
        "bold",
    )
    columns = [
        "node",
        "type",
        "state",
        "copies",
        tr("pids or pods"),
        "per s",
        "lag",
        tr("dead letters"),
        tr("group or endpoint"),
    ]
    console().print(table(columns, map(_node_row, pipeline["nodes"])))
    if pipeline["error"]:
        say(f"{pipeline['error']}.", "red")
    for node in pipeline["nodes"]:
        for text in filter(None, [node["error"] != pipeline["error"] and node["error"], node["warning"]]):
            say(f"n{node['id']}: {text}", "red" if node["state"] == "failing" else "yellow")
        if node["replay"] and not node["replay"]["finished"]:
            say(progress_line(node))
    if slowest := pipeline["bottleneck"]:
        seconds = slowest["catch_up_seconds"]
        outlook = f"will catch up in about {timedelta(seconds=round(seconds))}" if seconds else tr("is not catching up")
        say(f"The bottleneck is n{slowest['node']}, which {outlook}.", "yellow")


@app.command(rich_help_panel=_PANEL)
def topics(
    name: Annotated[str | None, Argument(help=tr("Only this pipeline's."))] = None,
    internal: Annotated[bool, Option("--internal", help=tr("Also the platform's own topics."))] = False,
    as_json: AsJson = False,
) -> None:
    """List the topics, with their message counts and each group's lag."""
    items = list(Client.configured().items("/topics", pipeline=name, internal=internal))
    show_list(items, as_json, TOPIC_COLUMNS, topic_rows(items), tr("No topics."))


@app.command(rich_help_panel=_PANEL)
def tail(
    topic: Annotated[str, Argument(help=tr("The topic, like vendas-n1-out."))],
    limit: Limit = 10,
    from_beginning: Annotated[
        bool, Option("--from-beginning", help=tr("The oldest messages, not the newest."))
    ] = False,
    follow: Follow = False,
    as_json: AsJson = False,
) -> None:
    """Print a topic's newest messages (up to 1,000), or its oldest. No group moves."""
    messages = _messages(Client.configured(), topic, limit, from_beginning, follow)
    if as_json and not follow:
        show_json({"items": list(messages)})
        return
    for message in messages:
        if as_json:
            show_json(message, one_line=True)
        else:
            say(f"{moment(message['time'])}  {message['partition']}@{message['offset']}  {content(message)}")


@app.command(rich_help_panel=_PANEL)
def logs(
    name: Name, node: OptionalNode = None, limit: Limit = 100, follow: Follow = False, as_json: AsJson = False
) -> None:
    """Print what a pipeline's nodes have logged, and what their functions printed."""
    client = Client.configured()
    cursors = dict.fromkeys(node_ids(client, name, node), "0")
    records = _new_records(client, name, cursors, min(limit, 5000))[-limit:]
    if as_json and not follow:
        show_json({"items": records})
        return
    while True:
        for record in records:
            _show_record(record, as_json)
        if not follow:
            return
        time.sleep(_FOLLOW_PAUSE)
        records = _new_records(client, name, cursors, 5000)


def topic_rows(items: list[Any]) -> Iterator[list[object]]:
    for topic in items:
        count = count_cell(topic["messages"], topic["exact"])
        first: list[object] = [topic["name"], topic["pipeline"], f"n{topic['node']}", topic["partitions"], count]
        for group in topic["groups"] or [{"name": None, "lag": None, "lag_exact": True}]:
            yield [*first, group["name"], count_cell(group["lag"], group["lag_exact"])]
            first = [""] * len(first)


def _pipeline_row(pipeline: dict[str, Any]) -> list[object]:
    nodes = pipeline["nodes"]
    states = list(map(_state, nodes))
    summary = ", ".join(f"{states.count(state)} {state}" for state in sorted(set(states)))
    counts = [[node[field] for node in nodes if node[field] is not None] for field in ("lag", "dead_letters")]
    lag, letters = (sum(each) if each else None for each in counts)
    exact = all(node["lag_exact"] for node in nodes)
    return [pipeline["name"], pipeline["state"], pipeline["version"], summary, count_cell(lag, exact), letters]


def _node_row(node: dict[str, Any]) -> list[object]:
    pids = " ".join(str(it) for each in node["replicas"] if (it := each["pid"] or each["pod"])) or None
    place = node["endpoint"] or node["group"]
    copies = node["scale"] and f"{len(node['replicas'])}/{node['scale']['max']}"
    rate = node["rates"] and round(node["rates"]["read" if node["group"] else "written"])
    lag = count_cell(node["lag"], node["lag_exact"])
    return [f"n{node['id']}", node["type"], _state(node), copies, pids, rate, lag, node["dead_letters"], place]


def _state(node: dict[str, Any]) -> str:
    return "stalled" if node["stalled"] and node["state"] != "failing" else str(node["state"])


def node_ids(client: Client, name: str, node: int | None) -> list[int]:
    return [each["id"] for each in client.call("GET", route("pipelines", name))["nodes"]] if node is None else [node]


def _messages(client: Client, topic: str, limit: int, from_beginning: bool, follow: bool) -> Iterator[Any]:
    path, start = route("topics", topic, "messages"), "earliest" if from_beginning else "latest"
    page = client.call("GET", path, start=start, limit=min(limit, 1000))
    while True:
        yield from page["items"]
        limit -= len(page["items"])
        if not follow and not (from_beginning and page["items"] and limit):
            return
        if not page["items"]:
            time.sleep(_FOLLOW_PAUSE)
        page = client.call("GET", path, cursor=page["next"], limit=1000 if follow else min(limit, 1000))


def content(message: dict[str, Any]) -> str:
    def text(part: str) -> str:
        if encoded := message.get(f"{part}_base64"):
            return f"base64:{encoded}"
        return "(null)" if message[part] is None else str(message[part])

    return f"{text('key')}  {text('value')}"


def _new_records(client: Client, name: str, cursors: dict[int, str], limit: int) -> list[Any]:
    records = []
    for id, cursor in cursors.items():
        page = client.call("GET", route("pipelines", name, "nodes", id, "logs"), cursor=cursor, limit=limit)
        records += [record | {"node": id} for record in page["items"]]
        cursors[id] = page["next"]
    return sorted(records, key=lambda record: record["time"])


def _show_record(record: dict[str, Any], as_json: bool) -> None:
    if as_json:
        show_json(record, one_line=True)
        return
    known = ("time", "level", "event", "node", "slot", "pipeline")
    fields = "".join(f"  {name}={value}" for name, value in record.items() if name not in known)
    copy = f"n{record['node']}" + ("" if record["slot"] is None else f"/{record['slot']}")
    style = {"error": "red", "warning": "yellow"}.get(record["level"])
    say(f"{moment(record['time'])}  {copy}  {record['level']:<7}  {record['event']}{fields}", style)


@app.command(rich_help_panel="Observe")
def events(name: Name, node: OptionalNode = None, limit: Limit = 50, as_json: AsJson = False) -> None:
    """List what Duto saw or did by itself: scaling, stalls, hangs, memory, disk and warnings."""
    items = list(islice(Client.configured().items(route("pipelines", name, "events"), node=node), limit))[::-1]
    rows = ([moment(each["time"]), f"n{each['node']}", each["kind"], each["reason"]] for each in items)
    show_list(items, as_json, ["time", "node", "event", "reason"], rows, tr("No events."))
