"""The steward's view of the ledgers: how much room is used, and the reset."""

import json
from dataclasses import dataclass

from fedfit_client.privacy.state import State


@dataclass(frozen=True)
class Exposure:
    """How much of a data set's room is used."""

    dataset: str
    replies: int
    own: float
    """The largest leverage of a row among the site's own rows."""
    joint: float | None
    """The same among all sites' rows, at the last joint check."""
    limit: float
    covers: list[str]
    probes: int
    version: str | None

    @property
    def room(self) -> float:
        """Leverage among all sites' rows is never above that among the site's own."""
        used = self.own if self.own <= self.limit or self.joint is None else self.joint
        return max(self.limit - used, 0)


def exposures(state: State) -> list[Exposure]:
    query = "SELECT dataset, replies, own, joint, ceiling, covers, probes, version FROM ledgers"
    return [
        Exposure(dataset, replies, own, joint, limit, json.loads(covers), probes, version)
        for dataset, replies, own, joint, limit, covers, probes, version in state.db.execute(query)
    ]


def reset(state: State, dataset: str) -> None:
    """Forget what was released. A running site notices at its next request."""
    with state.db as db:
        query = (
            "UPDATE ledgers SET epoch = epoch + 1, replies = 0, own = 0, joint = NULL, "
            "covers = '[]', probes = 0, version = NULL WHERE dataset = ?"
        )
        db.execute(query, [dataset])
        db.execute("DELETE FROM history WHERE dataset = ? AND key IS NULL", [dataset])
        db.execute(
            "UPDATE history SET epoch = epoch + 1, kind = 'forgotten', data = CAST(key AS BLOB) "
            "WHERE dataset = ?",
            [dataset],
        )
