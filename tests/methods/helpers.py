"""Fitting arrays over in-process sites, and oracles that share no code with the product."""

import numpy as np

from fedfit.local import fit_local
from fedfit_client.data.arrays import Arrays
from fedfit_common.study.definition import Study
from tests.support import cvxpy


def fit(x, y, sites=1, **settings):
    """`sites` is a number of equal sites, or the row numbers at which a new site starts."""
    x, y = np.asarray(x, float), np.asarray(y, float)
    parts = zip(np.array_split(x, sites), np.array_split(y, sites), strict=True)
    return fit_local(Study(**settings), {f"s{i}": Arrays(*part) for i, part in enumerate(parts)})


def theta(result, index=0):
    estimate = result.estimates[index]
    return np.append(estimate.intercept, estimate.coef)


def residuals(x, y, theta):
    return y - theta[0] - x.reshape(len(y), -1) @ theta[1:]


def check_loss(r, quantile):
    return np.mean(r * (quantile - (r < 0)))


def objective(x, y, theta, loss, alpha=0, penalty=None, threshold=None, quantile=None):
    r = residuals(x, y, theta)
    if loss == "quantile":
        value = check_loss(r, quantile)
    elif loss == "huber":
        value = np.where(abs(r) < threshold, r**2 / 2, threshold * (abs(r) - threshold / 2)).mean()
    else:
        value = np.mean(r**2) / 2
    if penalty == "nuclear":
        return value + alpha * np.linalg.norm(theta[1:].reshape(x.shape[1:]), "nuc")
    return value + alpha * abs(theta[1:]).sum()


def convex_optimum(x, y, loss, alpha=0, penalty=None, threshold=None, quantile=None):
    cp = cvxpy()
    coef, intercept = cp.Variable(x.shape[1:]), cp.Variable()
    r = y - intercept - x.reshape(len(y), -1) @ cp.vec(coef, order="C")
    if loss == "quantile":
        terms = cp.abs(r) / 2 + (quantile - 0.5) * r
    else:
        terms = (cp.huber(r, threshold) if loss == "huber" else cp.square(r)) / 2
    size = cp.normNuc(coef) if penalty == "nuclear" else cp.sum(cp.abs(coef))
    cp.Problem(cp.Minimize(cp.sum(terms) / len(y) + alpha * size)).solve(solver="CLARABEL")
    return np.append(intercept.value, coef.value)
