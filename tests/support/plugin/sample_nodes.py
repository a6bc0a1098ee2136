"""A node type from outside Duto, installed by putting this folder on PYTHONPATH."""

import json
import os
import time
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from duto_runtime import (
    Input,
    Message,
    Misconfigured,
    NodeConfig,
    NodeType,
    Output,
    Read,
    SealedOutput,
    Traits,
    Unavailable,
)


class CounterConfig(NodeConfig):
    def traits(self):
        return Traits(single_copy=True)


class Counter(Input):
    """Counts for ever. Each message says under which epoch it was made, and every hundredth is rejected."""

    def open(self):
        self.next = self.context.checkpoints.get("next", 0)

    def read(self):
        numbers = range(self.next, self.next + 10)
        self.next = numbers.stop
        messages = [
            Message(b"k", json.dumps({"n": n, "epoch": self.context.epoch}).encode(), offset=n) for n in numbers
        ]
        rejected = [(message, "a round hundred") for message in messages if message.offset % 100 == 0]
        return Read([message for message in messages if message.offset % 100], {"next": self.next}, rejected, wait=0.02)


COUNTER = NodeType(CounterConfig, Counter)


class Oversized(Input):
    """Sends one message that fits and two that do not, none of which says where it is from."""

    sent = False

    def read(self):
        values = [] if self.sent else [b"a" * 1_100_000, b"b" * 1_100_000, b"c"]
        self.sent = True
        return Read([Message(value=value) for value in values], wait=0.1)


OVERSIZED = NodeType(CounterConfig, Oversized)


class JournalConfig(NodeConfig):
    path: str
    fail: bool = False
    window: int | None = None


class Journal(SealedOutput):
    """Appends a line for each seal that it is sent. With `fail`, it then acts as if that had not arrived."""

    def open(self):
        self.values = []

    def write(self, batch):
        self.values += [{"n": int(message.value), "time": message.timestamp} for message in batch]

    def due(self):
        return not self.config.fail or len(self.values) >= 30

    def send(self, seal):
        values, self.values = sorted(self.values, key=lambda value: value["n"]), []
        with Path(self.config.path).open("a") as journal:
            about = {"id": seal.id, "time": seal.time, "late": seal.late}
            journal.write(json.dumps(about | {"values": values, "pid": os.getpid()}) + "\n")
        if self.config.fail:
            raise Unavailable("no answer")

    def window_end(self, timestamp):
        return self.config.window and (timestamp // self.config.window + 1) * self.config.window


JOURNAL = NodeType(JournalConfig, Journal)


class Hoarder(Output):
    """Takes a message at a time, and fails at the commit that comes half a second after it opened."""

    def open(self):
        self.deadline = time.monotonic() + 0.5

    def write(self, batch):
        batch.stop_at(1)

    def due(self):
        return time.monotonic() > self.deadline

    def commit(self, offsets):
        raise Misconfigured("may not commit")


HOARDER = NodeType(NodeConfig, Hoarder)


class Rule(BaseModel):
    kind: Literal["rule"]
    weight: float = 1
    otherwise: "Rule | None" = None


class Fixed(BaseModel):
    kind: Literal["fixed"]
    text: str


class ShapesConfig(NodeConfig):
    """Settings of shapes that no built-in type has."""

    choice: Rule | Fixed | None = Field(None, discriminator="kind")
    limits: dict[str, list[int]] = Field({})
    pair: tuple[int, str] | None = None


SHAPES = NodeType(ShapesConfig, Hoarder)
