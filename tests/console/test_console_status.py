"""What the console shows a monitor, and how it shows what status cannot know."""

import os
import re
import signal

from playwright.sync_api import expect

from tests.support.browser import screenshot
from tests.support.duto import http_input, postgres


def test_a_monitor_is_refused_nothing_that_it_is_shown_and_sees_a_frozen_broker(browser, pipeline, warehouse, broker):
    source = "def process(message):\n    return [message] * 1000\n"
    function = {"id": 2, "type": "transform.python", "from": ["n1"], "config": {"source": source}}
    pipeline.publish(http_input(), function, postgres(3, ["n2"], warehouse))
    pipeline.call("POST", "/nodes/3/pause")
    pipeline.send(*[{"id": 1}] * 12)
    page, refused = browser.page("monitor"), []
    page.on("response", lambda answer: answer.status == 403 and refused.append(answer.url))

    page.goto(f"/pipelines/{pipeline.name}?node=3&tab=logs")
    expect(page.get_by_label(re.compile(r"n2 → n3: .*lag ≤ 12,0\d\d"))).to_be_attached()
    expect(page.get_by_role("region", name="Node n3").get_by_role("tab")).to_have_text(["Charts"])
    expect(page.get_by_role("link", name=re.compile("Medallion|Secrets|Versions|Draft"))).to_have_count(0)
    screenshot(page, "monitor-live")
    page.goto(f"/platform/topics/{pipeline.name}-n2-out")
    expect(page.get_by_role("table", name="Partitions")).to_be_visible()
    expect(page.get_by_text(re.compile(r"≤ 12,0\d\d"))).to_have_count(3)

    page.goto(f"/pipelines/{pipeline.name}")
    os.kill(broker.pid, signal.SIGSTOP)
    try:
        expect(page.get_by_role("alert")).to_contain_text("Kafka does not answer")
        expect(page.get_by_role("group", name="n1 HTTP")).to_contain_text("Waiting for Kafka")
        screenshot(page, "kafka-away")
    finally:
        os.kill(broker.pid, signal.SIGCONT)
    expect(page.get_by_role("alert")).to_have_count(0)
    assert refused == []
