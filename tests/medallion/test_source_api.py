"""Tests a paged HTTP API as a source."""

import json
import re
import time
from urllib.parse import parse_qsl, urlsplit

import pytest

from duto_medallion.bronze.sources import api as api_module
from tests.support.checking_proxy import CheckingProxy, Reply

pytestmark = pytest.mark.server

ROWS = [{"id": number} for number in range(10)]
CAP = 3
"""The servers' own limit on a page."""


class Api(CheckingProxy):
    """Fakes an API. `serve` takes a request's query, and returns a `Reply` or a document."""

    def __init__(self):
        super().__init__(None)
        self.serve, self.requests = lambda query: [], []

    def answer(self, request):
        self.requests.append(request)
        reply = self.serve(dict(parse_qsl(urlsplit(request.path).query)))
        return reply if isinstance(reply, Reply) else Reply.of(200, reply)


@pytest.fixture
def api():
    with Api() as server:
        yield server


def tasks(api, source=None, task=None, **settings):
    return [{"bronze": "t", "source": {"api": {"url": f"{api.url}/v1", **settings}, **(source or {})}, **(task or {})}]


def ids(medallion):
    return [int(value) for (value,) in medallion.rows("select id from bronze.t order by _row")]


def at(start, rows=ROWS):
    return rows[int(start) : int(start) + CAP]


def after(query, name):
    start = int(query.get(name, 0)) + CAP
    return start if start < len(ROWS) else None


def linked(query):
    next_start = after(query, "from")
    header = {"Link": f'</v1?from=0>; rel="first", </v1?from={next_start}>; rel="next"'} if next_start else {}
    return Reply.of(200, at(query.get("from", 0)), **header)


PAGINGS = {
    "offset": ("auto", lambda q: {"meta": {"total": 10}, "data": at(q.get("offset", 0))}),
    "pages from 1": ("auto", lambda q: at((int(q.get("page", 1)) - 1) * CAP) or Reply.of(404, {})),
    "pages from 0": ("auto", lambda q: {"retorno": {"pedidos": at(int(q.get("page", 0)) * CAP)}}),
    "link header": ("auto", linked),
    "link": ("auto", lambda q: {"results": at(q.get("p", 0)), "next": (n := after(q, "p")) and f"?p={n}"}),
    "cursor": ("auto", lambda q: {"items": at(q.get("cursor", 0)), "meta": {"nextCursor": after(q, "cursor")}}),
    "named offset": ({"type": "offset", "param": "skip", "start": 1}, lambda q: at(int(q["skip"]) - 1)),
    "named page": ({"type": "page", "param": "pagina"}, lambda q: at((int(q["pagina"]) - 1) * CAP)),
    "named cursor": (
        {"type": "cursor", "param": "after", "next": "fim.marca"},
        lambda q: {"data": at(q.get("after", 0)), "fim": {"marca": after(q, "after")}},
    ),
    "none": ("none", lambda q: Reply(200, b"\n".join(json.dumps(row).encode() for row in ROWS), {})),
}


@pytest.mark.parametrize("name", PAGINGS)
def test_every_row_is_read_though_the_server_caps_its_pages(medallion, api, name):
    paging, api.serve = PAGINGS[name]
    run = medallion.run(tasks(api, paging=paging))
    assert (run.reason, run.warnings) == (None, [])
    assert ids(medallion) == list(range(10))
    assert ("limit=5000" in api.requests[0].path) == (paging != "none")


def test_pages_land_as_ndjson_with_values_as_written(medallion, api):
    first = b'{"a": [1], "out": {"list": [\n {"id": 1,\n "price": 10.10, "data": [{"x": 1}]}]}}'
    pages = {"0": first, "1": b'{"out": {"list": [{"id": 2}]}}', "2": b'{"out": {"list": null}}'}
    api.serve = lambda query: Reply(200, pages[query["offset"]], {})
    medallion.succeed(tasks(api, {"records": "out.list"}, paging="offset", name="erp"))
    landed = sorted(path for path in medallion.workspace.landing.rglob("*") if path.is_file())
    names = [re.sub(r"\d{8}T[\d.]+Z", "STAMP", str(path.relative_to(medallion.workspace.landing))) for path in landed]
    assert names == ["_saas/erp/STAMP/t/chunk-0001.json", "_saas/erp/STAMP/t/chunk-0002.json"]
    assert landed[1].read_text() == '{"id":2}\n'
    assert medallion.rows("select id, price, _source from bronze.t order by _row") == [
        ("1", "10.10", "erp"),
        ("2", "", "erp"),
    ]


def test_a_server_that_ignores_paging_does_not_loop(medallion, api):
    api.serve = lambda query: [*ROWS, {"id": 100 + len(api.requests)}]
    for paging, warning in [("auto", "ignores offset and page"), ("page", "repeated a page")]:
        api.requests.clear()
        assert warning in "".join(medallion.run(tasks(api, paging=paging)).warnings)
        assert ids(medallion) == [*range(10), 101]
    api.serve = lambda query: {"data": ROWS, "next_cursor": str(len(api.requests))}
    assert "go round in a circle" in medallion.failure(tasks(api))
    api.serve = lambda query: {"data": ROWS, "has_more": True}
    assert "says that it has more rows" in medallion.failure(tasks(api))
    api.serve = lambda query: {"data": ROWS, "nextToken": "abc"}
    assert "a way of its own" in medallion.failure(tasks(api))
    assert "has no cursor" in "".join(medallion.run(tasks(api, paging="cursor")).warnings)
    api.serve = lambda query: {"data": ROWS, "total": 50}
    assert "it has 50 rows, and gave 10" in "".join(medallion.run(tasks(api, paging="none")).warnings)


def test_the_cap_is_reported_only_when_rows_lay_beyond_it(medallion, api):
    api.serve = PAGINGS["offset"][1]
    assert "reached max_rows, 6" in "".join(medallion.run(tasks(api, {"max_rows": 6})).warnings)
    assert ids(medallion) == list(range(6))
    assert medallion.run(tasks(api, max_rows=10)).warnings == []


@pytest.mark.parametrize("since", [None, "since"])
@pytest.mark.parametrize("newest_first", [False, True])
def test_an_incremental_load_skips_nothing_beyond_the_cap(medallion, api, since, newest_first):
    rows = [{"id": number, "day": 8 + number // 3} for number in range(10)]

    def serve(query):
        wanted = [row for row in rows if row["day"] >= int(query.get("since", 0))]
        return at(query["offset"], wanted[::-1] if newest_first else wanted)

    api.serve = serve
    project = tasks(api, task={"cursor": "day"}, paging="offset", max_rows=4, since_param=since)
    new = [medallion.succeed(project)["bronze:t"].new_rows]
    rows.append({"id": 10, "day": 11})
    new += [medallion.succeed(project)["bronze:t"].new_rows for _ in range(3)]
    rows += [{"id": 11, "day": 11}, {"id": 12, "day": 12}]
    new += [medallion.succeed(project)["bronze:t"].new_rows]
    assert new == [4, 4, 3, 0, 2]
    assert ("since=11" in api.requests[-1].path) == bool(since)
    medallion.succeed(project, {"backfill": ""})
    assert sorted(ids(medallion)) == list(range(13))


def test_a_busy_server_is_waited_for_and_a_failing_one_loads_nothing(medallion, api, monkeypatch):
    monkeypatch.setattr(api_module, "_FIRST_WAIT", 0.001)
    times = []

    def busy_once(query):
        times.append(time.monotonic())
        return Reply.of(429, {}, **{"Retry-After": "0.3"}) if len(times) == 2 else at(query["offset"])

    api.serve = busy_once
    medallion.succeed(project := tasks(api, paging="offset"))
    assert times[2] - times[1] >= 0.3
    for reply, cause in [
        (Reply.of(503, {}), "503 Service Unavailable, in 5 attempts"),
        (Reply.of(401, {}), "does not accept the credentials"),
        (Reply(200, b"<html>Sign in</html>", {}), "not JSON"),
        (Reply.of(200, {"error": "quota"}), "no array of rows"),
    ]:
        api.serve = lambda query, reply=reply: at(0) if query["offset"] == "0" else reply
        assert cause in medallion.failure(project)
    assert ids(medallion) == list(range(10))
    assert len(list(medallion.workspace.landing.glob("_saas/*/*"))) == 1


def test_credentials_stay_on_their_origin(medallion, api):
    medallion.secrets |= {"token": "s3cret-token", "key": "s3cret-key"}
    auth = {"type": "bearer", "token": {"secret": "token"}}
    project = tasks(api, auth=auth, headers={"X-Key": {"secret": "key"}}, params={"key": {"secret": "key"}})
    with Api() as other:
        for reply in [Reply.of(200, {"data": ROWS, "next": other.url}), Reply.of(302, {}, Location=other.url)]:
            api.serve = lambda query, reply=reply: reply
            assert "another origin" in medallion.failure(project)
        assert other.requests == []
    assert api.requests[0].headers["Authorization"] == "Bearer s3cret-token"
    assert api.requests[0].headers["X-Key"] == "s3cret-key"
    api.serve = lambda query: {"data": ROWS, "next": None}
    medallion.succeed(project)
    assert not [path for path in medallion.root.rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()]
