"""Lets an Input tell `duto try` and `duto test` which key a message would get."""

from typing import Protocol, runtime_checkable

from duto_runtime.sdk.message import Message


@runtime_checkable
class Keying(Protocol):
    """The config of an Input that takes each key from the message itself.

    `duto try` and `duto test` ask it which key a sample message would get.
    """

    def key_of(self, message: Message) -> bytes | None:
        """Returns the key for this value and these headers. Raises `Rejected` if the Input would refuse them."""
