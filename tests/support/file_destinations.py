"""Provides fixtures for OpenSSH and Samba, and a folder on either as a `Destination`."""

import shutil

import pytest

from duto_runtime.testing import Destination
from tests.support.file_daemons import OpenSsh, Samba
from tests.support.servers import obtaining


@pytest.fixture(scope="module")
def openssh():
    with obtaining():
        server = OpenSsh()
    with server:
        yield server


@pytest.fixture(scope="module")
def samba():
    with obtaining():
        server = Samba()
    with server:
        yield server


class FolderDestination(Destination):
    """`FolderDestination(openssh)` or `FolderDestination(samba)`: NDJSON files in a new folder."""

    carries = frozenset({"null"})
    most_connections = 1

    def __init__(self, server):
        self.type = server.type
        self.port = server.port
        self.folder = server.new_folder()
        self._server = server

    def config(self, port):
        credentials = {name: {"secret": self._secret(name)} for name in self._server.credentials()}
        return self._server.settings(self.folder) | credentials | {"port": port, "roll_age": "200ms"}

    def secrets(self, port):
        return {self._secret(name): value for name, value in self._server.credentials().items()}

    def wrong_secrets(self, port):
        return {self._secret(name): value for name, value in self._server.wrong_credentials().items()}

    def refused_value(self):
        return b"no JSON"

    def received(self):
        files = sorted(self.folder.rglob("*.ndjson"), key=lambda file: file.name)
        lines = (line for file in files for line in file.read_bytes().splitlines())
        return [None if line.endswith(b'"_deleted":true}') else line for line in lines]

    def clear(self):
        for child in self.folder.iterdir():
            shutil.rmtree(child)

    def _secret(self, setting):
        return f"{self.type.removeprefix('output.')}-{setting.replace('_', '-')}"
