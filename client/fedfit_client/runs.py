"""The runs that a site has open. One that it forgets is simply opened again."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from fedfit_client.data.dataset import Dataset
from fedfit_client.data.design import Design
from fedfit_client.digests import digest
from fedfit_common.errors import UnknownStudy
from fedfit_common.protocol.envelope import Facts
from fedfit_common.study.plan import Plan

MAX_RUNS = 256
MAX_IDLE_RUNS = 8
MAX_IDLE_CELLS = 2**25
IDLE_SECONDS = 10
MAX_CELLS = 2**30


@dataclass(frozen=True)
class Run:
    """A run keeps the version of the data that it first got."""

    site: str
    dataset: Dataset
    """With just the columns that the study may use."""
    version: str
    plan_id: str = ""
    design: Design | None = None

    @property
    def opened(self) -> Design:
        if self.design is None:
            raise UnknownStudy(self.site, "the study is not open")
        return self.design

    @property
    def facts(self) -> Facts:
        """With which any site answers Open."""
        clustered = self.opened.patients is not None or self.opened.groups is not None
        return {"shape": list(self.opened.shape), "version": self.version, "clustered": clustered}


@dataclass
class _Slot[S]:
    session: S
    run: Run | None = None
    used: float = 0


class Runs[S]:
    """By name, each with the session `S` that the site's mechanism keeps for it."""

    def __init__(self, begin: Callable[[], S]) -> None:
        self._begin = begin
        self._slots: dict[str, _Slot[S]] = {}

    def session(self, name: str) -> S:
        """Marks the run as the most recently used."""
        slot = self._slots.pop(name) if name in self._slots else _Slot(self._begin())
        self._slots[name] = slot
        slot.used = time.monotonic()
        if len(self._slots) > MAX_RUNS:
            del self._slots[next(iter(self._slots))]
        return slot.session

    def get(self, name: str) -> Run | None:
        return self._slots[name].run

    def keep(self, name: str, run: Run) -> Run:
        self._slots[name].run = run
        return run

    def open(self, name: str, run: Run, plan: Plan) -> Run:
        """The run with the plan's design. Runs of one plan on the same data share it."""
        run = replace(run, plan_id=digest(plan), design=None)
        for other in (slot.run for slot in self._slots.values()):
            if (
                other
                and other.design
                and (other.plan_id, other.version) == (run.plan_id, run.version)
            ):
                return self.keep(name, replace(run, design=other.design))
        self.keep(name, run)
        self._make_room()
        return self.keep(name, replace(run, design=run.dataset.design(plan, run.site)))

    def _make_room(self) -> None:
        """Forget the least recently used runs: idle ones soon, and busy ones if need be."""
        cells, counted = 0, set[int]()
        for age, (name, slot) in enumerate(reversed(list(self._slots.items()))):
            design = slot.run.design if slot.run else None
            if design and id(design) not in counted:
                counted.add(id(design))
                cells += len(design.ids) * (design.width + 2)
            idle = time.monotonic() - slot.used > IDLE_SECONDS
            crowded = design and cells > (MAX_IDLE_CELLS if idle else MAX_CELLS)
            if crowded or (idle and age > MAX_IDLE_RUNS):
                del self._slots[name]
