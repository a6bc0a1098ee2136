"""Matching fields to columns."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from types import NoneType

from duto_i18n import tr
from duto_nodes.outputs.tables.names import TableName
from duto_nodes.outputs.tables.rows import ABSENT, MAX_FIELDS, Absent, Cells, Rows
from duto_runtime.sdk.errors import Rejected


def shortened(name: str, most_bytes: int) -> str:
    """A long name ends in a hash, so that two cannot become one."""
    encoded = name.encode()
    if len(encoded) <= most_bytes:
        return name
    return f"{encoded[: most_bytes - 9].decode(errors='ignore')}_{hashlib.sha256(encoded).hexdigest()[:8]}"


def match_name(name: str, names: Iterable[str]) -> str | None:
    """The name itself, or else the only one that differs from it in letter case."""
    if name in names:
        return name
    alike = [other for other in names if other.lower() == name.lower()]
    return alike[0] if len(alike) == 1 else None


def by_column(rows: Rows, existing: Iterable[str], column_name: Callable[[str], str]) -> Rows:
    """The same rows under the names of their columns, existing or to be added as `column_name` says."""
    names = dict.fromkeys(existing)
    fields: dict[str, Cells] = {}
    # A field that has a column of its very name comes before any that only resembles it.
    for field, cells in sorted(rows.fields.items(), key=lambda item: item[0] not in names):
        own = column_name(field)
        name = match_name(own, names) or own
        if name in fields and rows.count == 1 and own not in fields:
            name = own  # One message has both spellings, so they are two things.
        names[name] = None
        fields[name] = _overlay(fields[name], cells, field, name) if name in fields else cells
    key = tuple(match_name(name, names) or name for name in map(column_name, rows.key))
    for name in key:
        if name not in fields or fields[name].kinds & {Absent, NoneType}:
            raise Rejected(tr('the key field "{name}" is missing or null', name=name))
    return Rows(rows.count, fields, key, rows.deletes)


def _overlay(first: Cells, second: Cells, field: str, column: str) -> Cells:
    pairs = list(zip(first.values, second.values, strict=True))
    if any(one is not ABSENT and other is not ABSENT for one, other in pairs):
        raise Rejected(tr('the fields "{field}" and "{column}" would share one column', field=field, column=column))
    return Cells([other if one is ABSENT else one for one, other in pairs], first.source)


def require_room(table: TableName, columns: int, added: Mapping[str, Cells]) -> None:
    """A message may take half of the columns that are left, so no stray one uses them up. A source may take all."""
    room = max(MAX_FIELDS - columns, 0)
    if len(added) > room:
        raise Rejected(f'table {table} has no room for "{list(added)[-1]}": the limit is {MAX_FIELDS} columns')
    if (guessed := sum(not cells.source for cells in added.values())) > (most := (room + 1) // 2):
        raise Rejected(
            tr(
                "the message has {guessed} new fields, and one message may add {most} columns to table "
                "{table}: half of what is left of {max_fields}. Put the fields inside one object, or add "
                "their columns yourself",
                guessed=guessed,
                most=most,
                table=table,
                max_fields=MAX_FIELDS,
            )
        )


def reject_stray_key(
    key: Sequence[str], table: TableName, columns: Collection[str], unique_keys: Sequence[set[str]]
) -> None:
    """A stray message's key is that message's fault. Any other key that the table lacks is the table's."""
    if unique_keys and set(key) not in unique_keys:
        part_of_one = any(set(key) < unique for unique in unique_keys)
        if part_of_one or not set(key).issubset(columns):
            raise Rejected(
                tr(
                    "the message's key has the fields ({key}), which are no key of {table}",
                    key=", ".join(key),
                    table=table,
                )
            )
