"""Rejects the query parameters that a route would ignore, since its answer could be mistaken for a filtered one."""

from collections import Counter
from functools import cache
from typing import Any

from fastapi import FastAPI, Request
from starlette.concurrency import run_in_threadpool

from duto_controlplane.errors import Invalid, Problem
from duto_controlplane.pipeline.validation_errors import suggest_choice
from duto_i18n import tr, trn

_MAX_PROBLEMS = 20


async def reject_unknown_parameters(request: Request) -> None:
    """Runs before every route. A route accepts the parameters that its OpenAPI description lists."""
    if not request.query_params:
        return
    accepted = (await run_in_threadpool(_parameters_by_route, request.app)).get(request.scope["route"].name, {})
    problems = []
    for name, count in Counter(name for name, _ in request.query_params.multi_items()).most_common():
        if name not in accepted:
            message = tr('this route has no parameter "{name}"', name=name[:100])
            hint = suggest_choice(name, accepted)
        elif count > 1 and not _is_list(accepted[name]):
            message = trn('"{name}" is given {count} time', '"{name}" is given {count} times', count, name=name)
            hint = tr("Give it once")
        else:
            continue
        problems.append(Problem(code="invalid_request", path=f"query.{name[:100]}", message=message, hint=hint))
        if len(problems) == _MAX_PROBLEMS:
            break
    if problems:
        raise Invalid(problems)


@cache
def _parameters_by_route(app: FastAPI) -> dict[str, dict[str, Any]]:
    """Maps each route's name to the schemas of its query parameters."""
    return {
        operation["operationId"]: {
            each["name"]: each["schema"] for each in operation.get("parameters", ()) if each["in"] == "query"
        }
        for path in app.openapi()["paths"].values()
        for operation in path.values()
    }


def _is_list(schema: dict[str, Any]) -> bool:
    return any(each.get("type") == "array" for each in schema.get("anyOf", [schema]))
