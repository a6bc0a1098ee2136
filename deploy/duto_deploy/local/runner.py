"""Implements the `Runner` that gives each copy an OS process."""

import resource
import shutil
import sys
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from duto_deploy.host.processes import child_environment
from duto_deploy.local.copy import Host
from duto_deploy.local.endpoint import Endpoint
from duto_deploy.local.logs import Logs
from duto_deploy.local.secrets import SecretFolders
from duto_deploy.local.slot import Slot
from duto_deploy.local.status import fetch_reports
from duto_deploy.node_errors import NodeErrors
from duto_deploy.runner import NodeRef, Replica, Workload
from duto_runtime.sandbox import Grants
from duto_runtime.sdk.spec import Spec

RUNTIME_COMMAND = (sys.executable, "-P", "-m", "duto_runtime")


@dataclass
class _Node:
    endpoint: Endpoint = field(default_factory=Endpoint)
    slots: dict[int, Slot] = field(default_factory=dict)


class LocalRunner:
    """Runs copies as child processes, with their files in `folder`.

    It removes what an earlier runner left there, so `sweep` the owner's processes first. It has no thread: restarts,
    probes, kills and log rotation all happen in `apply`. `pass_env` names variables that copies inherit besides the
    usual ones.
    """

    scales = False

    def __init__(
        self,
        folder: Path,
        owner: str,
        pass_env: Sequence[str] = (),
        *,
        command: Sequence[str] = RUNTIME_COMMAND,
        drain_seconds: float = 25.0,
        grants: Grants | None = None,
    ) -> None:
        folder = folder.absolute()
        scratch = folder / "copies"
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
        secrets = SecretFolders(folder / "secrets-path", grants.write if grants else ())
        environment = child_environment(pass_env, owner) | (grants.variables() if grants else {})
        self._host = Host(command, environment, scratch, secrets, Logs(folder / "logs"), drain_seconds)
        self._nodes: dict[NodeRef, _Node] = {}
        self._lock = threading.Lock()
        _raise_open_files_limit()

    def apply(self, workloads: Sequence[Workload]) -> None:
        wanted = {workload.ref: workload for workload in workloads}
        with NodeErrors() as errors:
            for ref in [*(self._nodes.keys() - wanted.keys()), *wanted]:
                with errors.catch(ref), self._lock:
                    self._step(ref, wanted.get(ref))
                self._host.logs.rotate(ref)

    def live(self) -> Mapping[NodeRef, Mapping[int, Spec]]:
        with self._lock:
            return {
                ref: specs
                for ref, node in self._nodes.items()
                if (specs := {number: slot.copy.workload.spec for number, slot in node.slots.items() if slot.copy})
            }

    def settled(self) -> bool:
        with self._lock:
            return all(slot.serving() for node in self._nodes.values() for slot in node.slots.values())

    def replicas(self, ref: NodeRef) -> list[Replica]:
        """Reports on each slot, except one that is being removed. `live` has that one until it exits."""
        with self._lock:
            slots = self._nodes[ref].slots if ref in self._nodes else {}
            facts = [
                (number, slot.serving(), slot.pid(), slot.restarts, slot.idle_report(), slot.out_of_memory)
                for number, slot in sorted(slots.items())
                if slot.wanted
            ]
        answers = fetch_reports({copy.status_port: copy.status_token for _, copy, *_ in facts if copy})
        return [
            Replica(
                number,
                pid,
                restarts,
                copy.report(answers.get(copy.status_port)) if copy and pid else idle_report,
                out_of_memory=out_of_memory,
            )
            for number, copy, pid, restarts, idle_report, out_of_memory in facts
        ]

    def host(self, ref: NodeRef) -> str | None:
        return None

    def hangs(self) -> list[tuple[Spec, int, str]]:
        with self._lock:
            hangs = list(self._host.hangs)
            self._host.hangs.clear()
        return hangs

    def logs(self, ref: NodeRef, limit: int, after: float = 0.0) -> list[dict[str, Any]]:
        return self._host.logs.tail(ref, limit, after)

    def forget(self, keep: Collection[NodeRef]) -> None:
        with self._lock:
            self._host.logs.keep_only({*keep, *(ref for ref, node in self._nodes.items() if node.slots)})

    def close(self) -> None:
        self.apply([])
        while self._nodes:
            time.sleep(0.02)
            self.apply([])
        self._host.secrets.clear()

    def _step(self, ref: NodeRef, workload: Workload | None) -> None:
        node = self._nodes.get(ref) or self._nodes.setdefault(ref, _Node())
        node.endpoint.hold(workload.spec.listen if workload else None)
        copies = workload.copies if workload else 0
        for number in range(copies):
            if number not in node.slots:
                node.slots[number] = Slot(self._host, ref, number)
        for number, slot in list(node.slots.items()):
            slot.step(workload if number < copies else None, node.endpoint)
            if not slot.wanted and not slot.copy:
                del node.slots[number]
        if not workload and not node.slots:
            del self._nodes[ref]


def _raise_open_files_limit() -> None:
    """Raises the limit on open files. Each copy and endpoint holds one here, and copies inherit the limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (10_240, 65_536):  # macOS may refuse more than the first
        limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if 0 <= soft < limit:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
