"""Checks an index without writing to it: the user's privileges, its settings, and whether it was recreated."""

from contextlib import suppress
from itertools import count

from elasticsearch import ApiError, AuthorizationException, Elasticsearch

from duto_i18n import join, tr
from duto_nodes.outputs.elasticsearch.config import ElasticsearchConfig
from duto_runtime import Context, Misconfigured, Template

_SECURITY_OFF_STATUSES = (400, 404, 405, 500)
_AUTO_CONFIGURE = "auto_configure"
"""The privilege to create an index, and to add fields to one."""
_WRITE_BLOCKS = ("write", "read_only", "read_only_allow_delete")
_NO_INDEX = ""
"""The UUID of an index that does not exist."""


def check_index(client: Elasticsearch, config: ElasticsearchConfig) -> str:
    """Returns what `duto check` says, or raises `Misconfigured`."""
    template = Template(config.index)
    index = "*".join(template.literals)
    missing = _missing_privileges(client, index, _required_privileges(config))
    privileges = ", ".join(missing or ())
    if not template.fields:
        exists = False
        with suppress(AuthorizationException):  # Inspecting an index takes privileges that writing does not.
            exists = _require_writable(client, index, config.data_stream)
        can_do_without = exists and missing == [_AUTO_CONFIGURE]
        if missing and not can_do_without:
            raise Misconfigured(
                tr(
                    "the user may not write to {index}. Give it these privileges there: {privileges}",
                    index=index,
                    privileges=privileges,
                )
            )
    if missing is None:
        return tr(
            "reached Elasticsearch, which reports no privileges, and found nothing that prevents writing to {index}",
            index=index,
        )
    if missing:
        return tr(
            "signed in to Elasticsearch. The user lacks {privileges} on some or all of {index}",
            privileges=privileges,
            index=index,
        )
    if warning := safeguards_warning(client, config):
        return tr("signed in to Elasticsearch, and may write to {index}. But {warning}", index=index, warning=warning)
    return tr("signed in to Elasticsearch, and may write to {index}", index=index)


def safeguards_warning(client: Elasticsearch, config: ElasticsearchConfig) -> str | None:
    """Says which safeguards are off because the user lacks an optional privilege. The node still delivers."""
    index = "*".join(Template(config.index).literals)
    warnings = {
        "view_index_metadata": tr(
            "without the privilege view_index_metadata on {index}, a deleted index or a document with too many fields "
            "goes unnoticed",
            index=index,
        )
    }
    if not config.data_stream:
        warnings["create_index"] = tr(
            "without the privilege create_index on {index}, a new index may round numbers in searches and sums",
            index=index,
        )
    try:
        missing = _missing_privileges(client, index, list(warnings))
    except ApiError:  # Writing will say what is wrong, if anything is.
        return None
    return join("; ", [warnings[privilege] for privilege in missing]) if missing else None


def _required_privileges(config: ElasticsearchConfig) -> list[str]:
    if config.data_stream:
        return ["create_doc", _AUTO_CONFIGURE]
    if config.id == "position":
        return ["index", _AUTO_CONFIGURE]
    return ["index", "delete", _AUTO_CONFIGURE]


def _missing_privileges(client: Elasticsearch, index: str, privileges: list[str]) -> list[str] | None:
    """Returns None if the cluster's security is off."""
    try:
        response = client.security.has_privileges(index=[{"names": [index], "privileges": privileges}])
    except ApiError as error:
        if error.status_code in _SECURITY_OFF_STATUSES:
            return None
        raise
    return [privilege for privilege in privileges if not response["index"][index][privilege]]


def _require_writable(client: Elasticsearch, name: str, wants_stream: bool) -> bool:
    """Raises `Misconfigured` if the name is of the wrong kind, closed or blocked. Returns whether it exists."""
    resolved = client.indices.resolve_index(name=name, ignore_unavailable=True, expand_wildcards="all")
    exists = any(resolved[kind] for kind in ("indices", "data_streams", "aliases"))
    if resolved["data_streams"] and not wants_stream:
        raise Misconfigured(tr("{name} is a data stream. Set data_stream: true", name=name))
    if resolved["indices"]:
        if wants_stream:
            raise Misconfigured(
                tr("{name} is an ordinary index. Remove data_stream, or choose another name", name=name)
            )
        if "closed" in resolved["indices"][0]["attributes"]:
            raise Misconfigured(tr("the index {name} is closed. Open it", name=name))
        settings = client.indices.get_settings(index=name, flat_settings=True)[name]["settings"]
        for block in _WRITE_BLOCKS:
            if settings.get(f"index.blocks.{block}") == "true":
                raise Misconfigured(
                    tr("the index {name} blocks writes. Remove its index.blocks.{block}", name=name, block=block)
                )
    if wants_stream and not exists and not _would_be_stream(client, name):
        raise Misconfigured(
            tr("no index template makes {name} a data stream. Create one that has `data_stream`", name=name)
        )
    return exists


def _would_be_stream(client: Elasticsearch, name: str) -> bool:
    simulated = client.indices.simulate_index_template(name=name).body
    return "_data_stream_timestamp" in simulated.get("template", {}).get("mappings", {})


class IndexIdentity:
    """Notices that the index which the node has filled was deleted, recreated or restored from a snapshot.

    It keeps the index's UUID in the node's state, as a numbered chain of agreed values. An index that a template names,
    or that is behind an alias, comes and goes by design, so it is not watched.
    """

    def __init__(self, client: Elasticsearch, context: Context, index: str) -> None:
        self._client = client
        self._context = context
        self._index = index
        self._is_watched = not Template(index).fields
        self._stored_count = 0
        self._uuid = _NO_INDEX
        for number in count() if self._is_watched else ():
            if (uuid := context.agree(self._state_key(number), None)) is None:
                break
            self._stored_count = number + 1
            self._uuid = uuid

    def verify(self) -> None:
        """Asks an operator to confirm the loss if the index has changed. Call it before a write recreates the index."""
        if not self._uuid:
            return
        current = self._fetch_uuid()
        if current is None or current == self._uuid:
            return
        # A node that has delivered nothing has lost nothing. It was published with another `url`.
        if self._context.has_delivered():
            problem = tr(
                "the index {index}, which this node has filled, was deleted, recreated or restored", index=self._index
            )
            self._context.confirm_loss(self._uuid, problem)
        self._store(_NO_INDEX)

    def store_if_new(self) -> None:
        """Stores the index's UUID if none is known. Call it after a write."""
        if not self._uuid and (uuid := self._fetch_uuid()):
            self._store(uuid)

    def _fetch_uuid(self) -> str | None:
        """Returns `_NO_INDEX` if there is no such index, and None if it cannot be watched."""
        if not self._is_watched:
            return None
        try:
            indices = self._client.indices.get_settings(index=self._index, name="index.uuid", ignore_unavailable=True)
        except AuthorizationException:
            self._is_watched = False
            return None
        if not indices.body:
            return _NO_INDEX
        if self._index not in indices.body:  # The name is an alias or a data stream.
            self._is_watched = False
            return None
        return str(indices[self._index]["settings"]["index"]["uuid"])

    def _store(self, uuid: str) -> None:
        self._uuid = self._context.agree(self._state_key(self._stored_count), uuid)
        self._stored_count += 1

    def _state_key(self, number: int) -> str:
        return f"index/{self._context.generation}/{self._index}/{number}"
