"""Reading the server's answer to each action of a bulk request."""

import re
from typing import Any

from duto_i18n import tr
from duto_nodes.connections.elasticsearch.client import explain, failure
from duto_nodes.outputs.elasticsearch.actions import Action
from duto_nodes.outputs.lasting import LastingRefusals
from duto_runtime import Failure, Misconfigured, Rejected, Unavailable

# Status 400 is mostly about the document, under type names that change between versions. These are the exceptions.
_INDEX_TYPES = re.compile(r"index_|alias|routing|shard|cluster|validation|settings|resource_|illegal_state")
_INDEX_REASONS = re.compile(r"Failed to parse mapping|_id must be unset")
# An illegal argument can be either. It is about the document only if it speaks of a part of one.
_DOCUMENT_WORDS = re.compile(r"field|mapper|mapping|document|limit of|unable to (parse|convert)", re.IGNORECASE)
_QUOTED = re.compile(r"\[[^\[\]]*\]")


def item_outcomes(
    actions: list[Action], items: list[dict[str, Any]], refusals: LastingRefusals
) -> list[Failure | None]:
    """An error that names no fault of the document also rejects it, once it has lasted while others were indexed."""
    pairs = list(zip(actions, items, strict=True))
    outcomes = [outcome(item, action.index) for action, item in pairs]
    taken = [pair for pair, failed in zip(pairs, outcomes, strict=True) if not failed]
    refusals.forget({(action.index, action.id) for action, _ in taken})
    indexed = any("delete" not in item for _, item in taken)
    for at, (action, item) in enumerate(pairs):
        if isinstance(outcomes[at], Misconfigured):
            [(verb, result)] = item.items()
            kind = result["error"].get("type")
            if (verb, kind) == ("delete", "security_exception"):  # Every delete needs that privilege.
                continue
            if refusals.is_final((action.index, kind), (action.index, action.id), others_taken=indexed):
                outcomes[at] = Rejected(str(outcomes[at]))
    return outcomes


def outcome(item: dict[str, Any], index: str) -> Failure | None:
    """None if the index is now as the action wanted it, `Rejected` if the document is at fault, or what must pass."""
    [(verb, result)] = item.items()
    status, error = result["status"], result.get("error")
    if error is None or (verb, status) in (("delete", 404), ("create", 409)):
        return None
    if status == 409:
        return Unavailable(f"another writer is changing {index}: {explain(error)}")
    if status == 413 or (status == 400 and verb != "delete" and _about_document(error)):
        return Rejected(f"Elasticsearch refused the document for {index}: {explain(error)}")
    found = failure(status, error, tr(" for {index}", index=index))
    return type(found)(f"{found}. Set data_stream: true") if "op_type of create" in str(found) else found


def _about_document(error: dict[str, Any]) -> bool:
    kind, reason = error.get("type") or "", error.get("reason") or ""
    if _INDEX_TYPES.search(kind) or _INDEX_REASONS.search(_QUOTED.sub("", reason.partition(tr("Preview of"))[0])):
        return False
    return kind != "illegal_argument_exception" or bool(_DOCUMENT_WORDS.search(_QUOTED.sub("", reason)))
