"""Calls the `on_failure` webhook when the CLI is killed during a run, since there is no server to do it.

The notifier is a process that reads a pipe which only the CLI holds open. It imports Duto only once the pipe closes.
"""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def notifying_on_crash(url: str, root: Path, workspace: str, project: str, run: str) -> Iterator[None]:
    """Keeps a notifier waiting during the block, and kills it when the block ends in any ordinary way."""
    command = [sys.executable, "-P", "-m", __name__]
    devnull = subprocess.DEVNULL
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=devnull, stderr=devnull, start_new_session=True
    ) as notifier:
        assert notifier.stdin
        notifier.stdin.write(json.dumps([url, str(root), workspace, project, run]).encode())
        notifier.stdin.flush()
        try:
            yield
        finally:
            notifier.kill()


def _notify(url: str, root: str, workspace: str, project: str, id: str) -> None:
    from duto_controlplane.medallions.aborted_runs import fail_run, unstarted_run
    from duto_controlplane.medallions.alerts import send_alert
    from duto_medallion.model.project import prefix_of
    from duto_medallion.state.runs import RunStore
    from duto_medallion.warehouses.workspace import Workspace

    runs = RunStore(Workspace(Path(root), prefix_of(workspace)), project)
    while (run := runs.find(id) or unstarted_run(id, project, workspace, state="failed")).state == "running":
        time.sleep(0.1)
    if run.state == "failed":
        send_alert(url, run if run.finished_at else fail_run(runs, run))


if __name__ == "__main__":
    _notify(*json.load(sys.stdin))
