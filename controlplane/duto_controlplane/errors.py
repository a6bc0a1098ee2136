"""Defines the errors that refuse a request. The API turns them into problem details, and the CLI into messages."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from duto_i18n import edited, join, trn
from duto_i18n.fields import Translatable


class Problem(BaseModel, frozen=True):
    """Describes one thing that is wrong with a pipeline or a project: its place, its cause and its fix."""

    code: str
    node: int | None = None
    path: str = ""
    message: Translatable
    hint: Translatable = ""
    line: int | None = None
    """For code, the line in the user's own source."""

    def __str__(self) -> str:
        """Returns `n3 config.dsn: message. Hint`, in which each part keeps its catalogue id."""
        node = "" if self.node is None else f"n{self.node}"
        place = join(" ", filter(None, [node, self.path]))
        message = edited(self.message, lambda text: text.rstrip("."))
        sentences = join(". ", filter(None, [message, self.hint]))
        return join(": ", filter(None, [place, sentences]))


class ApiError(Exception):
    """Refuses a request, with a text that names the cause and the fix. `details` become fields of the response."""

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
    """Refuses a document or a request, and lists all its problems."""

    status, code = 422, "invalid"

    def __init__(self, problems: Sequence[Problem]) -> None:
        message = trn("fix {count:,} problem first", "fix {count:,} problems first", len(problems))
        super().__init__(message, problems=list(problems))


class ServiceUnavailable(ApiError):
    status, code = 503, "unavailable"


class CannotStart(ApiError):
    """Reports that `duto up` cannot start with the given settings."""
