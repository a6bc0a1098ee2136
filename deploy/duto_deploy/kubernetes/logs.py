"""Reads pods' logs through the API server."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec

from duto_deploy.kubernetes.api import Api, Refused
from duto_deploy.kubernetes.names import CONTAINER

Record = dict[str, Any]

_NO_LOG = (400, 404)
"""The statuses that mean that the container has not started, or is gone."""
_LATEST = 2.0**33


def read_log(api: Api, pod: str, limit: int, after: float, *, previous: bool) -> Iterator[Record]:
    """Yields the log of the pod's process, or of the `previous` one, which is the only other that the kubelet keeps."""
    params = {"container": CONTAINER, "timestamps": "true", "tailLines": str(limit), "previous": str(previous).lower()}
    since = datetime.fromtimestamp(int(min(after, _LATEST)), UTC).isoformat()
    try:
        text = api.log(pod, params | ({"sinceTime": since} if after else {}))
    except Refused as refused:
        if refused.status in _NO_LOG:
            return
        raise
    for line in text.split(b"\n"):
        timestamp, _, content = line.partition(b" ")
        try:
            time = datetime.fromisoformat(timestamp.decode()).timestamp()
        except ValueError:  # This line is the kubelet's notice that it has no such log.
            continue
        if content.strip() and (record := parse(content, time))["time"] > after:
            yield record


def parse(line: bytes, time: float) -> Record:
    """Parses a log line.

    Plain text counts as an error: a copy prints it only when something failed outside its logger.
    """
    try:
        record = msgspec.json.decode(line, type=Record)
    except (ValueError, RecursionError):
        record = {}
    if isinstance(record.get("time"), float | int) and "event" in record:
        return {"level": "info", **record}
    return {"time": time, "level": "error", "event": line.decode(errors="replace").rstrip()}
