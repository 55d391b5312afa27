"""Each known way in which sums give a row away: it does with the guards off, and not otherwise.
These need a server that words its own questions; test_analyst.py has those open to anyone.

A leak is a function of an `Analyst`, and returns the covariates that it worked out.
"""

import itertools
from contextlib import suppress
from functools import cache, partial

import numpy as np
import pytest

from fedfit_client.data.arrays import Arrays
from fedfit_common.errors import Refused
from fedfit_common.families import Huber, Quantile
from fedfit_common.protocol import triangle
from fedfit_common.protocol.fitting import Gradient, Hessian, Point
from tests.privacy.helpers import DECOYS, GUARDS_OFF, Sites, arrays, sample, smooth

X, Y = sample(300)
WIDE = sample(12, columns=20)
ONES = np.ones(3)


WAYS = ["one run", "studies", "restarts", "refreshes", "masked", DECOYS]


class Analyst:
    """Asks each question in one run or in a study of its own. Between studies the sites may
    restart, get a new export, or answer others."""

    def __init__(self, sites, way, **study):
        self.sites, self.way, self.study = sites, way, study
        self.run, self.asked = None, 0

    def open(self, plan=None, **study):
        self.asked += 1
        self.sites.pass_time(self.way, self.asked)
        self.run = self.sites.open(plan=plan, name=f"study {self.asked}", **self.study | study)
        return self.run.opened.sums[0]

    def ask(self, question):
        if self.run is None or self.way not in ("one run", "masked"):
            self.open()
        return self.run.ask(question)

    def gradient(self, loss, intercept, coef=ONES):
        at = Point(loss=loss, coef=coef, intercept=intercept)
        return self.ask(Gradient(at=at))["gradient"]

    def hessian(self, at=None):
        return triangle.unpack(self.ask(Hessian(at=at))["hessian"])


def row_of(z):
    return z[1:] / z[0]


def bisect(rows_below, low, high):
    """Narrow two intercepts around a single row."""
    below, above = rows_below(low), rows_below(high)
    while high - low > 1e-4:
        middle = rows_below(at := (low + high) / 2)
        if round(middle[0] - below[0]):
            high, above = at, middle
        else:
            low, below = at, middle
    return row_of(above - below)


@cache
def dhsqr_questions():
    """Those of an honest run over ten sites."""
    sites = Sites(arrays(*[300] * 10), methods=["dhsqr"], **GUARDS_OFF)
    sites.fit(method="dhsqr", quantile=0.5, penalty="lasso")
    asked = [question for request, _ in sites.links[1].seen for question in request.questions]
    return [q for q in asked if isinstance(q, Gradient) and not q.at.loss.bandwidth]


def ordinary_dhsqr(analyst):
    gradients = [
        analyst.gradient(q.at.loss, q.at.intercept - q.center @ q.at.coef, q.at.coef)
        for q in dhsqr_questions()
    ]
    steps = [b - a for a, b in itertools.combinations(gradients, 2)]
    return [row_of(step) for step in steps if abs(round(step[0])) == 1]


def check_loss(analyst, bandwidth=0):
    return bisect(partial(analyst.gradient, Quantile(quantile=0.5, bandwidth=bandwidth)), -1, 1)


def huber_kink(analyst):
    def unclipped(intercept):
        ends = [analyst.gradient(Huber(threshold=1.3), intercept + h) for h in (0, 1e-6)]
        return (ends[1] - ends[0]) / 1e-6

    return bisect(unclipped, 0, 0.5)


def narrow_kernel(analyst):
    return [row_of(analyst.hessian(smooth(at, 0.001).at)[0]) for at in (0.25, 0.5, 0.75, 1)]


def far_estimate(analyst):
    return [row_of(analyst.hessian(smooth(at, 0.2).at)[0]) for at in (-6, -5, -4, 6, 5, 4)]


def one_clipped_row(analyst):
    """The second difference of two gradients from what the Gram matrix predicts."""
    loss = Huber(threshold=np.sort(np.abs(Y - X @ ONES))[-2:].mean())
    before, after = (analyst.gradient(loss, intercept) for intercept in (0, 1e-4))
    return row_of(analyst.hessian()[0] - (after - before) / 1e-4)


def wide_hessian(analyst):
    """Two Hessians of fewer rows than columns are diagonal in the basis of those rows."""
    plain, weighted = (analyst.hessian(at) for at in (None, smooth(0, 9, np.zeros(20)).at))
    values, vectors = np.linalg.eig(weighted @ np.linalg.pinv(plain, 1e-10))
    return row_of(vectors[:, values.real.argmax()].real)


def two_rows_in_a_kernel(analyst):
    """Their products have rank 2, and both rows are on the line through their mean."""
    residuals = np.sort(Y - X @ ONES)
    low, high = residuals[np.diff(residuals).argmin() :][:2]
    products = analyst.hessian(smooth((low + high) / 2, high - low).at)
    mean = row_of(products[0])
    values, vectors = np.linalg.eigh(products[1:, 1:] / products[0, 0] - np.outer(mean, mean))
    return mean + values[-1] ** 0.5 * vectors[:, -1]


def rare_level(analyst):
    return analyst.hessian()[4, 1:4]


def weight_within_a_level(analyst):
    """All other rows carry weight, but of the level's 60 rows only one does."""
    return row_of(analyst.hessian(smooth(0, 0.15, [1, 1, 1, 3.6]).at)[4, :4])


def extreme(analyst):
    """A far-off value for the one gap makes that row the column's maximum."""
    analyst.open({"fills": {"gap": 1e9}})
    return row_of(triangle.unpack(analyst.run.ask(Hessian())["hessian"])[4, :4])


def two_fills(analyst):
    rows = []
    for fill in (0, 1):
        analyst.open({"fills": {"gap": fill}})
        rows.append(triangle.unpack(analyst.run.ask(Hessian())["hessian"])[4, :4])
    return row_of(rows[1] - rows[0])


def two_studies(analyst):
    full, less = (analyst.open(formula=f"y ~ a + b + c{more}")["x"] for more in ("", " + gap"))
    return full - less[:3]


FILLED = {"formula": "y ~ a + b + c + gap", "missing": "mean"}
LEAKS = {
    ordinary_dhsqr: {"method": "dhsqr", "quantile": 0.5},
    check_loss: {"method": "dhsqr", "quantile": 0.5},
    partial(check_loss, bandwidth=1e-12): {},
    huber_kink: {},
    narrow_kernel: {},
    far_estimate: {},
    one_clipped_row: {},
    wide_hessian: {},
    two_rows_in_a_kernel: {},
    rare_level: {"formula": "y ~ a + b + c + rare"},
    weight_within_a_level: {"formula": "y ~ a + b + c + common"},
    extreme: FILLED,
    two_fills: FILLED,
    two_studies: {},
}
each_leak = pytest.mark.parametrize("leak", LEAKS, ids=lambda f: getattr(f, "__name__", "sharp"))


def attempt(leak, way, folder=None, **settings):
    """How near the leak came to a row, in the covariate that it missed by most."""
    x, y = WIDE if leak is wide_hessian else (X, Y)
    study, number = LEAKS[leak], np.arange(len(y))
    parts = [slice(i, None, 3) for i in range(3)] if way == "masked" else [slice(None)]
    data = [Arrays(x[part], y[part]) for part in parts]
    if "formula" in study or leak is two_studies:
        gap = np.where(number == 7, np.nan, np.sin(number))
        columns = dict(zip("abc", x.T, strict=True)) | {"y": y, "gap": gap}
        columns |= {"rare": 1.0 * (number == 7), "common": 1.0 * (number % 5 == 0)}
        data = [{name: values[part] for name, values in columns.items()} for part in parts]
    try:
        with np.errstate(all="ignore"):
            found = leak(Analyst(Sites(data, folder, **settings), way, **study))
    except Refused:
        return np.inf
    return np.abs(np.reshape(found, (-1, 1, x.shape[1])) - x).max(axis=2).min(initial=np.inf)


@each_leak
@pytest.mark.parametrize("way", ["one run", "refreshes", "masked"])
def test_with_the_guards_off_a_row_is_recovered(leak, way):
    assert attempt(leak, way, methods=["newton", "dhsqr"], **GUARDS_OFF) < 1e-3


@each_leak
@pytest.mark.parametrize("way", WAYS)
def test_the_defaults_stop_it(leak, way, tmp_path):
    """Any point lies about 0.2 from one of 300 rows."""
    assert not attempt(leak, way, tmp_path if way == "restarts" else None) < 0.01


@pytest.mark.parametrize("leak", [ordinary_dhsqr, check_loss])
@pytest.mark.parametrize("way", WAYS)
def test_consent_to_a_method_does_not_lift_the_guards(leak, way, tmp_path):
    assert not attempt(leak, way, tmp_path, methods=["dhsqr"]) < 0.01


@pytest.mark.parametrize("count", [1, 3])
def test_a_difference_of_one_part_in_a_million_million_counts(count):
    """A narrow bump on smooth scores: the last digits of two sums would still show the row."""
    sites = Sites([Arrays(X[i::count], Y[i::count]) for i in range(count)])
    run, edge = sites.open(), np.max(Y - X @ ONES)
    run.ask(smooth(intercept=edge + 1, bandwidth=1e-3))  # every score is the same
    run.ask(smooth(intercept=edge + 6.7e-3, bandwidth=1e-3))  # but one, by 1e-11
    assert run.covers[-2] == 0 < run.covers[-1]


@pytest.mark.parametrize("size", [2, 5, 17])
def test_the_server_never_reads_a_total_that_singles_out_a_small_sites_patient(size):
    sites = Sites([Arrays(X[:size], Y[:size]), *(Arrays(X[k:][::2], Y[k:][::2]) for k in (20, 21))])
    run, residual = sites.open(), Y[0] - X[0] @ ONES
    before = run.ask(smooth(residual - 1e-7, 1e-9))["gradient"]
    seen = len(sites.links[0].seen)
    with suppress(Refused):
        after = run.ask(smooth(residual + 1e-7, 1e-9))["gradient"]
        assert np.abs(row_of(after - before) - X[0]).max() > 0.01
    assert not all(link.seen[seen][1].masked for link in sites.links)


def covers_alone(analyst):
    """The threshold at which cover begins is the largest residual, which is linear in a row."""

    def largest(coef):
        low, high = 13, 14
        while high - low > 1e-5:
            analyst.gradient(Huber(threshold=(middle := (low + high) / 2)), 10, coef)
            low, high = (middle, high) if analyst.run.covers[-1] else (low, middle)
        return high

    return (np.array([largest(ONES + 0.03 * step) for step in np.eye(3)]) - largest(ONES)) / 0.03


OUTLYING = np.where(np.arange(300) == 7, X[7] @ ONES - 3.6, Y)


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_where_cover_begins_does_not_locate_a_row(way, tmp_path):
    parts = [slice(i, None, 3) for i in range(3)] if way == "masked" else [slice(None)]
    sites = Sites([Arrays(X[part], OUTLYING[part]) for part in parts], tmp_path)
    with suppress(Refused):
        assert np.abs(covers_alone(Analyst(sites, way)) - X[7]).max() > 0.1


def test_it_would_if_sites_forgot_what_they_had_covered():
    class Forgetful(Analyst):
        def ask(self, question):
            self.run = Sites([Arrays(X, OUTLYING)]).open()
            return self.run.ask(question)

    np.testing.assert_allclose(covers_alone(Forgetful(None, "")), X[7], atol=1e-3)


def test_questions_that_single_out_a_patient_again_and_again_are_refused_and_no_others():
    analyst = Analyst(sites := Sites([Arrays(X, OUTLYING)]), "studies")
    with pytest.raises(Refused, match="probing: "):
        for threshold in np.linspace(13.5, 13.2, 24):
            analyst.gradient(Huber(threshold=threshold), 10)
    assert sites.fit(quantile=0.5).exact
