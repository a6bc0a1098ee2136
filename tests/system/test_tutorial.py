"""Follows the tutorial and the guide to mirrors as a reader would: it writes the files, and compares each output."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from psycopg.conninfo import make_conninfo

from duto_deploy.host.ports import free_port
from tests.support.duto import query
from tests.support.waiting import wait_for

DOCS = Path(__file__).parents[2] / "docs"
# These change nothing, and show what the nodes have done so far. A reader is slower than the nodes, and a test is not.
REPEATABLE = ("duto tail", "duto status", "duto dead-letters", "psql")


def tidy(text):
    return "\n".join(" ".join(line.split()) for line in text.strip().splitlines())


def matches(shown, printed):
    """Says whether the output matches. A `…` stands for any part of a line or, on a line of its own, for any lines."""
    pattern = re.escape(tidy(shown) + "\n")
    pattern = re.sub(r"(?m)^…\\\n", lambda _: "(?:.*\n)*", pattern).replace("…", ".*")
    return re.fullmatch(pattern, tidy(printed) + "\n") is not None


class Terminal:
    def __init__(self, folder, environment, port, stack):
        self._options = {"cwd": folder, "env": environment, "stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
        self._log = folder.with_name("up.log")
        self._up = ["duto", "up", "--port", str(port)]
        self._stack = stack
        self._printed = ""

    def check(self, command, shown):
        try:
            if command == "duto up":
                self._start_duto(shown)
            elif command.startswith(REPEATABLE):
                wait_for(lambda: self._run(command) and matches(shown, self._printed), 90)
            else:
                assert self._run(command)
                assert matches(shown, self._printed)
        except AssertionError:
            raise AssertionError(f"$ {command}\n{self._printed}\nThe page shows:\n{shown}") from None

    def _run(self, command):
        done = subprocess.run(["bash", "-c", command], stdout=subprocess.PIPE, text=True, timeout=120, **self._options)
        self._printed = done.stdout
        return done.returncode == 0

    def _start_duto(self, shown):
        def has_started():
            self._printed = self._log.read_text()
            return matches(shown, self._printed)

        with self._log.open("w") as log:
            server = self._stack.enter_context(subprocess.Popen(self._up, stdout=log, **self._options))
        self._stack.callback(server.terminate)
        wait_for(has_started, 240)


def follow(page, postgres_programs, tmp_path, **variables):
    api_port, input_port = free_port(), free_port()
    text = (DOCS / page).read_text().replace("8420", str(api_port)).replace("8080", str(input_port))
    path = [Path(sys.executable).parent, postgres_programs.find("postgres").resolve().parent, os.environ["PATH"]]
    environment = os.environ | {
        "PATH": os.pathsep.join(map(str, path)),
        "DUTO_HOME": str(tmp_path / "home"),
        **variables,
        "no_proxy": "127.0.0.1",
    }
    (folder := tmp_path / "loja").mkdir()
    commands = []
    with ExitStack() as stack:
        terminal = Terminal(folder, environment, api_port, stack)
        for language, block in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text):
            if language == "console":
                for command, shown in re.findall(r"(?ms)^\$ (.*?)\n(.*?)(?=^\$ |\Z)", block):
                    terminal.check(command, shown)
                    commands.append(command)
            elif language != "sh":  # Installing Duto, and naming the database.
                adds, name = re.match(r"# (add to )?(\S+)\n", block).groups()
                with (folder / name).open("a" if adds else "w") as file:
                    file.write(block)
    assert len(commands) == text.count("\n$ ")


def test_the_tutorial_gives_the_output_that_it_shows(kafka_programs, postgres_programs, database, tmp_path):
    follow("tutorial.md", postgres_programs, tmp_path, WAREHOUSE=database)


@pytest.mark.soak
def test_the_guide_to_mirrors_gives_the_output_that_it_shows(
    kafka_programs, postgres_programs, postgres_server, database, tmp_path
):
    query(database, "CREATE DATABASE erp")
    query(
        admin := postgres_server.dsn("erp"),
        "CREATE ROLE erp_app; GRANT CREATE ON SCHEMA public TO erp_app; SET ROLE erp_app;"
        "CREATE TABLE clientes (id int PRIMARY KEY, nome text, cpf text);"
        "CREATE TABLE pedidos (id bigint PRIMARY KEY, total numeric(12,2));"
        "INSERT INTO clientes SELECT n, 'Zé', n FROM generate_series(1, 500) n;"
        "INSERT INTO pedidos SELECT n, n / 10.0 FROM generate_series(1, 20000) n",
    )
    erp = make_conninfo(admin, user="espelho", password="troque-esta")
    follow("how-to/mirror-a-database.md", postgres_programs, tmp_path, ADMIN=admin, ERP=erp, WAREHOUSE=database)
    assert query(admin, "SELECT slot_name FROM pg_replication_slots WHERE database = 'erp'") == []
