"""Builds Go functions, and caches each executable by a hash of its content."""

import hashlib
import os
import shutil
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from duto_i18n import plain
from duto_nodes.transforms.go.compiler import MAIN, SDK, InvalidSource, compile_function
from duto_nodes.transforms.go.config import GoConfig
from duto_nodes.transforms.go.toolchain import BUILD_FLAGS, TARGET, Toolchain
from duto_runtime.sdk.nodetype import Build, BuildFailed, Flaw, Workshop

MAX_CACHE_BYTES = 1024**3
_HOUR = 3600
_DAY = 24 * _HOUR


def build(config: GoConfig, workshop: Workshop) -> Build:
    """Returns the function's executable, from the cache if it is there.

    Builds share nothing but Go's own caches and end in a rename, so any number may run at once.
    """
    source = config.source.removeprefix("\ufeff").replace("\r\n", "\n")
    modules = sorted(config.modules)
    key = hashlib.sha256(msgspec.json.encode([source, modules, _host_sources(), TARGET, BUILD_FLAGS])).hexdigest()
    root = workshop.cache.absolute() / "go-functions"
    executable, cached_errors = root / "built" / key, root / "refused" / key
    with suppress(FileNotFoundError):
        os.utime(executable)
        return Build(key, executable)
    with suppress(FileNotFoundError):
        # Cached compile errors expire, because a newer Go may accept the source.
        if time.time() - cached_errors.stat().st_mtime < _HOUR:
            raise BuildFailed(*msgspec.json.decode(cached_errors.read_bytes(), type=list[Flaw]))

    go = workshop.program("go")
    _prepare_cache(root)
    with tempfile.TemporaryDirectory(dir=root / "work") as name:
        folder = Path(name)
        toolchain = Toolchain(go, folder, root / "gocache", _gopath(root), workshop.withheld)
        try:
            compile_function(toolchain, source, modules).replace(executable)
        except InvalidSource as error:
            (folder / "flaws").write_bytes(msgspec.json.encode(error.flaws, enc_hook=plain))
            (folder / "flaws").replace(cached_errors)
            raise
    return Build(key, executable)


@cache
def _host_sources() -> list[str]:
    """Returns the code that is compiled with every function, and so is part of its hash."""
    return [MAIN, *(file.read_text(encoding="utf-8") for file in sorted(SDK.iterdir()))]


def _gopath(root: Path) -> Path:
    """Returns this month's GOPATH. Go trims its build cache but never its modules, so they get a new folder monthly."""
    folder = root / "gopath" / time.strftime("%Y-%m", time.gmtime())
    folder.mkdir(exist_ok=True)
    folder.touch()
    return folder


def _prepare_cache(root: Path) -> None:
    (root / "gocache").mkdir(parents=True, exist_ok=True)
    for name, age in {"built": 30 * _DAY, "refused": _HOUR, "work": _DAY, "gopath": 31 * _DAY}.items():
        (root / name).mkdir(parents=True, exist_ok=True)
        _prune(root / name, age)


def _prune(folder: Path, max_age: float) -> None:
    """Removes entries that are older than `max_age`, and the least recently used ones past the size limit.

    An entry that was used in the last hour is never removed for size, because a publish may still need it.
    """
    entries = []
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            status = path.stat()
            entries.append((time.time() - status.st_mtime, status.st_size, path))
    total = 0
    for age, size, path in sorted(entries):
        total += size
        if age > max_age or (total > MAX_CACHE_BYTES and age > _HOUR):
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)
