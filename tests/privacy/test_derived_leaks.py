"""What derived columns, knots, binned residuals, weights and clusters could tell of a patient."""

import numpy as np
import pandas as pd
import pytest

from fedfit_client.data.loading import from_frame
from fedfit_client.privacy.policy import Policy, StandingRule
from fedfit_client.site import Site
from fedfit_common.errors import DataError, Pending, Refused
from fedfit_common.families import Binomial, Squared
from fedfit_common.protocol.fitting import Bins, Point
from fedfit_common.protocol.setup import Open, Waves
from fedfit_common.study.definition import Study
from fedfit_common.study.plan import Plan
from fedfit_server.analyses.fit import fit
from fedfit_server.federation.federation import Federation
from fedfit_server.federation.links.in_process import LocalLink
from tests.data.helpers import stays

STAYS = stays(300)
STAYS.loc[7, ["age", "cost"]] = 93, 2757.31
LONE_AGE = STAYS.age[STAYS.age.between(30, 70)].drop_duplicates(keep=False).iloc[0]
OFF = {"min_size": 1, "max_leverage": 1, "max_reply_share": 1e9, "max_criteria": 10**6}


def links(*frames, **settings):
    policy = Policy(columns="all", standing_rule=StandingRule(), **settings)
    sites = (Site(f"s{i}", {"data": from_frame(frame)}, policy) for i, frame in enumerate(frames))
    return [*map(LocalLink, sites)]


def fitted(sites, formula, **settings):
    return fit(Federation(sites), Study(formula=formula, **{"loss": "squared"} | settings))


@pytest.mark.parametrize(
    "term", ["I(abs(age - 93) < 0.5)", "cut(age, [92.5])", "I(1 / (age - 93.00001)^4)"]
)
def test_a_derived_column_cannot_pick_out_a_patient(term):
    [estimate] = fitted(links(STAYS, **OFF), f"cost ~ {term}").estimates
    assert estimate.intercept == pytest.approx(STAYS.cost.drop(7).mean())
    with pytest.raises(Refused):
        fitted(links(STAYS[::2], STAYS[1::2]), f"cost ~ {term}")


def test_a_derived_comparison_gets_one_reply_for_nobody_and_for_one_patient():
    def reply(guess):
        with pytest.raises(Refused) as refusal:
            fitted(links(STAYS), f"weight ~ I(abs(age - 93)*10000 + cost < {guess})")
        return str(refusal.value).replace(str(guess), "")

    assert reply(2757) == reply(2758)


def test_errors_of_a_difference_cannot_be_searched_through():
    sites, answered = links(STAYS), 0
    with pytest.raises(Pending):
        for shift in range(16):
            with pytest.raises(DataError, match="undefined"):
                fitted(sites, f"age ~ I(stage * sqrt(weight - {60 + shift} - cost/1000))")
            answered += 1
    assert answered <= 4


def waves(frame, **settings):
    question = Waves(study=Study(formula="y ~ ns(x, df=3)"), frames={"ns(x)": (0, 1)}, count=4)
    return Federation(links(frame[::2], frame[1::2], **settings)).ask(question)


def test_waves_do_not_count_a_rare_value():
    """With few distinct values, they are linear equations for each value's count."""
    values, counts = np.arange(-2, 4), [60, 70, 1, 50, 40, 30]
    frame = pd.DataFrame({"x": values.repeat(counts), "y": 1.0})
    angles = 2 * np.arange(1, 5)[:, None] * np.arctan(values)
    equations = np.stack([np.cos(angles), np.sin(angles)], axis=1).reshape(8, -1)
    solved = np.linalg.lstsq(equations, waves(frame, **OFF)["waves"])[0]
    np.testing.assert_allclose(solved, counts, atol=1e-6)
    with pytest.raises(Refused, match="Declare its knots"):
        waves(frame)


def test_waves_are_far_fewer_than_their_patients():
    frame = pd.DataFrame({"x": np.random.default_rng(0).normal(size=8), "y": 1.0})
    assert waves(frame, **OFF)["waves"].size == len(frame)
    with pytest.raises(Refused, match="too few patients"):
        waves(frame)


def bins_of_age(formula, loss, *edge_lists, **settings):
    """With a slope of 1 on age, the bins are ages."""
    federation = Federation(links(STAYS[::2], STAYS[1::2], **settings))
    federation.ask(Open(plan=Plan(study=Study(formula=formula, loss="squared"))))
    at = Point(loss=loss, coef=[1])
    return [federation.ask(Bins(at=at, edges=edges)) for edges in edge_lists]


@pytest.mark.parametrize("settings", [OFF, {}])
def test_a_patient_cannot_be_found_in_a_bin_or_between_two(settings):
    [alone] = bins_of_age("cost ~ age", Squared(), (50, 92), **settings)
    frame = STAYS.loc[STAYS.age == LONE_AGE]
    wide, narrow = bins_of_age(
        "cost ~ age", Squared(), (LONE_AGE - 0.5,), (LONE_AGE + 0.5,), **settings
    )
    found = alone["residuals"][-1] + 93, wide["residuals"][1] - narrow["residuals"][1] + LONE_AGE
    for guess, cost in zip(found, [2757.31, frame.cost.item()], strict=True):
        assert (abs(guess - cost) < 50) == (settings is OFF)


@pytest.mark.parametrize("settings", [OFF, {}])
def test_two_events_in_a_bin_are_withheld(settings):
    below = STAYS.cost[STAYS.age <= 50].nlargest(3).to_numpy()
    [sums] = bins_of_age(f"I(cost > {below[1:].mean()}) ~ age", Binomial(), (50,), **settings)
    events = sums["residuals"][0] + sums["rows"][0]  # each is expected for certain
    assert (round(events) == 2) == (settings is OFF) != sums["withheld"][0].any()


def weighted(few, small=1e-9):
    """In the North ward, all the weight is on the first few patients."""
    north = STAYS.ward == "North"
    return STAYS.assign(w=np.where(north & (north.cumsum() > few), small, 1.0))


@pytest.mark.parametrize("few", [1, 2])
@pytest.mark.parametrize("small", [0, 1e-9])
def test_weights_cannot_narrow_a_level_to_a_few_patients(few, small):
    frame = weighted(few, small)
    [estimate] = fitted(links(frame, **OFF), "cost ~ ward", weights="w").estimates
    costs = frame.cost[frame.ward == "North"][:few]
    assert estimate.intercept + estimate.coef[0] == pytest.approx(costs.mean())
    with pytest.raises(Refused):
        fitted(links(frame[::2], frame[1::2]), "cost ~ ward", weights="w")


@pytest.mark.parametrize("settings", [OFF, {}])
def test_two_weightings_that_differ_in_one_patient_do_not_give_that_patient(settings):
    frame = STAYS.assign(v=np.random.default_rng(0).uniform(1, 3, 300))
    frame = frame.assign(w=frame.v + (frame.index == 7))
    sites = links(frame[::2], frame[1::2], **settings)
    one, other = (
        fitted(sites, "cost ~ 1", weights=w).estimates[0].intercept * frame[w].sum() for w in "vw"
    )
    assert (abs(other - one - 2757.31) < 10) == (settings is OFF)


def site_totals(*frames, **settings):
    """Σ s² over the sites' totals s of the residuals, from the clustered variance of the mean."""
    result = fitted(links(*frames, **settings), "cost ~ 1", cluster="site")
    [estimate] = result.estimates
    clusters = estimate.inference.clusters
    variance = estimate.inference.covariance.item() * (clusters - 1) / clusters
    return variance * result.rows**2, estimate.intercept


@pytest.mark.parametrize("settings", [OFF, {}])
def test_the_totals_of_two_tiny_sites_cannot_be_told_apart(settings):
    """The large sites can be studied alone, and the mean gives the sum of the other two."""
    large, tiny = [STAYS[4:][i::4] for i in range(4)], [STAYS[:2], STAYS[2:4]]
    squares, mean = site_totals(*large, *tiny, **settings)
    known = np.array([(frame.cost - mean).sum() for frame in large])
    gap = np.sqrt(max(2 * (squares - known @ known) - known.sum() ** 2, 0))
    truth = abs(tiny[0].cost.sum() - tiny[1].cost.sum())
    assert gap == pytest.approx(truth if settings is OFF else 0, abs=0.1) and truth > 100


def test_a_few_clusters_do_not_give_a_small_ones_total():
    with pytest.raises(Refused, match="too few clusters"):
        site_totals(STAYS[:1], STAYS[1:150], STAYS[150:])
    frame = STAYS.assign(unit=np.where(STAYS.ward == "North", 0, 1 + STAYS.index % 5))
    frame.loc[frame.index[frame.ward == "North"][0], "unit"] = 1
    with pytest.raises(Refused, match=r"'ward\[T.North\]' lies in too few clusters"):
        fitted(links(frame), "cost ~ ward", cluster="unit")
