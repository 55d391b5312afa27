"""Both bases against the diagonal of the hat matrix, from LAPACK's QR."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fedfit_client.privacy.guards import basis, joint_basis
from fedfit_client.privacy.guards.exposure import exposures
from fedfit_client.privacy.state import State
from fedfit_common.errors import Refused
from tests.privacy.helpers import Sites, arrays, smooth


def hat(vectors):
    return (np.linalg.qr(np.transpose(vectors))[0] ** 2).sum(axis=1)


def own(vectors, folder=None):
    trial = basis.Trial(basis.Shelf(0, folder), np.zeros(vectors.shape[1]))
    for vector in vectors:
        trial.take_in(vector)
    return trial


def joint(vectors, sites=3):
    parts = np.array_split(vectors / np.linalg.norm(vectors, axis=1)[:, None], sites, axis=1)
    steps = [joint_basis.extend(part[:0], part) for part in parts]
    total, bases = None, []
    while not bases:
        shares = []
        for step in steps:
            try:
                shares.append(step.send(total))
            except StopIteration as end:
                bases.append(end.value)
        total = sum(shares)
    return np.hstack(bases)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.lists(st.integers(0, 11), min_size=1, max_size=80))
@example(1, [0, 7, 7, 3, 11, 7, 7, 0] * 10)
def test_nearly_collinear_vectors_span_their_differences(seed, exponents):
    """Each vector is the last plus a step of down to 1e-11 of it, and then comes again."""
    rng = np.random.default_rng(seed)
    steps = rng.standard_t(3, (1 + len(exponents), 240))
    vectors = np.cumsum(steps * 10.0 ** -np.array([0, *exponents])[:, None], axis=0)
    vectors = np.repeat(vectors, 2, axis=0) * 10.0 ** rng.integers(-9, 9, (2 * len(steps), 1))
    trial, orthonormal = own(vectors), joint(vectors)
    assert trial.rank == len(orthonormal) == len(steps)
    np.testing.assert_allclose(trial.leverage, hat(steps), atol=1e-3)
    np.testing.assert_allclose((orthonormal**2).sum(axis=0), hat(steps), atol=1e-3)


def test_a_long_basis_lies_on_disk_and_a_full_one_refuses(tmp_path, monkeypatch):
    monkeypatch.setattr(basis, "MEMORY_BYTES", 1000)
    vectors = np.random.default_rng(0).normal(size=(20, 100))
    trial = own(vectors, tmp_path)
    assert isinstance(trial.added.base.base, np.memmap)
    np.testing.assert_allclose(trial.leverage, hat(vectors))
    monkeypatch.setattr(basis, "MAX_VECTORS", 19)
    with pytest.raises(Refused, match="is full"):
        own(vectors)


def test_sites_measure_the_pooled_leverage_across_restarts(tmp_path):
    data, points = arrays(150, 150, 4), [smooth(at, 2) for at in (-1, -0.5, 0, 0.5, 1)]
    sites = Sites(data, tmp_path)
    for number, question in enumerate(points):
        sites.restart(number % 3)
        sites.open(name=str(number)).ask(question)
    scores = [
        [np.ones(len(d.y))]
        + [q.at.loss.psi(d.y - d.x.sum(axis=1) - q.at.intercept) for q in points]
        for d in data
    ]
    pooled = np.split(hat(np.hstack(scores)), [150, 300])
    for index in range(3):
        [exposure] = exposures(State(tmp_path / f"s{index}"))
        assert exposure.own == pytest.approx(hat(scores[index]).max())
        assert exposure.joint == pytest.approx(pooled[index].max())
        assert ("s2" in exposure.covers) == (index != 2)
