"""Loads a function, and runs it on the node's requests."""

import faulthandler
import gc
import mmap
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from types import GeneratorType, ModuleType
from typing import Any

import msgspec

from .channel import Channel, Request
from .message import Message, headers_to_send, key_or_header_bytes, value_bytes, write_json
from .retry import Retry

_RESULTS_OFFSET = 64
_ITEM_WEIGHT = 64
_pack = msgspec.msgpack.Encoder().encode


def main(file: str, timeout: str) -> None:
    socket, buffer = map(int, os.environ.pop("DUTO_CHANNEL").split())
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)  # The node decides when to stop. SIG_IGN would be inherited.
    memory = mmap.mmap(buffer, 0)
    os.close(buffer)
    # The node enforces `timeout`. This is for a function that outlives the node while it holds the interpreter's lock.
    backstop_seconds = 2 * float(timeout) + 5
    faulthandler.dump_traceback_later(backstop_seconds, exit=True)
    channel = Channel(socket)
    try:
        host = Host(_load(Path(file)), file, channel, memory)
    except BaseException as error:
        if retry := _retry_in(error):
            channel.retry(_text(retry))
        else:
            channel.failed(0, _describe(error, file))
        return
    gc.freeze()
    try:
        while True:
            faulthandler.cancel_dump_traceback_later()
            channel.done()
            request = channel.request()
            faulthandler.dump_traceback_later(backstop_seconds, exit=True)
            host.handle(request)
    except Retry as retry:
        channel.retry(_text(retry))


def _load(file: Path) -> Callable[[Message], Any]:
    module = sys.modules[file.stem] = ModuleType(file.stem)
    module.__file__ = str(file)
    # A forgotten `import duto` would otherwise show only in an outage, and turn each retry into a dead letter.
    vars(module)["duto"] = sys.modules["duto"]
    exec(compile(file.read_text(encoding="utf-8"), file, "exec"), vars(module))
    if hasattr(module, "init"):
        module.init()
    process: Callable[[Message], Any] | None = getattr(module, "process", None)
    if not callable(process):
        raise TypeError("`process` must be a function that takes a message")
    return process


def _retry_in(error: BaseException) -> Retry | None:
    """Also looks inside a group, in which `asyncio.TaskGroup` raises the errors of its tasks."""
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(_retry_in, error.exceptions)), None)
    return error if isinstance(error, Retry) else None


def _describe(error: BaseException, file: str, returned: object = None) -> str:
    """Describes an error, with the innermost line of the user's file, or else the line of the current `yield`."""
    frames = list(traceback.walk_tb(error.__traceback__))
    if isinstance(returned, GeneratorType) and (suspended := returned.gi_frame):
        frames.insert(0, (suspended, suspended.f_lineno))
    lines = [line for frame, line in frames if frame.f_code.co_filename == file]
    text = _text(error)
    return type(error).__name__ + (f" at line {lines[-1]}" if lines else "") + (f": {text}" if text else "")


def _text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""


class Host:
    """Calls the function on each message, and writes its results to the node's `SharedResultBuffer`."""

    def __init__(self, process: Callable[[Message], Any], file: str, channel: Channel, buffer: mmap.mmap) -> None:
        self._process = process
        self._file = file
        self._channel = channel
        self._buffer = buffer
        # Each store through this view is one write. `struct.pack_into` clears first, and a kill could fall between.
        self._head = memoryview(buffer)[:_RESULTS_OFFSET].cast("I")

    def handle(self, request: Request) -> None:
        process, head, buffer, clock = self._process, self._head, self._buffer, time.monotonic
        first, batch_weight, message_weight = request.first, request.batch_weight, request.message_weight
        deadline = clock() + request.milliseconds / 1000
        buffer.seek(_RESULTS_OFFSET)
        results = size = weight = 0
        messages = map(Message, request.values, request.keys, request.topics, request.headers)
        for handled, source, message in zip(count(1), count(first), messages):
            returned, results_before, size_before, weight_before = None, results, size, weight
            try:
                returned = process(message)
                kind = type(returned)
                for item in (returned,) if kind is dict or kind is Message else _iterate_results(returned):
                    packed, extra_weight = _encode_result(item, message, source)
                    weight += len(packed) + extra_weight
                    if weight - weight_before > message_weight:
                        raise ValueError(f"the function returned more than {message_weight >> 20} MiB for one message")
                    size += buffer.write(packed)
                    results += 1
            except BaseException as error:
                if retry := _retry_in(error):
                    raise retry from None
                results, size, weight = results_before, size_before, weight_before
                buffer.seek(_RESULTS_OFFSET + size)
                self._channel.failed(source, _describe(error, self._file, returned))
            # The totals alternate between two slots, and the count is written last, so a kill leaves a valid buffer.
            if handled & 1:
                head[4], head[5], head[6] = results, size, weight
            else:
                head[1], head[2], head[3] = results, size, weight
            head[0] = handled
            if weight >= batch_weight or clock() >= deadline:
                return


def _iterate_results(returned: Any) -> Iterator[Any]:
    for item in returned if isinstance(returned, list | tuple | Iterator) else (returned,):
        if isinstance(item, Message | dict | str | bytes | bytearray):
            yield item
        elif isinstance(item, Retry):
            raise item
        elif item is not None:
            raise TypeError(
                f"`process` gave a result of type {type(item).__name__}: give a message, dict, str or bytes"
            )


def _encode_result(item: Any, original: Message, source: int) -> tuple[bytes, int]:
    """Returns one result as the buffer stores it, and what it weighs beyond its bytes."""
    value: Any
    if type(item) is dict:
        message, value = original, write_json(item)
    else:
        message, value = (item, item.value) if isinstance(item, Message) else (original, item)
    key, route, received = message.key, message.route, original._received
    if type(key) is not bytes:
        key = key_or_header_bytes(key, "a key")
    if type(value) is not bytes:
        value = value_bytes(value)
    if type(route) is not str and not isinstance(route := route or "", str):
        raise TypeError(f"a route must be a str, not {type(route).__name__}")
    untouched = message._headers is None and message._received is received
    headers = None if untouched else headers_to_send(message, received)
    extra_weight = len(received) if headers is None else _ITEM_WEIGHT * len(headers)
    return _pack((source, key, value, headers, route)), _ITEM_WEIGHT + extra_weight
