"""Kaplan-Meier curves by group, and the log-rank test."""

from collections.abc import Iterator
from functools import reduce
from typing import Any, Self

import numpy as np
from pydantic import model_validator

from fedfit_common.errors import DataError, StudyError
from fedfit_common.protocol.setup import Open
from fedfit_common.study.definition import Study
from fedfit_common.study.formulas.tokens import Tokens
from fedfit_common.study.plan import Plan
from fedfit_common.survival.follow_up import ALWAYS
from fedfit_server.analyses.agreement import agree
from fedfit_server.analyses.base import Analysis, Download
from fedfit_server.federation.federation import Federation
from fedfit_server.federation.rounds import Round
from fedfit_server.methods.cox import times
from fedfit_server.results.curves import Curves, LogRank
from fedfit_server.results.life_table import Curve

MAX_GROUPS = 100
_EVERYONE = "All"


class KaplanMeier(Analysis[Curves]):
    """The formula's columns make the groups, as in Surv(time, status) ~ sex."""

    kind, action, result_type = "survival", "Draw survival curves", Curves
    downloads = {
        "curves.json": Download("JSON", "application/json", Curves.model_dump_json),
        "curves.csv": Download("CSV", "text/csv", Curves.to_csv),
    }

    @model_validator(mode="after")
    def _names_groups(self) -> Self:
        _stratified(self.study)
        return self

    def run(self, federation: Federation) -> Curves:
        study, notes = _stratified(self.study), list[str]()
        plan = agree(federation, study, notes)
        facts = federation.exchange([Open(plan=plan)]).facts
        if any(said["guarded"] for said in facts.values()):
            curves = list(_on_grid(federation, plan, notes))
        else:
            curves = list(_exact(federation, plan))
        formula = study.terms()
        assert formula is not None
        return Curves(
            formula=str(self.study.formula),
            time=formula.times[-1].label,
            event=f"{study.outcome} = {plan.event}" if plan.event else formula.response.label,
            curves=curves,
            log_rank=_log_rank(curves),
            notes=notes,
        )

    def caption(self) -> str:
        return "Survival curves"

    @staticmethod
    def show(result: Curves) -> Curves:
        return result

    def figures(self, result: Curves | None, rounds: list[Round]) -> dict[str, Any]:
        return {"survival": result.figure()} if result else {}


def _stratified(study: Study) -> Study:
    """With the formula's terms as strata, which is how sites tell groups apart."""
    formula = study.terms()
    if formula is None or not formula.times:
        raise StudyError("survival curves need a formula such as Surv(time, status) ~ group")
    if study.weights or study.cluster:
        raise StudyError("survival curves take no weights or cluster")
    simple = all(len(term) == 1 and term[0].groups for term in formula.terms)
    if not simple or formula.uses_rest or formula.offsets or (formula.terms and formula.strata):
        raise StudyError(
            "the groups of survival curves are columns, cut() or conditions in I(), joined by +"
        )
    if not formula.terms:
        return study
    response, groups = Tokens(str(study.formula)).split("~")
    listed = ",".join(Tokens(groups).split("+")).strip()
    return study.model_copy(update={"formula": f"{response}~ strata({listed})"})


def _exact(federation: Federation, plan: Plan) -> Iterator[Curve]:
    apart = plan.study.site_strata
    rows, *_ = times.histories(federation, apart=apart)
    if len(codes := np.unique(rows.stratum)) > MAX_GROUPS:
        raise DataError(f"there are over {MAX_GROUPS} groups; band a number as in cut(age, [65])")
    for code in codes:
        start, stop, _, status = rows.take(rows.stratum == code)
        when, place = np.unique(np.append(stop, start[start > ALWAYS]), return_inverse=True)
        ended, entered = np.split(place, [len(stop)])
        stratum, site = divmod(int(code), len(federation.links) if apart else 1)
        names = [plan.stratum(stratum), f"site={federation.links[site].name}" * apart]
        yield Curve(
            group=", ".join(filter(None, names)) or _EVERYONE,
            times=when,
            events=np.bincount(ended, status, len(when)),
            censored=np.bincount(ended, 1 - status, len(when)),
            entries=np.bincount(entered, minlength=len(when)),
        )


def _on_grid(federation: Federation, plan: Plan, notes: list[str]) -> Iterator[Curve]:
    if plan.study.site_strata:
        raise StudyError("served sites give no curves by site(); choose one with `sites`")
    grid = times.grid(federation, wide=False)
    notes.append(grid.note + " The curves fall evenly within each.")
    if any(federation.covers):
        notes.append(
            "Not exact: beside an earlier study these counts would have singled out a patient, so "
            "the sites moved times by up to one interval and counts by a few patients."
        )
    for code, counts in enumerate(grid.counts.clip(0)):
        counts[:2, -1] = (
            0,
            counts[:2, -1].sum(),
        )  # follow-up ends with the cell that has no end
        if len(cells := np.flatnonzero(counts.sum(axis=0) > 1e-6)):
            events, censored, entries = counts[:, : cells[-1] + 1]
            yield Curve(
                group=plan.stratum(code) or _EVERYONE,
                times=grid.step * np.arange(1, cells[-1] + 2),
                events=events,
                censored=censored,
                entries=entries,
                step=grid.step,
            )


def _log_rank(curves: list[Curve]) -> LogRank | None:
    from scipy import special  # slow to import

    when = reduce(np.union1d, (curve.times[curve.events > 0] for curve in curves))
    events = np.zeros((len(curves), len(when)))
    for line, curve in zip(events, curves, strict=True):
        line[np.searchsorted(when, curve.times[curve.events > 0])] = curve.events[curve.events > 0]
    risk = np.maximum([curve.facing(when) for curve in curves], events)
    deaths, total = events.sum(axis=0), risk.sum(axis=0)
    shares, spread = risk / total, deaths * (total - deaths) / np.maximum(total - 1, 1)
    excess = events.sum(axis=1) - shares @ deaths
    variance = np.diag(shares @ spread) - shares * spread @ shares.T
    values, vectors = np.linalg.eigh(variance)
    if not (told := values > 1e-9 * max(spread.sum(), 1)).any():
        return None
    statistic, df = float((excess @ vectors[:, told]) ** 2 @ (1 / values[told])), int(told.sum())
    return LogRank(statistic=statistic, df=df, p_value=float(special.chdtrc(df, statistic)))
