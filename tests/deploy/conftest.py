import json
import subprocess
import sys
import uuid
from pathlib import Path

import psutil
import pytest

from duto_deploy.host.processes import sweep


@pytest.fixture
def owner():
    owner = uuid.uuid4().hex
    yield owner
    sweep(owner, grace=0)


@pytest.fixture
def gone():
    def check(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return check


@pytest.fixture
def killed_parent():
    """Runs a script until it calls `ready(value)`, kills it with SIGKILL, and returns the value."""

    def run(script, *arguments):
        prelude = "import json, sys\ndef ready(value):\n print(json.dumps(value), flush=True)\n sys.stdin.read()\n"
        command = [sys.executable, "-c", prelude + script, *map(str, arguments)]
        with subprocess.Popen(command, stdin=-1, stdout=-1, cwd=Path(__file__).parents[2]) as parent:
            line = parent.stdout.readline()
            parent.kill()
        return json.loads(line)

    return run
