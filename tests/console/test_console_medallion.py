"""Runs, and what they build."""

import csv
import re
from decimal import Decimal
from pathlib import Path

import pytest
import yaml
from playwright.sync_api import expect

from tests.support.browser import screenshot
from tests.support.http_receiver import receiver  # noqa: F401
from tests.support.projects import Orders, Project

EXAMPLES = Path(__file__).parents[2] / "examples" / "medallion"
MARKUP = "<img src=x onerror=alert(1)>"
CUSTOMERS = "id,first_name,last_name\n1,Ada,L.\n2,Bia,M.\n3,Caio,N.\n"
ORDERS = "id,user_id,order_date,status\n1,1,2018-01-01,completed\n2,2,2018-02-03,placed\n"
ORDERS += "".join(f"{id},2,2018-02-04,lost\n" for id in range(3, 53)) + f"53,2,2018-02-04,{MARKUP}\n"
PAYMENTS = "id,order_id,payment_method,amount\n1,1,credit_card,1000\n2,1,coupon,250\n3,2,credit_card,2000\n"


def publish_example(project, example):
    document = yaml.safe_load((EXAMPLES / example / "medallion.yaml").read_text())
    project.publish(tasks=document["tasks"], dashboard=document["dashboard"])


@pytest.fixture(scope="module")
def vendas(duto):
    """Provides the example, after one run. Its names are those of the README's picture."""
    project = Project(duto, "acme")
    project.name = "vendas"
    publish_example(project, "vendas")
    (project.files / "vendas.csv").write_bytes((EXAMPLES / "vendas" / "vendas.csv").read_bytes())
    assert project.ended(project.start())["state"] == "succeeded"
    yield project
    project.call("DELETE")


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def tab(page, name):
    return page.get_by_role("tab", name=name).last


def rows(page, table):
    return page.get_by_role("table", name=table, exact=True).locator("tbody tr")


def test_the_dashboard_is_read_without_a_token_only_while_it_is_shared(duto, browser, page, vendas):
    sql = "SELECT sum(preco_unitario * quantidade)::text AS total FROM acme_silver.vendas WHERE status <> 'cancelado'"
    revenue = Decimal(duto.call("POST", "/medallions/query", {"sql": sql})["items"][0]["total"])
    page.goto("/medallions")
    expect(rows(page, "Projects").filter(has_text="vendas")).to_contain_text("Succeeded")
    screenshot(page, "projects")
    page.get_by_role("link", name="vendas", exact=True).click()
    expect(region(page, "Receita")).to_contain_text(f"R${revenue:,}")
    expect(region(page, "Receita mensal")).to_contain_text("Jan 2026")
    expect(region(page, "Receita por UF")).to_contain_text("SP")
    expect(region(page, "Participação por categoria").locator(".recharts-bar-rectangle")).to_have_count(
        rows(page, "Receita por categoria").count()
    )
    screenshot(page, "dashboard")
    region(page, "Receita por UF").get_by_role("button", name="Show as a table").click()
    expect(rows(page, "Receita por UF").first).to_contain_text("R$")

    stranger = browser.page(None, locale="pt-BR")
    stranger.goto("/medallions/vendas")
    expect(stranger).to_have_url(re.compile("/sign-in"))
    page.get_by_role("button", name="Share", exact=True).click()
    page.get_by_role("button", name="Create a link").click()
    stranger.goto(page.get_by_role("textbox", name="Link").input_value())
    expect(region(stranger, "Receita")).to_contain_text(f"{revenue:,}".translate(str.maketrans(",.", ".,")))
    screenshot(page, "share")
    screenshot(stranger, "shared")
    page.get_by_role("button", name="Stop sharing").click()
    expect(page.get_by_text("The current link will stop working")).to_be_visible()
    page.get_by_role("button", name="Stop sharing").click()
    expect(page.get_by_role("button", name="Create a link")).to_be_visible()
    stranger.reload()
    expect(stranger.get_by_role("heading", name="Este link não abre nenhum painel")).to_be_visible()


def test_a_viewer_reads_a_run_its_rejected_rows_and_a_profile_and_has_no_controls(browser, vendas):
    page = browser.page("viewer", workspaces=["acme"])
    controls = page.get_by_role("button", name=re.compile("^(New project|Run|Share|Sync|Publish|Add a|Remove|Undo)"))

    def shows(locator, text):
        expect(locator).to_contain_text(text)
        expect(controls).to_have_count(0)

    page.goto("/medallions")
    shows(rows(page, "Projects"), ["vendas"])
    page.get_by_role("link", name="vendas", exact=True).click()
    shows(region(page, "Receita"), "R$")
    tab(page, "Sources").click()
    shows(region(page, "bronze:tb_vendas"), "vendas.csv")
    tab(page, "Tasks").click()
    page.get_by_role("group", name="silver:vendas", exact=True).click()
    shows(page.get_by_role("textbox", name="YAML"), "preco_unitario: decimal(12,2)")
    expect(page.get_by_role("textbox", name="YAML")).to_have_attribute("aria-readonly", "true")
    tab(page, "Runs").click()
    shows(rows(page, "Runs"), ["Succeeded"])
    rows(page, "Runs").get_by_role("link").click()
    shows(region(page, "Bronze rows"), "244")
    shows(region(page, "Silver rows"), "229")
    shows(region(page, "Rejected rows"), "15")
    screenshot(page, "run")

    page.get_by_role("link", name="15", exact=True).click()
    rejected = rows(page, "Rejected rows")
    expect(rejected).to_have_count(15)
    expect(rejected.first).to_contain_text("•••")
    screenshot(page, "rejected")
    reason = vendas.call("GET", "/tables/silver:vendas/rejected")["reasons"][0]
    page.get_by_label("Reason").select_option(reason["reason"])
    expect(rejected).to_have_text([re.compile(re.escape(reason["reason"]))] * reason["rows"])

    page.get_by_role("tab", name="Tables").click()
    page.get_by_role("link", name="bronze:tb_vendas").click()
    with (EXAMPLES / "vendas" / "vendas.csv").open() as file:
        first = next(csv.DictReader(file))
    expect(rows(page, "Rows").first).to_contain_text(f"{first['data_pedido']}•••{first['uf']}")
    screenshot(page, "rows")
    tab(page, "Profile").click()
    expect(rows(page, "Profile").filter(has_text="cliente_id")).to_contain_text(re.compile("PII.*•••"))
    expect(rows(page, "Profile").filter(has_text="data_pedido")).to_contain_text("looks like date")
    screenshot(page, "profile")


def test_a_failed_bronze_blocks_its_silver_until_a_retry_and_drift_marks_the_dashboard(duto, browser):
    shop = Project(duto)
    publish_example(shop, "jaffle_shop")
    (shop.files / "raw_customers.csv").write_text(CUSTOMERS)
    (shop.files / "raw_orders.csv").write_text(ORDERS)
    page = browser.page("editor", locale="pt-BR")
    page.goto(f"/medallions/{shop.name}")
    expect(page.get_by_role("heading", name="Ainda não há números")).to_be_visible()
    page.get_by_role("button", name="Executar").click()
    expect(page.get_by_role("status").filter(has_text="Falhou")).to_be_visible()
    expect(page.get_by_role("list", name="Etapas")).to_contain_text("Silver: Bloqueada")
    screenshot(page, "run-failed")
    tab(page, "Grafo").click()

    def card(name):
        return page.get_by_role("group", name=re.compile(f"^{name},"))

    expect(card("bronze:raw_payments")).to_contain_text(re.compile(r"raw_payments\.csv.*Falhou"))
    expect(card("silver:payments")).to_contain_text("bronze:raw_payments falhou nesta execuçãoBloqueada")
    expect(card("gold:order_totals")).to_contain_text("silver:payments foi bloqueada nesta execução")
    expect(card("silver:orders")).to_contain_text("Concluída")
    screenshot(page, "run-graph")
    card("bronze:raw_payments").press("Enter")
    expect(page.locator("[aria-live=polite]", has_text="Falhou")).to_contain_text("Put it there")
    tab(page, "Avisos").click()
    expect(rows(page, "Avisos").first).to_contain_text("gold:kpis has never been built")

    (shop.files / "raw_payments.csv").write_text(PAYMENTS)
    page.get_by_role("button", name="Repetir a partir da falha").click()
    expect(page.get_by_role("status").filter(has_text="Concluída")).to_be_visible()
    tab(page, "Eventos").click()
    expect(rows(page, "Eventos").last).to_contain_text("PublicaçãoConcluída")
    screenshot(page, "run-events")
    tab(page, "Tarefas").click()
    expect(rows(page, "Tarefas").filter(has_text="silver:orders")).to_contain_text("Mantida de uma execução anterior")
    page.get_by_role("link", name="51", exact=True).click()
    expect(rows(page, "Linhas rejeitadas")).to_have_count(50)
    page.get_by_role("button", name="Próxima página").click()
    expect(rows(page, "Linhas rejeitadas")).to_have_text([re.compile(re.escape(MARKUP))])
    tab(page, "Painel").click()
    expect(region(page, "Revenue")).to_contain_text("AU$ 32,50")
    expect(region(page, "Customers without orders")).to_have_text("Customers without orders1")
    expect(region(page, "Revenue by method")).to_contain_text("coupon")
    expect(rows(page, "Customers in detail")).to_contain_text(["•••"] * 3)
    screenshot(page, "dashboard-jaffle")

    (shop.files / "raw_customers.csv").write_text("id,first_name,last_name,city\n1,Ada,2020-01-01,Rio\n")
    shop.ended(shop.start())
    expect(region(page, "Customers")).to_contain_text("Quebra")
    tab(page, "Execuções").click()
    expect(rows(page, "Execuções")).to_contain_text(["ConcluídaManual", "ConcluídaNova tentativa", "FalhouManual"])
    screenshot(page, "runs")
    tab(page, "Tabelas").click()
    expect(rows(page, "Tabelas").filter(has_text="bronze:raw_customers")).to_contain_text("Atenção")
    screenshot(page, "tables")
    page.get_by_role("link", name="gold:kpis").click()
    tab(page, "Drift").click()
    page.get_by_role("link", name="bronze:raw_customers").click()
    changes = rows(page, "Mudanças desde a linha de base")
    expect(changes.filter(has_text="city")).to_contain_text("Adicionada")
    expect(changes.filter(has_text="last_name")).to_contain_text("Outro tipo")
    screenshot(page, "drift")
    page.get_by_role("button", name="Aceitar a linha de base").click()
    expect(page.get_by_role("heading", name="Sem drift")).to_be_visible()
    assert shop.call("GET", "/drift")["items"] == []


def test_a_source_shows_its_steps_while_it_syncs(duto, page, receiver):  # noqa: F811
    project, orders = Project(duto), Orders(receiver)
    project.publish(orders.source)
    page.goto(f"/medallions/{project.name}/sources")
    source = region(page, "bronze:tb_vendas")
    steps = source.get_by_role("listitem")
    expect(source).to_contain_text("Last syncNever")
    source.get_by_role("button", name="Sync").click()
    expect(steps).to_have_text(["Validate: Running", "Landing: Waiting", "Bronze: Waiting", "Register: Waiting"])
    screenshot(page, "sources-live")
    orders.open.set()
    expect(steps).to_contain_text(["Succeeded"] * 4)
    expect(source).to_contain_text(re.compile(r"Last sync.*\d:\d\d.*Rows1"))
    screenshot(page, "sources")
