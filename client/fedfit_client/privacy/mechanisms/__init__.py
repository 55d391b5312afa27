"""What happens between a statistic and the wire. Each kind is one file."""

from pathlib import Path

from fedfit_client.privacy.mechanisms.base import Mechanism, Note
from fedfit_client.privacy.mechanisms.open import Unguarded
from fedfit_client.privacy.policy import Policy


def choose(site: str, policy: Policy | None, folder: Path | None, note: Note) -> Mechanism:
    """Without a policy the data is the caller's own."""
    if policy is None:
        return Unguarded()
    # Slow to import, and a fit of one's own data needs none of it.
    from fedfit_client.privacy.masks import Keyring
    from fedfit_client.privacy.mechanisms.guarded import Guarded
    from fedfit_client.privacy.mechanisms.masked import Masked
    from fedfit_client.privacy.state import State

    state = State(folder)
    keyring = Keyring(state.secret, policy.peers)
    guarded = Guarded(site, keyring.public, policy, state, note)
    return Masked(guarded, site, keyring) if policy.masks else guarded
