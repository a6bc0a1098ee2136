"""Tests the API Input in this process, against an API on loopback, with a clock that the tests move."""

import json
import random
import time
from datetime import datetime
from decimal import Decimal

import msgspec
import pytest
from pydantic import ValidationError

from duto_nodes.inputs.api import poll, poller, watermark
from duto_nodes.inputs.api.config import ApiConfig
from duto_nodes.inputs.api.node import ApiInput
from duto_runtime import MAX_MESSAGE_BYTES, Context, Message, Misconfigured, Rejected, Unavailable
from duto_runtime.kafka.dead_letters import DeadLetter
from tests.support.checking_proxy import Reply
from tests.support.paged_api import PagedApi

pytestmark = pytest.mark.server

ORDERS = {
    "ascending": lambda rows: sorted(rows, key=lambda row: row["updated_at"]),
    "descending": lambda rows: sorted(rows, key=lambda row: row["updated_at"], reverse=True),
    "none": lambda rows: sorted(rows, key=lambda row: row["id"] * 7919 % 101),
}


class Driver:
    """Runs the node as the runtime does, and keeps what it commits."""

    def __init__(self, api, scratch):
        self.api, self.scratch, self.now = api, scratch, time.time()
        self.settings = {"url": api.url, "cursor": "updated_at", "since_param": "updated_since", "key": "id"}
        self.checkpoints, self.messages, self.rejected, self.warnings = {}, [], [], []
        self.node, self.bytes_stored = None, 0

    def new_node(self):
        context = Context(pipeline="p", pipeline_id="1", node=1, scratch=self.scratch, checkpoints={**self.checkpoints})
        return ApiInput(ApiConfig(**self.settings), context)

    def close(self):
        if self.node:
            self.node.close()
        self.node = None

    def kill(self, **settings):
        self.close()
        self.scratch /= "next"
        self.settings |= settings

    def read(self):
        if not self.node:
            self.node = self.new_node()
            self.node.open()
        try:
            read = self.node.read()
        except Exception:
            self.close()
            raise
        changed = self.checkpoints | msgspec.json.decode(msgspec.json.encode(read.checkpoints))
        self.checkpoints = {name: value for name, value in changed.items() if value is not None}
        self.bytes_stored += len(json.dumps(read.checkpoints))
        self.messages += read.messages
        self.rejected += read.rejected
        self.warnings += filter(None, [read.warning])
        if read.ahead:
            read.ahead()
        return read

    def finish(self):
        while not self.read().wait:
            pass

    def poll(self, times=1):
        """Returns the ids that these polls send."""
        before = len(self.messages)
        for _ in range(times):
            self.now += 301
            self.finish()
        return self.ids[before:]

    @property
    def ids(self):
        return [json.loads(message.value)["id"] for message in self.messages]

    @property
    def since(self):
        return self.api.queries[-1].get("updated_since")


@pytest.fixture
def api():
    with PagedApi(page_size=4) as server:
        server.value_of = Decimal
        yield server


@pytest.fixture
def node(api, tmp_path, monkeypatch):
    driver = Driver(api, tmp_path)
    for module in (poll, poller, watermark):
        monkeypatch.setattr(module, "clock", lambda: driver.now)
    yield driver
    driver.close()


def rows(*cursors, start=0):
    return [{"id": id, "updated_at": cursor} for id, cursor in enumerate(cursors, start)]


def test_a_message_has_the_servers_bytes_and_the_http_inputs_key(node, api):
    plain = [b'{"id": 7.0, "updated_at": 1,\n "total": 19.90}', '{"id":"São","updated_at":1}'.encode()]
    plain += [b'{"id":"","updated_at":1}', b'{"id":"null","updated_at":1}']
    escaped = [b'{"id":"S\\u00e3o \\"P\\"","updated_at":1}']
    api.rows = plain + escaped
    node.poll()
    keys = [b"7.0", "São".encode(), b"", b"null", 'São "P"'.encode()]
    assert [(each.key, each.value) for each in node.messages] == list(zip(keys, api.rows, strict=True))
    config = ApiConfig(url=api.url, key="cliente.id")
    assert config.key_of(Message(value=b'{"cliente": {"id": "a"}}')) == b"a"
    with pytest.raises(Rejected, match=r'no field "cliente\.id"'):
        config.key_of(Message(value=b"{}"))
    assert (config.traits().key_fields, ApiConfig(url=api.url).traits().keyless) == (("cliente.id",), True)
    with pytest.raises(ValidationError, match="Set cursor"):
        ApiConfig(url=api.url, since_param="since")


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("paging", ["cursor", "link", "offset"])
def test_a_kill_after_any_page_loses_and_repeats_nothing(node, api, order, paging):
    api.paging, api.arrange = paging, ORDERS[order]
    for start in (0, 13):
        api.rows += rows(*(number // 3 for number in range(start, start + 13)), start=start)
        node.now += 301
        while not (read := node.read()).wait:
            if read.messages:
                node.kill()
                api.epoch += 1
        assert sorted(node.ids) == list(range(start + 13))
    assert (node.poll(2), node.since, node.warnings) == ([], "8", [])


@pytest.mark.parametrize(("since", "last_since"), [("inclusive", "11"), ("exclusive", "10"), ("ignored", "11")])
def test_rows_that_tie_with_the_watermark_arrive_once(node, api, since, last_since):
    api.since, api.rows = since, rows(9, 10)
    assert node.poll() == [0, 1]
    api.rows += rows(10, 11, start=2)
    assert sorted(node.poll(2)) == [2, 3]
    for id in (4, 5):
        api.rows += rows(11, start=id)
        node.kill()
        assert node.poll(3) == [id]
    assert node.since == last_since


def test_many_ties_take_little_room_and_are_forgotten_when_the_watermark_passes(node, api):
    api.page_size, api.rows = 50_000, [b'{"id":%d,"updated_at":5}' % id for id in range(100_000)]
    node.settings["batch_size"] = 50_000
    node.finish()
    node.kill()
    node.now += 301
    node.finish()
    assert len(node.messages) == 100_000
    sizes = [len(json.dumps(value)) for value in node.checkpoints.values()]
    assert (max(sizes) < MAX_MESSAGE_BYTES / 2, sum(sizes) < 17 * 100_000) == (True, True)
    api.rows, node.messages = rows(6), []
    assert node.poll(2) == [0]
    assert len(json.dumps(node.checkpoints)) < 400


@pytest.mark.parametrize(
    ("lower", "higher", "highest"),
    [
        ("9", "10", "100"),
        (9007199254740992, 9007199254740993, 9007199254740994),
        ("1.9", "1.10e1", "12.50"),
        ("999,5", "1.000,25", "1.000,3"),
        ("2024-01-01T12:00:00Z", "2024-01-01T10:00:00-03:00", "2024-01-01T19:00:00.1234567+05:30"),
        ("2024-01-01", "2024-01-01 10:00:00 -0300", "2024-01-01 14:00:00 UTC"),
        ("31/01/2024", "01/02/2024 08:00", "1/2/2024 09:00:00"),
        ("12/31/2023", "01/30/2024", "02/01/2024"),
        ("Wed, 31 Jan 2024 10:00:00 +0000", "Thu, 01 Feb 2024 10:00:00 +0000", "Fri, 02 Feb 2024 10:00:00 GMT"),
        ("A9", "A10", "A11"),
    ],
)
def test_cursors_compare_by_value_and_go_back_as_written(node, api, lower, higher, highest):
    api.since, api.rows = "ignored", rows(higher, lower)
    assert (node.poll(2), node.since) == ([0, 1], str(higher))
    api.rows += rows(highest, lower, start=2)
    assert (node.poll(2), node.since) == ([2], str(highest))
    assert (node.rejected, len(node.warnings)) == ([], lower == "A9")


@pytest.mark.parametrize(
    ("first", "future", "later"),
    [
        ("2024-01-01T00:00:00Z", "2099-01-01T00:00:00Z", "2024-01-02T00:00:00Z"),
        (1_700_000_000, 4_000_000_000, 1_700_000_001),
        (1_700_000_000_000, 4_000_000_000_000, 1_700_000_000_001),
    ],
)
def test_a_row_in_the_future_is_sent_once_and_hides_no_other(node, api, first, future, later):
    api.value_of = datetime.fromisoformat if isinstance(first, str) else int
    api.rows = rows(first, future)
    assert node.poll(2) == [0, 1]
    api.rows += rows(later, start=2)
    assert (node.poll(2), node.since) == ([2], str(later))
    assert ["in the future" in warning for warning in node.warnings] == [True]


def test_a_future_local_time_hides_no_row_when_it_comes_due_in_utc(node, api):
    api.value_of, node.now = str, datetime.fromisoformat("2024-01-01T12:00:00Z").timestamp()
    api.rows = rows("2024-01-01 09:00", "2024-01-05 00:00")
    node.poll()
    node.kill()
    node.now = datetime.fromisoformat("2024-01-04T22:00:00-03:00").timestamp()
    node.poll()
    api.rows += rows("2024-01-04 22:06", start=2)
    assert node.poll() == [2]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("seed", range(3))
def test_rows_that_change_between_pages_all_end_in_their_last_version(node, api, order, seed):
    chance, ticks = random.Random(seed), iter(range(100, 10_000))
    api.paging, api.arrange, api.rows, api.page_size = "offset", ORDERS[order], rows(*range(60)), 10

    def change(query):
        if query.get("offset") and chance.random() < 0.8:
            chance.choice(api.rows)["updated_at"] = next(ticks)
            if chance.random() < 0.3:
                api.rows.remove(chance.choice(api.rows))

    api.intercept = change
    node.poll(6)
    assert int(node.since) > 50
    api.intercept = lambda query: None
    node.poll(2)
    last = {row["id"]: row for row in (json.loads(message.value) for message in node.messages)}
    assert [last.get(row["id"]) for row in api.rows] == api.rows
    assert len({message.value for message in node.messages}) == len(node.messages)


def test_without_a_cursor_a_poll_sends_what_the_last_one_did_not_have(node, api):
    node.settings |= {"cursor": None, "since_param": None}
    api.rows = [{"id": id, "stock": 5} for id in range(6)]
    assert node.poll(2) == list(range(6))
    for stock in (4, 5):
        api.rows[5]["stock"] = stock
        node.kill()
        assert node.poll() == [5]
    assert node.poll() == []


def test_a_poll_stores_only_what_has_changed_and_the_checkpoints_stay_small(node, api):
    node.settings |= {"cursor": None, "since_param": None}
    api.page_size, api.rows = 200, [{"id": id, "stock": 0} for id in range(200)]
    node.poll()
    node.bytes_stored = 0
    for turn in range(1, 151):
        api.rows[7]["stock"] = turn % 3
        if turn % 7 == 0:
            node.kill()
        assert node.poll() == [7]
        assert len(json.dumps(node.checkpoints)) < 10_000
    assert node.bytes_stored < 150 * 600


@pytest.mark.parametrize("content_type", ["application/x-ndjson; charset=utf-8", "application/jsonl"])
def test_an_ndjson_answer_of_one_line_is_one_row(node, api, content_type):
    row = b'{"id":1,"updated_at":1,"itens":[{"id":8,"updated_at":1}]}'
    node.settings["paging"] = "none"
    api.intercept = lambda query: Reply(200, row + b"\n", {"Content-Type": content_type})
    node.poll(2)
    assert [message.value for message in node.messages] == [row]


def test_a_row_that_changes_back_within_one_cursor_value_is_sent_again(node, api):
    api.rows = rows(*[1] * 6)
    node.poll()
    for row in ({"id": 5, "updated_at": 1, "paid": True}, {"id": 5, "updated_at": 1}):
        api.rows[5] = row
        assert node.poll() == [5]


@pytest.mark.parametrize("cursor", [None, "updated_at"])
@pytest.mark.parametrize("cause", ["kill", "expired token"])
def test_a_row_that_changes_back_while_a_poll_is_unfinished_is_sent_again(node, api, cursor, cause):
    node.settings |= {"cursor": cursor, "since_param": None}
    api.rows = [row | {"stock": 5} for row in rows(*[1] * 6)]
    node.poll(2)
    for row in api.rows[:3]:
        row["stock"] = 4
    node.now += 301
    api.intercept = lambda query: query.get("cursor") == "0-4" and Reply.of(503, {})
    with pytest.raises(Unavailable):
        node.finish()
    assert node.ids[6:] == [0, 1, 2]
    api.rows[0]["stock"], api.rows[1]["stock"] = 5, 3
    api.rows += rows(2, start=6)
    api.epoch, api.intercept = 1, lambda query: None
    if cause == "kill":
        node.kill()
    assert node.poll(4) == [1, 6, 0]
    assert not any(name.startswith("unfinished/") for name in node.checkpoints)


def test_equal_rows_without_a_key_are_each_sent_once(node, api):
    node.settings["key"] = None
    api.rows = rows(1) * 3 + rows(1, 1, start=1) + rows(1) * 2
    node.read()
    node.kill()
    node.poll(2)
    assert node.ids == [0, 0, 0, 1, 2, 0, 0]
    api.rows += rows(1)
    assert node.poll(2) == [0]


def test_a_bad_row_is_one_dead_letter_with_its_place(node, api):
    large = {"id": 9, "updated_at": 3, "nota": "x" * 2 * MAX_MESSAGE_BYTES}
    bad = [[1], {"updated_at": 2}, {"id": None, "updated_at": 2}, {"id": 7}, b'{"id":8,"updated_at":"soon"}', large]
    api.rows = [*rows(1, 2), *bad]
    node.poll(2)
    node.kill()
    api.rows += rows(4, start=2)
    node.poll(3)
    assert node.ids == [0, 1, 2]
    assert [reason for _, reason in node.rejected] == [
        "page 1, row 3: the row is not a JSON object",
        'page 1, row 4: the row has no field "id", which `key` names',
        'page 2, row 1: the row has null in the field "id", where `key` needs text or a number',
        'page 2, row 2: the row has no field "updated_at", which `cursor` names',
        'page 2, row 3: the cursor "updated_at" is no number',
        "page 2, row 4: the row has 2,097,190 bytes, which is too large for a message. Only its first MiB is kept",
    ]
    assert len(node.rejected[-1][0].value) == MAX_MESSAGE_BYTES
    api.rows[2] = [2]
    api.since = "ignored"
    node.poll()
    assert node.rejected[-1][1] == node.rejected[0][1]
    keys = {DeadLetter.of(message, "", 1, reason).record()[0] for message, reason in node.rejected}
    assert len(keys) == len(node.rejected) == 7


def test_a_limited_or_failing_api_is_waited_for_and_the_poll_continues_at_its_page(node, api):
    api.rows = rows(*range(16))
    answers = {2: Reply.of(429, {}, **{"Retry-After": "7"}), 4: Reply.of(503, {}), 6: Reply.of(500, {})}

    def fail(query):
        if len(api.queries) in (7, 8):  # aiohttp repeats a GET once if a reused connection breaks.
            raise ConnectionAbortedError
        return answers.get(len(api.queries))

    api.intercept = fail
    for cause, wait in [("429", 7), ("503", 0), ("500", 0), ("broke", 0)]:
        with pytest.raises(Unavailable, match=cause) as raised:
            node.finish()
        assert raised.value.retry_after == wait
    node.finish()
    assert node.ids == list(range(16))
    assert [query.get("cursor") for query in api.queries].count(None) == 1


@pytest.mark.parametrize("status", [400, 500])
def test_a_page_token_that_expired_during_an_outage_begins_the_poll_again(node, api, status):
    api.rows, api.arrange = rows(*range(10)), ORDERS["descending"]
    api.intercept = lambda query: query.get("cursor") == "0-8" and Reply.of(503, {})
    with pytest.raises(Unavailable):
        node.finish()
    api.epoch, api.intercept = 1, lambda query: query.get("cursor") == "0-8" and Reply.of(status, {})
    for _ in range(9 if status == 500 else 0):
        with pytest.raises(Unavailable):
            node.finish()
    node.finish()
    assert node.ids == list(range(10))[::-1]


def test_an_expired_token_that_gets_an_empty_page_hides_no_row(node, api):
    api.rows, api.arrange = rows(*range(10)), ORDERS["descending"]
    answers = {2: Reply.of(503, {}), 3: Reply.of(200, {"data": []})}
    api.intercept = lambda query: answers.get(len(api.queries))
    with pytest.raises(Unavailable):
        node.finish()
    node.finish()
    assert node.poll() == [5, 4, 3, 2, 1, 0]


@pytest.mark.parametrize(("order", "early"), [("descending", 4), ("ascending", 10)])
def test_rows_that_wrong_paging_left_unread_still_arrive(node, api, order, early):
    node.settings["paging"] = {"type": "cursor", "next": "proxima"}
    api.rows, api.arrange = rows(*range(10)), ORDERS[order]
    assert len(node.poll(4)) == early
    assert "has no proxima" in node.warnings[0]
    node.kill(paging="cursor")
    node.poll()
    assert sorted(node.ids) == list(range(10))


def test_a_page_that_always_fails_shows_its_cause_and_is_tried_once_a_poll(node, api):
    api.rows = rows(*range(10))
    api.intercept = lambda query: query.get("cursor") == "0-8" and Reply.of(422, {})
    for _ in range(3):
        with pytest.raises(Misconfigured, match=r"after page 2: .* 422"):
            node.finish()
    assert len(api.queries) == 6
    api.intercept = lambda query: None
    assert node.poll() == [8, 9]


def test_secrets_stay_on_their_origin_and_out_of_what_is_stored(node, api):
    node.settings |= {"url": f"{api.url}/s3cret-path?api_key=s3cret-1", "params": {"token": "s3cret-2"}}
    api.paging, api.rows = "link", [*rows(*range(6)), "bad"]
    node.read()
    stored = str(node.checkpoints)
    node.poll()
    assert api.queries[1]["token"] == "s3cret-2"
    node.kill(url=f"{api.url}/s3cret-path?api_key=s3cret-3", params={"token": "s3cret-4"})
    assert node.poll() == []
    with PagedApi() as other:
        api.intercept = lambda query: Reply.of(200, {"data": [], "next": f"{other.url}?token=s3cret-4"})
        with pytest.raises(Misconfigured, match="another origin") as raised:
            node.poll()
        assert other.queries == []
    assert "s3cret" not in str([stored, node.checkpoints, node.messages, node.rejected, node.warnings, raised.value])


def test_a_restart_keeps_the_schedule_and_another_source_starts_over(node, api):
    api.rows = rows(1, 2)
    node.poll()
    node.kill(batch_size=3)
    node.now += 299
    node.finish()
    assert len(api.queries) == 1
    assert (node.poll(), node.since) == ([], "2")
    for change in [{"url": f"{api.url}/v2"}, {"cursor": "id", "since_param": None}, {"params": {"loja": "7"}}]:
        node.kill(**change)
        node.messages.clear()
        node.finish()
        assert (node.ids, node.since) == ([0, 1], None)
        assert "from the start" in node.warnings.pop()


def test_max_rows_spreads_a_backlog_over_polls_and_skips_nothing(node, api):
    node.settings["max_rows"] = 5
    api.rows, api.arrange = rows(*range(15)), ORDERS["descending"]
    assert node.poll() == [14, 13, 12, 11, 10]
    assert "reached max_rows, 5" in node.warnings.pop()
    api.epoch += 1
    assert node.poll() == [9, 8, 7, 6, 5]
    node.kill()
    assert (node.poll(2), node.warnings) == ([4, 3, 2, 1, 0], [])


def test_a_poll_with_more_rows_than_can_be_tracked_fails(node, api, monkeypatch):
    monkeypatch.setattr(poll, "MAX_POLL_ROWS", 9)
    api.rows = rows(*range(10))
    with pytest.raises(Misconfigured, match="over 9 rows"):
        node.poll()
    assert node.ids == list(range(8))


def test_check_describes_one_page_and_names_what_is_wrong(node, api):
    api.rows = [*rows("2024-01-01", "2024-01-02"), {"id": 2}, *rows(1, 2)]
    assert node.new_node().check() == (
        f"{api.url} answered with 4 rows on its first page; the rows are at data; the cursor's kind is date; 2 would "
        'be dead letters (page 1, row 3: the row has no field "updated_at", which `cursor` names)'
    )
    assert len(api.queries) == 1
    node.settings["key"] = "codigo"
    for status, cause in [(None, 'no field "codigo", which `key` names'), (401, "check auth"), (404, "Check url")]:
        api.intercept = lambda query, status=status: status and Reply.of(status, {})
        for action in (node.new_node().check, node.finish):
            with pytest.raises(Misconfigured, match=cause):
                action()
    assert (node.messages, node.rejected) == ([], [])
