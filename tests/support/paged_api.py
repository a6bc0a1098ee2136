"""A paged HTTP API on loopback, for the API Input."""

import json
from urllib.parse import parse_qsl, urlencode, urlsplit

from duto_runtime import MAX_MESSAGE_BYTES
from duto_runtime.testing import Origin
from tests.support.checking_proxy import CheckingProxy, Reply


class PagedApi(CheckingProxy):
    """Serves `rows` at any path, as `{"data": [...]}`. Every attribute may be changed while it runs.

    `?updated_since=` filters on the field `updated_at`, and `?limit=` is capped at `page_size`.
    """

    def __init__(self, rows=(), *, paging="cursor", page_size=100, token=None):
        super().__init__(None)
        self.rows = list(rows)
        """Each is a document, or the bytes to serve for it."""
        self.paging = paging
        """`cursor`, `link` or `offset`."""
        self.page_size = page_size
        self.token = token
        """The bearer token that it requires, if any."""
        self.since = "inclusive"
        """How it treats `updated_since`: `inclusive`, `exclusive` or `ignored`."""
        self.value_of = lambda cursor: cursor
        """Makes a cursor comparable, both a row's and the text of `updated_since`."""
        self.arrange = lambda rows: rows
        """Puts the rows that pass the filter in the order in which they are served."""
        self.epoch = 0
        """Raising it makes every page token expire."""
        self.intercept = lambda query: None
        """Is called before each request is served. It may return a `Reply` to send instead."""
        self.queries = []

    def answer(self, request):
        self.queries.append(query := dict(parse_qsl(urlsplit(request.path).query)))
        if self.token and request.headers["Authorization"] != f"Bearer {self.token}":
            return Reply.of(401, {})
        if reply := self.intercept(query):
            return reply
        epoch, _, start = query.get("cursor", f"{self.epoch}-{query.get('offset', 0)}").partition("-")
        if int(epoch) != self.epoch:
            return Reply.of(400, {"error": "the cursor has expired"})
        rows = self.arrange([row for row in self.rows if self._is_wanted(row, query.get("updated_since"))])
        end = int(start) + min(self.page_size, int(query.get("limit", self.page_size)))
        texts = [row if isinstance(row, bytes) else json.dumps(row).encode() for row in rows[int(start) : end]]
        token = f"{self.epoch}-{end}" if end < len(rows) else None
        link = token and "?" + urlencode(query | {"cursor": token})
        paging = {"cursor": {"next_cursor": token}, "link": {"next": link}, "offset": {}}[self.paging]
        return Reply(200, b'{"data": [%s], "meta": %s}' % (b",".join(texts), json.dumps(paging).encode()), {})

    def _is_wanted(self, row, since):
        cursor = row.get("updated_at") if isinstance(row, dict) else None
        if since is None or cursor is None or self.since == "ignored":
            return True
        value, lowest = self.value_of(cursor), self.value_of(since)
        return value > lowest or (value == lowest and self.since == "inclusive")


class ApiOrigin(Origin):
    type = "input.api"

    def __init__(self, api):
        self.api, self.port, self._count = api, api.port, 0
        api.token, api.page_size, api.value_of = "s3cret-api-token", 7, int

    def config(self, port):
        return {
            "url": f"http://127.0.0.1:{port}/v1/pedidos",
            "auth": {"type": "bearer", "token": {"secret": "api-token"}},
            "params": {"tenant": {"secret": "api-tenant"}},
            "since_param": "updated_since",
            "cursor": "updated_at",
            "key": "cliente",
            "poll": "200ms",
        }

    def secrets(self, port):
        return {"api-token": self.api.token, "api-tenant": "s3cret-api-tenant"}

    def wrong_secrets(self, port):
        return self.secrets(port) | {"api-token": "wrong-api-token"}

    def add(self, count):
        self.api.rows += [self._row(number) for number in range(self._count, self._count + count)]
        self._count += count
        return self._count

    def numbers(self, messages):
        numbers = [json.loads(message.value)["id"] for message in messages]
        for message, number in zip(messages, numbers, strict=True):
            assert (message.key, message.value) == (b"%d" % (number % 5), json.dumps(self._row(number)).encode())
        return numbers

    def add_unreadable(self):
        self.api.rows.append(row := b'{"cliente": 1, "updated_at": 3, "nota": "%b"}' % (b"x" * 2 * MAX_MESSAGE_BYTES))
        return row[:MAX_MESSAGE_BYTES]

    def _row(self, number):
        return {"id": number, "cliente": number % 5, "updated_at": number // 3}
