"""Runs a Listener, an Input that senders push to.

The node acknowledges a request only after `emit` has returned, which means that Kafka has all its messages. If Kafka
does not confirm them, `emit` raises and the sender must retry. Kafka may have stored some of them all the same, so
delivery is at-least-once. Only a node that dedupes writes in transactions: see `dedupe/`.
"""

import asyncio
import socket
from typing import Any

import uvloop

from duto_i18n import tr
from duto_runtime.dedupe.committer import Committer
from duto_runtime.loops.deduping_producer import DedupingProducer
from duto_runtime.loops.listener_producer import ListenerProducer
from duto_runtime.loops.retry import Loop
from duto_runtime.process.node_copy import Copy
from duto_runtime.sdk.errors import Misconfigured
from duto_runtime.sdk.node import Listener


class ListenerLoop(Loop):
    def __init__(self, copy: Copy, kind: type[Listener[Any]]) -> None:
        super().__init__(copy)
        self._kind = kind

    def attempt(self) -> None:
        with self.copy.opened(self._kind) as node:
            uvloop.run(self._serve(node))

    async def _serve(self, node: Listener[Any]) -> None:
        if self.copy.listening is None:
            raise Misconfigured(tr("the node has no address to listen on: its traits must give one"))
        if self.copy.spec.delivery_ids is None:
            await self._serve_with(node, self.copy.listening, ListenerProducer(self.copy, self.mark_working))
            return
        with Committer(self.copy, self.copy.spec.delivery_ids) as committer:
            producer = DedupingProducer(self.copy, self.mark_working, committer)
            try:
                await self._serve_with(node, self.copy.listening, producer)
            finally:
                await producer.close()

    async def _serve_with(self, node: Listener[Any], listening: socket.socket, producer: ListenerProducer) -> None:
        watch = asyncio.create_task(producer.watch())
        await node.serve(listening, producer.emit, lambda: asyncio.shield(watch))
        if watch.done():
            watch.result()
