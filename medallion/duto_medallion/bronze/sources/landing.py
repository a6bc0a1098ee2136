"""Keeps the raw data of a Bronze's last loads in the landing folder."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path


class Landing:
    """Holds the files of one load. Its folder is created with its first file."""

    def __init__(self, root: Path, table: str, started: datetime) -> None:
        self._root = root
        self._table = table
        self._timestamp = f"{started:%Y%m%dT%H%M%S.%fZ}"
        self._folder: Path | None = None

    def path(self, area: str, source: str, name: str) -> Path:
        """Returns the path for a new file. `area` begins with `_`."""
        if self._folder is None:
            self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._folder = self._root / area / _safe_name(source) / self._timestamp / self._table
            self._folder.mkdir(parents=True)
        return self._folder / _safe_name(name)

    @contextmanager
    def retaining(self, loads: int) -> Iterator[None]:
        """Removes this load's folder if the block fails, and otherwise keeps only the table's last `loads` loads."""
        try:
            yield
        except BaseException:
            if self._folder:
                _remove(self._folder)
            raise
        if self._folder and not any(self._folder.iterdir()):
            _remove(self._folder)
            self._folder = None
        earlier = set(self._root.glob(f"_*/*/*/{self._table}")) - {self._folder}
        earlier_to_keep = loads - 1 if self._folder else loads
        for folder in sorted(earlier, key=lambda folder: folder.parent.name, reverse=True)[earlier_to_keep:]:
            _remove(folder)


def _safe_name(name: str) -> str:
    """Returns a short name that keeps its extension, and has nothing that a reader could take for a glob."""
    safe = re.sub(r"[^A-Za-z0-9._-]", "_", name)
    return safe if len(safe) <= 120 else safe[:60] + safe[-60:]


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):  # Another table may have landed there.
        folder.parent.rmdir()
        folder.parent.parent.rmdir()
