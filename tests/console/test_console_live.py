import re

from playwright.sync_api import expect

from tests.support.browser import screenshot
from tests.support.duto import http_input, postgres, query
from tests.support.waiting import wait_for

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
BIG = 12345678901234567890123
CONTROLS = re.compile("Pause|Resume|Reload|Redrive|Discard|Correct")


def rows(database):
    return dict(query(database, "SELECT id, total FROM orders"))


def test_operating_a_pipeline(browser, page, pipeline, warehouse, database):
    query(database, "CREATE TABLE orders (id int PRIMARY KEY, total numeric, note text)")
    output = postgres(3, ["n1", "n2"], warehouse, mode="upsert", key=["id"], on_reload="truncate")
    pipeline.publish(http_input(), http_input(2), output)
    page.goto(f"/pipelines/{pipeline.name}")
    card = page.get_by_role("group", name="n3 PostgreSQL")
    panel = page.get_by_role("region", name="Node n3")
    pipeline.wait_running()
    expect(card).to_contain_text("Running")
    expect(card).to_contain_text("1 of 1")

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("group", name="n1 HTTP").get_by_role("button", name="Copy the endpoint").click()
    assert page.evaluate("navigator.clipboard.readText()") == pipeline.nodes()[1]["endpoint"]

    # A paused node's backlog shows on the edge by which it came.
    card.press("Enter")
    panel.get_by_role("button", name="Pause node").click()
    expect(panel.get_by_role("button", name="Resume node")).to_be_enabled()
    expect(card).to_contain_text("Paused")
    bad = [{"id": 4, "total": "R$ 4", "note": MARKUP}, *({"id": n, "total": "?"} for n in (5, 6))]
    pipeline.send({"id": 1, "total": 10}, {"id": 2, "total": 20}, *bad)
    pipeline.send({"id": 3, "total": 30}, node=2)
    expect(page.get_by_label("n1 → n3: 0/s, lag 5")).to_be_attached()
    expect(page.get_by_label("n2 → n3: 0/s, lag 1")).to_be_attached()
    panel.get_by_role("button", name="Resume node").click()
    wait_for(lambda: rows(database) == {1: 10, 2: 20, 3: 30}, 90, "the rows")

    # Reloading under a new suffix refills the table.
    pipeline.wait_caught_up()
    query(database, "DELETE FROM orders WHERE id < 3")
    panel.get_by_role("button", name="Reload from the beginning").click()
    page.get_by_label("New group suffix").fill("again")
    page.get_by_role("dialog").get_by_role("button", name="Reload", exact=True).click()
    expect(panel).to_contain_text(f"{pipeline.name}-n3-again")
    expect(panel).to_contain_text("Reloaded (v2)6 of 6")
    assert rows(database) == {1: 10, 2: 20, 3: 30}

    # The charts have what happened before they were opened, and the address keeps the node and its tab.
    page.reload()
    expect(panel.get_by_role("figure")).to_have_count(4)
    screenshot(page, "live-charts")
    history = pipeline.call("GET", "/nodes/3/history")["items"]
    assert {moment["copies"] for moment in history} == {0, 1}
    pipeline.call("GET", "/nodes/9/history", expect=404)
    panel.get_by_role("tab", name="Logs").click()
    expect(panel.get_by_role("log")).to_contain_text(pipeline.logs(3)[-1]["event"])
    screenshot(page, "live-logs")
    panel.get_by_role("tab", name="Dead letters 3").click()

    viewer = browser.page("viewer")
    viewer.goto(page.url)
    viewer.get_by_role("button", name="Open 4").click()
    value = viewer.get_by_role("dialog").get_by_role("group", name="Value")
    expect(value).to_contain_text(MARKUP.replace('"', r"\""))
    expect(value.locator("img, b")).to_have_count(0)
    expect(viewer.get_by_role("button", name=CONTROLS, include_hidden=True)).to_have_count(0)
    expect(viewer.get_by_role("checkbox", include_hidden=True)).to_have_count(0)
    viewer.close()

    # Control characters are spelled out, and a correction keeps every digit.
    dialog = page.get_by_role("dialog", name="Dead letter", exact=True)
    letter = next(each for each in pipeline.dead_letters(3) if each["key"] == "4")
    pipeline.call("PATCH", f"/nodes/3/dead-letters/{letter['id']}", {"value": f"{MARKUP}\x00\x1b[31m\u202e"})
    expect(panel.get_by_role("row", name="U+001B")).to_be_visible()
    panel.get_by_role("button", name="Open 4").click()
    expect(dialog.get_by_role("group", name="Value")).to_contain_text(f"{MARKUP}‹U+0000›‹U+001B›[31m‹U+202E›")
    screenshot(page, "live-letter")
    dialog.get_by_role("button", name="Correct").click()
    dialog.get_by_role("textbox", name="Value").fill(f'{{"id": 4, "total": {BIG}}}')
    dialog.get_by_role("button", name="Add a header").click()
    dialog.get_by_label("Name of header").last.fill("fixed-by")
    dialog.get_by_label("Content of header").last.fill("ana")
    screenshot(page, "live-correction")
    pipeline.call("PATCH", f"/nodes/3/dead-letters/{letter['id']}", {"value": "a colleague's"})
    dialog.get_by_role("button", name="Save the correction").click()
    expect(dialog.get_by_role("alert")).to_contain_text("nothing was saved")
    expect(dialog.get_by_role("group", name="Value")).to_contain_text("a colleague's")
    screenshot(page, "live-correction-refused")
    dialog.get_by_role("button", name="Save over this version").click()
    expect(dialog.get_by_role("group", name="Headers").last).to_contain_text("fixed-byana")
    dialog.get_by_role("button", name="Redrive").click()
    expect(panel.get_by_role("alert").filter(has_text="Redriven: 1")).to_be_visible()
    wait_for(lambda: rows(database).get(4) == BIG, 90, "the corrected row")

    # A dead letter whose row came again is skipped, and so is one whose row is unknown, until that is accepted.
    pipeline.send({"id": 5, "total": 50})
    letter = next(each for each in pipeline.dead_letters(3) if each["key"] == "6")
    pipeline.call("PATCH", f"/nodes/3/dead-letters/{letter['id']}", {"key": None, "value": '{"total": 60}'})
    wait_for(lambda: rows(database).get(5) == 50, 90, "the newer row")
    panel.get_by_role("button", name="Redrive all").click()
    page.get_by_role("dialog").get_by_role("button", name="Redrive").click()
    expect(panel.get_by_text("Superseded: 1. Its row has come again")).to_be_visible()
    expect(panel.get_by_text("Uncertain: 1. Duto cannot tell")).to_be_visible()
    screenshot(page, "live-letters")
    panel.get_by_role("checkbox", name="Select 5").check()
    panel.get_by_role("button", name="Discard selected (1)").click()
    page.get_by_role("dialog").get_by_role("button", name="Discard").click()
    expect(panel.get_by_role("button", name="Open 5")).to_be_hidden()
    assert [(each["key"], each["state"]) for each in pipeline.dead_letters(3)] == [(None, "uncertain")]
    panel.get_by_role("button", name="Open").click()
    dialog.get_by_role("button", name="Redrive anyway").click()
    question = page.get_by_role("dialog", name="Redrive this dead letter?")
    question.get_by_role("button", name="Redrive anyway").click()
    expect(panel.get_by_role("alert").filter(has_text="Redriven: 1")).to_be_visible()

    # How the server finds the bottleneck has its own tests, with a real backlog.
    status = pipeline.call("GET") | {"bottleneck": {"node": 3, "catch_up_seconds": 120}}
    page.route(f"**/api/v1/pipelines/{pipeline.name}", lambda route: route.fulfill(json=status))
    expect(card).to_contain_text("Bottleneck")
    expect(page.get_by_role("note", name="Bottleneck")).to_contain_text("n3 catches up in about 2 min")
    page.unroute_all(behavior="wait")

    page.get_by_role("button", name="Pause pipeline").click()
    expect(page.get_by_role("button", name="Resume pipeline")).to_be_enabled()
    assert [node["state"] for node in pipeline.nodes().values()] == ["paused"] * 3
    page.get_by_role("button", name="Resume pipeline").click()
    expect(page.get_by_role("button", name="Pause pipeline")).to_be_enabled()
    assert not pipeline.call("GET")["paused"]
