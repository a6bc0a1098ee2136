"""Chooses loopback ports that a server can keep across restarts."""

import random
import socket
from collections.abc import Collection

from duto_deploy.errors import DeployError
from duto_i18n import tr

LOOPBACK = "127.0.0.1"
PORTS = range(10_000, 30_000)
"""The ports to choose from.

They are below the ephemeral range of Linux and macOS, so that no outgoing connection takes one while its server is
down.
"""


def is_free(port: int) -> bool:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return False
    return True


def free_port(taken: Collection[int] = ()) -> int:
    """Returns a random loopback port that nothing listens on, and that is not among `taken`."""
    for port in random.SystemRandom().sample(PORTS, 1000):
        if port not in taken and is_free(port):
            return port
    raise DeployError(
        tr("No free port on {host} between {low} and {high}.", host=LOOPBACK, low=PORTS[0], high=PORTS[-1])
    )
