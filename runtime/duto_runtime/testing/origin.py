"""Describes an Input, and the system that it reads, for the conformance suite."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from duto_runtime.sdk.message import Message


class Origin(ABC):
    """A fresh, empty source, such as a topic, a table, a clock or a sender. Subclass it for your Input.

    Its items are numbered from 0, and each becomes one message. The items of one key must keep their order.
    """

    type: str
    """The node type, like `input.kafka`."""
    routes: Sequence[str] = ()
    """The routes that the node has with `config`."""
    port: int = 0
    """The port on 127.0.0.1 of its server, if it has one. The node reaches it through a TCP proxy, the gate."""
    gate_port: int = 0
    """The port that the gate must use, for a server that tells its clients where to connect. 0 means any port."""
    pushes: bool = False
    """Whether it sends to a `Listener`, at the port that `config` is given. It then has nothing to read again."""
    dedupes: bool = False
    """Whether it sends to a `Listener` whose traits say `dedupes`."""
    repeats: bool = False
    """Whether a crash may make an item arrive twice."""

    @abstractmethod
    def config(self, port: int) -> dict[str, Any]:
        """Returns the node's config for this port. It must take new items within about a second."""

    def secrets(self, port: int) -> dict[str, str]:
        """Returns the values of the secrets that `config` refers to."""
        return {}

    def wrong_secrets(self, port: int) -> dict[str, str]:
        """Returns the same secrets, with credentials that the server refuses. Empty if the node does not sign in."""
        return {}

    @abstractmethod
    def add(self, count: int) -> int:
        """Makes more items, whether or not the node runs, and returns how many must have arrived in the end.

        A source that makes items by itself, like a clock, may let more than that arrive.
        """

    @abstractmethod
    def numbers(self, messages: Sequence[Message]) -> list[int]:
        """Returns the number of the item that each message stands for. Assert here that each arrived whole."""

    def add_unreadable(self) -> bytes | None:
        """Adds an unnumbered item that can never be a message, and returns its dead letter's value.

        It returns None if no such item exists. It is called before the node starts, so it may change `config`.
        """
        return None
