"""Low-rank matrix regression under light, heavy and skewed noise: error and rank against N."""

import itertools
from collections.abc import Iterator, Sequence
from typing import get_args

import numpy as np

from fedfit.experiments import simulations
from fedfit.experiments.trials import Record, trial
from fedfit_common.penalties import Nuclear

SITES = 4
ESTIMATORS: dict[str, Record] = {
    "Huber": {"loss": "huber"},
    "squared": {"loss": "squared"},
    "median": {"loss": "quantile"},
}


def run(totals: Sequence[int], shape: tuple[int, int], repetitions: int) -> Iterator[Record]:
    """By the default method, so that the losses alone differ; alpha is the theory's."""
    for seed, noise in itertools.product(range(repetitions), get_args(simulations.LowRankNoise)):
        sample = simulations.low_rank(max(totals), shape, noise, seed=seed)
        for total, (name, settings) in itertools.product(totals, ESTIMATORS.items()):
            sites = np.arange(total) * SITES // total
            fit = trial(sample.x[:total], sample.y[:total], sites, settings | {"alpha": "auto"})
            coef = fit.estimate.coef
            case = {"seed": seed, "noise": noise, "N": total, "estimator": name}
            error, rank = sample.error(fit.estimate.intercept, coef), Nuclear(0, shape).size(coef)
            yield case | {"error": error, "rank": rank} | fit.record
