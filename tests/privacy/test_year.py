"""Ordinary studies, one after another, under the default guards and with no reset."""

import numpy as np
import pytest

from benchmarks import guards


def check(year, share_equal):
    errors, exact = np.array(year.errors), np.array(year.exact)
    assert len(year.refused) <= 0.01 * year.asked, year.refused
    assert errors[exact].max() < guards.EQUAL and np.mean(errors < guards.EQUAL) >= share_equal
    assert np.mean(errors > 0.25) < 0.03 and errors.max() < 0.75
    assert np.mean(year.ratios) <= 1.5


@pytest.mark.parametrize(
    ("network", "count"),
    [(guards.trial, 40), pytest.param(guards.hospitals, 8, marks=pytest.mark.slow)],
)
def test_a_month(network, count):
    check(guards.run(network(), count, 1), 0.75)


@pytest.mark.slow
@pytest.mark.parametrize(("network", "count"), [(guards.trial, 500), (guards.hospitals, 200)])
def test_a_year(network, count):
    year = guards.run(network(1), count, 1)
    check(year, 0.8)
    assert sum(year.seconds[-50:]) <= 1.5 * sum(year.seconds[:50])
