"""What befalls a log and a database: a tail that is lost, and a dump that is restored."""

import os
import struct
import subprocess

from psycopg.conninfo import conninfo_to_dict, make_conninfo

_BATCH_HEADER = struct.Struct(">qiibIhi")
"""Its first offset, its length after that field, three more fields, its attributes, and its last offset's distance."""
_IN_TRANSACTION, _CONTROL = 0x10, 0x20


def truncate_log(home, topic, partition, count):
    """Truncates a stopped home's log by up to `count` offsets, between transactions. Returns how many it removed."""
    data = home / "kafka" / "data"
    folder = data / f"{topic}-{partition}"
    segment = max(folder.glob("*.log"))
    content, position = segment.read_bytes(), 0
    cuts = {int(segment.stem): 0}
    while position < len(content):
        first, length, *_, attributes, distance = _BATCH_HEADER.unpack_from(content, position)
        position += 12 + length
        if attributes & (_IN_TRANSACTION | _CONTROL) != _IN_TRANSACTION:
            cuts[first + distance + 1] = position
    end = min(offset for offset in cuts if offset >= max(cuts) - count)
    os.truncate(segment, cuts[end])
    for derived in [*folder.glob(f"{segment.stem}.*index"), *folder.glob("*.snapshot")]:
        derived.unlink()
    for promise in (".kafka_cleanshutdown", "recovery-point-offset-checkpoint"):
        (data / promise).unlink(missing_ok=True)
    return max(cuts) - end


def dump(programs, dsn, *options):
    return _run(programs, "pg_dump", dsn, "--format=custom", *options)


def restore(programs, dsn, content):
    _run(programs, "pg_restore", dsn, "--clean", "--if-exists", "--exit-on-error", input=content)


def _run(programs, name, dsn, *options, input=None):
    settings = conninfo_to_dict(dsn)
    environment = os.environ | {"PGPASSWORD": settings.pop("password")}
    command = [programs.find("postgres").with_name(name), f"--dbname={make_conninfo(**settings)}", *options]
    done = subprocess.run(command, input=input, env=environment, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout
