"""A server set up from a file, holding a site of its own, and run from its own folder."""

import socket

import pytest
from numpy.testing import assert_allclose

import fedfit
from fedfit_client.privacy.approval import Approvals
from fedfit_client.privacy.state import State
from fedfit_common.errors import Forbidden, ServerError, SettingsError, Unidentified
from fedfit_server.federation.links.network import STATUS_SECONDS
from tests.server.federation import (
    STUDY,
    coefficients,
    connect,
    operate,
    pooled,
    start_server,
    table_file,
)
from tests.support import wait_until


def test_the_lead_site_is_guarded_and_the_operator_needs_no_token(services):
    table_file(services.folder, 0)
    (services.folder / "policy.toml").write_text('columns = "all"')
    (services.folder / "server.toml").write_text(
        'state = "home"\nlead_data = ["0/data.csv"]\nlead_policy = "policy.toml"\nlead_name = "no"'
    )
    server = services.add(
        "server",
        *("server", "serve", "--config", "server.toml"),
        env={"FEDFIT_SERVER_LEAD_NAME": "ours"},
    )
    server.start().ready()
    home = services.folder / "home"
    here = {"FEDFIT_SERVER_STATE": str(home)}
    assert operate("sites", env=here).splitlines()[1].split()[:3] == ["ours", "online", "hosted"]

    with fedfit.connect(server.url, operate("token", "create", "ann", env=here)) as ann:
        id = ann.submit(STUDY).id
        assert wait_until(lambda: ann.run(id).waiting)["ours"].reason == "approval"
        state = State(home / "lead")
        approvals = Approvals(state)
        approvals.decide(approvals.all()[0].id, "approved")
        model = ann.wait(id)
        assert isinstance(model, fedfit.Model) and model.result.guarded
        assert_allclose(coefficients(model.result), coefficients(pooled(STUDY, [0])), atol=1e-3)
        operate("delete", ann.runs().runs[0].id, env=here)
        assert ann.runs().total == 0
        with pytest.raises(Forbidden, match="needs the role admin"):
            ann.invite("a friend")
        operate("token", "revoke", "ann", env=here)
        with pytest.raises(Unidentified):
            ann.sites()

    with fedfit.connect(server.url, operate("recover-admin", "spare", env=here)) as admin:
        for name in ("..", "a/b c?#%41", "line\u2028break"):
            admin.invite(name)
            admin.revoke(name)
        assert [site.state for site in admin.sites()].count("revoked") == 3
        assert server.stop() == 0
        with pytest.raises(ServerError, match=f"cannot reach {server.url}"):
            admin.sites()


def test_connecting_needs_something_like_a_token(monkeypatch):
    monkeypatch.delenv("FEDFIT_TOKEN", raising=False)
    monkeypatch.delenv("FEDFIT_TOKEN_FILE", raising=False)
    for token, cause in [(None, "needs a token"), ("two words" * 3, "not a token")]:
        with pytest.raises(SettingsError, match=cause):
            fedfit.connect("https://server.invalid", token)


@pytest.mark.slow
def test_a_site_that_hangs_does_not_keep_the_server_from_stopping(services):
    server = start_server(services)
    with socket.create_server(("127.0.0.1", 0)) as mute, connect(server) as client:
        client.register("mute", f"http://127.0.0.1:{mute.getsockname()[1]}", 20 * "m")
        with mute.accept()[0], mute.accept()[0]:  # the check on enrolling, and the regular one
            server.process.terminate()
            assert server.process.wait(STATUS_SECONDS - 2) == 0
