"""Knowing within seconds that Kafka does not answer, however long the other threads wait for it."""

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
    """Keeps `Kafka.away` current."""

    def __init__(self, kafka: Kafka) -> None:
        self._kafka = kafka
        self._askers = ThreadPoolExecutor(40, "asking-kafka")
        self.loop = ControlLoop("heartbeat", self._beat)

    def stop(self) -> None:
        self.loop.stop(timeout=1)
        self._askers.shutdown(wait=False, cancel_futures=True)

    def unless_away(self, question: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Gives up once Kafka is known to be away, and leaves the question to run into its own timeouts."""
        if not self._kafka.away:
            asked = self._askers.submit(question, *args, **kwargs)
            while not self._kafka.away:
                if wait([asked], timeout=0.1).done:
                    return asked.result()
            asked.cancel()
        raise ServiceUnavailable(tr("Kafka does not answer. Try again when it is back"))

    def _beat(self) -> bool:
        with suppress(KafkaException):
            self._kafka.cluster_id()
        return True
