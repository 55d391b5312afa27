"""What a steward sees and decides, in the state folder, whether or not the site is running."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from fedfit_client.privacy.approval import Approvals, Case, Decision
from fedfit_client.privacy.audit import AuditLog
from fedfit_client.privacy.guards import window
from fedfit_client.privacy.masks import Keyring
from fedfit_client.privacy.state import FILE, State
from fedfit_common.errors import SettingsError, StudyError
from fedfit_common.paths import exists

APPROVAL_DAYS = 90


class Steward:
    """Each decision is in the audit log before it acts."""

    def __init__(self, state: State, audit: AuditLog) -> None:
        self._state, self._audit = state, audit
        self.approvals = Approvals(state)

    def approve(self, id: str, days: float = APPROVAL_DAYS, exact: bool = False) -> Case:
        """0 days is for ever. With `exact`, this site neither covers nor withholds a sum."""
        until = time.time() + days * 86400 if days > 0 else None
        return self._decide(id, "exact" if exact else "approved", until)

    def reject(self, id: str, reason: str = "") -> Case:
        return self._decide(id, "rejected", note=reason)

    def exposures(self) -> list[window.Exposure]:
        return window.exposures(self._state)

    def reset(self, dataset: str, reason: str) -> window.Exposure:
        """Returns what was forgotten."""
        found = {item.dataset: item for item in self.exposures()}
        if dataset not in found:
            raise StudyError(f"nothing was released from a data set named {dataset!r}")
        self._audit.append("reset", reason=reason, **vars(found[dataset]))
        window.reset(self._state, dataset)
        return found[dataset]

    @property
    def key(self) -> str:
        """The public key of the site's masks."""
        return Keyring(self._state.secret, {}).public

    def _decide(
        self, id: str, decision: Decision, until: float | None = None, note: str = ""
    ) -> Case:
        short_id = self.approvals.find(id).proposal.short_id
        self._audit.append(decision, approval=short_id, until=until and date(until), note=note)
        self.approvals.decide(id, decision, until, note)
        return self.approvals.find(id)


@contextmanager
def steward(folder: Path) -> Iterator[Steward]:
    """For one command or one page: one thread at a time may use it."""
    if not exists(folder / FILE):
        raise SettingsError(f"no site has run with the state folder {folder}; give --state")
    with closing(State(folder)) as state, closing(AuditLog(folder)) as audit:
        yield Steward(state, audit)


def date(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"
