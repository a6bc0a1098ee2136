"""What befalls a log and a database: a tail that is lost, and a dump that is restored."""

import os
import struct
import subprocess

from psycopg.conninfo import conninfo_to_dict, make_conninfo

_BATCH_HEADER = struct.Struct(">qi")
"""The first offset of a batch in a segment, and the bytes that follow."""


def cut_log(home, topic, partition, offset):
    """In a stopped home, drop the batches from this offset on, as a power cut would. Returns the log's new end."""
    data = home / "kafka" / "data"
    folder = data / f"{topic}-{partition}"
    segment = max(folder.glob("*.log"))
    content, position = segment.read_bytes(), 0
    while (header := _BATCH_HEADER.unpack_from(content, position))[0] < offset:
        position += _BATCH_HEADER.size + header[1]
    os.truncate(segment, position)
    for derived in [*folder.glob(f"{segment.stem}.*index"), *folder.glob("*.snapshot")]:
        derived.unlink()
    for promise in (".kafka_cleanshutdown", "recovery-point-offset-checkpoint"):
        (data / promise).unlink(missing_ok=True)
    return header[0]


def dump(programs, dsn):
    return _run(programs, "pg_dump", dsn, "--format=custom")


def restore(programs, dsn, content, *options):
    _run(programs, "pg_restore", dsn, "--clean", "--if-exists", "--exit-on-error", *options, input=content)


def _run(programs, name, dsn, *options, input=None):
    settings = conninfo_to_dict(dsn)
    environment = os.environ | {"PGPASSWORD": settings.pop("password")}
    command = [programs.find("postgres").with_name(name), f"--dbname={make_conninfo(**settings)}", *options]
    done = subprocess.run(command, input=input, env=environment, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout
