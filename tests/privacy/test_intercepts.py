"""A random intercept's sums, and a dispersion's: each leak works with the guards off only."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import fedfit
from fedfit_common.errors import DataError, Refused
from fedfit_common.families import NegativeBinomial, Poisson, Squared
from fedfit_common.protocol.fitting import Dispersion, Intercepts, Point
from tests.methods.test_negative_binomial import STAYS
from tests.methods.test_random_intercepts import GLMER, KINDS, LMER, assert_as_in_r, wards
from tests.privacy.helpers import GUARDS_OFF, Sites
from tests.support import shared_data

VARIANCES = np.geomspace(1e-3, 10, 12)


def ladder(sites, family, formula, **study):
    """The gradient of a model with no columns, at each variance."""
    run = sites.open(formula=formula, **{family.key: family.kind}, **study)
    at = Point(loss=family, coef=np.zeros(0))
    asked = (Intercepts(at=at, variance=v) for v in VARIANCES)
    return np.array([run.ask(question)["gradient"][0] for question in asked])


def totals(gradients, sizes):
    """Of the responses in the groups of each size, for least squares."""
    return np.linalg.lstsq(-1 / (1 + np.outer(VARIANCES, sizes)), gradients)[0]


def counts(gradients, sizes):
    """The same for Poisson's, by trying totals until their gradients match."""
    u = np.linspace(-4, 5, 400)[:, None, None]

    def mismatch(guess):
        chance = special.softmax(guess * u - sizes * np.exp(u) - u**2 / 2 / VARIANCES[:, None], 0)
        return -(chance * u).sum(axis=(0, 2)) / VARIANCES - gradients

    return optimize.least_squares(mismatch, 3.0 * sizes, gtol=1e-14, max_nfev=60).x


def by_site(table):
    return [rows for _, rows in table.groupby("site")]


@pytest.mark.parametrize(("family", "solve"), [(Squared(), totals), (Poisson(), counts)])
@pytest.mark.parametrize("masked", [False, True])
def test_the_intercept_of_a_ward_with_one_patient(family, solve, masked):
    table = wards(family.kind, [1, *[20] * 2, *[50] * 6], 0.1, level=1)
    table["y"] = np.where(
        table.ward, np.round(table.groupby(table.ward > 2).y.transform("mean")), 9
    )
    parts, sizes = by_site(table) if masked else [table], np.array([1, *[20] * 2, *[50] * 6])

    def guess(**policy):
        gradients = ladder(Sites(parts, **policy), family, "y ~ (1 | ward)")
        return solve(gradients, sizes)[0]

    assert guess(**GUARDS_OFF) == pytest.approx(9, abs=0.05)
    assert abs(guess() - 9) > 3


def test_the_intercept_of_the_only_patient_with_so_many_visits():
    table = wards("squared", [9, *[1, 2, 3] * 20], 2)
    secret = table.y[table.ward == 0].sum()

    def guesses(*sizes, **policy):
        sites = Sites([table], id_column="ward", **policy)
        return totals(ladder(sites, Squared(), "y ~ (1 | ward)"), [1, 2, *sizes])[2:]

    assert guesses(3, 9, **GUARDS_OFF)[1] == pytest.approx(secret)
    assert abs(guesses(3, 9)[1] - secret) > 1
    borrowed = (20 * 3**2 + 9**2) / (20 * 3 + 9)  # knowing that, one finds a total of 21 patients
    assert guesses(borrowed) == pytest.approx(table.y[(table.ward % 3 == 0)].sum())


def test_two_studies_that_differ_by_one_patient_at_each_site():
    """Five patients differ in all, but the sites' sizes tell their totals apart."""
    sizes = np.array([12, 30, 80, 200, 500])
    table = wards("squared", sizes, 1).assign(site=lambda rows: rows.ward)
    table["x"] = table.groupby("site").cumcount()
    secrets = table[table.x == 0].sort_values("site").y

    def guess(**policy):
        sites, formula = Sites(by_site(table), **policy), "y ~ (1 | site())"
        whole = totals(ladder(sites, Squared(), formula), sizes)
        return whole - totals(ladder(sites, Squared(), formula, where="x > 0"), sizes - 1)

    np.testing.assert_allclose(guess(**GUARDS_OFF), secrets, atol=1e-6)
    assert np.abs(guess() - secrets).mean() > 0.3


def test_a_dispersions_slope_at_a_far_estimate_gives_no_maximum():
    table = wards("poisson", [100], 0)
    at = Point(loss=NegativeBinomial(dispersion=0), coef=[12])

    def guess(**policy):
        run = Sites([table], **policy).open(formula="y ~ x", family="negative_binomial")
        return np.log(-2 * run.ask(Dispersion(at=at))["slope"]) / 24

    table.loc[table.x.idxmax(), "x"] += 0.5
    assert guess(**GUARDS_OFF) == pytest.approx(table.x.max(), abs=1e-3)
    with pytest.raises(Refused, match="nearly all the weight"):
        guess()


def test_a_site_of_two_patients_has_no_other_group_to_hide_among():
    table = wards("squared", [2, 40, 50, 60], 1).assign(site=lambda rows: rows.ward)
    with pytest.raises(Refused, match=r"\(1 \| site\(\)\) sets fewer than 3 patients apart"):
        Sites(by_site(table)).fit(formula="y ~ x + (1 | site())")


def test_a_study_without_a_random_intercept_gets_none_of_its_sums():
    with pytest.raises(Refused, match="no random intercept"):
        ladder(Sites([wards("squared", [30], 1)]), Squared(), "y ~ 1")


def test_only_the_labels_of_large_groups_leave():
    table = wards("squared", [1, *[8] * 14], 1)
    with pytest.raises(DataError, match="must lie within one site"):
        Sites(by_site(table.assign(ward=table.ward // 3))).fit(formula="y ~ x + (1 | ward)")
    for policy, listed in ({}, 14), ({"id_column": "ward"}, 0), ({"max_levels": 10}, 0):
        sites = Sites([table], **policy)
        with suppress(Refused):
            sites.fit(formula="y ~ x + (1 | ward)")
        [survey] = (reply.facts for _, reply in sites.links[0].seen if "kinds" in reply.facts)
        assert len(survey["groups"]) == listed


@pytest.mark.parametrize("kind", KINDS)
def test_patients_with_any_number_of_visits_are_fitted_within_their_cover(kind):
    table = wards(kind, np.random.default_rng(0).geometric(0.3, 300), 1)
    study = {"formula": "y ~ x + w + (1 | ward)"} | KINDS[kind]
    served = fedfit.Model(Sites(by_site(table), id_column="ward").fit(**study))
    found, exact = served.summary().to_frame(), fedfit.fit(study, table).summary().to_frame()
    assert served.converged and served.n_rounds <= 25 and 0 < served.result.cover <= 0.3
    assert (abs(found.estimate - exact.estimate) < 0.3 * exact.std_error).all()


@pytest.mark.slow
def test_a_fit_that_cover_swamps_is_not_called_converged():
    rng = np.random.default_rng(29)  # one patient has a large share of all the counts
    sizes = rng.geometric(rng.uniform(0.1, 0.5), rng.choice([30, 60, 120]))
    study, reasons = {"formula": "y ~ x + w + (1 | ward)", "family": "poisson"}, []
    for _ in range(3):  # with some secrets the cover throws the fit so far that a site refuses
        with suppress(Refused):
            sites = Sites(by_site(wards("poisson", sizes, 0.5, 29)), id_column="ward")
            reasons.append(sites.fit(**study).estimates[0].reason)
    assert reasons and all("cover swamps" in reason for reason in reasons)


def test_seventeen_hospitals_give_the_exact_fits():
    table = pd.read_csv(shared_data("azpro.csv"))
    sites = Sites([rows for _, rows in table.groupby("hospital")])
    for study, values in LMER, GLMER:
        formula = study["formula"].replace("hospital", "site()")
        assert_as_in_r(fedfit.Model(sites.fit(**study | {"formula": formula})), *values)
    model = fedfit.Model(sites.fit(**STAYS))
    assert model.statistics["theta"] == pytest.approx(6.246012, abs=1e-4) and model.n_rounds <= 25
