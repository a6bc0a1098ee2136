"""Finds out within seconds that Kafka does not answer, however long other threads wait for it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import ParamSpec, TypeVar

from confluent_kafka import KafkaException

from duto_controlplane.background import ControlLoop
from duto_controlplane.errors import ServiceUnavailable
from duto_controlplane.kafka.admin import Kafka
from duto_i18n import tr

P = ParamSpec("P")
T = TypeVar("T")


class Heartbeat:
    """Pings Kafka every second, to keep `Kafka.unavailable` up to date."""

    def __init__(self, kafka: Kafka) -> None:
        self._kafka = kafka
        self._pool = ThreadPoolExecutor(40, "asking-kafka")
        self.loop = ControlLoop("heartbeat", self._ping)

    def stop(self) -> None:
        self.loop.stop(timeout=1)
        self._pool.shutdown(wait=False, cancel_futures=True)

    def call_if_available(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Calls a function that needs Kafka, and gives up as soon as Kafka is known to be unavailable.

        A call that was given up continues in its thread until its own timeouts end it.
        """
        if not self._kafka.unavailable:
            future = self._pool.submit(function, *args, **kwargs)
            while not self._kafka.unavailable:
                if wait([future], timeout=0.1).done:
                    return future.result()
            future.cancel()
        raise ServiceUnavailable(tr("Kafka does not answer. Try again when it is back"))

    def _ping(self) -> bool:
        with suppress(KafkaException):
            self._kafka.cluster_id()
        return True
