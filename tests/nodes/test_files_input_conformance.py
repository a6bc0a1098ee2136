import json

import pytest

from duto_runtime.testing import InputConformance, Origin
from tests.support.file_destinations import openssh  # noqa: F401
from tests.support.remote_files import DaemonFolder


class CsvFiles(Origin):
    """Adds a Latin-1 file to a folder on OpenSSH for each group of items."""

    type = "input.files"

    def __init__(self, daemon):
        self.port = daemon.port
        self._folder = DaemonFolder(daemon)
        self._files = self._items = 0

    def config(self, port):
        secrets = {name: {"secret": name} for name in self._folder.credentials}
        sftp = self._folder.settings | secrets | {"port": port, "path": "entrada/*.csv"}
        moving = {"after_read": "move", "move_to": "lidos"}
        return {"sftp": sftp, "encoding": "latin-1", "key": "loja", "poll": "100ms", **moving}

    def secrets(self, port):
        return self._folder.credentials

    def wrong_secrets(self, port):
        return self._folder.wrong_credentials

    def add(self, count):
        self._write(f"{number:05};{number % 3};São João" for number in range(self._items, self._items + count))
        self._items += count
        return self._items

    def add_unreadable(self):
        self._write(["1;2"])
        return b"1;2"

    def numbers(self, messages):
        rows = [json.loads(message.value) for message in messages]
        assert [(row["loja"].encode(), row["cidade"]) for row in rows] == [(each.key, "São João") for each in messages]
        return [int(row["id"]) for row in rows]

    def _write(self, rows):
        self._files += 1
        self._folder.write(f"entrada/{self._files}.csv", "\r\n".join(["id;loja;cidade", *rows]).encode("latin-1"))


class TestFilesOnSftp(InputConformance):
    @pytest.fixture
    def origin(self, openssh):  # noqa: F811
        return CsvFiles(openssh)
