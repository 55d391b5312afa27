"""The Beijing stations as arrays, and Table 3 of Wang et al. on them."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedfit.experiments.stations import station_files
from fedfit.experiments.trials import Record, trial
from fedfit.local import federate
from fedfit.sources import read_sites
from fedfit_client.statistics.local_fit import gather
from fedfit_common.schema import Array
from fedfit_common.study.definition import Study
from fedfit_server.analyses.agreement import agree

STUDY = Path(__file__).parents[1] / "demo" / "files" / "beijing.toml"

_ONE_ROUND = {"method": "csl", "max_rounds": 1, "alpha": "auto"}
ESTIMATORS: dict[str, Record] = {
    "LHuber": {"method": "local"},
    "NHuber": {"method": "average"},
    "DHuber": _ONE_ROUND,
    "DLS": _ONE_ROUND | {"loss": "squared"},
    "DMed": _ONE_ROUND | {"loss": "quantile"},
    "DHuber, repeated": {"method": "csl"},
    "newton": {},
}

# Table 3: the mean RMSE and MAE over 50 splits, each with its standard error.
PUBLISHED = {
    "LHuber": ("0.160 (0.030)", "0.119 (0.023)"),
    "NHuber": ("0.128 (0.002)", "0.094 (0.001)"),
    "DHuber": ("0.121 (0.002)", "0.089 (0.001)"),
    "DLS": ("0.161 (0.003)", "0.110 (0.002)"),
    "DMed": ("0.136 (0.003)", "0.095 (0.001)"),
}


class Days(NamedTuple):
    """A 24 × 8 matrix and the mean PM2.5 of each station's days, scaled to [0, 1]."""

    x: Array
    y: Array
    stations: np.ndarray

    def split(self, seed: int = 0) -> tuple[Days, Days]:
        """70% of each station's days to train on, and the rest to test on."""
        rng, train = np.random.default_rng(seed), np.zeros(len(self.y), bool)
        for station in np.unique(self.stations):
            days = np.flatnonzero(self.stations == station)
            train[rng.choice(days, round(0.7 * len(days)), replace=False)] = True
        return Days(*(part[train] for part in self)), Days(*(part[~train] for part in self))


def load(folder: Path) -> Days:
    """From the stations' raw files, as sites would build their matrices."""
    data = read_sites(station_files(folder))
    study = Study.from_toml(STUDY).model_copy(update={"holdout": 0})
    plan = agree(federate(study, data), study, [])
    designs = [dataset.design(plan, name) for name, dataset in data.items()]
    z, y = map(np.concatenate, zip(*map(gather, designs), strict=True))
    stations = np.repeat(list(data), [len(design.ids) for design in designs])
    return Days(z[:, 1:].reshape(-1, *designs[0].shape), y, stations)


def run(days: Days, splits: int) -> Iterator[Record]:
    for seed in range(splits):
        train, test = days.split(seed)
        yield {"seed": seed, "estimator": "the mean", **_errors(test.y - train.y.mean())}
        for name, settings in ESTIMATORS.items():
            fit = trial(train.x, train.y, train.stations, settings)
            fitted = fit.estimate.intercept + test.x.reshape(len(test.y), -1) @ fit.estimate.coef
            yield {"seed": seed, "estimator": name, **_errors(test.y - fitted), **fit.record}


def _errors(residuals: Array) -> Record:
    return {"rmse": np.sqrt(np.mean(residuals**2)), "mae": np.mean(np.abs(residuals))}
