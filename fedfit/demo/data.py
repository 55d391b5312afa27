"""Invented hospitals with heavy-tailed data, drawn from models whose coefficients are known."""

import json
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd

from fedfit_common.schema import Array

PATIENTS = {
    "northgate": 1100,
    "riverside": 800,
    "lakeview": 600,
    "hillcrest": 400,
    "eastfield": 150,
}
STAYS_PER_MONITORED = 3
HOURS = 24
SIGNALS = (
    "heart_rate", "breathing", "temperature", "lactate", "systolic", "diastolic", "oxygen", "urine"
)  # fmt: skip
QUANTILES = (0.25, 0.5, 0.75, 0.9)

# Days of stay = x·location + (x·spread)·noise, so each quantile is linear in x.
_STAY_TERMS = {
    "Intercept": (0.5, 1.0),
    "procedure[T.bypass]": (3.0, 1.5),
    "procedure[T.valve]": (4.0, 2.5),
    "admission[T.emergency]": (0.5, 1.5),
    "sex[T.male]": (-0.3, 0.0),
    "age_decades": (0.1, 0.1),
    "conditions": (0.2, 0.4),
}
_TAIL_INDEX = 2.5


def write_example(folder: Path, seed: int = 0) -> None:
    """A folder for each hospital, and beside them two studies, a policy and the truth."""
    streams = np.random.default_rng(seed).spawn(len(PATIENTS))
    for (site, patients), rng in zip(PATIENTS.items(), streams, strict=True):
        (folder / site).mkdir(parents=True, exist_ok=True)
        _monitoring(patients, rng).to_csv(folder / site / "monitoring.csv", index=False)
        _stays(STAYS_PER_MONITORED * patients, rng).to_csv(folder / site / "stays.csv", index=False)
    for name in ("monitoring.toml", "stays.toml", "policy.toml"):
        copy_file(name, folder)
    truth = {
        "monitoring": true_matrix().tolist(),
        "stays": {quantile: true_stay_coefficients(quantile) for quantile in QUANTILES},
    }
    (folder / "truth.json").write_text(json.dumps(truth, indent=1), encoding="utf-8")


def copy_file(name: str, folder: Path) -> Path:
    """Put one of the studies or policies that ship with the demo into the folder."""
    (folder / name).write_bytes((files(__package__) / "files" / name).read_bytes())
    return folder / name


def true_matrix() -> Array:
    """Hours by signals, of rank 2: one pattern matters in the morning, another in the evening."""
    hours = np.arange(HOURS)
    morning, evening = (np.exp(-0.5 * ((hours - peak) / 3) ** 2) for peak in (6, 18))
    strain = np.array([1.0, 0.8, 0.5, 0.9, 0.0, 0.0, -0.3, 0.0])
    perfusion = np.array([0.0, 0.0, 0.0, 0.3, -0.9, -0.6, -1.0, -0.7])
    matrix: Array = (np.outer(morning, strain) + np.outer(evening, perfusion)) / 2
    return matrix


def true_stay_coefficients(quantile: float) -> dict[str, float]:
    noise = float(_log_logistic(np.array(quantile)))
    return {name: location + spread * noise for name, (location, spread) in _STAY_TERMS.items()}


def _log_logistic(level: Array) -> Array:
    """The quantile function of noise that is positive, skewed and has no third moment."""
    return (level / (1 - level)) ** (1 / _TAIL_INDEX)


def _monitoring(patients: int, rng: np.random.Generator) -> pd.DataFrame:
    """A row for each patient and hour. Each hospital's instruments read a little differently."""
    offset, gain = rng.normal(0, 0.3, len(SIGNALS)), rng.uniform(0.8, 1.25, len(SIGNALS))
    x = (offset + gain * rng.normal(size=(patients, HOURS, len(SIGNALS)))).round(2)
    severity = 20 + np.tensordot(x, true_matrix()) + 2 * rng.standard_t(2.1, patients)
    table = pd.DataFrame(x.reshape(-1, len(SIGNALS)), columns=SIGNALS)
    table.insert(0, "patient", np.repeat(np.arange(1, patients + 1), HOURS))
    table.insert(1, "hour", np.tile(np.arange(HOURS), patients))
    table["severity"] = np.repeat(severity.round(2), HOURS)
    return table


def _stays(stays: int, rng: np.random.Generator) -> pd.DataFrame:
    """A row for each stay. Each hospital has its own mix of cases."""
    procedure = rng.choice(["angioplasty", "bypass", "valve"], stays, p=rng.dirichlet([12, 8, 5]))
    emergency = rng.random(stays) < rng.uniform(0.25, 0.55)
    male = rng.random(stays) < 0.6
    age = rng.normal(rng.uniform(6.2, 7.2), 1.1, stays).clip(2, 9.5).round(1)
    conditions = rng.poisson(rng.uniform(1, 2), stays)
    x = np.column_stack(
        [
            np.ones(stays),
            procedure == "bypass",
            procedure == "valve",
            emergency,
            male,
            age,
            conditions,
        ]
    )
    location, spread = np.array(list(_STAY_TERMS.values())).T
    days = x @ location + (x @ spread) * _log_logistic(rng.random(stays))
    return pd.DataFrame(
        {
            "patient": np.arange(1, stays + 1),
            "procedure": procedure,
            "admission": np.where(emergency, "emergency", "elective"),
            "sex": np.where(male, "male", "female"),
            "age_decades": age,
            "conditions": conditions,
            "days": days.round(2),
        }
    )
