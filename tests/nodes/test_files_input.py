"""Tests which files the files Input reads, and what it does with them afterwards, on real servers."""

# ruff: noqa: F811

import os
import threading
import time
from pathlib import PurePosixPath

import pytest
from pydantic import ValidationError

from duto_nodes.connections.s3 import uploads
from duto_nodes.inputs.files import FilesConfig, batches, node, settling
from duto_runtime import Message, Misconfigured, Unavailable
from tests.support.file_destinations import openssh, samba  # noqa: F401
from tests.support.files_input import FilesRun
from tests.support.gcs import gcs_port, refusal  # noqa: F401
from tests.support.remote_files import DaemonFolder, server  # noqa: F401


def csv(*ids):
    return "".join(f"{id},x\n" for id in ("id", *ids)).encode()


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts an Input that commits two rows at a time, and whose polls may follow each other at once."""
    monkeypatch.setattr(settling, "MIN_SECONDS", 0)
    monkeypatch.setattr(batches, "MAX_ROWS", 2)
    runs = []

    def start(server, path="*.csv", **settings):
        runs.append(FilesRun(server, tmp_path, path, **settings))
        runs[-1].restart()
        return runs[-1]

    yield start
    for run in runs:
        run.close()


@pytest.fixture
def sftp(openssh):
    return DaemonFolder(openssh)


def write_at(folder, name, content, modified):
    folder.write(name, content)
    os.utime(folder.base / name, (modified, modified))


def test_each_server_has_its_files_read_moved_and_deleted(server, start):
    server.write("entrada/sp/março 1.csv", csv(1, 2, 3))
    server.write("lidos/sp/março 1.csv", csv(7, 8, 9))
    run = start(server, "entrada/**/*.csv", after_read="move", move_to="lidos")
    before = server.files()
    assert "1 file matches entrada/**/*.csv" in (summary := run.new_node().check())
    assert summary.endswith("may read the newest, entrada/sp/março 1.csv; may move files to lidos")
    assert server.files() == before
    run.poll()
    assert run.messages[2].headers == [("duto-file", "entrada/sp/março 1.csv".encode()), ("duto-line", b"4")]
    assert run.take() == ["1", "2", "3"]
    (renamed,) = server.files().keys() - before.keys()
    assert renamed.startswith("lidos/sp/março 1-")
    assert server.files() == (archive := {"lidos/sp/março 1.csv": csv(7, 8, 9), renamed: csv(1, 2, 3)})

    server.write("entrada/sp/março 1.csv", csv(1, 2, 3))
    server.write("entrada/rj/a.csv", csv(4))
    run.poll()
    assert (run.take(), server.files()) == (["4"], archive := archive | {"lidos/rj/a.csv": csv(4)})

    assert run.new_node(after_read="delete", move_to=None).check().endswith(" yet; may delete files")
    server.write("entrada/good.csv", csv(5))
    server.write("entrada/bad.csv", bad := csv(6) + b"7\n")
    run.poll(4)
    assert (sorted(run.take()), server.files()) == (["5", "6"], archive | {"entrada/bad.csv": bad})
    assert run.take_reasons() == ["entrada/bad.csv, line 3: the header has 2 fields, and the row has 1"]
    assert run.warnings == ["entrada/bad.csv: it is not deleted, because 1 of its rows is a dead letter"]


@pytest.mark.parametrize("after", [{"after_read": "delete"}, {"after_read": "move", "move_to": "lidos"}])
def test_a_kill_after_the_commit_is_made_up_for_and_a_changed_file_stays(server, start, after):
    server.write("a.csv", csv(1))
    run = start(server, **after)
    run.until_rows()
    assert "a.csv" in server.files()
    run.restart()
    run.poll(1)
    assert (run.take(), "a.csv" in server.files()) == (["1"], False)

    server.write("b.csv", csv(2, 3, 4))
    run.until_rows()
    server.write("b.csv", csv(5))
    run.poll(1)
    assert (run.take(), server.files()["b.csv"]) == (["2", "3", "4"], csv(5))
    run.poll()
    assert (run.take(), "b.csv" in server.files(), run.letters, run.warnings) == (["5"], False, [], [])


def test_each_file_is_read_once_whatever_its_time_and_waiting_files_go_oldest_first(sftp, start):
    now = int(time.time())
    write_at(sftp, "b.csv", csv("b"), now)
    run = start(sftp)
    run.poll()
    for name, modified in ("a10", now), ("a9", now), ("c", now - 86400), (".partial", now):
        write_at(sftp, f"{name}.csv", csv(name), modified)
    sftp.write(os.fsdecode("relatório.csv".encode("latin-1")), csv("r"))
    run.poll()
    assert run.messages[-1].header("duto-file") == rb"relat\xf3rio.csv"
    run.restart()
    run.poll()
    assert run.take() == ["b", "c", "a9", "a10", "r"]

    write_at(sftp, "b.csv", csv("b"), now + 5)
    write_at(sftp, "c.csv", csv("d"), now + 5)
    run.poll()
    assert (run.take(), run.letters, len(sftp.files())) == (["d"], [], 6)


def test_a_file_waits_until_two_polls_have_found_it_unchanged(sftp, start):
    run = start(sftp, "a.csv", after_read="delete")
    sftp.write("a.csv", b"")
    run.poll(4)
    for ids in [1], [1, 2]:
        assert "a.csv" in sftp.files()
        sftp.write("a.csv", csv(*ids))
        run.poll(2)
        assert run.take() == []
    run.poll(1)
    assert (run.take(), run.letters) == (["1", "2"], [])


def test_a_file_that_changes_during_its_download_is_not_sent_and_a_stale_listing_hides_none(sftp, start, monkeypatch):
    sftp.write("a.csv", csv(1))
    run = start(sftp)
    folder = run.node._remote.folder
    get, entries = folder.get, folder.entries
    stale = entries(PurePosixPath())
    monkeypatch.setattr(folder, "get", lambda *args: (get(*args), sftp.write("a.csv", csv(1, 2))))
    monkeypatch.setattr(folder, "entries", lambda _: stale)
    run.poll()
    assert run.take() == []
    monkeypatch.setattr(folder, "get", get)
    run.poll()
    assert run.take() == ["1", "2"]


def test_files_that_are_away_for_a_while_are_not_sent_again_and_those_that_are_gone_are_forgotten(
    sftp, start, monkeypatch
):
    sftp.write("entrada/a.csv", csv(1))
    run = start(sftp, "entrada/*.csv")
    run.poll()
    inbox, away = sftp.base / "entrada", sftp.base / "away"
    inbox.chmod(0)
    with pytest.raises(Misconfigured, match=r"cannot list entrada .* permission denied"):
        run.poll()
    inbox.chmod(0o777)
    inbox.rename(away)
    run.restart()
    run.poll()
    away.rename(inbox)
    run.poll()
    assert run.take() == ["1"]
    assert not run.step().checkpoints
    inbox.rename(away)
    monkeypatch.setattr(node, "REMEMBERED_SECONDS", 0)
    run.poll(2)
    assert run.checkpoints == {}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'Relatório\n\nid;x\n1;"a\nb"\n2;b\nbad\n3;c\n4;d\n5;e\n'),
        ("a.ndjson", '{"id":"1"}\n{"id":"2"}\n\nbad\n{"id":"3"}\n{"id":"4"}\n{"id":"5"}'),
        ("a.json", '{"data":[{"id":"1"},{"id":"2"},"bad",{"id":"3"},{"id":"4"},{"id":"5"}]}'),
    ],
)
def test_a_restart_after_every_commit_loses_and_repeats_no_row(sftp, start, name, content):
    sftp.write(name, content)
    run = start(sftp, "a.*", after_read="delete")
    for _ in range(3):
        run.until_rows()
        run.restart()
    run.poll()
    assert (run.take(), len(run.letters), list(sftp.files())) == (list("12345"), 1, [name])


def test_a_file_that_changes_or_vanishes_in_the_middle_while_the_node_is_down_is_reported(sftp, start):
    sftp.write("a.csv", csv(1, 2, 3))
    run = start(sftp)
    run.until_rows()
    for lose in (path := sftp.base / "a.csv").unlink, path.touch:
        lose()
        run.restart()
        run.poll()
    unfinished = "after its first 2 rows, up to line 3, were sent. The rest of them were not"
    assert run.take_reasons() == [f"a.csv: it vanished {unfinished}"]
    sftp.write("a.csv", csv(1, 2, 3))
    run.poll()
    assert run.take() == ["1", "2", "3"]

    sftp.write("b.csv", csv(1, 2, 3))
    run.until_rows()
    sftp.write("b.csv", csv(4, 5, 6, 7))
    run.restart()
    run.until_rows()
    assert run.take_reasons() == [f"b.csv: it changed {unfinished}. It is read again from its start"]
    run.restart(skip_rows=2)
    run.poll()
    assert "the settings for reading it changed" in run.take_reasons()[0]
    assert [message.header("duto-line") for message in run.messages[4:]] == [b"4", b"5"]


def test_an_unreadable_file_sends_nothing_holds_up_no_other_and_is_read_after_the_fix(sftp, start):
    ids = [*map(str, range(5000)), "São"]
    sftp.write("1.csv", csv(*ids).decode().encode("latin-1"))
    sftp.write("2.csv", csv("private"))
    sftp.write("3.csv", csv("fine"))
    (sftp.base / "2.csv").chmod(0)
    run = start(sftp, after_read="delete")
    run.poll(4)
    run.restart()
    run.poll()
    assert (run.take(), sorted(path.name for path in sftp.base.iterdir())) == (["fine"], ["1.csv", "2.csv"])
    encoding, permission = run.take_reasons()
    assert encoding.startswith("1.csv: the file was not read: it is not utf-8 text. Set `encoding`")
    assert permission.startswith("2.csv: the file was not read: cannot read 2.csv")
    assert run.warnings == [encoding, permission] * 2
    with pytest.raises(Misconfigured, match=r"cannot read 2.csv .* permission denied"):
        run.new_node().check()

    (sftp.base / "2.csv").chmod(0o666)
    run.restart(encoding="latin-1")
    run.poll()
    assert (run.take(), run.letters, sftp.files()) == ([*ids, "private"], [], {})


def test_a_download_that_keeps_breaking_holds_up_newer_files_for_three_polls(sftp, start, monkeypatch):
    sftp.write("1.csv", csv(1))
    sftp.write("2.csv", csv(2))
    run = start(sftp)
    get = (folder := run.node._remote.folder).get

    def breaking(path, local):
        if path.name == "1.csv":
            raise Unavailable("the connection was lost")
        get(path, local)

    monkeypatch.setattr(folder, "get", breaking)
    run.poll(4)
    assert (run.take(), run.letters) == ([], [])
    run.poll(2)
    assert (run.take(), run.take_reasons()) == (["2"], ["1.csv: the file was not read: the connection was lost"])
    monkeypatch.setattr(folder, "get", get)
    run.poll(1)
    assert run.take() == ["1"]


def test_reads_keep_returning_during_a_long_download(sftp, start, monkeypatch):
    sftp.write("a.csv", csv(1))
    run = start(sftp)
    get, finish = (folder := run.node._remote.folder).get, threading.Event()
    monkeypatch.setattr(folder, "get", lambda *args: finish.wait(60) and get(*args))
    run.poll(2)
    assert not run.step().messages
    finish.set()
    run.poll(1)
    assert run.take() == ["1"]


def test_a_move_that_is_not_allowed_fails_the_check_warns_and_is_tried_again(sftp, start):
    sftp.write("a.csv", csv(1))
    (archive := sftp.base / "lidos").mkdir(mode=0o555)
    run = start(sftp, after_read="move", move_to="lidos")
    with pytest.raises(Misconfigured, match=r"cannot move a test file from . to lidos .* create, rename and remove"):
        run.new_node().check()
    run.poll(4)
    (warning,) = run.warnings
    assert warning.startswith("a.csv: it was read, but is still there: cannot move a.csv to lidos/a.csv")
    archive.chmod(0o777)
    run.poll(1)
    assert (run.take(), list(sftp.files())) == (["1"], ["lidos/a.csv"])


@pytest.mark.parametrize("server", ["gcs", "s3"], indirect=True)
def test_a_move_in_a_bucket_that_may_not_delete_makes_one_copy_and_ends_once_it_may(server, start, monkeypatch):
    monkeypatch.setattr(uploads, "MULTIPART_BYTES", 5 * 2**20)
    server.write("a.csv", content := csv(1) + b"," * 6 * 2**20)
    run = start(server, after_read="move", move_to="lidos")
    allowed = run.settings[server.kind]
    if server.kind == "gcs":
        server.bucket.proxy.intercept = lambda request: refusal(403, "No") if request.method == "DELETE" else None
    else:
        actions = "s3:GetObject", "s3:ListBucket", "s3:PutObject", "s3:AbortMultipartUpload"
        run.settings["s3"] = allowed | server.bucket.temporary_key(*actions)
    with pytest.raises(Exception, match=r"403|AccessDenied"):
        run.new_node().check()
    run.poll(4)
    assert {"gcs": "needs storage.objects.delete", "s3": "needs s3:DeleteObject"}[server.kind] in run.warnings[-1]
    assert sorted(server.files()) == ["a.csv", "lidos/a.csv"]
    if server.kind == "gcs":
        server.bucket.proxy.intercept = lambda request: None
    run.restart(**{server.kind: allowed})
    run.poll(1)
    assert (run.take(), server.files() == {"lidos/a.csv": content}) == (["1"], True)


def config(path="entrada/*.csv", **settings):
    return FilesConfig.model_validate({"gcs": {"bucket": "acme", "path": path}, **settings})


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"gcs": None}, "exactly one of sftp, smb, gcs, s3"),
        ({"after_read": "move"}, "go together"),
        ({"move_to": "lidos"}, "go together"),
        ({"after_read": "move", "move_to": "../lidos"}, "within `folder`"),
        ({"after_read": "move", "move_to": "./Entrada/"}, "would be read again"),
        ({"after_read": "move", "move_to": "entrada/lidos", "path": "entrada/**"}, "would be read again"),
        ({"after_read": "move", "move_to": "lidos", "path": "*/a.csv"}, "would be read again"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, error):
    with pytest.raises(ValidationError, match=error):
        config(**settings)


def test_the_traits_and_sample_keys_follow_the_key():
    assert config(after_read="move", move_to="entrada\\lidos").move_to == "entrada/lidos"
    assert (config().traits().keyless, config().traits().single_copy) == (True, True)
    assert (config(key="id").traits().keyless, config(key="id").traits().key_fields) == (False, ("id",))
    assert config(key="id").key_of(Message(None, b'{"id":"007"}')) == b"007"
