"""Carries a compiled executable through Kafka: chunks under `KEY/INDEX`, then their SHA-256 and count under `KEY`."""

import hashlib
import sys
from pathlib import Path

import msgspec

from duto_i18n import tr
from duto_runtime.kafka.clients import Cluster, deliver, scan
from duto_runtime.sdk.errors import Unavailable

_CHUNK_BYTES = 512 * 1024


class _Manifest(msgspec.Struct):
    sha256: str
    chunks: int


def upload_build(cluster: Cluster, topic: str, key: str, executable: Path) -> int:
    """Appends a build to the topic, and returns the offset at which it begins."""
    content = executable.read_bytes()
    chunks = [content[start : start + _CHUNK_BYTES] for start in range(0, len(content), _CHUNK_BYTES)]
    manifest = msgspec.json.encode(_Manifest(hashlib.sha256(content).hexdigest(), len(chunks)))
    records = [(f"{key}/{index}".encode(), chunk) for index, chunk in enumerate(chunks)]
    return deliver(cluster.producer(), topic, [*records, (key.encode(), manifest)]) - len(chunks)


def download_build(cluster: Cluster, topic: str, key: str, executable: Path) -> None:
    """Writes the build with this key to a file. Raises `Unavailable` until the topic has all of it."""
    wanted = key.encode()
    with cluster.scanner() as scanner:
        records = ((record.key() or b"", record.value()) for record in scan(scanner, topic, {0: range(sys.maxsize)}))
        parts = {name: value or b"" for name, value in records if name.startswith(wanted)}
    if wanted in parts:
        manifest = msgspec.json.decode(parts[wanted], type=_Manifest)
        content = b"".join(parts.get(f"{key}/{index}".encode(), b"") for index in range(manifest.chunks))
        if hashlib.sha256(content).hexdigest() == manifest.sha256:
            executable.write_bytes(content)
            executable.chmod(0o700)
            return
    raise Unavailable(tr("waiting for the compiled function to arrive in {topic}", topic=topic))
