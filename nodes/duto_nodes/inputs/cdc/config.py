"""Defines the settings that every CDC Input has, and which tables they select."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal, NamedTuple

from pydantic import ValidationInfo, field_validator

from duto_i18n import tr
from duto_nodes.inputs.cdc.names import SelectedName, TableName, parse_name
from duto_runtime.sdk.errors import Misconfigured
from duto_runtime.sdk.settings import NodeConfig, Settings, Suffix, Traits, setting

MAX_TABLES = 1000

_VALID_ROUTE = re.compile(r"[a-z0-9][a-z0-9_]*-[a-z0-9_]+")


class TableSettings(Settings):
    """One table to mirror."""

    name: str = setting(description=tr("The table, as `schema.table`."), example="vendas.pedidos", plain=True)
    topic: Suffix | None = setting(
        None,
        description=tr("The suffix of the table's topic. The default is made from the table's name."),
        example="pedidos",
        plain=True,
    )
    exclude: list[str] = setting(
        [], description=tr("The columns to leave out. They never reach a topic."), example=["cpf"]
    )
    snapshot: int = setting(1, description=tr("Change this number to snapshot the table again."))


class Entry(NamedTuple):
    """One table that the settings select."""

    table: TableName
    route: str
    """The suffix of the table's topic. It depends on no other table, so adding one never renames a topic."""
    exclude: tuple[str, ...]
    snapshot: int
    pattern: str | None = None
    """The pattern that selected the table, unless the settings name it."""

    def excludes(self, column: str) -> bool:
        """Says whether `exclude` names the column, in any letter case."""
        return any(column.lower() == name.lower() for name in self.exclude)


def renamed_exclusion(table: TableName, column: str, new_name: str) -> Misconfigured:
    return Misconfigured(
        tr(
            "the excluded column {column} of {table} is now named {new_name}. Add that name to `exclude`",
            column=column,
            table=table,
            new_name=new_name,
        )
    )


class CdcConfig(NodeConfig):
    default_schema: ClassVar[str]

    tables: list[str | TableSettings]
    """A subclass declares this with `tables_setting`."""
    on_gap: Literal["stop", "snapshot"] = setting(
        "stop",
        description=tr(
            "What to do when changes are gone before they were read, as after a restore. `stop` shows the node "
            "as failing. `snapshot` reads the table again, and sends deletes for the keys that no longer "
            "exist."
        ),
    )
    page_rows: int = setting(
        10_000,
        description=tr("The most rows to read in one query. A page of rows also ends at 8 MB."),
        ge=1,
        le=100_000,
    )

    @classmethod
    def parse_name(cls, text: str, settings: Mapping[str, Any]) -> SelectedName:
        """Reads one name in `tables`, or raises `ValueError`. `settings` has the node's other settings."""
        return parse_name(text, cls.default_schema)

    @field_validator("tables")
    @classmethod
    def _check_tables(cls, tables: list[str | TableSettings], info: ValidationInfo) -> list[str | TableSettings]:
        by_route: dict[str, TableName] = {}
        for settings in _as_settings(tables):
            name = cls.parse_name(settings.name, info.data)
            if name.pattern and settings.topic:
                raise ValueError(
                    tr("each table of {pattern} has a topic of its own. Remove its `topic`", pattern=settings.name)
                )
            if name.pattern:
                continue
            if (route := _entry(name.table, settings).route) in by_route:
                raise ValueError(
                    tr(
                        "{other_table} and {table} would share the topic {topic}. Remove one, or write it as "
                        "{{name: ..., topic: ...}}",
                        other_table=by_route[route],
                        table=name.table,
                        topic=route,
                    )
                )
            by_route[route] = name.table
        return tables

    @property
    def entries(self) -> list[Entry]:
        """The tables that the settings name."""
        return [_entry(name.table, settings) for name, settings in self._parsed() if not name.pattern]

    @property
    def patterns(self) -> list[TableSettings]:
        return [settings for name, settings in self._parsed() if name.pattern]

    def matches(self, tables: Iterable[TableName]) -> list[Entry]:
        """Returns an entry for each of these tables that matches a pattern. The first such pattern applies."""
        patterns = [(name.pattern, settings) for name, settings in self._parsed() if name.pattern]
        entries = []
        for table in tables:
            if first := next((settings for pattern, settings in patterns if pattern.matches(table)), None):
                entries.append(_entry(table, first)._replace(pattern=first.name))
        return entries

    def traits(self) -> Traits:
        entries = self.entries
        return Traits(
            single_copy=True,
            routes=tuple(entry.route for entry in entries),
            tables=tuple(entry.table for entry in entries),
            patterns=tuple(settings.name for settings in self.patterns),
            main_topic=False,
            compact=True,
            changes=True,
            verifiable=True,
        )

    def _parsed(self) -> list[tuple[SelectedName, TableSettings]]:
        return [(self.parse_name(settings.name, vars(self)), settings) for settings in _as_settings(self.tables)]


def tables_setting(description: str, example: list[str]) -> Any:
    return setting(description=description, example=example, plain=True, min_length=1, max_length=MAX_TABLES)


def _as_settings(tables: list[str | TableSettings]) -> list[TableSettings]:
    return [TableSettings.model_construct(name=each) if isinstance(each, str) else each for each in tables]


def _entry(table: TableName, settings: TableSettings) -> Entry:
    return Entry(table, settings.topic or _default_route(table), tuple(settings.exclude), settings.snapshot)


def _default_route(table: TableName) -> str:
    simple = "-".join(table).lower()
    if _VALID_ROUTE.fullmatch(simple) and len(simple) <= 100:
        return simple
    unaccented = unicodedata.normalize("NFKD", simple).encode("ascii", "ignore").decode()
    # The hash is part of topics' names, so its input must never change.
    bracketed = ".".join(f"[{part.replace(']', ']]')}]" for part in table)
    digest = hashlib.sha256(bracketed.lower().encode()).hexdigest()[:8]
    return "-".join([*re.findall(r"[a-z0-9]+", unaccented[:80]), digest])
