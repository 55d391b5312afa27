"""The rule for the row weights that any statistic declares."""

import numpy as np

from fedfit_client.privacy.guards.check import Check
from fedfit_client.privacy.guards.groups import key_of
from fedfit_client.privacy.guards.opening import Opening
from fedfit_client.privacy.guards.patients import PARTNERS, Partner
from fedfit_client.privacy.guards.residuals import NOTHING, Residual, pursue
from fedfit_client.privacy.guards.review import SLIGHT, Setting, Verdict
from fedfit_client.privacy.guards.window import Entry
from fedfit_common.errors import Refused, Rule
from fedfit_common.schema import Array

NEAREST = 24
DEPTHS = (0, 1, 2, 4)
MAX_STRIKES = 16
_ALIKE = 0.995
_NOISE = 1e-13
"""Sums carry 16 digits, so a smaller difference gives a row to one or two at best."""


class Weighting:
    """The weights w in Σw (degree 0), Σw·z (1) or Σw·zz' (2).

    Each is checked by itself. Above degree 0 a difference from earlier ones would give a row's
    covariates, so it is also checked against the window. In degree 2 a level's line is a sum over
    that level alone, so it is also checked within each.
    """

    def __init__(
        self,
        setting: Setting,
        opening: Opening,
        weights: Array,
        degree: int,
        question: str,
        fresh: list[Entry],
    ) -> None:
        self._opening, self._degree, policy = opening, degree, setting.policy
        self._weights = weights
        patients, levels = opening.patients, opening.levels[1:] if degree == 2 else []
        sketch = patients.sketch(weights)
        key = key_of(sketch, setting.audience)
        self._entry = Entry(key, "weights", sketch, setting.audience, opening.name, about=question)
        self._hidden = self._entry._replace(key=f"hidden {key}", kind="hidden")
        self._passed = self._twin = self._struck_out = False
        differences = self._against_window(setting, fresh) if degree else []
        fresh += [self._entry] * bool(degree)
        whole = [Residual(sketch, patients.room), *differences]
        limits = [policy.max_leverage] * len(whole)
        self._fatal = {0}
        """Where cover would have to be as large as the sum."""
        if degree == 2:  # the products of two rows can be solved for both
            self._fatal.add(len(whole))
            whole.append(Residual(np.abs(sketch) ** 0.25, patients.room))
            limits.append(0.45 if policy.max_leverage < 1 else 1)
        found = whole + [Residual(patients.sketch(weights * g.members), g.size) for g in levels]
        limits += [policy.max_leverage] * len(levels)
        self._among = [*[None] * len(whole), *(level.members for level in levels)]
        self._plain = [0, *range(1 + len(differences), len(found))]
        self.check = Check(
            np.array([r.values for r in found]), np.array(limits), exact=setting.exact
        )
        if differences:  # another site's nearest need not be this one's, so only the least counts
            masses = self.check.sums[0, 1:3]
            least = 0 if self._twin else masses[masses > 0].min(initial=np.inf)
            self.check.credit[1:3] = np.minimum(least, masses) / np.maximum(masses, 1e-300)
        shares = np.array([g.size / g.total for g in opening.levels[:1] * len(whole) + levels])
        self.doubtful = not self._passed and self._doubt(found, shares, setting.sites)

    def _doubt(self, found: list[Residual], shares: Array, sites: int) -> bool:
        """A handful of patients always look singled out, so a small site leaves most doubts to
        the larger ones. A question that is aimed at its patient tells them nothing new."""
        sketch, plain = self._entry.sketch, self._plain
        spare, heeded = np.array([residual.spare for residual in found]), shares * sites >= 1
        matched = self._twin or any(r.spare and r.picks and not r.values.any() for r in found)
        if matched and heeded[0] and spare[0] >= 4:
            return True
        heeded[plain] |= spare[plain] >= 8
        heeded[0] |= self._degree < 2 and spare[0] > 1
        if self._degree == 1:  # a sum that the design explains but for one row looks usual to them
            heeded[3] |= spare[3] >= 4
        # Weights that have hardly moved since a joint check have about the masses that it found.
        known = np.zeros(len(found))
        if checked := self._opening.checked.get(self._degree):
            before, masses = checked
            known[plain] = (
                masses / 2 * (2 * np.linalg.norm(sketch - before) < np.linalg.norm(before))
            )
        return self.check.doubtful(shares, heeded, known)

    def _against_window(self, setting: Setting, fresh: list[Entry]) -> list[Residual]:
        """Beyond the nearest that had no cover, the nearest of all, and the design with more."""
        entry, window, room = self._entry, setting.window, self._opening.patients.room
        depths, nothing = DEPTHS[: 2 if self._degree == 2 else None], Residual(0 * entry.sketch, 0)
        self._passed = entry.key not in setting.written and window.about(entry.key) == entry.about
        if self._passed or (self._weights == 1).all():
            return [nothing] * (2 + len(depths))
        near = window.nearest("weights", entry.sketch, NEAREST, setting.written) + fresh[-NEAREST:]
        struck = window.nearest("hidden", entry.sketch, NEAREST, setting.written)
        clear, hidden = (np.array([e.sketch for e in some] or NOTHING) for some in (near, struck))
        lengths = np.linalg.norm(hidden, axis=1) * np.linalg.norm(entry.sketch)
        # Over a few patients, all fits of a tail look alike.
        strikes = int(np.sum(np.abs(hidden @ entry.sketch) > _ALIKE * lengths)) * (room >= 32)
        again = window.about(self._hidden.key) is not None
        self._struck_out = strikes >= MAX_STRIKES and not again and not setting.exact

        differences = entry.sketch - np.vstack([clear, hidden])
        lengths = np.linalg.norm(differences, axis=1)
        same = lengths <= _NOISE * np.linalg.norm(entry.sketch)
        self._twin = bool(same.any())
        if self._twin:  # other rows, if any, were judged when the design was opened
            lengths[same | [other.criteria != entry.criteria for other in near + struck]] = np.inf
        # A difference longer than the sketch is just the earlier one, unless patients are few.
        far = lengths > np.linalg.norm(entry.sketch)
        lengths[far & ((room >= 8) | (np.arange(len(far)) >= len(near)))] = np.inf
        found = [
            Residual(differences[part.argmin()], room) if np.isfinite(part).any() else nothing
            for part in (lengths[: len(near)], lengths)
        ]
        basis = self._opening.basis[: 1 if self._degree == 2 else None]
        return [*found, *pursue(entry.sketch, basis, clear, depths, room, _NOISE)]

    def conclude(self, totals: Array | None, verdict: Verdict) -> list[Partner]:
        """The rows whose weights must change, and by how much."""
        check, patients = self.check, self._opening.patients
        if self._struck_out:  # whether or not this one would, since a refusal is an answer too
            raise Refused.by(
                Rule.PROBING,
                "fits very like this one have singled out a patient again and again. Use the "
                "default threshold or bandwidth, or ask the steward to approve the study exactly",
            )
        if totals is not None:
            check.judge(totals)
            self._opening.checked[self._degree] = self._entry.sketch, check.mass[self._plain]
        failed = [] if totals is None else check.mine.nonzero()[0].tolist()
        if any(self._among[index] is None for index in failed):
            verdict.entries.append(self._hidden)
        elif self._degree and patients.room and (failed or not self._passed):
            verdict.entries.append(self._entry._replace(about="") if failed else self._entry)

        partners, hidden = list[Partner](), set[int]()
        for index in sorted(failed, key=lambda index: -check.peak[index]):
            bucket, level = int(check.squares[index].argmax()), self._among[index]
            among = patients.buckets != bucket
            among &= True if level is None else level
            if level is not None and not among.any():  # no optimum depends on the curvature
                rows = np.flatnonzero(level & (patients.buckets == bucket))
                partners += [Partner(row, -float(self._weights[row][0])) for row in rows[:, None]]
                continue
            if index in self._fatal or not among.any() or check.peak[index] > check.mass[0] > 0:
                raise Refused.by(
                    Rule.EXPOSURE,
                    "one or two patients would carry nearly all the weight of a sum. Use a robust "
                    "loss, a wider bandwidth or the logarithm of a heavy-tailed column",
                )
            if level is None and bucket in hidden:
                continue
            hidden.add(bucket)
            # Never rounded: two sums with equal cover would differ by the patient alone.
            amplitude = float(check.residuals[index, bucket])
            if level is not None:  # more would swamp a small level's curvature, and slow the fit
                amplitude /= PARTNERS
            for rows, amount in patients.partners(f"weights {bucket}", among, amplitude):
                # Products must stay positive definite.
                partners.append(Partner(rows[:1], abs(amount) if self._degree == 2 else amount))
        if partners:
            added = sum(partner.amount**2 for partner in partners) / (check.mass[0] or np.inf)
            verdict.variance += max(added, 2**11 * SLIGHT) if self._degree == 1 else SLIGHT
        return partners
