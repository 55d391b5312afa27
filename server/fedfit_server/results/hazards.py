"""What a Cox fit has beside its coefficients."""

from typing import Self

import numpy as np

from fedfit_common.schema import Array, Schema
from fedfit_server.results.layout import Section, Table, p_value


class TrendTest(Schema):
    """That a term's hazard ratio is the same at all times: chi-squared."""

    term: str
    statistic: float
    df: int
    p_value: float


class Baseline(Schema):
    """The cumulative hazard at the covariates' means, ascending by stratum and then by time.

    A stratum's last time is the end of its follow-up. With `strata(site())` a stratum's code is
    the plan's times the number of sites, plus the site's place.
    """

    strata: Array
    times: Array
    cumulative: Array
    interpolated: bool = False
    """Whether it rises evenly between its times, and not in steps at them."""

    @classmethod
    def of(
        cls,
        strata: list[Array],
        times: list[Array],
        values: list[Array],
        interpolated: bool = False,
    ) -> Self:
        stratum, time, value = map(np.concatenate, (strata, times, values))
        order = np.argsort(stratum, kind="stable")
        return cls(
            strata=stratum[order],
            times=time[order],
            cumulative=value[order],
            interpolated=interpolated,
        )

    def at(self, stratum: float, times: Array) -> Array:
        """NaN beyond the stratum's follow-up."""
        own = slice(*(np.searchsorted(self.strata, stratum, side) for side in ("left", "right")))
        knots, values = self.times[own], self.cumulative[own]
        if not len(knots):
            return np.full(len(times), np.nan)
        if self.interpolated:
            return np.asarray(np.interp(times, knots, values, right=np.nan))
        steps = np.append(0, values)[np.searchsorted(knots, times, "right")]
        return np.asarray(np.where(times > knots[-1], np.nan, steps))


class Survival(Schema):
    events: int
    concordance: float | None = None
    """Harrell's. On served sites it is of the pairs of patients at one site."""
    tests: list[TrendTest] = []
    baseline: Baseline | None = None
    step: float | None = None
    """The least interval to which sites rounded the times, if they did."""

    def add_to(self, section: Section, guarded: bool) -> None:
        section.facts["Events"] = f"{self.events:,}"
        rows = [
            [t.term, f"{t.statistic:.2f}", str(t.df), p_value(t.p_value)] for t in self.tests[-200:]
        ]
        if rows:
            caption = "Test of proportional hazards"
            section.tables.append(Table(["", "chi2", "df", "P>chi2"], rows, caption))
        section.remarks.append("Tied times follow Efron's method.")
        if guarded and self.concordance is not None:
            section.remarks.append("Concordance is among patients of the same site, and rounded.")
