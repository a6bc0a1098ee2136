"""Runs a SELECT in the workspace that its tables name."""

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
from duto_i18n import join, plain, tr
from duto_medallion.model.project import WorkspaceName, prefix_of
from duto_medallion.run.query import MAX_QUERY_ROWS, query
from duto_medallion.warehouses.workspace import SecretLookup, Workspace

_DATASET = re.compile(r"(.+)_(?:bronze|silver|gold)")


class QueryRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    # The CLI shows these descriptions as hints, so they are in the catalogue.
    sql: str = Field(max_length=100_000, pattern=r"^[^\x00]*$", description=tr("One SELECT, in DuckDB's dialect."))
    workspace: WorkspaceName | None = Field(
        None, description=tr("The workspace to read. By default it is the one that the query's tables name.")
    )
    limit: int = Field(1000, ge=1, le=MAX_QUERY_ROWS)


def run_query(
    request: QueryRequest,
    root: Path,
    secrets: SecretLookup,
    *,
    masked: bool,
    may_read: Callable[[str], bool] = lambda _: True,
) -> bytes:
    """Returns a `QueryResult` as JSON, in which a decimal is a number with all its digits.

    A workspace for which `may_read` is false is treated as one that does not exist.
    """
    readable = [workspace.prefix for workspace in Workspace.all(root) if may_read(workspace.prefix)]
    with Workspace(root, _choose_workspace(request, readable)).open(secrets) as warehouse:
        result = query(warehouse, request.sql, masked=masked, limit=request.limit)
    items = [{name: _keep_digits(value) for name, value in row.items()} for row in result.items]
    return msgspec.json.encode(dict(result) | {"items": items}, enc_hook=plain)


def _choose_workspace(request: QueryRequest, readable: list[str]) -> str:
    named = [prefix_of(request.workspace)] if request.workspace else _workspaces_in(request.sql)
    if len(named) > 1:
        raise ApiError(tr("a query reads one workspace, and this one names several: {names}", names=", ".join(named)))
    if not readable or (named and named[0] not in readable):
        if named:
            cause = tr("nothing has run in the workspace {workspace}", workspace=named[0])
        else:
            cause = tr("nothing has run in any workspace")
        fix = tr("Choose from: {names}", names=", ".join(readable)) if readable else tr("Run a project first")
        raise NotFound(join(". ", [cause, fix]))
    if not named and len(readable) > 1:
        example = f"{readable[0]}_gold.NAME"
        raise ApiError(tr("name each table with its dataset, like {example}, or give the workspace", example=example))
    return (named or readable)[0]


def _workspaces_in(sql: str) -> list[str]:
    """Returns the workspaces whose datasets the query names.

    For SQL that cannot be parsed it guesses, so that the query reaches a warehouse, which explains the syntax error.
    """
    try:
        datasets = [table.db for table in sqlglot.parse_one(sql, dialect="duckdb").find_all(exp.Table)]
    except (sqlglot.errors.SqlglotError, RecursionError):
        datasets = re.findall(r"\b(\w{1,50})\.", sql)
    return sorted({match[1] for name in datasets if (match := _DATASET.fullmatch(name.lower()))})


def _keep_digits(value: Any) -> Any:
    if isinstance(value, Decimal):
        return msgspec.Raw(f"{value:f}") if value.is_finite() else None
    return value
