"""Checks sign-in links, the console's files, and the plan of a replay."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from duto_controlplane.api import console
from duto_controlplane.auth.sign_ins import LIFETIME_SECONDS, SignInCodes
from duto_controlplane.cli.serve import may_print_link
from duto_controlplane.config.settings import ServerSettings


def test_a_code_works_once_until_it_expires_and_many_codes_evict_only_those_of_the_same_token():
    now = 0
    sign_ins = SignInCodes(lambda: now)
    timely, late = sign_ins.issue("ana"), sign_ins.issue("ana")
    flood = [sign_ins.issue("bia") for _ in range(100)]
    now = LIFETIME_SECONDS - 1
    assert [sign_ins.redeem(code) for code in (timely, timely, flood[0], flood[-1])] == ["ana", None, None, "bia"]
    now = LIFETIME_SECONDS
    assert sign_ins.redeem(late) is None


def test_a_code_gives_its_maker_s_token_and_nothing_once_that_is_revoked(duto):
    token = duto.call("POST", "/tokens", {"name": "linked", "role": "viewer", "workspaces": ["acme"]})["token"]
    with httpx.Client(base_url=duto.api.base_url, trust_env=False) as api:
        assert api.post("/sign-in/codes", headers={"Authorization": "Bearer wrong"}).status_code == 401
        first, second = (api.post("/sign-in/codes", headers={"Authorization": f"Bearer {token}"}) for _ in range(2))
        assert api.post("/sign-in", json={"code": first.json()["code"]}).json() == {"token": token}
        entry = duto.call("GET", "/audit")["items"][0]
        assert (entry["actor"], entry["action"]) == ("linked", "token.sign_in")
        for wrong in (first.json()["code"], token, "", "ação"):
            assert api.post("/sign-in", json={"code": wrong}).json()["code"] == "spent_code"
        odd = api.post("/sign-in", content=b'{"code": "\\ud800"}', headers={"Content-Type": "application/json"})
        assert odd.status_code == 422
        duto.call("DELETE", "/tokens/linked")
        assert api.post("/sign-in", json={"code": second.json()["code"]}).status_code == 403


@pytest.mark.parametrize(
    ("address", "replica", "pod", "printed"),
    [
        ("127.0.0.1", None, "", True),
        ("::1", None, "", True),
        ("0.0.0.0", None, "", False),
        ("127.0.0.1", "http://127.0.0.1:1", "", False),
        ("127.0.0.1", None, "127.0.0.1", False),
    ],
)
def test_up_prints_a_link_only_where_that_is_safe(monkeypatch, capsys, address, replica, pod, printed):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", pod)
    assert may_print_link(ServerSettings.model_construct(advertise_url=replica), address) is printed


@pytest.mark.parametrize(
    ("folder_mode", "file_mode", "journal", "private"),
    [
        (0o755, 0o644, False, False),
        (0o755, 0o600, False, True),
        (0o700, 0o644, False, True),
        (0o700, 0o600, True, False),
    ],
)
def test_no_link_goes_to_a_log_that_other_users_read(folder_mode, file_mode, journal, private):
    probe = "import sys, duto_controlplane.cli.links as links; sys.exit(10 + links.output_is_private())"
    with TemporaryDirectory(dir="/tmp") as folder, (log := Path(folder, "duto.log")).open("w") as output:
        Path(folder).chmod(folder_mode)
        log.chmod(file_mode)
        stream = f"{log.stat().st_dev}:{log.stat().st_ino}" if journal else ""
        environment = os.environ | {"JOURNAL_STREAM": stream, "KUBERNETES_SERVICE_HOST": ""}
        assert subprocess.call([sys.executable, "-c", probe], stdout=output, env=environment) == 10 + private


def test_a_missing_build_is_named_and_a_missing_asset_is_not_cached(monkeypatch, tmp_path):
    monkeypatch.setattr(console, "STATIC", tmp_path / "static")
    console.install(app := FastAPI())
    page, asset = map(TestClient(app).get, ("/pipelines/vendas", "/assets/index-0.js"))
    assert (page.status_code, "make console" in page.text) == (503, True)
    assert (asset.status_code, asset.headers.get("cache-control")) == (404, None)


def test_a_replay_s_plan_publishes_nothing_and_is_the_one_that_the_replay_takes(paused):
    plan = paused.call("GET", "/nodes/3/replay/plan")
    assert ([replay["node"] for replay in plan["replays"]], paused.call("GET")["version"]) == ([3], 1)
    paused.call("GET", "/nodes/1/replay/plan", expect=409)
    paused.call("GET", "/nodes/3/replay/plan", expect=422, group_suffix="not a suffix")
    assert paused.call("GET", "/nodes/3/replay/plan", expect=409, from_version=1)["code"] == "nothing_to_replay"
    other = paused.call("GET", "/nodes/3/replay/plan", group_suffix="again")
    assert paused.call("POST", "/nodes/3/replay", {"plan_id": other["plan_id"]}, 409)["code"] == "stale_plan"
    assert paused.call("POST", "/nodes/3/replay", {"plan_id": plan["plan_id"]}, 201)["plan"] == plan
