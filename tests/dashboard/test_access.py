import time
import uuid

import pytest
from fastapi.testclient import TestClient

from fedfit_common.service.web import sessions
from tests.dashboard.federation import csrf, post
from tests.support import TOKEN

READS = ["/", "/runs", "/runs/1", "/runs/1/model.json", "/compare"]
PAGES = {"/studies/new": "analyst", "/studies/file": "analyst", "/sites/invite": "admin"}
ACTIONS = {
    **PAGES,
    **{f"/runs/1/{action}": "analyst" for action in ("cancel", "resume", "rerun")},
    "/runs/1/delete": "admin",
    "/sites/revoke": "admin",
}


def signed_in(client):
    return client.get("/dashboard/").url.path == "/dashboard/"


def test_every_route_but_sign_in_sends_a_stranger_there(federation):
    client = TestClient(federation.app)
    responses = [client.get(f"/dashboard{path}") for path in [*READS, *PAGES]]
    responses += [client.post(f"/dashboard{path}") for path in [*ACTIONS, "/logout"]]
    assert {response.url.path for response in [client.get("/"), *responses]} == {"/dashboard/login"}


def test_a_wrong_token_is_explained_and_not_echoed(federation):
    response = TestClient(federation.app).post("/dashboard/login", data={"token": "mistyped-é"})
    assert response.status_code == 401
    assert "unknown or revoked" in response.text
    assert "mistyped" not in response.text
    assert not response.cookies


def test_signing_in_returns_to_the_page_that_was_wanted(federation):
    client = TestClient(federation.app)
    login = client.get("/dashboard/runs?view=active&page=2").url
    back = client.post(login, data={"token": TOKEN})
    assert str(back.url) == "http://testserver/dashboard/runs?view=active&page=2"


@pytest.mark.parametrize("target", ["//elsewhere.test", "https://elsewhere.test", "\r\nX: y"])
def test_signing_in_never_leaves_the_dashboard(federation, target):
    client = TestClient(federation.app, follow_redirects=False)
    response = client.post("/dashboard/login", params={"next": target}, data={"token": TOKEN})
    assert response.headers["location"].startswith("/dashboard/")
    assert "\n" not in response.headers["location"]


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_cookie_is_safe_and_is_no_token(federation, scheme):
    client = TestClient(federation.app, f"{scheme}://testserver", follow_redirects=False)
    cookie = client.post("/dashboard/login", data={"token": TOKEN}).headers["set-cookie"]
    assert {"HttpOnly", "SameSite=lax", "Path=/dashboard"} <= set(cookie.split("; "))
    assert ("Secure" in cookie.split("; ")) == (scheme == "https")
    assert TOKEN not in cookie
    key = client.cookies[sessions.COOKIE]
    assert client.get("/v1/runs", headers={"Authorization": f"Bearer {key}"}).status_code == 401


def test_signing_out_ends_the_session_on_the_server(admin):
    key = admin.cookies[sessions.COOKIE]
    post(admin, "/logout")
    admin.cookies.set(sessions.COOKIE, key)
    assert not signed_in(admin)


def test_revoking_the_token_ends_its_session(federation, sign_in):
    client = sign_in(federation.service.tokens.create("leaver", "analyst"))
    federation.service.tokens.revoke("leaver")
    assert not signed_in(client)


def test_sessions_expire_and_are_bounded_for_each_name(monkeypatch):
    store = sessions.Sessions()
    other = store.open(sessions.Session("bystander", None))
    many = range(sessions.MAX_SESSIONS_PER_NAME + 1)
    keys = [store.open(sessions.Session("admin", None)) for _ in many]
    assert store.find(keys[0]) is None
    assert store.find(keys[1]) and store.find(other)
    later = time.time() + sessions.LIFETIME_SECONDS
    monkeypatch.setattr(time, "time", lambda: later)
    assert store.find(keys[-1]) is None


@pytest.mark.parametrize("path", [*ACTIONS, "/logout"])
def test_a_form_needs_its_own_sessions_csrf_token(sign_in, path):
    client, other = sign_in(), sign_in()
    for fields in ({}, {"csrf": "é"}, {"csrf": csrf(other)}):
        assert client.post(f"/dashboard{path}", data=fields).status_code == 403


def test_sign_in_from_another_site_is_refused(federation):
    client, headers = TestClient(federation.app), {"Sec-Fetch-Site": "cross-site"}
    response = client.post("/dashboard/login", data={"token": TOKEN}, headers=headers)
    assert response.status_code == 403


@pytest.mark.parametrize("role", ["read-only", "analyst", "admin"])
def test_each_role_is_refused_what_is_not_its_own(federation, sign_in, role):
    client = sign_in(federation.service.tokens.create(uuid.uuid4().hex, role))
    for path, needed in ACTIONS.items():
        assert (post(client, path).status_code != 403) == (role in (needed, "admin")), path
    overview = client.get("/dashboard/").text
    for path, needed in PAGES.items():
        assert client.get(f"/dashboard{path}").is_success == (role in (needed, "admin")), path
    assert ("New study" in overview) == (role != "read-only")
    assert ("Invite a site" in overview) == (role == "admin")


@pytest.mark.parametrize("path", ["/", "/login", "/missing", "/runs/1", "/static/live.js"])
def test_every_response_carries_a_strict_policy(admin, path):
    headers = admin.get(f"/dashboard{path}").headers
    policy = headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
    assert "script-src 'self';" in policy and "http" not in policy
    assert headers["x-content-type-options"] == "nosniff"


def test_links_keep_a_reverse_proxys_prefix(federation):
    client = TestClient(federation.app, root_path="/fedfit")
    assert client.get("/fedfit/").url.path == "/fedfit/dashboard/login"
    page = client.post("/fedfit/dashboard/login", data={"token": TOKEN})
    assert 'href="/fedfit/dashboard/runs"' in page.text
