import re

from playwright.sync_api import expect

from tests.support.browser import screenshot
from tests.support.duto import postgres, query
from tests.support.servers import new_database


def test_a_mirror_is_made_from_its_template_and_shows_its_source(duto, browser, pipeline, postgres_server, warehouse):
    page = browser.page(locale="pt-BR")
    page.goto("/pipelines")
    page.get_by_role("button", name="Nova pipeline").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("textbox", name="Nome").fill(pipeline.name)
    dialog.get_by_role("radio", name="Espelhar um banco").click()
    dialog.get_by_role("radiogroup", name="Banco de origem").get_by_text("MySQL").click()
    expect(dialog).to_contain_text("mysql, warehouse")
    screenshot(page, "mirror-new")
    dialog.get_by_role("button", name="Criar").click()
    page.get_by_role("group", name=re.compile("^n1 MySQL CDC")).click()
    screenshot(page, "mirror-mysql")

    # A node with only a pattern has no topic yet, and can still be linked.
    source = new_database(postgres_server)
    query(source, "CREATE TABLE pedidos (id int PRIMARY KEY); CREATE TABLE sem_chave (texto text)")
    config = {"dsn": {"secret": duto.secret(source)}, "tables": ["public.*"]}
    pipeline.save({"id": 1, "type": "input.postgres_cdc", "config": config}, postgres(2, [], warehouse, "{table}"))
    page.reload()
    page.get_by_role("group", name=re.compile("^n2 ")).click()
    panel = page.get_by_role("complementary")
    panel.get_by_role("combobox", name="Lê de").click()
    page.get_by_role("option", name="n1 PostgreSQL CDC").click()
    expect(page.get_by_text(f"{pipeline.name}-n1-*")).to_be_visible()
    page.get_by_role("group", name=re.compile("^n1 ")).click()
    panel.get_by_role("textbox", name="wal_warning").fill("5GiB")
    screenshot(page, "mirror-postgres")
    page.get_by_role("button", name="Publicar", exact=True).click()
    expect(dialog).to_contain_text("public.sem_chave is not mirrored")
    screenshot(page, "mirror-plan")
    dialog.get_by_role("button", name="Publicar", exact=True).click()
    page.wait_for_url(f"**/pipelines/{pipeline.name}")
    assert pipeline.call("GET", "/versions/1")["document"]["nodes"][0]["config"]["wal_warning"] == "5GiB"

    page.get_by_role("group", name="n1 PostgreSQL CDC, Em execução").click()
    panel = page.get_by_role("region", name="Nó n1")
    expect(panel).to_contain_text(re.compile(r"WAL retido na origem [\d,]+ (B|KiB|MiB)"))
    expect(panel.get_by_role("alert")).to_contain_text("public.sem_chave is not mirrored")
    screenshot(page, "mirror-live")

    # The source refuses connections, so the slot outlives the pipeline.
    name = source.rpartition("/")[2]
    query(postgres_server.dsn(), f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    pipeline.delete()
    page.goto("/pipelines")
    owed = page.get_by_role("alert").filter(has_text=pipeline.name)
    expect(owed).to_contain_text("not currently accepting connections")
    screenshot(page, "mirror-removal")
    owed.get_by_role("button", name="Desistir").click()
    dialog.get_by_role("button", name="Desistir").click()
    expect(owed).to_be_hidden()
    query(postgres_server.dsn(), f"DROP DATABASE {name}")
