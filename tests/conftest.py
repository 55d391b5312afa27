import os

import pytest

from tests.support import Services

# Tests run beside each other, so more threads would only compete.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture
def services(tmp_path):
    with Services(tmp_path) as started:
        yield started


@pytest.fixture(scope="module")
def module_services(tmp_path_factory):
    with Services(tmp_path_factory.mktemp("services")) as started:
        yield started
