"""Prints a plan, and the result of publishing one."""

from typing import Any

from duto_controlplane.cli.client import Client, route
from duto_controlplane.cli.output import SUCCESS, say, show_data_loss, show_json, show_warnings
from duto_controlplane.pipeline.counts import bounded
from duto_i18n import join, tr, trn

_STYLES = {"start": "green", "create": "green", "stay": "dim", "stop": "red", "delete": "red", "recreate": "red"}
_RELOADS = {"truncate": tr("its rows are removed first"), "swap": tr("its rows are replaced once it has caught up")}


def show_plan(plan: dict[str, Any]) -> None:
    say(tr("Plan {id} for version {version}", id=plan["plan_id"], version=plan["version"]), "bold")
    for node in plan["nodes"]:
        reasons = f" ({', '.join(node['reasons'])})" if node["reasons"] else ""
        _show_action(node["action"], f"n{node['id']} {node['type']}{reasons}")
        for note in node["notes"]:
            say(f"{'':<11}{note}", "dim")
    for topic in plan["topics"]:
        _show_action(topic["action"], _describe_topic(topic))
    for replay in plan["replays"]:
        _show_action("replay", _describe_replay(replay))
    show_warnings(plan["warnings"])
    show_data_loss(plan["data_loss"])


def show_new_version(name: str, published: dict[str, Any]) -> None:
    show_plan(published["plan"])
    say(tr("Published {name} version {version}.", name=name, version=published["version"]), SUCCESS)


def show_published(client: Client, name: str, published: dict[str, Any], as_json: bool) -> None:
    """Prints a new version's plan, and the URL of each node that listens for requests."""
    if as_json:
        show_json(published)
        return
    show_new_version(name, published)
    for node in client.call("GET", route("pipelines", name))["nodes"]:
        if node["endpoint"]:
            say(tr("n{node} listens at {url}", node=node["id"], url=node["endpoint"]))


def _describe_topic(topic: dict[str, Any]) -> str:
    if not topic["unread"]:
        return tr("topic {topic}", topic=topic["name"])
    return trn(
        "topic {topic}, with {count:,} unread message",
        "topic {topic}, with {count:,} unread messages",
        bounded(topic["unread"], topic["exact"]),
        topic=topic["name"],
    )


def _describe_replay(replay: dict[str, Any]) -> str:
    node, start = replay["node"], replay["start"]
    if replay["messages"] is None:
        # Translators: {start} is a phrase such as "from the beginning".
        clauses = [tr("n{node} reads its source {start}", node=node, start=start)]
    else:
        count = bounded(replay["messages"], replay["exact"])
        clauses = [
            trn(
                "n{node} reads {count:,} message {start}",
                "n{node} reads {count:,} messages {start}",
                count,
                node=node,
                start=start,
            )
        ]
    if replay["repeated"] not in (None, replay["messages"]):
        clauses.append(tr("it has read {count:,} of them before", count=bounded(replay["repeated"], replay["exact"])))
    if not replay["holds_beginning"]:
        clauses.append(tr("older ones are gone, so it starts at the oldest kept"))
    if replay["on_reload"] in _RELOADS:
        clauses.append(_RELOADS[replay["on_reload"]])
    return join("; ", clauses)


def _show_action(action: str, text: str) -> None:
    say(join("", [f"  {action:<9}", text]), _STYLES.get(action, "yellow"))
