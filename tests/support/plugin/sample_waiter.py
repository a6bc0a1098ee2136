"""A Transform that lets the runtime commit while it works, and misbehaves once while a commit is put off."""

import os
import signal
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from duto_runtime import NodeConfig, NodeType, Result, Transform, Unavailable
from duto_runtime.delivery.transactional import BACKLOG
from duto_runtime.kafka.writer import Writer


class WaiterConfig(NodeConfig):
    fault: str
    marker: str
    """A file that is made as the fault strikes."""


class Waiter(Transform):
    deferred = False

    def process(self, batch):
        marker = Path(self.config.marker)
        if self.deferred and not marker.exists():
            marker.touch()
            getattr(self, self.config.fault)()
        else:
            self.context.meanwhile()
        self.deferred = len(batch) >= BACKLOG
        return list(map(Result, range(len(batch)), batch.keys, batch.values))

    def dies_before(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def dies_after(self):
        self.context.meanwhile()
        self.dies_before()

    def does_not_wait(self):
        pass

    def hides_a_failed_commit(self):
        with patch.object(Writer, "add_offsets", side_effect=Unavailable("no answer")), suppress(Unavailable):
            self.context.meanwhile()


WAITER = NodeType(WaiterConfig, Waiter)
