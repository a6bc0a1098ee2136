"""Computes a table's profile, as a pure function of a sample and a shape."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from duto_i18n import tr
from duto_i18n.fields import Translatable
from duto_medallion.base.tables import Column, ColumnType, Shape
from duto_medallion.profiles.inference import infer_type, parse_values
from duto_medallion.profiles.masking import MASK, truncate_text, visible

MAX_COLUMNS = 50
MAX_EXAMPLES = 5
MAX_EXAMPLE_LENGTH = 60
MAX_BYTES = 32 * 1024

_ORDERED_TYPES = ("integer", "decimal", "float", "date", "timestamp")


class ColumnProfile(BaseModel):
    """Summarises one column. A PII column has its null share, the mask as its one example, and nothing else."""

    name: str
    pii: bool = False
    null_share: float | None = None
    """The share of nulls, from 0 to 1. Blank text counts as null."""
    declared_type: ColumnType | None = None
    inferred_type: ColumnType | None = None
    distinct: int | None = None
    """The number of distinct values, estimated for the whole table."""
    min: str | None = None
    max: str | None = None
    mean_length: float | None = None
    examples: list[str] = []
    """The most frequent values."""


class Profile(BaseModel):
    """Summarises a table's columns, from a sample of its rows."""

    rows: int
    sampled_rows: int
    columns: list[ColumnProfile]
    warnings: list[Translatable] = []


def profile(sample: Sequence[Mapping[str, Any]], shape: Shape, rows: int | None = None) -> Profile:
    """Profiles a sample, in any order. `rows` is the size of the table, if the sample is only part of it."""
    rows, shown = max(rows or 0, len(sample)), visible(shape)
    columns = [_profile_column(each, [row.get(each.name) for row in sample], rows) for each in shown[:MAX_COLUMNS]]
    result = Profile(rows=rows, sampled_rows=len(sample), columns=columns)
    if len(shown) > MAX_COLUMNS:
        result.warnings.append(
            tr("only the first {limit} of {count} columns are profiled", limit=MAX_COLUMNS, count=len(shown))
        )
    if any(len(example) > MAX_EXAMPLE_LENGTH for column in columns for example in column.examples):
        result.warnings.append(tr("examples are cut to {limit} characters", limit=MAX_EXAMPLE_LENGTH))
        for column in columns:
            column.examples = [truncate_text(example, MAX_EXAMPLE_LENGTH) for example in column.examples]
    kib = MAX_BYTES // 1024
    if _json_size(result) > MAX_BYTES:
        result.warnings.append(tr("the profile is cut to {limit} KiB: its last columns have no examples", limit=kib))
        for column in reversed(result.columns):
            if not column.pii and _json_size(result) > MAX_BYTES:
                column.examples = []
    if _json_size(result) > MAX_BYTES:
        result.warnings[-1] = tr("the profile is cut to {limit} KiB: its last columns are left out", limit=kib)
        while _json_size(result) > MAX_BYTES:
            result.columns.pop()
    return result


def _profile_column(column: Column, sample: list[Any], rows: int) -> ColumnProfile:
    values = [value for value in sample if value is not None and (not isinstance(value, str) or value.strip())]
    nulls = round(1 - len(values) / len(sample), 4) if sample else None
    if column.pii:
        return ColumnProfile(name=column.name, pii=True, null_share=nulls, examples=[MASK])
    result = ColumnProfile(name=column.name, null_share=nulls, declared_type=column.type, distinct=0)
    if not values:
        return result
    counts = Counter(map(_as_text, values))
    result.distinct = _estimate_distinct(counts, rows * len(values) / len(sample))
    result.examples = sorted(counts, key=lambda text: (-counts[text], text))[:MAX_EXAMPLES]
    result.inferred_type = column.type
    if column.type == "text":
        texts = Counter(_as_text(value).strip() for value in values)
        result.inferred_type = infer_type(texts)
        result.mean_length = round(sum(len(text) * count for text, count in counts.items()) / len(values), 1)
        values = (
            list(parse_values(texts, result.inferred_type).values()) if result.inferred_type in _ORDERED_TYPES else []
        )
    if result.inferred_type in _ORDERED_TYPES and (
        ordered := [value for value in values if value == value]
    ):  # Not NaN.
        result.min, result.max = (_as_text(end(ordered, key=lambda value: (value, str(value)))) for end in (min, max))
    return result


def _estimate_distinct(counts: Counter[str], population: float) -> int:
    """Applies Haas and Stokes's estimator, as PostgreSQL's ANALYZE does. It is exact if the sample is the table."""
    sampled, singletons = counts.total(), sum(count == 1 for count in counts.values())
    return round(sampled * len(counts) / (sampled - singletons + singletons * sampled / population))


def _as_text(value: Any) -> str:
    if isinstance(value, Decimal):
        return f"{value:f}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _json_size(result: Profile) -> int:
    """Measures the profile as JSON with ASCII escapes, which is the longer way to write it."""
    return len(json.dumps(result.model_dump(mode="json")))
