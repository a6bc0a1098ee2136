"""Acts as a node's copy for the local runner, and misbehaves as its config says."""

import argparse
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

parser = argparse.ArgumentParser()
for option in ("--spec", "--secrets"):
    parser.add_argument(option, type=Path)
for option in ("--slot", "--status-fd", "--listen-fd"):
    parser.add_argument(option, type=int)
parser.add_argument("--lifeline", action="store_true", required=True)
arguments = parser.parse_args()
config = json.loads(arguments.spec.read_text())["config"]


def log(event, **fields):
    record = {"time": time.time(), "level": "info", "event": event, "slot": arguments.slot, **fields}
    os.write(1, json.dumps(record).encode() + b"\n")


def serve(descriptor, body):
    listener = socket.socket(fileno=descriptor)
    while True:
        with listener.accept()[0] as connection:
            try:
                connection.recv(4096)
                connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps(body).encode())
            except OSError:
                pass


def drain(*_):
    while "drain_until" in config and not Path(config["drain_until"]).exists():
        time.sleep(0.01)
    sys.exit(0)


if "crash" in config:
    raise RuntimeError(config["crash"])
signal.signal(signal.SIGTERM, drain)
child = subprocess.Popen(["sleep", "600"]).pid if "child" in config else None
log("hello", environment=dict(os.environ), secrets=str(arguments.secrets), cwd=str(Path.cwd()), child=child)
threading.Thread(target=serve, args=(arguments.status_fd, {"state": "running"}), daemon=True).start()
if arguments.listen_fd:
    threading.Thread(target=serve, args=(arguments.listen_fd, config), daemon=True).start()
sys.stdin.read()
drain()
