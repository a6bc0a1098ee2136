"""Runs a fast paged API: `python -m bench.api_server PORT COUNT` serves that many orders, by `?cursor=`."""

import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from urllib.parse import parse_qsl, urlsplit

import msgspec

from bench.orders import orders

PAGE_ROWS = 5000
_pages: list[bytes] = []


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        page = _pages[int(dict(parse_qsl(urlsplit(self.path).query)).get("cursor", 0))]
        self.send_response(200)
        self.send_header("Content-Length", str(len(page)))
        self.end_headers()
        self.wfile.write(page)

    def log_message(self, *_: object) -> None:
        pass


def serve(port: int, count: int) -> None:
    waiting = orders(count)
    while rows := list(islice(waiting, PAGE_ROWS)):
        next_cursor = len(_pages) + 1 if rows[-1].pedido_id < count else None
        _pages.append(msgspec.json.encode({"data": rows, "next_cursor": next_cursor}))
    ThreadingHTTPServer(("127.0.0.1", port), _Handler).serve_forever()


if __name__ == "__main__":
    serve(*map(int, sys.argv[1:]))
