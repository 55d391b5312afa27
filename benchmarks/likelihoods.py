"""Logistic regression beside glum, scikit-learn and R's glmnet, on new data each time."""

import numpy as np
from scipy.special import expit

from benchmarks.fits import compare
from benchmarks.harness import header
from fedfit import LogisticClassifier
from fedfit.experiments.simulations import sparse
from fedfit.local import federate
from fedfit_client.data.arrays import Arrays
from fedfit_client.data.block import Block
from fedfit_client.statistics.folds import members
from fedfit_common.study.definition import Study
from fedfit_common.study.plan import Plan
from fedfit_server.methods.newton.tuning import cv_folds
from fedfit_server.methods.problem import open_problem


def events(rows: int, coef: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Neighbouring columns have a correlation of 0.5."""
    x = sparse(rows, len(coef), seed=seed).x
    return x, 1.0 * (np.random.default_rng([seed, 1]).random(rows) < expit(x @ coef - 1))


def our_folds(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each row's fold, from 1, as `alpha="cv"` draws them."""
    study = Study(family="binomial", penalty="lasso")
    problem = open_problem(federate(study, {"all": Arrays(x, y)}), Plan(study=study))
    shift = (block := Block(x, y)).shift(problem.center)
    return sum((f.index + 1) * members(block, f, shift) for f in cv_folds(problem, inside=True))


def plain(seed: int) -> None:
    x, y = events(1_000_000, np.random.default_rng(seed).normal(0, 0.25, 50), seed)
    exact = LogisticClassifier(tol=1e-15).fit(x, y)
    best = np.append(exact.intercept_, exact.coef_)
    header(f"Logistic, 1,000,000 × 50 (seed {seed})", "Time", "Largest error", "Rounds", "Lead")
    compare(
        LogisticClassifier(standard_errors=False),
        (x, y, np.arange(10).repeat(100_000)),
        {"scikit-learn": ("fit.py", "sklearn_logistic"), "glum": ("fit.py", "glum_logistic")},
        lambda theta: f"{np.abs(theta - best).max():.0e}",
    )
    header("The same, with robust standard errors", "Time", "", "Rounds", "")
    compare(LogisticClassifier(), (x, y, np.arange(10).repeat(100_000)), {}, lambda _: "")


def lasso(seed: int) -> None:
    rng, coef = np.random.default_rng(seed), np.zeros(500)
    coef[rng.choice(500, 10, replace=False)] = rng.uniform(0.3, 1, 10) * rng.choice([-1, 1], 10)
    (x, y), (new, outcome) = events(20_000, coef, seed), events(50_000, coef, seed + 1)

    def deviance(theta: np.ndarray) -> str:
        eta = theta[0] + new @ theta[1:]
        return f"{2 * np.mean(np.logaddexp(0, eta) - outcome * eta):.4f}"

    header(
        f"Lasso by five folds, 20,000 × 500 (seed {seed})",
        "Time",
        "Held-out deviance",
        "Rounds",
        "Lead",
    )
    data = x, y, np.arange(40).repeat(500)
    peers = {"cv.glmnet": ("fit.R", "glmnet_cv")}
    compare(LogisticClassifier(penalty="lasso", alpha="cv"), data, peers, deviance, our_folds(x, y))


def main() -> None:
    seed = int(np.random.default_rng().integers(10**6))
    plain(seed)
    lasso(seed)
