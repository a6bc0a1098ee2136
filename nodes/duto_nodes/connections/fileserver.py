"""Implements what SFTP and SMB share: a file is written under a temporary name, verified, and renamed."""

import re
import secrets
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from hashlib import blake2b
from io import BytesIO
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from duto_i18n import edited, join, tr
from duto_nodes.connections.filesystem import Entry, ReadableFolder, printable
from duto_runtime import Failure, Misconfigured, Unavailable

BASE = PurePosixPath()
"""The base folder itself, as a relative path."""

# It holds a hash of the final name and then a random part, so two writers of one file never share a temporary file.
_TEMPORARY = re.compile(r"\.duto-([0-9a-f]{16})-[0-9a-f]{12}\.part")
_ABANDONED_AFTER_SECONDS = 24 * 3600
_MAX_CACHED_FOLDERS = 10_000


class Watchdog:
    """Gives a timeout to drivers that would wait for a silent server for ever.

    When the watched work stalls, it calls `abort` from another thread. `abort` must make that work raise.
    """

    def __init__(self, seconds: float, abort: Callable[[], None]) -> None:
        self.seconds = seconds
        self.expired = False
        """Whether the latest watch had to abort."""
        self._abort = abort
        self._last_progress = 0.0

    def feed(self) -> None:
        """Reports progress, which restarts the timeout."""
        self._last_progress = time.monotonic()

    @contextmanager
    def watching(self) -> Iterator[None]:
        self.expired = False
        self.feed()
        done = threading.Event()
        thread = threading.Thread(target=self._watch, args=[done], name="watchdog", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _watch(self, done: threading.Event) -> None:
        while not done.wait(self._last_progress + self.seconds - time.monotonic()):
            if time.monotonic() - self._last_progress >= self.seconds:
                self.expired = True
                self._abort()
                self.feed()


class FileServer(ReadableFolder):
    """Writes to a server with real folders and renames. Its public methods raise errors that are classified.

    The abstract methods raise their driver's errors, and feed the watchdog as they make progress.
    """

    def __init__(self, address: str, timeout: float, *, reading: bool) -> None:
        self.address = address
        """The base folder, as messages name it."""
        self._reading = reading
        self._watchdog = Watchdog(timeout, self._abort)
        self._temporaries = lru_cache(_MAX_CACHED_FOLDERS)(self._sweep_temporaries)

    def open(self) -> None:
        with self._operation(tr("cannot open {address}", address=self.address)):
            self._connect()
            self._watchdog.feed()
            base = self._stat(BASE)
            if not (base and base.is_folder):
                raise Misconfigured(tr("there is no such folder. Create it, or correct the setting `folder`"))

    def put(self, local: Path, path: PurePosixPath, content_type: str) -> bool:
        name_is_taken = self.size(path) is not None
        what_failed = tr("cannot write {path} in {address}", path=path, address=self.address)
        with local.open("rb") as source, self._operation(what_failed):
            uploaded = not name_is_taken and self._write_and_rename(source, local.stat().st_size, path)
            # A writer that still has a temporary file for this name will find the name taken, and no longer needs it.
            for temporary in self._temporaries(path.parent).pop(_name_hash(path), ()):
                self._discard(temporary)
        return uploaded

    def size(self, path: PurePosixPath) -> int | None:
        entry = self.find(path)
        if entry and entry.is_folder:
            what_failed = tr("cannot look for {path} in {address}", path=path, address=self.address)
            problem = tr("a folder has that name. Move it, or change the setting `path`")
            raise Misconfigured(join(": ", [what_failed, problem]))
        return entry.size if entry else None

    def find(self, path: PurePosixPath) -> Entry | None:
        """Reconnects if the server dropped an idle connection. Every operation on a file or a folder starts here."""
        try:
            return self._find(path)
        except Unavailable:
            self.close()
            self.open()
            return self._find(path)

    def entries(self, folder: PurePosixPath) -> dict[str, Entry]:
        entries = {}
        if (entry := self.find(folder)) and entry.is_folder:
            with self._operation(tr("cannot list {folder} in {address}", folder=folder, address=self.address)):
                for name, child in self._entries(folder):
                    self._watchdog.feed()
                    entries[name] = child
        return entries

    def get(self, path: PurePosixPath, local: Path) -> None:
        size = self.size(path)
        what_failed = tr("cannot read {path} in {address}", path=path, address=self.address)
        with local.open("wb") as target, self._operation(what_failed):
            if size is None:
                raise Unavailable(tr("the file is not there"))
            self._download(path, target, size)

    def remove(self, path: PurePosixPath, entry: Entry) -> None:
        if entry.is_same(self.find(path)):
            with self._changing(tr("cannot delete {path} in {address}", path=path, address=self.address)):
                self._remove(path)

    def move(self, path: PurePosixPath, entry: Entry, target: PurePosixPath) -> bool:
        if self.find(target):  # The rename of some servers overwrites.
            return False
        with self._changing(
            tr("cannot move {path} to {target} in {address}", path=path, target=target, address=self.address)
        ):
            self._make_folders(target.parent)
            if entry.is_same(self._stat(path)):
                self._rename(path, target)
        return True

    def check_reading(self, path: PurePosixPath) -> None:
        with self._operation(tr("cannot read {path} in {address}", path=path, address=self.address)):
            self._download(path, BytesIO(), 1)

    def check_removing(self, folder: PurePosixPath, move_to: PurePosixPath | None) -> None:
        """Tries it with a file of its own. For a folder that does not exist yet, it tries the nearest one above."""
        source, target = (next(filter(self.find, [each, *each.parents])) for each in (folder, move_to or folder))
        if move_to:
            what_failed = tr(
                "cannot move a test file from {folder} to {target} in {address}",
                folder=source,
                target=target,
                address=self.address,
            )
        else:
            what_failed = tr(
                "cannot remove a test file from {folder} in {address}", folder=source, address=self.address
            )
        with self._changing(what_failed):
            self._probe(source, target)

    def check(self) -> str:
        with self._operation(tr("cannot write, rename and remove a file in {address}", address=self.address)):
            self._probe(BASE, BASE)
        return join(
            "; ", [self._describe_session(), tr("wrote, renamed and removed a file in {address}", address=self.address)]
        )

    def classify(self, error: Exception) -> Failure | None:
        return error if isinstance(error, Failure) else None

    def _find(self, path: PurePosixPath) -> Entry | None:
        with self._operation(tr("cannot look for {path} in {address}", path=path, address=self.address)):
            return self._stat(path)

    def _probe(self, folder: PurePosixPath, other_folder: PurePosixPath) -> None:
        """Writes a small file in one folder, renames it into the other, and removes it."""
        content = b"Written by duto check, and safe to remove.\n"
        first, second = _new_temporary(folder / "check"), _new_temporary(other_folder / "check")
        try:
            self._write_verified(BytesIO(content), len(content), first)
            self._rename(first, second)
            self._remove(second)
        except Exception:
            self._discard(first)
            self._discard(second)
            raise

    def _write_and_rename(self, source: BinaryIO, size: int, path: PurePosixPath) -> bool:
        """Returns False if another writer took the name first."""
        temporary = _new_temporary(path)
        self._make_folders(path.parent)
        try:
            self._write_verified(source, size, temporary)
            # The name is checked again, because the rename of some servers overwrites.
            if not self._stat(path):
                self._rename(temporary, path)
                return True
        except Exception as error:
            self._discard(temporary)
            self._temporaries.cache_clear()  # If the removal failed too, the retry must find the file.
            # Servers do not agree on the error for a name that is taken, so look whether the file is there.
            is_outage = isinstance(self._classify_driver_error(error), Unavailable)
            name_is_taken = not is_outage and self._exists(path)
            if not name_is_taken:
                raise
        else:
            self._discard(temporary)
        return False

    def _write_verified(self, source: BinaryIO, size: int, path: PurePosixPath) -> None:
        self._upload(source, path)
        stored = self._stat(path)
        if not stored:
            raise Misconfigured(
                tr("{path} vanished. Whatever collects files there must leave `.duto-*.part` alone", path=path.name)
            )
        if stored.size != size:
            raise Misconfigured(
                tr(
                    "the server kept {kept:,} of {size:,} bytes. Check its free space and quota",
                    kept=stored.size,
                    size=size,
                )
            )

    def _make_folders(self, folder: PurePosixPath) -> None:
        if folder == BASE or self._exists(folder):
            return
        self._make_folders(folder.parent)
        try:
            self._make_folder(folder)
        except Exception:
            if not self._exists(folder):  # If it exists, another copy has just made it.
                raise

    def _sweep_temporaries(self, folder: PurePosixPath) -> dict[str, list[PurePosixPath]]:
        """Removes a folder's abandoned temporary files, and returns the others by the hash of their final name."""
        temporaries = []
        with suppress(Exception):  # A drop box may forbid listing.
            for name, modified in self._list_temporaries(folder):
                self._watchdog.feed()
                if match := _TEMPORARY.fullmatch(name):
                    temporaries.append((match[1], folder / name, modified))
        recent: dict[str, list[PurePosixPath]] = {}
        for name_hash, path, modified in temporaries:
            if time.time() - modified > _ABANDONED_AFTER_SECONDS:
                self._discard(path)
            else:
                recent.setdefault(name_hash, []).append(path)
        return recent

    def _exists(self, path: PurePosixPath) -> bool:
        self._watchdog.feed()
        return self._stat(path) is not None

    def _discard(self, temporary: PurePosixPath) -> None:
        """Tries to remove a temporary file. If that fails, a later sweep finds it."""
        self._watchdog.feed()
        with suppress(Exception):
            self._remove(temporary)

    @contextmanager
    def _changing(self, what_failed: str) -> Iterator[None]:
        """Runs an `_operation` whose errors ask for write permission, even in a folder that is otherwise only read."""
        reading, self._reading = self._reading, False
        try:
            with self._operation(what_failed):
                yield
        finally:
            self._reading = reading

    @contextmanager
    def _operation(self, what_failed: str) -> Iterator[None]:
        """Runs driver calls under the watchdog. An error is classified, and its text starts with `what_failed`."""
        try:
            with self._watchdog.watching():
                yield
        except Exception as error:
            failure: Failure | None
            if self._watchdog.expired:
                failure = Unavailable(tr("no answer in {seconds:g} s", seconds=self._watchdog.seconds))
            else:
                failure = self.classify(error) or self._classify_driver_error(error)
            if failure is None:
                raise
            raise type(failure)(join(": ", [edited(what_failed, printable), failure])) from error

    @abstractmethod
    def _connect(self) -> None:
        """Connects and signs in."""

    @abstractmethod
    def _abort(self) -> None:
        """Breaks the connection from another thread, so that whatever waits on it raises."""

    @abstractmethod
    def _describe_session(self) -> str:
        """Says who is signed in, and how the connection is secured."""

    @abstractmethod
    def _classify_driver_error(self, error: Exception) -> Failure | None:
        """Returns a failure that names the cause of a driver's error, and its fix."""

    @abstractmethod
    def _stat(self, path: PurePosixPath) -> Entry | None: ...

    @abstractmethod
    def _list_temporaries(self, folder: PurePosixPath) -> Iterator[tuple[str, float]]:
        """Yields names with their times of last change. It may leave out those that do not start with `.duto-`."""

    @abstractmethod
    def _entries(self, folder: PurePosixPath) -> Iterator[tuple[str, Entry]]: ...

    @abstractmethod
    def _upload(self, source: BinaryIO, path: PurePosixPath) -> None:
        """Writes a new file and closes it. Raises unless the server has confirmed every write, and the close."""

    @abstractmethod
    def _download(self, path: PurePosixPath, target: BinaryIO, size: int) -> None:
        """Copies the first `size` bytes, or fewer if the file has become shorter."""

    @abstractmethod
    def _rename(self, old: PurePosixPath, new: PurePosixPath) -> None:
        """Raises if `new` exists."""

    @abstractmethod
    def _remove(self, path: PurePosixPath) -> None: ...

    @abstractmethod
    def _make_folder(self, path: PurePosixPath) -> None: ...


def _name_hash(path: PurePosixPath) -> str:
    return blake2b(path.name.encode(), digest_size=8).hexdigest()


def _new_temporary(path: PurePosixPath) -> PurePosixPath:
    return path.with_name(f".duto-{_name_hash(path)}-{secrets.token_hex(6)}.part")
