"""The Output that SFTP, SMB and GCS each give a `Folder` to."""

import gzip
import hashlib
import time
from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Iterable
from contextlib import closing
from datetime import UTC, date, datetime
from functools import cached_property, partial
from itertools import accumulate
from math import inf
from pathlib import Path, PurePosixPath
from pkgutil import resolve_name
from typing import IO, TypeVar, cast

from duto_nodes.connections.filesystem import Folder
from duto_nodes.outputs.files.config import FileConfig, byte_count
from duto_nodes.outputs.files.formats import File, Format
from duto_nodes.outputs.files.paths import PathTemplate, Schedule
from duto_nodes.outputs.files.schemas import Columns, Schema, Schemas
from duto_nodes.outputs.files.staging import Router, Staging
from duto_runtime import Batch, Context, Failure, Seal, SealedOutput, seconds
from duto_runtime.sdk.cron import zone

ConfigT = TypeVar("ConfigT", bound=FileConfig)

_FORMATS = {
    "ndjson": "formats:Ndjson",
    "raw": "formats:Raw",
    "csv": "tabular:Csv",
    "avro": "avro:Avro",
    "parquet": "parquet:Parquet",
}

MAX_FILES = 500
"""Rolling sends once this many files are waiting, so that one send stays short."""


class FileOutput(SealedOutput[ConfigT]):
    def __init__(self, config: ConfigT, context: Context) -> None:
        super().__init__(config, context)
        # By name, so that pyarrow is needed only for Parquet.
        self._format: Format = resolve_name(f"{__package__}.{_FORMATS[config.format]}")(config)
        self._gzip = config.compression == "gzip" and not self._format.compresses_itself
        self._template = PathTemplate(config.path)
        self._schedule = Schedule(config.schedule, config.timezone) if config.schedule else None
        self._router = Router(self._template, self._schedule.date if self._schedule else self._date)
        self._zone = zone(config.timezone)
        self._max_size = byte_count(config.roll_size)
        self._max_age = seconds(config.roll_age)
        self._max_count = config.roll_count
        if config.format == "raw":
            self._max_count = min(config.roll_count or MAX_FILES, MAX_FILES)
        self._schemas = Schemas(context.agree)
        self._staging: Staging | None = None
        self._deadline = 0.0

    @abstractmethod
    def folder(self) -> Folder:
        """A new connection, not yet opened. Called once."""

    @cached_property
    def _folder(self) -> Folder:
        return self.folder()

    def open(self) -> None:
        self._folder.open()

    def check(self) -> str:
        self._folder.open()
        return self._folder.check()

    def close(self) -> None:
        if self._staging is not None:
            self._staging.close()
        if "_folder" in vars(self):
            self._folder.close()

    def classify(self, error: Exception) -> Failure | None:
        return self._folder.classify(error) if "_folder" in vars(self) else None

    def window_end(self, timestamp: int) -> int | None:
        return self._schedule.end(timestamp) if self._schedule else None

    def write(self, batch: Batch) -> None:
        if not batch:
            return
        if self._staging is None:
            self._staging = Staging(self.context.scratch)
            self._deadline = time.monotonic() + self._max_age
        # A write to a full staging is a seal that is written again, and has no limit.
        limited = not self._schedule and not self._full(self._staging)
        if limited:
            batch.stop_at(self._room(batch, self._staging))
        for lane, indexes in self._router.lanes(batch, self._staging.stems, MAX_FILES if limited else inf).items():
            lines, taken = self._format.stage(batch, indexes, self._schema(lane.stem))
            if taken:
                self._staging.add(lane, lines, taken)

    def _schema(self, stem: str) -> Schema:
        return self._schemas[f"{self.config.format}:{self.config.encoding}:{self._template.table(stem)}"]

    def _columns(self, stems: Iterable[str], seal: Seal) -> dict[str, Columns]:
        """Of each path. A window's seal bears an early time, but its node has one copy and stages nothing beyond it."""
        if self._format.has_schema:
            self._schemas.refresh()
        schemas = {stem: self._schema(stem) for stem in stems}
        columns = {schema: schema.seal(inf if self._schedule else seal.time) for schema in set(schemas.values())}
        return {stem: columns[schema] for stem, schema in schemas.items()}

    def _room(self, batch: Batch, staging: Staging) -> int:
        """How many messages to take."""
        count = min(len(batch), self._max_count - staging.count) if self._max_count else len(batch)
        room = self._max_size - staging.size
        if sum(map(len, filter(None, batch.values))) + len(batch) > room:
            sizes = list(accumulate(len(value or b"") + 1 for value in batch.values))
            count = min(count, bisect_left(sizes, room) + 1)
        return count

    def _date(self, timestamp: int) -> date:
        return datetime.fromtimestamp(timestamp // 1000, self._zone).date()

    def _full(self, staging: Staging) -> bool:
        counted = self._max_count is not None and staging.count >= self._max_count
        return counted or staging.size >= self._max_size or len(staging.stems) >= MAX_FILES

    def due(self) -> bool:
        staging = self._staging
        return staging is None or not staging.count or self._full(staging) or time.monotonic() >= self._deadline

    def staged(self) -> bool:
        return self._staging is not None and self._staging.count > 0

    def send(self, seal: Seal) -> None:
        self.detach(seal)()

    def detach(self, seal: Seal) -> Callable[[], None]:
        columns = self._columns(self._staging.stems, seal) if self._staging else {}
        staging, self._staging = self._staging, None

        def deliver() -> None:
            if staging is not None:
                with closing(staging):
                    self._publish(staging, seal, columns)

        return deliver

    def _publish(self, staging: Staging, seal: Seal, columns: dict[str, Columns]) -> None:
        publisher = self._publisher()
        local = staging.folder / "file"
        spellings: dict[str, str] = {}
        for stem in sorted(staging.stems):
            for file in self._format.files(staging.lines(stem, partial(self.context.rank, seal)), columns[stem]):
                self._render(file, local)
                if self._schedule is None:
                    publisher.put_unique(local, stem, seal, file.tag)
                    continue
                name = self._window_name(stem, seal, self._schedule)
                # Equal bytes prove nothing about a name that is known to belong to other messages.
                taken = seal.late or spellings.setdefault(name.casefold(), name) != name
                (publisher.put_unique if taken else publisher.put_exact)(local, name, seal)
        if time.time_ns() // 1_000_000 == seal.time:
            time.sleep(0.001)  # The next seal's names must sort after these.

    def _window_name(self, stem: str, seal: Seal, schedule: Schedule) -> str:
        if schedule.at_most_daily and "date" in self._template.fields:
            return stem
        return f"{stem}_{stamp(schedule.end(seal.time))}"

    def _publisher(self) -> "Publisher":
        extension = self._template.extension or self._format.extension
        if self._gzip and not extension.lower().endswith(".gz"):
            extension += ".gz"
        content_type = "application/gzip" if self._gzip else self._format.content_type
        return Publisher(self._folder, self.context.generation, extension, content_type)

    def _render(self, file: File, local: Path) -> None:
        with local.open("wb") as target:
            if self._gzip:
                with gzip.GzipFile(filename="", mode="wb", compresslevel=6, fileobj=target, mtime=0) as packed:
                    file.write(cast("IO[bytes]", packed))
            else:
                file.write(target)


def stamp(milliseconds: int) -> str:
    """Sorts as time does, and has no colon, which Windows refuses."""
    return f"{datetime.fromtimestamp(milliseconds // 1000, UTC):%Y%m%dT%H%M%S}{milliseconds % 1000:03}Z"


class Publisher:
    def __init__(self, folder: Folder, generation: int, extension: str, content_type: str) -> None:
        self._folder = folder
        self._generation = generation
        self._extension = extension
        self._content_type = content_type

    def put_unique(self, local: Path, stem: str, seal: Seal, tag: str = "") -> None:
        """Only this seal can make the name, so a file that has it is from an earlier attempt."""
        self._folder.put(local, self._unique(stem, seal, tag), self._content_type)

    def put_exact(self, local: Path, stem: str, seal: Seal) -> None:
        """Use the bare name, or the unique one if another file has that."""
        if self._folder.size(self._unique(stem, seal)) is not None:
            return  # An earlier attempt found the bare name taken. It may be free by now.
        path = PurePosixPath(stem + self._extension)
        if not self._folder.put(local, path, self._content_type) and not self._holds(path, local):
            self.put_unique(local, stem, seal)

    def _unique(self, stem: str, seal: Seal, tag: str = "") -> PurePosixPath:
        # The stem is hashed in so that `SP` and `sp` stay apart on a server that ignores letter case.
        digest = hashlib.sha256(f"{seal.id}/{stem}".encode()).hexdigest()[:16]
        # `_` sorts after `.`, so the name follows the bare one.
        return PurePosixPath(f"{stem}_{stamp(seal.time)}-g{self._generation}-{digest}{tag}{self._extension}")

    def _holds(self, path: PurePosixPath, local: Path) -> bool:
        if self._folder.size(path) != local.stat().st_size:
            return False
        theirs = local.with_name("theirs")
        self._folder.get(path, theirs)
        return _digest(theirs) == _digest(local)


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
