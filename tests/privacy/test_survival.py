"""Times to an event on guarded sites: near the pooled answer, and no patient's time given away."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import least_squares

import fedfit
from fedfit_client.privacy.guards import intervals
from fedfit_client.privacy.guards.patients import Patients
from fedfit_common.errors import Refused, StudyError, UnknownStudy
from fedfit_common.families.cox import Cox
from fedfit_common.protocol.fitting import Point
from fedfit_common.protocol.risk import EventTimes
from fedfit_common.protocol.survival import EVENT, Histories, LifeTable, RiskSets
from fedfit_server.analyses.agreement import agree
from fedfit_server.analyses.fit import fit
from fedfit_server.analyses.survival import KaplanMeier
from fedfit_server.federation.federation import Federation, Journal
from fedfit_server.methods.problem import open_problem
from tests.methods.cohorts import LUNG, cohort, lung
from tests.privacy.helpers import GUARDS_OFF, Sites

COX = "Surv(time, status) ~ x + z"


def sites(table, count=3, **policy):
    return Sites([table[index::count] for index in range(count)], **policy)


def curves(served, formula, **study):
    return KaplanMeier(study=fedfit.Study(formula=formula, **study)).run(Federation(served.links))


def distance(result, formula, table, split_by=None):
    """From the fit of own data, in its standard errors; and the ratio of the standard errors."""
    ours = fedfit.Model(result).summary().to_frame()
    exact = fedfit.fit(formula, table, split_by=split_by).summary().to_frame()
    shift = (ours.estimate - exact.estimate) / exact.std_error
    return shift.abs().max(), (ours.std_error / exact.std_error).to_numpy()


def opened(served, formula=COX):
    federation = Federation(served.links)
    open_problem(federation, agree(federation, fedfit.Study(formula=formula), []))
    return federation


def test_lung_over_its_18_institutions():
    served = Sites([rows for _, rows in lung().groupby("inst")])
    result = served.fit(formula=f"{LUNG} + strata(site())", covariance="model")
    frame = fedfit.Model(result).summary().to_frame()
    np.testing.assert_allclose(frame.estimate, [0.009561, -0.547357, 0.597253], atol=1e-5)
    np.testing.assert_allclose(frame.std_error, [0.010292, 0.181845, 0.137823], atol=1e-5)
    assert len(result.rounds) <= 12
    assert result.estimates[0].statistics["concordance"] == pytest.approx(0.666, abs=0.005)
    with pytest.raises(StudyError, match="keep their baseline"):
        fedfit.Model(result).predict_survival(lung(), [180])

    result = served.fit(formula=LUNG)
    shift, ratio = distance(result, LUNG, lung())
    assert shift < 0.25 and ratio == pytest.approx(1, abs=0.05) and len(result.rounds) <= 12
    assert not result.exact
    survival = fedfit.Model(result).predict_survival(lung()[:2], [180, 360])
    np.testing.assert_allclose(survival, [[0.640, 0.305], [0.770, 0.499]], atol=0.02)

    survival = curves(served, "Surv(time, status) ~ sex").at([180, 360, 720]).survival
    expected = [0.646584, 0.362221, 0.079647, 0.842402, 0.560428, 0.218438]
    errors = [0.04103, 0.04418, 0.02816, 0.03868, 0.05856, 0.06409]
    assert np.abs((survival - expected) / errors).max() < 0.5


@pytest.mark.parametrize("count", [2, 3], ids=["each alone", "under masks"])
@pytest.mark.parametrize("late", [False, True])
def test_strata_and_late_entry_stay_near_the_pooled_answer(count, late):
    table = cohort(900, 4, wards=2, late=late)
    served, response = sites(table, count), f"Surv({'start, ' * late}time, status)"
    formula = f"{response} ~ x + z + strata(ward)"
    assert distance(served.fit(formula=formula), formula, table)[0] < (0.8 if late else 0.4)
    ours = curves(served, f"{response} ~ ward").at([100, 300])
    exact = fedfit.survival(f"{response} ~ ward", table).at([100, 300])
    assert ((ours.survival - exact.survival) / (exact.upper - exact.lower)).abs().max() < 1 / 8


def test_errors_clustered_by_site():
    table, study = cohort(800, 8), {"formula": COX, "cluster": "site"}
    ratio = distance(sites(table, 8).fit(**study), study, [table[i::8] for i in range(8)])[1]
    assert ratio == pytest.approx(1, abs=0.15)


def test_likelihoods_compare_unless_cover_moved_the_times():
    table = cohort(300, 9).assign(age=np.arange(300))
    served, formulas = sites(table), ["Surv(time, status) ~ x", COX]
    exact = fedfit.compare(*(fedfit.fit(formula, table) for formula in formulas))
    rounded = fedfit.compare(*(fedfit.Model(served.fit(formula=formula)) for formula in formulas))
    assert rounded.statistic == pytest.approx(exact.statistic, 0.2)
    covered = [fedfit.Model(served.fit(formula=formula, where="age != 7")) for formula in formulas]
    with pytest.raises(StudyError, match="moved this model's times"):
        fedfit.compare(*covered)


def test_a_cross_validated_scad_fit():
    table = cohort(600, 5)
    result = sites(table).fit(formula=f"{COX} + u", penalty="scad", alpha="cv")
    assert result.converged
    np.testing.assert_allclose(result.estimates[0].coef, [0.5, -0.7, 0], atol=0.2)


def test_a_site_that_restarts_rounds_its_times_again(tmp_path):
    served = Sites([cohort(100, seed) for seed in range(3)], tmp_path)
    expected = served.fit(formula=COX).estimates[0].coef

    class Restart(Journal):
        def record(self, round, totals):
            if round.number == 7:
                served.restart(1)

    result = fit(Federation(served.links, journal=Restart()), fedfit.Study(formula=COX))
    np.testing.assert_allclose(result.estimates[0].coef, expected, atol=1e-3)


def with_a_lone_death():
    """Patient 0 dies long after the deaths before, and long before those after."""
    table = cohort(150, 6).assign(time=lambda t: np.where(t.time > 400, t.time + 600, t.time))
    table.loc[0, ["time", "status", "x"]] = 713, 1, 1.2345
    return table


@pytest.mark.parametrize("count", [1, 3])
def test_the_only_death_of_an_interval_gives_away_neither_its_time_nor_its_covariates(count):
    def leaks(**policy):
        federation = opened(sites(with_a_lone_death(), count, **policy))
        counts = federation.ask(LifeTable(step=20, wide=True))["counts"][0, EVENT]
        times, at = np.arange(10.0, 3000, 20), Point(loss=Cox(), coef=[0, 0])
        events = EventTimes(strata=0 * times, times=times, counts=0 * times + 2)
        some = [  # in pieces, as no reply may be larger than its rows allow
            federation.ask(RiskSets(at=at, events=piece, columns=[0]))
            for piece in (
                EventTimes(
                    **{
                        key: value[j : j + 50]
                        for key, value in vars(events).items()
                        if value is not None
                    }
                )
                for j in (0, 50, 100)
            )
        ]
        dying = np.vstack([sums["dying"] for sums in some])
        leaving = np.vstack([-np.diff(sums["at_risk"], axis=0) for sums in some])
        sums = np.vstack([dying, leaving])
        timed = counts[35] > 0.5 and not counts[33:35].any()
        return timed, np.isclose(sums[:, 1], 1.2345, 1e-3).any(), sums[sums[:, 0] > 0.5, 0].min()

    assert leaks(**GUARDS_OFF) == (True, True, pytest.approx(1))
    timed, covariate, fewest = leaks()
    assert not timed and not covariate and fewest > 4.9


def test_the_rounds_of_a_fit_cannot_be_solved_for_an_intervals_patients(monkeypatch):
    def miss():
        table = cohort(150, 7).assign(time=lambda t: t.time + 40)
        table.loc[:4, ["time", "status"]] = 5, 1
        federation, points = opened(sites(table), "Surv(time, status) ~ x"), [0, 0.4, 0.5, 0.55]
        federation.ask(LifeTable(step=20, wide=True))
        events = EventTimes(strata=[0, 0], times=[10, 30], counts=[5, 5])
        questions = [
            RiskSets(at=Point(loss=Cox(), coef=[b]), events=events, columns=[0]) for b in points
        ]
        seen = np.vstack([sums["dying"][0] for sums in federation.exchange(questions).sums])

        def misfit(x):
            return (np.exp(np.outer(points, x)) @ np.column_stack([np.ones(5), x]) - seen).ravel()

        truth = np.sort(table.x[:5])
        found = least_squares(misfit, truth + 0.01, method="lm", xtol=1e-15, ftol=1e-15).x
        return np.abs(np.sort(found) - truth).max()

    assert miss() > 0.03  # though the search starts three times nearer than that
    monkeypatch.setattr(intervals, "BLUR", 0)
    assert miss() < 1e-4


def test_exact_times_never_leave():
    served = sites(cohort(150))
    federation, at = opened(served), Point(loss=Cox(), coef=[0, 0])
    with pytest.raises(Refused, match="never leave"):
        federation.ask(Histories())
    with pytest.raises(UnknownStudy, match="not rounded"):
        events = EventTimes(strata=[0], times=[100], counts=[1])
        federation.ask(RiskSets(at=at, events=events, columns=[0]))
    federation.ask(LifeTable(step=20))
    with pytest.raises(Refused, match="keeps its intervals"):
        federation.ask(LifeTable(step=21))
    with pytest.raises(Refused, match="derived time"):
        curves(served, "Surv(time + 1, status) ~ 1")
    with pytest.raises(Refused, match="own baseline"):
        opened(served, f"{COX} + strata(site())").ask(LifeTable(step=20))


def test_one_patient_cannot_be_made_to_carry_an_interval():
    with pytest.raises(Refused, match="all the hazard of an interval"):
        sites(cohort(600)).fit(formula="Surv(time, status) ~ z + offset(8 * x)")


def test_two_deaths_in_a_group_are_refused():
    table = cohort(150)
    table.loc[table.index[(table.z == 1) & (table.status == 1)][2:], "status"] = 0
    with pytest.raises(Refused, match="fewer than 3 patients"):
        curves(sites(table), "Surv(time, status) ~ z")


def test_a_patients_many_rows_count_once():
    table = cohort(60).assign(id=np.arange(60))
    visits = pd.concat([table, *[table[:1].assign(time=2010, status=1)] * 3])
    served = Sites([visits], id_column="id")
    [curve] = curves(served, "Surv(time, status) ~ 1").curves
    assert curve.events[curve.times > 1500].max(initial=0) < 1


@pytest.mark.slow
def test_curves_with_and_without_a_patient_do_not_place_their_death(monkeypatch):
    def misses():
        for seed in range(12):
            table = cohort(240, seed).assign(age=np.arange(240))
            victim = table[(table.status == 1) & table.time.between(60, 400)].iloc[0]
            served = sites(table)
            [both], [without] = (
                curves(served, "Surv(time, status) ~ 1", where=where).curves
                for where in ((), f"age != {victim.age}")
            )
            size = min(len(both.times), len(without.times))
            extra = np.cumsum(both.events[:size] - without.events[:size])
            step = np.cumsum(extra - 0.5).argmin() + 1  # where a rise from 0 to 1 fits best
            yield abs(both.times[min(step, size - 1)] - both.step / 2 - victim.time) / both.step

    hidden = np.array([*misses()])
    monkeypatch.setattr(Patients, "noise", lambda self, seed: np.zeros(len(self.codes)))
    monkeypatch.setattr(Patients, "partners", lambda *_: [])
    plain = np.array([*misses()])
    assert np.mean(hidden < 1) < 0.5 < np.mean(plain < 1)
