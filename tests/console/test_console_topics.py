"""Platform → Topics: the list, a topic, and its message browser."""

import json
import re
from datetime import datetime, timedelta

import pytest
from playwright.sync_api import expect

from duto_runtime.kafka.clients import Cluster
from tests.support.browser import screenshot
from tests.support.duto import http_input, postgres
from tests.support.waiting import wait_for

LIST = re.compile(r"/api/v1/topics\?")


@pytest.fixture(scope="module")
def backlog(duto):
    """Provides a pipeline whose Output, n2, is paused."""
    pipeline = duto.pipeline()
    nowhere = duto.secret(f"postgresql://duto@/duto?host={duto.home}")
    nodes = [http_input(id) | {"topic": {"partitions": count}} for id, count in ((1, 3), (3, 1), (4, 1))]
    pipeline.save(*nodes, postgres(2, ["n1", "n3", "n4"], nowhere))
    pipeline.call("POST", "/publish")
    for node in (2, 3, 4):
        pipeline.call("POST", f"/nodes/{node}/pause")
    pipeline.wait_running()
    pipeline.send(*({"id": n, "uf": "SP", "total": n * 1.5} for n in range(1234)))
    yield pipeline
    pipeline.delete()


@pytest.fixture
def write(broker):
    """Puts any bytes in a topic, as (key, value) or (key, value, headers)."""
    producer = Cluster({"bootstrap.servers": broker.bootstrap_servers}).producer()

    def write(topic, messages):
        for key, value, *headers in messages:
            producer.produce(topic, value, key, headers=headers[0] if headers else None)
        assert producer.flush(60) == 0

    return write


def column(page, number):
    return page.get_by_role("table").locator(f"tbody td:nth-child({number})")


def texts(*numbers):
    return [f"{number:,}" for number in range(*numbers)]


def test_a_viewer_finds_a_paused_nodes_backlog_in_portuguese(browser, backlog, duto):
    page, name = browser.page("viewer", locale="pt-BR"), backlog.name
    page.goto("/platform/secrets")
    page.get_by_role("link", name="Tópicos").click()
    page.get_by_role("searchbox", name="Buscar tópicos e grupos").press_sequentially(name)
    page.get_by_role("button", name="Atraso").click()
    page.reload()
    expect(page.get_by_role("columnheader", name="Atraso")).to_have_attribute("aria-sort", "descending")
    expect(column(page, 1)).to_have_text([f"{name}-n{id}-out" for id in (1, 3, 4)])
    expect(page.get_by_role("row").nth(1).get_by_role("cell")).to_have_text(
        [f"{name}-n1-out", name, "n1", "3", "1.234", "7 dias", f"{name}-n2-v11.234"]
    )
    page.get_by_role("switch", name="Tópicos internos").check()
    expect(page.get_by_role("link", name=f"_duto-{name}-n2-dead-letters")).to_be_visible()
    screenshot(page, "topics")

    page.get_by_role("link", name=f"{name}-n1-out").click()
    expect(column(page, 1)).to_have_count(50)
    screenshot(page, "topic-messages")
    ends = [str(each["end"]) for each in duto.call("GET", f"/topics/{name}-n1-out")["by_partition"]]
    assert sum(map(int, ends)) == 1234
    page.get_by_role("tab", name="Partições").click()
    expect(column(page, 4)).to_have_text(ends)
    screenshot(page, "topic-partitions")
    page.get_by_role("tab", name="Grupos").click()
    expect(column(page, 2)).to_have_text(["0"] * 3)
    expect(column(page, 4)).to_have_text(ends)
    expect(page.get_by_role("link", name="Nó n2")).to_have_attribute("href", f"/pipelines/{name}?node=2")
    screenshot(page, "topic-groups")
    backlog.send({"id": "one more"})
    expect(page.get_by_text("Atraso: 1.235")).to_be_visible()


def test_seeking_paging_and_following(page, backlog, duto, write):
    topic, offsets = f"{backlog.name}-n3-out", column(page, 3)

    def show(choice, field=None, value=None):
        page.get_by_label("Find").select_option(label=choice)
        if field:
            page.get_by_label(field, exact=True).fill(value)
        page.get_by_role("button", name="Show").click()

    def fill(*numbers):
        write(topic, [(f"k{n % 2}", json.dumps({"n": n})) for n in range(*numbers)])

    page.goto(f"/platform/topics/{topic}")
    expect(page.get_by_role("heading", name="No messages here")).to_be_visible()
    fill(100)
    last = datetime.fromisoformat(backlog.messages("n3-out")[-1]["time"]).astimezone()
    second = last.replace(microsecond=0, tzinfo=None) + timedelta(seconds=1)
    wait_for(lambda: datetime.now().astimezone() > second.astimezone())
    fill(100, 120)
    show("The newest")
    expect(offsets).to_have_text(texts(119, 69, -1))
    page.get_by_role("button", name="Older").click()
    expect(offsets).to_have_text(texts(69, 19, -1))
    show("From an offset", "Offset", "42")
    expect(offsets).to_have_text(texts(42, 92))
    page.get_by_role("button", name="Newer").click()
    expect(offsets).to_have_text(texts(92, 120))
    expect(page.get_by_role("button", name="Newer")).to_be_disabled()
    show("From a time", "Local time", second.isoformat().removesuffix(":00"))
    page.reload()
    expect(offsets).to_have_text(texts(100, 120))
    screenshot(page, "topic-seek-time")
    show("By key", "Exact key", "k")
    expect(page.get_by_role("heading", name="No message has this key")).to_be_visible()
    # Short replies, as when a search runs out of time: the page continues by itself.
    page.route("**/messages?*", lambda route: route.continue_(url=re.sub(r"limit=\d\d", "limit=9", route.request.url)))
    show("By key", "Exact key", "k1")
    expect(offsets).to_have_text(texts(1, 100, 2))
    page.unroute("**/messages?*")
    page.get_by_role("button", name="Newer").click()
    expect(offsets).to_have_text(texts(101, 120, 2))

    follow = page.get_by_role("switch", name="Follow live")
    follow.check()
    expect(page.get_by_role("heading", name="Waiting for messages")).to_be_visible()
    fill(120, 124)
    expect(offsets).to_have_text(["123", "121"])
    show("The newest")
    expect(follow).not_to_be_checked()
    follow.check()
    expect(page.get_by_text("Live, newest first")).to_be_visible()
    expect(offsets).to_have_text(texts(123, 73, -1))
    fill(124, 300)
    expect(offsets).to_have_text(texts(299, 99, -1))
    follow.uncheck()
    fill(300, 5000)
    follow.check()
    expect(offsets).to_have_text(texts(4999, 4799, -1))
    expect(page.get_by_text("Some came too fast")).to_be_visible()
    screenshot(page, "topic-live")
    assert duto.call("GET", f"/topics/{topic}")["groups"][0]["lag"] == 5000


def test_whatever_a_message_holds_is_shown_as_text(page, backlog, write):
    topic = f"{backlog.name}-n4-out"
    markup = '<img src=x onerror="document.title=1"><script>document.title=1</script>'
    numbers = '{"id":12345678901234567890123,"price":1.10,"e":1E400,"id":[{}, "a\\"],{b\\u00e9"]}'
    headers = [(markup, markup), ("constructor", None), ("raw", b"\xff"), ("blank", b"")]
    odd = [(None, b""), (b"\xff\xfe", None), ("a\u202eb\0", "x" * 500_000 + "end"), ("deep", "[" * 900 + "]" * 900)]
    write(topic, [(markup, markup, headers), ("numbers", numbers, headers), *odd])
    page.goto(f"/platform/topics/{topic}?start=earliest")
    expect(column(page, 4)).to_have_text([markup, "numbers", "null", "binary, 2 B", "a‹U+202E›b‹U+0000›", "deep"])
    expect(column(page, 5)).to_have_text([markup, numbers, "empty", "null", "x" * 300, "[" * 300])
    screenshot(page, "topic-odd")

    def value_of(offset):
        page.keyboard.press("Escape")
        expect(page.get_by_role("dialog")).to_have_count(0)
        page.get_by_role("button", name=f"Partition 0, offset {offset}").press("Enter")
        return page.get_by_role("group", name="Value").locator("pre")

    expect(value_of(0)).to_have_text(markup)
    details = page.get_by_role("dialog").get_by_role("definition")
    expect(details).to_have_text([markup, "null", "binary, 1 B/w==", "empty"])
    expect(page.locator("main img, main script, [role=dialog] img")).to_have_count(0)
    assert value_of(1).text_content().splitlines() == [
        "{",
        '  "id": 12345678901234567890123,',
        '  "price": 1.10,',
        '  "e": 1E400,',
        '  "id": [',
        "    {},",
        '    "a\\"],{b\\u00e9"',
        "  ]",
        "}",
    ]
    screenshot(page, "topic-message")
    expect(value_of(5)).to_have_text(odd[3][1])
    expect(long := value_of(4)).to_have_text("x" * 2000 + "…")
    page.get_by_role("button", name="Show all (500,003 characters)").click()
    expect(long).to_contain_text("xend")
    assert page.title() == f"{topic} · Duto"


def test_the_list_at_a_thousand_topics_and_while_loading_empty_or_failing(page):
    """The API's reply is stood in for."""
    held = []
    page.route(LIST, lambda route: held.append(route))
    page.goto("/platform/topics")
    expect(page.get_by_role("searchbox")).to_be_visible()
    expect(page.get_by_role("status", name="Loading")).to_be_visible()
    wait_for(lambda: page.title() and held)
    held[0].fulfill(status=403, json={"detail": "not today"})
    expect(page.get_by_role("alert").filter(has_text="not today")).to_be_visible()
    page.route(LIST, lambda route: route.fulfill(json={"items": []}))
    page.reload()
    expect(page.get_by_role("heading", name="No topics yet")).to_be_visible()
    screenshot(page, "topics-empty")

    topics = [
        {"name": f"sales-{n}-n1-out", "pipeline": f"sales-{n}", "node": 1, "partitions": 6, "messages": n * 7919}
        | {"exact": n % 9 > 0, "published": n % 7 > 0, "retention_seconds": 604800, "compact": n % 5 == 0}
        | {"groups": [{"name": f"sales-{n}-n{id}-v1", "node": id, "lag": n % 700} for id in range(2, 2 + n % 3)]}
        for n in range(1001)
    ]
    pages = [{"items": topics[:1000], "next": "more"}, {"items": topics[1000:]}]
    page.route(LIST, lambda route: route.fulfill(json=pages["cursor=more" in route.request.url]))
    page.reload()
    names = column(page, 2)
    expect(page.get_by_text("1,001 of 1,001")).to_be_visible()
    expect(names.first).to_have_text("sales-0")
    screenshot(page, "topics-thousand")

    def scrolled_to_the_end():
        page.get_by_role("table").evaluate("table => table.parentElement.scrollTo(0, 1e9)")
        return names.all_text_contents()[-1:] == ["sales-1000"]

    wait_for(scrolled_to_the_end)
    assert names.count() < 50
    page.get_by_role("button", name="Lag").click()
    expect(names.first).to_have_text("sales-698")
    page.get_by_role("searchbox").fill("N3-v1 sales-99")
    expect(names).to_have_text(["sales-998", "sales-995", "sales-992"])
    page.get_by_role("searchbox").fill("nothing")
    page.get_by_role("button", name="Clear the search").click()
    expect(page.get_by_text("1,001 of 1,001")).to_be_visible()
    page.goto("/platform/topics/absent")
    expect(page.get_by_role("alert").filter(has_text='there is no topic "absent"')).to_be_visible()
