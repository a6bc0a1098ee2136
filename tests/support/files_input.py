"""Runs the files Input in the test's process, and commits its reads as the runtime would."""

import json

import msgspec

from duto_nodes.inputs.files import NODE
from duto_runtime import Context


class FilesRun:
    """Keeps what an Input has committed, across its restarts. `server` is one of `remote_files`."""

    def __init__(self, server, scratch, path, **settings):
        self.settings = {server.kind: server.settings | server.credentials | {"path": path}, **settings}
        self.checkpoints, self.messages, self.letters, self.warnings = {}, [], [], []
        self.node = None
        self._scratch = scratch

    def new_node(self, **changes):
        self.close()
        self.settings |= changes
        place = {"pipeline": "p", "pipeline_id": "p", "node": 1, "scratch": self._scratch}
        context = Context(**place, checkpoints=dict(self.checkpoints), warn=self.warnings.append)
        self.node = NODE.load()(NODE.config.model_validate({"poll": "1h"} | self.settings), context)
        return self.node

    def restart(self, **changes):
        self.new_node(**changes).open()

    def close(self):
        if self.node:
            self.node.close()

    def step(self):
        read = self.node.read()
        self.messages += read.messages
        self.letters += read.rejected
        changed = self.checkpoints | json.loads(msgspec.json.encode(read.checkpoints))
        self.checkpoints = {name: value for name, value in changed.items() if value is not None}
        if read.ahead:
            read.ahead()
        return read

    def poll(self, times=3):
        """Runs whole polls, without their waits. A new file is read in the third."""
        for _ in range(times):
            while not self.step().wait:
                pass

    def until_rows(self):
        """Runs until one commit has had messages."""
        for _ in range(100):
            if self.step().messages:
                return
        raise AssertionError("no rows came")

    def take(self, field="id"):
        """Returns a field of the messages that have come since the last call."""
        messages, self.messages = self.messages, []
        return [json.loads(message.value)[field] for message in messages]

    def take_reasons(self):
        letters, self.letters = self.letters, []
        return [reason for _, reason in letters]
