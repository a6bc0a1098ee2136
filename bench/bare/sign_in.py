"""Reads the broker's credentials, which the testbed puts in the environment to keep them off command lines."""

import json
import os

VARIABLE = "BENCH_KAFKA"


def client(servers: str) -> dict[str, str]:
    """Returns librdkafka's settings for reaching `servers`."""
    return {**json.loads(os.environ.get(VARIABLE, "{}")), "bootstrap.servers": servers}
