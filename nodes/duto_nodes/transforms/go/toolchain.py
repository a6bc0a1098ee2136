"""Runs `go` with a known environment and a time limit."""

import os
import platform
import re
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from duto_i18n import tr
from duto_runtime import sandbox
from duto_runtime.sdk.nodetype import BuildFailed, Flaw

BUILD_SECONDS = 300
BUILD_FLAGS = ("-trimpath", "-buildvcs=false", "-ldflags=-s -w")
TARGET = {
    "GOOS": platform.system().lower(),
    "GOARCH": {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine()),
    "GOAMD64": "v1",
    "CGO_ENABLED": "0",
}

_INHERITED = re.compile(
    r"PATH|HOME|XDG_CONFIG_HOME|NETRC|SSH_AUTH_SOCK"
    r"|GO(PROXY|NOPROXY|PRIVATE|SUMDB|NOSUMDB|INSECURE|AUTH|VCS|ENV)"
    r"|(?i:(HTTPS?|ALL|NO)_PROXY)|SSL_CERT_(FILE|DIR)|GIT_SSL_CA(INFO|PATH)"
)
_PIPED: dict[str, Any] = {
    "stdout": subprocess.PIPE,
    "stderr": subprocess.PIPE,
    "encoding": "utf-8",
    "errors": "replace",
    "start_new_session": True,
}


class Outcome(NamedTuple):
    ok: bool
    output: str
    errors: str


class Toolchain:
    """Go, at work in one folder. All its runs share one time limit."""

    def __init__(self, go: Path, folder: Path, gocache: Path, gopath: Path, withheld: Sequence[str]) -> None:
        self.folder = folder
        self._withheld = list(withheld)
        self._go = go
        self._gopath = gopath
        self._deadline = time.monotonic() + BUILD_SECONDS
        # An empty variable would let the user's `go env -w` file decide, so each of these has a value.
        self._env = {
            **TARGET,
            "GO111MODULE": "on",
            "GOTOOLCHAIN": "local",
            "GOWORK": "off",
            "GOFLAGS": "-modcacherw",
            "GOCACHE": str(gocache),
            "GOPATH": str(gopath),
            "GOMODCACHE": str(gopath / "pkg" / "mod"),
            "GOTMPDIR": str(folder),
        }

    def run(self, *arguments: str) -> Outcome:
        """With the user's ways to fetch modules, so only for commands that compile nothing."""
        env = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)} | self._env
        command = [str(self._go), *arguments]
        return self._finish(subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, cwd=self.folder, **_PIPED))

    def build(self, *arguments: str) -> Outcome:
        """In the sandbox, from modules that are already fetched: a module's assembly can `#include` any file."""
        if not (found := self.run("env", "GOROOT")).ok:
            return found
        root = Path(found.output.strip())
        # What is on PATH may be a version manager's script, which needs files of its own.
        go = root / "bin" / "go" if (root / "bin" / "go").exists() else self._go
        env = self._env | {"GOROOT": str(root), "GOENV": "off", "GOPROXY": "off"}
        process = sandbox.spawn(
            [str(go), "build", "-mod=readonly", *arguments],
            env,
            sandbox.Grants(withheld=self._withheld),
            read=[root, *root.iterdir(), self._gopath],
            write=[self.folder, self._env["GOCACHE"]],
            cwd=self.folder,
            **_PIPED,
        )
        return self._finish(process)

    def _finish(self, process: "subprocess.Popen[str]") -> Outcome:
        with process:
            try:
                output, errors = process.communicate(timeout=self._deadline - time.monotonic())
            except subprocess.TimeoutExpired:
                message = tr(
                    "the build took more than {build_seconds} s. Try again: it resumes where it stopped",
                    build_seconds=BUILD_SECONDS,
                )
                raise BuildFailed(Flaw("source", message)) from None
            finally:
                if process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL)
        return Outcome(process.returncode == 0, output, self._without_paths(errors))

    def _without_paths(self, text: str) -> str:
        for folder in (self.folder, self._gopath / "pkg" / "mod"):
            text = (
                text.replace(f"{folder}/", "").replace(tr(" in {folder}", folder=folder), "").replace(str(folder), ".")
            )
        return re.sub(r"(?<=://)[^/\s]+@", "", text)  # A proxy's address may hold a token.
