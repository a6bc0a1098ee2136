"""Tests files on OpenSSH, Samba, MinIO and the Cloud Storage emulator as sources."""

import sys

from tests.support.file_destinations import openssh, samba  # noqa: F401
from tests.support.gcs import gcs_port  # noqa: F401
from tests.support.remote_files import server  # noqa: F401


def test_files_on_a_server_are_checked_and_loaded(medallion, server):  # noqa: F811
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
    assert ("Check password" if server.kind == "s3" else "refused") in run.reason


def test_a_missing_driver_gives_the_install_command(medallion, monkeypatch):
    monkeypatch.setitem(sys.modules, "smbclient", None)
    source = {"host": "127.0.0.1", "share": "s", "username": "u", "password": "p", "path": "a.csv"}
    assert "pip install 'duto[smb]'" in medallion.failure([{"bronze": "t", "source": {"smb": source}}])
