"""Faults of the brokers and of PostgreSQL."""

import psutil

from tests.chaos.faults import signals
from tests.support.waiting import wait_for


def kill_broker(rig, chance, _):
    member = chance.choice(rig.cluster.members)
    signals.kill(_process(member))
    lasted = signals.last(chance, 4)
    member.kill()
    member.start()
    rig.cluster.wait_in_sync()
    return f"broker {member.number} {lasted}"


def freeze_broker(rig, chance, _):
    """Freezes a broker for a random time.

    The longest outlast its session, so it wakes believing that it still leads.
    """
    member = chance.choice(rig.cluster.members)
    with signals.frozen(_process(member)):
        lasted = signals.last(chance, 13)
    rig.cluster.wait_in_sync()
    return f"broker {member.number} {lasted}"


def kill_postgres(rig, chance, _):
    signals.kill_with_children(_process(rig.postgres))
    wait_for(lambda: not rig.postgres.alive(), what="PostgreSQL to end")
    lasted = signals.last(chance, 4)
    rig.postgres.start()
    return lasted


def freeze_postgres(rig, chance, _):
    with signals.frozen(_process(rig.postgres), with_children=True):
        return signals.last(chance, 12)


def _process(server):
    assert server.pid, f"The server in {server.folder} has died by itself"
    return psutil.Process(server.pid)
