"""Checks shared dashboards, which are read without a token."""

import httpx

from tests.support.projects import CSV, Project


def test_a_key_opens_the_masked_tiles_and_nothing_else_until_it_is_replaced_unshared_or_deleted(duto):
    def read(key):
        return httpx.get(f"{duto.url}/api/v1/shared/{key}", trust_env=False)

    def share():
        return project.call("POST", "/share", expect=201)["key"]

    project = Project(duto)
    document = project.document(dashboard=[{"title": "Pessoas", "mart": "pessoas"}])
    document["tasks"][0]["hidden"] = ["uf"]
    document["tasks"][2] = {"gold": "pessoas", "depends_on": ["silver:vendas"], "key": ["id"]}
    project.call("PUT", "/draft", document)
    assert project.call("POST", "/share", expect=409)["code"] == "not_published"
    project.call("POST", "/publish", expect=201)
    (project.files / "vendas.csv").write_text(CSV)
    assert project.ended(project.start())["state"] == "succeeded"
    assert not project.call("GET", "/share")["shared"]
    assert read(project.name).status_code == 404

    key = share()
    assert project.call("GET", "/share")["shared"]
    (project.files / "vendas.csv").unlink()
    assert project.ended(project.start())["state"] == "failed"
    [private_tile], answer = project.call("GET", "/dashboard")["tiles"], read(key)
    [tile] = answer.json()["tiles"]
    assert tile["rows"][1] == {"id": 2, "valor": "12345678901234.50", "cpf": "•••", "nota": "b"}
    assert tile["stale_since"] == private_tile["stale"]["since"]
    assert not [text for text in (private_tile["stale"]["reason"], "vendas", project.workspace) if text in answer.text]
    assert answer.headers["cache-control"] == "no-store"
    assert duto.api.get("/medallions", headers={"Authorization": f"Bearer {key}"}).status_code == 401

    project.call("PUT", "/draft", document | {"dashboard": []})
    project.call("POST", "/publish", expect=201)
    assert read(key).json()["tiles"] == []

    second = share()
    assert (read(key).status_code, read(second).status_code) == (404, 200)
    project.call("DELETE", "/share", expect=204)
    assert read(second).status_code == 404
    third = share()
    project.call("DELETE", expect=204)
    project.publish()
    assert read(third).status_code == 404

    audit = [each for each in duto.call("GET", "/audit")["items"] if each["target"] == project.name]
    actions = [each["action"].removeprefix("medallion.") for each in audit[::-1] if "share" in each["action"]]
    assert actions == ["share", "share", "unshare", "share"]
    stored = b"".join(path.read_bytes() for path in duto.home.iterdir() if path.is_file())
    assert project.name.encode() in stored
    assert not [each for each in (key, second, third) if each.encode() in stored]


def test_a_warehouse_that_cannot_be_read_is_not_named_to_the_public(duto, warehouse):
    project = Project(duto)
    project.publish(warehouse={"type": "postgres", "dsn": {"secret": warehouse}})
    (project.files / "vendas.csv").write_text(CSV)
    assert project.ended(project.start())["state"] == "succeeded"
    duto.call("PUT", f"/secrets/{warehouse}", {"value": f"host={project.files}/absent"})
    key = project.call("POST", "/share", expect=201)["key"]
    answer = httpx.get(f"{duto.url}/api/v1/shared/{key}", trust_env=False)
    assert (answer.status_code, answer.json()["detail"]) == (503, "the dashboard cannot be read now. Try again later")
    project.call("DELETE", expect=204)
