"""fake-gcs-server, from PATH or built once into the cache."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from duto_deploy.errors import DeployError
from duto_deploy.host.ports import LOOPBACK, free_port
from duto_deploy.programs import Programs
from duto_deploy.programs.downloads import fetch_once, is_fetched
from tests.support.web_process import WebProcess

VERSION = "v1.56.1"


def emulator_program(programs: Programs) -> Path:
    if installed := shutil.which("fake-gcs-server"):
        return Path(installed)
    folder = programs.cache / f"fake-gcs-server-{VERSION}"
    if not is_fetched(folder):
        go = programs.find("go")
        fetch_once(folder, "Building the Cloud Storage emulator", lambda into: _build(go, into))
    return folder / "fake-gcs-server"


def _build(go: Path, folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as work:
        settings = {"GOBIN": str(folder), "GOPATH": work, "GOMODCACHE": f"{work}/modules", "GOCACHE": f"{work}/cache"}
        # `auto` lets an older Go fetch the one that the emulator asks for.
        settings |= {"CGO_ENABLED": "0", "GOFLAGS": "-modcacherw", "GOTOOLCHAIN": "auto"}
        command = [str(go), "install", "-ldflags=-s -w", f"github.com/fsouza/fake-gcs-server@{VERSION}"]
        result = subprocess.run(command, cwd=work, env=os.environ | settings, capture_output=True, text=True)
    if result.returncode:
        raise DeployError(f"Go could not build fake-gcs-server. Check the network and GOPROXY: {result.stderr[-500:]}")


@contextmanager
def running_emulator(programs: Programs, public_port: int | None = None) -> Iterator[int]:
    """Gives its port. A resumable upload is told to continue at `public_port`, by default the same."""
    program, port = emulator_program(programs), free_port()
    public = f"{LOOPBACK}:{public_port or port}"
    options = ["-scheme", "http", "-host", LOOPBACK, "-port", str(port), "-backend", "memory", "-log-level", "error"]
    options += ["-external-url", f"http://{public}", "-public-host", public]
    with WebProcess.prepared("gcs") as server:
        server.start([program, *options], f"http://{LOOPBACK}:{port}/_internal/healthcheck", {})
        yield port
