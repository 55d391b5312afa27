import pytest

from fedfit_client.data.loading import load
from fedfit_client.privacy.policy import Policy


@pytest.fixture(params=["own data", "guarded"])
def policy(request):
    return Policy() if request.param == "guarded" else None


@pytest.fixture(params=["pooled", "split", "guarded"])
def way(request):
    return request.param


@pytest.fixture
def saved(tmp_path):
    def save(text, name="stays.csv", **settings):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return load(tmp_path / name, **settings)

    return save
