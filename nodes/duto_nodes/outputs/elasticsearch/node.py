"""Bulk requests, one at a time, in the order of the messages."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from elasticsearch import ApiError, AuthorizationException, Elasticsearch

from duto_i18n import tr
from duto_nodes.connections.elasticsearch.client import classify, connect, explain, failure
from duto_nodes.outputs.elasticsearch.actions import Action, Actions, complete
from duto_nodes.outputs.elasticsearch.checks import IndexIdentity, check_index, unguarded
from duto_nodes.outputs.elasticsearch.config import ElasticsearchConfig
from duto_nodes.outputs.elasticsearch.mappings import Mappings
from duto_nodes.outputs.lasting import LastingRefusals, lasting_refusals
from duto_runtime import Batch, Context, Failure, Misconfigured, Offsets, Output, Rejected, Unavailable

REQUEST_BYTES = 5 * 1024 * 1024
_ANSWER = "errors,items.*.status,items.*.error"

Outcomes = list[Failure | None]


class ElasticsearchOutput(Output[ElasticsearchConfig]):
    def __init__(self, config: ElasticsearchConfig, context: Context) -> None:
        super().__init__(config, context)
        self._actions = Actions(config, context)
        self._request_bytes = REQUEST_BYTES
        self._refusals = lasting_refusals(context.scratch)
        self._client: Elasticsearch | None = None

    def open(self) -> None:
        self._client = connect(self.config)
        self._mappings = Mappings(self._client)
        with suppress(AuthorizationException):  # Signed in, as a user who may only write.
            self._client.cluster.health(local=True, filter_path="status")
        self._identity = IndexIdentity(self._client, self.context, self.config.index)
        self._identity.verify()
        if warning := unguarded(self._client, self.config):
            self.context.warn(warning)

    def verify(self) -> None:
        self._identity.verify()

    def commit(self, offsets: Offsets) -> None:
        self._identity.learn()

    def close(self) -> None:
        if self._client is not None:
            self._client.close()

    def check(self) -> str:
        self.open()
        assert self._client is not None
        return check_index(self._client, self.config)

    def classify(self, error: Exception) -> Failure | None:
        return classify(error)

    def write(self, batch: Batch) -> None:
        self._identity.verify()
        for actions in self._requests(self._actions.of(batch)):
            admitted = self._admit(actions, batch)
            if admitted and (stuck := self._deliver(admitted, batch)):
                action, failure = stuck
                if action.source == 0:
                    raise failure
                # What came before is committed. The next call starts with this action, and raises if it fails again.
                batch.stop_at(action.source)
                return

    def _admit(self, actions: list[Action], batch: Batch) -> list[Action]:
        assert self._client is not None
        complete(self._client, actions)
        if not self.config.data_stream:
            self._mappings.create_missing(actions)
        refused = self._mappings.too_wide(actions)
        for source, reason in refused.items():
            batch.reject(source, reason)
        return [action for action in actions if action.source not in refused]

    def _requests(self, actions: Iterable[Action]) -> Iterator[list[Action]]:
        request: list[Action] = []
        size = 0
        for action in actions:
            if request and size + action.size > self._request_bytes:
                yield request
                request, size = [], 0
            request.append(action)
            size += action.size
        if request:
            yield request

    def _deliver(self, actions: list[Action], batch: Batch) -> tuple[Action, Failure] | None:
        """Returns the first action that must wait, and why. The rest is sent again only while some of it goes in."""
        while outcomes := self._send(actions):
            for action, failure in zip(actions, outcomes, strict=True):
                if isinstance(failure, Rejected):
                    batch.reject(action.source, str(failure))
            if not (left := _unsettled(actions, outcomes)):
                break
            if len(left) == len(actions) or not isinstance(left[0][1], Unavailable):
                return left[0]
            actions = [action for action, _ in left]
        return None

    def _send(self, actions: list[Action]) -> Outcomes:
        """An outcome for each action. An empty list means that all went in."""
        assert self._client is not None
        body: Any = b"".join([action.lines for action in actions])
        try:
            answer = self._client.bulk(
                operations=body, filter_path=_ANSWER, require_data_stream=self.config.data_stream or None
            )
        except Exception as error:
            if isinstance(error, ApiError) and error.status_code == 413:
                return self._send_halves(actions, len(body))
            if (failure := classify(error)) is None:
                raise
            return [failure] * len(actions)
        if not (answer["errors"] or self._refusals):
            return []
        return item_outcomes(actions, answer["items"], self._refusals)

    def _send_halves(self, actions: list[Action], size: int) -> Outcomes:
        if len(actions) == 1:
            return [
                Rejected(
                    tr("Elasticsearch, or a proxy before it, answered 413: {size} bytes are too many for it", size=size)
                )
            ]
        self._request_bytes = min(self._request_bytes, size // 2)
        outcomes: Outcomes = []
        for part in self._requests(actions):
            outcomes += self._send(part) or [None] * len(part)
            if outcomes[-1] is not None and not isinstance(outcomes[-1], Rejected):
                break  # The server may be away, and each further request would wait for it.
        return outcomes + outcomes[-1:] * (len(actions) - len(outcomes))


def _unsettled(actions: list[Action], outcomes: Outcomes) -> list[tuple[Action, Failure]]:
    """The failed actions that still matter. One that a later write has replaced would undo it if it were sent again."""
    results = list(zip(actions, outcomes, strict=True))
    newest = {(action.index, action.id): action.source for action, failure in results if failure is None}
    return [
        (action, failure)
        for action, failure in results
        if failure and not isinstance(failure, Rejected) and newest.get((action.index, action.id), -1) < action.source
    ]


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
