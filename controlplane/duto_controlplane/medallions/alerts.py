"""Telling a project's `on_failure` webhook of a failed run."""

import time
from typing import Any

import httpx

from duto_i18n import tr
from duto_medallion.state.runs import Run

_PAUSES = (0, 1, 2, 4)
_TIMEOUT = 10
_SENT = {"project", "workspace", "version", "trigger", "retry_of", "state", "reason", "started_at", "finished_at"}
_OF_A_TASK = {"name", "state", "reason", "rows", "rejected_rows"}


def alert(url: str, run: Run, *, will_retry: bool = False) -> str | None:
    """Why it could not be told, without the URL, which is a secret. A run's reasons are already redacted."""
    body: dict[str, Any] = {
        "text": tr(
            "Run {run_id} of the medallion project {project} failed: {reason}",
            run_id=run.id,
            project=run.project,
            reason=run.reason,
        ),
        "run": run.id,
        **run.model_dump(mode="json", include=_SENT),
        "will_retry": will_retry,
        "tasks": [task.model_dump(include=_OF_A_TASK) for task in run.tasks],
    }
    headers = {"Idempotency-Key": f"{run.project}/{run.id}"}
    for pause in _PAUSES:
        time.sleep(pause)
        try:
            with httpx.stream("POST", url.strip(), json=body, headers=headers, timeout=_TIMEOUT) as answer:
                if answer.is_success:
                    return None
            cause = tr("it answered {status_code}", status_code=answer.status_code)
            if answer.status_code < 500 and answer.status_code not in (408, 429):
                break
        except httpx.TransportError as error:
            cause = type(error).__name__
        except (httpx.InvalidURL, UnicodeError):
            return tr("on_failure was not told: it is not a URL")
    return tr("on_failure was not told: {cause}", cause=cause)
