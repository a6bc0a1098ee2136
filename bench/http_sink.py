"""Runs a fast HTTP receiver: `python -m bench.http_sink PORT` sums up what is posted, and a GET reads the totals."""

import asyncio
import sys
from hashlib import blake2b
from typing import cast

import httptools
import uvloop

_TAKEN = b"HTTP/1.1 204 No Content\r\n\r\n"


class _Sink(asyncio.Protocol):
    records = checksum = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast("asyncio.Transport", transport)
        self._parser = httptools.HttpRequestParser(self)  # type: ignore[arg-type, unused-ignore]
        self._body = b""

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        if self._parser.get_method() == b"GET":
            digest = b"[%d,%d]" % (_Sink.records, _Sink.checksum)
            self._transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(digest), digest))
            return
        _Sink.records += 1
        _Sink.checksum += int.from_bytes(blake2b(self._body, digest_size=8).digest())
        self._body = b""
        self._transport.write(_TAKEN)


async def _serve(port: int) -> None:
    server = await asyncio.get_running_loop().create_server(_Sink, "127.0.0.1", port)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_serve(int(sys.argv[1])))
