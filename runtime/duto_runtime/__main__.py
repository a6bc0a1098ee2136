"""Runs one copy of a node."""

import duto_runtime.process.startup  # noqa: F401

# isort: split
import argparse
import gc
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name

import msgspec
import structlog

from duto_i18n import tr
from duto_runtime import sandbox
from duto_runtime.loops.retry import Loop
from duto_runtime.process.logs import configure_logs
from duto_runtime.process.memory_watchdog import MemoryWatchdog
from duto_runtime.process.node_copy import Copy
from duto_runtime.process.resolve import resolve_cluster, resolve_config, settings_digest
from duto_runtime.process.status import Status
from duto_runtime.sdk.errors import Fenced, Misconfigured
from duto_runtime.sdk.node import Input, Listener, Output, Transform
from duto_runtime.sdk.nodetype import node_type
from duto_runtime.sdk.spec import DRAIN_SECONDS, EXIT_FENCED, SPEC_FORMAT, STATUS_TOKEN_VARIABLE, Address, Spec
from duto_runtime.secrets.redaction import Redactor

_LOOPS = {
    Input: "input:InputLoop",
    Listener: "listener:ListenerLoop",
    Transform: "reading:ReadingLoop",
    Output: "reading:ReadingLoop",
}
log = structlog.get_logger()


def _absolute(path: str) -> Path:
    return Path(path).absolute()


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m duto_runtime", description=__doc__)
    add = parser.add_argument
    add("--spec", type=Path, required=True, help=tr("the spec file"))
    add("--secrets", type=_absolute, required=True, help=tr("the folder of the node's secrets"))
    add("--slot", type=int, default=0, help=tr("this copy's stable number"))
    add("--status-fd", type=int, help=tr("an inherited socket on which to serve /status and /metrics"))
    add("--status-host", default="127.0.0.1", help=tr("where to serve /status and /metrics without --status-fd"))
    add("--status-port", type=int, default=0)
    add("--open-metrics", action="store_true", help=tr("serve /metrics without the status token"))
    add("--listen-fd", type=int, help=tr("an inherited socket for the node's endpoint"))
    add("--listen-host", help=tr("the host to listen on without --listen-fd, in place of the spec's"))
    add("--listen-port", type=int, help=tr("the port to listen on without --listen-fd, in place of the spec's"))
    add("--fenced-file", type=_absolute, help=tr("a file to create on losing the slot; if it exists, the copy waits"))
    add("--lifeline", action="store_true", help=tr("stop when standard input closes"))
    return parser.parse_args()


def _socket(inherited: int | None, host: str, port: int) -> socket.socket:
    if inherited is None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=4096)
    os.set_inheritable(inherited, False)
    return socket.socket(fileno=inherited)


def _endpoint(arguments: argparse.Namespace, listen: Address) -> socket.socket:
    return _socket(arguments.listen_fd, arguments.listen_host or listen.host, arguments.listen_port or listen.port)


def _stop_event(lifeline: bool) -> threading.Event:
    """Returns an event that is set by SIGTERM, by SIGINT or, with `lifeline`, by the end of standard input.

    The process exits `DRAIN_SECONDS` later at most. That loses nothing, since uncommitted messages are read again.
    """
    stopping = threading.Event()
    reading, writing = os.pipe()
    for number in (signal.SIGTERM, signal.SIGINT):
        # Setting the event here could deadlock with the main thread's own wait on it.
        signal.signal(number, lambda *_: os.write(writing, b"."))

    def stop_after(descriptor: int) -> None:
        os.read(descriptor, 1)
        stopping.set()
        time.sleep(DRAIN_SECONDS)
        log.error("the drain did not end in time; what was not committed will be read again")
        os._exit(1)

    for descriptor in [reading, sys.stdin.fileno()] if lifeline else [reading]:
        threading.Thread(target=stop_after, args=(descriptor,), daemon=True).start()
    return stopping


def _secret_reader(folder: Path) -> Callable[[str], str]:
    return lambda name: (folder / name).read_bytes().decode()


def _make_loop(copy: Copy) -> Loop:
    """Makes the loop for the node's kind, importing only that loop's module."""
    kind = node_type(copy.spec.type).load()
    name = next(name for contract, name in _LOOPS.items() if issubclass(kind, contract))
    loop: Loop = resolve_name(f"duto_runtime.loops.{name}")(copy, kind)
    return loop


def _confine(spec: Spec, arguments: argparse.Namespace, scratch: Path) -> Exception | None:
    """Puts the process into the sandbox, if the node runs users' code in it.

    This must happen before the first thread starts. So an error is returned, to be shown once the status is served.
    """
    try:
        if node_type(spec.type).sandbox == "process":
            writable = [arguments.fenced_file.parent] if arguments.fenced_file else []
            sandbox.confine_process(scratch, read=[arguments.secrets], write=writable)
    except Exception as error:
        return error
    return None


def _start_watchdog(spec: Spec, watchdog: MemoryWatchdog, status: Status) -> None:
    sandboxed = node_type(spec.type).sandbox is not None
    watchdog.start(sandboxed=sandboxed)
    if sandboxed and (shortfall := sandbox.shortfall()):
        status.warn(shortfall)


def main() -> int:
    arguments = _parse_arguments()
    spec = msgspec.json.decode(arguments.spec.read_bytes(), type=Spec)
    with sandbox.scratch_folder("duto-node-") as scratch:
        return _run(spec, arguments, scratch)


def _run(spec: Spec, arguments: argparse.Namespace, scratch: Path) -> int:
    token = os.environ.pop(STATUS_TOKEN_VARIABLE, None)
    sandbox_error = _confine(spec, arguments, scratch)
    stopping = _stop_event(arguments.lifeline)
    redact = Redactor()
    configure_logs(redact, pipeline=spec.pipeline, node=spec.node, slot=arguments.slot)
    status = Status(spec, redact, stopping)
    listening = _socket(arguments.status_fd, arguments.status_host, arguments.status_port)
    status.serve(listening, token, open_metrics=arguments.open_metrics)
    watchdog = MemoryWatchdog(spec.memory, status.meter, stopping, lambda: os.kill(os.getpid(), signal.SIGTERM))
    log.info("starting", type=spec.type, generation=spec.generation, pid=os.getpid())
    try:
        if spec.format > SPEC_FORMAT:
            raise Misconfigured(
                tr("the spec has format {format}, from a newer Duto. Upgrade Duto where nodes run", format=spec.format)
            )
        if arguments.fenced_file and arguments.fenced_file.exists():
            # A kubelet that has lost contact with its cluster may restart a copy that was replaced long ago.
            raise Misconfigured(tr("a newer copy took this slot, so this one waits to be removed"))
        if sandbox_error:
            raise sandbox_error
        _start_watchdog(spec, watchdog, status)
        status.settings_digest = settings_digest(spec.config, _secret_reader(arguments.secrets))
        copy = Copy(
            spec=spec,
            slot=arguments.slot,
            config=resolve_config(spec.type, spec.config, _secret_reader(arguments.secrets), redact),
            cluster=resolve_cluster(_secret_reader(arguments.secrets), redact),
            status=status,
            redact=redact,
            scratch=scratch,
            stopping=stopping,
            listening=_endpoint(arguments, spec.listen) if spec.listen else None,
        )
        loop = _make_loop(copy)
        gc.freeze()
        loop.run()
    except Fenced as fenced:
        log.error(str(fenced))
        if arguments.fenced_file:
            arguments.fenced_file.touch()
        return EXIT_FENCED
    except Misconfigured as failure:
        status.failed(failure)
        while not stopping.wait(1):
            status.meter.beat()  # It waits on purpose, and is not hung.
    except Exception as error:
        log.exception(f"{type(error).__name__}: {error}")
        return 1
    log.info("stopped")
    return watchdog.exit_status


if __name__ == "__main__":
    sys.exit(main())
