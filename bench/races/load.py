"""Posts the orders over 64 connections."""

import os
import subprocess
from functools import cache
from pathlib import Path

import msgspec

from bench import orders
from bench.clock import Failed
from bench.testbed import Testbed


def post(
    testbed: Testbed, url: str, count: int, *, lines: int = 1, interval: float = 0, secret: str = ""
) -> tuple[float, float]:
    """Returns when it began and when the last answer came. Request n is due n times `interval` after the beginning.

    With `secret`, each is signed as Shopify signs, and one in a hundred is sent twice.
    """
    sender = _sender(testbed.programs.find("go"), testbed.scratch)
    options = [f"-lines={lines}", f"-interval={interval:f}s", f"-secret={secret}"]
    command = [str(sender), *options, url, str(_file(testbed.scratch, count))]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise Failed(f"a request failed: {result.stderr}")
    began, ended = map(float, result.stdout.split())
    return began, ended


@cache
def _sender(go: Path, folder: Path) -> Path:
    source = Path(__file__).with_suffix(".go")
    subprocess.run([go, "build", "-o", folder / "load", source], env=os.environ | {"CGO_ENABLED": "0"}, check=True)
    return folder / "load"


@cache
def _file(folder: Path, count: int) -> Path:
    path = folder / f"orders-{count}.ndjson"
    path.write_bytes(msgspec.json.Encoder().encode_lines(orders.orders(count)))
    return path
