"""Describes an Output, and the system that it writes to, for the conformance suite."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any, Literal

OddValue = Literal["binary", "empty", "null"]
"""The kinds of message value that are not JSON."""
Received = bytes | dict[str, Any] | None
"""A value as it arrived or, if the destination splits it into columns, as an object of its fields."""


class Destination(ABC):
    """A fresh, empty place on a running server, such as a table, a folder or an index. Subclass it for your Output.

    The suite sends JSON objects like `{"n": 1, "k": "a", "text": "…"}`, with `k` as the message's key. The node reaches
    the server through the suite's TCP proxy, the gate. The suite counts connections there, and shuts it to make the
    server unavailable.
    """

    type: str
    """The node type, like `output.postgres`."""
    port: int
    """The port on 127.0.0.1 where the server listens."""
    gate_port: int = 0
    """The port that the gate must use, for a server that tells its clients where to connect. 0 means any port."""
    repeats: bool = False
    """Whether a crash may make a message arrive twice."""
    carries: Collection[OddValue] = ()
    """The kinds of non-JSON value that arrive unchanged. The others must become dead letters."""
    most_connections: int = 2
    """How many connections one copy may hold at a time."""

    @abstractmethod
    def config(self, port: int) -> dict[str, Any]:
        """Returns the node's config for reaching the server at this port. It must deliver within about a second."""

    @abstractmethod
    def secrets(self, port: int) -> dict[str, str]:
        """Returns the values of the secrets that `config` refers to."""

    @abstractmethod
    def wrong_secrets(self, port: int) -> dict[str, str]:
        """Returns the same secrets, with well-formed credentials that the server refuses."""

    @abstractmethod
    def refused_value(self) -> bytes:
        """Returns a value that can never be delivered.

        It is called before the node starts, so it may set up the server or the config.
        """

    @abstractmethod
    def received(self) -> list[Received]:
        """Returns everything that has arrived, in order of arrival if there is one. It must not use the gate."""

    @abstractmethod
    def clear(self) -> None:
        """Removes what has arrived, as a user might before a reload."""

    def keep_last_by_key(self) -> bool:
        """If the destination has no order of arrival, make `config` an upsert by `k` here, and return True."""
        return False
