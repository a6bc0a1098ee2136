"""Why a request is refused. The API turns these into problem details, and the CLI into messages."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from duto_controlplane.wording import counted
from duto_i18n.fields import Translatable


class Problem(BaseModel, frozen=True):
    """One thing that is wrong with a pipeline or a project: where, what, and how to mend it."""

    code: str
    node: int | None = None
    path: str = ""
    message: Translatable
    hint: Translatable = ""
    line: int | None = None
    """For code, the line in the user's own source."""

    def __str__(self) -> str:
        place = " ".join(filter(None, [None if self.node is None else f"n{self.node}", self.path]))
        return ": ".join(filter(None, [place, ". ".join(filter(None, [self.message.rstrip("."), self.hint]))]))


class ApiError(Exception):
    """Its text names the cause and the fix. `details` join the problem details as they are."""

    status = 400
    code = "bad_request"

    def __init__(self, message: str, *, code: str | None = None, **details: Any) -> None:
        super().__init__(message)
        self.code = code or self.code
        self.details = details


class Unauthenticated(ApiError):
    status, code = 401, "unauthenticated"


class Forbidden(ApiError):
    status, code = 403, "forbidden"


class NotFound(ApiError):
    status, code = 404, "not_found"


class RequestTimeout(ApiError):
    status, code = 408, "too_slow"


class Conflict(ApiError):
    status, code = 409, "conflict"


class PreconditionFailed(ApiError):
    status, code = 412, "draft_changed"


class TooLarge(ApiError):
    status, code = 413, "too_large"


class Invalid(ApiError):
    status, code = 422, "invalid"

    def __init__(self, problems: Sequence[Problem]) -> None:
        super().__init__(f"{counted(len(problems), 'problem')} to mend first", problems=list(problems))


class ServiceUnavailable(ApiError):
    status, code = 503, "unavailable"


class CannotStart(ApiError):
    """`duto up` cannot run as asked."""
