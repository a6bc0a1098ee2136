"""A bare CDC loop: `python -m bench.bare.sqlserver_poller SERVERS TOPIC FILE` sends the changes of dbo.pedidos.

FILE holds the connection's settings as JSON. It imports nothing of Duto's, and runs until it is killed.
"""

import gc
import json
import sys
import time
from pathlib import Path
from typing import Any

import msgspec
import mssql_python
from confluent_kafka import Producer

from bench.bare.sign_in import client

_NAMES = ("pedido_id", "cliente", "produto", "quantidade", "preco", "pago", "uf", "cidade", "canal", "criado_em")
_PAGE = f"""SELECT TOP (10000) {", ".join(_NAMES[:-1])}, CONVERT(nvarchar(40), criado_em, 126), [__$command_id]
FROM cdc.dbo_pedidos_CT WHERE [__$start_lsn] = ? AND [__$command_id] > ?
ORDER BY [__$start_lsn], [__$command_id], [__$seqval], [__$operation]"""


def poll(servers: str, topic: str, settings: str) -> None:
    """Polls the changes. It knows that the changes are the inserts of one transaction."""
    gc.disable()
    cursor = mssql_python.connect(autocommit=True, **json.loads(Path(settings).read_text())).cursor()
    writing = {"transactional.id": topic, "partitioner": "murmur2_random", "linger.ms": 20, "retry.backoff.ms": 10}
    producer = Producer({**client(servers), "socket.nagle.disable": True, "log_level": 3, **writing})
    producer.init_transactions()
    producer.list_topics(topic)
    produce: Any = producer.produce
    encode, command = msgspec.json.Encoder(decimal_format="number").encode, 0
    lsn = cursor.execute("SELECT TOP (1) [__$start_lsn] FROM cdc.dbo_pedidos_CT").fetchall()[0][0]
    while True:
        if not (rows := cursor.execute(_PAGE, lsn, command).fetchall()):
            time.sleep(1)
            continue
        producer.begin_transaction()
        for row in rows:
            produce(topic, encode(dict(zip(_NAMES, row, strict=False))), encode({"pedido_id": row[0]}))
        producer.commit_transaction()
        command = rows[-1][-1]


if __name__ == "__main__":
    poll(*sys.argv[1:])
