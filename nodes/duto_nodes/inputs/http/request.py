"""Holds one request, and reads its body from uvicorn."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

from duto_nodes.inputs.http.content_type import content_type
from duto_nodes.inputs.http.headers import headers_by_name

Event = Mapping[str, Any]
Receive = Callable[[], Awaitable[Event]]

LINGER_SECONDS = 10.0


class Disconnected(Exception):
    """The sender left before its body was whole."""


class Request:
    __slots__ = ("by_name", "content", "gzip", "headers", "key", "receive", "scope", "unread")

    def __init__(self, scope: Event, header_count: int, receive: Receive) -> None:
        self.scope = scope
        self.headers = scope["headers"][:header_count]
        self.receive = receive
        self.by_name = headers_by_name(self.headers)
        self.content = content_type(self.by_name.get(b"content-type", b""))
        self.unread = True
        self.gzip = False
        self.key: bytes | None = None

    async def read(self) -> bytes:
        event = await self.receive()
        self.unread = event.get("more_body", False)
        if "body" not in event:
            raise Disconnected
        chunk: bytes = event["body"]
        return chunk

    async def discard(self) -> None:
        """Reads the rest of the body. Closing earlier resets the connection, and the sender would miss its answer."""
        with suppress(TimeoutError, Disconnected, asyncio.CancelledError):
            async with asyncio.timeout(LINGER_SECONDS):
                while self.unread:
                    await self.read()
