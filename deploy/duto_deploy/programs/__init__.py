"""The programs that Duto runs: from PATH when a fit version is there, otherwise from conda-forge."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from duto_deploy.errors import DeployError
from duto_deploy.host.processes import child_environment
from duto_deploy.programs.downloads import fetch_once
from duto_i18n import tr


@dataclass(frozen=True)
class _Need:
    title: str
    minimum: tuple[int, ...]
    version_flag: str
    version_pattern: str
    package: str
    gap: tuple[tuple[int, ...], tuple[int, ...]] = ((), ())
    """Later versions that are not fit either: from the first, to before the second."""

    def __str__(self) -> str:
        return f"{self.title} {'.'.join(map(str, self.minimum))} or later"


_NEEDS = {
    "go": _Need("Go", (1, 22), "version", r"\bgo(\d+\.\d+)", "go-nocgo >=1.22"),
    "java": _Need("Java", (17,), "-version", r'version "(\d+)', "openjdk >=17,<26"),
    "mvn": _Need("Maven", (3, 8), "--version", r"Apache Maven (\d+\.\d+)", "maven >=3.8,<4"),
    "node": _Need("Node.js", (20, 19), "--version", r"v(\d+\.\d+)", "nodejs >=22.13", gap=((21,), (22, 13))),
    "postgres": _Need("PostgreSQL", (14,), "--version", r"\(PostgreSQL\) (\d+)", "postgresql >=14"),
    "etcd": _Need("etcd", (3, 4), "--version", r"etcd Version: (\d+\.\d+)", "etcd >=3.4"),
    "helm": _Need("Helm", (3,), "version", r'Version:"v?(\d+)', "kubernetes-helm >=3"),
    "kube-apiserver": _Need("Kubernetes", (1, 30), "--version", r"v(\d+\.\d+)", "kubernetes-server >=1.30"),
}
_BESIDE = {"postgres": "initdb", "node": "npm"}


def default_cache() -> Path:
    return Path(os.environ.get("DUTO_CACHE") or platformdirs.user_cache_path("duto")).expanduser().absolute()


class Programs:
    def __init__(self, cache: Path) -> None:
        self.cache = cache.absolute()
        self._downloads = self.cache / "conda"
        self._found: dict[str, Path] = {}

    def find(self, name: str) -> Path:
        """The path of a program such as "go" or "java". Beside "postgres" is `initdb`, and beside "node" `npm`."""
        if name not in _NEEDS:
            raise DeployError(
                tr("Unknown program {name}. Duto can find {needs}.", name=repr(name), needs=", ".join(_NEEDS))
            )
        if name not in self._found:
            installed = next((path for path in _candidates(name) if _is_fit(name, path)), None)
            self._found[name] = installed or self._prefix(name) / "bin" / name
        return self._found[name]

    def postgres_in(self, prefix: Path) -> Path:
        """Put conda-forge's PostgreSQL into this folder, for a user who cannot reach the one that `find` gives."""
        from duto_deploy.programs import conda

        original = self._prefix("postgres")
        try:
            conda.clone(original, prefix, self._downloads)
        except Exception as error:  # rattler's exceptions share no base class
            raise DeployError(
                tr("Could not install PostgreSQL into {prefix}: {error}", prefix=prefix, error=error)
            ) from error
        return prefix / "bin" / "postgres"

    def _prefix(self, name: str) -> Path:
        title = tr("Fetching {title} from conda-forge", title=_NEEDS[name].title)
        return fetch_once(self.cache / "programs" / name, title, lambda prefix: self._install(name, prefix))

    def _install(self, name: str, prefix: Path) -> None:
        from duto_deploy.programs import conda  # large, and most runs never need it

        need = _NEEDS[name]
        advice = tr("Install {need} and put `{name}` on PATH", need=need, name=name)
        try:
            conda.install(need.package, prefix, self._downloads)
        except Exception as error:  # rattler's exceptions share no base class
            raise DeployError(
                f"{need} is not on PATH, and fetching it from conda-forge failed: {error}\n"
                f"{advice}, or check the network and try again."
            ) from error
        if name == "mvn":
            _pin_java_home(prefix)
        if not _is_fit(name, prefix / "bin" / name):
            raise DeployError(
                tr(
                    "conda-forge's {title} does not run from {prefix}. {advice}.",
                    title=need.title,
                    prefix=prefix,
                    advice=advice,
                )
            )


def _candidates(name: str) -> Iterator[Path]:
    for folder in os.get_exec_path():
        if found := shutil.which(name, path=folder):
            yield Path(found).resolve() if name == "postgres" else Path(found).absolute()
    if name == "postgres" and (folder := _output("pg_config", "--bindir").strip()):
        yield Path(folder, name)


def _is_fit(name: str, path: Path) -> bool:
    need = _NEEDS[name]
    if name in _BESIDE and not path.with_name(_BESIDE[name]).exists():
        return False
    found = re.search(need.version_pattern, _output(path, need.version_flag))
    version = tuple(map(int, found[1].split("."))) if found else ()
    return version >= need.minimum and not need.gap[0] <= version < need.gap[1]


def _output(program: Path | str, flag: str) -> str:
    """What it prints, or nothing if it does not run."""
    try:
        return subprocess.check_output(
            [program, flag],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            env=child_environment(),
            cwd="/",  # in a module's folder, Go may switch to another toolchain
            errors="replace",
            timeout=60,
        )
    except (OSError, subprocess.SubprocessError):
        return ""


def _pin_java_home(prefix: Path) -> None:
    """Replace the link to Maven by a script that does what activating the environment would."""
    link = prefix / "bin" / "mvn"
    maven, java_home = link.resolve(), (prefix / "bin" / "java").resolve().parents[1]
    link.unlink()
    link.write_text(f'#!/bin/sh\nJAVA_HOME={shlex.quote(str(java_home))} exec {shlex.quote(str(maven))} "$@"\n')
    link.chmod(0o755)
