"""What the user may not read is never taken to be absent."""

import os
import shutil
import socket
import subprocess
import sys

import pandas as pd
import pytest

from tests.support import PATIENCE, environment

AS_OWNER_ONLY = ["setpriv", "--bounding-set=-dac_override,-dac_read_search", "--inh-caps=-all"]
SERVE = "site serve stays.csv --port 0"


@pytest.mark.parametrize(
    ("closed", "command"),
    [
        ("closed", "describe closed/stays.csv"),
        ("parts/ward=b", "describe parts"),
        pytest.param(
            "closed",
            "fit study.toml stays.csv --out closed/inner/model.json",
            marks=pytest.mark.slow,
        ),
        ("closed", f"{SERVE} --state closed/inner"),
        pytest.param("closed", f"{SERVE} --policy closed/policy.toml", marks=pytest.mark.slow),
        pytest.param("closed", f"{SERVE} --state new --config site.toml", marks=pytest.mark.slow),
        (".fedfit-site/earlier", SERVE),
        (".fedfit-site", "site studies"),
        ("closed", "site studies --state closed"),
        pytest.param("closed", "site audit --state closed", marks=pytest.mark.slow),
        pytest.param("closed", "site token list --state closed/inner", marks=pytest.mark.slow),
        pytest.param(
            "closed", "server recover-admin ann --state closed/inner", marks=pytest.mark.slow
        ),
        ("fedfit-server", "server runs"),
        pytest.param("closed", "certs example.org --out closed", marks=pytest.mark.slow),
    ],
)
def test_the_message_says_that_permission_is_denied(request, tmp_path, closed, command):
    prefix = AS_OWNER_ONLY if os.geteuid() == 0 else []
    if prefix and not shutil.which("setpriv"):
        pytest.skip("root may read everything, and setpriv is absent")
    frame = pd.DataFrame({"y": [1, 3, 2, 5], "x": [1, 2, 3, 4], "ward": list("aabb")})
    (tmp_path / "closed" / "inner").mkdir(parents=True)
    for folder in (tmp_path, tmp_path / "closed"):
        frame.to_csv(folder / "stays.csv", index=False)
    frame.to_parquet(tmp_path / "parts", partition_cols=["ward"])
    (tmp_path / "study.toml").write_text('formula = "y ~ x"')
    request.addfinalizer((server := socket.create_server(("127.0.0.1", 0))).close)
    (tmp_path / "site.toml").write_text(
        f'server = "http://127.0.0.1:{server.getsockname()[1]}"\ninvitation_file = "closed/code"'
    )
    (folder := tmp_path / closed).mkdir(parents=True, exist_ok=True)
    folder.chmod(0)
    try:
        done = subprocess.run(
            [*prefix, sys.executable, "-m", "fedfit", *command.split()],
            env=environment(),
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
    finally:
        folder.chmod(0o700)
    assert done.returncode != 0
    assert "Permission denied" in done.stderr or "is not readable" in done.stderr
    assert "Traceback" not in done.stderr
    assert not (tmp_path / ".fedfit-site" / "stays").exists()
