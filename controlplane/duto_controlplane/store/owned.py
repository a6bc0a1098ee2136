"""Stores the topics and consumer groups that Duto has created, and so may delete."""

import time
from collections.abc import Collection
from dataclasses import asdict, dataclass

from duto_controlplane.store.database import Store
from duto_controlplane.store.schema import groups, topics
from duto_i18n import plain


@dataclass(frozen=True, kw_only=True)
class OwnedTopic:
    """A topic that Duto wants or has created."""

    name: str
    pipeline_id: str
    pipeline: str
    node: int
    partitions: int
    config: dict[str, str]
    topic_id: str | None = None
    """Kafka's id for the topic, which shows that it is Duto's. None until it has been created."""
    claim: int | None = None
    """A random number, set while the topic is being created and put in its config.

    It lets Duto recognize the topic as its own after a crash that came before `topic_id` was stored.
    """
    created_at: float | None = None
    intact: bool = True
    """False once the topic has vanished from Kafka and been recreated."""
    build: str | None = None
    """For a build topic, the key of the build that it holds."""
    error: str | None = None
    """Why the topic, or its build, cannot be created. It is stored in English."""
    trimmed_early_at: float | None = None
    """When it was last trimmed because the disk was short. Any older message may be gone, whatever the retention."""


class OwnedResources:
    def __init__(self, store: Store) -> None:
        self._store = store

    def topics(self, pipeline: str | None = None) -> dict[str, OwnedTopic]:
        query = topics.select() if pipeline is None else topics.select().where(topics.c.pipeline == pipeline)
        with self._store.read() as connection:
            return {row["name"]: OwnedTopic(**row) for row in connection.execute(query).mappings()}

    def save(self, *changed: OwnedTopic) -> None:
        if changed:
            with self._store.write() as connection:
                connection.execute(topics.delete().where(topics.c.name.in_([topic.name for topic in changed])))
                rows = [asdict(topic) | {"error": topic.error and plain(topic.error)} for topic in changed]
                connection.execute(topics.insert(), rows)

    def note_early_trim(self, names: Collection[str]) -> None:
        """Records that the topics are trimmed early. Call it before the messages are deleted."""
        with self._store.write(quiet=True) as connection:
            connection.execute(topics.update().where(topics.c.name.in_(names)).values(trimmed_early_at=time.time()))

    def forget(self, *names: str) -> None:
        if names:
            with self._store.write() as connection:
                connection.execute(topics.delete().where(topics.c.name.in_(names)))

    def groups(self) -> set[str]:
        with self._store.read() as connection:
            return set(connection.scalars(groups.select()))

    def forget_group(self, name: str) -> None:
        with self._store.write() as connection:
            connection.execute(groups.delete().where(groups.c.name == name))
