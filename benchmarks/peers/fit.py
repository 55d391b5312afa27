"""Usage: fit.py PEER FOLDER. Times one Python peer on the arrays there, and prints JSON."""

import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np


def quantes_scad(x: np.ndarray, y: np.ndarray, job: dict[str, float]) -> np.ndarray:
    from quantes.linear import high_dim

    return high_dim(x, y).irw(tau=0.5, penalty="SCAD")["beta"]


def skglm_lasso(x: np.ndarray, y: np.ndarray, job: dict[str, float]) -> np.ndarray:
    from skglm.experimental.quantile_huber import SmoothQuantileRegressor

    fit = SmoothQuantileRegressor(quantile=0.5, alpha=job["alpha"]).fit(x, y)
    return np.append(fit.intercept_, fit.coef_)


def sklearn_logistic(x: np.ndarray, y: np.ndarray, job: dict[str, float]) -> np.ndarray:
    """Its default solver and tolerance, which are its fastest here."""
    from sklearn.linear_model import LogisticRegression

    fit = LogisticRegression(alpha=0).fit(x, y)
    return np.append(fit.intercept_, fit.coef_)


def glum_logistic(x: np.ndarray, y: np.ndarray, job: dict[str, float]) -> np.ndarray:
    from glum import GeneralizedLinearRegressor

    fit = GeneralizedLinearRegressor(family="binomial", alpha=0).fit(x, y)
    return np.append(fit.intercept_, fit.coef_)


def pyproximal_fista(x: np.ndarray, y: np.ndarray, job: dict[str, float]) -> np.ndarray:
    """Stops when told that it is within 1e-6 of the optimum, which favours it."""
    import pyproximal
    from pyproximal.optimization.primal import ProximalGradient

    threshold = job["threshold"]
    shape = int(job["rows"]), int(job["columns"])
    z = np.column_stack([np.ones(len(y)), x])
    nuclear = pyproximal.Nuclear(shape, sigma=job["alpha"])

    class Loss(pyproximal.ProxOperator):
        def __call__(self, theta: np.ndarray) -> float:
            r = y - z @ theta
            clipped = r.clip(-threshold, threshold)
            return float(np.mean(clipped * (r - clipped / 2)))

        def grad(self, theta: np.ndarray) -> np.ndarray:
            return -((y - z @ theta).clip(-threshold, threshold) @ z) / len(y)

    class Penalty(pyproximal.ProxOperator):
        def __call__(self, theta: np.ndarray) -> float:
            return job["alpha"] * float(np.linalg.norm(theta[1:].reshape(shape), "nuc"))

        def prox(self, theta: np.ndarray, tau: float) -> np.ndarray:
            return np.append(theta[0], nuclear.prox(theta[1:], tau))

    loss, penalty, steps = Loss(hasgrad=True), Penalty(), iter(range(10**6))

    def stop_when_close(theta: np.ndarray) -> None:
        if next(steps) % 20 == 0 and loss(theta) + penalty(theta) <= job["goal"]:
            raise StopIteration(theta)

    step = len(y) / np.linalg.eigvalsh(z.T @ z)[-1]
    try:
        theta = ProximalGradient(
            loss,
            penalty,
            np.zeros(z.shape[1]),
            tau=step,
            niter=20_000,
            acceleration="fista",
            callback=stop_when_close,
        )
    except StopIteration as close:
        theta = close.value
    return theta


def pyproximal_centred(x: np.ndarray, y: np.ndarray, job: dict[str, float]) -> np.ndarray:
    """Centring the columns by hand lets FISTA take much longer steps."""
    mean = x.mean(axis=0)
    theta = pyproximal_fista(x - mean, y, job)
    return np.append(theta[0] - mean @ theta[1:], theta[1:])


def cvxpy_scs(x: np.ndarray, y: np.ndarray, job: dict[str, float]) -> np.ndarray:
    import cvxpy as cp

    coef, intercept = cp.Variable((int(job["rows"]), int(job["columns"]))), cp.Variable()
    loss = cp.sum(cp.huber(y - intercept - x @ cp.vec(coef, order="C"), job["threshold"])) / 2
    cp.Problem(cp.Minimize(loss + len(y) * job["alpha"] * cp.normNuc(coef))).solve(solver="SCS")
    return np.append(intercept.value, coef.value)


def main(name: str, folder: Path) -> None:
    job, y = json.loads((folder / "job.json").read_text()), np.fromfile(folder / "y")
    x = np.fromfile(folder / "x").reshape(len(y), -1)
    times: list[float] = []
    while len(times) < 2 or (len(times) < 6 and sum(times) < 20):
        start = time.perf_counter()
        theta = globals()[name](x, y, job)
        times.append(time.perf_counter() - start)
    # The first call pays for imports and compilation.
    print(json.dumps({"seconds": statistics.median(times[1:]), "theta": theta.tolist()}))


main(sys.argv[1], Path(sys.argv[2]))
