"""Reports a failed run to its project's `on_failure` webhook."""

import time
from typing import Any

import httpx

from duto_i18n import tr
from duto_medallion.state.runs import Run

_DELAYS = (0, 1, 2, 4)
"""The seconds to wait before each attempt."""
_TIMEOUT_SECONDS = 10
_RUN_FIELDS = {"project", "workspace", "version", "trigger", "retry_of", "state", "reason", "started_at", "finished_at"}
_TASK_FIELDS = {"name", "state", "reason", "rows", "rejected_rows"}


def send_alert(url: str, run: Run, *, will_retry: bool = False) -> str | None:
    """Posts the run to the webhook. Returns None if that worked, and otherwise a warning.

    The warning leaves out the URL, which is a secret. The run's reasons have already been redacted.
    """
    text = tr(
        "Run {run} of the medallion project {project} failed: {reason}",
        run=run.id,
        project=run.project,
        reason=run.reason,
    )
    body: dict[str, Any] = {
        "text": text,
        "run": run.id,
        **run.model_dump(mode="json", include=_RUN_FIELDS),
        "will_retry": will_retry,
        "tasks": [task.model_dump(include=_TASK_FIELDS) for task in run.tasks],
    }
    headers = {"Idempotency-Key": f"{run.project}/{run.id}"}
    for delay in _DELAYS:
        time.sleep(delay)
        try:
            with httpx.stream("POST", url.strip(), json=body, headers=headers, timeout=_TIMEOUT_SECONDS) as response:
                if response.is_success:
                    return None
            cause = tr("it answered {status}", status=response.status_code)
            is_transient = response.status_code >= 500 or response.status_code in (408, 429)
            if not is_transient:
                break
        except httpx.TransportError as error:
            cause = type(error).__name__
        except (httpx.InvalidURL, UnicodeError):
            cause = tr("it is not a URL")
            break
    return tr("the on_failure webhook was not notified: {cause}", cause=cause)
