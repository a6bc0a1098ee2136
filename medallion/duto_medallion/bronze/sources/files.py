"""A file or a glob, on this machine or on a server."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import Any

from sqlglot import exp

from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.bronze.readers.parsing import Landed
from duto_medallion.bronze.sources.folders import folder_of
from duto_medallion.bronze.sources.globbing import is_glob, matches
from duto_medallion.bronze.sources.landing import Landing
from duto_medallion.bronze.sources.origin import Origin
from duto_medallion.model.project import Bronze
from duto_medallion.state.context import Context
from duto_nodes.connections.filesystem import Entry
from duto_runtime import seconds

_COARSEST_CLOCK = 2.0
"""A file that is younger than these seconds may change again and keep its time."""


class Files(Origin):
    """Its memory has, for each file that was ever loaded, its version and the digest of its content."""

    def __init__(self, task: Bronze, context: Context, memory: dict[str, Any]) -> None:
        super().__init__(task, context, memory)
        self._pattern = task.source.path or ""
        self._folder, self._place = folder_of(task.source, context.host)
        self._due: dict[PurePosixPath, Entry] = {}

    def validate(self) -> int:
        with self._explained():
            self._folder.open()
            found = self._find()
        if empty := next((path for path, entry in found.items() if not entry.size), None):
            raise MedallionError(
                tr("{empty} is empty: it has 0 bytes. Check what writes it, or move it away", empty=empty)
            )
        self._check_age(*max(found.items(), key=lambda file: file[1].modified))
        self._due = {path: each for path, each in found.items() if not self._is_loaded(path, each)}
        return sum(entry.size for entry in self._due.values())

    def land(self, landing: Landing) -> list[Landed]:
        landed, replaced = [], []
        for number, (path, entry) in enumerate(self._due.items(), 1):
            settled = time.time() - entry.modified > _COARSEST_CLOCK
            copy = landing.path("_files", self._task.source.kind, f"{number:04}-{path.name}")
            self._copy(path, entry, copy)
            name, digest = _name(path), _digest(copy) if self._task.incremental else None
            before = self.memory.get(name)
            self.memory[name] = [_version(entry) if settled else "", digest]
            if before and before[1] == digest and self._context.backfill is None:
                copy.unlink()
                continue
            landed.append(Landed(copy, name))
            replaced += [name] if before else []
        if replaced:
            self.keep = exp.column("_source", quoted=True).isin(*map(exp.Literal.string, replaced)).not_()
        return landed

    def close(self) -> None:
        self._folder.close()

    def _find(self) -> dict[PurePosixPath, Entry]:
        """A listing can lag behind its files, so each that is to be read is asked for itself."""
        path = PurePosixPath(self._pattern)
        if "*" not in self._pattern and "?" not in self._pattern and (entry := self._folder.find(path)):
            if entry.is_folder:
                raise MedallionError(tr("{path} is a folder. Name its files, like {path}/*.csv", path=path))
            return {path: entry}
        if not is_glob(self._pattern):
            where = "" if path.is_absolute() else tr(" in {place}", place=self._place)
            raise MedallionError(
                tr("the file {path} does not exist{where}. Put it there, or correct the path", path=path, where=where)
            )
        found = {
            each: entry
            for each, listed in matches(self._folder, self._pattern).items()
            if (entry := listed if self._is_loaded(each, listed) else self._folder.find(each))
        }
        if not found:
            raise MedallionError(
                tr(
                    "no file matches {path} in {place}. Check the path, and its letter case",
                    path=path,
                    place=self._place,
                )
            )
        return found

    def _is_loaded(self, path: PurePosixPath, entry: Entry) -> bool:
        return self._context.backfill is None and self.memory.get(_name(path), [""])[0] == _version(entry)

    def _check_age(self, newest: PurePosixPath, entry: Entry) -> None:
        if (max_age := self._task.max_age) and time.time() - entry.modified > seconds(max_age):
            which = tr("the newest file, {newest},", newest=newest) if is_glob(self._pattern) else newest
            raise MedallionError(
                f"{which} is older than max_age, {max_age}: it last changed at "
                f"{datetime.fromtimestamp(entry.modified, UTC):%Y-%m-%d %H:%M} UTC. Check what should renew it"
            )

    def _copy(self, path: PurePosixPath, entry: Entry, copy: Path) -> None:
        with self._explained():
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
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if failure := self._folder.classify(error):
                raise MedallionError(str(failure)) from error
            raise


def _name(path: PurePosixPath) -> str:
    """As in `_source`. A name on disk need not be UTF-8."""
    return str(path).encode(errors="surrogateescape").decode(errors="backslashreplace")


def _version(entry: Entry) -> str:
    return f"{entry.size}:{entry.modified:.3f}:{entry.version}"


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
