"""Finds and supplies what a project needs from the machine that runs it: guards, topics and secrets."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

from duto_controlplane.config.settings import ServerSettings
from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.model.project import Guards
from duto_medallion.warehouses.workspace import SecretLookup


def operator_guards(settings: ServerSettings) -> Guards:
    """Returns the limits that the operator has set for every project."""
    return Guards(
        ingest=settings.medallion_ingest,
        refresh_dashboard=settings.medallion_refresh_dashboard,
        max_bytes=settings.medallion_max_bytes,
    )


def bronze_sources(document: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields the path and the settings of each source. The document may be an incomplete draft."""
    tasks = document.get("tasks")
    for index, task in enumerate(tasks if isinstance(tasks, list) else ()):
        if isinstance(task, dict) and isinstance(source := task.get("source"), dict):
            yield f"tasks.{index}.source", source


def source_topics(document: dict[str, Any]) -> dict[str, str]:
    """Returns the Kafka topics that the project reads, by the path of the setting that names each."""
    sources = bronze_sources(document)
    return {f"{path}.topic": str(source["topic"]) for path, source in sources if source.get("topic") is not None}


def secret_lookup(values: Mapping[str, str]) -> SecretLookup:
    """Makes a function that returns one of these secrets by its name."""
    return lambda name: values[name] if name in values else _raise_missing(name)


def stored_secret_lookup(read: Callable[[list[str]], Mapping[str, str]]) -> SecretLookup:
    """Makes a function that reads a secret from the store on each call."""
    return lambda name: secret_lookup(read([name]))(name)


def _raise_missing(name: str) -> NoReturn:
    raise MedallionError(tr('secret "{name}" does not exist. Create it with: duto secret set {name}', name=name))
