"""A SELECT, in the workspace that its tables name."""

import re
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any

import msgspec
import sqlglot
from pydantic import BaseModel, ConfigDict, Field
from sqlglot import exp

from duto_controlplane.errors import ApiError, NotFound
from duto_i18n import tr
from duto_medallion.model.project import WorkspaceName, prefix_of
from duto_medallion.run.query import MOST_ROWS, query
from duto_medallion.warehouses.workspace import Secrets, Workspace

_DATASET = re.compile(r"(.+)_(?:bronze|silver|gold)")


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid")

    sql: str = Field(max_length=100_000, pattern=r"^[^\x00]*$", description="One SELECT, in DuckDB's dialect.")
    workspace: WorkspaceName | None = Field(None, description=tr("By default, the one that its tables name."))
    limit: int = Field(1000, ge=1, le=MOST_ROWS)


def answer(
    question: Question, root: Path, secrets: Secrets, *, masked: bool, reaches: Callable[[str], bool] = lambda _: True
) -> bytes:
    """A `QueryResult` as JSON, in which a decimal is a number with all its digits."""
    known = [workspace.prefix for workspace in Workspace.all(root) if reaches(workspace.prefix)]
    with Workspace(root, _workspace(question, known)).open(secrets) as warehouse:
        result = query(warehouse, question.sql, masked=masked, limit=question.limit)
    items = [{name: _exact(value) for name, value in row.items()} for row in result.items]
    return msgspec.json.encode(dict(result) | {"items": items})


def _workspace(question: Question, known: list[str]) -> str:
    named = [prefix_of(question.workspace)] if question.workspace else _named(question.sql)
    if len(named) > 1:
        raise ApiError(f"a query reads one workspace, and this one names {' and '.join(named)}")
    if not known or (named and named[0] not in known):
        others = tr("These have: {known}", known=", ".join(known)) if known else tr("Run a project first")
        raise NotFound(f"nothing has run in {f'the workspace {named[0]}' if named else 'any workspace'}. {others}")
    if not named and len(known) > 1:
        raise ApiError(f"name each table with its dataset, like {known[0]}_gold.NAME, or give the workspace")
    return (named or known)[0]


def _named(sql: str) -> list[str]:
    """SQL that cannot be parsed is for the workspace's guard to explain."""
    try:
        datasets = [table.db for table in sqlglot.parse_one(sql, dialect="duckdb").find_all(exp.Table)]
    except (sqlglot.errors.SqlglotError, RecursionError):
        datasets = re.findall(r"\b(\w{1,50})\.", sql)
    return sorted({match[1] for name in datasets if (match := _DATASET.fullmatch(name.lower()))})


def _exact(value: Any) -> Any:
    if isinstance(value, Decimal):
        return msgspec.Raw(f"{value:f}") if value.is_finite() else None
    return value
