"""Fetches each copy's report from its pod's own address."""

import time
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException

import msgspec

from duto_deploy.kubernetes.manifests import STATUS_PORT
from duto_deploy.kubernetes.pods import Pod
from duto_i18n import tr
from duto_runtime.sdk.spec import Report

SILENCE_SECONDS = 20.0
"""How long a copy that has stopped answering keeps its last report."""
_TIMEOUT_SECONDS = 0.5
_RETRY_SECONDS = 3.0
"""The wait before a copy that has timed out is asked again, so that it does not slow every poll of its node."""


@dataclass
class _LastReport:
    restarts: int
    report: Report
    silent_since: float | None = None
    retry_at: float = 0.0


class Reports:
    """Fetches reports, and remembers the last of each pod for when it does not answer."""

    def __init__(self) -> None:
        self._last_reports: dict[str, _LastReport] = {}

    def of(self, pod: Pod, address: str, token: str) -> Report:
        last, now = self._last_reports.get(pod.uid), time.monotonic()
        if last is None or last.restarts != pod.restarts:
            last = self._last_reports[pod.uid] = _LastReport(pod.restarts, Report("starting"))
        if now >= last.retry_at:
            try:
                last.report, last.silent_since = _fetch_report(address, token), None
            except (OSError, HTTPException, msgspec.DecodeError) as error:
                last.silent_since = (last.silent_since or now) if pod.started else None
                last.retry_at = now + (_RETRY_SECONDS if isinstance(error, TimeoutError) else 0)
        if (since := last.silent_since) and now - since > SILENCE_SECONDS:
            error_text = tr(
                "Pod {pod} does not answer at {address} port {port}, which the control plane must reach",
                pod=pod.name,
                address=address,
                port=STATUS_PORT,
            )
            return Report("failing", error_text)
        return last.report

    def keep_only(self, uids: Collection[str]) -> None:
        for uid in set(self._last_reports).difference(uids):
            del self._last_reports[uid]


def _fetch_report(address: str, token: str) -> Report:
    with closing(HTTPConnection(address, STATUS_PORT, timeout=_TIMEOUT_SECONDS)) as connection:
        connection.request("GET", "/status", headers={"Authorization": f"Bearer {token}"})  # verbatim
        return Report.decode(connection.getresponse().read())
