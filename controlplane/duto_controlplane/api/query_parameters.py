"""Refusing query parameters that a route would ignore, since its answer would pass for a filtered one."""

from collections import Counter
from functools import cache
from typing import Any

from fastapi import FastAPI, Request
from starlette.concurrency import run_in_threadpool

from duto_controlplane.errors import Invalid, Problem
from duto_controlplane.pipeline.validation_errors import choices
from duto_i18n import tr

_MOST_PROBLEMS = 20


async def require_known_query(request: Request) -> None:
    """A dependency of the whole application. A route takes what its OpenAPI description lists."""
    if not request.query_params:
        return
    known = (await run_in_threadpool(_parameters, request.app)).get(request.scope["route"].name, {})
    problems = []
    for name, times in Counter(name for name, _ in request.query_params.multi_items()).most_common():
        if name not in known:
            message, hint = tr('this route has no parameter "{name}"', name=name[:100]), choices(name, known)
        elif times > 1 and not _is_list(known[name]):
            message, hint = tr('"{name}" is given {times} times', name=name, times=times), tr("Give it once")
        else:
            continue
        problems.append(Problem(code="invalid_request", path=f"query.{name[:100]}", message=message, hint=hint))
        if len(problems) == _MOST_PROBLEMS:
            break
    if problems:
        raise Invalid(problems)


@cache
def _parameters(app: FastAPI) -> dict[str, dict[str, Any]]:
    """By route name, the schema of each query parameter."""
    return {
        operation["operationId"]: {
            each["name"]: each["schema"] for each in operation.get("parameters", ()) if each["in"] == "query"
        }
        for path in app.openapi()["paths"].values()
        for operation in path.values()
    }


def _is_list(schema: dict[str, Any]) -> bool:
    return any(each.get("type") == "array" for each in schema.get("anyOf", [schema]))
