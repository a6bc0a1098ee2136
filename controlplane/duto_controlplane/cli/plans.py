"""Printing a plan."""

from typing import Any

from duto_controlplane.cli.client import Client, route
from duto_controlplane.cli.output import say, show_json, show_problems
from duto_controlplane.pipeline.counts import bounded
from duto_controlplane.wording import counted
from duto_i18n import tr

_STYLES = {"start": "green", "create": "green", "stay": "dim", "stop": "red", "delete": "red", "recreate": "red"}
_RELOADS = {"truncate": tr("its rows are removed first"), "swap": tr("its rows are replaced once it has caught up")}


def show_plan(plan: dict[str, Any]) -> None:
    say(f"Plan {plan['plan_id']} for version {plan['version']}", "bold")
    for node in plan["nodes"]:
        because = f" ({', '.join(node['reasons'])})" if node["reasons"] else ""
        _line(node["action"], f"n{node['id']} {node['type']}{because}")
        for note in node["notes"]:
            say(f"{'':<11}{note}", "dim")
    for topic in plan["topics"]:
        unread = (
            f", with {counted(bounded(topic['unread'], topic['exact']), 'unread message')}" if topic["unread"] else ""
        )
        _line(topic["action"], f"topic {topic['name']}{unread}")
    for replay in plan["replays"]:
        _line("replay", _replay_text(replay))
    show_problems(plan["warnings"], "warning: ", "yellow")
    show_problems(plan["data_loss"], tr("data loss: "), "red")


def show_published(client: Client, name: str, published: dict[str, Any], as_json: bool) -> None:
    if as_json:
        show_json(published)
        return
    show_plan(published["plan"])
    say(f"Published {name} version {published['version']}.", tr("bold green"))
    for node in client.call("GET", route("pipelines", name))["nodes"]:
        if node["endpoint"]:
            say(f"n{node['id']} listens at {node['endpoint']}")


def _replay_text(replay: dict[str, Any]) -> str:
    what = (
        tr("its source")
        if replay["messages"] is None
        else counted(bounded(replay["messages"], replay["exact"]), "message")
    )
    clauses = [
        f"n{replay['node']} reads {what} {replay['start']}",
        replay["repeated"] not in (None, replay["messages"])
        and f"it has read {bounded(replay['repeated'], replay['exact']):,} of them before",
        not replay["holds_beginning"] and tr("older ones are gone, so it starts at the oldest kept"),
        _RELOADS.get(replay["on_reload"]),
    ]
    return "; ".join(clause for clause in clauses if clause)


def _line(action: str, text: str) -> None:
    say(f"  {action:<9}{text}", _STYLES.get(action, "yellow"))
