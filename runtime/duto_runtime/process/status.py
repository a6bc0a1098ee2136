"""Serves a copy's state over HTTP: `/status`, `/metrics`, `/livez` and `/readyz`."""

import hmac
import socket
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any

import msgspec
import structlog
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily

from duto_i18n import tr
from duto_i18n.wire import to_wire
from duto_runtime.process.metrics import Meter
from duto_runtime.sdk.errors import Failure, Unavailable, Undecided
from duto_runtime.sdk.spec import Report, Spec
from duto_runtime.sdk.survey import Survey
from duto_runtime.secrets.redaction import Redactor

START_SECONDS = 60.0
"""The least time allowed for a step while the copy starts. It loads its drivers then, perhaps on a busy machine."""
_SURVEY_SECONDS = 30.0
"""How long a survey is reported. After that, the control plane makes its own."""

_COUNTER_HELP = {  # verbatim
    "messages_read": "Messages read from the node's topics and committed.",
    "messages_written": "Messages written to the node's topics or its destination.",
    "dead_letters": "Messages rejected.",
    "failures": "Attempts that ended in a failure.",
}

log = structlog.get_logger()


class Status:
    """Holds the copy's state and counters, and serves them."""

    def __init__(self, spec: Spec, redact: Redactor, stopping: threading.Event | None = None) -> None:
        self.report = Report("starting")
        self.settings_digest: str | None = None
        self._survey: Survey | None = None
        self._surveyed_at = 0.0
        self._spec = spec
        self._stopping = stopping or threading.Event()
        self._has_worked = self._hang_logged = False
        self._redact = redact
        self._token: str | None = None
        self._open_paths: tuple[str, ...] = ()
        self._earlier_warnings: deque[str] = deque(maxlen=20)
        self.meter = Meter()
        self._labels = [spec.pipeline, str(spec.node)]
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._registry.register(self)

    def collect(self) -> Iterator[Metric]:
        """Yields the counters for Prometheus."""
        for name, value in (
            ("messages_read", self.meter.read),
            ("messages_written", self.meter.written),
            ("dead_letters", self.meter.dead_letters),
            ("failures", self.meter.failures),
        ):
            family = CounterMetricFamily(f"duto_{name}", _COUNTER_HELP[name], labels=["pipeline", "node"])
            family.add_metric(self._labels, value)
            yield family

    def healthy(self) -> None:
        if self.report.state != "running" or self.report.error:
            log.info("running")
            self._has_worked = True
            self.report = Report("running", warning=self.report.warning)

    def failed(self, failure: Failure, unexpected: BaseException | None = None) -> None:
        """Shows and logs a failure. One that repeats is logged once."""
        self._survey = None
        self.meter.failures += 1
        self.meter.staged, self.meter.waiting = 0, False
        waiting = isinstance(failure, Unavailable)
        report = Report("running" if waiting else "failing", self._redact(str(failure)), self.report.warning)
        if isinstance(failure, Undecided):
            report = msgspec.structs.replace(report, decision=failure.id)
        if report != self.report:
            (log.warning if waiting else log.error)(str(failure), exc_info=unexpected)
        self.report = report

    def warn(self, warning: str) -> None:
        log.error(warning := self._redact(warning))
        if self.report.warning and self.report.warning != warning:
            self._earlier_warnings.append(self.report.warning)
        self.report = msgspec.structs.replace(self.report, warning=warning)

    def surveyed(self, survey: Survey) -> None:
        self._surveyed_at, self._survey = time.monotonic(), survey.redacted(self._redact)

    def serve(self, listening: socket.socket, token: str | None = None, *, open_metrics: bool = False) -> None:
        """Starts serving in a thread.

        All but the probes need the `token`, if any, since an error can quote a message.
        """
        self._token = token
        self._open_paths = ("/livez", "/readyz", "/metrics") if open_metrics else ("/livez", "/readyz")
        threading.Thread(target=self._accept_requests, args=(listening,), name="status", daemon=True).start()

    def _accept_requests(self, listening: socket.socket) -> None:
        listening.setblocking(True)
        while True:
            with suppress(OSError):
                connection, address = listening.accept()
                with connection:
                    _Request(connection, address, self)  # type: ignore[arg-type]

    def allows(self, path: str, authorization: str) -> bool:
        if self._token is None or path in self._open_paths:
            return True
        return hmac.compare_digest(authorization.encode(), f"Bearer {self._token}".encode())  # verbatim

    def page(self, path: str) -> tuple[int, str, bytes]:
        """Returns the status code, content type and body for a path."""
        if path == "/status":
            report = Report("failing", hang, self.report.warning) if (hang := self._why_hung()) else self.report
            report = msgspec.structs.replace(
                report,
                activity=self.meter.activity(),
                earlier_warnings=list(self._earlier_warnings),
                survey=self._survey if time.monotonic() < self._surveyed_at + _SURVEY_SECONDS else None,
                settings_digest=self.settings_digest,
            )
            return 200, "application/json", msgspec.json.encode(to_wire(report))
        if path == "/metrics":
            return 200, CONTENT_TYPE_LATEST, generate_latest(self._registry)
        if path in ("/livez", "/readyz"):
            problem = self._why_hung() if path == "/livez" else self._why_not_ready()
            return 503 if problem else 200, "text/plain", f"{problem or 'ok'}\n".encode()
        return 404, "text/plain", b"Ask for /status, /metrics, /livez or /readyz.\n"

    def _why_hung(self) -> str | None:
        """Returns why the copy counts as hung, or None. The first time, it logs the stack of the blocked loop.

        A copy that keeps retrying is not hung, since its loop still beats.
        """
        blocked, limit = self.meter.blocked_seconds(), self._spec.hung_after
        if blocked <= (max(limit, START_SECONDS) if self.report.state == "starting" else limit):
            self._hang_logged = False
            return None
        hang = tr(
            "one step has taken {seconds:.0f} s, and health.hung_after is {limit:g} s", seconds=blocked, limit=limit
        )
        if not self._hang_logged:
            self._hang_logged = True
            frame = sys._current_frames().get(threading.main_thread().ident or 0)
            log.error(hang, stack="".join(traceback.format_stack(frame, limit=12)))
        return hang

    def _why_not_ready(self) -> str | None:
        """Returns why the copy is not ready, or None.

        A failure never makes a copy unready. That would hold up a rollout while a destination is down, and would keep
        from a Listener the request that shows that it has recovered.
        """
        if self._stopping.is_set():
            return "draining"
        return "not serving yet" if self._spec.listen and not self._has_worked else None  # verbatim


class _Request(BaseHTTPRequestHandler):
    timeout = 2
    server: Any

    def do_GET(self) -> None:
        if not self.server.allows(self.path, self.headers.get("Authorization", "")):
            self.send_error(403)
            return
        code, content_type, body = self.server.page(self.path)
        self.send_response(code)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged."""
