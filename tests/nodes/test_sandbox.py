"""Tests which of the files, sockets and processes that these tests set up a function's real process can reach."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from duto_nodes.transforms.python import NODE
from duto_runtime import Batch, Context, Message, sandbox
from duto_runtime.sandbox import Grants, paths
from tests.support.probing import PROBE, reading, writing

pytestmark = pytest.mark.skipif(not sandbox.abi(), reason="The sandbox needs Linux with Landlock")


@pytest.fixture(params=sorted({1, 3, 6, sandbox.abi()}), ids="landlock-{}".format)
def any_kernel(request, monkeypatch):
    """Uses only what an older kernel has."""
    if request.param > sandbox.abi():
        pytest.skip("This kernel's Landlock is older")
    monkeypatch.setattr(sandbox, "abi", lambda: request.param)


@pytest.fixture
def home(tmp_path):
    (home := tmp_path / "srv" / "home").mkdir(parents=True)
    (home / "master.key").write_text("hush")
    (home / "master.key").chmod(0o600)
    return home


@pytest.fixture
def start(home, monkeypatch):
    """Returns a function that evaluates Python expressions in a sandboxed node, and returns the outcome of each."""

    def start(read=(), write=(), withheld=(), **settings):
        grants = Grants(*([str(path) for path in each] for each in (read, write, [home, *withheld])))
        monkeypatch.setenv(*grants.variables().popitem())
        scratch = Path(tempfile.mkdtemp(dir=home))
        context = Context(pipeline="p", pipeline_id="i", node=2, scratch=scratch)
        node = stack.enter_context(closing(NODE.load()(NODE.config(source=PROBE, **settings), context)))

        def outcomes(*attempts):
            batches = [Batch.of([Message(value=code.encode())]) for code in attempts]
            return [((found := node.process(each)) and found[0].value.decode()) or each.rejections for each in batches]

        return outcomes

    with ExitStack() as stack:
        yield start


@pytest.fixture
def neighbour():
    """Starts another process of the same user."""
    with subprocess.Popen(["sleep", "600"], env={"PATH": os.defpath, "TOKEN": "hush"}) as process:
        yield process
        process.kill()


def denied(outcomes, *attempts):
    assert dict(zip(attempts, outcomes(*attempts), strict=True)) == dict.fromkeys(attempts, "denied")


def test_the_home_and_other_processes_are_out_of_reach(start, home, neighbour, any_kernel):
    key, outcomes = home / "master.key", start()
    denied(
        outcomes,
        reading(key),
        writing(key),
        writing(home / "new"),
        writing("../duto_function.py"),
        f"os.listdir({str(home)!r})",
        f"os.truncate({str(key)!r}, 0)",
        f"os.unlink({str(key)!r})",
        f"os.symlink({str(key)!r}, 'link') or {reading('link')}",
        *(reading(f"/proc/{neighbour.pid}/{file}") for file in ("environ", "cmdline", "mem", f"root{key}")),
        reading(f"/proc/{os.getpid()}/environ"),
        f"os.kill({neighbour.pid}, 9)",
        f"signal.pidfd_send_signal(os.pidfd_open({neighbour.pid}), 9)",
        f"resource.prlimit({neighbour.pid}, resource.RLIMIT_NOFILE, (0, 0))",
    )
    link, _, status = outcomes(
        f"os.link({str(key)!r}, 'hard') or {reading('hard')}",
        f"os.chmod({str(key)!r}, 0o666)",
        f"subprocess.run(['cat', {str(key)!r}]).returncode",
    )
    assert "hush" not in link
    assert status == "1"
    assert (key.read_text(), key.stat().st_mode & 0o777, neighbour.poll()) == ("hush", 0o600, None)


def test_what_an_honest_function_needs_is_there(start, any_kernel):
    with socket.create_server(("127.0.0.1", 0)) as server:
        expected = {
            "os.environ['REGION']": "'sul'",
            "'DUTO_SANDBOX' in os.environ": "False",
            f"{writing('a')} and Path(shutil.copy2('a', Path.home() / 'b')).read_text()": "'x'",
            "tempfile.TemporaryFile().write(b'xy')": "2",
            "__import__('sqlite3').connect('db').execute('create table t (a)') and 1": "1",
            "__import__('asyncio').run(__import__('asyncio').sleep(0, 1))": "1",
            "__import__('psycopg').__name__": "'psycopg'",
            "str(__import__('zoneinfo').ZoneInfo('America/Sao_Paulo'))": "'America/Sao_Paulo'",
            "__import__('pwd').getpwuid(0).pw_name": "'root'",
            "subprocess.check_output('yes | head -1', shell=True, stderr=subprocess.STDOUT)": "b'y\\n'",
            f"{reading('/proc/self/status')}[:5]": "b'Name:'",
            f"socket.create_connection(('localhost', {server.getsockname()[1]})).send(b'oi')": "2",
        }
        assert dict(zip(expected, start(env={"REGION": "sul"})(*expected), strict=True)) == expected


def test_a_unix_socket_needs_a_grant(start, any_kernel):
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as server:
        server.bind(path := f"{folder}/socket")
        connect = f"socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).connect({path!r})"
        denied(start(), connect, f"socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'', {path!r})")
        assert start(write=[path])(connect) == ["None"]


def test_a_grant_opens_its_path_but_not_the_home_or_the_packages_inside(start, home, monkeypatch, any_kernel):
    srv, tables = home.parent, home.parents[1] / "tables"
    for folder in (tables, srv / "outbox", srv / "packages", srv / "duto-secrets-1"):
        folder.mkdir()
        (folder / "a").write_text("a")
    monkeypatch.syspath_prepend(srv / "packages")
    outcomes = start(read=[tables], write=[srv], withheld=[srv / "duto-secrets-*"])
    assert outcomes(reading(tables / "a"), reading(srv / "packages/a"), writing(srv / "outbox/b")) == ["b'a'"] * 2 + [
        "1"
    ]
    denied(
        outcomes,
        writing(tables / "a"),
        f"os.open({str(tables / 'a')!r}, os.O_RDONLY | os.O_TRUNC)",
        writing(srv / "packages/b.pth"),
        reading(home / "master.key"),
        reading(srv / "duto-secrets-1/a"),
        f"os.rename({str(home)!r}, {str(srv / 'outbox/home')!r})",
    )


@pytest.mark.parametrize("packages", [".", "..", "venv/lib"], ids=["the-same", "around", "inside"])
def test_packages_and_the_home_may_lie_one_in_the_other(start, home, monkeypatch, packages):
    (folder := (home / packages).resolve()).mkdir(parents=True, exist_ok=True)
    (folder / "mine.py").write_text("RATE = 7")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder))
    outcomes = start()
    denied(outcomes, reading(home / "master.key"))
    assert (outcomes("__import__('mine').RATE") == ["7"]) == (folder != home)


def test_of_the_systems_files_the_private_ones_stay_closed(start, home, tmp_path, monkeypatch):
    (etc := tmp_path / "etc" / "duto").mkdir(parents=True)
    for path, mode in {etc / "public": 0o644, etc / "env": 0o640, home.parent / "public": 0o644}.items():
        path.write_text("a")
        path.chmod(mode)
    etc.chmod(0o755)
    (home.parent / "shortcut").symlink_to(home)
    monkeypatch.setattr(paths, "_SETTINGS", ["/etc", str(etc.parent)])
    monkeypatch.setattr(paths, "_SYSTEM", [*paths._SYSTEM, str(home.parent)])
    outcomes = start()
    assert outcomes(reading(etc / "public"), reading(home.parent / "public")) == ["b'a'"] * 2
    denied(outcomes, reading(etc / "env"), reading(home.parent / "shortcut/master.key"), f"os.listdir({str(home)!r})")


def test_no_variable_of_the_function_acts_before_the_sandbox(start, tmp_path):
    """glibc's loader writes this file as soon as a program starts."""
    assert start(env={"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(tmp_path / "loader")})("1") == ["1"]
    assert not list(tmp_path.glob("loader*"))


def test_root_keeps_no_power_over_the_machine(start):
    (status,) = start()(reading("/proc/self/status"))
    capabilities = int(status.split("CapPrm:\\t")[1][:16], 16)
    assert capabilities in (0, 2)  # at most CAP_DAC_OVERRIDE
    assert "NoNewPrivs:\\t1" in status


@pytest.mark.skipif(os.geteuid() != 0, reason="The other tests already run as an ordinary user")
def test_an_ordinary_user_is_confined_too():
    script = """
import os, sys
from pathlib import Path
from duto_runtime import sandbox
os.setgid(65534), os.setuid(65534)
key, scratch = map(Path, sys.argv[1:])
key.read_text()
sandbox.confine_process(scratch)
Path("own").write_text("")
key.read_text()
"""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        (key := Path(name, "key")).touch()
        (scratch := Path(name, "scratch")).mkdir()
        for path in (name, key, scratch):
            shutil.chown(path, 65534)
        done = subprocess.run([sys.executable, "-c", script, key, scratch], capture_output=True, text=True)
        assert (scratch / "own").exists(), done.stderr
    assert done.stderr.endswith(f"Permission denied: {str(key)!r}\n")


def test_without_landlock_a_function_runs_and_the_lack_is_named(start, home, monkeypatch):
    assert sandbox.shortfall() is None
    monkeypatch.setattr(sandbox, "abi", lambda: 0)
    assert start()(reading(home / "master.key")) == ["b'hush'"]
    assert "not sandboxed" in sandbox.shortfall()
