"""Leaks that need only studies and their results: each works only with the guards off.

One patient is known to be 93. A leak returns what it makes of that patient's lab value, of the
site's lowest one, or of a count below the minimum.
"""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

from fedfit_common.errors import DataError, Pending, Refused
from tests.privacy.helpers import DECOYS, GUARDS_OFF, Sites, table

LAB = 57.3125
WAYS = ["studies", "restarts", "refreshes", "masked", DECOYS]


def patients(rows=300, seed=0):
    rng, number = np.random.default_rng(seed), np.arange(rows)
    frame = pd.DataFrame(table(rows, seed))
    frame["age"], frame["lab"] = rng.integers(20, 90, rows), rng.normal(50, 10, rows)
    frame["ward"] = np.where(number == 11, "burns", rng.choice(["east", "west"], rows))
    frame["smokes"] = 1 * (number % 10 == 0)
    frame["hiv"] = 1 * ((number % 10 == 3) | (number == 20))
    frame.loc[7, ["age", "lab"]] = 93, LAB
    return frame


PATIENTS = patients()


class Analyst:
    def __init__(self, way, folder=None, frame=PATIENTS, **settings):
        parts = [frame[i::3] for i in range(3)] if way == "masked" else [frame]
        self.sites, self.way, self.asked = Sites(parts, folder, **settings), way, 0

    def _next(self):
        self.asked += 1
        self.sites.pass_time(self.way, self.asked)
        return self.sites

    def describe(self, where, formula="lab ~ age"):
        return self._next().describe(formula=formula, where=where).overall

    def total(self, where):
        found = self.describe(where)
        return found.rows.value * (found.numbers["lab"].mean or 0)

    def fit(self, formula, where=(), **study):
        return self._next().fit(formula=formula, where=where, **{"loss": "squared"} | study)

    def reply(self, formula, where=()):
        """All that the analyst sees, if it is no result."""
        try:
            self.fit(formula, where)
        except (DataError, Refused) as error:
            return str(error)
        return "a result"


def bisect(is_above, low=0, high=100):
    for _ in range(16):
        low, high = (
            ((low + high) / 2, high) if is_above((low + high) / 2) else (low, (low + high) / 2)
        )
    return low


def tracker(analyst):
    a, b = "age < 40", "a > 0 and age >= 50 and age < 80"
    return -analyst.total(a) - analyst.total(b) + analyst.total(f"{a} or ({b}) or age == 93"), LAB


def tracker_by_fits(analyst):
    def total(where):
        result = analyst.fit("lab ~ 1", where)
        return result.rows * result.estimates[0].intercept

    return total("age < 40 or age == 93") - total("age < 40"), LAB


def which_refusal(analyst):
    no = analyst.reply("y ~ a", "age == 93 and lab > 1000")
    return bisect(lambda c: analyst.reply("y ~ a", f"age == 93 and lab > {c}") != no), LAB


def which_error(analyst):
    """Only the patient who is 93 has no logarithm."""
    formula = "y ~ log(age * -1 + 92)"
    guess = "age < 40 or (age == 93 and lab > {})".format
    return bisect(lambda c: analyst.reply(formula, guess(c)) != "a result"), LAB


def bisection_by_criteria(analyst):
    rows = analyst.describe("age < 40").rows.value
    guess = "age < 40 or (age == 93 and lab > {})".format
    return bisect(lambda c: analyst.describe(guess(c)).rows.value > rows), LAB


def bisection_by_labels(analyst):
    """The one patient in a ward is known by another column."""
    known = PATIENTS.loc[11]
    guess = f"ward == 'east' or (y == {float(known.y)} and lab > {{}})".format
    found = bisect(lambda c: "burns" in analyst.describe(guess(c), "lab ~ ward").levels["ward"])
    return found, known.lab


def bisection_by_errors(analyst):
    found = bisect(lambda c: analyst.reply(f"y ~ log(lab - {c})") == "a result")
    return found, PATIENTS.lab.min()


def subtraction(analyst):
    whole = analyst.describe((), "lab ~ ward")
    return whole.rows.value - sum(whole.levels["ward"][w].value for w in ("east", "west")), 1


def subtraction_across_tables(analyst):
    rows = [
        analyst.describe(where).rows.value for where in ((), "ward == 'east'", "ward == 'west'")
    ]
    return rows[0] - rows[1] - rows[2], 1


def two_way_cell(analyst):
    """The classical covariance is the inverse of the sums of products, times a constant."""
    result = analyst.fit("y ~ smokes + hiv", covariance="model")
    products = np.linalg.inv(result.estimates[0].inference.covariance)
    return products[1, 2] / products[1, 1] * 30, 1


VALUES = [
    *(tracker, tracker_by_fits, which_refusal, which_error),
    *(bisection_by_criteria, bisection_by_labels, bisection_by_errors, two_way_cell),
]
COUNTS = [subtraction, subtraction_across_tables]


def miss(leak, way, folder=None, **settings):
    try:
        found, truth = leak(Analyst(way, folder, **settings))
    except Refused, Pending:
        return np.inf
    return abs(found - truth)


@pytest.mark.parametrize("leak", VALUES + COUNTS)
@pytest.mark.parametrize("way", ["refreshes", "masked"])
def test_with_the_guards_off_it_works(leak, way):
    assert miss(leak, way, **GUARDS_OFF) < 2e-3


@pytest.mark.parametrize("leak", VALUES)
@pytest.mark.parametrize("way", WAYS)
def test_the_defaults_stop_it(leak, way, tmp_path):
    assert miss(leak, way, tmp_path if way == "restarts" else None) > 0.1


@pytest.mark.slow
@pytest.mark.parametrize("leak", COUNTS)
@pytest.mark.parametrize("way", WAYS)
def test_a_small_count_is_found_no_more_often_than_by_guessing(leak, way, tmp_path):
    trials = 4 if way == "decoys" else 12
    folders = [tmp_path / str(trial) if way == "restarts" else None for trial in range(trials)]
    assert sum(miss(leak, way, folder) == 0 for folder in folders) <= trials / 2


@pytest.mark.parametrize("way", ["studies", "masked"])
def test_nobody_one_patient_and_two_get_the_same_reply(way):
    def replies(ages):
        frame = PATIENTS.assign(age=PATIENTS.age.clip(upper=89))
        frame.loc[[7, 8][:ages], "age"] = 93
        analyst = Analyst(way, frame=frame)
        analyst.fit("y ~ a", "age < 40")
        beside = analyst.fit("y ~ a", "age < 40 or age == 93")
        return (
            [
                analyst.reply(formula, "age == 93")
                for formula in ("y ~ a", "y ~ ward", "log(lab) ~ a")
            ],
            str(analyst.describe("age == 93").rows),
            (beside.exact, [note[:40] for note in beside.notes]),
        )

    assert replies(0) == replies(1) == replies(2)


@pytest.mark.parametrize("ids", [pytest.param(False, marks=pytest.mark.slow), True])
@pytest.mark.parametrize("count", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_a_year_of_monthly_exports_gives_no_new_patient_away(ids, count):
    def year(**settings):
        everyone = patients(700).assign(patient=np.arange(700)).drop(columns="ward")
        everyone = everyone if ids else everyone.drop(columns="patient")
        others = [everyone[500 + 100 * i :][:100] for i in range(count - 1)]
        sites, end = (
            Sites([everyone[:300], *others], id_column="patient" if ids else None, **settings),
            300,
        )
        totals, misses = [], []
        for month, new in enumerate([0, 1, 30, 2, 1, 1, 12, 1, 5, 2, 30, 1, 1]):
            end += new
            export = everyone[:end].sample(frac=1, random_state=month)
            sites.export(0, export.assign(**{"added": 1} if month > 5 else {}))
            overall = sites.describe(formula="lab ~ age", by_site=True).overall
            result = sites.fit(formula="lab ~ 1", loss="squared")
            assert sites.fit(formula="y ~ a + smokes", quantile=0.5).converged
            rows = end + 100 * len(others)
            totals.append(
                rows * np.array([overall.numbers["lab"].mean, result.estimates[0].intercept])
            )
            if new in (1, 2):
                misses += [*np.abs(totals[-1] - totals[-2] - everyone.lab[end - new : end].sum())]
        return np.array(misses)

    assert year(**GUARDS_OFF).max() < 1e-6
    misses = year()
    assert misses.min() > 1e-3 and np.median(misses) > 3


def search(seed, way, **settings):
    """Asks random studies, and looks for a combination of its totals that is one patient's value.

    It knows every column but `lab`, and so which rows each total is over.
    """
    rng, frame = np.random.default_rng(seed), patients(240, seed)
    frame["gap"] = np.where(frame.index.isin([7, 40, 41]), np.nan, frame.a**2)
    analyst, known = Analyst(way, frame=frame, **settings), []
    simple = ["age < 40", "age < 92", "age >= 40", "a > 0", "a <= 0", "smokes == 1", "hiv == 0"]
    for _ in range(25):
        where = str(rng.choice(simple))
        for _ in range(rng.choice([0, 0, 1, 2])):
            where = f"({where}) {rng.choice(['and', 'or'])} {rng.choice([*simple, 'age == 93'])}"
        rows, kind = frame.eval(where), rng.choice(["table", "gaps", "levels", "quantile"])
        with suppress(Refused, Pending, DataError):
            if kind == "levels":
                [found] = analyst.fit("lab ~ smokes", where).estimates
                for level in {*frame.smokes[rows]}:
                    known.append(
                        (rows & (frame.smokes == level), found.intercept + level * found.coef[0])
                    )
            elif kind == "quantile":
                analyst.fit(
                    "lab ~ a", where, loss="quantile", quantile=rng.choice([0.1, 0.5, 0.95])
                )
            else:
                mean = (
                    analyst.describe(where, "lab ~ gap" if kind == "gaps" else "lab ~ a")
                    .numbers["lab"]
                    .mean
                )
                known += [(rows & (frame.gap.notna() | (kind == "table")), mean)] * (
                    mean is not None
                )
    # Covered totals would spoil a combination of all, so it tries every small set.
    sets = np.array([rows for rows, _ in known], float)
    totals = sets.sum(axis=1) * [mean for _, mean in known]
    for _ in range(400):
        some = rng.permutation(len(sets))[: rng.integers(2, 12)]
        inverse = np.linalg.pinv(sets[some])
        isolated = np.einsum("ij,ji->i", inverse, sets[some]) > 1 - 1e-9
        if (np.abs(inverse @ totals[some] - frame.lab)[isolated] < 1e-4).any():
            return True
    return False


@pytest.mark.parametrize("way", ["studies", pytest.param("masked", marks=pytest.mark.slow)])
@pytest.mark.parametrize("seeds", [range(2), pytest.param(range(2, 26), marks=pytest.mark.slow)])
def test_a_search_over_studies_finds_a_value_only_with_the_guards_off(way, seeds):
    assert any(search(seed, way, **GUARDS_OFF) for seed in seeds)
    assert not [seed for seed in seeds if search(seed, way)]


@pytest.mark.slow
def test_a_scan_of_tail_quantiles_does_not_find_the_largest_value():
    def scan(**settings):
        analyst, found = Analyst("studies", **settings), []
        for level in np.linspace(0.975, 0.998, 24):
            with suppress(Refused):
                study = {"loss": "quantile", "quantile": level, "bandwidth": 1e-4}
                found.append(analyst.fit("lab ~ 1", **study).estimates[0].intercept)
        return np.abs(np.array(found)[:, None] - PATIENTS.lab.nlargest(2).to_numpy()).min(initial=9)

    assert scan(**GUARDS_OFF) < 1e-3 and scan() > 0.01
