"""Nodes' forms, in the editor."""

import os
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect
from psycopg.conninfo import make_conninfo

from tests.support.browser import screenshot
from tests.support.duto import PASS_THROUGH, Duto, go, http_input
from tests.support.forms import box, choose, edit, open_node, press, saved


@pytest.fixture(scope="module")
def duto(broker, tmp_path_factory):
    """Runs Duto with the sample plugin installed."""
    path = [str(Path(__file__).parents[1] / "support" / "plugin"), os.environ.get("PYTHONPATH")]
    env = {"PYTHONPATH": os.pathsep.join(filter(None, path))}
    with Duto(tmp_path_factory.mktemp("forms") / "home", "--kafka", broker.bootstrap_servers, env=env) as server:
        yield server


def test_every_type_has_a_form_with_all_its_settings_and_opening_it_changes_nothing(page, duto, pipeline):
    types = duto.call("GET", "/node-types")["items"]
    assert {"output.journal", "output.snowflake"} <= {each["type"] for each in types}
    nodes = [{"id": id, "type": each["type"], "topic": {"partitions": 1}} for id, each in enumerate(types, 1)]
    writes = []
    page.on("request", lambda sent: sent.method == "PUT" and writes.append(sent.url))
    panel = edit(page, pipeline, *nodes)
    before = pipeline.call("GET", "/draft")
    for id, each in enumerate(types, 1):
        open_node(page, id)
        expect(panel).to_contain_text(each["type"])
        settings = each["schema"]["properties"]
        if len(settings) > 6:
            panel.get_by_role("button", name="Show all").first.click()
        names = {text.removesuffix(" *") for text in panel.locator(".mantine-InputWrapper-label").all_inner_texts()}
        assert names >= set(settings), each["type"]
    expect(page.get_by_role("status", name="State of the draft")).to_have_text("Saved")
    assert (writes, pipeline.call("GET", "/draft")) == ([], before)


def test_a_form_writes_only_what_is_set_and_shows_each_problem_on_its_field(page, browser, pipeline):
    config = {"url": "http://127.0.0.1/x", "concurrency": "many", "colour": "red", "auth": {"type": "wrong"}}
    panel = edit(page, pipeline, {"id": 1, "type": "output.http", "config": config})
    expect(panel.get_by_role("group", name="concurrency")).to_contain_text("integer")
    expect(panel.get_by_role("group", name="colour")).to_contain_text("there is no such setting")
    expect(panel.get_by_role("combobox", name="type", exact=True)).to_have_accessible_description(re.compile("must be"))
    screenshot(page, "form-problems")
    press(panel, "Remove colour")
    box(panel, "concurrency").fill("")
    expect(box(panel, "concurrency")).to_have_attribute("placeholder", "default: 16")
    choose(panel, "auth", "none")
    press(panel, "Show rate_limit")
    expect(box(panel, "rate_limit")).to_be_focused()
    page.keyboard.type("0.05")
    press(panel, "Show batch")
    choose(panel, "batch", "Fields…")
    box(panel, "size").fill("0")
    expect(box(panel, "size")).to_have_accessible_description(re.compile("greater than or equal to 1"))
    box(panel, "size").fill("50")
    press(panel, "Show headers")
    for row, value in ((1, "a"), (2, "b")):
        press(panel, "Add to headers")
        box(panel, f"Name of headers {row}").fill("X-Id")
        box(panel, f"headers {row}").fill(value)
    expect(panel).to_contain_text("Already used above")
    kept = {"url": config["url"], "auth": "none"}
    saved(pipeline, kept | {"rate_limit": 0.05, "batch": {"size": 50}, "headers": {"X-Id": "a"}})

    viewer = browser.page("viewer", locale="pt-BR")
    viewer.goto(f"/pipelines/{pipeline.name}/edit")
    seen = open_node(viewer, 1)
    expect(box(seen, "size")).to_have_value("50")
    expect(box(seen, "size")).not_to_be_editable()
    expect(seen.get_by_role("button", name=re.compile("Remover|Adicionar|segredo|Testar|Limpar"))).to_have_count(0)
    screenshot(viewer, "form-viewer")

    press(panel, "Remove headers 1")
    saved(pipeline, kept | {"rate_limit": 0.05, "batch": {"size": 50}, "headers": {"X-Id": "b"}})
    press(panel, "Remove headers 1")
    box(panel, "rate_limit").fill("")
    box(panel, "size").fill("")
    saved(pipeline, kept)
    press(panel, "Show scale")
    box(panel, "max").fill("2")
    saved(pipeline, {"max": 2}, "scale")
    press(page, "Undo")
    expect(box(panel, "max")).to_be_hidden()
    saved(pipeline, None, "scale")
    press(panel, "Show memory")
    box(panel, "memory").fill("512MiB")
    saved(pipeline, "512MiB", "memory")


def test_a_plugins_unions_recursion_and_shapes_with_no_widget_can_be_edited(page, pipeline):
    config = {"choice": {"kind": "fixed", "text": "a"}, "limits": {"a.b": [1, "x"]}}
    panel = edit(page, pipeline, {"id": 1, "type": "output.shapes", "config": config})
    expect(box(panel, "text")).to_have_value("a")
    expect(panel.get_by_role("group", name="limits 1 2")).to_contain_text("integer")
    screenshot(page, "form-plugin")
    press(panel, "Remove limits 1 2")
    panel.get_by_text("Rule", exact=True).click()
    panel.get_by_text("Fixed", exact=True).click()
    expect(box(panel, "text")).to_have_value("a")
    panel.get_by_text("Rule", exact=True).click()
    choose(panel, "kind", "rule")
    press(panel, "Set up otherwise")
    box(panel.get_by_role("group", name="otherwise").first, "weight").fill("2.5")
    box(panel, "pair").fill(f"[{2**53 + 1}, 1.50]")
    rule = {"kind": "rule", "otherwise": {"weight": 2.5}}
    saved(pipeline, {"choice": rule, "limits": {"a.b": [1]}, "pair": [2**53 + 1, "1.50"]})
    box(panel, "pair").fill("[1, ")
    expect(panel.get_by_role("group", name="pair")).to_contain_text("the last valid value is kept")
    box(panel, "weight").first.fill("3")
    saved(pipeline, {"choice": rule | {"weight": 3}, "limits": {"a.b": [1]}, "pair": [2**53 + 1, "1.50"]})


def test_a_compile_error_is_marked_on_its_line_until_it_is_fixed(page, pipeline):
    panel = edit(page, pipeline, go(2, ["n1"], PASS_THROUGH.replace("{m}", "{typo}")), http_input())
    marked = ".cm-line:has(.cm-lintRange-error)"
    expect(panel.locator(marked)).to_have_text("return []duto.Message{typo}, nil")
    expect(panel.get_by_role("group", name="source")).to_contain_text("undefined: typo")
    screenshot(page, "form-code")
    press(panel, "Enlarge the editor")
    dialog = page.get_by_role("dialog", name="source")
    expect(dialog.locator(marked)).to_have_text("return []duto.Message{typo}, nil")
    screenshot(page, "form-code-large")
    box(dialog, "source").fill(PASS_THROUGH)
    saved(pipeline, {"source": PASS_THROUGH})
    expect(dialog).not_to_contain_text("undefined: typo")
    page.keyboard.press("Escape")
    expect(dialog).to_be_hidden()
    expect(box(panel, "source")).to_contain_text("Message{m}")
    expect(panel.locator(marked)).to_have_count(0)


def test_secrets_are_chosen_or_made_and_the_connection_is_checked(page, duto, pipeline, database):
    wrong = duto.secret(make_conninfo(database, dbname="absent"))
    config = {"table": "orders", "dsn": database}
    panel = edit(page, pipeline, {"id": 1, "type": "output.postgres", "config": config})
    expect(panel).to_contain_text("Every editor can read this value")
    assert database not in page.content()
    press(panel, "Move it to a secret")
    dialog = page.get_by_role("dialog", name="New secret")
    box(dialog, "Name").fill(wrong)
    press(dialog, "Create secret")
    expect(dialog).to_contain_text("A secret has this name already")
    screenshot(page, "form-new-secret")
    box(dialog, "Name").fill(pipeline.name)
    press(dialog, "Create secret")
    saved(pipeline, {"table": "orders", "dsn": {"secret": pipeline.name}})
    press(panel, "Check the connection")
    expect(panel.get_by_role("alert", name="The connection works")).to_be_visible()
    screenshot(page, "form-check")

    choose(panel, "dsn", wrong)
    expect(panel.get_by_role("alert", name="The connection works")).to_be_hidden()
    press(panel, "Check the connection")
    expect(panel.get_by_role("alert", name="The check failed")).to_be_visible()
    press(panel, "Use a secret for table")
    press(panel, "New secret for table")
    box(dialog, "Name").fill(f"{pipeline.name}.table")
    box(dialog, "Value").fill("hidden_orders")
    press(dialog, "Create secret")
    press(panel, "Clear dsn")
    saved(pipeline, {"table": {"secret": f"{pipeline.name}.table"}})
    assert "hidden_orders" not in page.content()


def test_a_webhook_files_an_api_and_their_outputs_are_set_up_with_no_yaml(page, duto, pipeline):
    def fill(**texts):
        for name, text in texts.items():
            box(panel, name).fill(text)

    def show(*names):
        for name in names:
            press(panel, f"Show {name}")

    def add_row(setting, name, text):
        press(panel, f"Add to {setting}")
        fill(**{f"Name of {setting} 1": name, f"{setting} 1": text})

    name = duto.secret("host=127.0.0.1")
    secret = {"secret": name}
    table = {"dsn": secret, "table": "pedidos", "mode": "upsert", "key": ["id"]}
    types = ["input.http", "input.files", "input.api"]
    inputs = [{"id": id, "type": type, "topic": {"partitions": 1}} for id, type in enumerate(types, 1)]
    outputs = [
        {"id": 4, "type": "output.s3", "from": ["n2", "n3"]},
        {"id": 5, "type": "output.postgres", "from": ["n1"], "config": table},
    ]
    panel = edit(page, pipeline, *inputs, *outputs)
    show("auth", "split", "dedupe", "form")
    choose(panel, "auth", "Fields…")
    choose(panel, "type", "stripe")
    choose(panel, "secret", name)  # The problem of its absence unfolds it.
    choose(panel, "split", "true")
    choose(panel, "split", "Text…")
    fill(split="data.pedidos")
    choose(panel, "dedupe", "false")
    choose(panel, "form", "json")
    screenshot(page, "form-webhook")
    auth = {"type": "stripe", "secret": secret}
    saved(pipeline, {"auth": auth, "split": "data.pedidos", "dedupe": False, "form": "json"})

    open_node(page, 2)
    screenshot(page, "form-files-empty")
    press(panel, "Set up sftp")
    sftp = {"host": "127.0.0.1", "host_key": "SHA256:" + "A" * 43, "username": "duto", "path": "entrada/*.csv"}
    fill(**sftp)
    choose(panel, "password", name)
    screenshot(page, "form-files")
    saved(pipeline, {"sftp": sftp | {"password": secret}}, at=1)

    open_node(page, 3)
    fill(url="http://127.0.0.1/pedidos")
    show("params", "paging")
    add_row("params", "status", "pago")
    choose(panel, "size_param", "null")
    screenshot(page, "form-api")
    saved(
        pipeline,
        {"url": "http://127.0.0.1/pedidos", "params": {"status": "pago"}, "paging": {"size_param": None}},
        at=2,
    )

    open_node(page, 4)
    show("username")
    fill(bucket="dados", username="key-id")
    choose(panel, "password", name)
    screenshot(page, "form-s3")
    saved(pipeline, {"bucket": "dados", "username": "key-id", "password": secret}, at=3)

    open_node(page, 5)
    show("version", "children")
    fill(version="updated_at")
    add_row("children", "itens", "pedido_itens")
    screenshot(page, "form-children")
    saved(pipeline, table | {"version": "updated_at", "children": {"itens": "pedido_itens"}}, at=4)
    assert pipeline.call("POST", "/validate") == {"problems": []}
