import pytest
from fastapi.testclient import TestClient

from tests.dashboard.federation import Federation
from tests.support import TOKEN


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    federation = Federation(tmp_path_factory.mktemp("server"))
    with TestClient(federation.app):
        yield federation


@pytest.fixture
def federation(running):
    yield running
    for link in running.links:
        link.allowed, link.refuses = float("inf"), False


@pytest.fixture
def sign_in(federation):
    def signed_in(token=TOKEN):
        client = TestClient(federation.app)
        assert client.post("/dashboard/login", data={"token": token}).url.path == "/dashboard/"
        return client

    return signed_in


@pytest.fixture
def admin(sign_in):
    return sign_in()
