"""Checks who may call each route of the API, with real requests to a real server."""

import re
import uuid

import httpx
import pytest
from fastapi.routing import APIRoute, iter_route_contexts

from duto_controlplane.api.app import create_app
from duto_controlplane.api.dependencies import PUBLIC as PUBLIC_ROUTE
from duto_controlplane.api.dependencies import AccessCheck
from duto_controlplane.auth.policy import RULES, Action, InWorkspace, SecretNamed, allows
from duto_controlplane.store.tokens import Token

CALLERS = {
    "monitor": ("monitor", None),
    "viewer": ("viewer", None),
    "editor": ("editor", None),
    "admin": ("admin", None),
    "limited viewer": ("viewer", ["acme"]),
    "limited editor": ("editor", ["acme"]),
}
"""The role and the workspaces of each kind of token."""

ADMINS = {"admin"}
EDITORS = {"editor", *ADMINS}
VIEWERS = {"viewer", *EDITORS}
MONITORS = {"monitor", *VIEWERS}
ALL_EDITORS = {"limited editor", *EDITORS}
ALL_VIEWERS = {"limited viewer", "limited editor", *VIEWERS}
ALL_TOKENS = set(CALLERS)
PUBLIC = {"no token", *ALL_TOKENS}

PIPELINE = "/api/v1/pipelines/{name}"
NODE = PIPELINE + "/nodes/{id}"
PROJECT = "/api/v1/medallions/{name}"
CONSOLE_PAGES = {
    "GET /",
    *(f"GET /{page}" for page in ("pipelines", "medallions", "platform", "shared", "sign-in")),
    *(f"GET /{page}/{{rest:path}}" for page in ("pipelines", "medallions", "platform", "shared", "sign-in")),
}

WHO_MAY_CALL = {
    **dict.fromkeys(CONSOLE_PAGES, PUBLIC),
    "GET /assets": PUBLIC,
    "GET /healthz": PUBLIC,
    "GET /metrics": MONITORS,
    "GET /api/v1/openapi.json": PUBLIC,
    "GET /api/v1/platform": VIEWERS,
    "GET /api/v1/platform/kafka-client": ADMINS,
    "GET /api/v1/node-types": VIEWERS,
    "GET /api/v1/node-schema": VIEWERS,
    "POST /api/v1/documents/convert": VIEWERS,
    # Access
    "GET /api/v1/me": ALL_TOKENS,
    "POST /api/v1/sign-in/codes": ALL_TOKENS,
    "POST /api/v1/sign-in": PUBLIC,
    "GET /api/v1/tokens": ADMINS,
    "POST /api/v1/tokens": ADMINS,
    "DELETE /api/v1/tokens/{name}": ADMINS,
    "GET /api/v1/audit": ADMINS,
    "GET /api/v1/secrets": ALL_VIEWERS,
    "PUT /api/v1/secrets/{name}": ALL_EDITORS,
    "DELETE /api/v1/secrets/{name}": ALL_EDITORS,
    # Topics
    "GET /api/v1/topics": MONITORS,
    "GET /api/v1/topics/{name}": MONITORS,
    "GET /api/v1/topics/{name}/messages": VIEWERS,
    # Pipelines
    "GET /api/v1/removals": MONITORS,
    "DELETE /api/v1/removals/{id}": EDITORS,
    "GET /api/v1/pipelines": MONITORS,
    f"GET {PIPELINE}": MONITORS,
    f"DELETE {PIPELINE}": EDITORS,
    f"POST {PIPELINE}/verifications": EDITORS,
    f"GET {PIPELINE}/verifications": VIEWERS,
    f"GET {PIPELINE}/verifications/{{id}}": VIEWERS,
    f"POST {PIPELINE}/verifications/{{id}}/cancel": EDITORS,
    f"GET {PIPELINE}/draft": VIEWERS,
    f"PUT {PIPELINE}/draft": EDITORS,
    f"GET {PIPELINE}/draft/outline": VIEWERS,
    f"GET {PIPELINE}/next-node-id": VIEWERS,
    f"POST {PIPELINE}/validate": VIEWERS,
    f"GET {PIPELINE}/plan": VIEWERS,
    f"POST {PIPELINE}/plan": EDITORS,
    f"POST {PIPELINE}/check": EDITORS,
    f"POST {PIPELINE}/try": EDITORS,
    f"POST {PIPELINE}/publish": EDITORS,
    f"POST {PIPELINE}/pause": EDITORS,
    f"POST {PIPELINE}/resume": EDITORS,
    f"GET {PIPELINE}/events": VIEWERS,
    f"GET {PIPELINE}/versions": VIEWERS,
    f"GET {PIPELINE}/versions/{{n}}": VIEWERS,
    f"GET {PIPELINE}/versions/{{n}}/plan": VIEWERS,
    f"POST {PIPELINE}/versions/{{n}}/publish": EDITORS,
    # Nodes
    f"GET {NODE}/history": MONITORS,
    f"GET {NODE}/logs": VIEWERS,
    f"POST {NODE}/samples": EDITORS,
    f"POST {NODE}/preview": EDITORS,
    f"POST {NODE}/pause": EDITORS,
    f"POST {NODE}/resume": EDITORS,
    f"GET {NODE}/replay/plan": VIEWERS,
    f"POST {NODE}/replay": EDITORS,
    f"GET {NODE}/dead-letters": VIEWERS,
    f"GET {NODE}/dead-letters/causes": VIEWERS,
    f"POST {NODE}/dead-letters/redrive": EDITORS,
    f"POST {NODE}/dead-letters/discard": EDITORS,
    f"GET {NODE}/dead-letters/{{letter}}": VIEWERS,
    f"PATCH {NODE}/dead-letters/{{letter}}": EDITORS,
    f"DELETE {NODE}/dead-letters/{{letter}}": EDITORS,
    # Medallion projects
    "GET /api/v1/medallion-schema": ALL_VIEWERS,
    "GET /api/v1/medallions": ALL_VIEWERS,
    "POST /api/v1/medallions/query": ALL_VIEWERS,
    f"GET {PROJECT}": ALL_VIEWERS,
    f"DELETE {PROJECT}": ALL_EDITORS,
    f"GET {PROJECT}/draft": ALL_VIEWERS,
    f"PUT {PROJECT}/draft": ALL_EDITORS,
    f"POST {PROJECT}/validate": ALL_VIEWERS,
    f"POST {PROJECT}/compare": ALL_EDITORS,
    f"POST {PROJECT}/publish": ALL_EDITORS,
    f"GET {PROJECT}/versions": ALL_VIEWERS,
    f"GET {PROJECT}/versions/{{n}}": ALL_VIEWERS,
    f"POST {PROJECT}/versions/{{n}}/publish": ALL_EDITORS,
    f"GET {PROJECT}/runs": ALL_VIEWERS,
    f"POST {PROJECT}/runs": ALL_EDITORS,
    f"GET {PROJECT}/runs/{{id}}": ALL_VIEWERS,
    f"GET {PROJECT}/runs/{{id}}/events": ALL_VIEWERS,
    f"POST {PROJECT}/runs/{{id}}/retry": ALL_EDITORS,
    f"POST {PROJECT}/runs/{{id}}/cancel": ALL_EDITORS,
    f"GET {PROJECT}/tables": ALL_VIEWERS,
    f"GET {PROJECT}/tables/{{table}}/profile": ALL_VIEWERS,
    f"GET {PROJECT}/tables/{{table}}/rejected": ALL_VIEWERS,
    f"GET {PROJECT}/sources": ALL_VIEWERS,
    f"GET {PROJECT}/drift": ALL_VIEWERS,
    f"POST {PROJECT}/drift/accept": ALL_EDITORS,
    f"GET {PROJECT}/dashboard": ALL_VIEWERS,
    f"GET {PROJECT}/share": ALL_VIEWERS,
    f"POST {PROJECT}/share": ALL_EDITORS,
    f"DELETE {PROJECT}/share": ALL_EDITORS,
    "GET /api/v1/shared/{key}": PUBLIC,
}


@pytest.fixture(scope="module")
def routes():
    """Every route of the application, with those that OpenAPI leaves out, such as the console's."""
    return list(iter_route_contexts(create_app(None).routes))


def create_token(duto, role, workspaces=None):
    request = {"name": f"{role}-{uuid.uuid4().hex[:8]}", "role": role, "workspaces": workspaces}
    return request["name"], {"Authorization": f"Bearer {duto.call('POST', '/tokens', request, 201)['token']}"}


def url_of(path):
    """Names things that do not exist, so that no request changes anything. The secret is one of the workspace."""
    name = "acme.absent" if path.startswith("/api/v1/secrets") else "absent"
    return "/assets/absent.js" if path == "/assets" else re.sub(r"\{[\w:]+\}", "1", path.replace("{name}", name))


def test_the_table_lists_every_route(routes):
    served = {f"{method} {route.path}" for route in routes for method in route.methods or ["GET"] if method != "HEAD"}
    assert served == set(WHO_MAY_CALL)


def test_every_api_route_declares_its_action_or_that_it_is_public(routes):
    for route in routes:
        if isinstance(route.original_route, APIRoute):
            # The application's check of query parameters comes first, and the access check before any other.
            _, first, *others = route.dependencies
            assert first is PUBLIC_ROUTE or isinstance(first.dependency, AccessCheck), route.path
            assert not any(isinstance(each.dependency, AccessCheck) for each in others), route.path


def test_every_action_has_a_rule():
    assert set(RULES) == set(Action)


@pytest.mark.parametrize(
    ("action", "resource", "allowed"),
    [
        (Action.CHANGE_PROJECT, InWorkspace("acme-eu"), True),
        (Action.CHANGE_PROJECT, InWorkspace("acme_eu"), True),
        (Action.READ_PROJECT, InWorkspace("acme"), False),
        (Action.READ_PROJECT, InWorkspace(None), False),
        (Action.READ_PROJECT, InWorkspace(["acme-eu"]), False),
        (Action.CHANGE_SECRET, SecretNamed("acme-eu.erp.key"), True),
        (Action.USE_SECRET, SecretNamed("acme.erp"), False),
        (Action.USE_SECRET, SecretNamed("acme-eu"), False),
        (Action.READ_PIPELINE, InWorkspace("acme-eu"), False),
    ],
)
def test_a_limited_token_has_only_the_resources_of_its_workspaces(action, resource, allowed):
    unlimited = Token(name="ana", role="editor", created_at=0)
    assert allows(unlimited, action, resource)
    assert allows(unlimited.model_copy(update={"workspaces": ["acme-eu"]}), action, resource) is allowed


def test_every_route_admits_the_callers_in_the_table_and_no_others(duto):
    revoked_name, revoked = create_token(duto, "admin")
    duto.call("DELETE", f"/tokens/{revoked_name}")
    callers = [("no token", headers) for headers in ({}, revoked, {"Authorization": f"Basic {duto.token}"})]
    callers += [(caller, create_token(duto, *grant)[1]) for caller, grant in CALLERS.items()]
    with httpx.Client(base_url=duto.url, timeout=60, trust_env=False) as api:
        for route, admitted in WHO_MAY_CALL.items():
            method, path = route.split()
            for caller, headers in callers:
                response = api.request(method, url_of(path), headers=headers)
                case = (caller, route, response.text)
                if caller in admitted:
                    # The console's pages answer 503 where it has not been built.
                    statuses = (200, 503) if route in CONSOLE_PAGES else (200, 201, 400, 404, 422)
                    assert response.status_code in statuses, case
                    continue
                expected = (401, "unauthenticated") if caller == "no token" else (403, "forbidden")
                assert (response.status_code, response.json().get("code")) == expected, case
                assert response.headers["content-type"] == "application/problem+json"
                assert response.headers.get("www-authenticate") == ("Bearer" if caller == "no token" else None)
        assert api.get("/healthz").status_code == 200
        assert api.get("/metrics", headers=dict(callers)["monitor"]).status_code == 200
