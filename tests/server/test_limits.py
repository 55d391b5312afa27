"""What the server does about callers who guess, hurry, or have lost their token."""

from contextlib import closing

import pytest

from fedfit_common.errors import Throttled
from fedfit_server.analyses.describe import TableOne
from fedfit_server.analyses.fit import Fit
from fedfit_server.service import coordinator as service
from fedfit_server.service.coordinator import Coordinator, throttle
from fedfit_server.service.settings import Settings
from tests.server.federation import ADMIN, STUDY, FlakyLink, serving


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    settings = Settings(state=tmp_path_factory.mktemp("state"), admin_token=ADMIN, max_rate=1)
    return Coordinator(settings, [FlakyLink("a", 0, answers=0)])


@pytest.fixture(scope="module")
def api(server):
    with serving(server) as client:
        yield client


@pytest.fixture(autouse=True)
def afresh(server):
    server.throttle = throttle.Throttle(server.settings.max_rate)


def bearer(token):
    return {"authorization": f"Bearer {token}"}


DOORS = {
    "api": lambda api, secret: api.get("/v1/sites", headers=bearer(secret)),
    "sign-in": lambda api, secret: api.post("/dashboard/login", data={"token": secret}),
    "enrol": lambda api, secret: api.post(
        "/v1/enrol", json={"invitation": secret, "token": 20 * "t"}
    ),
}


@pytest.mark.parametrize("door", DOORS)
def test_guessing_is_cut_short_and_locks_out_nobody_known(server, api, door, monkeypatch):
    monkeypatch.setattr(throttle, "MAX_GUESSES", 3)
    newcomer = bearer(server.tokens.create(door, "read-only"))
    assert api.get("/v1/sites").status_code == 200
    tried = [DOORS[door](api, secret).status_code for secret in ["stale"] * 4 + ["b", "c", "d"]]
    assert tried == [401] * 6 + [429]
    assert api.get("/v1/sites", headers=newcomer).status_code == 429  # a lucky guess looks alike
    assert api.get("/v1/sites").status_code == 200
    monkeypatch.setattr(throttle, "WINDOW_SECONDS", 0)
    assert api.get("/v1/sites", headers=newcomer).status_code == 200


def test_each_token_has_its_own_rate(server, api):
    server.throttle = throttle.Throttle(max_rate=1e-6)
    hasty = bearer(server.tokens.create("hasty", "read-only"))
    first, second = (api.get("/v1/sites", headers=hasty) for _ in range(2))
    assert (first.status_code, second.status_code, second.json()["code"]) == (200, 429, "throttled")
    assert api.get("/v1/sites").status_code == 200


def test_revoking_a_token_ends_its_event_stream(server, api):
    leaver = bearer(server.tokens.create("leaver", "read-only"))
    id = server.runs.submit(Fit(study=STUDY), "ann").id
    with api.stream("GET", f"/v1/runs/{id}/events", headers=leaver, timeout=10) as response:
        lines = response.iter_lines()
        next(line for line in lines if '"state":"waiting"' in line)
        api.delete("/v1/tokens/leaver")
        assert not any(lines)
    assert server.runs.get(id).active


def test_requests_for_table_1_cannot_take_all_of_the_apis_threads(tmp_path, monkeypatch):
    monkeypatch.setattr(service, "MAX_ANSWERING", 1)
    table = TableOne(study=STUDY)
    with closing(Coordinator(Settings(state=tmp_path), [FlakyLink("a", 0)])) as server:
        monkeypatch.setattr(TableOne, "run", lambda *_: server.answer(table))
        with pytest.raises(Throttled):
            server.answer(table)
        monkeypatch.undo()
        assert "y" in str(server.answer(table))
