# ruff: noqa: F811

from playwright.sync_api import expect

from tests.support.browser import screenshot
from tests.support.duto import postgres, query
from tests.support.postgres_source import source  # noqa: F401
from tests.support.verification import postgres_cdc
from tests.support.waiting import wait_for


def test_verifying_and_repairing_a_mirror(browser, duto, source, warehouse, database, pipeline):
    source.sql(
        "CREATE TABLE pedidos (id text PRIMARY KEY, total int, uf text);"
        "INSERT INTO pedidos VALUES ('<b>1</b>', 1, 'SP'), ('2', 2, 'RJ'), ('3', 3, 'MG')"
    )
    pipeline.publish(postgres_cdc(duto, source, "pedidos"), postgres(2, ["n1"], warehouse, "{table}"))
    page = browser.page(locale="pt-BR")
    page.goto(f"/pipelines/{pipeline.name}")
    page.get_by_role("group", name="n2 PostgreSQL").click()
    panel = page.get_by_role("region", name="Nó n2")
    tab = panel.get_by_role("tab", name="Verificação")
    tab.click()
    expect(panel).to_contain_text("Ainda não foi verificado")

    wait_for(lambda: query(database, "SELECT count(*) FROM pedidos") == [(3,)])
    query(database, "UPDATE pedidos SET total = 0, uf = '' WHERE total = 1; DELETE FROM pedidos WHERE id = '2'")
    panel.get_by_role("button", name="Verificar agora").click()
    expect(tab).to_contain_text("2 diferenças")
    expect(panel.get_by_role("row", name='{"id":"<b>1</b>"}')).to_contain_text("total, uf")
    expect(panel.get_by_role("row", name='{"id":"2"}')).to_contain_text("Faltando")
    screenshot(page, "verification")

    panel.get_by_role("button", name="Reparar").click()
    expect(tab).to_contain_text("Igual à origem")
    assert query(database, "SELECT total FROM pedidos ORDER BY 1") == [(1,), (2,), (3,)]
