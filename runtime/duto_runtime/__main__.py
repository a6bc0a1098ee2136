"""The process of one copy of a node."""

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

from duto_runtime import sandbox
from duto_runtime.loops.retry import Loop
from duto_runtime.process.logs import configure_logs
from duto_runtime.process.memory_watchdog import Upkeep
from duto_runtime.process.node_copy import Copy
from duto_runtime.process.resolve import resolve_cluster, resolve_config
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


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m duto_runtime", description=__doc__)
    parser.add_argument("--spec", type=Path, required=True, help="the spec file")
    parser.add_argument("--secrets", type=_absolute, required=True, help="the folder of the node's secrets")
    parser.add_argument("--slot", type=int, default=0, help="this copy's stable number")
    parser.add_argument("--status-fd", type=int, help="an inherited socket on which to serve /status and /metrics")
    parser.add_argument("--status-host", default="127.0.0.1", help="where to serve them without --status-fd")
    parser.add_argument("--status-port", type=int, default=0)
    parser.add_argument("--open-metrics", action="store_true", help="serve /metrics without the status token")
    parser.add_argument("--listen-fd", type=int, help="an inherited socket for the node's endpoint")
    parser.add_argument("--listen-host", help="where to listen without --listen-fd, in place of the spec's host")
    parser.add_argument("--listen-port", type=int, help="and in place of its port")
    parser.add_argument(
        "--fenced-file", type=_absolute, help="made on losing the slot; while it exists, a start only waits"
    )
    parser.add_argument("--lifeline", action="store_true", help="stop when standard input closes")
    return parser.parse_args()


def _socket(inherited: int | None, host: str, port: int) -> socket.socket:
    if inherited is None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=4096)
    os.set_inheritable(inherited, False)
    return socket.socket(fileno=inherited)


def _endpoint(arguments: argparse.Namespace, listen: Address) -> socket.socket:
    return _socket(arguments.listen_fd, arguments.listen_host or listen.host, arguments.listen_port or listen.port)


def _stop_signal(lifeline: bool) -> threading.Event:
    """Set by SIGTERM, SIGINT or the lifeline's end. A drain that hangs is cut short, which loses nothing."""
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


def _secret(folder: Path) -> Callable[[str], str]:
    return lambda name: (folder / name).read_bytes().decode()


def _loop(copy: Copy) -> Loop:
    kind = node_type(copy.spec.type).load()
    name = next(name for contract, name in _LOOPS.items() if issubclass(kind, contract))
    loop: Loop = resolve_name(f"duto_runtime.loops.{name}")(copy, kind)
    return loop


def _confine(spec: Spec, arguments: argparse.Namespace, scratch: Path) -> Exception | None:
    """This must come before the first thread, so a failure is returned, to be shown once the status is served."""
    try:
        if node_type(spec.type).sandbox == "process":
            fenced = [arguments.fenced_file.parent] if arguments.fenced_file else []
            sandbox.confine_process(scratch, read=[arguments.secrets], write=fenced)
    except Exception as error:
        return error
    return None


def _start_upkeep(spec: Spec, upkeep: Upkeep, status: Status) -> None:
    sandboxed = node_type(spec.type).sandbox is not None
    upkeep.start(sandboxed=sandboxed)
    if sandboxed and (shortfall := sandbox.shortfall()):
        status.warn(shortfall)


def main() -> int:
    arguments = _arguments()
    spec = msgspec.json.decode(arguments.spec.read_bytes(), type=Spec)
    with sandbox.scratch_folder("duto-node-") as scratch:
        return _run(spec, arguments, scratch)


def _run(spec: Spec, arguments: argparse.Namespace, scratch: Path) -> int:
    token = os.environ.pop(STATUS_TOKEN_VARIABLE, None)
    unconfined = _confine(spec, arguments, scratch)
    stopping = _stop_signal(arguments.lifeline)
    redact = Redactor()
    configure_logs(redact, pipeline=spec.pipeline, node=spec.node, slot=arguments.slot)
    status = Status(spec, redact, stopping)
    listening = _socket(arguments.status_fd, arguments.status_host, arguments.status_port)
    status.serve(listening, token, open_metrics=arguments.open_metrics)
    upkeep = Upkeep(spec.memory, status.meter, stopping, lambda: os.kill(os.getpid(), signal.SIGTERM))
    log.info("starting", type=spec.type, generation=spec.generation, pid=os.getpid())
    try:
        if spec.format > SPEC_FORMAT:
            raise Misconfigured(f"the spec has format {spec.format}, from a newer Duto. Upgrade Duto where nodes run")
        if arguments.fenced_file and arguments.fenced_file.exists():
            # A kubelet that is cut off from its cluster restarts a copy that has long been replaced.
            raise Misconfigured("a newer copy took this slot, so this one waits to be removed")
        if unconfined:
            raise unconfined
        _start_upkeep(spec, upkeep, status)
        copy = Copy(
            spec=spec,
            slot=arguments.slot,
            config=resolve_config(spec.type, spec.config, _secret(arguments.secrets), redact),
            cluster=resolve_cluster(_secret(arguments.secrets), redact),
            status=status,
            redact=redact,
            scratch=scratch,
            stopping=stopping,
            listening=_endpoint(arguments, spec.listen) if spec.listen else None,
        )
        loop = _loop(copy)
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
    return upkeep.exit_status


if __name__ == "__main__":
    sys.exit(main())
