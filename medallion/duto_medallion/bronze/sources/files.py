"""Reads the files that a path or a glob names, on this machine or on a server."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import Any

from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.bronze.readers.landed_files import LandedFile
from duto_medallion.bronze.sources.base import SourceReader
from duto_medallion.bronze.sources.folders import folder_of
from duto_medallion.bronze.sources.landing import Landing
from duto_medallion.model.project import Bronze
from duto_medallion.state.context import Context
from duto_nodes.connections.filesystem import Entry, printable
from duto_nodes.sources.files.digests import file_digest
from duto_nodes.sources.files.globbing import is_glob, matches
from duto_runtime import Failure, seconds

_MTIME_RESOLUTION = 2.0
"""A file that is younger than this many seconds may change again and keep its modification time."""


class FileReader(SourceReader):
    """Lands files. Its checkpoint has the version and the content's digest of each file that was ever loaded."""

    def __init__(self, task: Bronze, context: Context, checkpoint: dict[str, Any]) -> None:
        super().__init__(task, context, checkpoint)
        self._pattern = task.source.path or ""
        self._folder, self._location = folder_of(task.source, context.host)
        self._to_load: dict[PurePosixPath, Entry] = {}

    def validate(self) -> int:
        with self._converting_errors():
            self._folder.open()
            files = self._find()
        if empty := next((path for path, entry in files.items() if not entry.size), None):
            raise MedallionError(
                tr("{path} is empty: it has 0 bytes. Check what writes it, or move it away", path=empty)
            )
        self._check_age(*max(files.items(), key=lambda file: file[1].modified))
        self._to_load = {path: each for path, each in files.items() if not self._is_loaded(path, each)}
        return sum(entry.size for entry in self._to_load.values())

    def land(self, landing: Landing) -> list[LandedFile]:
        landed, replaced = [], []
        for number, (path, entry) in enumerate(self._to_load.items(), 1):
            mtime_is_reliable = time.time() - entry.modified > _MTIME_RESOLUTION
            copy = landing.path("_files", self._task.source.kind, f"{number:04}-{path.name}")
            self._copy(path, entry, copy)
            name, digest = printable(path), file_digest(copy) if self._task.incremental else None
            previous = self.checkpoint.get(name)
            # An empty version never matches, so the next load compares the file's content.
            self.checkpoint[name] = [_version(entry) if mtime_is_reliable else "", digest]
            is_unchanged = previous and previous[1] == digest
            if is_unchanged and self._context.backfill is None:
                copy.unlink()
                continue
            landed.append(LandedFile(copy, name))
            if previous:  # The file's new rows replace its old ones.
                replaced.append(name)
        if replaced:
            self.keep = exp.column("_source", quoted=True).isin(*map(exp.Literal.string, replaced)).not_()
        return landed

    def close(self) -> None:
        self._folder.close()

    def _find(self) -> dict[PurePosixPath, Entry]:
        """Finds the files. A listing can be out of date, so each file that will be read is also looked up by itself."""
        path = PurePosixPath(self._pattern)
        if "*" not in self._pattern and "?" not in self._pattern and (entry := self._folder.find(path)):
            if entry.is_folder:
                raise MedallionError(tr("{path} is a folder. Name its files, like {path}/*.csv", path=path))
            return {path: entry}
        if not is_glob(self._pattern):
            if path.is_absolute():
                raise MedallionError(tr("the file {path} does not exist. Put it there, or correct the path", path=path))
            raise MedallionError(
                tr(
                    "the file {path} does not exist in {folder}. Put it there, or correct the path",
                    path=path,
                    folder=self._location,
                )
            )
        files = {}
        for match, listed in matches(self._folder.entries, self._pattern).items():
            entry = listed if self._is_loaded(match, listed) else self._folder.find(match)
            if entry:
                files[match] = entry
        if not files:
            raise MedallionError(
                tr(
                    "no file matches {path} in {folder}. Check the path, and its letter case",
                    path=path,
                    folder=self._location,
                )
            )
        return files

    def _is_loaded(self, path: PurePosixPath, entry: Entry) -> bool:
        return self._context.backfill is None and self.checkpoint.get(printable(path), [""])[0] == _version(entry)

    def _check_age(self, newest: PurePosixPath, entry: Entry) -> None:
        if (max_age := self._task.max_age) and time.time() - entry.modified > seconds(max_age):
            changed = f"{datetime.fromtimestamp(entry.modified, UTC):%Y-%m-%d %H:%M}"
            if is_glob(self._pattern):
                problem = tr("the newest file, {path}, is older than max_age, {max_age}", path=newest, max_age=max_age)
            else:
                problem = tr("{path} is older than max_age, {max_age}", path=newest, max_age=max_age)
            raise MedallionError(
                tr(
                    "{problem}: it last changed at {time} UTC. Check what should renew it",
                    problem=problem,
                    time=changed,
                )
            )

    def _copy(self, path: PurePosixPath, entry: Entry, copy: Path) -> None:
        with self._converting_errors():
            self._folder.get(path, copy)
            after = self._folder.find(path)
        if after != entry or copy.stat().st_size != entry.size:
            raise MedallionError(
                tr(
                    "{path} changed while it was being read, so nothing was loaded. Run again when it is "
                    "complete. Its writer should use another name, and rename the file at the end",
                    path=path,
                )
            )

    @contextmanager
    def _converting_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if failure := error if isinstance(error, Failure) else self._folder.classify(error):
                raise MedallionError(str(failure)) from error
            raise


def _version(entry: Entry) -> str:
    return f"{entry.size}:{entry.modified:.3f}:{entry.version}"
