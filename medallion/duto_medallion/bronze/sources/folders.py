"""Opens the folder that holds a source's files, on this machine or on a server."""

import os
import shutil
import stat
from pathlib import Path, PurePosixPath

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.model.sources import Source
from duto_medallion.state.context import Host
from duto_nodes.connections.filesystem import Entry, ReadableFolder
from duto_runtime import Failure, Misconfigured


def folder_of(source: Source, host: Host) -> tuple["ReadableFolder | LocalFolder", str]:
    """Returns the source's folder, and its name for messages."""
    if source.remote:
        return source.remote.connection(), source.remote.location
    return LocalFolder(host.files, confined=host.confined), str(host.files)


class LocalFolder:
    """Reads a local folder. If it is `confined`, it refuses any path or link that leads outside."""

    def __init__(self, base: Path, *, confined: bool) -> None:
        self._base = Path(os.path.realpath(base))
        self._confined = confined

    def open(self) -> None:
        pass

    def close(self) -> None:
        pass

    def find(self, path: PurePosixPath) -> Entry | None:
        return _entry(self._real(path))

    def entries(self, folder: PurePosixPath) -> dict[str, Entry]:
        real = self._real(folder)
        return {path.name: entry for path in real.iterdir() if (entry := _entry(path))} if real.is_dir() else {}

    def get(self, path: PurePosixPath, local: Path) -> None:
        shutil.copyfile(self._real(path), local)

    def classify(self, error: Exception) -> Failure | None:
        if isinstance(error, OSError):
            file, cause = error.filename or tr("a file"), error.strerror or error
            return Misconfigured(tr("cannot read or copy {file}: {error}", file=file, error=cause))
        return None

    def _real(self, path: PurePosixPath) -> Path:
        real = Path(os.path.realpath(self._base / path))
        if self._confined and not real.is_relative_to(self._base):
            raise MedallionError(
                tr(
                    "{path} leads out of the workspace's folder. Put the file itself in {folder}",
                    path=path,
                    folder=self._base,
                )
            )
        return real


def _entry(path: Path) -> Entry | None:
    """Describes a file or a folder. A pipe or a device counts as absent."""
    if not (path.is_file() or path.is_dir()):
        return None
    status = path.stat()
    version = f"{status.st_ino}:{status.st_ctime_ns}"
    return Entry(status.st_size, stat.S_ISDIR(status.st_mode), status.st_mtime, version, path.is_symlink())
