"""Tests the cron Input in this process, with a clock that the tests set."""

import json
from datetime import UTC, datetime
from itertools import islice, takewhile
from urllib.parse import parse_qs, urlsplit
from zoneinfo import ZoneInfo

import pytest
from aiohttp import web
from pydantic import ValidationError

from duto_controlplane.cli.plans import show_plan
from duto_nodes.inputs.cron import NODE
from duto_runtime import MAX_MESSAGE_BYTES, Context, Misconfigured, Unavailable
from duto_runtime.sdk.cron import Cron
from tests.support.http_receiver import Receiver
from tests.support.planning import SimulatedPipeline, append, node

HOURLY = "0 * * * *"


def instant(text):
    """Returns seconds since 1970. A time with no date is on 1 March 2026, UTC."""
    return int(datetime.fromisoformat(text if "T" in text else f"2026-03-01T{text}Z").timestamp())


def times(messages):
    return [message.header("tick").decode()[11:16] for message in messages]


class Runtime:
    """Opens the node and keeps its checkpoints, as the runtime does."""

    def __init__(self, scratch):
        self.scratch = scratch
        self.now = self.epoch = 0
        self.node = None
        self.checkpoints = {}
        self.rejected = []

    def start(self, at, schedule=HOURLY, **settings):
        self.config = NODE.config(schedule=schedule, **settings)
        self.epoch += 1
        assert not self.reopen(at).read().messages
        return self

    def reopen(self, at):
        if self.node:
            self.node.close()
        self.now = instant(at)
        known = {"epoch": self.epoch, "scratch": self.scratch, "checkpoints": dict(self.checkpoints)}
        self.node = NODE.load()(self.config, Context(pipeline="p", pipeline_id="id", node=1, **known))
        self.node.open()
        return self

    def read(self):
        read = self.node.read()
        self.checkpoints |= json.loads(json.dumps(read.checkpoints))
        self.rejected += read.rejected
        return read

    def run(self, at=None):
        self.now = instant(at) if at else self.now
        messages = []
        while True:
            read = self.read()
            messages += read.messages
            if read.wait:
                return messages


@pytest.fixture
def runtime(tmp_path, monkeypatch):
    runtime = Runtime(tmp_path)
    monkeypatch.setattr("duto_nodes.inputs.cron.node.clock", lambda: runtime.now)
    yield runtime
    runtime.node.close()


@pytest.fixture
def server():
    with Receiver() as server:
        yield server


SPRING, AUTUMN = "2026-03-08T00:59:00-05:00", "2026-11-01T00:59:00-04:00"


@pytest.mark.parametrize(
    ("schedule", "start", "expected"),
    [
        ("30 2 * * *", SPRING, ["03:00:00-04:00"]),
        ("15 30 2 * * *", SPRING, ["03:00:00-04:00"]),
        ("0,30 1-3 * * *", SPRING, ["01:00:00-05:00", "01:30:00-05:00", "03:00:00-04:00", "03:30:00-04:00"]),
        ("30 * * * *", SPRING, ["01:30:00-05:00", "03:30:00-04:00", "04:30:00-04:00"]),
        ("30 1 * * *", AUTUMN, ["01:30:00-04:00"]),
        ("15 30 1 * * *", AUTUMN, ["01:30:15-04:00"]),
        ("*/30 1 * * *", AUTUMN, ["01:00:00-04:00", "01:30:00-04:00", "01:00:00-05:00", "01:30:00-05:00"]),
    ],
)
@pytest.mark.parametrize("restarts", [False, True])
def test_daylight_saving_changes(runtime, schedule, start, expected, restarts):
    runtime.start(start, schedule, timezone="America/New_York")
    messages = []
    for seconds in range(instant(start), instant(start) + 3 * 3600, 300):
        at = datetime.fromtimestamp(seconds, UTC).isoformat()
        if restarts:
            runtime.start(at, schedule, timezone="America/New_York")
        messages += runtime.run(at)
    assert [json.loads(message.value)["tick"][11:] for message in messages] == expected


@pytest.mark.parametrize(
    ("zone", "change"),
    [
        ("America/Sao_Paulo", "2018-11-04T03:00Z"),
        ("America/Sao_Paulo", "2019-02-17T02:00Z"),
        ("Australia/Lord_Howe", "2026-04-04T15:00Z"),
        ("Australia/Lord_Howe", "2026-10-03T15:30Z"),
        ("Pacific/Apia", "2011-12-30T10:00Z"),
    ],
)
def test_odd_changes_of_the_clock_give_the_same_ticks_from_any_start(zone, change):
    start, end = instant(change) - 7200, instant(change) + 7200
    following, fixed = Cron("*/20 0-2,23 * * *", zone), Cron("10,45 0-2,23 * * *", zone)
    readings = {at: datetime.fromtimestamp(at, ZoneInfo(zone)) for at in range(start + 60, end + 1, 60)}
    matching = [at for at, time in readings.items() if time.minute % 20 == 0 and time.hour in (0, 1, 2, 23)]
    assert list(takewhile(end.__ge__, following.ticks(start))) == matching
    for cron in (following, fixed):
        ticks = list(islice(cron.ticks(start), 30))
        for at in range(start, end, 600):
            assert cron.next(at) == min(tick for tick in ticks if tick > at)
            assert cron.last(start, at) == max((tick for tick in ticks if tick <= at), default=None)


@pytest.mark.parametrize(
    ("catch_up", "expected"), [("all", ["11:00", "12:00", "13:00"]), ("latest", ["13:00"]), ("none", [])]
)
@pytest.mark.parametrize("how", ["down", "suspended"])
def test_catch_up(runtime, catch_up, expected, how):
    assert times(runtime.start("09:30", catch_up=catch_up).run("10:00:02")) == ["10:00"]
    if how == "down":
        runtime.start("13:00:05", catch_up=catch_up)
    assert times(runtime.run("13:00:05" if how == "down" else "13:30")) == expected
    assert times(runtime.start("13:40", catch_up=catch_up).run("14:00")) == ["14:00"]


def test_an_outage_of_years_is_caught_up_in_bounded_reads_or_skipped_at_once(runtime):
    runtime.start("2020-01-01T00:00Z", "* * * * * *")
    runtime.start("12:00", "* * * * * *")
    assert len(runtime.read().messages) == 20_000
    runtime.start("12:00", "* * * * * *", payload="x" * 1_000_000)
    messages = runtime.read().messages
    assert (len(messages), messages[0].header("tick")) == (8, b"2020-01-01T05:33:21+00:00")
    assert times(runtime.start("12:00", "* * * * * *", catch_up="latest").run()) == ["12:00"]


def test_a_clock_set_back_repeats_nothing_and_an_idle_node_writes_nothing(runtime):
    assert times(runtime.start("09:30", catch_up="none").run("10:00")) == ["10:00"]
    assert times(runtime.start("09:40", catch_up="none").run("10:00")) == []
    runtime.now = instant("10:30")
    assert runtime.read().checkpoints == {}
    assert times(runtime.run("11:00")) == ["11:00"]


@pytest.mark.parametrize(
    ("settings", "missed", "later"),
    [
        ({"schedule": "*/30 * * * *"}, ["11:00", "12:00"], ["13:00"]),
        ({"schedule": "*/30 * * * *", "catch_up": "latest"}, ["12:00"], ["13:00"]),
        ({"schedule": "50 * * * *"}, [], ["12:50"]),
        ({"schedule": "0 */2 * * *"}, ["12:00"], []),
        ({"timezone": "Asia/Kathmandu"}, [], []),
        ({"payload": "other"}, ["11:00", "12:00"], ["13:00"]),
    ],
)
def test_a_changed_schedule_neither_repeats_nor_invents_ticks(runtime, settings, missed, later):
    assert times(runtime.start("09:30").run("10:00")) == ["10:00"]
    runtime.start("12:40", **settings)
    runtime.start("12:41", **settings)
    assert times(runtime.run()) == missed
    assert times(runtime.run("13:00")) == later


def test_schedules_with_no_tick_in_common_are_compared_in_bounded_reads(runtime):
    runtime.start("2020-01-01T00:00Z", "0/2 * * * * *")
    read = runtime.start("12:00", "1/2 * * * * *").read()
    assert (read.messages, read.wait, bool(read.checkpoints)) == ([], 0, True)


@pytest.mark.parametrize(
    ("payload", "value"),
    [
        (None, '{"tick":"2026-03-01T07:00:00-03:00"}'),
        ({"é": [1, None]}, '{"tick":"2026-03-01T07:00:00-03:00","é":[1,null]}'),
        ("at {tick} {x}", "at 2026-03-01T07:00:00-03:00 {x}"),
        ("", ""),
    ],
)
def test_the_payload_has_the_time_that_the_tick_was_due(runtime, payload, value):
    (message,) = runtime.start("09:30", timezone="America/Sao_Paulo", payload=payload, key="k").run("10:20")
    assert (message.key, message.value.decode()) == (b"k", value)


def test_a_failed_request_is_repeated_as_it_was_even_without_catching_up(runtime, server):
    request = {"url": server.url + "/?at={tick}", "method": "POST", "body": '"{tick}"', "headers": {"X-A": "b"}}
    server.answer = lambda seen: 503
    with pytest.raises(Unavailable, match="503"):
        runtime.start("09:30", request=request, catch_up="none").run("10:00")
    server.answer = lambda seen: web.Response(body=b"\xff\x00", content_type="image/png")
    (message,) = runtime.reopen("10:00:05").run()
    assert (message.value, message.header("content-type")) == (b"\xff\x00", b"image/png")
    first, second = server.requests
    assert first.headers["Idempotency-Key"] == second.headers["Idempotency-Key"]
    assert parse_qs(urlsplit(second.path).query) == {"at": ["2026-03-01T10:00:00+00:00"]}
    assert (second.method, second.body, second.headers["X-A"]) == ("POST", b'"2026-03-01T10:00:00+00:00"', "b")


def test_an_object_is_a_json_body_and_the_key_may_hold_the_tick(runtime, server):
    request = {"url": server.url, "method": "POST", "body": {"until": "{tick}"}}
    (message,) = runtime.start("09:30", request=request, key="at {tick}").run("10:00")
    assert server.requests[0].body == b'{"until":"2026-03-01T10:00:00+00:00"}'
    assert message.key == b"at 2026-03-01T10:00:00+00:00"


@pytest.mark.parametrize(
    ("written", "meant"),
    [("@daily", "0 0 * * *"), ("0 9 * * fri-sun", "0 9 * * 5,6,0"), ("0 9 * * SUN-SUN", "0 9 * * 0")],
)
def test_the_spellings_of_a_crontab_are_understood(written, meant):
    assert list(islice(Cron(written).ticks(0), 9)) == list(islice(Cron(meant).ticks(0), 9))


def test_a_refused_or_oversized_reply_costs_only_its_tick(runtime, server):
    answers = iter([404, *(web.Response(body=bytes(MAX_MESSAGE_BYTES + more)) for more in (1, 0))])
    server.answer = lambda seen: next(answers)
    assert times(runtime.start("09:30", request={"url": server.url + "/{tick}"}).run("12:00")) == ["12:00"]
    (_, refused), (_, oversized) = runtime.rejected
    assert "404 Not Found for the tick of 2026-03-01T10:00" in refused
    assert "over 1,048,576 bytes" in oversized


def test_a_tick_that_alone_always_fails_is_given_up_and_an_outage_costs_none(runtime, server):
    def attempts(count):
        for _ in range(count):
            with pytest.raises(Unavailable, match="500"):
                runtime.reopen("12:00").run()

    runtime.start("09:30", request={"url": server.url + "/{tick}"})
    server.answer = lambda seen: 500
    attempts(12)
    server.answer = lambda seen: 500 if "T10" in seen.path else 200
    attempts(9)
    assert times(runtime.reopen("12:00").run()) == ["11:00", "12:00"]
    assert ["for the tick of 2026-03-01T10:00" in reason for _, reason in runtime.rejected] == [True]


def test_a_reply_that_breaks_off_is_asked_for_again(runtime, server):
    def partial(seen):
        response = web.Response(headers={"Content-Length": "100"})
        response.force_close()
        return response

    server.answer = partial
    with pytest.raises(Unavailable, match="broke off"):
        runtime.start("09:30", request={"url": server.url, "timeout": "2s"}).run("10:00")


def test_a_wrong_url_keeps_the_tick_waiting(runtime, server):
    server.answer = lambda seen: 404 if seen.path == "/wrong" else 200
    with pytest.raises(Misconfigured, match=r"request\.url"):
        runtime.start("09:30", request={"url": server.url + "/wrong"}).run("10:00")
    assert times(runtime.start("10:30", request={"url": server.url}).run()) == ["10:00"]


def test_check_does_not_make_the_request(server, tmp_path):
    config = NODE.config(schedule=HOURLY, request={"url": server.url, "method": "POST"})
    checked = NODE.load()(config, Context(pipeline="p", pipeline_id="id", node=1, scratch=tmp_path))
    assert "204" in checked.check()
    checked.close()
    server.answer = lambda seen: 401
    with pytest.raises(Misconfigured, match="credentials"):
        checked.check()
    checked.close()
    assert {seen.method for seen in server.requests} == {"OPTIONS"}


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({"schedule": "* * *"}, "Wrong number of fields"),
        ({"schedule": "61 * * * *"}, "Bad minute"),
        ({"schedule": "0 0 */20 2 MON#5"}, "never comes"),
        ({"schedule": "1" + "/1" * 5000 + " * * * *"}, "1,000 characters"),
        ({"timezone": "Brasilia"}, "not a time zone"),
        ({"schedule": "0 0 12 * * ?"}, "Quartz"),
        ({"payload": {"tick": 1}}, "rename yours"),
        ({"payload": "{tick}" * 50_000}, "shorten the payload"),
        ({"payload": "", "request": {"url": "http://127.0.0.1/"}}, "keep one"),
        ({"request": {"url": "http://127.0.0.1/", "body": ""}}, "a GET has no body"),
    ],
)
def test_bad_settings_are_explained(settings, text):
    with pytest.raises(ValidationError, match=text):
        NODE.config(**{"schedule": HOURLY} | settings)


def test_the_plan_shows_the_next_ticks_and_its_id_does_not_move_with_them(capsys):
    nodes = node(1, "input.cron", (), {"schedule": "30 2 * * *", "timezone": "America/New_York"}), append(2, 1)
    plan = SimulatedPipeline().plan(*nodes, now=datetime(2026, 3, 7, tzinfo=UTC))
    note = "next ticks: 2026-03-07T02:30:00-05:00, 2026-03-08T03:00:00-04:00, 2026-03-09T02:30:00-04:00"
    assert [change.notes for change in plan.nodes] == [[note], []]
    assert plan.plan_id == SimulatedPipeline().plan(*nodes, now=datetime(2027, 1, 1, tzinfo=UTC)).plan_id
    show_plan(plan.model_dump())
    assert note in " ".join(capsys.readouterr().out.split())
