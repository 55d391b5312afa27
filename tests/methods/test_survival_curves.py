"""Kaplan-Meier curves and the log-rank test, against R and statsmodels."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.duration.survfunc import SurvfuncRight, survdiff

import fedfit
from fedfit import DataError, StudyError
from tests.methods.cohorts import cohort, lung


@pytest.mark.parametrize("split_by", [None, "inst"])
def test_lung_as_in_r(split_by):
    curves = fedfit.survival("Surv(time, status) ~ sex", lung(), split_by=split_by)
    frame = curves.at([180, 360, 720])
    expected = [0.646584, 0.362221, 0.079647, 0.842402, 0.560428, 0.218438]
    np.testing.assert_allclose(frame.survival, expected, atol=1e-6)
    np.testing.assert_allclose(
        frame.lower, [0.57097, 0.2852, 0.03983, 0.7699, 0.4566, 0.1229], 3e-4
    )
    assert frame.at_risk.tolist() == [88, 37, 7, 71, 33, 7]
    assert curves.log_rank.statistic == pytest.approx(9.886391)
    assert curves.medians().to_numpy().tolist() == [
        [136, 110, 270, 212, 310],
        [90, 53, 426, 348, 550],
    ]


@settings(max_examples=15, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), ticks=st.sampled_from([4, 300]), late=st.booleans())
def test_random_tables_agree_with_statsmodels(seed, ticks, late):
    table = cohort(150, seed, ticks=ticks, wards=3, late=late)
    curves = fedfit.survival(f"Surv({'start, ' * late}time, status) ~ ward", table, split_by="site")
    for curve, (_, rows) in zip(curves.curves, table.groupby("ward"), strict=True):
        peer = SurvfuncRight(rows.time, rows.status, rows.start + 0.5 if late else None)
        np.testing.assert_allclose(curve.at(peer.surv_times)[0], peer.surv_prob, atol=1e-9)
    entry = (table.start + 0.5).to_numpy() if late else None
    statistic, p_value = survdiff(table.time, table.status, table.ward, entry=entry)
    assert (curves.log_rank.statistic, curves.log_rank.p_value) == pytest.approx(
        (statistic, p_value)
    )


def test_groups_are_named():
    def groups(right):
        curves = fedfit.survival(f"Surv(time, status) ~ {right}", cohort(80), split_by="site")
        return [curve.group for curve in curves.curves]

    assert groups("1") == ["All"]
    assert groups("z + cut(x, [0])")[1] == "z=0, cut(x)=(0,Inf]"
    assert groups("I(x + u > 0)")[1].endswith("=yes")
    assert groups("site()") == [f"site={site}" for site in range(4)]


def test_a_group_without_events_and_a_median_on_a_plateau():
    table = pd.DataFrame({"t": [1, 2, 3, 4] * 2, "s": [1] * 4 + [0] * 4, "g": [*"aaaabbbb"]})
    curves = fedfit.survival("Surv(t, s) ~ g", table)
    np.testing.assert_array_equal(curves.medians()["median"], [2.5, np.nan])
    np.testing.assert_array_equal(curves.at([0, 4, 9]).survival, [1, 0, 0, 1, 1, np.nan])
    assert "not reached" in str(curves)
    assert fedfit.survival("Surv(t, s) ~ g", table.assign(s=0)).log_rank is None


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("time ~ z", "such as Surv"),
        ("Surv(time, status) ~ z:x", "joined by"),
        ("Surv(time, status) ~ x", "cut"),
    ],
)
def test_bad_groups_get_their_cause(formula, cause):
    with pytest.raises((DataError, StudyError), match=cause):
        fedfit.survival(formula, cohort(150))


def test_the_plot_has_numbers_at_risk_and_keeps_labels_as_text():
    table = cohort(80)
    curves = fedfit.survival(
        "Surv(time, status) ~ z", table.assign(z=np.take(["<b>", "a"], table.z))
    )
    figure = curves.plot()
    [first, _] = (trace for trace in figure.data if trace.mode == "text")
    assert list(first.text) == [str(((table.z == 0) & (table.time >= t)).sum()) for t in first.x]
    assert figure.layout.yaxis2.ticktext[0] == "z=&lt;b&gt;" and "<b>" not in curves.html()
