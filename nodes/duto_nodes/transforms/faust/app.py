"""Defines the Faust app that Duto supplies. It opens no connection: its topics and tables use the `StateStore`."""

import inspect
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from fnmatch import filter as matching
from importlib.machinery import ModuleSpec
from typing import Any, NoReturn

import faust
import msgspec
from faust.exceptions import Skip
from faust.serializers import codecs
from faust.utils.cron import secs_for_next
from mode.utils.futures import maybe_async
from mode.utils.times import want_seconds

from duto_i18n import tr
from duto_nodes.transforms.faust.lint import UNSUPPORTED
from duto_nodes.transforms.faust.state import StateStore
from duto_nodes.transforms.faust.tables import Table
from duto_nodes.transforms.python.sdk.duto.message import write_json
from duto_runtime.sdk.errors import Misconfigured, Rejected
from duto_runtime.sdk.message import Headers, Result
from duto_runtime.sdk.node import Context

# Faust swaps its module for one with no spec, and `find_spec` raises on that.
faust.__spec__ = ModuleSpec("faust", None, is_package=True)


def _unsupported(reason: str) -> Callable[..., NoReturn]:
    """Returns a method that raises `Misconfigured` with this reason."""

    def fail(*_: object, **__: object) -> NoReturn:
        raise Misconfigured(reason)

    return fail


class _DecimalJson(codecs.Codec):
    """A JSON codec that reads fractions as `Decimal`, and writes `Decimal` as a number."""

    _loads: Any = msgspec.json.Decoder(float_hook=Decimal).decode
    _dumps: Any = staticmethod(write_json)


codecs.register("decimal_json", _DecimalJson())


class Topic(faust.Topic):
    """A Faust topic. An input's names are patterns over the node's sources, and an output's name is its topic's."""

    app: "App"

    def send_soon(self, *, force: bool = False, eager_partitioning: bool = False, **message: Any) -> Any:
        future: Any = self.as_future_message(**message)
        sent = future.message
        if (route := self.app.routes.get(self.topics[0])) is None:
            raise Rejected(tr("only the node's own topics can be sent to. Use `duto.output()` or `duto.output(ROUTE)`"))
        if sent.partition is not None or sent.timestamp is not None or sent.callback:
            raise Rejected(
                tr(
                    "a result takes no partition, timestamp or callback: its key picks the partition, and Kafka "
                    "sets the timestamp"
                )
            )
        pairs = sent.headers.items() if isinstance(sent.headers, Mapping) else sent.headers
        headers = msgspec.convert([(name, _to_bytes(value)) for name, value in pairs], Headers)
        self.app.state_store.send(Result(0, _to_bytes(sent.key), _to_bytes(sent.value), headers or None, route))
        future.set_result(None)
        return future

    async def send(self, **message: Any) -> Any:
        return self.send_soon(**message)

    def prepare_value(self, value: Any, serializer: Any, schema: Any = None, headers: Any = None) -> Any:
        return (None, headers) if value is None else super().prepare_value(value, serializer, schema, headers)

    async def declare(self) -> None:
        """Does nothing, because Duto has already created the topic."""

    __aiter__ = _unsupported(tr("A topic can be read only through an agent's own stream. Declare an agent for it"))


def _to_bytes(content: Any) -> bytes | None:
    if content is not None and not isinstance(content, str | bytes):
        kind = type(content).__name__
        raise Rejected(tr("a key, value or header is a {type}. Send text or bytes, or set a serializer", type=kind))
    return content.encode() if isinstance(content, str) else content


class Stream(faust.Stream[Any]):
    """An agent's stream, whose channel is its `AgentRunner`. Asking for a message marks the previous one as done."""

    channel: Any

    async def __aiter__(self) -> AsyncIterator[Any]:
        while True:
            event = await self.channel.next_event()
            self._set_current_event(event)
            value = event.value
            try:
                for processor in self._processors:
                    value = await maybe_async(processor(value))
            except Skip:
                continue
            yield value

    async def take(self, max_: int, within: object) -> AsyncGenerator[list[Any]]:
        """Yields one message at a time, because a buffered message would be committed before its results."""
        async for value in self:
            yield [value]

    async def take_events(self, max_: int, within: object) -> AsyncGenerator[list[Any]]:
        async for event in self.events():
            yield [event]

    def echo(self, *channels: Any) -> "Stream":
        """Sends each value to these channels. Faust's own method would drop the errors of those sends."""

        def send(value: Any) -> Any:
            for channel in channels:
                channel.send_soon(value=value)
            return value

        self.add_processor(send)
        return self


@dataclass
class Timer:
    function: Callable[..., Awaitable[object]]
    interval: Callable[[], float]
    on_leader: bool
    due: float

    async def fire(self, app: "App") -> None:
        await (self.function(app) if inspect.signature(self.function).parameters else self.function())


class App(faust.App):
    def __init__(self, context: Context, state_store: StateStore) -> None:
        name = context.group or f"{context.pipeline}-n{context.node}"
        super().__init__(name, Topic=Topic, Table=Table, web_enabled=False, datadir=context.scratch)
        self.state_store = state_store
        self.routes = {target.name: route for route, target in state_store.targets.items()}
        self.timers: list[Timer] = []
        self._context = context

    def input(self, *names: str, **options: Any) -> Any:
        """Returns a topic of everything that the node reads, or only of the sources that are named as in `from`."""
        pipeline, sources = self._context.pipeline, self._context.source_ids
        patterns = {name: f"{pipeline}-{name}{'-*' if re.fullmatch('n[0-9]+', name) else ''}" for name in names}
        if unread := [name for name, pattern in patterns.items() if sources and not matching(sources, pattern)]:
            raise Misconfigured(tr("the node does not read {source}. Add it to `from`", source=unread[0]))
        options.setdefault("allow_empty", True)
        return self.topic(*patterns.values() or ["*"], **options)

    def output(self, route: str = "", **options: Any) -> Any:
        """Returns the node's main topic, or the topic of one of its `routes`."""
        if route not in self.state_store.targets:
            raise Misconfigured(tr("{route} is not among the node's routes. Add it to `routes`", route=repr(route)))
        return self.topic(self.state_store.targets[route].name, **options)

    def agent(self, channel: Any = None, **options: Any) -> Any:
        if channel is None:
            types = {name: options.pop(name) for name in ("schema", "key_type", "value_type") if name in options}
            channel = self.input(**types)
        declare = super().agent(channel, **options)

        def declare_once(function: Any) -> Any:
            count, agent = len(self.agents), declare(function)
            if len(self.agents) == count:
                raise Misconfigured(tr("two agents are called {name}. Rename one", name=function.__name__))
            return agent

        return declare_once

    def timer(self, interval: Any, on_leader: bool = False, **_: object) -> Any:  # type: ignore[override]
        return self._timer_decorator(lambda: want_seconds(interval), on_leader)

    def crontab(self, cron_format: str, *, timezone: Any = None, on_leader: bool = False) -> Any:  # type: ignore[override]
        return self._timer_decorator(lambda: secs_for_next(cron_format, timezone or self.conf.timezone), on_leader)

    def _timer_decorator(self, interval: Callable[[], float], on_leader: bool) -> Callable[[Any], Any]:
        def declare(function: Any) -> Any:
            self.timers.append(Timer(function, interval, on_leader, time.monotonic() + interval()))
            return function

        return declare

    def is_leader(self) -> bool:
        return 0 in self.state_store.partitions

    def _new_conductor(self) -> Any:
        """Returns a placeholder, which `agent` needs only for its beacon.

        The real one would set up Kafka's transport.
        """
        return faust.Service()

    def _new_consumer(self) -> Any:
        """Returns None. `Event.ack` asks for a consumer, but does not use it."""

    main = start = _new_producer = _unsupported(
        tr("Faust's own worker and clients cannot be started. Duto runs the app")
    )


# These raise at run time, for the uses that validation could not see.
for _kind, _class in {"app": App, "stream": Stream, "table": Table}.items():
    for _name, _reason in UNSUPPORTED[_kind].items():
        setattr(_class, _name, _unsupported(_reason))
