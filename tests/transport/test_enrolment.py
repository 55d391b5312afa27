import socket
from contextlib import closing

import pytest
from fastapi import FastAPI, Response
from pydantic import ValidationError

from fedfit_client.privacy.audit import AuditLog
from fedfit_client.service.credentials import Credentials
from fedfit_client.service.enrolment import enrol
from fedfit_client.service.settings import SiteSettings
from fedfit_client.service.startup import _with_port
from fedfit_common.errors import ServerError, SettingsError
from fedfit_common.protocol.service import ENROL_PATH, Enrol
from fedfit_common.service.bearer import digest
from tests.support import TOKEN, fedfit
from tests.transport.rig import running

ADDRESS = "http://127.0.0.1:1"  # stored, and never called


@pytest.fixture
def server():
    """Answers with each of `statuses` first, and keeps the `tokens` that it was offered."""
    app = FastAPI()
    app.state.statuses, app.state.tokens = [], []

    @app.post(ENROL_PATH)
    def answer(request: Enrol):
        app.state.tokens.append(request.token)
        app.state.enrolled_as = request.enrolled_as
        if app.state.statuses:
            return Response(status_code=app.state.statuses.pop(0))
        return {"name": "north"}

    with running(app) as port:
        app.state.url = f"http://127.0.0.1:{port}"
        yield app.state


@pytest.fixture
def start(server, tmp_path):
    def start(**flags):
        with closing(AuditLog(tmp_path)) as audit:
            credentials = Credentials(tmp_path, audit)
            return enrol(SiteSettings(server=server.url, **flags), credentials, audit), credentials

    return start


def test_retries_and_restarts_offer_the_same_token_until_it_is_confirmed(server, start):
    server.statuses += [503, 404]
    with pytest.raises(ServerError, match="HTTP 404"):
        start(invitation="code")
    enrolment, _ = start(invitation="code")
    assert server.tokens == [enrolment.token] * 3
    assert start(invitation="code")[0] == start()[0] == enrolment
    assert len(server.tokens) == 3


def test_a_new_invitation_replaces_the_credentials_only_if_it_works(server, start, tmp_path):
    (file := tmp_path / "invitation").write_text("first\n")
    start(invitation_file=file, url=ADDRESS)
    server.statuses.append(401)
    with pytest.raises(ServerError):
        start(invitation="wrong")
    assert start()[1].accepts(digest(server.tokens[0]))
    assert not start(invitation="second")[1].accepts(digest(server.tokens[0]))
    assert server.enrolled_as == "north"


def test_a_missing_invitation_or_a_changed_address_is_explained(start):
    with pytest.raises(SettingsError, match="not enrolled yet"):
        start()
    start(invitation="code")
    with pytest.raises(SettingsError, match="ask for a new invitation"):
        start(url=ADDRESS)


def test_a_port_in_use_does_not_spend_the_invitation(server, tmp_path):
    (tmp_path / "data.csv").write_text("y,x\n1,2\n")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        url = f"http://127.0.0.1:{taken.getsockname()[1]}"
        joining = ["--server", server.url, "--invitation", "code", "--url", url]
        done = fedfit("site", "serve", "data.csv", *joining, cwd=tmp_path)
    assert f"cannot listen on {url}: address already in use" in done.stderr
    assert server.tokens == []


def test_a_site_that_dials_out_takes_any_port_unless_told(start):
    _, credentials = start(invitation="code")
    ports = [_with_port(SiteSettings(**given), credentials).port for given in ({}, {"port": 8100})]
    assert ports == [0, 8100]


def test_another_protocol_is_told_which_side_to_upgrade():
    with pytest.raises(ValidationError, match="protocol 3 and the server 2: upgrade the server"):
        Enrol(protocol=3, invitation="code", token=TOKEN)
