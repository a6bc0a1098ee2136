"""Runs the files Input: polls, reads each file that is ready, and then moves or deletes it.

Rows are read from a local copy, so they are all of one version, whatever happens to the file meanwhile. After a
restart the file is copied again, and its digest tells whether the committed rows can be skipped.

The work is one generator of `Read`s. When it continues after a `yield`, what it yielded has been committed.
"""

import hashlib
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from duto_i18n import join, tr, trn
from duto_nodes.inputs.files.batches import FILE_HEADER, RowBatch, batches, dead_letter
from duto_nodes.inputs.files.checkpoints import FileState, FileStates
from duto_nodes.inputs.files.config import FilesConfig
from duto_nodes.inputs.files.remote import MAX_FILES, File, Remote
from duto_nodes.inputs.files.rows import file_rows
from duto_nodes.inputs.files.settling import Settling
from duto_runtime import Context, Failure, Input, Misconfigured, Read, Unavailable, seconds

T = TypeVar("T")
Step = Generator[Read, None, T]

REMEMBERED_SECONDS = 7 * 24 * 3600
"""How long a file is remembered after it has gone."""
_DOWNLOAD_TRIES = 3
"""For how many polls a download that keeps breaking holds up the newer files."""
_LISTING_SECONDS = 600
_CHECKPOINTS_IN_COMMIT = 1000


class FilesInput(Input[FilesConfig]):
    def __init__(self, config: FilesConfig, context: Context) -> None:
        super().__init__(config, context)
        self._remote = Remote(config, context.scratch)
        self._states = FileStates(context.checkpoints)
        self._settling = Settling()
        self._broken_downloads: Counter[str] = Counter()
        self._unreadable: dict[str, File] = {}
        """The files whose content these settings cannot read. They are tried again when they change."""
        self._warnings: dict[str, str] = {}
        self._reads = self._run()

    def open(self) -> None:
        self._remote.folder.open()

    def read(self) -> Read:
        return next(self._reads)

    def check(self) -> str:
        self.open()
        return self._remote.check()

    def close(self) -> None:
        self._remote.folder.close()
        self._reads.close()

    def classify(self, error: Exception) -> Failure | None:
        return self._remote.folder.classify(error)

    def _run(self) -> Step[None]:
        while True:
            listed = self._remote.files(lambda: self.context.allow(_LISTING_SECONDS))
            files = [file for file in listed if file.entry.size]  # An empty file is often about to be written.
            next_poll = time.monotonic() + seconds(self.config.poll)
            yield from self._track_missing({file.name for file in files})
            yield from self._work_on(files)
            yield self._commit(wait=max(0, next_poll - time.monotonic()))

    def _commit(self, **fields: Any) -> Read:
        return Read(checkpoints=self._states.take_changes(), **fields)

    def _track_missing(self, present: set[str]) -> Step[None]:
        """Notes which files have gone or come back, and forgets those that have been gone for long."""
        states, now = self._states, time.time()
        gone = sorted(states.by_name.keys() - present, key=lambda name: states[name].missing_since or now)
        too_many = set(gone[:-MAX_FILES])
        for name, state in list(states.by_name.items()):
            if name in present:
                if state.missing_since is not None:
                    states.update(name, missing_since=None)
            elif state.missing_since is None:
                self._note_gone(name)
            elif state.is_interrupted and state.problem != _problem_id(state.digest):
                yield self._report(name, state.digest, _unfinished(tr("it vanished"), state))
            elif name in too_many or now - state.missing_since > REMEMBERED_SECONDS:
                states.forget(name)
                for by_name in self._broken_downloads, self._unreadable, self._warnings:
                    by_name.pop(name, None)
            if len(states.changes) >= _CHECKPOINTS_IN_COMMIT:
                yield self._commit()

    def _note_gone(self, name: str) -> None:
        # A file that returns with the same size and time is not moved or deleted before its content is compared.
        entry = self._states[name].entry if self.config.after_read == "keep" else None
        self._states.update(name, entry=entry, missing_since=time.time())

    def _work_on(self, files: list[File]) -> Step[None]:
        known = {file.name for file in files if file.entry.is_same(self._states[file.name].entry)}
        new = [file for file in files if file.name not in known and file != self._unreadable.get(file.name)]
        settled = self._settling.observe(new)
        for file in [*(file for file in files if file.name in known), *settled]:
            is_read = file.name in known and self._states[file.name].done
            if not is_read and not (yield from self._read_file(file)):
                return
            state = self._states[file.name]
            if self.config.after_read != "keep" and state.done and file.entry.is_same(state.entry):
                yield from self._move_or_delete(file, state)

    def _read_file(self, file: File) -> Step[bool]:
        """Returns False if the newer files must wait for another try of this one."""
        with TemporaryDirectory(dir=self.context.scratch, ignore_cleanup_errors=True) as folder:
            local = Path(folder, "copy")
            try:
                digest = yield from _patiently(lambda: self._remote.download(file, local))
            except Exception as error:
                return (yield from self._after_failed_download(file, self._reconnect_after(error)))
            self._broken_downloads.pop(file.name, None)
            if digest is None:
                return True
            state = self._states[file.name]
            if state.digest == digest and state.done:
                self._states.update(file.name, entry=file.entry, problem="")
                yield self._commit()
            else:
                yield from self._send(file, local, digest)
        return True

    def _after_failed_download(self, file: File, failure: Failure) -> Step[bool]:
        with suppress(Failure):
            if not self._remote.is_unchanged(file):
                return True
        self._broken_downloads[file.name] += 1
        if isinstance(failure, Unavailable) and self._broken_downloads[file.name] < _DOWNLOAD_TRIES:
            return False
        yield self._report(file.name, str(file.entry), _not_read(failure))
        return True

    def _reconnect_after(self, error: Exception) -> Failure:
        """Explains an error that concerns only one file. If the server cannot be used at all, it raises."""
        failure = error if isinstance(error, Failure) else self.classify(error)
        if failure is None:
            raise error
        self._remote.folder.close()
        self._remote.folder.open()
        return failure

    def _send(self, file: File, local: Path, digest: str) -> Step[None]:
        """Sends the rows that are not yet committed."""
        name, state = file.name, self._states[file.name]
        if state.digest != digest:
            if state.is_interrupted:
                yield self._abandon(name, tr("it changed"))
            state = FileState()
        try:
            remaining = yield from _patiently(lambda: self._remaining(name, local, digest, state))
        except Misconfigured as error:
            self._unreadable[name] = file
            yield self._report(name, f"{digest} {error}", _not_read(error))
            return
        if remaining is None:
            yield self._abandon(name, tr("the settings for reading it changed"))
            yield from self._send(file, local, digest)
            return
        rows, rejected, is_done = state.rows, state.rejected, False
        while not is_done:
            batch = remaining.take()
            rows, rejected = rows + len(batch.messages) + len(batch.rejected), rejected + len(batch.rejected)
            is_done = batch.is_last
            self._states.put(name, FileState(file.entry, digest, rows, batch.line, rejected, is_done))
            yield self._commit(messages=batch.messages, rejected=batch.rejected, ahead=remaining.prepare)
        self.context.log.info("file read", file=name, rows=rows, rejected=rejected)  # verbatim

    def _remaining(self, name: str, local: Path, digest: str, state: FileState) -> "_Prefetched | None":
        """Skips the committed rows. Returns None if they do not end on the line where they did."""
        rows = file_rows(local, name, self.config, lambda warning: self._warn(name, warning))
        if state.rows and next(islice(rows, state.rows - 1, None), [None])[0] != state.line:
            return None
        return _Prefetched(batches(rows, name, digest, state.rows))

    def _abandon(self, name: str, cause: str) -> Read:
        """Gives up the rest of an interrupted file."""
        state = self._states[name]
        self._states.put(name, FileState())
        problem = join(". ", [_unfinished(cause, state), tr("It is read again from its start")])
        return self._report(name, f"{state.digest} {cause}", problem)

    def _move_or_delete(self, file: File, state: FileState) -> Step[None]:
        if self.config.after_read == "delete" and state.rejected:
            self._warn(
                file.name,
                trn(
                    "it is not deleted, because {count:,} of its rows is a dead letter",
                    "it is not deleted, because {count:,} of its rows are dead letters",
                    state.rejected,
                ),
            )
            return
        try:
            if self.config.after_read == "move":
                yield from _patiently(lambda: self._remote.move(file, state.digest))
            else:
                self._remote.folder.remove(file.path, file.entry)
        except Exception as error:
            self._warn(file.name, tr("it was read, but is still there: {error}", error=self._reconnect_after(error)))
        else:
            self._note_gone(file.name)
        yield self._commit()

    def _report(self, name: str, identity: str, problem: str) -> Read:
        """Warns of a problem with a whole file. It is also a dead letter, unless it has the last one's `identity`."""
        self._warn(name, problem)
        id = _problem_id(identity)
        if id == self._states[name].problem:
            return self._commit()
        self._states.update(name, problem=id)
        letter = dead_letter(name, id, b"", [(FILE_HEADER, name.encode())])
        return self._commit(rejected=[(letter, join(": ", [name, problem]))])

    def _warn(self, name: str, warning: str) -> None:
        if self._warnings.get(name) != warning:
            self._warnings[name] = warning
            self.context.warn(join(": ", [name, warning]))


class _Prefetched:
    """Holds the next batch, so that it can be made while the last one is committed."""

    def __init__(self, batches: Iterator[RowBatch]) -> None:
        self._batches = batches
        self._ready: deque[RowBatch] = deque()
        self.prepare()

    def prepare(self) -> None:
        if not self._ready:
            self._ready.extend(islice(self._batches, 1))

    def take(self) -> RowBatch:
        self.prepare()
        return self._ready.popleft()


def _patiently(work: Callable[[], T]) -> Step[T]:
    """Runs long work on a thread, and yields meanwhile, so that the copy can stop and is not taken for hung."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    while not wait([result], timeout=0.5).done:
        yield Read()
    return result.result()


def _problem_id(identity: str) -> str:
    return hashlib.sha256(identity.encode()).hexdigest()[:12]


def _not_read(cause: Failure) -> str:
    return tr("the file was not read: {cause}", cause=cause)


def _unfinished(cause: str, state: FileState) -> str:
    return tr(
        "{cause} after its first {rows:,} rows, up to line {line}, were sent. The rest of them were not",
        cause=cause,
        rows=state.rows,
        line=state.line,
    )
