"""Asking copies how they are, each at its pod's own address."""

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
"""For how long a copy that stopped answering keeps its last report."""
_TIMEOUT_SECONDS = 0.5
_REST_SECONDS = 3.0
"""Before a copy that has timed out is asked again, so that it does not slow every look at its node."""


@dataclass
class _Memory:
    restarts: int
    report: Report
    silent_since: float | None = None
    ask_at: float = 0.0


class Reports:
    def __init__(self) -> None:
        self._memories: dict[str, _Memory] = {}

    def of(self, pod: Pod, address: str, token: str) -> Report:
        memory, now = self._memories.get(pod.uid), time.monotonic()
        if memory is None or memory.restarts != pod.restarts:
            memory = self._memories[pod.uid] = _Memory(pod.restarts, Report("starting"))
        if now >= memory.ask_at:
            try:
                memory.report, memory.silent_since = _ask(address, token), None
            except (OSError, HTTPException, msgspec.DecodeError) as error:
                memory.silent_since = (memory.silent_since or now) if pod.started else None
                memory.ask_at = now + (_REST_SECONDS if isinstance(error, TimeoutError) else 0)
        if (since := memory.silent_since) and now - since > SILENCE_SECONDS:
            place = tr("{address} port {status_port}", address=address, status_port=STATUS_PORT)
            return Report(
                "failing",
                tr(
                    "Pod {pod} does not answer at {place}, which the control plane must reach",
                    pod=pod.name,
                    place=place,
                ),
            )
        return memory.report

    def keep_only(self, uids: Collection[str]) -> None:
        for uid in set(self._memories).difference(uids):
            del self._memories[uid]


def _ask(address: str, token: str) -> Report:
    with closing(HTTPConnection(address, STATUS_PORT, timeout=_TIMEOUT_SECONDS)) as connection:
        connection.request("GET", "/status", headers={"Authorization": tr("Bearer {token}", token=token)})
        return Report.decode(connection.getresponse().read())
