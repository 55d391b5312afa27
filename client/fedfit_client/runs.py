"""The runs that a site has open. One that it forgets is simply opened again."""

import secrets
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fedfit_client.data.dataset import Dataset
from fedfit_client.data.design import Design
from fedfit_client.privacy.approval import Proposal

if TYPE_CHECKING:
    from fedfit_client.privacy.guards.joint import JointCheck
    from fedfit_client.privacy.guards.levels import Levels
    from fedfit_client.privacy.masks import Masks

MAX_RUNS = 256
MAX_IDLE_CELLS = 2**25
IDLE_SECONDS = 10
MAX_CELLS = 2**30


@dataclass
class Run:
    """A run keeps the version of the data that it first got."""

    site: str
    salt: str = field(default_factory=lambda: secrets.token_hex(32))
    used: float = 0
    dataset: Dataset | None = None
    version: str = ""
    proposal: Proposal | None = None
    plan_id: str = ""
    design: Design | None = None
    openings: dict[str, str | None] = field(default_factory=dict)
    """The replies to Open that left, and why each could not have left this site alone."""
    levels: Levels | None = None
    masks: Masks | None = None
    check: JointCheck | None = None


class Runs:
    def __init__(self, site: str) -> None:
        self._site = site
        self._runs: dict[str, Run] = {}

    def use(self, name: str) -> Run:
        run = self._runs[name] = self._runs.pop(name) if name in self._runs else Run(self._site)
        run.used = time.monotonic()
        if len(self._runs) > MAX_RUNS:
            del self._runs[next(iter(self._runs))]
        return run

    def design_like(self, run: Run) -> Design | None:
        """Runs of the same plan on the same data share their design."""
        for other in self._runs.values():
            if other.design and (other.plan_id, other.version) == (run.plan_id, run.version):
                return other.design
        return None

    def make_room(self) -> None:
        """Forget the least recently used designs: idle ones soon, and busy ones if need be."""
        cells, counted = 0, set[int]()
        for name, run in reversed(list(self._runs.items())[:-1]):
            if run.design and id(run.design) not in counted:
                counted.add(id(run.design))
                cells += len(run.design.ids) * (run.design.width + 2)
            idle = time.monotonic() - run.used > IDLE_SECONDS
            if run.design and cells > (MAX_IDLE_CELLS if idle else MAX_CELLS):
                del self._runs[name]
