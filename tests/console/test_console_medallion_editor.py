"""Tests editing a project's tasks."""

import json
import re

from playwright.sync_api import expect

from tests.support.browser import screenshot
from tests.support.projects import Project


def card(page, name):
    return page.get_by_role("group", name=re.compile(f"^{name}(,|$)"))


def write(page, text):
    page.get_by_role("textbox", name="YAML").press("Control+a")
    page.keyboard.insert_text(text)


def test_a_dependency_is_edited_published_and_rolled_back(duto, browser, tmp_path):
    project = Project(duto)
    document = project.document()
    document["tasks"][1]["max_rejected"] = 2**53 + 1
    (file := tmp_path / "medallion.yaml").write_text(json.dumps(document))
    page = browser.page("editor", workspaces=[project.workspace])
    page.goto("/medallions")
    expect(page.get_by_role("heading", name="No projects yet")).to_be_visible()
    page.get_by_role("button", name="New project").click()
    page.locator("input[type=file]").set_input_files(file)
    expect(page.get_by_role("textbox", name="Name")).to_have_value(project.name)
    screenshot(page, "project-new")
    page.get_by_role("button", name="Create").click()
    problems, dialog = page.get_by_role("region", name="Problems"), page.get_by_role("dialog")
    expect(problems).to_have_text("No problems")
    page.get_by_role("button", name="Publish").click()
    dialog.get_by_role("button", name="Publish").click()
    expect(page.get_by_text("Version 1 is published.")).to_be_visible()

    page.get_by_role("button", name="Add a Bronze task").click()
    write(page, "bronze: [metas")
    expect(page.get_by_text("This text is not in the draft yet")).to_be_visible()
    expect(page.get_by_role("button", name="Publish")).to_be_disabled()
    write(page, "bronze: metas\nsource: {}")
    expect(problems).to_contain_text("bronze:metas source: a source has exactly one of")
    expect(card(page, "bronze:metas")).to_contain_text("Problem")
    screenshot(page, "tasks-problem")
    write(page, "bronze: metas\nsource: {file: metas.csv}")

    card(page, "silver:vendas").press("Enter")
    page.get_by_role("combobox", name="Depends on").click()
    expect(page.get_by_role("option")).to_have_text(["bronze:tb_vendas", "bronze:metas"])
    page.get_by_role("option", name="bronze:metas").click()
    expect(page.get_by_role("textbox", name="YAML")).to_contain_text("depends_on: [bronze:tb_vendas, bronze:metas]")
    expect(page.get_by_label("bronze:metas → silver:vendas")).to_be_attached()
    expect(problems).to_contain_text("does not say what it reads")
    page.keyboard.press("Escape")
    page.get_by_role("textbox", name="YAML").press("Control+End")
    page.keyboard.insert_text("from: bronze:tb_vendas")
    expect(problems).to_have_text("No problems")
    screenshot(page, "tasks")
    page.get_by_role("button", name="Publish").click()
    expect(dialog.get_by_role("insertion").filter(has_text="- bronze:metas")).to_be_visible()
    expect(dialog).to_contain_text(f"max_rejected: {2**53 + 1}")
    dialog.get_by_label("Note").fill("<b>Goals</b>")
    screenshot(page, "tasks-publish")
    dialog.get_by_role("button", name="Publish").click()
    expect(page.get_by_text("Version 2 is published.")).to_be_visible()
    edited = {"depends_on": ["bronze:tb_vendas", "bronze:metas"], "from": "bronze:tb_vendas"}
    assert project.call("GET", "/versions/2")["document"]["tasks"][1] == document["tasks"][1] | edited

    card(page, "bronze:metas").click()
    page.get_by_role("button", name="Remove the task").click()
    page.get_by_role("tab", name="Versions").click()
    versions = page.get_by_role("table", name="Versions").locator("tbody tr")
    expect(versions).to_contain_text(["<b>Goals</b>", "No note"])
    assert [task.get("depends_on") for task in project.call("GET", "/draft")["tasks"]] == [
        task.get("depends_on") for task in document["tasks"]
    ]
    expect(page.get_by_role("insertion").filter(has_text="metas.csv")).to_be_visible()
    screenshot(page, "project-versions")
    page.get_by_role("button", name="Roll back to version 1").click()
    dialog.get_by_role("button", name="Roll back").click()
    expect(versions).to_have_count(3)
    assert project.call("GET", "/versions/3")["document"] == document


def test_a_colleagues_draft_is_neither_overwritten_nor_published_unseen(duto, page):
    project = Project(duto)
    project.call("PUT", "/draft", project.document())
    page.goto(f"/medallions/{project.name}/edit")
    dialog = page.get_by_role("dialog")
    page.get_by_role("button", name="Settings").click()
    page.get_by_role("button", name="Publish").click()
    expect(dialog).to_be_visible()
    project.call("PUT", "/draft", project.document(retries=1))
    dialog.get_by_role("button", name="Publish").click()
    expect(dialog.get_by_role("alert")).to_contain_text("nothing was published")
    assert project.call("GET")["version"] is None
    dialog.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("textbox", name="YAML")).to_contain_text("retries: 1")

    write(page, "retries: [")  # While it cannot be read, the page does not follow the saved draft.
    expect(page.get_by_text("This text is not in the draft yet")).to_be_visible()
    page.get_by_role("complementary").get_by_role("button", name="Close").click()
    dialog.get_by_role("button", name="Cancel").click()
    page.get_by_role("button", name="Sign out").click()
    dialog.get_by_role("button", name="Stay").click()
    expect(dialog).to_have_count(0)
    expect(page.get_by_role("textbox", name="YAML")).to_contain_text("retries: [")
    project.call("PUT", "/draft", theirs := project.document(retries=2))
    write(page, "retries: 3")
    expect(dialog.get_by_role("insertion")).to_have_text(["retries: 3"])
    dialog.get_by_role("button", name="Discard mine and take theirs").click()
    expect(page.get_by_role("textbox", name="YAML")).to_contain_text("retries: 2")
    assert project.call("GET", "/draft") == theirs
