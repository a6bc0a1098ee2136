"""A bare loop: `python -m bench.bare.csv_sender SERVERS TOPIC FILE` sends the rows of a CSV file that is on SFTP.

FILE holds the connection's settings as JSON. It imports nothing of Duto's, and runs until it is killed.
"""

import csv
import gc
import json
import signal
import socket
import sys
from io import TextIOWrapper
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import msgspec
from confluent_kafka import Producer

from bench.bare.sftp_uploader import connect
from bench.bare.sign_in import client

_BATCH = 50_000


def send(servers: str, topic: str, settings_file: str) -> None:
    """Sends the same messages as the Input. It knows the file's layout, and checks nothing."""
    gc.disable()
    settings = json.loads(Path(settings_file).read_text())
    writing = {"transactional.id": topic, "partitioner": "murmur2_random", "linger.ms": 20, "retry.backoff.ms": 10}
    producer = Producer({**client(servers), "socket.nagle.disable": True, "log_level": 3, **writing})
    producer.init_transactions()
    producer.list_topics(topic)
    produce: Any = producer.produce
    encode, file_header = msgspec.json.Encoder().encode, ("duto-file", settings["path"].encode())
    connected = socket.create_connection((settings["host"], settings["port"]))
    connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with TemporaryFile() as copy:
        # On loopback, paramiko is faster without its read-ahead.
        connect(settings, connected).getfo(f"{settings['folder']}/{settings['path']}", copy, prefetch=False)
        copy.seek(0)
        rows = csv.reader(TextIOWrapper(copy, "latin-1", newline=""), delimiter=";")
        names, numbered = next(rows), enumerate(rows, 2)
        while batch := list(islice(numbered, _BATCH)):
            producer.begin_transaction()
            for line, row in batch:
                headers = [file_header, ("duto-line", b"%d" % line)]
                produce(topic, encode(dict(zip(names, row, strict=False))), row[0], headers=headers)
            producer.commit_transaction()
    signal.pause()


if __name__ == "__main__":
    send(*sys.argv[1:])
