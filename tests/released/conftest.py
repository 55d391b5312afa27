import json
import shutil
from pathlib import Path

import pytest

RELEASE = Path(__file__).parent / "0.1.0"


@pytest.fixture
def stored(tmp_path):
    """A copy of what release 0.1.0 stored, since opening may migrate it. See make.py."""
    return shutil.copytree(RELEASE, tmp_path / "stored")


@pytest.fixture(scope="session")
def expected():
    return json.loads((RELEASE / "expected.json").read_text())
