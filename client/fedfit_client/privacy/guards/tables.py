"""The rule for a table's figures: withhold what is small, and cover what would give it away."""

from collections import Counter

import numpy as np

from fedfit_client.data.figures import Figure, Tabulation
from fedfit_client.privacy.guards.groups import Group, two_valued
from fedfit_client.privacy.guards.residuals import NOTHING, orthonormal
from fedfit_client.privacy.guards.review import Setting, Verdict
from fedfit_client.release import Release
from fedfit_common.errors import Refused, Rule
from fedfit_common.labels import fold
from fedfit_common.schema import Array


class Table:
    def __init__(self, setting: Setting, tabulation: Tabulation) -> None:
        self._setting, self._tabulation = setting, tabulation
        patients = setting.patients(tabulation.ids, tabulation.patients)
        bases = dict[str, Array]()
        self._families: list[str] = []
        self._groups: list[list[Group]] = []
        """For each figure: its rows, and any values summed over them."""
        for figure in tabulation.figures():
            weightings: list[tuple[np.ndarray, np.ndarray | None]] = [(figure.rows, figure.rows)]
            if figure.values is not None:
                values = np.where(figure.rows, figure.values, 0)
                odd = None if two_valued(values[figure.rows]) is None else values % 2 == 1
                weightings.append((values if odd is None else odd, odd))
            self._families.append(figure.family)
            self._groups.append([])
            for weights, members in weightings:
                sketch = patients.sketch(weights)
                basis = bases.get(figure.family, bases.get("", NOTHING))
                self._groups[-1].append(
                    Group(
                        setting,
                        patients,
                        sketch,
                        members,
                        basis,
                        criteria=setting.criteria.rows,
                        audience=setting.audience,
                        about=fold(figure.family),
                    )
                )
                bases[figure.family] = orthonormal(sketch[None], basis)
        self._all = [group for groups in self._groups for group in groups]
        nobody = "" in bases and not self._all[0].size and setting.policy.min_size > 1
        self._nobody = nobody and not setting.exact
        self.doubtful = self._nobody or tabulation.whole or any(g.doubtful for g in self._all)
        self.evidence = [group.evidence for group in self._all]

    def conclude(self, totals: list[Array] | None, verdict: Verdict) -> Release:
        for index, group in enumerate(self._all):
            group.judge(totals[index] if totals else None)
        small = [rows.small for rows, *_ in self._groups]
        if self._families[0] == "" and (small[0] or (self._nobody and not self._all[0].total)):
            small = [True] * len(small)
        if self._tabulation.whole and not self._setting.exact:
            self._require_whole(any(small))
        # Figures about one column add up, and a count that stayed put would tell who has moved.
        seeds = {
            family: group.seed
            for family, groups in zip(self._families, self._groups, strict=True)
            for group in groups
            if group.exposed and not (group is groups[-1] and _stands_out(groups))
        }
        verdict.close |= any(group.close for group in self._all)
        verdict.small |= any(small)

        def weigh(index: int, figure: Figure) -> Array:
            groups, seed = self._groups[index], seeds.get(figure.family) or seeds.get("")
            if small[index] or _stands_out(groups):
                # So that a flag which every site raises adds up to 1.
                alone = not small[index] and groups[-1].graded
                return figure.withheld(1 / (1 if alone else self._setting.sites), small[index])
            if seed is None:
                for group in groups:
                    group.enter(verdict)
                return figure.sums()
            own = Verdict()
            partners = groups[0].cover(figure.rows, own, seed)
            verdict.variance = max(verdict.variance, own.variance)
            return figure.sums(partners)

        return self._tabulation.release(weigh)

    def _require_whole(self, small: bool) -> None:
        """With nearly as many sums as patients, each patient's value could be solved for."""
        sums, least = Counter(self._families), self._setting.policy.min_size
        for family, groups in zip(self._families, self._groups, strict=True):
            if small or _stands_out(groups) or groups[0].total < (least - 1) * 2 * sums[family]:
                raise Refused.by(
                    Rule.EXPOSURE,
                    f"the distribution of {family or 'the study'} rests on too few patients, or "
                    "on one who stands out. Declare its knots, as in knots=[30, 50, 70]",
                )


def _stands_out(groups: list[Group]) -> bool:
    """Whether a mean and a spread would give away an outlier, or the count of a rare value."""
    return any(values.small or values.dependent for values in groups[1:])
