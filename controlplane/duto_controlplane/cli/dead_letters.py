"""Defines the commands that list, correct, redrive and discard dead letters."""

import os
import re
from base64 import b64encode
from collections.abc import Iterator
from enum import StrEnum
from itertools import islice
from typing import Annotated, Any

import typer
from typer import Argument, BadParameter, Option

from duto_controlplane.cli.arguments import AsJson, Node, OptionalNode, PipelineName
from duto_controlplane.cli.client import Client, route
from duto_controlplane.cli.help import App
from duto_controlplane.cli.observe import node_ids
from duto_controlplane.cli.output import SUCCESS, format_message, format_time, indented, say, show_json, show_list
from duto_controlplane.errors import ApiError
from duto_i18n import join, tr, trn

_MAX_VALUE_BYTES = 1024 * 1024
app = App()


class State(StrEnum):
    REJECTED = "rejected"
    SUPERSEDED = "superseded"
    UNCERTAIN = "uncertain"


def _parse_id(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{1,64}", text):
        raise BadParameter(
            tr(
                "{text} is not an id. `duto dead-letters` lists dead letters' ids, and with --by-cause, causes' ids",
                text=repr(text),
            )
        )
    return text


Ids = Annotated[
    list[str] | None,
    Argument(parser=_parse_id, metavar="ID", help=tr("The ids of dead letters, as `duto dead-letters` lists them.")),
]
CauseFilter = Annotated[
    str | None,
    Option(
        "--cause",
        parser=_parse_id,
        metavar="ID",
        help=tr("Choose the dead letters with this cause, as `duto dead-letters --by-cause` lists it."),
    ),
]
StateFilter = Annotated[
    State | None,
    Option(
        "--state", metavar="STATE", help=tr("Choose the dead letters in this state: rejected, superseded or uncertain.")
    ),
]


@app.command(
    "dead-letters", help=tr("List the messages that nodes rejected, oldest first, each with its error and origin.")
)
def dead_letters(
    name: PipelineName,
    node: OptionalNode = None,
    ids: Ids = None,
    by_cause: Annotated[
        bool, Option("--by-cause", help=tr("Count the dead letters by cause, the most frequent first."))
    ] = False,
    cause: CauseFilter = None,
    state: StateFilter = None,
    limit: Annotated[
        int | None,
        Option("--limit", "-n", metavar="COUNT", min=1, help=tr("Print at most this many."), show_default=tr("all")),
    ] = None,
    as_json: AsJson = False,
) -> None:
    if sum(map(bool, (ids, by_cause, cause or state))) > 1:
        raise ApiError(tr("ids, --by-cause, and --cause or --state each choose what to show. Give one of them"))
    client = Client.configured()

    def fetch(node_id: int) -> Iterator[Any]:
        if ids:
            return (client.call("GET", _route(name, node_id, id)) for id in ids)
        if by_cause:
            return client.items(_route(name, node_id, "causes"))
        return client.items(_route(name, node_id), cause=cause, state=state)

    items = ({"node": node_id} | item for node_id in node_ids(client, name, node) for item in fetch(node_id))
    if by_cause:
        _show_causes(sorted(items, key=lambda item: -item["count"])[:limit], as_json)
    elif as_json:
        show_json({"items": list(islice(items, limit))})
    else:
        is_empty = True
        for dead_letter in islice(items, limit):
            _show_dead_letter(dead_letter)
            is_empty = False
        if is_empty:
            say(tr("No such dead letters.") if cause or state else tr("No dead letters."))


@app.command(help=tr("Edit a dead letter's message, before you redrive it."))
def correct(
    name: PipelineName,
    node: Node,
    id: Annotated[str, Argument(parser=_parse_id, metavar="ID", help=tr("The dead letter's id."))],
    value: Annotated[str | None, Option(metavar="TEXT", help=tr("Replace the whole value with this text."))] = None,
    value_file: Annotated[
        typer.FileBinaryRead | None,
        Option(metavar="FILE", help=tr("Replace the whole value with this file's content. `-` is standard input.")),
    ] = None,
    key: Annotated[str | None, Option(metavar="TEXT", help=tr("Replace the key with this text."))] = None,
    header: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help=tr("Set a header."))] = None,
    remove_header: Annotated[list[str] | None, Option(metavar="NAME", help=tr("Remove a header."))] = None,
    if_match: Annotated[
        str | None,
        Option(
            metavar="ETAG",
            help=tr("Edit it only if it still has this etag. You need this to replace another person's correction."),
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    if value is not None and value_file is not None:
        raise ApiError(tr("give --value or --value-file, and not both"))
    if any("=" not in each for each in header or ()):
        raise ApiError(tr("write a header as NAME=VALUE"))
    body: dict[str, Any] = {} if key is None else _text_or_base64("key", os.fsencode(key))
    if value is not None or value_file is not None:
        content = value_file.read(_MAX_VALUE_BYTES + 1) if value_file else os.fsencode(value or "")
        body |= _text_or_base64("value", content)
    for header_name, text in (each.split("=", 1) for each in header or ()):
        body.setdefault("headers_base64", {})[header_name] = b64encode(os.fsencode(text)).decode()
    if remove_header:
        body["headers"] = dict.fromkeys(remove_header)
    if not body:
        raise ApiError(tr("say what to change: --value, --value-file, --key, --header or --remove-header"))
    if if_match is not None and not re.fullmatch(r'\*|"?[0-9a-f]+"?', if_match):
        raise ApiError(
            tr(
                "{text} is not an etag. See the dead letter's etag with: duto dead-letters {name} {node} {id}",
                text=repr(if_match),
                name=name,
                node=node,
                id=id,
            )
        )
    headers = {} if if_match is None else {"If-Match": if_match}
    response = Client.configured().send("PATCH", _route(name, node, id), json=body, headers=headers)
    dead_letter = {"node": node} | response.json()
    if as_json:
        show_json(dead_letter)
    else:
        _show_dead_letter(dead_letter)
        say(tr("Send it with: duto redrive {name} {node} {id}", name=name, node=node, id=id))


@app.command(
    help=tr(
        "Send a node's dead letters to it again, and to no other node.\n\n"
        "Without ids, --cause or --state, it sends them all."
    )
)
def redrive(
    name: PipelineName,
    node: Node,
    ids: Ids = None,
    cause: CauseFilter = None,
    state: StateFilter = None,
    allow_data_loss: Annotated[
        bool,
        Option("--allow-data-loss", help=tr("Also send the uncertain dead letters, which may overwrite newer rows.")),
    ] = False,
    as_json: AsJson = False,
) -> None:
    body = {"ids": ids or None, "cause": cause, "state": state, "allow_data_loss": allow_data_loss}
    result = Client.configured().call("POST", _route(name, node, "redrive"), body)
    if as_json:
        show_json(result)
        return
    for skipped in result["skipped"]:
        say(f"{skipped['id']}  {skipped['state']}: {skipped['reason']}", "yellow")
    count = result["redriven"]
    say(
        trn(
            "Redrove {count:,} dead letter to n{node}.", "Redrove {count:,} dead letters to n{node}.", count, node=node
        ),
        SUCCESS if count else "bold",
    )
    if count := result["superseded"]:
        command = f"duto discard {name} {node} --state superseded"  # verbatim
        say(tr("{count:,} superseded. Clear with: {command}", count=count, command=command))
    if count := result["uncertain"]:
        say(
            tr("{count:,} uncertain. To send at the risk of overwriting newer rows, add --allow-data-loss", count=count)
        )


@app.command(help=tr("Delete dead letters permanently.\n\nChoose them by their ids, --cause, --state or --all."))
def discard(
    name: PipelineName,
    node: Node,
    ids: Ids = None,
    cause: CauseFilter = None,
    state: StateFilter = None,
    discard_all: Annotated[bool, Option("--all", help=tr("Discard all of the node's dead letters."))] = False,
    as_json: AsJson = False,
) -> None:
    if not (ids or cause or state or discard_all):
        raise ApiError(tr("say which dead letters to discard: their ids, --cause, --state or --all"))
    body = {"ids": ids or None, "cause": cause, "state": state, "all": discard_all}
    result = Client.configured().call("POST", _route(name, node, "discard"), body)
    if as_json:
        show_json(result)
    else:
        say(trn("Discarded {count:,} dead letter.", "Discarded {count:,} dead letters.", result["discarded"]))


def _route(name: str, node: int, *parts: str) -> str:
    return route("pipelines", name, "nodes", node, "dead-letters", *parts)


def _text_or_base64(field: str, content: bytes) -> dict[str, str]:
    """Returns the field of a correction that holds these bytes, in base64 unless they are UTF-8."""
    try:
        return {field: content.decode()}
    except UnicodeError:
        return {f"{field}_base64": b64encode(content).decode()}


def _show_causes(causes: list[Any], as_json: bool) -> None:
    columns = [tr("node"), tr("cause"), tr("dead letters"), tr("superseded"), tr("last"), tr("error")]
    rows = (
        (
            f"n{cause['node']}",
            cause["id"],
            cause["count"],
            cause["superseded"],
            format_time(cause["last_rejected_at"]),
            cause["error"],
        )
        for cause in causes
    )
    show_list(causes, as_json, columns, rows, tr("No dead letters."))


def _show_dead_letter(dead_letter: dict[str, Any]) -> None:
    time = format_time(dead_letter["rejected_at"])
    origin = f"{dead_letter['topic']} {dead_letter['partition']}@{dead_letter['offset']}"
    say(f"{dead_letter['id']}  {time}  n{dead_letter['node']}  {origin}: {dead_letter['error']}", "red")
    say(f"  {format_message(dead_letter)}")
    notes = []
    if dead_letter["corrected"]:
        notes.append(tr("corrected; etag {etag}", etag=dead_letter["etag"].strip('"')))
    if dead_letter["redrives"]:
        notes.append(tr("rejected again on redrive {number}", number=dead_letter["redrives"]))
    if dead_letter["skipped_because"]:
        notes.append(join(": ", [dead_letter["state"], dead_letter["skipped_because"]]))
    if notes:
        say(indented(join("; ", notes)), "yellow")
