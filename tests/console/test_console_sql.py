"""The SQL Transform's form: its proposed columns, and its results as one types."""

import json
import re

from playwright.sync_api import expect

from tests.support.browser import screenshot
from tests.support.duto import http_input
from tests.support.forms import box, choose, edit, press, saved
from tests.support.trials import python

ONE = {"topic": {"partitions": 1}}
ORDERS = """{"id": 12345678901234567891, "total": 19.90, "cep": "01310100", "em": "2026-01-31T22:30:00Z", "obs": null}
{"id": 2, "Total": 1500, "cep": "n\\u00e3o tem", "cliente": {"uf": "SP"}}
{"id": 3, "total": -1, "cep": "007"}
{"id": 4, "total": 0}"""
QUERY = "select id, total * 2 as dobro, cep\nfrom messages\nwhere if(total < 0, error('negative total'), total > 0)"
MARKED = ".cm-line:has(.cm-lintRange-error)"


def sql(id, reads, **config):
    return {"id": id, "type": "transform.sql", "from": reads, "config": config} | ONE


def test_columns_are_proposed_and_results_follow_the_query_one_run_at_a_time(page, pipeline, warehouse):
    node = sql(2, ["n1"], query="select * from messages", columns={"CEP": "varchar"})
    unfinished = {"id": 3, "type": "transform.go", "from": ["n2"]} | ONE
    panel = edit(page, pipeline, node, http_input() | ONE, unfinished)
    results = page.get_by_role("region", name="Results")
    tabs = results.get_by_role("radiogroup", name="Results to show").locator("label")
    cells = results.get_by_role("row").filter(has=page.get_by_role("button")).get_by_role("cell")
    press(panel, "Propose columns from recent messages")
    expect(panel).to_contain_text("There are no messages to read")
    screenshot(page, "sql-empty")
    press(results, "Paste messages")
    box(results, "Messages to try").fill(ORDERS)
    press(panel, "Propose columns from the pasted messages")
    expect(panel).to_contain_text(
        '4 columns were added. Check the types. Left out, because a null shows no type: "obs"'
    )
    columns = {"CEP": "varchar", "id": "decimal", "total": "decimal", "em": "timestamp", "cliente": "json"}
    saved(pipeline, node["config"] | {"columns": columns})
    choose(panel, "columns 4", "date")
    expect(cells.nth(4)).to_have_text('"2026-01-31"')
    screenshot(page, "sql-proposed")

    # While one run is held back, its query changes twice. Only the last is sent, and only afterwards.
    held = []
    page.route("**/preview", lambda route: held.append(route))
    with page.expect_request("**/preview"):
        box(panel, "query").fill("select 'outdated' as x from messages")
    box(panel, "query").fill("select id\nfrom messages\nwhere totl > 0")
    expect(panel.locator(MARKED)).to_have_text("where totl > 0")
    box(panel, "query").fill(QUERY)
    expect(panel.locator(MARKED)).to_have_count(0)
    assert len(held) == 1
    with page.expect_request("**/preview") as following:
        held[0].continue_()
    assert following.value.post_data_json["document"]["nodes"][-1]["config"]["query"] == QUERY
    expect(results).to_have_attribute("aria-busy", "true")
    expect(results.get_by_role("status")).to_have_text("Updating")
    page.unroute("**/preview")
    expect(tabs).to_have_text(["n2-out · 2", "Rejected · 1", "Dropped · 1"])
    expect(cells).to_have_text(["", "12345678901234567891", "39.80", '"01310100"', "", "2", "3000.00", '"não tem"'])
    expect(results).to_have_attribute("aria-busy", "false")
    screenshot(page, "sql-results")
    tabs.filter(has_text="Rejected").click()
    expect(cells).to_have_text(["", re.compile("negative total"), re.compile('"id": 3')])
    screenshot(page, "sql-rejected")

    press(panel, "Add to routes")
    box(panel, "Name of routes 1").fill("grandes")
    box(panel, "routes 1").fill("select id\nfrom messages where totl > 1000")
    expect(results.get_by_role("alert")).to_contain_text(re.compile("n2 config.routes.grandes: line 2.*totl"))
    expect(panel.locator(MARKED)).to_have_text("from messages where totl > 1000")
    screenshot(page, "sql-mistake")
    press(panel.get_by_role("group", name="routes 1"), "Enlarge the editor")
    dialog = page.get_by_role("dialog", name="routes 1")
    box(dialog, "routes 1").fill("select id from messages where total > 1000")
    dialog.get_by_text("n2-grandes · 1").click()
    expect(dialog.get_by_role("table").get_by_role("row")).to_have_text(["id", "2"])
    screenshot(page, "sql-large")
    press(dialog, "Open message 2")
    opened = page.get_by_role("region", name="Message 2")
    expect(opened.get_by_role("group", name="Draft")).to_contain_text(re.compile("n2-out.*n2-grandes", re.S))
    screenshot(page, "sql-message")
    press(dialog, "Back to the table")
    expect(opened).to_be_hidden()
    press(dialog, "Close")

    press(panel, "Add to lookups")
    box(panel, "Name of lookups 1").fill("produtos")
    lookup = panel.get_by_role("group", name="lookups 1")
    choose(lookup, "dsn", warehouse)
    box(lookup, "query").fill("delete from produtos")
    expect(lookup.get_by_role("group", name="query")).to_contain_text("write one SELECT statement")
    expect(lookup.locator(MARKED)).to_have_text("delete from produtos")
    screenshot(page, "sql-lookup")
    config = pipeline.call("GET", "/draft")["nodes"][0]["config"]
    assert config["lookups"] == {"produtos": {"dsn": {"secret": warehouse}, "query": "delete from produtos"}}


def test_recent_messages_pass_through_an_earlier_function_once_and_only_when_asked(page, duto, pipeline):
    source = """
        def process(message):
            if message.json()["id"] == 0:
                raise ValueError("no order")
            return {"n": message.json()["id"]}
    """
    output = {"id": 4, "type": "output.kafka", "from": ["n1"], "config": {"topic": "tried", "create_topics": True}}
    pipeline.publish(http_input() | ONE, output)
    pipeline.wait_running()
    pipeline.send({"id": 0}, {"id": 7})
    panel = edit(page, pipeline, sql(3, ["n2"]), http_input() | ONE, python(2, ["n1"], source) | ONE, output)
    results = page.get_by_role("region", name="Results")

    def runs():
        entries = duto.call("GET", "/audit", limit=1000)["items"]
        return sum(each["action"] == "pipeline.try" and pipeline.name in json.dumps(each) for each in entries)

    expect(results.get_by_role("button", name="Run n2")).to_be_visible()
    screenshot(page, "sql-held")
    box(panel, "query").fill("select n + 1 as m from messages")
    saved(pipeline, {"query": "select n + 1 as m from messages"})
    assert runs() == 0
    press(panel, "Propose columns from recent messages")
    expect(results.get_by_role("row")).to_have_text(["m", "8"])
    expect(results).to_contain_text(re.compile("Rejected before this node: 1.*n2.*no order"))
    box(panel, "query").fill("select n * 3 as m from messages")
    expect(results.get_by_role("row")).to_have_text(["m", "21"])
    assert runs() == 1

    assert "no Transform n1" in pipeline.call("POST", "/nodes/1/samples", expect=404)["detail"]
    astray = {"messages": [{"value": "{}", "topic": "n1-out"}]}
    assert pipeline.call("POST", "/nodes/3/preview", astray, 400)["detail"].endswith("n3 reads: n2-out")
