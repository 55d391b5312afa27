"""The default method against a fit that knows the true columns."""

import numpy as np

from benchmarks.harness import header, row
from fedfit.experiments.simulations import sparse
from tests.methods.trials import against_the_true_support, shifted, weakest

SEEDS = range(100, 110)
WEAK = weakest(20_000, 500)
DESIGNS = {
    **{
        noise + ", heteroscedastic" * varying: {"noise": noise, "heteroscedastic": varying}
        for noise in ("normal", "t3", "cauchy")
        for varying in (False, True)
    },
    "quantile 0.1, t3, heteroscedastic": {"quantile": 0.1, "noise": "t3", "heteroscedastic": True},
    "quantile 0.9, cauchy": {"quantile": 0.9, "noise": "cauchy"},
    "weak coefficients": {"coefficients": [WEAK] * 5},
    "weak, alternating in sign": {"coefficients": WEAK * np.array([1, -1, 1, -1, 1])},
    "correlation 0.95, t3": {"correlation": 0.95, "noise": "t3"},
    "weak, and correlation 0.9": {"coefficients": [WEAK] * 5, "correlation": 0.9},
}


def main() -> None:
    header("Design", "Error over the true-support fit's", "F1", "Most rounds")

    def report(title: str, outcome: tuple[float, float, int]) -> None:
        row(title, f"{outcome[0]:.2f}", f"{outcome[1]:.2f}", outcome[2])

    for title, design in DESIGNS.items():
        samples = (sparse(seed=seed, **design) for seed in SEEDS)
        report(title, against_the_true_support(samples, 40, quantile=design.get("quantile", 0.5)))
    moved = (shifted(sparse(noise="t3", seed=seed), 40) for seed in SEEDS)
    report("shifted covariates, t3", against_the_true_support(moved, 40))
    wide = (sparse(4000, 5000, "t3", seed=seed) for seed in SEEDS)
    report("p = 5,000, 20 sites of 200, t3", against_the_true_support(wide, 20))
