"""Noticing that the index which a node has filled was deleted, made anew or restored from a snapshot."""

from itertools import count

from elasticsearch import AuthorizationException, Elasticsearch

from duto_i18n import tr
from duto_runtime import Context, Template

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
