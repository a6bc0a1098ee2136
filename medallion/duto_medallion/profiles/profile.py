"""A table's profile, as a pure function of a sample and a shape."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from duto_i18n import tr
from duto_medallion.base.tables import Column, ColumnType, Shape
from duto_medallion.profiles.inference import infer, read
from duto_medallion.profiles.masking import MASK, cut, visible

MOST_COLUMNS = 50
MOST_EXAMPLES = 5
LONGEST_EXAMPLE = 60
MOST_BYTES = 32 * 1024

_ORDERED = ("integer", "decimal", "float", "date", "timestamp")


class ColumnProfile(BaseModel):
    """A PII column has its null share, the mask as its one example, and nothing else."""

    name: str
    pii: bool = False
    null_share: float | None = None
    """From 0 to 1. Blank text counts as null."""
    declared_type: ColumnType | None = None
    inferred_type: ColumnType | None = None
    distinct: int | None = None
    """Estimated for the whole table."""
    min: str | None = None
    max: str | None = None
    mean_length: float | None = None
    examples: list[str] = []
    """The most frequent values."""


class Profile(BaseModel):
    rows: int
    sampled_rows: int
    columns: list[ColumnProfile]
    warnings: list[str] = []


def profile(sample: Sequence[Mapping[str, Any]], shape: Shape, rows: int | None = None) -> Profile:
    """`rows` is the size of the table, if the sample is not all of it. The sample's order makes no difference."""
    rows, shown = max(rows or 0, len(sample)), visible(shape)
    columns = [_column(each, [row.get(each.name) for row in sample], rows) for each in shown[:MOST_COLUMNS]]
    result = Profile(rows=rows, sampled_rows=len(sample), columns=columns)
    if len(shown) > MOST_COLUMNS:
        result.warnings.append(
            tr(
                "only the first {most_columns} of {count} columns are profiled",
                most_columns=MOST_COLUMNS,
                count=len(shown),
            )
        )
    if any(len(example) > LONGEST_EXAMPLE for column in columns for example in column.examples):
        result.warnings.append(tr("examples are cut to {longest_example} characters", longest_example=LONGEST_EXAMPLE))
        for column in columns:
            column.examples = [cut(example, LONGEST_EXAMPLE) for example in column.examples]
    if _size(result) > MOST_BYTES:
        result.warnings.append(f"the profile is cut to {MOST_BYTES // 1024} KiB: its last columns have no examples")
        for column in reversed(result.columns):
            if not column.pii and _size(result) > MOST_BYTES:
                column.examples = []
    if _size(result) > MOST_BYTES:
        result.warnings[-1] = f"the profile is cut to {MOST_BYTES // 1024} KiB: its last columns are left out"
        while _size(result) > MOST_BYTES:
            result.columns.pop()
    return result


def _column(column: Column, sample: list[Any], rows: int) -> ColumnProfile:
    values = [value for value in sample if value is not None and (not isinstance(value, str) or value.strip())]
    nulls = round(1 - len(values) / len(sample), 4) if sample else None
    if column.pii:
        return ColumnProfile(name=column.name, pii=True, null_share=nulls, examples=[MASK])
    result = ColumnProfile(name=column.name, null_share=nulls, declared_type=column.type, distinct=0)
    if not values:
        return result
    counts = Counter(map(_text, values))
    result.distinct = _distinct(counts, rows * len(values) / len(sample))
    result.examples = sorted(counts, key=lambda text: (-counts[text], text))[:MOST_EXAMPLES]
    result.inferred_type = column.type
    if column.type == "text":
        texts = Counter(_text(value).strip() for value in values)
        result.inferred_type = infer(texts)
        result.mean_length = round(sum(len(text) * count for text, count in counts.items()) / len(values), 1)
        values = list(read(texts, result.inferred_type).values()) if result.inferred_type in _ORDERED else []
    if result.inferred_type in _ORDERED and (ordered := [value for value in values if value == value]):  # Not NaN.
        result.min, result.max = (_text(end(ordered, key=lambda value: (value, str(value)))) for end in (min, max))
    return result


def _distinct(counts: Counter[str], population: float) -> int:
    """Haas and Stokes's estimator, which PostgreSQL's ANALYZE uses too. It is exact when the sample is the table."""
    sampled, once = counts.total(), sum(count == 1 for count in counts.values())
    return round(sampled * len(counts) / (sampled - once + once * sampled / population))


def _text(value: Any) -> str:
    if isinstance(value, Decimal):
        return f"{value:f}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _size(result: Profile) -> int:
    """As JSON with ASCII escapes, the longer way to write it."""
    return len(json.dumps(result.model_dump(mode="json")))
