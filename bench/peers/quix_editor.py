"""`python quix_editor.py SERVERS GROUP SOURCE TARGET` adds each order's total with Quix Streams, exactly once."""

import json
import os
import sys
from typing import Any

from quixstreams import Application
from quixstreams.kafka.configuration import ConnectionConfig


def edit(order: dict[str, Any]) -> None:
    order["total"] = order["preco"] * order["quantidade"]


def main(servers: str, group: str, source: str, target: str) -> None:
    connection = json.loads(os.environ["BENCH_KAFKA"]) | {"bootstrap.servers": servers}
    app = Application(
        ConnectionConfig.from_librdkafka_dict(connection),
        consumer_group=group,
        processing_guarantee="exactly-once",
        auto_offset_reset="earliest",
        auto_create_topics=False,
        commit_interval=1.0,
        loglevel="WARNING",
        consumer_extra_config={"fetch.queue.backoff.ms": 10},
        producer_extra_config={"linger.ms": 100, "batch.num.messages": 100_000},
    )
    app.dataframe(app.topic(source)).update(edit).to_topic(app.topic(target))
    app.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
