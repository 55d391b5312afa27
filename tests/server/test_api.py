"""The REST API: who may do what, enrolment, and what it makes of bad input."""

import json
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from fedfit_common.protocol import wire
from fedfit_common.protocol.service import FRAME
from fedfit_server.service.app import MAX_BODY_BYTES
from fedfit_server.service.coordinator import Coordinator
from fedfit_server.service.settings import Settings
from tests.server.federation import ADMIN, STUDY, FlakyLink, serving
from tests.support import wait_until

ROLES = ("read-only", "analyst", "admin")
LEAST_ROLE = {
    "GET /health": None,
    "POST /v1/enrol": None,
    "GET /metrics": "read-only",
    "GET /v1/sites": "read-only",
    "GET /v1/runs": "read-only",
    "GET /v1/runs/{id}": "read-only",
    "GET /v1/runs/{id}/rounds": "read-only",
    "GET /v1/runs/{id}/events": "read-only",
    "GET /v1/runs/{id}/result": "read-only",
    "POST /v1/describe": "analyst",
    "POST /v1/analyses/fit": "analyst",
    "POST /v1/analyses/describe": "analyst",
    "POST /v1/analyses/survival": "analyst",
    "GET /v1/runs/{id}/compare/{other}": "read-only",
    "POST /v1/runs": "analyst",
    "POST /v1/runs/{id}/cancel": "analyst",
    "POST /v1/runs/{id}/resume": "analyst",
    "POST /v1/runs/{id}/rerun": "analyst",
    "DELETE /v1/runs/{id}": "admin",
    "POST /v1/invitations": "admin",
    "POST /v1/sites": "admin",
    "DELETE /v1/sites/{name}": "admin",
    "GET /v1/tokens": "admin",
    "POST /v1/tokens": "admin",
    "DELETE /v1/tokens/{name}": "admin",
}


def dial(api, token):
    url = str(api.base_url.copy_with(scheme="ws", path="/v1/dial"))
    return connect(url, additional_headers={"authorization": f"Bearer {token}"}, proxy=None)


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    state = tmp_path_factory.mktemp("state")
    server = Coordinator(
        Settings(state=state, admin_token=ADMIN, outage_seconds=0, heartbeat_seconds=3600),
        [FlakyLink("a", 0), FlakyLink("b", 1)],
    )
    with serving(server) as client:
        yield client


@pytest.fixture(scope="module")
def finished(api):
    study = STUDY.model_dump(mode="json") | {"sites": ["a", "b"]}
    id = api.post("/v1/runs", json=study).json()["id"]
    wait_until(lambda: api.get(f"/v1/runs/{id}").json()["state"] == "converged")
    return id


def grant(api, name, role):
    return api.post("/v1/tokens", json={"name": name, "role": role}).json()["token"]


def enrol(api, name, token, **more):
    code = api.post("/v1/invitations", json={"name": name}).json()["code"]
    return code, api.post("/v1/enrol", json={"invitation": code, "token": token, **more})


def site(api, name):
    return next(site for site in api.get("/v1/sites").json() if site["name"] == name)


def test_each_role_is_refused_what_is_not_its_own(api):
    paths = api.get("/openapi.json").json()["paths"]
    assert {f"{m.upper()} {path}" for path in paths for m in paths[path]} == set(LEAST_ROLE)
    tokens = {role: grant(api, f"the {role}", role) for role in ROLES}
    revoked = grant(api, "left", "admin")
    api.delete("/v1/tokens/left")
    enrol(api, "dialler", of_a_site := "a-site's-token-opens-nothing")
    for route, least in LEAST_ROLE.items():
        method, path = re.sub(r"\{\w+}", "nothing", route).split()

        def status(token, method=method, path=path):
            return api.request(method, path, headers={"authorization": token}).status_code

        for stranger in ("", "Bearer wrong", f"Bearer {revoked}", f"Bearer {of_a_site}"):
            assert (status(stranger) == 401) == (least is not None), route
        for role, token in tokens.items():
            allowed = least is None or ROLES.index(role) >= ROLES.index(least)
            assert status(f"Bearer {token}") in ((200, 404, 422) if allowed else (403,)), route
    api.delete("/v1/tokens/the admin")
    assert "only admin token" in api.delete("/v1/tokens/admin").json()["message"]


def test_an_invitation_enrols_one_site_and_a_lost_reply_does_no_harm(api):
    name, token = "<script>alert(1)</script>", "the-token-that-the-site-made"
    api.post("/v1/invitations", json={"name": name})
    assert site(api, name)["state"] == "invited"
    code, reply = enrol(api, name, token)
    again = api.post("/v1/enrol", json={"invitation": code, "token": token})
    assert reply.json() == again.json() == {"name": name}
    assert api.post("/v1/enrol", json={"invitation": code, "token": 16 * "x"}).status_code == 401
    assert enrol(api, "twin", token)[1].status_code == 409
    assert (site(api, name)["state"], site(api, name)["connection"]) == ("away", "dial-in")
    assert api.post("/v1/invitations", json={"name": name}).json()["replaces"]
    with dial(api, token):
        pass

    assert api.delete(f"/v1/sites/{name}").status_code == 204
    assert site(api, name)["state"] == "revoked"
    assert api.post("/v1/enrol", json={"invitation": code, "token": token}).status_code == 401
    for refused in (token, ADMIN):
        with pytest.raises(InvalidStatus, match="403"), dial(api, refused):
            pass


def test_a_site_that_hangs_up_is_away_before_the_next_check(api):
    enrol(api, "brief", token := 20 * "b")
    with dial(api, token) as line:
        number, _ = FRAME.unpack(line.recv())
        line.send(FRAME.pack(number, 200) + wire.encode(FlakyLink("brief", 0).site.status()))
        wait_until(lambda: site(api, "brief")["state"] == "online")
    wait_until(lambda: site(api, "brief")["problem"] == "its connection was lost")


def test_an_invitation_does_not_take_over_another_sites_state_folder(api):
    enrol(api, "north", 20 * "n")
    code, reply = enrol(api, "south", 20 * "s", enrolled_as="north")
    assert reply.status_code == 409 and "own --state" in reply.text
    assert enrol(api, "north", 20 * "m", enrolled_as="north")[1].is_success
    api.delete("/v1/sites/north")
    renamed = {"invitation": code, "token": 20 * "s", "enrolled_as": "north"}
    assert api.post("/v1/enrol", json=renamed).json() == {"name": "south"}


def test_a_bad_address_is_refused_and_leaves_the_invitation_open(api):
    code, reply = enrol(api, "plain", token := 20 * "p", url="http://hospital.invalid")
    assert (reply.status_code, set(reply.json())) == (400, {"code", "message"})
    assert "unencrypted" in reply.json()["message"]
    fixed = {"invitation": code, "token": token, "url": "https://hospital.invalid"}
    assert api.post("/v1/enrol", json=fixed).status_code == 200
    assert token not in api.get("/v1/sites").text
    assert api.post("/v1/invitations", json={"name": "a"}).status_code == 409


def test_bad_input_is_named(api):
    reply = api.post("/v1/runs", json={"formula": "y ~ a", "quantile": 50, "lambda": 1})
    assert reply.status_code == 422
    assert re.match(r"quantile: must be strictly.*; lambda: there is no", reply.json()["message"])
    as_json = {"content-type": "application/json"}
    for body in (b"{", b"[" * 100_000, b'{"name": "\\ud800"}', b'{"\\ud800": 1}', b'{"tol": NaN}'):
        assert api.post("/v1/runs", content=body, headers=as_json).status_code in (400, 422)
    assert "not valid JSON" in api.post("/v1/runs", content=b"{,", headers=as_json).text
    assert "Content-Type" in api.post("/v1/runs", data={"formula": "y ~ a"}).text
    too_long = b" " * (MAX_BODY_BYTES + 1)
    assert api.post("/v1/runs", content=too_long, headers=as_json).status_code == 413
    assert api.get("/v1/runs/none/events").json()["code"] == "not_found"


def test_the_stream_of_a_finished_run_ends_after_the_rounds_asked_for(api, finished):
    reply = api.get(f"/v1/runs/{finished}/events?after=3")
    assert reply.headers["content-type"].startswith("text/event-stream")
    update = json.loads(reply.text.removeprefix("data: "))
    assert update["rounds"] == api.get(f"/v1/runs/{finished}/result").json()["rounds"][3:]
    assert update["run"]["state"] == "converged"


def test_metrics_count_runs_rounds_and_sites(api, finished):
    families = text_string_to_metric_families(api.get("/metrics").text)
    value = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
    assert value["fedfit_runs", "converged"] == api.get("/v1/runs?state=converged").json()["total"]
    assert value["fedfit_round_seconds_count", "fit"] > 0
    assert value["fedfit_site_up", "a"] == 1


def test_the_reference_page_needs_no_other_host(api):
    assets = re.findall(r'(?:src|href)="(.*?)"', api.get("/docs").text)
    assert assets and all(path.startswith("/") for path in assets)
    assert all(api.get(path).is_success for path in assets)
