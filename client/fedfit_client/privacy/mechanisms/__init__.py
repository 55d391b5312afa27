"""What happens between a statistic and the wire. Each kind is one file."""

from collections.abc import Container
from pathlib import Path

from fedfit_client.privacy.mechanisms.base import Mechanism, Note
from fedfit_client.privacy.mechanisms.guarded import Guarded
from fedfit_client.privacy.mechanisms.open import Unguarded
from fedfit_client.privacy.policy import Policy
from fedfit_client.privacy.state import State


def choose(
    site: str, served: Container[str], policy: Policy | None, folder: Path | None, note: Note
) -> Mechanism:
    """Without a policy the data is the caller's own."""
    return Unguarded() if policy is None else Guarded(site, served, policy, State(folder), note)
