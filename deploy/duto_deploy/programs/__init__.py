"""Finds the programs that Duto runs: on PATH if a suitable version is there, and otherwise from conda-forge."""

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
class _Requirement:
    title: str
    minimum: tuple[int, ...]
    version_flag: str
    version_pattern: str
    package: str
    excluded: tuple[tuple[int, ...], tuple[int, ...]] = ((), ())
    """A range of later versions that are not suitable either: from the first, to before the second."""

    @property
    def label(self) -> str:
        return tr("{program} {version} or later", program=self.title, version=".".join(map(str, self.minimum)))


_REQUIREMENTS = {
    "go": _Requirement("Go", (1, 22), "version", r"\bgo(\d+\.\d+)", "go-nocgo >=1.22"),
    "java": _Requirement("Java", (17,), "-version", r'version "(\d+)', "openjdk >=17,<26"),
    "mvn": _Requirement("Maven", (3, 8), "--version", r"Apache Maven (\d+\.\d+)", "maven >=3.8,<4"),
    "node": _Requirement(
        "Node.js", (20, 19), "--version", r"v(\d+\.\d+)", "nodejs >=22.13", excluded=((21,), (22, 13))
    ),
    "postgres": _Requirement("PostgreSQL", (14,), "--version", r"\(PostgreSQL\) (\d+)", "postgresql >=14"),
    "mysqld": _Requirement("MySQL", (8, 4), "--version", r"Ver (\d+\.\d+)(?!.*MariaDB)", "mysql-server >=8.4"),
    "minio": _Requirement("MinIO", (2025,), "--version", r"RELEASE\.(\d+)", "minio-server >=2025"),
    "etcd": _Requirement("etcd", (3, 4), "--version", r"etcd Version: (\d+\.\d+)", "etcd >=3.4"),
    "helm": _Requirement("Helm", (3,), "version", r'Version:"v?(\d+)', "kubernetes-helm >=3"),
    "kube-apiserver": _Requirement("Kubernetes", (1, 30), "--version", r"v(\d+\.\d+)", "kubernetes-server >=1.30"),
}
_COMPANIONS = {"postgres": "initdb", "node": "npm"}
"""The programs that must be in the same folder as these."""


def default_cache() -> Path:
    return Path(os.environ.get("DUTO_CACHE") or platformdirs.user_cache_path("duto")).expanduser().absolute()


class Programs:
    """Finds programs, and installs the missing ones into `cache`."""

    def __init__(self, cache: Path) -> None:
        self.cache = cache.absolute()
        self._downloads = self.cache / "conda"
        self._paths: dict[str, Path] = {}

    def find(self, name: str) -> Path:
        """Returns the path of a program such as "go" or "java".

        Beside "postgres" is `initdb`, and beside "node" `npm`.
        """
        if name not in _REQUIREMENTS:
            raise DeployError(
                tr(
                    "Unknown program {name}. Duto can find {programs}.",
                    name=repr(name),
                    programs=", ".join(_REQUIREMENTS),
                )
            )
        if name not in self._paths:
            installed = next((path for path in _candidates(name) if _is_suitable(name, path)), None)
            self._paths[name] = installed or self._prefix(name) / "bin" / name
        return self._paths[name]

    def postgres_in(self, prefix: Path) -> Path:
        """Installs conda-forge's PostgreSQL into this folder, for a user who cannot reach what `find` returns."""
        from duto_deploy.programs import conda

        original = self._prefix("postgres")
        try:
            conda.clone(original, prefix, self._downloads)
        except Exception as error:  # rattler's exceptions share no base class
            raise DeployError(
                tr("Could not install PostgreSQL into {folder}: {error}", folder=prefix, error=error)
            ) from error
        return prefix / "bin" / "postgres"

    def _prefix(self, name: str) -> Path:
        title = tr("Fetching {program} from conda-forge", program=_REQUIREMENTS[name].title)
        return fetch_once(self.cache / "programs" / name, title, lambda prefix: self._install(name, prefix))

    def _install(self, name: str, prefix: Path) -> None:
        from duto_deploy.programs import conda  # large, and most runs never need it

        requirement = _REQUIREMENTS[name]
        try:
            conda.install(requirement.package, prefix, self._downloads)
        except Exception as error:  # rattler's exceptions share no base class
            raise DeployError(
                tr(
                    "{requirement} is not on PATH, and fetching it from conda-forge failed: {error}\n"
                    "Install {requirement} and put `{command}` on PATH, or check the network and try again.",
                    requirement=requirement.label,
                    error=error,
                    command=name,
                )
            ) from error
        if name == "mvn":
            _pin_java_home(prefix)
        if not _is_suitable(name, prefix / "bin" / name):
            raise DeployError(
                tr(
                    "conda-forge's {program} does not run from {folder}. Install {requirement} and put `{command}` on "
                    "PATH.",
                    program=requirement.title,
                    folder=prefix,
                    requirement=requirement.label,
                    command=name,
                )
            )


def _candidates(name: str) -> Iterator[Path]:
    for folder in os.get_exec_path():
        if path := shutil.which(name, path=folder):
            yield Path(path).resolve() if name == "postgres" else Path(path).absolute()
    if name == "postgres" and (folder := _output("pg_config", "--bindir").strip()):
        yield Path(folder, name)


def _is_suitable(name: str, path: Path) -> bool:
    requirement = _REQUIREMENTS[name]
    if name in _COMPANIONS and not path.with_name(_COMPANIONS[name]).exists():
        return False
    match = re.search(requirement.version_pattern, _output(path, requirement.version_flag))
    version = tuple(map(int, match[1].split("."))) if match else ()
    return version >= requirement.minimum and not requirement.excluded[0] <= version < requirement.excluded[1]


def _output(program: Path | str, flag: str) -> str:
    """Returns what the program prints, or an empty text if it does not run."""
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
    """Replaces the link to Maven with a script that does what activating the environment would."""
    link = prefix / "bin" / "mvn"
    maven, java_home = link.resolve(), (prefix / "bin" / "java").resolve().parents[1]
    link.unlink()
    script = f'#!/bin/sh\nJAVA_HOME={shlex.quote(str(java_home))} exec {shlex.quote(str(maven))} "$@"\n'  # verbatim
    link.write_text(script)
    link.chmod(0o755)
