"""What the conformance suite needs to know of an Input and the system that it reads."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from duto_runtime.sdk.message import Message


class Origin(ABC):
    """A fresh, empty source: a topic, a table, a clock, a sender.

    Its items are numbered from 0, and each becomes one message. Those of one key must keep their order.
    """

    type: str
    """The node type, like `input.kafka`."""
    routes: Sequence[str] = ()
    """The node's routes under `config`."""
    port: int = 0
    """Where its server listens on 127.0.0.1, if it has one. The suite reaches that through a gate that it can shut."""
    gate_port: int = 0
    """Where the gate must listen, for a server that tells its clients where to connect. By default anywhere."""
    pushes: bool = False
    """It sends to a `Listener`, at the port that `config` is given, and so has nothing to read again."""
    repeats: bool = False
    """Whether a crash may make an item arrive twice."""

    @abstractmethod
    def config(self, port: int) -> dict[str, Any]:
        """The node's config for this port, set to take new items within about a second."""

    def secrets(self, port: int) -> dict[str, str]:
        """The values of the secrets that `config` refers to."""
        return {}

    def wrong_secrets(self, port: int) -> dict[str, str]:
        """The same, with credentials that the server refuses. Empty if the node signs in nowhere."""
        return {}

    @abstractmethod
    def add(self, count: int) -> int:
        """Make more items, whether or not the node runs, and return how many must have arrived in the end.

        A source that makes items by itself, like a clock, may let more arrive than that.
        """

    @abstractmethod
    def numbers(self, messages: Sequence[Message]) -> list[int]:
        """The item that each message stands for. Assert here that each arrived whole."""

    def add_unreadable(self) -> bytes | None:
        """Add an unnumbered item that can never be a message, and return its dead letter's value.

        None if there is no such item. Asked before the node starts, so it may change `config`.
        """
        return None
