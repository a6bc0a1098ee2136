"""What the jobs of the Outputs that write files share."""

import json
import sys
from abc import abstractmethod
from collections.abc import Iterable
from functools import cache
from math import gcd
from typing import Any, ClassVar

import msgspec

from bench import orders
from bench.clock import Timing, time_process
from bench.job import Digest, Job
from bench.run_context import Node

_FILES = 4
"""The standard backlog then makes files of about 50 MB, near the default `roll_size`."""


class FileJob(Job):
    """Both contenders write the same number of NDJSON files to one server, each in a place of its own."""

    target = 0.7
    node_type: ClassVar[str]
    bare_module: ClassVar[str]
    """The baseline's program, which reads `file_loop.settings()` and calls `file_loop.run`."""

    @abstractmethod
    def start(self) -> None:
        """Starts the server, in `resources`."""

    @abstractmethod
    def node_settings(self, place: str) -> dict[str, Any]:
        """Makes a place, such as a folder or a bucket, and returns the node's settings for reaching it."""

    @abstractmethod
    def bare_settings(self, place: str) -> dict[str, Any]:
        """Makes a place, and returns what the baseline needs to reach it."""

    @abstractmethod
    def contents(self, place: str) -> Iterable[bytes]:
        """Returns the contents of every file in a place."""

    def nodes(self) -> list[Node]:
        # It divides the backlog, so that no last file waits for `roll_age`.
        self._per_file = self.messages // gcd(self.messages, _FILES)
        self.start()
        config = self.node_settings("duto") | {"roll_count": self._per_file, "roll_size": "100GB", "roll_age": "1h"}
        output = {"id": 2, "type": self.node_type, "from": ["n1"], "scale": {"min": 1, "max": 1}, "config": config}
        return [orders.INPUT, output]

    def done(self) -> bool:
        return self.committed()

    def check(self) -> None:
        self._check("duto")

    def baseline(self) -> Timing:
        group, settings = f"{self.pipeline}-baseline", self.testbed.scratch / f"{self.pipeline}.json"
        settings.write_text(json.dumps(self.bare_settings("baseline")))
        arguments = [
            self.testbed.bootstrap_servers,
            group,
            f"{self.pipeline}-n1-out",
            str(self._per_file),
            str(settings),
        ]
        timing = time_process([sys.executable, "-m", self.bare_module, *arguments], lambda: self.committed(group))
        self._check("baseline")
        return timing

    def _check(self, place: str) -> None:
        found = Digest.of(line for content in self.contents(place) for line in content.splitlines())
        _expected(self.messages).require(found, f"the place `{place}`")


@cache
def _expected(count: int) -> Digest:
    return Digest.of(map(msgspec.json.encode, orders.orders(count)))
