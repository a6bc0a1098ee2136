"""Makes the requests that the bundled Kafka gets while it starts. Each takes a few seconds at most, and may repeat."""

import socket
import struct
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

from duto_deploy.broker.config import NODE_ID, USER
from duto_deploy.host.ports import LOOPBACK

_PROBE = "_duto-ready"

# librdkafka cannot talk to a controller, so these requests are laid out by hand.
_HEADER = struct.Struct(">hhih")  # key, version, id, and no client
_HANDSHAKE = _HEADER.pack(17, 1, 1, 0) + b"\x00\x05PLAIN"
_AUTHENTICATE = _HEADER.pack(36, 1, 1, 0)
_UNREGISTER = _HEADER.pack(64, 0, 1, 0) + struct.pack(">BiB", 0, NODE_ID, 0)  # tags, broker, tags
_ERROR_CODE = struct.Struct(">9xh")  # after the id, tags and throttle time
_DONE = (0, 102)  # no error; BROKER_ID_NOT_REGISTERED


def unregister_broker(controller_port: int, password: str | None) -> bool:
    """Asks the controller to unregister the broker, and returns True once it has committed that."""
    sign_in = (
        [] if password is None else [_HANDSHAKE, _AUTHENTICATE + _with_length_prefix(f"\0{USER}\0{password}".encode())]
    )
    with (
        suppress(OSError, struct.error),
        socket.create_connection((LOOPBACK, controller_port), timeout=3) as controller,
        controller.makefile("rb") as replies,
    ):
        for request in [*sign_in, _UNREGISTER]:
            controller.sendall(_with_length_prefix(request))
            reply = replies.read(*struct.unpack(">i", replies.read(4)))
        if _ERROR_CODE.unpack_from(reply)[0] in _DONE:
            return True
    time.sleep(0.05)
    return False


def _with_length_prefix(data: bytes) -> bytes:
    return struct.pack(">i", len(data)) + data


def is_serving(settings: Mapping[str, str]) -> bool:
    """Returns whether the group and transaction coordinators answer. Asking also makes Kafka create their topics."""
    client: dict[str, Any] = {
        **settings,
        "log_level": 0,
        "reconnect.backoff.max.ms": 100,
        "retry.backoff.max.ms": 100,
    }
    consumer = Consumer(client | {"group.id": _PROBE, "enable.auto.commit": False})
    try:
        consumer.list_topics(timeout=1)
        Producer(client | {"transactional.id": _PROBE}).init_transactions(3)
        consumer.committed([TopicPartition(_PROBE, 0)], timeout=3)
    except KafkaException:
        return False
    finally:
        consumer.close()
    return True
