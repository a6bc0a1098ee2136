"""Completing change events that leave out the values which an update did not touch."""

from collections.abc import Sequence
from typing import Any

import msgspec
from elasticsearch import Elasticsearch

from duto_nodes.connections.elasticsearch.client import failure
from duto_nodes.outputs.elasticsearch.actions import Action

_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def complete(client: Elasticsearch, actions: Sequence[Action]) -> None:
    """Copy those values from each document's last version, be it stored or earlier among these actions.

    The server's own partial update would round long numbers, and keep the members that an object has lost.
    """
    places = list(dict.fromkeys((action.index, action.id) for action in actions if action.unchanged))
    if not places:
        return
    found = client.mget(docs=[{"_index": index, "_id": id} for index, id in places])["docs"]
    latest = dict(zip(places, map(_source, found), strict=True))
    for action in actions:
        if (place := (action.index, action.id)) not in latest:
            continue
        try:
            members = _members(action.document or b"{}")
        except ValueError:
            continue  # A name is not UTF-8, so the server will refuse the document.
        if action.unchanged:
            members = {name: latest[place][name] for name in action.unchanged if name in latest[place]} | members
            action.lines = action.lines.removesuffix(action.document) + msgspec.json.encode(members) + b"\n"
            action.unchanged = ()
        latest[place] = members


def _source(found: dict[str, Any]) -> dict[str, Any]:
    if (error := found.get("error")) and error.get("type") != "index_not_found_exception":
        raise failure(403 if error.get("type") == "security_exception" else 503, error, f" for {found['_index']}")
    source: dict[str, Any] = found.get("_source", {})
    return source
