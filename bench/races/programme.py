"""Lists the races."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from bench.races import drains, footprint, intake, latency, mirror_latency, mirrors, recovery
from bench.races.figures import Figure
from bench.testbed import Testbed


class Race(NamedTuple):
    title: str
    run: Callable[[Testbed, int, int], list[Figure]]
    """Given the size of a backlog and the number of runs."""


PEER_RACES = {
    "connect-append": Race("Append / Connect", drains.APPEND),
    "connect-upsert": Race("Upsert / Connect", drains.UPSERT),
    "streams-pass": Race("Go, passing bytes / Streams", drains.GO_PASS),
    "streams-edit": Race("Go, editing JSON / Streams", drains.GO_EDIT),
    "quix-edit": Race("Python, editing JSON / Quix", drains.PYTHON_EDIT),
    "quix-sql": Race("SQL, editing JSON / Quix", drains.SQL_EDIT),
    "http-intake": Race("HTTP Input / bare server", intake.race),
    "webhook": Race("Signed and deduplicated webhook / bare server", intake.webhook_race),
    "latency": Race("Steady load / Streams and Connect", latency.race),
    "recovery": Race("SIGKILL / Connect", recovery.race),
    "idle": Race("Idle / Connect", footprint.idle),
    "backlog-memory": Race("Peak memory as the backlog grows tenfold", footprint.growth),
}


def mirror_races(*, with_peer: bool) -> dict[str, Race]:
    races: dict[str, tuple[str, Callable[..., list[Figure]]]] = {
        "mirror-postgres": ("PostgreSQL to Kafka / Debezium", mirrors.POSTGRES),
        "mirror-mysql": ("MySQL to Kafka / Debezium", mirrors.MYSQL),
        "mirror-table": ("PostgreSQL to PostgreSQL / Debezium", mirrors.TO_TABLE),
        "mirror-latency": ("Steady changes / Debezium", mirror_latency.race),
    }
    return {name: Race(title, partial(run, with_peer=with_peer)) for name, (title, run) in races.items()}
