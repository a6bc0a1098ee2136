"""Sends bulk requests one at a time, in the order of the messages, and classifies the result of each action."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from elasticsearch import ApiError, AuthorizationException, Elasticsearch

from duto_i18n import tr
from duto_nodes.connections.elasticsearch.client import classify, connect, describe, failure_of
from duto_nodes.outputs.elasticsearch.actions import Action, ActionBuilder, fill_unchanged_fields
from duto_nodes.outputs.elasticsearch.checks import IndexIdentity, check_index, safeguards_warning
from duto_nodes.outputs.elasticsearch.config import ElasticsearchConfig
from duto_nodes.outputs.elasticsearch.mappings import MappingGuard
from duto_nodes.outputs.persistent_errors import PersistentErrors, persistent_errors_of
from duto_runtime import Batch, Context, Failure, Misconfigured, Offsets, Output, Rejected, Unavailable

MAX_REQUEST_BYTES = 5 * 1024 * 1024
_RESPONSE_FILTER = "errors,items.*.status,items.*.error"

# Status 400 is mostly about the document, under type names that change between versions. These are the exceptions.
_INDEX_ERROR_TYPES = re.compile(r"index_|alias|routing|shard|cluster|validation|settings|resource_|illegal_state")
_INDEX_ERROR_REASONS = re.compile(r"Failed to parse mapping|_id must be unset")
# An illegal argument can be either. It is about the document only if it speaks of a part of one.
_DOCUMENT_WORDS = re.compile(r"field|mapper|mapping|document|limit of|unable to (parse|convert)", re.IGNORECASE)
_QUOTED = re.compile(r"\[[^\[\]]*\]")

Outcomes = list[Failure | None]
"""For each action: None if it succeeded, `Rejected` for a dead letter, or another failure if it must be retried."""


class ElasticsearchOutput(Output[ElasticsearchConfig]):
    def __init__(self, config: ElasticsearchConfig, context: Context) -> None:
        super().__init__(config, context)
        self._actions = ActionBuilder(config, context)
        self._max_request_bytes = MAX_REQUEST_BYTES
        self._errors = persistent_errors_of(context.scratch)
        self._client: Elasticsearch | None = None

    def open(self) -> None:
        self._client = connect(self.config)
        self._mappings = MappingGuard(self._client)
        with suppress(AuthorizationException):  # The sign-in worked, but the user may only write.
            self._client.cluster.health(local=True, filter_path="status")
        self._identity = IndexIdentity(self._client, self.context, self.config.index)
        self._identity.verify()
        if warning := safeguards_warning(self._client, self.config):
            self.context.warn(warning)

    def verify(self) -> None:
        self._identity.verify()

    def commit(self, offsets: Offsets) -> None:
        self._identity.store_if_new()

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
        for request in self._split_into_requests(self._actions.build(batch)):
            actions = self._prepare(request, batch)
            if actions and (stuck := self._deliver(actions, batch)):
                action, failure = stuck
                if action.position == 0:
                    raise failure
                # What came before is committed. The next call starts with this action, and raises if it fails again.
                batch.stop_at(action.position)
                return

    def _prepare(self, actions: list[Action], batch: Batch) -> list[Action]:
        """Completes the documents and creates their indices. Rejects those that are too wide, and returns the rest."""
        assert self._client is not None
        fill_unchanged_fields(self._client, actions)
        if not self.config.data_stream:
            self._mappings.create_missing(actions)
        too_wide = self._mappings.find_too_wide(actions)
        for position, reason in too_wide.items():
            batch.reject(position, reason)
        return [action for action in actions if action.position not in too_wide]

    def _split_into_requests(self, actions: Iterable[Action]) -> Iterator[list[Action]]:
        request: list[Action] = []
        size = 0
        for action in actions:
            if request and size + action.size > self._max_request_bytes:
                yield request
                request, size = [], 0
            request.append(action)
            size += action.size
        if request:
            yield request

    def _deliver(self, actions: list[Action], batch: Batch) -> tuple[Action, Failure] | None:
        """Sends the actions, and repeats those that fail while that helps. Returns the first that must wait, if any."""
        while outcomes := self._send(actions):
            for action, failure in zip(actions, outcomes, strict=True):
                if isinstance(failure, Rejected):
                    batch.reject(action.position, str(failure))
            to_retry = _actions_to_retry(actions, outcomes)
            if not to_retry:
                break
            _, first_failure = to_retry[0]
            made_progress = len(to_retry) < len(actions)
            is_transient = isinstance(first_failure, Unavailable)
            if not (made_progress and is_transient):
                return to_retry[0]
            actions = [action for action, _ in to_retry]
        return None

    def _send(self, actions: list[Action]) -> Outcomes:
        """Sends one bulk request. An empty list means that every action succeeded."""
        assert self._client is not None
        body: Any = b"".join([action.lines for action in actions])
        try:
            response = self._client.bulk(
                operations=body, filter_path=_RESPONSE_FILTER, require_data_stream=self.config.data_stream or None
            )
        except Exception as error:
            if isinstance(error, ApiError) and error.status_code == 413:
                return self._send_halves(actions, len(body))
            if (failure := classify(error)) is None:
                raise
            return [failure] * len(actions)
        if not (response["errors"] or self._errors):
            return []
        return _outcomes(actions, response["items"], self._errors)

    def _send_halves(self, actions: list[Action], size: int) -> Outcomes:
        """Handles a 413: halves the size of this and all later requests, or rejects a document that was alone."""
        if len(actions) == 1:
            reason = tr(
                "Elasticsearch, or a proxy before it, answered 413: {size} bytes are too many for it", size=size
            )
            return [Rejected(reason)]
        self._max_request_bytes = min(self._max_request_bytes, size // 2)
        outcomes: Outcomes = []
        for request in self._split_into_requests(actions):
            outcomes += self._send(request) or [None] * len(request)
            if _must_be_retried(outcomes[-1]):
                break  # The server may be unavailable, and each further request would wait for it.
        unsent = len(actions) - len(outcomes)
        return outcomes + outcomes[-1:] * unsent


def _must_be_retried(outcome: Failure | None) -> bool:
    return outcome is not None and not isinstance(outcome, Rejected)


def _actions_to_retry(actions: list[Action], outcomes: Outcomes) -> list[tuple[Action, Failure]]:
    results = list(zip(actions, outcomes, strict=True))
    last_success = {(action.index, action.id): action.position for action, failure in results if failure is None}
    to_retry = []
    for action, failure in results:
        if failure and _must_be_retried(failure):
            # Repeating an action after a later write to its document has succeeded would undo that write.
            is_superseded = last_success.get((action.index, action.id), -1) >= action.position
            if not is_superseded:
                to_retry.append((action, failure))
    return to_retry


def _outcomes(actions: list[Action], items: list[dict[str, Any]], errors: PersistentErrors) -> Outcomes:
    """Classifies a bulk response. An error of the index also rejects, once it has lasted while others were indexed."""
    pairs = list(zip(actions, items, strict=True))
    outcomes = [_classify_item(item, action.index) for action, item in pairs]
    accepted = [pair for pair, failure in zip(pairs, outcomes, strict=True) if not failure]
    errors.forget_fixed({(action.index, action.id) for action, _ in accepted})
    # A delete can succeed where nothing can be indexed, so it does not count.
    others_accepted = any("delete" not in item for _, item in accepted)
    for number, (action, item) in enumerate(pairs):
        if not isinstance(outcomes[number], Misconfigured):
            continue
        [(verb, result)] = item.items()
        error_type = result["error"].get("type")
        # Every delete needs that privilege, so rejecting this one would mean rejecting them all.
        lacks_delete_privilege = verb == "delete" and error_type == "security_exception"
        if lacks_delete_privilege:
            continue
        if errors.record((action.index, error_type), (action.index, action.id), others_accepted=others_accepted):
            outcomes[number] = Rejected(str(outcomes[number]))
    return outcomes


def _classify_item(item: dict[str, Any], index: str) -> Failure | None:
    [(verb, result)] = item.items()
    status, error = result["status"], result.get("error")
    if error is None:
        return None
    already_deleted = verb == "delete" and status == 404
    already_created = verb == "create" and status == 409  # A data stream has it from an earlier attempt.
    if already_deleted or already_created:
        return None
    cause = describe(error)
    if status == 409:
        return Unavailable(tr("another writer is changing {index}: {cause}", index=index, cause=cause))
    is_too_large = status == 413
    is_invalid = status == 400 and verb != "delete" and _is_about_document(error)
    if is_too_large or is_invalid:
        return Rejected(tr("Elasticsearch refused the document for {index}: {cause}", index=index, cause=cause))
    failure = failure_of(status, error, index)
    index_is_data_stream = "op_type of create" in cause
    return type(failure)(tr("{error}. Set data_stream: true", error=failure)) if index_is_data_stream else failure


def _is_about_document(error: dict[str, Any]) -> bool:
    """Says whether a 400 blames the document and not the index. What the error quotes of the document is ignored."""
    error_type, reason = error.get("type") or "", error.get("reason") or ""
    without_preview = reason.partition("Preview of")[0]  # verbatim
    if _INDEX_ERROR_TYPES.search(error_type) or _INDEX_ERROR_REASONS.search(_QUOTED.sub("", without_preview)):
        return False
    return error_type != "illegal_argument_exception" or bool(_DOCUMENT_WORDS.search(_QUOTED.sub("", reason)))
