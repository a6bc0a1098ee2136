"""`python -m bench.bare.receiver SERVERS TOPIC PORT`: a bare server that answers 202 once Kafka has the body.

It imports nothing of Duto's, reads no key and checks nothing, and runs until it is killed.
"""

import asyncio
import gc
import sys
from typing import Any

import uvicorn
from confluent_kafka import Producer

from bench.bare.sign_in import client


def serve(servers: str, topic: str, port: str) -> None:
    settings = {"enable.idempotence": True, "linger.ms": 1, "socket.nagle.disable": True, "log_level": 3}
    producer = Producer({**client(servers), **settings})
    polling = False

    def poll() -> None:
        nonlocal polling
        producer.poll(0)
        if polling := len(producer) > 0:
            asyncio.get_running_loop().call_later(0.001, poll)

    async def app(_scope: Any, receive: Any, send: Any) -> None:
        body, more = b"", True
        while more:
            event = await receive()
            body, more = body + event["body"], event["more_body"]
        delivered: asyncio.Future[object] = asyncio.get_running_loop().create_future()
        producer.produce(topic, body, on_delivery=lambda error, _: delivered.set_result(error))
        if not polling:
            poll()
        status = 503 if await delivered else 202
        await send({"type": "http.response.start", "status": status, "headers": [(b"content-length", b"0")]})
        await send({"type": "http.response.body"})

    listen(app, port)


def listen(app: Any, port: str) -> None:
    gc.freeze()
    gc.set_threshold(200_000)
    quiet: dict[str, Any] = {"access_log": False, "log_level": "warning", "server_header": False}
    uvicorn.run(app, port=int(port), loop="uvloop", http="httptools", lifespan="off", proxy_headers=False, **quiet)


if __name__ == "__main__":
    serve(*sys.argv[1:])
