import random
from types import SimpleNamespace

import pytest

from fedfit_client.privacy import migrations


@pytest.fixture(autouse=True)
def seeded_secrets(monkeypatch):
    """A site's secret chooses its buckets and its cover."""
    source = random.Random(0)
    monkeypatch.setattr(migrations, "secrets", SimpleNamespace(token_bytes=source.randbytes))
