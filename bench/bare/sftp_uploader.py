"""A bare paramiko loop, with pipelined writes. `file_loop.run` names its arguments."""

import socket
from io import BytesIO, StringIO
from typing import Any

import paramiko

from bench.bare import file_loop


def connect(settings: dict[str, Any], connected: socket.socket | None = None) -> paramiko.SFTPClient:
    transport = paramiko.Transport(connected or (settings["host"], settings["port"]))
    transport.get_security_options().ciphers = ["aes128-gcm@openssh.com"]  # the node's choice, and the faster one
    key = paramiko.Ed25519Key.from_private_key(StringIO(settings["private_key"]))
    transport.connect(username=settings["username"], pkey=key)
    client = transport.open_sftp_client()
    assert client
    return client


def main() -> None:
    settings = file_loop.settings()
    client = connect(settings)

    def upload(name: str, content: bytes) -> None:
        client.putfo(BytesIO(content), f"{settings['folder']}/{name}")

    file_loop.run(upload)


if __name__ == "__main__":
    main()
