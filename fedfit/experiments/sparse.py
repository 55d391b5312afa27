"""The simulation of Wang and Shen: error, F1 and time against rounds, N and n."""

import itertools
from collections.abc import Iterator, Sequence
from typing import get_args

import numpy as np

from fedfit.experiments import simulations
from fedfit.experiments.trials import Record, trial

ROUNDS = 15

_LASSO = {"loss": "quantile", "penalty": "lasso"}
POOLED = "dhsqr, pooled"
ESTIMATORS: dict[str, Record] = {
    "dhsqr": _LASSO | {"method": "dhsqr"},
    POOLED: _LASSO | {"method": "dhsqr"},
    "drel": _LASSO | {"method": "drel"},
    "dpqr": _LASSO | {"method": "dpqr"},
    "average": _LASSO | {"method": "average"},
    "newton, SCAD": {"loss": "quantile", "penalty": "scad"},
}


def run(
    totals: Sequence[int], sizes: Sequence[int], columns: int, repetitions: int
) -> Iterator[Record]:
    """Each total with the middle site size, and each site size with the largest total.

    A record for each of the first ROUNDS rounds, and one without a round for the final fit.
    """
    noises = get_args(simulations.SparseNoise)
    for seed, noise, varies in itertools.product(range(repetitions), noises, (False, True)):
        whole = simulations.sparse(max(totals), columns, noise, heteroscedastic=varies, seed=seed)
        label = f"{noise}, heteroscedastic" if varies else noise
        for total, (name, settings) in itertools.product(totals, ESTIMATORS.items()):
            sample = whole._replace(x=whole.x[:total], y=whole.y[:total])
            fit = None
            for size in sizes if total == max(totals) else [sizes[len(sizes) // 2]]:
                if fit is None or name != POOLED:  # which no split changes
                    sites = None if name == POOLED else np.arange(total) // size
                    fit = trial(sample.x, sample.y, sites, settings)
                case = {"seed": seed, "noise": label, "N": total, "n": size, "estimator": name}
                yield case | _accuracy(sample, *fit.path[-1]) | fit.record
                for number in range(1, ROUNDS + 1):
                    point = fit.path[min(number, len(fit.path) - 1)]
                    yield case | _accuracy(sample, *point) | {"round": number}


def _accuracy(sample: simulations.Sample, intercept: float, coef: np.ndarray) -> Record:
    return {"error": sample.error(intercept, coef), "f1": sample.f1(coef)}
