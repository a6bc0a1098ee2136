"""Locates and locks Duto's home: the folder in which `duto up` keeps its state."""

import fcntl
import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from duto_controlplane.errors import CannotStart
from duto_i18n import join, tr


class Home:
    """The paths of the files and folders in a home."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        self.database = self.path / "duto.db"
        self.kafka = self.path / "kafka"
        self.nodes = self.path / "nodes"
        self.medallion = self.path / "medallion"
        self.workspaces = self.path / "workspaces"
        self.master_key = self.path / "master.key"
        self.token = self.path / "token"
        self.url = self.path / "url"

    @property
    def owner(self) -> str:
        """Returns the tag that marks the processes which were started from this home."""
        return hashlib.sha256(os.fsencode(self.path)).hexdigest()[:16]

    def make(self) -> None:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise CannotStart(tr("DUTO_HOME cannot be used: {error}", error=error)) from None

    def is_served(self) -> bool:
        """Returns whether `duto up` is running on this home."""
        try:
            with (self.path / "lock").open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps any other `duto up` from using this home. The lock ends with the process, however that ends."""
        lock = FileLock(self.path / "lock", timeout=0.2)  # `is_served` takes it for an instant.
        self.make()
        try:
            lock.acquire()
        except Timeout:
            if url := read_line(self.url):
                cause = tr("`duto up` is already running on {path} at {url}", path=self.path, url=url)
            else:
                cause = tr("`duto up` is already running on {path}", path=self.path)
            raise CannotStart(join(". ", [cause, tr("Stop it, or set another DUTO_HOME")])) from None
        except OSError as error:
            raise CannotStart(tr("DUTO_HOME cannot be used: {error}", error=error)) from None
        try:
            yield
        finally:
            lock.release()


def read_line(path: Path) -> str | None:
    """Returns the file's stripped text, or None if it is missing or empty."""
    try:
        return path.read_text().strip() or None
    except FileNotFoundError:
        return None


def write_private(path: Path, text: str) -> None:
    """Writes a file that only this user can read, atomically, and flushes it to disk."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
        file.write(f"{text}\n")
        file.flush()
        os.fsync(file.fileno())
    Path(file.name).replace(path)
