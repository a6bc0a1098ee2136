"""The commands for dead letters."""

import os
import re
from base64 import b64encode
from enum import StrEnum
from itertools import islice
from typing import Annotated, Any

import typer
from typer import Argument, BadParameter, Option

from duto_controlplane.cli.arguments import Name, Node, OptionalNode
from duto_controlplane.cli.client import Client, route
from duto_controlplane.cli.observe import content, node_ids
from duto_controlplane.cli.output import AsJson, moment, say, show_json, show_list
from duto_controlplane.errors import ApiError
from duto_controlplane.wording import counted
from duto_i18n import tr

_PANEL = "Recover"
_MOST_BYTES = 1024 * 1024
app = typer.Typer()


class State(StrEnum):
    REJECTED = "rejected"
    SUPERSEDED = "superseded"
    UNCERTAIN = "uncertain"


def _id(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{1,64}", text):
        raise BadParameter(
            tr(
                "{text} is no id. `duto dead-letters` lists those of letters, and of causes with --by-cause",
                text=repr(text),
            )
        )
    return text


Ids = Annotated[
    list[str] | None, Argument(parser=_id, metavar="[ID]...", help=tr("Only these letters."), show_default=False)
]
OneCause = Annotated[
    str | None, Option("--cause", parser=_id, metavar="ID", help=tr("Only the letters of this cause."))
]
OneState = Annotated[State | None, Option("--state", help=tr("Only the letters in this state."))]


@app.command("dead-letters", rich_help_panel=_PANEL)
def dead_letters(
    name: Name,
    node: OptionalNode = None,
    ids: Ids = None,
    by_cause: Annotated[bool, Option("--by-cause", help=tr("Count them by cause, the most frequent first."))] = False,
    cause: OneCause = None,
    state: OneState = None,
    limit: Annotated[
        int | None, Option("--limit", "-n", min=1, help=tr("How many to print."), show_default="all")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the messages that were rejected, oldest first, each with its reason and origin."""
    if sum(map(bool, (ids, by_cause, cause or state))) > 1:
        raise ApiError(tr("ids, --by-cause, and --cause or --state each choose what to show. Give one of them"))
    client = Client.configured()

    def found(id: int) -> Any:
        if ids:
            return (client.call("GET", _route(name, id, letter)) for letter in ids)
        if by_cause:
            return client.items(_route(name, id, "causes"))
        return client.items(_route(name, id), cause=cause, state=state)

    every = ({"node": id} | item for id in node_ids(client, name, node) for item in found(id))
    if by_cause:
        _show_causes(sorted(every, key=lambda each: -each["count"])[:limit], as_json)
    elif as_json:
        show_json({"items": list(islice(every, limit))})
    elif not sum(1 for _ in map(_show_letter, islice(every, limit))):
        say(tr("No such dead letters.") if cause or state else tr("No dead letters."))


@app.command(rich_help_panel=_PANEL)
def correct(
    name: Name,
    node: Node,
    id: Annotated[str, Argument(parser=_id, metavar="ID", help=tr("The letter."))],
    value: Annotated[str | None, Option(help=tr("The whole new value."))] = None,
    value_file: Annotated[typer.FileBinaryRead | None, Option(help=tr("A file that holds it, or - for stdin."))] = None,
    key: Annotated[str | None, Option(help=tr("The new key."))] = None,
    header: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help=tr("Set a header. Repeatable."))] = None,
    remove_header: Annotated[list[str] | None, Option(metavar="NAME", help=tr("Remove a header. Repeatable."))] = None,
    if_match: Annotated[
        str | None,
        Option(
            metavar="ETAG", help=tr("Only if it still has this etag. Needed to replace another person's correction.")
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Edit a dead letter's message, before you redrive it."""
    if value is not None and value_file is not None:
        raise ApiError(tr("give --value or --value-file, and not both"))
    if any("=" not in each for each in header or ()):
        raise ApiError(tr("write a header as NAME=VALUE"))
    body: dict[str, Any] = {} if key is None else _part("key", os.fsencode(key))
    if value is not None or value_file is not None:
        body |= _part("value", value_file.read(_MOST_BYTES + 1) if value_file else os.fsencode(value or ""))
    for label, text in (each.split("=", 1) for each in header or ()):
        body.setdefault("headers_base64", {})[label] = b64encode(os.fsencode(text)).decode()
    if remove_header:
        body["headers"] = dict.fromkeys(remove_header)
    if not body:
        raise ApiError(tr("say what to change: --value, --value-file, --key, --header or --remove-header"))
    if if_match is not None and not re.fullmatch(r'\*|"?[0-9a-f]+"?', if_match):
        raise ApiError(
            tr(
                "{if_match} is no etag. See the letter's with: duto dead-letters {name} {node} {id}",
                if_match=repr(if_match),
                name=name,
                node=node,
                id=id,
            )
        )
    headers = {} if if_match is None else {"If-Match": if_match}
    letter = {"node": node} | Client.configured().send(
        "PATCH", _route(name, node, id), json=body, headers=headers
    ).json()
    if as_json:
        show_json(letter)
    else:
        _show_letter(letter)
        say(tr("Send it with: duto redrive {name} {node} {id}", name=name, node=node, id=id))


@app.command(rich_help_panel=_PANEL)
def redrive(
    name: Name,
    node: Node,
    ids: Ids = None,
    cause: OneCause = None,
    state: OneState = None,
    allow_data_loss: Annotated[
        bool, Option("--allow-data-loss", help=tr("Also send the uncertain ones, which may overwrite newer rows."))
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Send a node's dead letters to it again, and to no other node. By default, all of them."""
    body = {"ids": ids or None, "cause": cause, "state": state, "allow_data_loss": allow_data_loss}
    done = Client.configured().call("POST", _route(name, node, "redrive"), body)
    if as_json:
        show_json(done)
        return
    for each in done["skipped"]:
        say(f"{each['id']}  {each['state']}: {each['reason']}", "yellow")
    say(
        f"Redrove {counted(done['redriven'], 'dead letter')} to n{node}.",
        tr("bold green") if done["redriven"] else "bold",
    )
    if done["superseded"]:
        say(f"{done['superseded']:,} superseded. Clear with: duto discard {name} {node} --state superseded")
    if done["uncertain"]:
        say(f"{done['uncertain']:,} uncertain. To send at the risk of overwriting newer rows, add --allow-data-loss")


@app.command(rich_help_panel=_PANEL)
def discard(
    name: Name,
    node: Node,
    ids: Ids = None,
    cause: OneCause = None,
    state: OneState = None,
    every: Annotated[bool, Option("--all", help=tr("All of the node's letters."))] = False,
    as_json: AsJson = False,
) -> None:
    """Delete dead letters for good."""
    if not (ids or cause or state or every):
        raise ApiError(tr("say which letters to discard: their ids, --cause, --state or --all"))
    body = {"ids": ids or None, "cause": cause, "state": state, "all": every}
    done = Client.configured().call("POST", _route(name, node, "discard"), body)
    if as_json:
        show_json(done)
    else:
        say(f"Discarded {counted(done['discarded'], 'dead letter')}.")


def _route(name: str, node: int, *more: str) -> str:
    return route("pipelines", name, "nodes", node, "dead-letters", *more)


def _part(name: str, given: bytes) -> dict[str, str]:
    try:
        return {name: given.decode()}
    except UnicodeError:
        return {f"{name}_base64": b64encode(given).decode()}


def _show_causes(causes: list[Any], as_json: bool) -> None:
    columns = ("node", "cause", "letters", "superseded", "last", "error")
    rows = (
        (
            f"n{each['node']}",
            each["id"],
            each["count"],
            each["superseded"],
            moment(each["last_rejected_at"]),
            each["error"],
        )
        for each in causes
    )
    show_list(causes, as_json, columns, rows, tr("No dead letters."))


def _show_letter(letter: dict[str, Any]) -> None:
    origin = f"{letter['topic']} {letter['partition']}@{letter['offset']}"
    say(f"{letter['id']}  {moment(letter['rejected_at'])}  n{letter['node']}  {origin}: {letter['error']}", "red")
    say(f"  {content(letter)}")
    notes = {
        f"corrected; etag {letter['etag'].strip(chr(34))}": letter["corrected"],
        f"rejected again on redrive {letter['redrives']}": letter["redrives"],
        f"{letter['state']}: {letter['skipped_because']}": letter["skipped_because"],
    }
    if shown := [note for note, applies in notes.items() if applies]:
        say(f"  {'; '.join(shown)}", "yellow")
