"""Fills a folder of the cache exactly once."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from duto_deploy.errors import DeployError
from duto_i18n import tr

_COMPLETE = ".complete"


def is_fetched(folder: Path) -> bool:
    return os.access(folder / _COMPLETE, os.F_OK)


def fetch_once(folder: Path, title: str, fill: Callable[[Path], None]) -> Path:
    """Calls `fill` on the empty folder, unless some process already has. What an interrupted run left is discarded.

    A marker file makes it atomic. A rename would not do, because conda packages have their folder's path in them.
    """
    if is_fetched(folder):
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with _progress(title), FileLock(f"{folder}.lock"):
            if not is_fetched(folder):
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fill(folder)
                (folder / _COMPLETE).touch()
    except OSError as error:
        raise DeployError(
            tr(
                "{task} failed: {error}. Set DUTO_CACHE to a writable folder with free space.",
                task=title,
                error=error,
            )
        ) from error
    return folder


@contextmanager
def _progress(title: str) -> Iterator[None]:
    console = Console(stderr=True)
    description = tr("{task} (first use only)", task=title)
    if not console.is_terminal:
        console.print(description, highlight=False, markup=False)
        yield
        return
    columns = SpinnerColumn(finished_text="✓"), TextColumn("{task.description}"), TimeElapsedColumn()
    with Progress(*columns, console=console, redirect_stdout=False) as progress:
        task = progress.add_task(description, total=1)
        yield
        progress.advance(task)
