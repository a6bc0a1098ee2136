"""Does the Input's work on its server: finds, downloads, moves and deletes files."""

import shutil
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import NamedTuple

from duto_i18n import join, tr, trn
from duto_nodes.connections.filesystem import Entry, printable
from duto_nodes.inputs.files.config import FilesConfig
from duto_nodes.sources.files.digests import file_digest
from duto_nodes.sources.files.globbing import fixed_folder, is_glob, matches
from duto_runtime import Misconfigured

MAX_FILES = 100_000


class File(NamedTuple):
    name: str
    """The path as messages and checkpoints have it."""
    path: PurePosixPath
    entry: Entry


class Remote:
    """Its methods raise the driver's errors, which `folder.classify` explains."""

    def __init__(self, config: FilesConfig, scratch: Path) -> None:
        self.folder = config.source.connection()
        self._config = config
        self._pattern = config.source.path
        self._move_to = PurePosixPath(config.move_to) if config.move_to else None
        self._scratch = scratch
        self._doubted: set[PurePosixPath] = set()
        """The files whose listing has differed from a lookup. Some servers' listings are stale, or less exact."""

    def files(self, on_listing: Callable[[], None] = lambda: None) -> list[File]:
        """Returns the files that match, by their time of last change and then by name."""

        def list_folder(folder: PurePosixPath) -> dict[str, Entry]:
            on_listing()
            return self.folder.entries(folder)

        if is_glob(self._pattern):
            found = matches(list_folder, self._pattern, MAX_FILES)
        else:  # One file needs no permission to list.
            path = PurePosixPath(self._pattern)
            if (entry := self.folder.find(path)) and entry.is_folder:
                raise Misconfigured(tr("{path} is a folder. Name its files, like {path}/*.csv", path=path))
            found = {path: entry} if entry else {}
        self._doubted.intersection_update(found)
        entries = {**found, **{path: self.folder.find(path) for path in self._doubted}}
        files = (File(printable(path), path, entry) for path, entry in entries.items() if entry)
        return sorted(files, key=lambda file: file.entry.modified)

    def is_unchanged(self, file: File) -> bool:
        if not (is_same := file.entry.is_same(self.folder.find(file.path))):
            self._doubted.add(file.path)
        return is_same

    def download(self, file: File, local: Path) -> str | None:
        """Copies a file, and returns the digest of its content, or None if the file is no longer as it was listed."""
        if not self.is_unchanged(file):
            return None
        if (free := shutil.disk_usage(self._scratch).free) < file.entry.size:
            raise Misconfigured(
                tr(
                    "it has {size:,} bytes, and the node's temporary folder has room for {free:,}. Free some space",
                    size=file.entry.size,
                    free=free,
                )
            )
        self.folder.get(file.path, local)
        is_whole = local.stat().st_size == file.entry.size and self.is_unchanged(file)
        return file_digest(local) if is_whole else None

    def move(self, file: File, digest: str) -> None:
        """Moves a file below `move_to`. If its name is taken by other content, it gets the digest as a suffix."""
        assert self._move_to is not None
        target = self._move_to / file.path.relative_to(fixed_folder(self._pattern))
        for candidate in target, target.with_stem(f"{target.stem}-{digest[:12]}"):
            if self.folder.move(file.path, file.entry, candidate):
                return
            if self._holds(candidate, file.entry.size, digest):  # As after a move in a bucket that was interrupted.
                self.folder.remove(file.path, file.entry)
                return
        raise Misconfigured(tr("other files have its names in {folder}. Move them away", folder=self._move_to))

    def check(self) -> str:
        """Says what matches, and tries the permissions that the settings need."""
        files, location = self.files(), self._config.source.location
        if files:
            self.folder.check_reading(files[-1].path)
            matching = trn(
                "{count:,} file matches {path} in {folder}",
                "{count:,} files match {path} in {folder}",
                len(files),
                path=self._pattern,
                folder=location,
            )
            findings = [matching, tr("may read the newest, {file}", file=files[-1].name)]
        else:
            findings = [tr("no file matches {path} in {folder} yet", path=self._pattern, folder=location)]
        if self._config.after_read != "keep":
            self.folder.check_removing(files[-1].path.parent if files else fixed_folder(self._pattern), self._move_to)
            findings.append(
                tr("may move files to {folder}", folder=self._move_to) if self._move_to else tr("may delete files")
            )
        return join("; ", findings)

    def _holds(self, path: PurePosixPath, size: int, digest: str) -> bool:
        if not (entry := self.folder.find(path)) or entry.is_folder or entry.size != size:
            return False
        with TemporaryDirectory(dir=self._scratch) as folder:
            return self.download(File("", path, entry), Path(folder, "moved")) == digest
