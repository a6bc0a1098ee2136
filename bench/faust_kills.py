"""Are counts exact after SIGKILL? `python -m bench.faust_kills` asks it of the node, and of a bare Faust worker."""

import json
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

from confluent_kafka import Consumer, TopicPartition

from bench.bare.faust_app import AGENTS
from bench.bare.sign_in import client
from bench.testbed import real_testbed
from duto_runtime import Message
from duto_runtime.kafka.clients import TIMEOUT
from duto_runtime.testing.rig import PARTITIONS, Rig

_KILLS = 8
_QUIET_SECONDS = 8
_ROUND = [Message(b"%d" % number, b'{"preco": 1}') for number in range(20)]


class Trial:
    def __init__(self, rig: Rig, scanner: Consumer, contender: str) -> None:
        self._scanner = scanner
        self._rig = rig
        self._contender = contender
        self._target = rig.spec.targets[""].name
        self._sent = 0

    def run(self) -> str:
        chance = random.Random(1)
        try:
            for _ in range(_KILLS):
                with self._start() as process:
                    try:
                        self._feed_until_it_writes()
                        self._feed_for(chance.uniform(0.2, 1.2))
                    finally:
                        process.kill()
            with self._start() as process:
                try:
                    self._feed_until_it_writes()
                    self._wait_until_quiet()
                finally:
                    process.kill()
        except AssertionError as stalled:
            return f"{self._contender}: {stalled}"
        results = self._rig.read(self._target)
        counted = sum({result.key: json.loads(result.value or b"")[0] for result in results}.values())
        return f"{self._contender}: {_KILLS} kills, {self._sent:,} sent, {counted:,} counted, {len(results):,} results"

    def _start(self) -> "subprocess.Popen[bytes]":
        spec = self._rig.spec
        if self._contender == "transform.faust":
            return self._rig.start().popen
        names = [self._rig.cluster.settings["bootstrap.servers"], spec.group or "", spec.sources[0].name, self._target]
        return subprocess.Popen(
            [sys.executable, "-m", "bench.bare.faust_app", *names, str(PARTITIONS), self._contender]
        )

    def _written(self) -> int:
        ends = (TopicPartition(self._target, number) for number in range(PARTITIONS))
        return sum(self._scanner.get_watermark_offsets(at, TIMEOUT)[1] for at in ends)

    def _feed_until_it_writes(self) -> None:
        def has_written() -> bool:
            self._feed_for(0)
            return self._written() > before + 2 * len(_ROUND)

        before = self._written()
        self._rig.wait(has_written, "results")

    def _wait_until_quiet(self) -> None:
        """Waits until the output is quiet.

        The group's offsets would not tell: a bare worker may never commit its last messages.
        """
        before = -1
        while before != (before := self._written()):
            time.sleep(_QUIET_SECONDS)

    def _feed_for(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while True:
            self._rig.send(_ROUND)
            self._sent += len(_ROUND)
            if time.monotonic() > until:
                return


def measure(servers: str, contender: str) -> str:
    with tempfile.TemporaryDirectory() as folder, closing(Rig(Path(folder), client(servers), "transform.faust")) as rig:
        rig.change(config={"source": f"import duto\n{AGENTS}"})
        rig.keep_state()
        with rig.cluster.scanner(committed=False) as scanner:
            return Trial(rig, scanner, contender).run()


if __name__ == "__main__":
    with real_testbed() as testbed, ThreadPoolExecutor() as pool:
        contenders = ("transform.faust", "at_least_once", "exactly_once")
        for line in pool.map(partial(measure, testbed.bootstrap_servers), contenders):
            print(line, flush=True)
