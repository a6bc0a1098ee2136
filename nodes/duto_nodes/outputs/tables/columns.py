"""Matches the fields of messages to the columns of a table."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from types import NoneType

from duto_i18n import tr
from duto_nodes.outputs.tables.names import TableName
from duto_nodes.outputs.tables.rows import ABSENT, MAX_FIELDS, Absent, FieldValues, Rows
from duto_runtime.sdk.errors import Rejected


def shorten_name(name: str, max_bytes: int) -> str:
    """Truncates a long name and ends it with a hash, so that two names cannot become one."""
    encoded = name.encode()
    if len(encoded) <= max_bytes:
        return name
    return f"{encoded[: max_bytes - 9].decode(errors='ignore')}_{hashlib.sha256(encoded).hexdigest()[:8]}"


def match_name(name: str, names: Iterable[str]) -> str | None:
    """Returns `name` if it is among `names`, or else the only one that differs from it in letter case."""
    if name in names:
        return name
    matches = [other for other in names if other.lower() == name.lower()]
    return matches[0] if len(matches) == 1 else None


def map_to_columns(rows: Rows, existing: Iterable[str], column_name: Callable[[str], str]) -> Rows:
    """Returns the same rows with each field named as its column. Raises `Rejected` if a row lacks its key.

    `existing` are the table's columns, and `column_name` gives the name of the column that a field would create.
    """
    columns = dict.fromkeys(existing)
    fields: dict[str, FieldValues] = {}
    # A field that has a column of exactly its name comes before any that differs in letter case.
    for field_name, field in sorted(rows.fields.items(), key=lambda item: item[0] not in columns):
        exact_name = column_name(field_name)
        column = match_name(exact_name, columns) or exact_name
        one_message_has_both_spellings = column in fields and rows.count == 1
        if one_message_has_both_spellings and exact_name not in fields:
            column = exact_name  # They are two different fields, so each gets a column.
        columns[column] = None
        fields[column] = merge_spellings(fields[column], field, field_name, column) if column in fields else field
    key = tuple(match_name(name, columns) or name for name in map(column_name, rows.key))
    for name in key:
        if name not in fields or fields[name].value_types & {Absent, NoneType}:
            raise Rejected(tr('the key field "{field}" is missing or null', field=name))
    return Rows(rows.count, fields, key, rows.deletes)


def merge_spellings(first: FieldValues, second: FieldValues, field_name: str, column: str) -> FieldValues:
    """Merges two fields that go to one column. No row may have both."""
    pairs = list(zip(first.values, second.values, strict=True))
    if any(one is not ABSENT and other is not ABSENT for one, other in pairs):
        raise Rejected(tr('the fields "{field}" and "{other}" would share one column', field=field_name, other=column))
    return FieldValues([other if one is ABSENT else one for one, other in pairs], first.source_type)


def require_room_for_columns(table: TableName, column_count: int, added: Mapping[str, FieldValues]) -> None:
    """Rejects a message that would add too many columns.

    A message may take half of the columns that are left, so that one odd message cannot use them up. The typed fields
    of a change event may take them all.
    """
    room = max(MAX_FIELDS - column_count, 0)
    if len(added) > room:
        raise Rejected(
            tr(
                'table {table} has no room for "{field}": the limit is {limit} columns',
                table=table,
                field=list(added)[-1],
                limit=MAX_FIELDS,
            )
        )
    untyped = sum(not field.source_type for field in added.values())
    allowed = (room + 1) // 2
    if untyped > allowed:
        raise Rejected(
            tr(
                "the message has {fields} new fields, and one message may add {allowed} columns to table {table}: "
                "half of what is left of {limit}. Put the fields inside one object, or add their columns yourself",
                fields=untyped,
                allowed=allowed,
                table=table,
                limit=MAX_FIELDS,
            )
        )


def reject_wrong_key(
    key: Sequence[str], table: TableName, columns: Collection[str], unique_keys: Sequence[set[str]]
) -> None:
    """Rejects a message whose key plainly cannot be a key of the table.

    Any other key that the table lacks is a problem of the table, which the caller reports without losing the message.
    """
    if not unique_keys or set(key) in unique_keys:
        return
    is_part_of_a_key = any(set(key) < unique for unique in unique_keys)
    has_unknown_field = not set(key).issubset(columns)
    if is_part_of_a_key or has_unknown_field:
        fields = ", ".join(key)
        raise Rejected(
            tr(
                "the message's key has the fields ({fields}), which are not a key of {table}",
                fields=fields,
                table=table,
            )
        )
