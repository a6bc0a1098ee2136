"""Drops connections in mid-stream, and refuses new ones for a while."""

import time

from tests.chaos.faults import Missed, signals
from tests.support.duto import query
from tests.support.waiting import wait_for


def cut_kafka(rig, chance, _):
    """Drops connections to Kafka. Duto loses one, two or all of the brokers, which still reach each other."""
    members = chance.sample(rig.cluster.members, chance.randint(1, len(rig.cluster.members)))
    _await_progress(lambda: rig.load.acknowledgements)
    numbers = ", ".join(sorted(str(member.number) for member in members))
    return f"broker {numbers}: {_cut([member.gate for member in members], chance, 12)}"


def cut_postgres(rig, chance, _):
    _await_progress(lambda: query(f"{rig.postgres.dsn()}?connect_timeout=2", "SELECT max(n) FROM appended"))
    return _cut([rig.gates["postgres"]], chance, 4)


def cut_receiver(rig, chance, _):
    _await_progress(lambda: len(rig.receiver.requests))
    return _cut([rig.gates["receiver"]], chance, 4)


def _await_progress(measure):
    """Waits until messages flow.

    Another fault may have stopped the messages, and cutting idle connections tests nothing.
    """
    before, deadline = measure(), time.monotonic() + 4

    def has_moved():
        if time.monotonic() > deadline:
            raise Missed("no messages were passing")
        return before and (now := measure()) and now > before

    wait_for(has_moved)


def _cut(gates, chance, longest):
    if not (connections := sum(gate.connections for gate in gates)):
        raise Missed("no connection was open")
    try:
        for gate in gates:
            gate.shut()
        return f"{connections} connections {signals.last(chance, longest)}"
    finally:
        for gate in gates:
            gate.open()
