import io
import json
import sys
from types import SimpleNamespace

import pytest

from duto_controlplane.cli import main
from duto_deploy.host.ports import free_port
from tests.support.duto import http_input, postgres


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Runs a command in this process, with no server to reach, and requires its exit code."""
    monkeypatch.setenv("DUTO_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("DUTO_URL", f"http://127.0.0.1:{free_port()}")
    monkeypatch.delenv("DUTO_TOKEN", raising=False)

    def run(*arguments, code=0, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["duto", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as stopped:
            main()
        out, err = capsys.readouterr()
        assert stopped.value.code == code, out + err
        return SimpleNamespace(**json.loads(out)) if "--json" in arguments else out + err

    return run


@pytest.fixture
def cli(run, duto, monkeypatch):
    """Works like `run`, against the shared server and as its admin."""
    monkeypatch.setenv("DUTO_URL", duto.url)
    monkeypatch.setenv("DUTO_TOKEN", duto.token)
    return run


@pytest.fixture
def nowhere(duto):
    """The name of a secret whose database is unreachable, so that what is sent stays unread."""
    return duto.secret(f"postgresql://duto:hunter2@127.0.0.1:{free_port()}/x")


@pytest.fixture
def paused(pipeline, nowhere):
    """Version 1 of an Input and an appending Output, with no process running."""
    pipeline.publish(http_input() | {"topic": {"partitions": 1}}, postgres(3, ["n1"], nowhere), note="first")
    pipeline.call("POST", "/pause")
    return pipeline
