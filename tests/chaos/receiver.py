"""The HTTP Output's destination."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from duto_deploy.host.ports import LOOPBACK
from tests.chaos.checker import Arrival, Request


class Receiver(ThreadingHTTPServer):
    """Keeps every whole request, repeats too, before it answers."""

    request_queue_size = 128

    def __init__(self):
        super().__init__((LOOPBACK, 0), _Handler)
        self.requests = []
        self.newest = {}
        """The highest number of each key."""
        self._lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def take(self, request):
        with self._lock:
            self.requests.append(request)
            for message in request.messages:
                self.newest[message.key] = max(message.n, self.newest.get(message.key, 0))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True

    def do_POST(self):
        length = int(self.headers.get("Content-Length", -1))
        if length < 0 or len(body := self.rfile.read(length)) < length:
            raise ConnectionError("the request was cut short")
        messages = tuple(Arrival(value["n"], value["key"], value["text"]) for value in json.loads(body))
        self.server.take(Request(self.headers["Idempotency-Key"], messages))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        """Requests are not logged."""
