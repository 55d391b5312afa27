import pytest

from fedfit_client.privacy.policy import Policy


@pytest.fixture(params=["own data", "guarded"])
def policy(request):
    return Policy() if request.param == "guarded" else None


@pytest.fixture(params=["pooled", "split", "guarded"])
def way(request):
    return request.param
