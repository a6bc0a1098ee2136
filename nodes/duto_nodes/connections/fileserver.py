"""What SFTP and SMB share: a file is written under a temporary name, verified, and renamed."""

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

from duto_i18n import tr
from duto_nodes.connections.filesystem import Entry, ReadableFolder
from duto_runtime import Failure, Misconfigured, Unavailable


class Watchdog:
    """Calls `cut`, from another thread, when watched work stalls. `cut` must make that work raise."""

    def __init__(self, seconds: float, cut: Callable[[], None]) -> None:
        self.seconds = seconds
        self.expired = False
        """Whether the latest watch had to cut."""
        self._cut = cut
        self._fed = 0.0

    def feed(self) -> None:
        """Report progress, which starts the time anew."""
        self._fed = time.monotonic()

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
        while not done.wait(self._fed + self.seconds - time.monotonic()):
            if time.monotonic() - self._fed >= self.seconds:
                self.expired = True
                self._cut()
                self.feed()


BASE = PurePosixPath()

# A mark of the final name, then one of the attempt: two writers of one file never share a temporary.
_TEMPORARY = re.compile(r"\.duto-([0-9a-f]{16})-[0-9a-f]{12}\.part")
_ABANDONED_SECONDS = 24 * 3600
_REMEMBERED_FOLDERS = 10_000


class FileServer(ReadableFolder):
    """A server with real folders and renames. Its public methods raise errors that are already sorted.

    The abstract methods raise their driver's errors, and feed the watchdog as they make progress.
    """

    def __init__(self, address: str, timeout: float, *, reading: bool) -> None:
        self.address = address
        """The base folder, as messages name it."""
        self._rights = tr("list and read files") if reading else tr("create, rename and remove files")
        self._watchdog = Watchdog(timeout, self._cut)
        self._temporaries = lru_cache(_REMEMBERED_FOLDERS)(self._survey)

    def open(self) -> None:
        with self._trying("open"):
            self._connect()
            self._watchdog.feed()
            base = self._stat(BASE)
            if not (base and base.is_folder):
                raise Misconfigured(tr("there is no such folder. Create it, or correct the setting `folder`"))

    def put(self, local: Path, path: PurePosixPath, content_type: str) -> bool:
        taken = self.size(path) is not None
        with local.open("rb") as source, self._trying(tr("write {path} in", path=path)):
            placed = not taken and self._place(source, local.stat().st_size, path)
            # Whoever may still be writing one of these will find the name taken, and needs it no more.
            for temporary in self._temporaries(path.parent).pop(_mark(path), ()):
                self._discard(temporary)
        return placed

    def size(self, path: PurePosixPath) -> int | None:
        """Every operation starts here, so this is where a connection that was dropped while idle is made again."""
        try:
            return self._size(path)
        except Unavailable:
            self.close()
            self.open()
            return self._size(path)

    def find(self, path: PurePosixPath) -> Entry | None:
        with self._trying(tr("look for {path} in", path=path)):
            return self._stat(path)

    def entries(self, folder: PurePosixPath) -> dict[str, Entry]:
        found = {}
        with self._trying(tr("list {folder} in", folder=folder)):
            if (entry := self._stat(folder)) and entry.is_folder:
                for name, each in self._entries(folder):
                    self._watchdog.feed()
                    found[name] = each
        return found

    def get(self, path: PurePosixPath, local: Path) -> None:
        size = self.size(path)
        with local.open("wb") as target, self._trying(tr("read {path} in", path=path)):
            if size is None:
                raise Unavailable(tr("the file is not there"))
            self._download(path, target, size)

    def check(self) -> str:
        content = b"Written by duto check, and safe to remove.\n"
        first, second = _temporary(BASE / "check"), _temporary(BASE / "check")
        with self._trying(tr("write, rename and remove a file in")):
            try:
                self._write(BytesIO(content), len(content), first)
                self._rename(first, second)
                self._remove(second)
            except Exception:
                self._discard(first)
                self._discard(second)
                raise
        return f"{self._describe()}; wrote, renamed and removed a file in {self.address}"

    def classify(self, error: Exception) -> Failure | None:
        return error if isinstance(error, Failure) else None

    def _size(self, path: PurePosixPath) -> int | None:
        with self._trying(tr("look for {path} in", path=path)):
            entry = self._stat(path)
            if entry and entry.is_folder:
                raise Misconfigured(tr("a folder has that name. Move it away, or change the setting `path`"))
        return entry.size if entry else None

    def _place(self, source: BinaryIO, size: int, path: PurePosixPath) -> bool:
        temporary = _temporary(path)
        self._make_folders(path.parent)
        try:
            self._write(source, size, temporary)
            if not self._stat(path):  # asked again, for servers whose rename overwrites
                self._rename(temporary, path)
                return True
        except Exception as error:
            self._discard(temporary)
            self._temporaries.cache_clear()  # If that failed too, the retry must find it.
            # Servers do not agree on the error for a name that is taken.
            if isinstance(self._sort(error), Unavailable) or not self._is_there(path):
                raise
        else:
            self._discard(temporary)
        return False

    def _write(self, source: BinaryIO, size: int, path: PurePosixPath) -> None:
        self._upload(source, path)
        stored = self._stat(path)
        if not stored:
            raise Misconfigured(
                tr("{path} vanished. Whatever collects files there must leave `.duto-*.part` alone", path=path.name)
            )
        if stored.size != size:
            raise Misconfigured(f"the server kept {stored.size:,} of {size:,} bytes. Check its free space and quota")

    def _make_folders(self, folder: PurePosixPath) -> None:
        if folder == BASE or self._is_there(folder):
            return
        self._make_folders(folder.parent)
        try:
            self._make_folder(folder)
        except Exception:
            if not self._is_there(folder):  # or another copy has just made it
                raise

    def _survey(self, folder: PurePosixPath) -> dict[str, list[PurePosixPath]]:
        """Remove a folder's abandoned temporaries, and return the others by the mark of their final name."""
        found = []
        with suppress(Exception):  # a drop box may forbid listing
            for name, modified in self._list(folder):
                self._watchdog.feed()
                if match := _TEMPORARY.fullmatch(name):
                    found.append((match[1], folder / name, modified))
        recent: dict[str, list[PurePosixPath]] = {}
        for mark, path, modified in found:
            if time.time() - modified > _ABANDONED_SECONDS:
                self._discard(path)
            else:
                recent.setdefault(mark, []).append(path)
        return recent

    def _is_there(self, path: PurePosixPath) -> bool:
        self._watchdog.feed()
        return self._stat(path) is not None

    def _discard(self, temporary: PurePosixPath) -> None:
        """What cannot be removed now is found by a later survey."""
        self._watchdog.feed()
        with suppress(Exception):
            self._remove(temporary)

    @contextmanager
    def _trying(self, action: str) -> Iterator[None]:
        try:
            with self._watchdog.watching():
                yield
        except Exception as error:
            silent = Unavailable(tr("no answer in {seconds:g} s", seconds=self._watchdog.seconds))
            failure = silent if self._watchdog.expired else self.classify(error) or self._sort(error)
            if failure is None:
                raise
            raise type(failure)(
                tr("cannot {action} {address}: {failure}", action=action, address=self.address, failure=failure)
            ) from error

    @abstractmethod
    def _connect(self) -> None:
        """Connect and sign in."""

    @abstractmethod
    def _cut(self) -> None:
        """From another thread: break the connection, so that whatever waits on it raises."""

    @abstractmethod
    def _describe(self) -> str:
        """Who is signed in, and how the connection is secured."""

    @abstractmethod
    def _sort(self, error: Exception) -> Failure | None:
        """The cause of a driver's error, and its fix."""

    @abstractmethod
    def _stat(self, path: PurePosixPath) -> Entry | None: ...

    @abstractmethod
    def _list(self, folder: PurePosixPath) -> Iterator[tuple[str, float]]:
        """Names with their times of last change. It may leave out those that do not start with `.duto-`."""

    @abstractmethod
    def _entries(self, folder: PurePosixPath) -> Iterator[tuple[str, Entry]]: ...

    @abstractmethod
    def _upload(self, source: BinaryIO, path: PurePosixPath) -> None:
        """Write a new file and close it. Raises unless the server has confirmed every write, and the close."""

    @abstractmethod
    def _download(self, path: PurePosixPath, target: BinaryIO, size: int) -> None: ...

    @abstractmethod
    def _rename(self, old: PurePosixPath, new: PurePosixPath) -> None:
        """Raises if `new` exists."""

    @abstractmethod
    def _remove(self, path: PurePosixPath) -> None: ...

    @abstractmethod
    def _make_folder(self, path: PurePosixPath) -> None: ...


def _mark(path: PurePosixPath) -> str:
    return blake2b(path.name.encode(), digest_size=8).hexdigest()


def _temporary(path: PurePosixPath) -> PurePosixPath:
    return path.with_name(f".duto-{_mark(path)}-{secrets.token_hex(6)}.part")
