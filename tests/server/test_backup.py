"""Copies of only the files that the docs name restore a server and its site."""

import shutil

import pytest

from tests.server.federation import STUDY, connect, start_server, steward, table_file, wait_online
from tests.support import wait_until

SERVER_FILES = ["server.db"]
SITE_FILES = ["site.db", "credentials.json", "audit.head", "audit.log"]


@pytest.mark.parametrize(
    "moment",
    [
        "running",
        pytest.param("stopped", marks=pytest.mark.slow),
        pytest.param("killed", marks=pytest.mark.slow),
    ],
)
def test_the_named_files_hold_everything(services, tmp_path, moment):
    server = start_server(services)
    with connect(server) as client:
        joining = ["--server", server.url, "--invitation", client.invite("north").code]
        site = services.site("north", table_file(tmp_path, 0), *joining)
        wait_online(client, [site])
        run = client.submit(STUDY).id
        waiting = wait_until(lambda: client.run(run).why_waiting().partition("approve ")[2])
        steward(site.state, "approve", waiting[:10])
        model = client.wait(run)
        client.create_token("ann", "analyst")
        tokens = client.tokens()

    def record():
        return [steward(site.state, *ask) for ask in (["key"], ["exposure"], ["studies", "--all"])]

    before, last_hash = record(), steward(site.state, "audit").split()[-1]
    assert "Nothing has been released" not in before[1]
    for service, names in ((site, SITE_FILES), (server, SERVER_FILES)):
        {"running": lambda: None, "stopped": service.stop, "killed": service.kill}[moment]()
        (backup := tmp_path / "backup").mkdir()
        for name in names:
            shutil.copy(service.state / name, backup)
        service.kill()
        shutil.rmtree(service.state)
        backup.rename(service.state)

    assert record() == before
    assert "Verified" in steward(site.state, "audit", "--expect", last_hash)
    site.start()
    with connect(server.start().ready()) as client:
        assert client.tokens() == tokens
        assert client.wait(run).coef.tolist() == model.coef.tolist()
        wait_online(client, [site])
        for update in client.follow(client.submit(STUDY).id):
            assert "approval" not in update.run.why_waiting()
        assert update.run.state == "converged"
