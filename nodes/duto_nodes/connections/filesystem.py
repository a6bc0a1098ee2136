"""Defines the interface that SFTP, SMB, GCS and S3 share: a base folder of files."""

from abc import ABC, abstractmethod
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from duto_runtime import Failure


class Entry(NamedTuple):
    """A file or folder, as the server describes it."""

    size: int
    is_folder: bool
    modified: float = 0.0
    """The time of the last change, in seconds since 1970."""
    version: str = ""
    """A value that changes whenever the file does, if the server has one."""
    is_link: bool = False

    def is_same(self, other: "Entry | None") -> bool:
        """Says whether both describe one state of a file. A listing may round the time otherwise than a lookup."""
        if other is None or (self.size, self.is_folder, self.version) != (other.size, other.is_folder, other.version):
            return False
        return abs(self.modified - other.modified) < 0.001


def printable(path: PurePosixPath | str) -> str:
    """Returns a path as text that can be stored and shown. A name on disk need not be UTF-8."""
    return str(path).encode(errors="surrogateescape").decode(errors="backslashreplace")


class Folder(ABC):
    """Connects to a base folder. Paths are relative to it, and the caller has made sure that they stay inside.

    The constructor does not connect. If the server drops an idle connection, it reconnects without an error.
    """

    @abstractmethod
    def open(self) -> None:
        """Connects and signs in."""

    @abstractmethod
    def put(self, local: Path, path: PurePosixPath, content_type: str) -> bool:
        """Uploads a file with bounded memory, making folders as needed. Its name appears only once it is complete.

        It never overwrites. It returns False if the name exists, even if another writer took it just before.
        """

    @abstractmethod
    def size(self, path: PurePosixPath) -> int | None:
        """Returns a file's size, or None if there is no such file."""

    @abstractmethod
    def get(self, path: PurePosixPath, local: Path) -> None:
        """Downloads a file with bounded memory."""

    @abstractmethod
    def check(self) -> str:
        """Verifies that files can be written, leaves nothing behind, and says what worked. Call `open` first."""

    @abstractmethod
    def close(self) -> None:
        """Disconnects. It is also called after a failed `open`."""

    @abstractmethod
    def classify(self, error: Exception) -> Failure | None:
        """Turns an error that one of these methods raised into a failure that the user can read."""


class ReadableFolder(Folder):
    """A folder that can also be listed and read. With `reading=True`, its errors ask for no write permission."""

    @abstractmethod
    def find(self, path: PurePosixPath) -> Entry | None: ...

    @abstractmethod
    def entries(self, folder: PurePosixPath) -> dict[str, Entry]:
        """Returns what a folder holds, by name. The result is empty if there is no such folder."""

    @abstractmethod
    def remove(self, path: PurePosixPath, entry: Entry) -> None:
        """Removes a file. It does nothing if the file is gone, or is no longer as `entry` describes it."""

    @abstractmethod
    def move(self, path: PurePosixPath, entry: Entry, target: PurePosixPath) -> bool:
        """Moves a file on the same condition as `remove`, making folders as needed.

        It never overwrites, and returns False if `target` exists. In a bucket, a failure may leave the file in both
        places.
        """

    def check_reading(self, path: PurePosixPath) -> None:
        """Verifies that a file may be read. In a bucket, looking a file up takes the same permission."""
        self.find(path)

    @abstractmethod
    def check_removing(self, folder: PurePosixPath, move_to: PurePosixPath | None) -> None:
        """Verifies that a folder's files can be removed, or moved to another folder, and leaves nothing behind."""
