import csv
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from confluent_kafka import IsolationLevel

from bench.clock import Timing, time_process
from bench.job import Digest, Job
from bench.orders import KEY, Order, orders
from bench.run_context import Node
from bench.table import Table
from bench.topic import Topic, flat
from duto_controlplane.cli.client import route
from tests.support.file_daemons import OpenSsh

_FILE = "pedidos.csv"


class FilesInput(Job):
    title = "a Latin-1 CSV file on SFTP → Kafka, exactly once"
    rival = "a bare transactional loop with paramiko and the csv module"
    target = 0.7
    subject = 1

    def nodes(self) -> list[Node]:
        self._server = self.resources.enter_context(OpenSsh())
        self._folder = self._server.new_folder()
        self._sftp = self._server.settings(self._folder) | {"path": _FILE}
        self._topic = Topic(self, f"{self.pipeline}-n1-out")
        secrets = {name: self.testbed.secret(value) for name, value in self._server.credentials().items()}
        config = {"sftp": self._sftp | secrets, "encoding": "latin-1", "key": KEY, "poll": "100ms"}
        return [{"id": 1, "type": "input.files", "config": config}, Table(self, keyed=False).output(2, "n1")]

    def fill(self) -> None:
        # A pipeline needs an Output. This one is paused, so that it takes no CPU from the Input.
        self.testbed.api.call("POST", route("pipelines", self.pipeline, "nodes", 2, "pause"))
        with (self._folder / _FILE).open("w", encoding="latin-1", newline="") as file:
            writer = csv.writer(file, delimiter=";")
            writer.writerow(Order.__struct_fields__)
            writer.writerows(self._rows())
        self._server.own(self._folder / _FILE)

    def done(self) -> bool:
        return self._is_full(self._topic)

    def check(self) -> None:
        self._check(self._topic)

    def baseline(self) -> Timing:
        copy = Topic(self, f"{self.pipeline}-baseline")
        copy.create()
        with TemporaryDirectory() as folder:
            (settings := Path(folder, "connection.json")).write_text(
                json.dumps(self._sftp | self._server.credentials())
            )
            command = [sys.executable, "-m", "bench.bare.csv_sender", self.testbed.bootstrap_servers, copy.name]
            timing = time_process([*command, str(settings)], lambda: self._is_full(copy))
        self._check(copy)
        return timing

    def _rows(self) -> Iterator[list[str]]:
        return (list(map(str, msgspec.structs.astuple(order))) for order in orders(self.messages))

    def _is_full(self, topic: Topic) -> bool:
        """Uses committed offsets, which also count markers. `_check` finds a run that was taken as done too soon."""
        return sum(topic.ends(IsolationLevel.READ_COMMITTED).values()) >= self.messages and topic.settled()

    def _check(self, topic: Topic) -> None:
        def message(line: int, row: list[str]) -> bytes:
            value = msgspec.json.encode(dict(zip(Order.__struct_fields__, row, strict=True)))
            return flat(row[0].encode(), value, [("duto-file", _FILE.encode()), ("duto-line", b"%d" % line)])

        expected = Digest.of(message(line, row) for line, row in enumerate(self._rows(), 2))
        expected.require(topic.digest(), f"topic {topic.name}")


JOB = FilesInput
