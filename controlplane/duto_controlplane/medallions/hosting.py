"""What a project takes from its host."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

from duto_controlplane.config.settings import ServerSettings
from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.model.project import Guards
from duto_medallion.warehouses.workspace import Secrets


def guards(settings: ServerSettings) -> Guards:
    return Guards(
        ingest=settings.medallion_ingest,
        refresh_dashboard=settings.medallion_refresh_dashboard,
        max_bytes=settings.medallion_max_bytes,
    )


def sources(document: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each with its path. The document may be an incomplete draft."""
    tasks = document.get("tasks")
    for index, task in enumerate(tasks if isinstance(tasks, list) else ()):
        if isinstance(task, dict) and isinstance(source := task.get("source"), dict):
            yield f"tasks.{index}.source", source


def topics(document: dict[str, Any]) -> dict[str, str]:
    """Those that it reads, by their paths."""
    return {f"{path}.topic": str(each["topic"]) for path, each in sources(document) if each.get("topic") is not None}


def looking_in(values: Mapping[str, str]) -> Secrets:
    return lambda name: values[name] if name in values else _absent(name)


def from_store(read: Callable[[list[str]], Mapping[str, str]]) -> Secrets:
    return lambda name: looking_in(read([name]))(name)


def _absent(name: str) -> NoReturn:
    raise MedallionError(tr('secret "{name}" does not exist. Create it with: duto secret set {name}', name=name))
