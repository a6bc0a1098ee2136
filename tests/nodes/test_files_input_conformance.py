# ruff: noqa: F811

import json
import re
from contextlib import closing
from itertools import chain
from pathlib import Path

import pytest

from duto_runtime.testing import InputConformance, Origin
from duto_runtime.testing.rig import Rig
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
    def origin(self, openssh):
        return CsvFiles(openssh)


@pytest.mark.soak
@pytest.mark.parametrize(
    ("name", "start", "row", "end"),
    [
        ("a.csv", "id,text\n", "{},{}\n", "0,\n"),
        ("a.ndjson", "", '{{"id":"{}","text":"{}"}}\n', '{"id":"0"}'),
        ("a.json", '{"data":[', '{{"id":"{}","text":"{}"}},', '{"id":"0"}]}'),
    ],
    ids=["csv", "ndjson", "json"],
)
def test_a_file_larger_than_the_nodes_memory_arrives_once_through_kills(
    openssh, bootstrap_servers, tmp_path, name, start, row, end
):
    count, folder = 400_000, DaemonFolder(openssh)
    with (folder.base / name).open("w") as file:
        file.writelines(chain([start], (row.format(id, "x" * 900) for id in range(count - 1, 0, -1)), [end]))
    sftp = folder.settings | folder.credentials | {"path": "a.*"}
    with closing(Rig(tmp_path, bootstrap_servers, "input.files")) as rig:
        rig.change(config={"sftp": sftp, "key": "id", "poll": "100ms", "after_read": "delete"})
        for _ in range(2):
            copy = rig.start()
            rig.wait(lambda copy=copy: getattr(copy.report().activity, "written", 0) > 50_000, "a part of the file")
            copy.popen.kill()
        assert (folder.base / name).exists()
        copy = rig.start()
        rig.wait(lambda: not (folder.base / name).exists(), "the file to be deleted")
        status = Path(f"/proc/{copy.popen.pid}/status").read_text()
        assert int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) < 300_000
        print(re.search(r"VmHWM.*", status)[0])
        topic = rig.spec.targets[""].name
        rig.wait_decided(topic)
        assert sorted(int(message.key) for message in rig.read(topic)) == list(range(count))
        assert rig.dead_letters() == []
