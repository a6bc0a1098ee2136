"""Holds the tests that SFTP and SMB must both pass, against their real servers."""

import os
import random
import socket
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import PurePosixPath

import psutil
import pytest

from duto_runtime import Misconfigured, Unavailable
from duto_runtime.testing import OutputConformance
from duto_runtime.testing.gate import Gate
from tests.support.file_destinations import FolderDestination
from tests.support.waiting import wait_for

NAME = PurePosixPath("pedidos.csv")


def names(base):
    return sorted(str(path.relative_to(base)) for path in base.rglob("*") if path.is_file())


def connections_to(port):
    return [each.laddr.port for each in psutil.Process().net_connections() if each.raddr and each.raddr.port == port]


class Killed(BaseException):
    """Skips every clean-up, as the death of the process would."""


class FileServerConformance(OutputConformance):
    """Subclass it with the fixture `server`."""

    @pytest.fixture
    def destination(self, server):
        return FolderDestination(server)

    def test_it_resumes_by_itself_after_five_attempts_on_a_read_only_folder(self, trial):
        trial.destination.folder.chmod(0o555)
        trial.send(10)
        copy = trial.start()
        trial.rig.wait(lambda: copy.failures() >= 5, "five attempts")
        assert (copy.report().state, "denied" in copy.report().error) == ("failing", True)
        trial.destination.folder.chmod(0o755)
        trial.require_all()
        trial.rig.wait(lambda: trial.gate.connections == 1, "the attempts' connections to close")
        assert (len(names(trial.destination.folder)), trial.rig.dead_letters()) == (1, [])


class FolderCases:
    """Subclass it with the fixture `server`, and `make`, which turns settings into a `Folder`."""

    @pytest.fixture
    def base(self, server):
        return server.new_folder()

    @pytest.fixture
    def connect(self, server, base):
        with ExitStack() as stack:

            def connected(**changes):
                folder = stack.enter_context(closing(self.make(server.settings(base) | server.credentials() | changes)))
                folder.open()
                return folder

            yield connected

    @pytest.fixture
    def local(self, tmp_path):
        (path := tmp_path / "local").write_bytes(random.Random(1).randbytes(200_001))
        return path

    @pytest.fixture
    def gate(self, server):
        gate = Gate(server.port)
        gate.open()
        yield gate
        gate.shut()


class SharedFolderCases(FolderCases):
    @pytest.mark.parametrize("size", [0, 32 * 1024, 2**20 + 1])
    def test_a_file_goes_in_and_comes_out_whole(self, connect, base, local, size):
        local.write_bytes(content := random.Random(size).randbytes(size))
        folder, path = connect(), PurePosixPath("São Paulo/2031/ação 😀 %s $HOME.csv")
        assert folder.size(path) is None
        assert folder.put(local, path, "text/csv")
        assert (names(base), (base / path).read_bytes(), folder.size(path)) == ([str(path)], content, size)
        folder.get(path, copy := local.with_name("copy"))
        assert copy.read_bytes() == content

    def test_memory_does_not_grow_with_the_file(self, connect, local):
        os.truncate(local, 40_000_000)
        folder = connect()
        tracemalloc.start()
        try:
            folder.put(local, NAME, "text/csv")
            folder.get(NAME, local)
            assert tracemalloc.get_traced_memory()[1] < 25_000_000
        finally:
            tracemalloc.stop()
        assert local.stat().st_size == 40_000_000

    def test_a_name_may_be_as_long_as_the_server_allows(self, connect, base, local):
        name = "p" * 251 + ".csv"
        assert connect().put(local, PurePosixPath(name), "text/csv")
        assert names(base) == [name]

    def test_a_file_that_exists_is_left_alone(self, connect, base, local):
        (base / NAME).write_text("theirs")
        assert not connect().put(local, NAME, "text/csv")
        assert (names(base), (base / NAME).read_text()) == ([str(NAME)], "theirs")

    def test_a_file_that_arrives_just_before_the_rename_is_left_alone(self, connect, base, local):
        folder = connect()
        rename = folder._rename
        folder._rename = lambda old, new: ((base / NAME).write_text("theirs"), rename(old, new))
        assert not folder.put(local, NAME, "text/csv")
        assert (names(base), (base / NAME).read_text()) == ([str(NAME)], "theirs")

    def test_of_copies_that_send_one_file_at_once_exactly_one_places_it(self, connect, base, local):
        folders, paths = [connect() for _ in range(3)], [PurePosixPath(f"{n}/a/b.csv") for n in range(5)]
        with ThreadPoolExecutor(3) as pool:
            for path in paths:
                puts = [pool.submit(folder.put, local, path, "text/csv") for folder in folders]
                assert sorted(put.result() for put in puts) == [False, False, True]
                assert (base / path).read_bytes() == local.read_bytes()
        assert names(base) == list(map(str, paths))

    def test_what_crashes_leave_matches_no_reader_and_does_not_pile_up(self, connect, server, base, local):
        def die(old, new):
            raise Killed

        def crash(name):
            before, folder = set(base.iterdir()), connect()
            folder._rename = die
            with pytest.raises(Killed):
                folder.put(local, PurePosixPath(name), "text/csv")
            folder.close()
            (left,) = set(base.iterdir()) - before
            return left

        *_, under_way, abandoned = map(crash, ["a.csv", "b.csv", "b.csv", "another copy's.csv", "never again.csv"])
        assert [name for name in names(base) if "csv" in name or not name.startswith(".")] == []
        (theirs := base / ".duto-notes.part").touch()
        for old in (abandoned, server.own(theirs)):
            os.utime(old, (time.time() - 25 * 3600,) * 2)
        folder = connect()
        assert all(folder.put(local, PurePosixPath(name), "text/csv") for name in ("a.csv", "b.csv"))
        assert names(base) == sorted([under_way.name, theirs.name, "a.csv", "b.csv"])

    def test_the_next_file_arrives_whole_and_once_after_the_server_drops_the_idle_connection(
        self, connect, server, base, local
    ):
        folder = connect()
        for number in range(2):
            (port,) = connections_to(server.port)
            for worker in server.workers():
                with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                    if worker.name() not in ("smbd-notifyd", "cleanupd"):
                        worker.kill()
            wait_for(lambda port=port: not _is_established(port), what="the connection to drop")
            assert folder.put(local, PurePosixPath(f"{number}.csv"), "text/csv")
        assert names(base) == ["0.csv", "1.csv"]
        assert {(base / name).read_bytes() for name in names(base)} == {local.read_bytes()}

    def test_a_connection_lost_in_mid_file_shows_no_file_and_the_retry_cleans_up(self, connect, gate, base, local):
        os.truncate(local, 8_000_000)
        folder = connect(port=gate.port)
        assert folder.put(local, PurePosixPath("first.csv"), "text/csv")
        (base / "first.csv").unlink()
        feed = folder._watchdog.feed
        folder._watchdog.feed = lambda: (feed(), names(base) and gate.shut())
        with pytest.raises(Unavailable, match=r"cannot write pedidos\.csv"):
            folder.put(local, NAME, "text/csv")
        assert [name.startswith(".duto-") for name in names(base)] == [True]
        folder._watchdog.feed = feed
        gate.open()
        assert folder.put(local, NAME, "text/csv")
        wait_for(lambda: names(base) == [str(NAME)], what="the temporary to go")

    @pytest.mark.parametrize("reopening", [False, True])
    def test_delivery_resumes_after_five_attempts_on_a_read_only_folder_and_nothing_leaks(
        self, connect, server, base, local, reopening
    ):
        def held():
            own = {thread for thread in threading.enumerate() if thread not in threads}
            return len(connections_to(server.port)), len(own), len(set(server.workers()) - workers)

        threads, workers = set(threading.enumerate()), set(server.workers())
        folder = connect()
        folder.put(local, PurePosixPath("first.csv"), "text/csv")
        before = held()
        base.chmod(0o555)
        for _ in range(5):
            with pytest.raises(Misconfigured, match=f"cannot write pedidos.csv in .*denied. Let {server.username}"):
                folder.put(local, NAME, "text/csv")
            if reopening:
                folder.close()
                folder = connect()
        base.chmod(0o755)
        assert folder.put(local, NAME, "text/csv")
        assert (names(base), (base / NAME).read_bytes()) == (["first.csv", str(NAME)], local.read_bytes())
        wait_for(lambda: all(now <= then for now, then in zip(held(), before, strict=True)), what=f"{before} again")
        folder.close()
        wait_for(lambda: held()[:2] == (0, 0), what="the connection and its threads to end")

    def test_a_server_that_never_answers_times_out(self, connect):
        with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(Unavailable, match=r"no answer|timeout"):
            connect(port=silent.getsockname()[1], timeout="300ms")

    def test_a_server_that_freezes_in_mid_file_times_out(self, connect, server, base, local):
        os.truncate(local, 30_000_000)
        folder = connect()
        frozen, feed = [], folder._watchdog.feed

        def freeze():
            if names(base) and not frozen:
                frozen.extend(server.workers())
                _each(frozen, psutil.Process.suspend)
            feed()

        folder._watchdog.feed, folder._watchdog.seconds = freeze, 2
        try:
            with pytest.raises(Unavailable, match="no answer in 2 s"):
                folder.put(local, NAME, "text/csv")
        finally:
            _each(frozen, psutil.Process.resume)
        assert not (base / NAME).exists()

    def test_check_leaves_nothing_and_notices_a_read_only_folder(self, connect, server, base):
        assert f"signed in as {server.username}" in connect().check()
        assert names(base) == []
        base.chmod(0o555)
        with pytest.raises(Misconfigured, match="denied"):
            connect().check()

    def test_a_missing_base_folder_and_a_folder_in_the_way_are_named(self, connect, server, base, local):
        with pytest.raises(Misconfigured, match=r"typo.*no such folder"):
            connect(folder=server.settings(base)["folder"] + "/typo")
        (base / NAME).mkdir()
        with pytest.raises(Misconfigured, match=r"pedidos\.csv.*a folder has that name"):
            connect().put(local, NAME, "text/csv")


def _is_established(port):
    mine = psutil.Process().net_connections()
    return any(each.laddr.port == port and each.status == psutil.CONN_ESTABLISHED for each in mine)


def _each(processes, action):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            action(process)
