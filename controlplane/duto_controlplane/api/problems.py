"""Every error as RFC 9457 problem details."""

from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.encoders import jsonable_encoder
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException

from duto_controlplane.errors import ApiError, Invalid, Problem, ServiceUnavailable
from duto_controlplane.pipeline.validation_errors import dotted, reworded
from duto_controlplane.planning.plan import Plan
from duto_deploy.errors import DeployError
from duto_i18n import tr
from duto_medallion.base.errors import MedallionError

MEDIA_TYPE = "application/problem+json"
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "5"}}


class ProblemDetails(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    code: str
    problems: list[Problem] | None = None
    data_loss: list[Problem] | None = None
    plan: Plan | None = None


RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {
        "model": ProblemDetails,
        "description": tr("Problem details"),
        "content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/ProblemDetails"}}},
    }
    for status in ("4XX", "5XX")
}


def response(refusal: ApiError, headers: dict[str, str] | None = None) -> JSONResponse:
    status = refusal.status
    body = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "detail": str(refusal)}
    content = body | {"code": refusal.code} | jsonable_encoder(refusal.details)
    return JSONResponse(content, status, headers or _HEADERS.get(status), MEDIA_TYPE)


def install(app: FastAPI) -> None:
    for kind in (
        ApiError,
        RequestValidationError,
        HTTPException,
        OperationalError,
        DeployError,
        MedallionError,
        Exception,
    ):
        app.add_exception_handler(kind, _handle)


def _handle(_request: Request, error: Exception) -> JSONResponse:
    match error:
        case ApiError():
            return response(error)
        case MedallionError():
            return response(ApiError(str(error)))
        case RequestValidationError():
            return response(Invalid([_problem(each) for each in error.errors()]))
        case HTTPException(status_code=404):
            return response(_plain(404, tr("there is no such route. /api/v1/openapi.json lists them")))
        case HTTPException():
            return response(_plain(error.status_code, error.detail), dict(error.headers or {}))
        case OperationalError():
            return response(ServiceUnavailable(tr("the store did not answer. Try again when it is back")))
        case DeployError():
            return response(ServiceUnavailable(str(error)))
    return response(_plain(500, tr("Duto has a fault; the log of `duto up` has the details")))


def _problem(error: dict[str, Any]) -> Problem:
    """Never with the input, which may be a secret."""
    if error["type"] == "json_invalid" or tuple(error["loc"]) == ("body",):
        hint = tr("Send one, with `Content-Type: application/json`")
        return Problem(code="invalid_request", path="body", message=tr("the body is not a JSON object"), hint=hint)
    return Problem(code="invalid_request", path=dotted(error["loc"]), message=reworded(error["msg"]))


def _plain(status: int, detail: str) -> ApiError:
    refusal = ApiError(detail, code=HTTPStatus(status).name.lower())
    refusal.status = status
    return refusal
