"""`python -m bench.bare.webhook_receiver SERVERS TOPIC PORT IDS_TOPIC INDEX SECRET`: a bare server for Shopify.

It checks the signature, looks the delivery's id up in SQLite, and answers 200 once a transaction has committed the body
and the id. It imports nothing of Duto's, never recovers, and runs until it is killed.
"""

import asyncio
import hmac
import sqlite3
import sys
from base64 import b64encode
from typing import Any

import msgspec
from confluent_kafka import Producer

from bench.bare.receiver import listen
from bench.bare.sign_in import client


class _Keyed(msgspec.Struct):
    pedido_id: int


def serve(servers: str, topic: str, port: str, ids_topic: str, index_path: str, secret: str) -> None:
    settings = {"linger.ms": 5, "retry.backoff.ms": 2, "socket.nagle.disable": True, "log_level": 3}
    producer = Producer({**client(servers), **settings, "transactional.id": topic})
    producer.init_transactions()
    index = sqlite3.connect(index_path)
    index.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; CREATE TABLE ids (id PRIMARY KEY)")
    key, decode = secret.encode(), msgspec.json.Decoder(_Keyed).decode
    waiting: list[tuple[bytes, bytes, asyncio.Future[None]]] = []
    committing: asyncio.Task[None] | None = None

    async def commit() -> None:
        while batch := waiting.copy():
            waiting.clear()
            producer.begin_transaction()
            new = []
            for id, body, _ in batch:
                if index.execute("INSERT OR IGNORE INTO ids VALUES (?)", [id]).rowcount:
                    producer.produce(topic, body, b"%d" % decode(body).pedido_id)
                    new.append(id)
            producer.produce(ids_topic, b"\n".join(new), partition=0)
            await asyncio.to_thread(producer.commit_transaction)
            for *_, committed in batch:
                committed.set_result(None)

    async def app(scope: Any, receive: Any, send: Any) -> None:
        nonlocal committing
        body, more, headers, status = b"", True, dict(scope["headers"]), 401
        while more:
            event = await receive()
            body, more = body + event["body"], event["more_body"]
        if hmac.compare_digest(b64encode(hmac.digest(key, body, "sha256")), headers[b"x-shopify-hmac-sha256"]):
            committed = asyncio.get_running_loop().create_future()
            waiting.append((headers[b"x-shopify-webhook-id"], body, committed))
            if committing is None or committing.done():
                committing = asyncio.create_task(commit())
            await committed
            status = 200
        await send({"type": "http.response.start", "status": status, "headers": [(b"content-length", b"0")]})
        await send({"type": "http.response.body"})

    listen(app, port)


if __name__ == "__main__":
    serve(*sys.argv[1:])
