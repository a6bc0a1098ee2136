"""The bare loop that file jobs share. It imports nothing of Duto's, and runs until it is killed."""

import gc
import json
import sys
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

from bench.bare.reader import subscribed

_BATCH = 20_000


def settings() -> Any:
    """Returns what the job's `bare_settings` returned. They come in a file, because they hold credentials."""
    return json.loads(Path(sys.argv[5]).read_bytes())


def run(upload: Callable[[str, bytes], None]) -> None:
    """Gathers each file's lines in memory, calls `upload` with its name and content, and commits.

    The arguments of the process are SERVERS GROUP TOPIC MESSAGES_PER_FILE SETTINGS_FILE.
    """
    gc.disable()
    servers, group, topic, per_file = *sys.argv[1:4], int(sys.argv[4])
    consumer = subscribed(servers, group, topic)
    for number in count():
        lines: list[Any] = []
        while len(lines) < per_file:
            lines += [record.value() for record in consumer.consume(min(_BATCH, per_file - len(lines)), 0.05)]
        upload(f"{number:06}.ndjson", b"\n".join([*lines, b""]))
        consumer.commit(asynchronous=False)
