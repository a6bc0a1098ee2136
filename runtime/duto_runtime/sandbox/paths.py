"""Which paths the sandbox opens. Landlock can only allow, so a folder that holds a withheld path is opened in parts."""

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
_NAMING_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "TZDIR", "JAVA_HOME")

Rule = tuple[str, int]


class Grants(msgspec.Struct, frozen=True):
    """The operator's say in the sandbox. It reaches a node's process in a variable that no pipeline can set."""

    read: list[str] = []
    write: list[str] = []
    withheld: list[str] = []
    """Closed even where a folder above is open. A final `*` stands for the rest of a name."""

    @classmethod
    def inherited(cls) -> "Grants":
        return msgspec.json.decode(os.environ.get(GRANTS_VARIABLE, "{}"), type=cls)

    def variables(self) -> dict[str, str]:
        return {GRANTS_VARIABLE: msgspec.json.encode(self).decode()}


def python_paths() -> list[str]:
    """The interpreter and its packages. Not a whole prefix, which may also be a project's folder."""
    prefixes = {sys.prefix, sys.base_prefix}
    paths = [f"{prefix}/{part}" for prefix in prefixes for part in (*_PARTS, "ssl", "pyvenv.cfg")]
    # setuptools keeps some editable packages off `sys.path`.
    finders = [module for name, module in list(sys.modules.items()) if name.startswith("__editable__")]
    editable = [path for finder in finders for path in getattr(finder, "MAPPING", {}).values()]
    return [sys.executable, *paths, *filter(os.path.isabs, sys.path), *editable]


def rules(grants: Grants, read: Iterable[str | Path], write: Iterable[str | Path]) -> list[Rule]:
    """For the system's files, the operator's grants, and these. Whatever lies inside a withheld folder may be named."""
    withheld = _real(grants.withheld)
    named = [os.environ.get(name, "") for name in _NAMING_VARIABLES] + _search_path("LD_LIBRARY_PATH")
    system = _real([*_SYSTEM, *filter(os.path.isabs, named)])
    private = {path for folder in _SETTINGS for path in _private(folder)}
    found = [
        *_opened(system | _real([*_MACHINE, *NAME_SERVICE]), READ, withheld),
        *_opened(_real(_SETTINGS), READ, withheld | private),
        *_opened(_real([*read, *grants.read, *grants.write]), READ, withheld, listed=True),
        *((path, WRITE) for path in _real([*_DEVICES, *write])),
    ]
    if grants.write:
        run_by_duto = system | _real([*python_paths(), *_search_path("PATH"), *_SETTINGS])
        found += _opened(_real(grants.write), WRITE, withheld | run_by_duto)
    return found


def _search_path(variable: str) -> list[str]:
    return list(filter(os.path.isabs, os.environ.get(variable, "").split(os.pathsep)))


def _real(paths: Iterable[str | Path]) -> set[str]:
    return set(map(os.path.realpath, paths))


def _opened(paths: Iterable[str], rights: int, withheld: Collection[str], *, listed: bool = False) -> Iterator[Rule]:
    """With `listed`, the names in a folder that is opened in parts can still be read, as an import must."""
    beginnings = tuple(path.removesuffix("*") for path in withheld if path.endswith("*"))
    above = {str(parent) for path in withheld for parent in Path(path).parents}
    pending = list(paths)
    while pending:
        if (path := pending.pop()) in withheld or path.startswith(beginnings):
            continue
        if path not in above:
            yield path, rights
            continue
        if listed:
            yield path, LIST
        pending += (entry.path for entry in _entries(path))


def _private(folder: str) -> Iterator[str]:
    """What this user may read and others may not, such as /etc/shadow for root, or a file of Duto's own variables."""
    for entry in _entries(folder):
        with suppress(OSError):
            mode = entry.stat().st_mode
            needed = stat.S_IXOTH if stat.S_ISDIR(mode) else stat.S_IROTH
            if mode & needed and stat.S_ISDIR(mode):
                yield from _private(entry.path)
            elif not mode & needed and os.access(entry.path, os.X_OK if stat.S_ISDIR(mode) else os.R_OK):
                yield entry.path


def _entries(folder: str) -> list[os.DirEntry[str]]:
    """Without links: what they lead to is judged at its own place."""
    try:
        with os.scandir(folder) as entries:
            return [entry for entry in entries if not entry.is_symlink()]
    except OSError:
        return []
