"""The rule for a set of rows, or a column over them. Sums over nearly the same rows, or over
rows that nearly add up, give away the patients who make the difference."""

import hashlib
import math

import numpy as np

from fedfit_client.privacy.guards.check import Check
from fedfit_client.privacy.guards.patients import Partner, Patients
from fedfit_client.privacy.guards.residuals import NOTHING, Residual, pursue
from fedfit_client.privacy.guards.review import Setting, Verdict
from fedfit_client.privacy.guards.window import Entry
from fedfit_common.schema import Array

NEAREST = 256
DEPTHS = (0, 1, 2, 4, 8, 16, 32, 64)
PLAIN_DEPTH = 2
"""Only aimed criteria can be made to add up in more steps."""
_NOISE = 1e-9
_ITSELF, _AMONG_OTHERS = 0, len(DEPTHS)


def two_valued(values: Array) -> np.ndarray | None:
    """The rows with the odd value, if there are at most two, such as 0 and 1 or 1 and 2."""
    if len(values) and (np.ptp(values) > 1 or (values % 1).any()):
        return None
    return np.asarray(values % 2 == 1)


def key_of(sketch: Array, *names: str) -> str:
    return hashlib.blake2b(sketch.tobytes() + " ".join(names).encode(), digest_size=16).hexdigest()


class Group:
    """`members` are the rows of a set. A column of other numbers has only its `sketch`.

    `basis` spans what leaves with it. The residuals are beyond picks from the window, first
    without that basis and then with it.
    """

    def __init__(
        self,
        setting: Setting,
        patients: Patients,
        sketch: Array,
        members: np.ndarray | None,
        basis: Array,
        *,
        criteria: str,
        audience: str,
        about: str,
    ) -> None:
        self._patients, self._exact, self._graded = patients, setting.exact, members is None
        self.members = np.zeros(0, bool) if members is None else members
        self._entry = Entry(
            key_of(sketch, audience, criteria, about),
            "group",
            sketch,
            audience,
            criteria,
            about=about,
        )
        self.size = 0 if members is None else patients.count(members)
        key, window, policy = self._entry.key, setting.window, setting.policy
        self._new = sketch.any() and (key in setting.written or window.about(key) is None)
        topics = None if criteria else [about] if about else setting.columns
        known = (
            window.nearest("group", sketch, NEAREST, setting.written, topics) if self._new else []
        )
        # What other sites had to hide is not known to an audience without them.
        known = [entry for entry in known if not entry.leans or entry.audience == audience]
        sketches = np.array([entry.sketch for entry in known]) if known else NOTHING
        aimed = any(entry.criteria != criteria for entry in known)
        deepest = 1 if members is None else DEPTHS[-1] if aimed else 8
        depths = [min(depth, deepest) for depth in DEPTHS]
        room = max(patients.room, int(sketches.any(axis=0).sum()))
        found = [
            _pruned(
                sketch, start, sketches, [*pursue(sketch, start, sketches, depths, room, _NOISE)]
            )
            for start in (NOTHING, basis)
        ]
        values = np.array([residual.values for branch in found for residual in branch])
        values[np.tile(DEPTHS, 2) > 0] *= self._new
        least = 0 if members is None else policy.min_size
        self.check = Check(values, policy.max_leverage, least, exact=setting.exact)
        if members is not None:
            self.check.count(_ITSELF, self.size)

        residuals = zip(found[0] + found[1], self.check.alone, strict=True)
        close = [r for r, alone in residuals if r.spare and (alone or not r.values.any())]
        used = [known[pick] for residual in close for pick in residual.picks]
        self._shield = max((e.shield for e in used if e.audience != audience), default=0)
        aimed = any(entry.criteria != criteria for entry in used)
        self._suspect = (aimed or self._shield > 0) and least > 1 and not setting.exact
        self._leans = bool(self._new and self.check.alone.any())
        self.doubtful = self._suspect or bool(self.check.alone.any() and not setting.exact)
        self.judge(None)

    @property
    def evidence(self) -> Array:
        notes = [self.size, self._graded, self._suspect, self._leans]
        return np.append(self.check.evidence, notes)

    def judge(self, totals: Array | None, strictness: float = 1) -> None:
        """Without totals, it passes. `strictness` scales the least difference from plain groups."""
        self.total, graded, suspects, self._leaning = [self.size, self._graded, 0, 0]
        failed = empty = np.zeros(len(self.check.peak), bool)
        if totals is not None:
            self.total, graded, suspects, self._leaning = totals[-4:]
            depths = np.tile(DEPTHS, 2) * (not suspects)
            self.check.judge(totals[:-4].reshape(3, -1), np.where(depths, strictness, 1))
            failed = self.check.mine if graded else self.check.few
            failed &= depths <= (1 if graded else PLAIN_DEPTH)
            empty = (self.check.mass == 0) & (suspects > 0)
        self.graded = bool(graded)
        """Whether some site has more than two values."""
        self.small = bool(failed[_ITSELF])
        self.dependent = bool(failed[_AMONG_OTHERS])
        """Whether, with the groups that leave beside it, it sets a few patients apart."""
        # What aimed criteria add is hidden even if it is nobody, or the hiding would tell.
        self.exposed = bool(failed.any() or empty.any())
        self.close = self.exposed and suspects > 0
        self._failure = int(failed.argmax()) if failed.any() else None
        mark = 0 if self._failure is None or graded else self.check.marks[self._failure]
        self.seed = f"{mark:.0f} {self._entry.criteria}" if mark else self._entry.key

    def cover(
        self, among: np.ndarray, verdict: Verdict, seed: str = "", whole: float = 0
    ) -> list[Partner]:
        """Every site adds its share, so that a site with no rows to spare is hidden too.

        Groups that hide another share its cover among the `whole` number of their patients.
        """
        share = 1 if self.graded else self.size / max(self.total, whole * (not self.exposed), 1)
        if self._failure is not None:
            among = among & ~self.check.heavy()[self._failure][self._patients.buckets]
        elif self._shield:
            share = self._shield
        seed = self.seed if self.exposed else f"{seed} {self._entry.key}"
        partners = self._patients.partners(seed, among, math.sqrt(share))
        size = max(self._patients.count(among) if self.graded else self.total, 1)
        verdict.variance += sum(partner.amount**2 for partner in partners) / size
        return partners

    def enter(self, verdict: Verdict) -> None:
        """For a group that leaves as it is. One that is hidden is judged afresh each time."""
        if self._new:
            hides = self._leaning > self._leans and self.total > self.size
            shield = self.size / self.total if hides else 0
            leans = self._leans and not self._exact
            verdict.entries.append(self._entry._replace(leans=leans, shield=shield))


def _pruned(sketch: Array, basis: Array, known: Array, found: list[Residual]) -> list[Residual]:
    """With just the picks that each needs. A short combination that was found late moves up."""
    for index, residual in enumerate(found):
        if residual.picks and residual.spare and np.count_nonzero(abs(residual.values) > 0.3) < 9:
            parts = np.vstack([known[list(residual.picks)], basis])
            amounts = np.linalg.lstsq(parts.T, sketch - residual.values)[0]
            large = np.abs(amounts) * np.linalg.norm(parts, axis=1) > 0.1
            picks = [pick for pick, needed in zip(residual.picks, large, strict=False) if needed]
            found[index] = residual._replace(picks=picks)
            if len(picks) <= PLAIN_DEPTH < DEPTHS[index]:
                found[DEPTHS.index(PLAIN_DEPTH)] = found[index]
    return found
