import gc
import threading
import weakref
from types import SimpleNamespace
from unittest.mock import Mock

from duto_runtime.loops.retry import Loop
from duto_runtime.sdk.errors import Misconfigured


class Client:
    pass


class Refused(Loop):
    def attempt(self):
        client, refusal = Client(), Misconfigured("wrong password")
        self.client = weakref.ref(client)
        raise refusal  # Its traceback holds this frame, which holds it.

    def wait(self, timeout):
        self.left_over = self.client()
        self.copy.stopping.set()


def test_the_clients_of_a_failed_attempt_are_gone_before_the_next():
    status = SimpleNamespace(meter=Mock(), failed=lambda *_: None)
    loop = Refused(SimpleNamespace(stopping=threading.Event(), status=status, disk=Mock(is_waiting=lambda: False)))
    gc.disable()
    try:
        loop.run()
    finally:
        gc.enable()
    assert loop.left_over is None
