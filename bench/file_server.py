"""What the SFTP and SMB jobs share: a server whose folders are on this machine."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

from bench.files import FileJob
from tests.support.file_daemons import FileDaemon


class FileServerJob(FileJob):
    daemon: ClassVar[type[FileDaemon]]

    def start(self) -> None:
        self._server = self.resources.enter_context(self.daemon())
        self._folders: dict[str, Path] = {}

    def node_settings(self, place: str) -> dict[str, Any]:
        secrets = {name: self.testbed.secret(value) for name, value in self._server.credentials().items()}
        return self._new_folder(place) | secrets

    def bare_settings(self, place: str) -> dict[str, Any]:
        return self._new_folder(place) | self._server.credentials()

    def contents(self, place: str) -> Iterable[bytes]:
        return (path.read_bytes() for path in self._folders[place].rglob("*") if path.is_file())

    def _new_folder(self, place: str) -> dict[str, Any]:
        self._folders[place] = self._server.new_folder()
        return self._server.settings(self._folders[place])
