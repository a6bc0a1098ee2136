"""Sets up what one run breaks: `duto up` with the pipeline, its destinations, and the gates before them."""

import json
import shutil
from contextlib import ExitStack, suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import psutil
import psycopg

from duto_deploy.host.ports import LOOPBACK
from duto_deploy.postgres import ThrowawayPostgres
from duto_runtime.testing.gate import Gate
from tests.chaos import pipeline
from tests.chaos.checker import Arrival, Evidence
from tests.chaos.load import KEYS, Load
from tests.chaos.receiver import Receiver
from tests.support.duto import Duto, query
from tests.support.small_disk import MIB, SmallDisk
from tests.support.waiting import wait_for

PATIENCE = 180
"""Seconds after which a pipeline that has not recovered is taken to be stuck."""

_READERS = pipeline.REFUSING | {"upsert": pipeline.UPSERT, "webhook": pipeline.WEBHOOK}


class Copy(NamedTuple):
    slot: int
    process: psutil.Process
    spec: Path
    secrets: Path
    status_fd: int


class Rig:
    """Runs the system under test. With no `cluster`, Duto runs its bundled broker, and has its home on a small disk."""

    def __init__(self, folder, cluster, programs, seed, env=None, refused_share=0.003):
        self.folder = folder
        self.cluster = cluster
        self.postgres = ThrowawayPostgres(programs)
        self.programs = programs
        self._env = env
        self._kept_dead_letters = {name: [] for name in _READERS}
        self._load_at = partial(Load, seed=seed, refused_share=refused_share)

    def __enter__(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            stack.enter_context(self.postgres)
            stack.callback(shutil.copy, self.postgres.folder / "postgres.log", self.folder)
            self.receiver = stack.enter_context(Receiver())
            self.gates = {"postgres": Gate(self.postgres.port), "receiver": Gate(self.receiver.server_port)}
            for gate in self.gates.values():
                gate.open()
                stack.callback(gate.shut)
            self._place_duto(stack)
            self.pipeline = stack.enter_context(self.duto).pipeline()
            self.load = self._load_at(self._publish()[pipeline.INPUT]["endpoint"])
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._running.close()

    def copies(self, node):
        """Returns the node's live processes. They are not asked of the control plane, which may be down."""
        found = []
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(self.duto.process.pid).children():
                with suppress(psutil.Error, KeyError):
                    words = child.cmdline()
                    option = dict(pairwise(words))
                    spec = Path(option["--spec"])
                    if spec.parent.name.startswith(f"n{node}-"):
                        secrets, status_fd = Path(option["--secrets"]), int(option["--status-fd"])
                        found.append(Copy(int(option["--slot"]), child, spec, secrets, status_fd))
        return sorted(found, key=lambda copy: copy.slot)

    def wait_flowing(self):
        """Waits until every key has had a message, sent after this call, reach every destination."""
        mark = self.load.mark()

        def behind():
            keys = {"webhook": [key for key, n in dict(self.receiver.newest).items() if n > mark]}
            for table in ("appended", "latest"):
                keys[table] = query(self.postgres.dsn(), f"SELECT DISTINCT key FROM {table} WHERE n > %s", mark)
            return [place for place, arrived in keys.items() if len(arrived) < KEYS]

        try:
            wait_for(lambda: not behind(), PATIENCE)
        except AssertionError:
            raise AssertionError(f"Some keys did not reach {behind()} within {PATIENCE} s") from None

    def evidence(self):
        """Returns what has arrived, once the load has stopped and Duto says that it has nothing left to do."""
        self.pipeline.wait_caught_up()
        self.pipeline.wait_running()
        with psycopg.connect(self.postgres.dsn()) as connection:
            appended, upserted = (
                [Arrival(*row) for row in connection.execute(f"SELECT n, key, text FROM {table} ORDER BY arrival")]
                for table in ("appended", "upserted")
            )
        letters = {name: list(self._dead_letters(node)) for name, node in _READERS.items()}
        for name, kept in self._kept_dead_letters.items():
            letters[name] += set(kept).difference(letters[name])
        return Evidence(appended, upserted, list(self.receiver.requests), letters)

    def keep_dead_letters(self):
        """Saves the dead letters before a restore of the home, which loses those that are newer than its backup."""
        for name, node in _READERS.items():
            self._kept_dead_letters[name] += self._dead_letters(node)

    def _place_duto(self, stack):
        """`home` is where this process finds Duto's."""
        if self.cluster:
            self.duto = Duto(self.folder / "home", "--kafka", self.cluster.bootstrap_servers, env=self._env)
            self.home = self.duto.home
            return
        self.disk = stack.enter_context(SmallDisk(self.folder, 1024 * MIB))
        self.duto, self.home = self.disk.duto(env=self._env), self.disk.outside / "home"
        stack.callback(shutil.copytree, self.home / "nodes" / "logs", self.folder / "logs")

    def _publish(self):
        query(self.postgres.dsn(), pipeline.TABLES)
        dsn = self.postgres.dsn().replace(f":{self.postgres.port}/", f":{self.gates['postgres'].port}/")
        url = f"http://{LOOPBACK}:{self.gates['receiver'].port}/"
        self.pipeline.publish(*pipeline.first_nodes(self.duto.secret(dsn), url))
        return self.pipeline.wait_running()

    def _dead_letters(self, node):
        place = {}
        while place is not None:
            page = self.pipeline.call("GET", f"/nodes/{node}/dead-letters", limit=1000, **place)
            for value in (json.loads(letter["value"]) for letter in page["items"]):
                yield Arrival(value["n"], value["key"], value["text"])
            place = {"cursor": page["next"]} if page.get("next") else None
