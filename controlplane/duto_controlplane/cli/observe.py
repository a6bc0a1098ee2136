"""Defines the commands that show pipelines, topics, logs and events, and change nothing."""

import time
from collections.abc import Iterator
from datetime import timedelta
from itertools import islice
from typing import Annotated, Any

from pydantic import ByteSize
from typer import Argument, Option

from duto_controlplane.cli.arguments import AsJson, Follow, Limit, OptionalNode, PipelineName
from duto_controlplane.cli.client import Client, route
from duto_controlplane.cli.help import App
from duto_controlplane.cli.output import (
    console,
    count_cell,
    format_message,
    format_time,
    say,
    show_json,
    show_list,
    table,
)
from duto_controlplane.cli.removals import show_pending_removals
from duto_controlplane.cli.replays import progress_line
from duto_controlplane.cli.verify import last_result_line
from duto_i18n import tr

_POLL_SECONDS = 0.5
app = App()

TOPIC_COLUMNS = [tr("topic"), tr("pipeline"), tr("node"), tr("partitions"), tr("messages"), tr("group"), tr("lag")]
_PIPELINE_COLUMNS = [tr("pipeline"), tr("state"), tr("version"), tr("nodes"), tr("lag"), tr("dead letters")]
_NODE_COLUMNS = [
    tr("node"),
    tr("type"),
    tr("state"),
    tr("copies"),
    tr("pids or pods"),
    tr("per s"),
    tr("lag"),
    tr("dead letters"),
    tr("group or endpoint"),
]


@app.command(help=tr("Show the state, lag and dead letters of every pipeline, or of one pipeline's nodes."))
def status(
    name: Annotated[
        str | None, Argument(metavar="PIPELINE", help=tr("The name of a pipeline to show node by node."))
    ] = None,
    as_json: AsJson = False,
) -> None:
    client = Client.configured()
    if name is None:
        items = list(client.items("/pipelines"))
        empty = tr("No pipelines yet. Add one with: duto publish FILE")
        show_list(items, as_json, _PIPELINE_COLUMNS, map(_pipeline_row, items), empty)
        if not as_json and (error := next((item["error"] for item in items if item["error"]), None)):
            say(f"{error}.", "red")
        if not as_json:
            show_pending_removals(client)
        return
    pipeline = client.call("GET", route("pipelines", name))
    if as_json:
        show_json(pipeline)
    else:
        _show_pipeline(name, pipeline)
        show_pending_removals(client, name)


@app.command(help=tr("List the topics, with their message counts and the lag of each consumer group."))
def topics(
    name: Annotated[
        str | None,
        Argument(
            metavar="PIPELINE",
            help=tr("The name of the pipeline whose topics to list."),
            show_default=tr("every pipeline"),
        ),
    ] = None,
    internal: Annotated[bool, Option("--internal", help=tr("Also list Duto's internal topics."))] = False,
    as_json: AsJson = False,
) -> None:
    items = list(Client.configured().items("/topics", pipeline=name, internal=internal))
    show_list(items, as_json, TOPIC_COLUMNS, topic_rows(items), tr("No topics."))


@app.command(
    help=tr(
        "Print a topic's newest messages, or its oldest.\n\n"
        "It prints up to 1,000 of the newest. It commits no offset, so it does not affect any node."
    )
)
def tail(
    topic: Annotated[str, Argument(metavar="TOPIC", help=tr("The topic's name, like vendas-n1-out."))],
    limit: Limit = 10,
    from_beginning: Annotated[bool, Option("--from-beginning", help=tr("Start at the oldest message."))] = False,
    follow: Follow = False,
    as_json: AsJson = False,
) -> None:
    messages = _read_messages(Client.configured(), topic, limit, from_beginning, follow)
    if as_json and not follow:
        show_json({"items": list(messages)})
        return
    for message in messages:
        if as_json:
            show_json(message, one_line=True)
        else:
            position = f"{message['partition']}@{message['offset']}"
            say(f"{format_time(message['time'])}  {position}  {format_message(message)}")


@app.command(help=tr("Print what a pipeline's nodes have logged, and what their functions printed."))
def logs(
    name: PipelineName, node: OptionalNode = None, limit: Limit = 100, follow: Follow = False, as_json: AsJson = False
) -> None:
    client = Client.configured()
    cursors = dict.fromkeys(node_ids(client, name, node), "0")
    records = _fetch_new_records(client, name, cursors, min(limit, 5000))[-limit:]
    if as_json and not follow:
        show_json({"items": records})
        return
    while True:
        for record in records:
            _show_record(record, as_json)
        if not follow:
            return
        time.sleep(_POLL_SECONDS)
        records = _fetch_new_records(client, name, cursors, 5000)


@app.command(help=tr("List what Duto observed or did by itself: scaling, stalls, hangs, memory, disk and warnings."))
def events(name: PipelineName, node: OptionalNode = None, limit: Limit = 50, as_json: AsJson = False) -> None:
    items = list(islice(Client.configured().items(route("pipelines", name, "events"), node=node), limit))[::-1]
    rows = ([format_time(event["time"]), f"n{event['node']}", event["kind"], event["reason"]] for event in items)
    show_list(items, as_json, [tr("time"), tr("node"), tr("event"), tr("reason")], rows, tr("No events."))


def topic_rows(items: list[Any]) -> Iterator[list[object]]:
    """Yields a row for each consumer group. Only a topic's first row repeats the topic's own cells."""
    for topic in items:
        count = count_cell(topic["messages"], topic["exact"])
        cells: list[object] = [topic["name"], topic["pipeline"], f"n{topic['node']}", topic["partitions"], count]
        for group in topic["groups"] or [{"name": None, "lag": None, "lag_exact": True}]:
            yield [*cells, group["name"], count_cell(group["lag"], group["lag_exact"])]
            cells = [""] * len(cells)


def node_ids(client: Client, name: str, node: int | None) -> list[int]:
    """Returns the node that the user chose, or else all the pipeline's nodes."""
    return [each["id"] for each in client.call("GET", route("pipelines", name))["nodes"]] if node is None else [node]


def _show_pipeline(name: str, pipeline: dict[str, Any]) -> None:
    if pipeline["version"]:
        say(tr("{name}: version {version}", name=name, version=pipeline["version"]), "bold")
    else:
        say(tr("{name}: a draft, not published", name=name), "bold")
    console().print(table(_NODE_COLUMNS, map(_node_row, pipeline["nodes"])))
    if pipeline["error"]:
        say(f"{pipeline['error']}.", "red")
    for node in pipeline["nodes"]:
        own_error = node["error"] if node["error"] != pipeline["error"] else None
        for text in filter(None, [own_error, *(node["warning"] or "").splitlines()]):
            say(f"n{node['id']}: {text}", "red" if node["state"] == "failing" else "yellow")
        if node["retained_bytes"] is not None:
            size = ByteSize(node["retained_bytes"]).human_readable(separator=" ")
            say(tr("n{node}: its source keeps {size} of log (WAL) for it", node=node["id"], size=size))
        if node["replay"] and not node["replay"]["finished"]:
            say(progress_line(node))
        if last := node["verification"]:
            say(last_result_line(node), None if last["ok"] else "yellow")
    if bottleneck := pipeline["bottleneck"]:
        say(_describe_bottleneck(bottleneck["node"], bottleneck["catch_up_seconds"]), "yellow")


def _describe_bottleneck(node: int, catch_up_seconds: float | None) -> str:
    if not catch_up_seconds:
        return tr("The bottleneck is n{node}, which is not catching up.", node=node)
    duration = timedelta(seconds=round(catch_up_seconds))
    return tr("The bottleneck is n{node}, which will catch up in about {duration}.", node=node, duration=duration)


def _pipeline_row(pipeline: dict[str, Any]) -> list[object]:
    nodes = pipeline["nodes"]
    states = list(map(_node_state, nodes))
    summary = ", ".join(f"{states.count(state)} {state}" for state in sorted(set(states)))
    if warned := sum(bool(node["warning"]) for node in nodes):
        summary = tr("{states}; {count} with a warning", states=summary, count=warned)
    lag = count_cell(_total(nodes, "lag"), all(node["lag_exact"] for node in nodes))
    return [pipeline["name"], pipeline["state"], pipeline["version"], summary, lag, _total(nodes, "dead_letters")]


def _total(nodes: list[Any], field: str) -> int | None:
    """Adds up a count of the nodes that have it. Returns None if none has."""
    counts = [node[field] for node in nodes if node[field] is not None]
    return sum(counts) if counts else None


def _node_row(node: dict[str, Any]) -> list[object]:
    pids_or_pods = filter(None, (replica["pid"] or replica["pod"] for replica in node["replicas"]))
    return [
        f"n{node['id']}",
        node["type"],
        _node_state(node),
        node["scale"] and f"{len(node['replicas'])}/{node['scale']['max']}",
        " ".join(map(str, pids_or_pods)) or None,
        node["rates"] and round(node["rates"]["read" if node["group"] else "written"]),
        count_cell(node["lag"], node["lag_exact"]),
        node["dead_letters"],
        node["endpoint"] or node["group"],
    ]


def _node_state(node: dict[str, Any]) -> str:
    return "stalled" if node["stalled"] and node["state"] != "failing" else str(node["state"])


def _read_messages(client: Client, topic: str, limit: int, from_beginning: bool, follow: bool) -> Iterator[Any]:
    path = route("topics", topic, "messages")
    page = client.call("GET", path, start="earliest" if from_beginning else "latest", limit=min(limit, 1000))
    while True:
        yield from page["items"]
        limit -= len(page["items"])
        needs_next_page = from_beginning and page["items"] and limit
        if not follow and not needs_next_page:
            return
        if not page["items"]:
            time.sleep(_POLL_SECONDS)
        page = client.call("GET", path, cursor=page["next"], limit=1000 if follow else min(limit, 1000))


def _fetch_new_records(client: Client, name: str, cursors: dict[int, str], limit: int) -> list[Any]:
    """Returns the log records after each node's cursor, oldest first, and advances the cursors."""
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
    standard_fields = ("time", "level", "event", "node", "slot", "pipeline")
    fields = "".join(f"  {name}={value}" for name, value in record.items() if name not in standard_fields)
    copy = f"n{record['node']}" + ("" if record["slot"] is None else f"/{record['slot']}")
    style = {"error": "red", "warning": "yellow"}.get(record["level"])
    say(f"{format_time(record['time'])}  {copy}  {record['level']:<7}  {record['event']}{fields}", style)
