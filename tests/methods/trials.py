"""Repeated fits on simulated data, which the tests assert on and the benchmarks print."""

import numpy as np
from scipy import stats

from tests.methods.helpers import fit, theta


def weakest(rows, columns):
    """The smallest coefficient that a median fit should find under normal noise: 2·alpha/f."""
    return 2 * 1.1 * 0.5 * np.sqrt(2 * np.log(20 * columns) / rows) / stats.norm.pdf(0)


def shifted(sample, sites):
    """Each site's columns moved by two standard deviations or so."""
    shift = np.random.default_rng(0).normal(0, 2, (sites, len(sample.coef)))
    shift = shift.repeat(len(sample.y) // sites, axis=0)
    return sample._replace(x=sample.x + shift, y=sample.y + shift @ sample.coef)


def against_the_true_support(samples, sites, penalty="scad", quantile=0.5):
    """The ratio of mean errors, the mean F1 and the most rounds."""
    ours, oracle, f1, rounds = [], [], [], []
    for sample in samples:
        result = fit(sample.x, sample.y, sites, quantile=quantile, penalty=penalty)
        [estimate], support = result.estimates, sample.coef != 0
        assert estimate.converged
        known = theta(fit(sample.x[:, support], sample.y, quantile=quantile))
        ours.append(sample.error(estimate.intercept, estimate.coef))
        oracle.append(np.linalg.norm(known - np.append(sample.intercept, sample.coef[support])))
        f1.append(sample.f1(estimate.coef))
        rounds.append(len(result.rounds))
    return np.mean(ours) / np.mean(oracle), np.mean(f1), max(rounds)
