"""An authority made with plain openssl commands lacks extensions that Python asks for."""

import shutil
import subprocess

import pytest

import fedfit
from tests.server.federation import ADMIN, start_server, table_file, wait_online

KEY = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
COMMANDS = [
    f"req -x509 {KEY} -keyout other.key -out other.pem -subj /CN=Hospitals",
    f"req -x509 {KEY} -keyout ca.key -out ca.pem -subj /CN=Hospitals",
    f"req {KEY} -keyout host.key -out host.csr -subj /CN=host",
    "x509 -req -in host.csr -CA ca.pem -CAkey ca.key -CAcreateserial -extfile names -out host.pem",
]


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is absent")
def test_sites_server_and_analyst_accept_it_and_no_other(services, tmp_path):
    (tmp_path / "names").write_text("subjectAltName = IP:127.0.0.1")
    for command in COMMANDS:
        subprocess.run(["openssl", *command.split()], cwd=tmp_path, check=True, capture_output=True)
    tls = ["--tls-cert", "host.pem", "--tls-key", "host.key", "--ca", "ca.pem"]
    server = start_server(services, *tls)
    with fedfit.connect(server.url, ADMIN, ca=tmp_path / "ca.pem") as client:
        sites = [
            services.site(
                name,
                *[table_file(tmp_path, 0), *tls, "--server", server.url],
                *["--invitation", client.invite(name).code],
                rest=name == "called",
            )
            for name in ("called", "dialling")
        ]
        wait_online(client, sites)
    with (
        fedfit.connect(server.url, ADMIN, ca=tmp_path / "other.pem") as stranger,
        pytest.raises(fedfit.FedfitError, match="not trusted"),
    ):
        stranger.sites()
