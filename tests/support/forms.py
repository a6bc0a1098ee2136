"""Fills in nodes' forms in the console's editor."""

from playwright.sync_api import expect

from tests.support.waiting import wait_for


def open_node(page, id):
    page.get_by_test_id(f"rf__node-{id}").press("Enter")
    panel = page.get_by_role("complementary")
    expect(panel.get_by_role("textbox", name="label", exact=True)).to_be_visible()
    return panel


def edit(page, pipeline, *nodes):
    """Saves the nodes, and opens the first."""
    pipeline.save(*nodes)
    page.goto(f"/pipelines/{pipeline.name}/edit")
    return open_node(page, nodes[0]["id"])


def saved(pipeline, expected, key="config", at=0):
    def now():
        return pipeline.call("GET", "/draft")["nodes"][at].get(key)

    try:
        wait_for(lambda: now() == expected)
    except AssertionError:
        assert now() == expected


def box(within, name):
    return within.get_by_role("textbox", name=name, exact=True)


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def choose(within, name, option):
    within.get_by_role("combobox", name=name, exact=True).click()
    within.page.get_by_role("option", name=option, exact=True).click()
