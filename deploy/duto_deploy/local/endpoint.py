"""Holds a node's listening socket. It outlives the copies, so a sender waits through a restart and is not refused."""

import errno
import socket

from duto_i18n import tr
from duto_runtime.sdk.spec import Address

BACKLOG = 4096


class Endpoint:
    def __init__(self) -> None:
        self.listener: socket.socket | None = None
        self.error: str | None = None
        self._address: Address | None = None

    def hold(self, address: Address | None) -> None:
        """Listens at this address only. A failure is kept in `error`, and the next call tries again."""
        if address != self._address:
            if self.listener:
                self.listener.close()
            self._address, self.listener, self.error = address, None, None
        if address and not self.listener:
            try:
                self.listener, self.error = _listen(address), None
            except (OSError, OverflowError, TypeError) as error:  # the last two: a bad port, a bad host name
                self.error = tr(
                    "Cannot listen on {host} port {port}: {cause}",
                    host=address.host,
                    port=address.port,
                    cause=_describe_listen_error(error),
                )


def _listen(address: Address) -> socket.socket:
    return socket.create_server(
        (address.host, address.port),
        family=socket.AF_INET6 if ":" in address.host else socket.AF_INET,
        backlog=BACKLOG,
        dualstack_ipv6=address.host == "::" and socket.has_dualstack_ipv6(),
    )


def _describe_listen_error(error: Exception) -> str:
    causes: dict[int | None, str] = {
        errno.EADDRINUSE: tr("it is in use. Stop what listens there, or set another port."),
        errno.EACCES: tr("permission denied. Set a port above 1023."),
        errno.EADDRNOTAVAIL: tr("that is not an address of this machine. Set another host."),
    }
    return causes.get(getattr(error, "errno", None), str(error))
