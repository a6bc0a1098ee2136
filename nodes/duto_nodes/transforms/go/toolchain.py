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

_INHERITED_VARIABLES = re.compile(
    r"PATH|HOME|XDG_CONFIG_HOME|NETRC|SSH_AUTH_SOCK"
    r"|GO(PROXY|NOPROXY|PRIVATE|SUMDB|NOSUMDB|INSECURE|AUTH|VCS|ENV)"
    r"|(?i:(HTTPS?|ALL|NO)_PROXY)|SSL_CERT_(FILE|DIR)|GIT_SSL_CA(INFO|PATH)"
)
_POPEN_OPTIONS: dict[str, Any] = {
    "stdout": subprocess.PIPE,
    "stderr": subprocess.PIPE,
    "encoding": "utf-8",
    "errors": "replace",
    "start_new_session": True,
}


class CommandResult(NamedTuple):
    ok: bool
    output: str
    errors: str


class Toolchain:
    """Runs Go commands in one folder. All of them share one time limit."""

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

    def run(self, *arguments: str) -> CommandResult:
        """Runs a command with the user's settings and credentials for fetching modules, so it must compile nothing."""
        env = {name: value for name, value in os.environ.items() if _INHERITED_VARIABLES.fullmatch(name)} | self._env
        command = [str(self._go), *arguments]
        return self._wait(
            subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, cwd=self.folder, **_POPEN_OPTIONS)
        )

    def build(self, *arguments: str) -> CommandResult:
        """Runs `go build` on modules that are already fetched. It is sandboxed, as assembly can `#include` any file."""
        if not (goroot := self.run("env", "GOROOT")).ok:
            return goroot
        root = Path(goroot.output.strip())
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
            **_POPEN_OPTIONS,
        )
        return self._wait(process)

    def _wait(self, process: "subprocess.Popen[str]") -> CommandResult:
        with process:
            try:
                output, errors = process.communicate(timeout=self._deadline - time.monotonic())
            except subprocess.TimeoutExpired:
                message = tr(
                    "the build took more than {seconds} s. Try again: it resumes where it stopped",
                    seconds=BUILD_SECONDS,
                )
                raise BuildFailed(Flaw("source", message)) from None
            finally:
                if process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL)
        return CommandResult(process.returncode == 0, output, self._without_paths(errors))

    def _without_paths(self, text: str) -> str:
        """Removes the build's own folders, and any credentials in a URL, from Go's errors."""
        for folder in (self.folder, self._gopath / "pkg" / "mod"):
            text = text.replace(f"{folder}/", "").replace(f" in {folder}", "").replace(str(folder), ".")  # verbatim
        return re.sub(r"(?<=://)[^/\s]+@", "", text)  # A proxy's address may hold a token.
