"""Finds the tables that a CDC Input's names and patterns select, and which of them can be mirrored."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Generic

from duto_i18n import join, tr
from duto_nodes.inputs.cdc.config import MAX_TABLES, CdcConfig, Entry
from duto_nodes.inputs.cdc.log_source import Database, Layout, LayoutT
from duto_nodes.inputs.cdc.names import TableName
from duto_runtime.sdk.errors import Misconfigured


@dataclass
class Selection(Generic[LayoutT]):
    layouts: dict[str, LayoutT] = field(default_factory=dict)
    """The tables that can be mirrored, by route."""
    problems: list[str] = field(default_factory=list)
    """What stops the node: a table that the settings name and that cannot be mirrored, or a wrong `exclude`."""
    warnings: list[str] = field(default_factory=list)
    """The tables that match a pattern and are left out, and the patterns that match nothing."""
    with_exclusions: list[LayoutT] = field(default_factory=list)
    """The tables that the settings name, and that have an `exclude`."""


def select_tables(config: CdcConfig, database: Database[LayoutT]) -> Selection[LayoutT]:
    existing = database.list_tables()
    named = _as_spelled(config.entries, existing)
    matched, named_tables = config.matches(sorted(existing)), {entry.table for entry in named}
    entries = named + [entry for entry in matched if entry.table not in named_tables]
    selection = Selection[LayoutT]()
    if len(entries) > MAX_TABLES:
        raise Misconfigured(
            tr(
                "`tables` selects {count:,} tables, and the limit is {limit:,}. Divide them among several nodes",
                count=len(entries),
                limit=MAX_TABLES,
            )
        )
    for entry, layout in zip(entries, database.describe(entries), strict=True):
        problem = str(layout) if isinstance(layout, Misconfigured) else _find_problem(layout, selection)
        if problem and entry.pattern:
            selection.warnings.append(tr("{table} is not mirrored: {problem}", table=entry.table, problem=problem))
        elif problem:
            selection.problems.append(problem)
        elif not isinstance(layout, Misconfigured):
            selection.layouts[entry.route] = layout
            if entry.exclude and not entry.pattern:
                selection.with_exclusions.append(layout)
    _check_patterns(config, {entry.pattern for entry in matched}, selection)
    return selection


def _as_spelled(entries: list[Entry], existing: list[TableName]) -> list[Entry]:
    """Gives each entry the name of the table that differs from it only in letter case, if exactly one does."""
    spellings = defaultdict(list)
    for name in existing:
        spellings[name.schema.lower(), name.table.lower()].append(name)
    candidates = (spellings[entry.table.schema.lower(), entry.table.table.lower()] for entry in entries)
    return [
        entry._replace(table=names[0]) if len(names) == 1 else entry
        for entry, names in zip(entries, candidates, strict=True)
    ]


def _find_problem(layout: Layout, selection: Selection[LayoutT]) -> str | None:
    entry = layout.entry
    if other := selection.layouts.get(entry.route):
        return tr(
            "it would share the topic of {other}. Add it to `tables` as {{name: ..., topic: ...}}", other=other.name
        )
    if excluded_key := [name for name in layout.key.types if entry.excludes(name)]:
        return tr(
            "the key of {table} needs the column {column}. Take it out of `exclude`",
            table=layout.name,
            column=excluded_key[0],
        )
    if entry.pattern and (
        original := next((each for each in selection.with_exclusions if _is_copy(layout, each)), None)
    ):
        return tr(
            "it looks like a copy of {original}, with a column that is excluded there. "
            "To mirror it, name it in `tables`",
            original=original.name,
        )
    if not entry.pattern and (unknown := _unknown_columns(entry.exclude, [layout])):
        return _with_fix(
            tr("`exclude` names {column}, and {table} has no such column", column=unknown[0], table=layout.name)
        )
    return None


def _is_copy(layout: Layout, original: Layout) -> bool:
    """Says whether a table has one of another's excluded columns, and most of the rest.

    A detached partition does, and so does the old or the new table of a migration that swaps them.
    """
    has_excluded_column = any(map(original.entry.excludes, layout.types))
    return has_excluded_column and 2 * len(layout.types.keys() & original.types.keys()) > len(original.types)


def _check_patterns(config: CdcConfig, matching: set[str | None], selection: Selection[LayoutT]) -> None:
    for pattern in config.patterns:
        layouts = [layout for layout in selection.layouts.values() if layout.entry.pattern == pattern.name]
        if pattern.name not in matching:
            selection.warnings.append(tr("no table matches {pattern} yet", pattern=pattern.name))
        elif layouts and (unknown := _unknown_columns(tuple(pattern.exclude), layouts)):
            selection.problems.append(
                _with_fix(
                    tr(
                        "`exclude` names {column}, and no table of {pattern} has such a column",
                        column=unknown[0],
                        pattern=pattern.name,
                    )
                )
            )


def _with_fix(unknown_column: str) -> str:
    fix = tr("If it was renamed or misspelled, correct the name. If it was dropped, take it out of `exclude`")
    return join(". ", [unknown_column, fix])


def _unknown_columns(exclude: tuple[str, ...], layouts: list[LayoutT]) -> list[str]:
    excluded = {name.lower() for layout in layouts for name in layout.excluded}
    return [name for name in exclude if name.lower() not in excluded]
