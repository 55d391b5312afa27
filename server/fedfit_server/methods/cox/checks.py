"""What a Cox fit reports beside its coefficients."""

from typing import cast

import numpy as np

from fedfit_common.families import Tagged
from fedfit_common.protocol.envelope import Question, Sums
from fedfit_common.protocol.fitting import Hessian, Point
from fedfit_common.protocol.risk import RiskTotals
from fedfit_common.protocol.survival import Proportionality
from fedfit_common.schema import Array, Indices
from fedfit_common.survival.concordance import concordance
from fedfit_common.survival.efron import Efron
from fedfit_common.survival.follow_up import FollowUp, RiskIndex
from fedfit_server.federation.federation import Federation
from fedfit_server.methods.cox import times
from fedfit_server.methods.cox.risk_sets import SharedRiskSets
from fedfit_server.methods.problem import Problem
from fedfit_server.results.hazards import Baseline, Survival, TrendTest
from fedfit_server.results.result import Estimate


class Checks:
    def __init__(
        self,
        federation: Federation,
        problem: Problem,
        shared: SharedRiskSets | None,
        grid: times.Grid | None,
    ) -> None:
        self._federation, self._problem, self._shared, self._grid = (
            federation,
            problem,
            shared,
            grid,
        )
        self._tests: list[TrendTest] = []
        self._pairs = 0.0, 0.0

    def relay(self, questions: list[Question]) -> list[Sums]:
        """The test of proportional hazards shares the round of the standard errors."""
        federation, problem = self._federation, self._problem
        ask = self._shared.relay if self._shared else lambda some: federation.exchange(some).sums
        last = federation.phase == "inference" and any(q.kind == "errors" for q in questions)
        if not last or problem.design_effect:  # its variance would not allow for weights
            return ask(questions)
        [(index, hessian)] = [(i, q) for i, q in enumerate(questions) if isinstance(q, Hessian)]
        assert hessian.at is not None and hessian.columns is not None
        question = Proportionality(
            center=problem.center,
            at=hessian.at,
            columns=hessian.columns,
            typical=times.typical(federation),
        )
        *answers, sums = ask([*questions, question])
        self._tests = _trend_tests(problem, hessian.columns, answers[index] | sums)
        if "pairs" in sums and not problem.penalty:
            self._pairs = float(sums["pairs"][0]), float(sums["pairs"][1])
        return answers

    def finish(self, estimate: Estimate) -> Survival:
        federation, problem, apart = (
            self._federation,
            self._problem,
            self._problem.study.site_strata,
        )
        at, baseline = Point(loss=cast(Tagged, problem.family), coef=estimate.coef), None
        concordant, pairs = self._pairs
        if estimate.converged and not problem.guarded:
            rows, eta, weights = times.histories(federation, at, problem.center, apart)
            rows, eta = rows.take(order := rows.order()), eta[order]
            weights = None if weights is None else weights[order]
            index = RiskIndex(rows, rows.event_times(weights))
            concordant, pairs = concordance(rows, index, eta)
            baseline = _exact(
                rows, index, problem.family.mean(eta) * (1 if weights is None else weights)
            )
        elif estimate.converged and self._shared and self._grid:
            baseline = _on_grid(self._shared.totals(at), self._grid)
        return Survival(
            events=round(float(federation.opening_sums["events"])),
            concordance=concordant / pairs if pairs and not problem.design_effect else None,
            tests=self._tests,
            baseline=baseline,
            step=self._grid.step if self._grid else None,
        )


def _trend_tests(problem: Problem, columns: Indices, sums: Sums) -> list[TrendTest]:
    """Grambsch and Therneau's score test that a term's effect is the same at all times."""
    from scipy import special  # slow to import

    plain, g, g2 = (
        problem.hessian(sums[name], 1, columns)[1:, 1:] for name in ("hessian", "g", "g2")
    )
    trend = sums["trend"][1:] / problem.unit[columns]
    variance = g2 - g @ np.linalg.lstsq(plain, g)[0]
    terms = problem.plan.groups() or {name: [j] for j, name in enumerate(problem.names)}
    tests = []
    for term, members in [*terms.items(), ("All terms", list(columns))]:
        used = np.isin(columns, members)
        values, vectors = np.linalg.eigh(variance[np.ix_(used, used)])
        if (told := values > 1e-9 * g2[used, used].max(initial=0)).any():
            statistic = float((trend[used] @ vectors[:, told]) ** 2 @ (1 / values[told]))
            df = int(told.sum())
            p_value = float(special.chdtrc(df, statistic))
            tests.append(TrendTest(term=term, statistic=statistic, df=df, p_value=p_value))
    return tests


def _exact(rows: FollowUp, index: RiskIndex, risk: Array) -> Baseline:
    """Of rows in order."""
    ones, events = np.ones((len(risk), 1)), index.events
    totals = RiskTotals(
        events=events, at_risk=index.at_risk(risk, ones), dying=index.dying(risk, ones)
    )
    cumulative = np.append(index.running(Efron(totals).hazard), 0)
    ends = np.flatnonzero(np.diff(rows.stratum, append=-1))
    return Baseline.of(
        [events.strata, rows.stratum[ends]],
        [events.times, rows.stop[ends]],
        [cumulative[:-1], cumulative[index.last[ends]]],
    )


def _on_grid(totals: RiskTotals, grid: times.Grid) -> Baseline:
    """An interval's events lie on both sides of the time that they were rounded to."""
    events, hazard = totals.events, Efron(totals).hazard
    strata, knots, values = [], [], []
    for stratum in np.unique(events.strata):
        own, cells = events.strata == stratum, grid.counts[int(stratum)].sum(axis=0).nonzero()[0]
        first, last = events.times[own][[0, -1]]
        start, end = min(cells[0] * grid.step, first), max((cells[-1] + 1) * grid.step, last)
        knots.append(np.array([start, *events.times[own], end]))
        values.append(np.array([0, *(hazard[own].cumsum() - hazard[own] / 2), hazard[own].sum()]))
        strata.append(np.full(len(knots[-1]), stratum))
    return Baseline.of(strata, knots, values, interpolated=True)
