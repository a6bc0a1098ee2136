"""An HTTP proxy on loopback that fakes what a test server lacks, such as sign-in."""

import http.client
import json
import ssl
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from duto_deploy.host.ports import LOOPBACK
from tests.support.servers import write_certificates

_PER_HOP = {"connection", "content-length", "transfer-encoding", "date", "server"}


class Request(NamedTuple):
    method: str
    path: str
    headers: http.client.HTTPMessage
    body: bytes


class Reply(NamedTuple):
    status: int
    body: bytes
    headers: dict

    @classmethod
    def of(cls, status, document, **headers):
        return cls(status, json.dumps(document).encode(), {"content-type": "application/json", **headers})


class CheckingProxy:
    """Subclasses override `answer`. Given a folder, it speaks TLS, with `ca_file` as its authority."""

    def __init__(self, upstream, tls_folder=None):
        self.upstream = upstream
        self._server = ThreadingHTTPServer((LOOPBACK, 0), _Handler)
        self._server.proxy = self
        self.port = self._server.server_port
        self.url = f"{'https' if tls_folder else 'http'}://{LOOPBACK}:{self.port}"
        if tls_folder:
            self.ca_file = tls_folder / "ca.pem"
            write_certificates(self.ca_file, tls_folder / "server.pem")
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tls_folder / "server.pem")
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, request):
        return self.forward(request)

    def forward(self, request):
        headers = {name: value for name, value in request.headers.items() if name.lower() not in _PER_HOP}
        with closing(http.client.HTTPConnection(LOOPBACK, self.upstream, timeout=120)) as connection:
            connection.request(request.method, request.path, request.body or None, headers)
            response = connection.getresponse()
            return Reply(response.status, response.read(), {name.lower(): v for name, v in response.getheaders()})


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError, ssl.SSLError):  # Tests cut connections on purpose.
            super().handle()

    def do_GET(self):
        length = int(self.headers.get("content-length", 0))
        if len(body := self.rfile.read(length)) < length:
            raise ConnectionAbortedError
        reply = self.server.proxy.answer(Request(self.command, self.path, self.headers, body))
        self.send_response(reply.status)
        for name, value in reply.headers.items():
            if name not in _PER_HOP:
                self.send_header(name, value)
        length = reply.headers.get("content-length", 0) if self.command == "HEAD" else len(reply.body)
        self.send_header("content-length", str(length))
        self.end_headers()
        self.wfile.write(reply.body)

    do_HEAD = do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, *_):
        pass
