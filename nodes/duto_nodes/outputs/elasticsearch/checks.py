"""What `duto check` can learn about an index without writing to it."""

from contextlib import suppress
from itertools import count

from elasticsearch import ApiError, AuthorizationException, Elasticsearch

from duto_i18n import tr
from duto_nodes.outputs.elasticsearch.config import ElasticsearchConfig
from duto_runtime import Context, Misconfigured, Template

_NO_SECURITY = (400, 404, 405, 500)
_CONFIGURE = "auto_configure"
"""The privilege to create an index, and to add fields to one."""
_WRITE_BLOCKS = ("write", "read_only", "read_only_allow_delete")


def check_index(client: Elasticsearch, config: ElasticsearchConfig) -> str:
    template = Template(config.index)
    name = "*".join(template.literals)
    lacking = _lacking_privileges(client, name, config)
    if not template.fields:
        exists = False
        with suppress(AuthorizationException):  # Looking takes privileges that writing does not.
            exists = _check_target(client, name, config.data_stream)
        if lacking and not (exists and lacking == [_CONFIGURE]):
            raise Misconfigured(
                tr(
                    "the user needs more to write to {name}. Give it these privileges there: {lacking}",
                    name=name,
                    lacking=", ".join(lacking),
                )
            )
    if lacking is None:
        return tr(
            "reached Elasticsearch, which reports no privileges, and found nothing against writing to {name}", name=name
        )
    if lacking:
        return tr(
            "signed in to Elasticsearch. The user lacks {lacking} on some or all of {name}",
            lacking=", ".join(lacking),
            name=name,
        )
    warning = unguarded(client, config)
    return f"signed in to Elasticsearch, and may write to {name}" + (
        tr(". But {warning}", warning=warning) if warning else ""
    )


def unguarded(client: Elasticsearch, config: ElasticsearchConfig) -> str | None:
    """What a user who may only write costs. It still delivers."""
    name = "*".join(Template(config.index).literals)
    costs = {"view_index_metadata": tr("a deleted index or a document with too many fields goes unnoticed")}
    if not config.data_stream:
        costs["create_index"] = tr("a new index may round numbers in searches and sums")
    try:
        lacking = _lacking(client, name, list(costs))
    except ApiError:  # Writing will say what is wrong, if anything is.
        return None
    return "; ".join(f"without the privilege {each} on {name}, {costs[each]}" for each in lacking or ()) or None


def _lacking_privileges(client: Elasticsearch, name: str, config: ElasticsearchConfig) -> list[str] | None:
    """None where security is off."""
    needed = ["create_doc"] if config.data_stream else ["index"] if config.id == "position" else ["index", "delete"]
    return _lacking(client, name, [*needed, _CONFIGURE])


def _lacking(client: Elasticsearch, name: str, needed: list[str]) -> list[str] | None:
    try:
        answer = client.security.has_privileges(index=[{"names": [name], "privileges": needed}])
    except ApiError as error:
        if error.status_code in _NO_SECURITY:
            return None
        raise
    return [privilege for privilege in needed if not answer["index"][name][privilege]]


def _check_target(client: Elasticsearch, name: str, stream: bool) -> bool:
    """Whether it exists."""
    found = client.indices.resolve_index(name=name, ignore_unavailable=True, expand_wildcards="all")
    if found["data_streams"] and not stream:
        raise Misconfigured(tr("{name} is a data stream. Set data_stream: true", name=name))
    if found["indices"]:
        if stream:
            raise Misconfigured(
                tr("{name} is an ordinary index. Remove data_stream, or choose another name", name=name)
            )
        if "closed" in found["indices"][0]["attributes"]:
            raise Misconfigured(tr("the index {name} is closed. Open it", name=name))
        settings = client.indices.get_settings(index=name, flat_settings=True)[name]["settings"]
        for block in _WRITE_BLOCKS:
            if settings.get(f"index.blocks.{block}") == "true":
                raise Misconfigured(
                    tr("the index {name} takes no writes. Lift its index.blocks.{block}", name=name, block=block)
                )
    elif stream and not found["data_streams"] and not found["aliases"] and not _would_be_stream(client, name):
        raise Misconfigured(
            tr("no index template makes {name} a data stream. Create one that has `data_stream`", name=name)
        )
    return any(found[kind] for kind in ("indices", "aliases", "data_streams"))


def _would_be_stream(client: Elasticsearch, name: str) -> bool:
    planned = client.indices.simulate_index_template(name=name).body
    return "_data_stream_timestamp" in planned.get("template", {}).get("mappings", {})


_NONE = ""


class IndexIdentity:
    """Keeps the index's UUID in the node's state. Indexes of a template or behind an alias come and go by design."""

    def __init__(self, client: Elasticsearch, context: Context, index: str) -> None:
        self._client = client
        self._context = context
        self._index = index
        self._is_watched = not Template(index).fields
        self._changes, self._uuid = 0, _NONE
        for number in count() if self._is_watched else ():
            if (uuid := context.agree(self._name(number), None)) is None:
                break
            self._changes, self._uuid = number + 1, uuid

    def verify(self) -> None:
        """Call before a write, which would create a missing index."""
        if self._uuid and self._look() not in (None, self._uuid):
            if self._context.has_delivered():  # Otherwise it was published with another `url`.
                problem = tr(
                    "the index {index}, which this node has filled, was deleted, made anew or restored",
                    index=self._index,
                )
                self._context.confirm_loss(self._uuid, problem)
            self._remember(_NONE)

    def learn(self) -> None:
        """Call after a write."""
        if not self._uuid and (uuid := self._look()):
            self._remember(uuid)

    def _look(self) -> str | None:
        """Empty if there is no such index, and None if it cannot be watched."""
        if self._is_watched:
            try:
                found = self._client.indices.get_settings(index=self._index, name="index.uuid", ignore_unavailable=True)
            except AuthorizationException:
                self._is_watched = False
                return None
            if not found.body:
                return _NONE
            self._is_watched = self._index in found.body
        return str(found[self._index]["settings"]["index"]["uuid"]) if self._is_watched else None

    def _remember(self, uuid: str) -> None:
        self._uuid = self._context.agree(self._name(self._changes), uuid)
        self._changes += 1

    def _name(self, number: int) -> str:
        return f"index/{self._context.generation}/{self._index}/{number}"
