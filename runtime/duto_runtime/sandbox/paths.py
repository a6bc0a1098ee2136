"""Decides which paths the sandbox allows.

Landlock can only allow. So a folder that holds a withheld path is not allowed as a whole, but entry by entry.
"""

import os
import stat
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from duto_runtime.sandbox.confinement.landlock import LIST, READ, WRITE

GRANTS_VARIABLE = "DUTO_SANDBOX"
NAME_SERVICE = ("/etc/resolv.conf", "/etc/hosts")

_PARTS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "share")
_SYSTEM = [f"{prefix}/{part}" for prefix in ("", "/usr", "/usr/local") for part in _PARTS]
_SYSTEM += ["/nix/store", "/gnu/store", "/var/cache/fontconfig", "/var/lib/ca-certificates", "/run/systemd/resolve"]
_MACHINE = [f"/proc/{name}" for name in ("cpuinfo", "meminfo", "stat", "loadavg", "uptime", "version", "filesystems")]
_MACHINE += ["/proc/sys/net/core/somaxconn", "/proc/sys/vm/overcommit_memory", "/sys/kernel/mm", "/sys/fs/cgroup"]
_MACHINE += ["/sys/devices/system/cpu", "/sys/devices/system/node", "/dev/random", "/dev/urandom"]
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full")
_SETTINGS = ("/etc", "/usr/local/etc")
_PATH_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "TZDIR", "JAVA_HOME")

Rule = tuple[str, int]


class Grants(msgspec.Struct, frozen=True):
    """The paths that the operator grants or withholds.

    A node's process gets them in a variable that no pipeline can set.
    """

    read: list[str] = []
    write: list[str] = []
    withheld: list[str] = []
    """The paths that stay closed even if a parent folder is granted. A final `*` stands for the rest of a name."""

    @classmethod
    def inherited(cls) -> "Grants":
        return msgspec.json.decode(os.environ.get(GRANTS_VARIABLE, "{}"), type=cls)

    def variables(self) -> dict[str, str]:
        return {GRANTS_VARIABLE: msgspec.json.encode(self).decode()}


def python_paths() -> list[str]:
    """Returns the paths of the interpreter and its packages.

    A whole prefix is too much: it may be a project's folder.
    """
    prefixes = {sys.prefix, sys.base_prefix}
    paths = [f"{prefix}/{part}" for prefix in prefixes for part in (*_PARTS, "ssl", "pyvenv.cfg")]
    # setuptools keeps some editable packages off `sys.path`.
    finders = [module for name, module in list(sys.modules.items()) if name.startswith("__editable__")]
    editable = [path for finder in finders for path in getattr(finder, "MAPPING", {}).values()]
    return [sys.executable, *paths, *filter(os.path.isabs, sys.path), *editable]


def rules(grants: Grants, read: Iterable[str | Path], write: Iterable[str | Path]) -> list[Rule]:
    """Returns the rules for the system's files, the operator's grants, and these paths.

    These paths may lie inside a withheld folder.
    """
    withheld = _real_paths(grants.withheld)
    named = [os.environ.get(name, "") for name in _PATH_VARIABLES] + _search_path("LD_LIBRARY_PATH")
    system = _real_paths([*_SYSTEM, *filter(os.path.isabs, named)])
    private = {path for folder in _SETTINGS for path in _private_paths(folder)}
    allowed = [
        *_allow(system | _real_paths([*_MACHINE, *NAME_SERVICE]), READ, withheld),
        *_allow(_real_paths(_SETTINGS), READ, withheld | private),
        *_allow(_real_paths([*read, *grants.read, *grants.write]), READ, withheld, listed=True),
        *((path, WRITE) for path in _real_paths([*_DEVICES, *write])),
    ]
    if grants.write:
        run_by_duto = system | _real_paths([*python_paths(), *_search_path("PATH"), *_SETTINGS])
        allowed += _allow(_real_paths(grants.write), WRITE, withheld | run_by_duto)
    return allowed


def _search_path(variable: str) -> list[str]:
    return list(filter(os.path.isabs, os.environ.get(variable, "").split(os.pathsep)))


def _real_paths(paths: Iterable[str | Path]) -> set[str]:
    return set(map(os.path.realpath, paths))


def _allow(paths: Iterable[str], rights: int, withheld: Collection[str], *, listed: bool = False) -> Iterator[Rule]:
    """Yields rules that allow these paths, except for what is withheld within them.

    With `listed`, a folder that is allowed only in parts can still be listed, which an import needs.
    """
    prefixes = tuple(path.removesuffix("*") for path in withheld if path.endswith("*"))
    ancestors = {str(parent) for path in withheld for parent in Path(path).parents}
    pending = list(paths)
    while pending:
        if (path := pending.pop()) in withheld or path.startswith(prefixes):
            continue
        if path not in ancestors:
            yield path, rights
            continue
        if listed:
            yield path, LIST
        pending += (entry.path for entry in _entries(path))


def _private_paths(folder: str) -> Iterator[str]:
    """Yields what this user may read and others may not, such as /etc/shadow for root, or Duto's own variables."""
    for entry in _entries(folder):
        with suppress(OSError):
            mode = entry.stat().st_mode
            needed = stat.S_IXOTH if stat.S_ISDIR(mode) else stat.S_IROTH
            if mode & needed and stat.S_ISDIR(mode):
                yield from _private_paths(entry.path)
            elif not mode & needed and os.access(entry.path, os.X_OK if stat.S_ISDIR(mode) else os.R_OK):
                yield entry.path


def _entries(folder: str) -> list[os.DirEntry[str]]:
    """Lists a folder without its links, because a link's target is allowed or not by its own path."""
    try:
        with os.scandir(folder) as entries:
            return [entry for entry in entries if not entry.is_symlink()]
    except OSError:
        return []
