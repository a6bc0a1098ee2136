"""Implements the Output behind SFTP, SMB, GCS and S3: it stages messages, and uploads each seal's files once."""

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
from duto_nodes.outputs.files.config import FileConfig, parse_size
from duto_nodes.outputs.files.formats import Format, OutputFile
from duto_nodes.outputs.files.paths import PathTemplate, WindowSchedule
from duto_nodes.outputs.files.schemas import AgreedSchemas, Columns, Schema
from duto_nodes.outputs.files.staging import Router, Staging
from duto_runtime import Batch, Context, Failure, Seal, SealedOutput, seconds
from duto_runtime.sdk.cron import zone

ConfigT = TypeVar("ConfigT", bound=FileConfig)

_FORMAT_CLASSES = {
    "ndjson": "formats:Ndjson",
    "raw": "formats:Raw",
    "csv": "tabular:Csv",
    "avro": "avro:Avro",
    "parquet": "parquet:Parquet",
}

MAX_FILES = 500
"""Files roll once this many are waiting, so that one send stays short."""


class FileOutput(SealedOutput[ConfigT]):
    """Writes files to the `Folder` that a subclass gives it. Without a schedule, files roll by size, count or age."""

    def __init__(self, config: ConfigT, context: Context) -> None:
        super().__init__(config, context)
        # The class is imported by name, so that only Parquet needs pyarrow.
        self._format: Format = resolve_name(f"{__package__}.{_FORMAT_CLASSES[config.format]}")(config)
        self._gzip = config.compression == "gzip" and not self._format.compresses_itself
        self._template = PathTemplate(config.path)
        self._schedule = WindowSchedule(config.schedule, config.timezone) if config.schedule else None
        self._router = Router(self._template, self._schedule.date if self._schedule else self._date_of)
        self._zone = zone(config.timezone)
        self._max_size = parse_size(config.roll_size)
        self._max_age = seconds(config.roll_age)
        self._max_count = config.roll_count
        if config.format == "raw":
            self._max_count = min(config.roll_count or MAX_FILES, MAX_FILES)
        self._schemas = AgreedSchemas(context.agree)
        self._staging: Staging | None = None
        self._deadline = 0.0

    @abstractmethod
    def folder(self) -> Folder:
        """Returns a new connection that is not yet opened. It is called once."""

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
        return self._schedule.window_end(timestamp) if self._schedule else None

    def write(self, batch: Batch) -> None:
        if not batch:
            return
        if self._staging is None:
            self._staging = Staging(self.context.scratch)
            self._deadline = time.monotonic() + self._max_age
        # The runtime writes to a full staging only to rebuild a seal. That seal's messages are fixed, so all must fit.
        has_limit = not self._schedule and not self._is_full(self._staging)
        if has_limit:
            batch.stop_at(self._count_that_fits(batch, self._staging))
        for segment, indexes in self._router.route(batch, self._staging.stems, MAX_FILES if has_limit else inf).items():
            lines, count = self._format.stage(batch, indexes, self._schema_of(segment.stem))
            if count:
                self._staging.add(segment, lines, count)

    def _schema_of(self, stem: str) -> Schema:
        return self._schemas[f"{self.config.format}:{self.config.encoding}:{self._template.table_of(stem)}"]

    def _columns_by_stem(self, stems: Iterable[str], seal: Seal) -> dict[str, Columns]:
        if self._format.has_schema:
            self._schemas.refresh()
        schemas = {stem: self._schema_of(stem) for stem in stems}
        # A window's seal has the time of its first message, so later columns count too. They are the same in a retry,
        # because a scheduled node has one copy, which stages nothing beyond the window.
        sealed_at = inf if self._schedule else seal.time
        columns = {schema: schema.columns_for_seal(sealed_at) for schema in set(schemas.values())}
        return {stem: columns[schema] for stem, schema in schemas.items()}

    def _count_that_fits(self, batch: Batch, staging: Staging) -> int:
        """Returns how many of the batch's messages to stage before the files must roll."""
        count = min(len(batch), self._max_count - staging.count) if self._max_count else len(batch)
        room = self._max_size - staging.size
        if sum(map(len, filter(None, batch.values))) + len(batch) > room:
            sizes = list(accumulate(len(value or b"") + 1 for value in batch.values))
            count = min(count, bisect_left(sizes, room) + 1)
        return count

    def _date_of(self, timestamp: int) -> date:
        return datetime.fromtimestamp(timestamp // 1000, self._zone).date()

    def _is_full(self, staging: Staging) -> bool:
        count_reached = self._max_count is not None and staging.count >= self._max_count
        return count_reached or staging.size >= self._max_size or len(staging.stems) >= MAX_FILES

    def due(self) -> bool:
        staging = self._staging
        return staging is None or not staging.count or self._is_full(staging) or time.monotonic() >= self._deadline

    def staged(self) -> bool:
        return self._staging is not None and self._staging.count > 0

    def send(self, seal: Seal) -> None:
        self.detach(seal)()

    def detach(self, seal: Seal) -> Callable[[], None]:
        columns = self._columns_by_stem(self._staging.stems, seal) if self._staging else {}
        staging, self._staging = self._staging, None

        def deliver() -> None:
            if staging is not None:
                with closing(staging):
                    self._upload(staging, seal, columns)

        return deliver

    def _upload(self, staging: Staging, seal: Seal, columns: dict[str, Columns]) -> None:
        uploader = self._uploader()
        local = staging.folder / "file"
        first_spellings: dict[str, str] = {}
        for stem in sorted(staging.stems):
            for file in self._format.files(staging.lines(stem, partial(self.context.rank, seal)), columns[stem]):
                self._render(file, local)
                if self._schedule is None:
                    uploader.put_unique(local, stem, seal, file.suffix)
                    continue
                name = self._window_name(stem, seal, self._schedule)
                # The plain name may belong to other messages: to the window's first seal, or to a stem that differs
                # only in letter case. Equal bytes would then be mistaken for an earlier attempt, and this file lost.
                window_already_sent = seal.late
                differs_only_in_case = first_spellings.setdefault(name.casefold(), name) != name
                if window_already_sent or differs_only_in_case:
                    uploader.put_unique(local, name, seal)
                else:
                    uploader.put_plain(local, name, seal)
        if time.time_ns() // 1_000_000 == seal.time:
            time.sleep(0.001)  # The next seal's names must sort after these.

    def _window_name(self, stem: str, seal: Seal, schedule: WindowSchedule) -> str:
        """Returns the name of a scheduled file, with the window's end added unless `{date}` tells windows apart."""
        if schedule.at_most_daily and "date" in self._template.fields:
            return stem
        return f"{stem}_{_timestamp_in_name(schedule.window_end(seal.time))}"

    def _uploader(self) -> "Uploader":
        extension = self._template.extension or self._format.extension
        if self._gzip and not extension.lower().endswith(".gz"):
            extension += ".gz"
        content_type = "application/gzip" if self._gzip else self._format.content_type
        return Uploader(self._folder, self.context.generation, extension, content_type)

    def _render(self, file: OutputFile, local: Path) -> None:
        with local.open("wb") as target:
            if self._gzip:
                with gzip.GzipFile(filename="", mode="wb", compresslevel=6, fileobj=target, mtime=0) as compressed:
                    file.write(cast("IO[bytes]", compressed))
            else:
                file.write(target)


def _timestamp_in_name(milliseconds: int) -> str:
    """Formats a time so that names sort by it. It has no colon, which Windows refuses."""
    return f"{datetime.fromtimestamp(milliseconds // 1000, UTC):%Y%m%dT%H%M%S}{milliseconds % 1000:03}Z"


class Uploader:
    """Names a seal's files and uploads each one once, however often the seal is sent.

    A file's plain name is its stem and extension. Its unique name also identifies the seal.
    """

    def __init__(self, folder: Folder, generation: int, extension: str, content_type: str) -> None:
        self._folder = folder
        self._generation = generation
        self._extension = extension
        self._content_type = content_type

    def put_unique(self, local: Path, stem: str, seal: Seal, suffix: str = "") -> None:
        """Uses the unique name. Only this seal can make it, so a file that has it is from an earlier attempt."""
        self._folder.put(local, self._unique_path(stem, seal, suffix), self._content_type)

    def put_plain(self, local: Path, stem: str, seal: Seal) -> None:
        """Uses the plain name, or the unique one if a different file has the plain name."""
        # An earlier attempt may have found the plain name taken. It may be free by now, and must not be used as well.
        already_sent_as_unique = self._folder.size(self._unique_path(stem, seal)) is not None
        if already_sent_as_unique:
            return
        path = PurePosixPath(stem + self._extension)
        if self._folder.put(local, path, self._content_type):
            return
        already_sent_as_plain = self._has_same_content(path, local)
        if not already_sent_as_plain:
            self.put_unique(local, stem, seal)

    def _unique_path(self, stem: str, seal: Seal, suffix: str = "") -> PurePosixPath:
        # The stem is hashed in so that `SP` and `sp` stay apart on a server that ignores letter case.
        digest = hashlib.sha256(f"{seal.id}/{stem}".encode()).hexdigest()[:16]
        # `_` sorts after `.`, so the name follows the plain one.
        return PurePosixPath(
            f"{stem}_{_timestamp_in_name(seal.time)}-g{self._generation}-{digest}{suffix}{self._extension}"
        )

    def _has_same_content(self, path: PurePosixPath, local: Path) -> bool:
        if self._folder.size(path) != local.stat().st_size:
            return False
        remote_copy = local.with_name("theirs")
        self._folder.get(path, remote_copy)
        return _digest(remote_copy) == _digest(local)


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
