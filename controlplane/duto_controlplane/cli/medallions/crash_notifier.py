"""Calls `on_failure` for a run of a file whose process is killed, since no server is there to.

It reads a pipe that only that process holds, and imports Duto only once the pipe has ended.
"""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def witnessed(url: str, root: Path, workspace: str, project: str, run: str) -> Iterator[None]:
    command = [sys.executable, "-P", "-m", __name__]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True) as child:
        assert child.stdin
        child.stdin.write(json.dumps([url, str(root), workspace, project, run]).encode())
        child.stdin.flush()
        try:
            yield
        finally:
            child.kill()


def _testify(url: str, root: str, workspace: str, project: str, id: str) -> None:
    from duto_controlplane.medallions.aborted_runs import close, never_began
    from duto_controlplane.medallions.alerts import alert
    from duto_medallion.model.project import prefix_of
    from duto_medallion.state.runs import Runs
    from duto_medallion.warehouses.workspace import Workspace

    runs = Runs(Workspace(Path(root), prefix_of(workspace)), project)
    while (run := runs.find(id) or never_began(id, project, workspace, state="failed")).state == "running":
        time.sleep(0.1)
    if run.state == "failed":
        alert(url, run if run.finished_at else close(runs, run))


if __name__ == "__main__":
    _testify(*json.load(sys.stdin))
