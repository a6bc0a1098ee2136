"""Decides which faults a seed draws, and which of them overlap."""

import random
from collections.abc import Callable
from typing import NamedTuple

from tests.chaos import pipeline
from tests.chaos.faults import history, network, nodes, publishing, servers

KINDS = {
    nodes.kill_node: (3, pipeline.NODES),
    nodes.freeze_node: (2, pipeline.NODES),
    nodes.wake_replaced_node: (2, pipeline.NODES[1:]),
    servers.kill_broker: (1, ["brokers"]),
    servers.freeze_broker: (1, ["brokers"]),
    servers.kill_postgres: (1, ["postgres"]),
    servers.freeze_postgres: (1, ["postgres"]),
    network.cut_kafka: (2, ["kafka gates"]),
    network.cut_postgres: (1, ["postgres gate"]),
    network.cut_receiver: (1, ["receiver gate"]),
    publishing.republish: (1, ["control plane"]),
    publishing.roll_back: (1, ["control plane"]),
    publishing.scale: (1, ["control plane"]),
    publishing.kill_control_plane: (1, ["control plane"]),
    publishing.freeze_control_plane: (1, ["control plane"]),
}
"""How often each is in a deck, and its possible targets. The HTTP Input's copies hold no slot, so none is replaced."""
ONE_MACHINE = {
    history.restore_home: (1, ["history"]),
    history.restore_destination: (1, ["history"]),
    history.lose_tail: (1, ["history"]),
    history.fill_disk: (1, ["history"]),
    nodes.kill_node: (2, pipeline.NODES),
    network.cut_postgres: (1, ["postgres gate"]),
    network.cut_receiver: (1, ["receiver gate"]),
}
"""The same for a Duto on its bundled broker."""


class Fault(NamedTuple):
    kind: Callable
    target: object
    delay: float
    """Seconds into its round."""
    seed: float


def draw(seed, count, faults=KINDS):
    """Draws faults from one shuffled list after another, so every kind has occurred by the end of the first."""
    chance, kinds = random.Random(seed), []
    deck = [kind for kind, (copies, _) in faults.items() for _ in range(copies)]
    while len(kinds) < count:
        kinds += chance.sample(deck, len(deck))
    return [
        Fault(kind, chance.choice(faults[kind][1]), chance.uniform(0, 2), chance.random()) for kind in kinds[:count]
    ]


def take_round(waiting, size):
    """Removes and returns the first faults that have different targets. So only one broker is ever down."""
    taken = {}
    for fault in waiting:
        if len(taken) < size:
            taken.setdefault(fault.target, fault)
    for fault in taken.values():
        waiting.remove(fault)
    return list(taken.values())
