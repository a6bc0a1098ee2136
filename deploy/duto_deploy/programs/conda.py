"""Installs packages from conda-forge, with no conda on the machine."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import rattler

T = TypeVar("T")


def install(spec: str, prefix: Path, downloads: Path) -> None:
    gateway = rattler.Gateway(cache_dir=downloads / "index")
    machine = rattler.VirtualPackage.detect()
    records = _run(rattler.solve(["conda-forge"], [spec], gateway=gateway, virtual_packages=machine))
    _link(records, prefix, downloads)


def clone(original: Path, prefix: Path, downloads: Path) -> None:
    """Installs the same packages again from the downloads. Copied files would still refer to the original's path."""
    _link([rattler.PrefixRecord.from_path(path) for path in original.glob("conda-meta/*.json")], prefix, downloads)


def _link(records: list[rattler.RepoDataRecord], prefix: Path, downloads: Path) -> None:
    _run(rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False))


def _run(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine on a new thread, since the caller's thread may already run an event loop."""
    pool = ThreadPoolExecutor(1)
    loop = asyncio.new_event_loop()
    task = loop.create_task(coroutine)
    try:
        return pool.submit(loop.run_until_complete, task).result()
    finally:
        loop.call_soon_threadsafe(task.cancel)  # after Ctrl-C
        pool.shutdown()
        loop.close()
