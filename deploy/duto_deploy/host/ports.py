"""Loopback ports that can be remembered."""

import random
import socket
from collections.abc import Collection

from duto_deploy.errors import DeployError

LOOPBACK = "127.0.0.1"
PORTS = range(10_000, 30_000)
"""Below the ephemeral range of Linux and macOS, so that no outgoing connection takes one while its server is down."""


def is_free(port: int) -> bool:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return False
    return True


def free_port(taken: Collection[int] = ()) -> int:
    """A random loopback port that nothing listens on and that is not among `taken`."""
    for port in random.SystemRandom().sample(PORTS, 1000):
        if port not in taken and is_free(port):
            return port
    raise DeployError(f"No free port on {LOOPBACK} between {PORTS[0]} and {PORTS[-1]}.")
