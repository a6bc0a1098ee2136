"""Tests files on OpenSSH, Samba and the Cloud Storage emulator as sources."""

import sys
from typing import NamedTuple

import httpx
import pytest

from tests.support.file_destinations import openssh, samba  # noqa: F401
from tests.support.gcs import GcsBucket, gcs_port  # noqa: F401


class Server(NamedTuple):
    kind: str
    settings: dict
    credentials: dict
    wrong_credentials: dict
    write: object


@pytest.fixture(params=["sftp", "smb", "gcs"])
def server(request):
    if request.param == "gcs":
        with GcsBucket(request.getfixturevalue("gcs_port")) as bucket:

            def upload(name, text):
                where, query = f"{bucket.url}/upload/storage/v1/b/{bucket.name}/o", {"uploadType": "media"}
                httpx.post(
                    where, params=query | {"name": f"in/{name}"}, content=text, trust_env=False
                ).raise_for_status()

            settings = {"url": bucket.proxy.url, "bucket": bucket.name, "folder": "in"}
            yield Server(
                "gcs", settings, {"credentials": bucket.proxy.key}, {"credentials": bucket.proxy.wrong_key}, upload
            )
        return
    daemon = request.getfixturevalue({"sftp": "openssh", "smb": "samba"}[request.param])
    folder = daemon.new_folder()

    def write(name, text):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)

    yield Server(request.param, daemon.settings(folder), daemon.credentials(), daemon.wrong_credentials(), write)


def test_files_on_a_server_are_checked_and_loaded(medallion, server):
    def tasks(path, **task):
        source = server.settings | {name: {"secret": name} for name in server.credentials} | {"path": path}
        return [{"bronze": "t", "source": {server.kind: source}, "load": "incremental", **task}]

    def new_rows(path, **task):
        return medallion.succeed(tasks(path, **task))["bronze:t"].new_rows

    medallion.secrets |= server.credentials
    server.write("vendas 2024/março.csv", "id\n1\n2\n")
    server.write("a/b/big.csv", "id,text\n" + f"3,{'x' * 1000}\n" * 2500)
    server.write("notes.txt", "")
    assert new_rows("vendas 2024/março.csv", max_age="1h") == 2
    assert new_rows("**/*.csv") == 2502
    assert new_rows("**/*.csv") == 0
    server.write("vendas 2024/março.csv", "id\n1\n4\n")
    assert new_rows("**/*.csv") == 2
    assert medallion.rows("select _source, max(id), count(*) from bronze.t group by 1 order by 1") == [
        ("a/b/big.csv", "3", 2500),
        ("vendas 2024/março.csv", "4", 2),
    ]

    assert f"nothing.csv does not exist in {server.kind}://" in medallion.failure(tasks("nothing.csv"))
    assert "no file matches" in medallion.failure(tasks("nowhere/*.csv"))
    assert "notes.txt is empty" in medallion.failure(tasks("*.txt"))
    assert "older than max_age" in medallion.failure(tasks("a/*/big.csv", max_age="1ms"))
    medallion.secrets |= server.wrong_credentials
    run = medallion.run(tasks("**/*.csv"))
    assert (run.tasks[0].state, run.tasks[0].source_step) == ("failed", "validate")
    assert "refused" in run.reason


def test_a_missing_driver_gives_the_install_command(medallion, monkeypatch):
    monkeypatch.setitem(sys.modules, "smbclient", None)
    source = {"host": "127.0.0.1", "share": "s", "username": "u", "password": "p", "path": "a.csv"}
    assert "pip install 'duto[smb]'" in medallion.failure([{"bronze": "t", "source": {"smb": source}}])
