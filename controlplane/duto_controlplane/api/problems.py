"""Turns every error into a response with RFC 9457 problem details."""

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
from duto_controlplane.pipeline.validation_errors import dotted_path, error_message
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
        "description": "Problem details",  # verbatim
        "content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/ProblemDetails"}}},
    }
    for status in ("4XX", "5XX")
}


def response(error: ApiError, headers: dict[str, str] | None = None) -> JSONResponse:
    """Returns the problem details of an error. `headers` replace the usual ones of its status."""
    status = error.status
    body = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "detail": str(error)}
    content = body | {"code": error.code} | jsonable_encoder(error.details)
    return JSONResponse(content, status, headers or _HEADERS.get(status), MEDIA_TYPE)


def install(app: FastAPI) -> None:
    for error_type in (
        ApiError,
        RequestValidationError,
        HTTPException,
        OperationalError,
        DeployError,
        MedallionError,
        Exception,
    ):
        app.add_exception_handler(error_type, _handle)


def _handle(_request: Request, error: Exception) -> JSONResponse:
    match error:
        case ApiError():
            return response(error)
        case MedallionError():
            return response(ApiError(str(error)))
        case RequestValidationError():
            return response(Invalid([_request_problem(details) for details in error.errors()]))
        case HTTPException(status_code=404):
            return response(_http_error(404, tr("there is no such route. /api/v1/openapi.json lists them")))
        case HTTPException():
            return response(_http_error(error.status_code, error.detail), dict(error.headers or {}))
        case OperationalError():
            return response(ServiceUnavailable(tr("the store did not answer. Try again when it is back")))
        case DeployError():
            return response(ServiceUnavailable(str(error)))
    return response(_http_error(500, tr("Duto had an internal error. The log of `duto up` has the details")))


def _request_problem(error: dict[str, Any]) -> Problem:
    """Describes one validation error of a request. It never repeats the input, which may be a secret."""
    if error["type"] == "json_invalid" or tuple(error["loc"]) == ("body",):
        hint = tr("Send a JSON object, with `Content-Type: application/json`")
        return Problem(code="invalid_request", path="body", message=tr("the body is not a JSON object"), hint=hint)
    return Problem(code="invalid_request", path=dotted_path(error["loc"]), message=error_message(error))


def _http_error(status: int, detail: str) -> ApiError:
    """Makes an error whose code is the name of its HTTP status, such as `not_found`."""
    error = ApiError(detail, code=HTTPStatus(status).name.lower())
    error.status = status
    return error
