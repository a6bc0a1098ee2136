"""The cache of built functions, by content."""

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
from duto_nodes.transforms.go.compiler import MAIN, SDK, SourceRefused, compile_function
from duto_nodes.transforms.go.config import GoConfig
from duto_nodes.transforms.go.toolchain import BUILD_FLAGS, TARGET, Toolchain
from duto_runtime.sdk.nodetype import Build, BuildFailed, Flaw, Workshop

MAX_CACHE_BYTES = 1024**3
_HOUR = 3600
_DAY = 24 * _HOUR


def build(config: GoConfig, workshop: Workshop) -> Build:
    """Builds share nothing but Go's own caches and end in a rename, so any number may run at once."""
    source = config.source.removeprefix("\ufeff").replace("\r\n", "\n")
    modules = sorted(config.modules)
    key = hashlib.sha256(msgspec.json.encode([source, modules, _host(), TARGET, BUILD_FLAGS])).hexdigest()
    root = workshop.cache.absolute() / "go-functions"
    executable, refusal = root / "built" / key, root / "refused" / key
    with suppress(FileNotFoundError):
        os.utime(executable)
        return Build(key, executable)
    with suppress(FileNotFoundError):
        # A refusal expires, because a newer Go may accept the source.
        if time.time() - refusal.stat().st_mtime < _HOUR:
            raise BuildFailed(*msgspec.json.decode(refusal.read_bytes(), type=list[Flaw]))

    go = workshop.program("go")
    _prepare(root)
    with tempfile.TemporaryDirectory(dir=root / "work") as name:
        folder = Path(name)
        toolchain = Toolchain(go, folder, root / "gocache", _gopath(root), workshop.withheld)
        try:
            compile_function(toolchain, source, modules).replace(executable)
        except SourceRefused as refused:
            (folder / "flaws").write_bytes(msgspec.json.encode(refused.flaws, enc_hook=plain))
            (folder / "flaws").replace(refusal)
            raise
    return Build(key, executable)


@cache
def _host() -> list[str]:
    return [MAIN, *(file.read_text(encoding="utf-8") for file in sorted(SDK.iterdir()))]


def _gopath(root: Path) -> Path:
    """Go trims its build cache but never its modules, so those get a new folder each month."""
    folder = root / "gopath" / time.strftime("%Y-%m", time.gmtime())
    folder.mkdir(exist_ok=True)
    folder.touch()
    return folder


def _prepare(root: Path) -> None:
    (root / "gocache").mkdir(parents=True, exist_ok=True)
    for name, age in {"built": 30 * _DAY, "refused": _HOUR, "work": _DAY, "gopath": 31 * _DAY}.items():
        (root / name).mkdir(parents=True, exist_ok=True)
        _prune(root / name, age)


def _prune(folder: Path, max_age: float) -> None:
    """Remove what has long gone unused, and the least recently used past the size limit, if no publish may need it."""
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
