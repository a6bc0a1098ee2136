import json
import os
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from duto_controlplane.documents.parsing import parse_document
from tests.support.browser import screenshot
from tests.support.duto import Duto, http_input, postgres, query
from tests.support.waiting import wait_for

PLUGIN = Path(__file__).parents[1] / "support" / "plugin"
FUNCTION = "def process(message):\n\treturn message\n"
FILE = """\
name: elsewhere
owner: {team: dados}
nodes:
  - id: 1
    type: input.cron
    config:
      schedule: "0 3 * * *"
      payload: {uf: no, cep: 0042, day: 2024-01-31, price: 1.50, total: 10.0, big: 9007199254740993, "<<": ação}
  - id: 2
    type: transform.python
    from: n1
    config:
      routes: [late]
      source: {file: process.py}
  - {id: 3, type: output.journal, from: [n2], colour: green, config: {path: journal}}
  - id: 4
    type: input.sqlserver_cdc
    config: {host: db, database: erp, username: u, password: p, tables: [dbo.Pedidos]}
  - {id: 5, type: output.postgres, from: [n4]}
  - not a node
"""


@pytest.fixture(scope="module")
def duto(broker, tmp_path_factory):
    """Runs Duto with a third party's node types."""
    env = {"PYTHONPATH": os.pathsep.join(filter(None, [str(PLUGIN), os.environ.get("PYTHONPATH")]))}
    with Duto(tmp_path_factory.mktemp("editor") / "home", "--kafka", broker.bootstrap_servers, env=env) as server:
        yield server


def python(id, reads):
    return {"id": id, "type": "transform.python", "from": reads, "config": {"source": FUNCTION}}


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def card(page, id):
    return page.get_by_role("group", name=re.compile(rf"^n{id} "))


def link(page, writer, reader):
    return page.get_by_role("group", name=f"Link from n{writer} to n{reader}:")


def panel(page):
    return page.get_by_role("complementary")


def drag_link(page, writer, reader):
    card(page, writer).locator(".source").hover()
    page.mouse.down()
    box = card(page, reader).bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, steps=4)
    page.mouse.up()


def choose(page, field, option):
    panel(page).get_by_role("combobox", name=field).click()
    page.get_by_role("option", name=option, exact=True).click()


def save_status(page):
    return page.get_by_role("status", name="State of the draft")


def saved(page, pipeline):
    expect(save_status(page)).to_have_text("Saved")
    return pipeline.call("GET", "/draft")


def test_a_pipeline_is_drawn_from_nothing_and_its_rows_arrive(page, pipeline, database, warehouse):
    pipeline.save()
    page.goto(f"/pipelines/{pipeline.name}/edit")
    problems = page.get_by_role("region", name="Problems")
    expect(problems).to_contain_text("the pipeline has no Input")
    screenshot(page, "editor-empty")
    button(page, "Add HTTP Input").click()
    button(page, "Add Go Transform").press("Enter")
    canvas = page.get_by_role("application", name="Canvas")
    button(page, "Add PostgreSQL Output").drag_to(canvas, target_position={"x": 700, "y": 400})
    drag_link(page, 1, 2)
    drag_link(page, 2, 3)
    button(page, "Arrange automatically").click()
    expect(canvas.get_by_text(f"{pipeline.name}-n2-out")).to_be_visible()
    expect(card(page, 3)).to_have_accessible_name("n3 PostgreSQL, 2 problems")
    screenshot(page, "editor-problems")

    problems.get_by_role("button", name="n3 config.table").click()
    table = panel(page).get_by_role("textbox", name=re.compile(r"^table\b", re.I))
    expect(table).to_have_attribute("aria-invalid", "true")
    screenshot(page, "editor-panel")
    table.fill("orders")
    choose(page, "dsn", warehouse)
    button(page, "Publish").click()
    button(page.get_by_role("dialog"), "Publish").click()
    page.wait_for_url(f"**/pipelines/{pipeline.name}")
    first, function, last = pipeline.call("GET", "/versions/1")["document"]["nodes"]
    assert (first, last) == ({"id": 1, "type": "input.http"}, postgres(3, ["n2"], warehouse))
    assert (function["from"], list(function["config"])) == (["n1"], ["source"])
    pipeline.wait_running()
    pipeline.send({"id": 1}, {"id": 2})
    wait_for(lambda: query(database, "SELECT id FROM orders ORDER BY id") == [(1,), (2,)], 90, "the rows")

    # n3 is then in neither the draft nor the running version, and its id still goes to no other node.
    pipeline.publish(
        first,
        function | {"id": 2},
        last | {"id": 0, "config": last["config"] | {"table": "others"}},
        allow_data_loss=True,
    )
    page.goto(f"/pipelines/{pipeline.name}/edit")
    button(page, "Add Journal Output").click()
    expect(card(page, 4)).to_contain_text("Journal")


def test_forbidden_links_are_refused_and_every_edit_can_be_undone(page, pipeline):
    before = pipeline.save(http_input(), python(2, ["n1"]), python(3, ["n2"]), postgres(4, ["n2"], "absent"))
    page.goto(f"/pipelines/{pipeline.name}/edit")
    for writer, reader, reason in [
        (2, 1, "n1 is an Input"),
        (4, 3, "n4 is an Output"),
        (3, 2, "round for ever: n3 → n2 → n3"),
        (1, 2, "n2 already reads n1"),
    ]:
        drag_link(page, writer, reader)
        refusal = page.get_by_role("alert").filter(has_text=reason)
        refusal.get_by_role("button").click()
        expect(refusal).to_be_hidden()
    card(page, 2).press("Enter")
    choose(page, "Reads from", "n3 Python")
    expect(panel(page)).to_contain_text("round for ever")
    expect(button(page, "Undo")).to_be_disabled()

    card(page, 4).press("Enter")
    panel(page).get_by_role("combobox", name="Reads from").focus()
    page.keyboard.type("n3")
    expect(page.get_by_role("option", name="n3 Python")).to_have_attribute("data-combobox-selected", "true")
    page.keyboard.press("Enter")
    expect(link(page, 3, 4)).to_be_attached()
    link(page, 2, 4).press("Enter")
    page.keyboard.press("Delete")
    card(page, 2).press("Enter")
    page.keyboard.press("Delete")
    button(page.get_by_role("dialog"), "Delete").click()
    expect(page.get_by_role("dialog")).to_be_hidden()
    card(page, 1).press("Enter")
    page.keyboard.press("ArrowDown")
    after = saved(page, pipeline)
    assert [(node["id"], node.get("from"), "position" in node) for node in after["nodes"]] == [
        (1, None, True),
        (3, None, True),
        (4, ["n3"], True),
    ]
    for _ in range(4):
        page.keyboard.press("Control+z")
    expect(button(page, "Undo")).to_be_disabled()
    assert saved(page, pipeline) == before

    # Leaving at once saves first.
    for _ in range(4):
        button(page, "Redo").click()
    page.get_by_role("tab", name="Versions").click()
    page.wait_for_url("**/versions")
    assert pipeline.call("GET", "/draft") == after


def test_a_colleagues_edit_is_never_overwritten(page, pipeline):
    pipeline.save(http_input())
    page.goto(f"/pipelines/{pipeline.name}/edit")

    def lose_the_answer(route):
        route.fetch()
        route.abort()

    # A save that arrived unanswered is not taken for somebody else's.
    page.route("**/draft", lambda route: lose_the_answer(route) if route.request.method == "PUT" else route.fallback())
    button(page, "Add Cron Input").click()
    expect(save_status(page)).to_have_text("Not saved")
    page.unroute_all(behavior="wait")
    button(page, "Undo").click()
    assert saved(page, pipeline)["nodes"] == [http_input()]

    theirs = http_input() | {"label": "Loja"}

    def save_theirs_first(route):
        if route.request.method == "PUT":
            pipeline.save(theirs)
        route.fallback()

    page.route("**/draft", save_theirs_first)
    button(page, "Add Kafka Output").click()
    dialog = page.get_by_role("dialog", name="Someone else has changed this draft")
    expect(dialog.get_by_role("deletion")).to_contain_text(["label: Loja"])
    expect(dialog.get_by_role("insertion")).to_contain_text(["type: output.kafka"])
    page.unroute_all(behavior="wait")
    screenshot(page, "editor-conflict")
    with page.expect_download() as download:
        button(dialog, "Export mine").click()
    mine = parse_document(download.value.path().read_bytes(), is_json=False)
    assert [node["type"] for node in mine["nodes"]] == ["input.http", "output.kafka"]
    button(dialog, "Decide later").click()
    page.get_by_role("tab", name="Versions").click()
    expect(button(page, "Stay")).to_be_visible()
    screenshot(page, "editor-leaving")
    button(page, "Stay").click()
    button(page, "Compare").click()
    button(dialog, "Discard mine and take theirs").click()
    expect(card(page, 1)).to_contain_text("Loja")
    expect(button(page, "Undo")).to_be_disabled()
    assert saved(page, pipeline)["nodes"] == [theirs]

    # With nothing unsaved, the editor follows.
    pipeline.save(theirs | {"label": "Site"})
    expect(card(page, 1)).to_contain_text("Site")


def test_yaml_goes_in_and_out_as_the_server_reads_it_and_a_viewer_only_looks(browser, page, pipeline):
    pipeline.save()
    page.goto(f"/pipelines/{pipeline.name}/edit")
    dialog = page.get_by_role("dialog")

    def choose_file(content):
        with page.expect_file_chooser() as chooser:
            button(dialog, "Import a file…").click()
        chooser.value.set_files({"name": "pipeline.yaml", "mimeType": "text/yaml", "buffer": content.encode()})

    button(page, "YAML").click()
    choose_file("name: a\nname: b\n")
    expect(dialog.get_by_role("alert")).to_contain_text("line 2: 'name' is given twice")
    choose_file(FILE)
    button(dialog, "Replace the draft").click()
    expect(dialog.get_by_role("alert")).to_contain_text("n2 keeps its code in process.py")
    screenshot(page, "editor-yaml")
    whole = FILE.replace("{file: process.py}", json.dumps(FUNCTION))
    with page.expect_response("**/documents/convert"):
        choose_file(whole)
    expect(button(dialog, "Import a file…")).to_be_enabled()
    button(dialog, "Replace the draft").click()
    expect(link(page, 2, 3)).to_have_accessible_name(re.compile(r"-n2-out, \w+-n2-late$"))
    expect(link(page, 4, 5)).to_have_accessible_name(re.compile(r": \w+-n4-dbo-pedidos$"))
    screenshot(page, "editor-imported")

    link(page, 2, 3).press("Enter")
    choose(page, "Reads from", f"{pipeline.name}-n2-late")
    expect(link(page, 2, 3)).to_have_accessible_name(re.compile(r": \w+-n2-late$"))
    screenshot(page, "editor-link")
    expected = parse_document(whole.replace("[n2]", "[n2-late]").encode(), is_json=False) | {"name": pipeline.name}
    payload = expected["nodes"][0]["config"]["payload"]
    assert list(payload.values()) == ["no", "0042", "2024-01-31", "1.50", 10.0, 9007199254740993, "ação"]
    assert json.dumps(saved(page, pipeline)) == json.dumps(expected)

    viewer = browser.page("viewer", locale="pt-BR")
    viewer.goto(f"/pipelines/{pipeline.name}/edit")
    card(viewer, 2).click()
    viewer.keyboard.press("Delete")
    expect(panel(viewer).get_by_role("combobox", name="Lê de")).not_to_be_editable()
    expect(viewer.get_by_role("button", name=re.compile("Adicionar|Publicar|Desfazer|Excluir"))).to_have_count(0)
    screenshot(viewer, "editor-viewer")
    button(viewer, "YAML").click()
    with viewer.expect_download() as download:
        button(viewer, "Exportar").click()
    hidden = json.dumps(expected)
    for text in ("p", "dados", "green", "not a node"):  # A password, and the values that Duto cannot tell from one.
        hidden = hidden.replace(f'"{text}"', '"[duto:hidden]"')
    assert json.dumps(parse_document(download.value.path().read_bytes(), is_json=False)) == hidden


def test_an_unsaved_draft_outlasts_its_token_and_signing_out_saves_first(duto, page, pipeline):
    pipeline.save()
    page.goto(f"/pipelines/{pipeline.name}/edit")
    page.route(
        "**/draft", lambda route: route.fulfill(status=401) if route.request.method == "PUT" else route.fallback()
    )
    button(page, "Add Cron Input").click()
    page.wait_for_url("**/sign-in")
    page.unroute_all(behavior="wait")
    page.get_by_label("Token", exact=True).fill(duto.token)
    page.keyboard.press("Enter")
    expect(card(page, 1)).to_contain_text("Cron")

    button(page, "Add HTTP Input").click()
    button(page, "Sign out").click()
    page.wait_for_url("**/sign-in")
    assert [node["type"] for node in pipeline.call("GET", "/draft")["nodes"]] == ["input.cron", "input.http"]
    assert page.evaluate("localStorage.getItem('duto.token')") is None
