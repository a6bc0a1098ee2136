"""The topics and groups that Duto has made, and so may delete."""

import time
from collections.abc import Collection
from dataclasses import asdict, dataclass

from duto_controlplane.store.database import Store
from duto_controlplane.store.schema import groups, topics


@dataclass(frozen=True, kw_only=True)
class OwnedTopic:
    name: str
    pipeline_id: str
    pipeline: str
    node: int
    partitions: int
    config: dict[str, str]
    topic_id: str | None = None
    """What makes it Duto's. None until it has been made."""
    claim: int | None = None
    """Set while a creation is under way, and carried in that topic's config: a crash then leaves no stranger behind."""
    created_at: float | None = None
    intact: bool = True
    """False once it has vanished from Kafka and been made again."""
    build: str | None = None
    """For a build topic, the key of the build that it holds."""
    error: str | None = None
    trimmed_early_at: float | None = None
    """When a short disk last cut it. Any message from before then may be gone, whatever the retention."""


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
                connection.execute(topics.insert(), [asdict(topic) for topic in changed])

    def note_early_trim(self, names: Collection[str]) -> None:
        """Call before the messages go."""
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
