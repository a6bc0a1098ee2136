import json
import re

import pytest
from playwright.sync_api import expect

from duto_deploy.host.ports import free_port
from tests.support.browser import screenshot
from tests.support.duto import http_input, postgres


@pytest.fixture
def nowhere(duto):
    """Provides a database that is unreachable, so that what is sent stays unread."""
    return duto.secret(f"postgresql://duto@127.0.0.1:{free_port()}/x")


def test_a_link_signs_in_once_and_a_pasted_token_leads_to_where_one_was_going(duto, browser):
    link = json.loads(duto.cli("console", "--json").stdout)["url"]
    assert duto.token not in link
    page = browser.page(None)
    page.goto(link)
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    assert "code" not in page.url
    page.goto(link)
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()

    page = browser.page(None, locale="pt-BR")
    page.goto(link)
    expect(page.get_by_role("alert")).to_have_text("Este link já foi usado ou expirou.")
    expect(page).to_have_url(f"{duto.url}/sign-in")
    screenshot(page, "sign-in")
    page.get_by_text("EN", exact=True).click()

    page.goto("/platform/nowhere?page=2")
    field = page.get_by_label("Token", exact=True)
    for wrong in ("duto_wrong", "não é ☃"):
        field.fill(wrong)
        field.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("This token is unknown or revoked.")
    field.fill(f" {duto.token} ")
    field.press("Enter")
    expect(page).to_have_url(f"{duto.url}/platform/nowhere?page=2")


def test_versions_are_compared_and_rolled_back_by_the_plan_that_was_read(duto, browser, page, pipeline, nowhere):
    pipeline.save(http_input())
    page.goto(f"/pipelines/{pipeline.name}/versions")
    expect(page.get_by_role("heading", name="Nothing has been published yet")).to_be_visible()
    screenshot(page, "versions-empty")

    gone = duto.secret("postgresql://127.0.0.1:1/x")
    pipeline.publish(http_input(), postgres(2, ["n1"], gone, "first"), note="<b>First</b> load")
    pipeline.call("POST", "/pause")
    pipeline.publish(http_input(), postgres(2, ["n1"], nowhere, "second"))
    pipeline.publish(http_input(), postgres(2, ["n1"], nowhere, "third"), note="Use the new table")
    duto.call("DELETE", f"/secrets/{gone}")
    rows = page.get_by_role("table", name="Versions").locator("tbody tr")
    expect(rows).to_contain_text(["Use the new table", "No note", "<b>First</b> loadadmin"])
    removed, added = page.get_by_role("deletion"), page.get_by_role("insertion")
    expect(removed).to_have_text(["table: second"])
    expect(added).to_have_text(["table: third"])
    page.get_by_label("Compare").select_option("Version 1")
    expect(removed).to_have_text([f"secret: {gone}", "table: first"])
    screenshot(page, "versions")
    page.get_by_role("link", name="Changes in v1").click()
    expect(added.first).to_have_text(f"name: {pipeline.name}")
    expect(removed).to_have_count(0)

    dialog = page.get_by_role("dialog")
    confirm = dialog.get_by_role("button", name="Roll back")
    page.get_by_role("button", name="Roll back to version 1").click()
    expect(dialog.get_by_role("alert", name="Fix these problems first")).to_contain_text(gone)
    expect(confirm).to_be_disabled()
    screenshot(page, "publish-refused")
    page.keyboard.press("Escape")

    page.get_by_role("button", name="Roll back to version 2").click()
    expect(dialog.get_by_role("table", name="Processes").get_by_role("row")).to_have_text(
        [re.compile("Unchanged.*n1"), re.compile("Restarts.*n2.*Changed: settings")]
    )
    dialog.get_by_label("Note").fill("The new table was wrong")
    pipeline.publish(http_input(key="other"), postgres(2, ["n1"], nowhere, "third"))
    confirm.click()
    expect(dialog.get_by_role("alert", name="The plan has changed")).to_be_visible()
    expect(dialog.get_by_role("row", name="n1")).to_contain_text("Restarts")
    assert pipeline.call("GET")["version"] == 4
    screenshot(page, "publish-stale")
    confirm.click()
    expect(rows.first).to_contain_text(re.compile("v5The new table was wrong.*Current"))
    assert pipeline.call("GET", "/versions/5")["document"] == pipeline.call("GET", "/versions/2")["document"]

    viewer = browser.page("viewer")
    viewer.goto(f"/pipelines/{pipeline.name}/versions?from=2&to=5")
    expect(viewer.get_by_role("heading", name="No difference")).to_be_visible()
    expect(viewer.get_by_role("button", name="Roll back")).to_have_count(0)


def test_a_publish_that_loses_messages_waits_for_consent(page, pipeline, nowhere):
    pipeline.publish(http_input(), postgres(2, ["n1"], nowhere))
    pipeline.send({"id": 1}, {"id": 2}, {"id": 3})
    pipeline.call("POST", "/pause")
    pipeline.save(http_input() | {"topic": {"partitions": 2}}, postgres(2, ["n1"], nowhere))
    page.goto(f"/pipelines/{pipeline.name}/edit")
    dialog = page.get_by_role("dialog")
    confirm, consent = dialog.get_by_role("button", name="Publish"), dialog.get_by_role("checkbox")
    page.get_by_role("button", name="Publish").click()
    expect(dialog.get_by_role("table", name="Data")).to_contain_text(re.compile("Recreated.*go with it: 3"))
    expect(dialog.get_by_role("alert", name="This would lose or repeat data")).to_contain_text("3 unread messages")
    expect(confirm).to_be_disabled()
    screenshot(page, "publish-loss")

    # Consent to one plan does not pass to the next.
    consent.check()
    pipeline.save(http_input() | {"topic": {"partitions": 3}}, postgres(2, ["n1"], nowhere))
    confirm.click()
    expect(dialog.get_by_role("alert", name="The plan has changed")).to_be_visible()
    expect(consent).not_to_be_checked()
    expect(confirm).to_be_disabled()
    assert pipeline.topics()["n1-out"]["messages"] == 3

    consent.check()
    confirm.click()
    expect(page.get_by_text(f"Published version 2 of {pipeline.name}")).to_be_visible()
    assert pipeline.call("GET")["version"] == 2
