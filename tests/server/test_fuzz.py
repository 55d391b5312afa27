"""schemathesis against the server's API, over a real socket, as an admin."""

import subprocess
import sys
from pathlib import Path

import pytest

from fedfit_server.analyses.fit import Fit
from fedfit_server.service.coordinator import Coordinator
from fedfit_server.service.settings import Settings
from tests.server.federation import ADMIN, STUDY, FlakyLink, serving
from tests.support import environment

QUICK = ["--phases", "fuzzing", "--max-examples", "4"]
THOROUGH = ["--max-examples", "60"]


@pytest.mark.parametrize("effort", [QUICK, pytest.param(THOROUGH, marks=pytest.mark.slow)])
def test_schemathesis_finds_no_server_error(tmp_path, effort, caplog):
    settings = Settings(state=tmp_path, admin_token=ADMIN, outage_seconds=0)
    coordinator = Coordinator(settings, [FlakyLink("a", 0)])
    admin = coordinator.tokens.check(ADMIN)
    coordinator.tokens.check = lambda _: admin  # or the fuzzer could lock itself out
    coordinator.runs.submit(Fit(study=STUDY), "ann")
    with serving(coordinator) as api:
        command = [
            Path(sys.executable).with_name("schemathesis"),
            *("run", str(api.base_url.join("/openapi.json"))),
            *("--header", f"Authorization: Bearer {ADMIN}", "--seed", "1", *effort),
            *("--checks", "not_a_server_error,response_schema_conformance"),
        ]
        fuzzer = subprocess.run(
            command, cwd=tmp_path, env=environment(), capture_output=True, text=True
        )
    print(fuzzer.stdout)
    assert fuzzer.returncode == 0, fuzzer.stderr
    assert [record.message for record in caplog.records if record.levelname == "ERROR"] == []
