"""Takes the arrays that `children` names out of their parents' rows, and makes rows of their items."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from types import NoneType
from typing import Any, NamedTuple

from duto_i18n import tr
from duto_nodes.outputs.tables.columns import match_name, merge_spellings
from duto_nodes.outputs.tables.names import TableName
from duto_nodes.outputs.tables.related import POSITION
from duto_nodes.outputs.tables.rows import ABSENT, Absent, FieldValues, Rows, fields_of
from duto_nodes.outputs.tables.types import TypeOrigin, as_json, as_text
from duto_runtime.sdk.errors import Misconfigured, Rejected

_VALUE = "value"
"""The field of an item that is not an object."""
_PARENT_COMMENT = "Added by Duto. Numbers the items of "  # verbatim
_CHUNK_ITEMS = 5000

Arrays = dict[int, list[Any]]
"""The new items of each row that replaces its items, by the row's index. A delete has no items."""


class Items(NamedTuple):
    rows: Rows
    """The items' own fields and their positions, without the parent's key."""
    parents: Sequence[int]
    """The index of each item's parent row."""


def split_arrays(
    rows: Rows, array_fields: Iterable[str], has_column: Callable[[str], bool]
) -> tuple[Rows, dict[str, Arrays]]:
    """Returns the parents' rows, and the arrays of each field. Raises `Rejected` for a value that is not an array.

    An array stays in its row only if the parent has a column for it, which would otherwise keep an outdated value.
    """
    fields = dict(rows.fields)
    arrays = {}
    for name in array_fields:
        field = FieldValues([ABSENT] * rows.count)
        for spelling in [each for each in fields if each.lower() == name.lower()]:
            found = fields[spelling] if has_column(spelling) else fields.pop(spelling)
            field = merge_spellings(found, field, spelling, name)
        if others := field.value_types - {list, NoneType, Absent}:
            value = as_json(next(value for value in field.values if type(value) in others))[:100]
            raise Rejected(tr('"{field}" must be an array for `children`, and is {value}', field=name, value=value))
        deletes = set(rows.deletes)
        # In a change event a null is what the source holds. Elsewhere it is how SQL and many senders write "absent".
        keeps = (Absent,) if field.source_type else (Absent, NoneType)
        arrays[name] = {
            index: value if type(value) is list else []
            for index, value in enumerate(field.values)
            if type(value) not in keeps or index in deletes
        }
    return Rows(rows.count, fields, rows.key, rows.deletes), arrays


def item_rows(array_field: str, arrays: Arrays, parent_rows: Rows, key_columns: Mapping[str, str]) -> Iterator[Items]:
    """Yields the items in order, in chunks. `key_columns` has the child table's column for each of the parent's key.

    A field that is named like one of those, or like the position, gains the array's name as a prefix. So does a field
    that already has such a prefixed name, which keeps any two fields apart.

    An item's `pedido_id` that repeats its parent's `id` is left out, since the foreign key of that name holds it. A
    field with the name of the parent's own key stays, as it may be the item's id and equal only by chance.
    """
    references = {
        own.lower(): parent_rows.fields[name].values for name, own in key_columns.items() if own.lower() != name.lower()
    }
    prefix = f"{array_field}_"
    taken = "|".join(map(re.escape, [*key_columns.values(), POSITION]))
    collides = re.compile(f"(?:{re.escape(prefix)})*(?:{taken})", re.IGNORECASE).fullmatch
    items = ((index, position, item) for index, array in arrays.items() for position, item in enumerate(array, 1))
    while chunk := list(islice(items, _CHUNK_ITEMS)):
        parents, positions, values = zip(*chunk, strict=True)
        objects = [value if type(value) is dict else {} if value is None else {_VALUE: value} for value in values]
        own = fields_of(objects, tr("the array"))
        for name in own:
            if keys := references.get(name.lower()):
                pairs = zip(own[name].values, map(keys.__getitem__, parents), strict=True)
                own[name] = FieldValues(
                    [ABSENT if value is ABSENT or as_text(value) == as_text(key) else value for value, key in pairs]
                )
        fields = {prefix + name if collides(name) else name: field for name, field in own.items()}
        yield Items(Rows(len(chunk), {POSITION: FieldValues(positions)} | fields), parents)


@contextmanager
def naming_array(array_field: str) -> Iterator[None]:
    """Makes the reason for rejecting an item say which array it is in."""
    try:
        yield
    except Rejected as error:
        raise Rejected(tr('an item of "{field}" is refused: {error}', field=array_field, error=error)) from None


def position_comment(child: TableName, parent: TableName) -> str:
    """Returns the comment that names the parent, for the position in a new child table. This is a stored format."""
    return _PARENT_COMMENT + (parent.table if parent.schema == child.schema else str(parent))


def require_same_parent(child: TableName, parent: TableName, comments: Iterable[str | None]) -> None:
    """Raises `Misconfigured` if a comment on the child's columns names another parent, whose keys may be the same."""
    for comment in comments:
        if comment and comment.startswith(_PARENT_COMMENT) and comment != position_comment(child, parent):
            raise Misconfigured(
                tr(
                    "table {table} holds the items of {other}, which those of {parent} would replace. Name another "
                    'table in `children`. If the parent was only renamed, remove the comment on the column "{column}"',
                    table=child,
                    other=comment.removeprefix(_PARENT_COMMENT),
                    parent=parent,
                    column=POSITION,
                )
            )


def find_key_columns(
    table: TableName,
    parent: TableName,
    key: Sequence[str],
    columns: Mapping[str, TypeOrigin | None],
    unique_keys: Collection[set[str]],
    foreign_keys: Iterable[Mapping[str, str]],
) -> dict[str, str]:
    """Returns the column of an existing child table for each column of its parent's key.

    They are those of its only foreign key to the parent, or else those of the same names. Each of `foreign_keys` maps
    the parent's columns to the child's. `columns` are the writable ones, with None for those that the user typed.
    """
    references = [each for each in foreign_keys if each.keys() == set(key)]
    if len(references) == 1:
        return {name: references[0][name] for name in key}
    same_names = {name: column for name in key if (column := match_name(name, columns))}
    identifies_an_item = set(same_names.values()) in unique_keys
    if len(same_names) < len(key) or identifies_an_item:
        raise Misconfigured(
            tr(
                "table {table} has no columns for the key ({key}) of {parent}. Give it one foreign key that refers "
                "to exactly that key, or columns of those names that are not its own key",
                table=table,
                key=", ".join(key),
                parent=parent,
            )
        )
    if {*same_names.values(), match_name(POSITION, columns)} in unique_keys:
        return same_names
    # Beside a `pedido_id`, an `id` may be the item's own. Taking it for the parent's would delete other parents' items.
    made_by_user = [name for name, origin in columns.items() if origin is None and name not in same_names.values()]
    for own in same_names.values():
        has_affix = re.compile(rf"(?i:.+_{re.escape(own)}|{re.escape(own)}_.+)|.*[a-z]{re.escape(own.title())}")
        if columns[own] is not TypeOrigin.MIRRORED and (other := next(filter(has_affix.fullmatch, made_by_user), None)):
            raise Misconfigured(
                tr(
                    'either "{column}" or "{other}" of table {table} could hold the key of {parent}. Say which with '
                    "a foreign key, or make ({key}, {position}) a unique key",
                    column=own,
                    other=other,
                    table=table,
                    parent=parent,
                    key=", ".join(same_names.values()),
                    position=POSITION,
                )
            )
    return same_names
