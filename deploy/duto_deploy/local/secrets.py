"""Writes secrets to files, which are kept off the disk where the machine allows it."""

import os
import shutil
import tempfile
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from duto_i18n import tr

_PREFIX = "duto-secrets-"


def secrets_pattern(shared: Collection[str] = ()) -> Path:
    """Returns where secrets' folders are made, with `*` for the rest of a name.

    It avoids the `shared` folders, in which functions may write.
    """
    memory = (os.environ.get("XDG_RUNTIME_DIR", ""), "/dev/shm")
    usable = (path for path in memory if os.access(path, os.W_OK) and os.path.realpath(path) not in shared)
    return Path(next(usable, None) or tempfile.gettempdir(), f"{_PREFIX}*")


class SecretFolders:
    """Makes each copy's secrets folder, all under one private folder.

    That folder's path is written to the file `note`, so that the next run can remove what a kill has left.
    """

    def __init__(self, note: Path, shared: Collection[str] = ()) -> None:
        self._shared = shared
        self._root_record = note
        self._root: Path | None = None
        self.clear()

    def create(self, secrets: Mapping[str, str]) -> Path:
        """Makes a folder with one file per secret. The caller removes it when it is done."""
        for name in secrets:
            if Path(name).name != name:
                raise ValueError(tr("the secret name {name} is not a file name", name=repr(name)))
        folder = Path(tempfile.mkdtemp(dir=self._private_root()))
        try:
            for name, value in secrets.items():
                (folder / name).touch(mode=0o600)
                (folder / name).write_bytes(value.encode())
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        return folder

    def clear(self) -> None:
        with suppress(FileNotFoundError):
            root = Path(os.fsdecode(self._root_record.read_bytes()))
            if root.name.startswith(_PREFIX) and _is_ours(root):
                shutil.rmtree(root, ignore_errors=True)
            self._root_record.unlink()
        self._root = None

    def _private_root(self) -> Path:
        if self._root is None or not _is_ours(self._root):  # logging out empties a user's memory file systems
            root = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=secrets_pattern(self._shared).parent))
            self._root_record.write_bytes(bytes(root))
            self._root = root
        return self._root


def _is_ours(path: Path) -> bool:
    try:
        return path.lstat().st_uid == os.geteuid()
    except OSError:
        return False
