"""A year of ordinary studies on guarded sites, with no reset: how many run, and how exactly."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import duration, header, row
from fedfit.local import fit_local
from fedfit_client.data.loading import from_frame
from fedfit_client.privacy.policy import Policy, StandingRule
from fedfit_client.site import Site
from fedfit_common.errors import Pending, Refused
from fedfit_common.study.definition import Study
from fedfit_server.analyses.describe import describe
from fedfit_server.analyses.fit import fit
from fedfit_server.federation.federation import Federation
from fedfit_server.federation.links.base import Link
from fedfit_server.federation.links.in_process import LocalLink
from fedfit_server.results.result import Result

EQUAL = 1e-4
"""Standard errors, within which two fits count as the same."""


@dataclass(frozen=True)
class Network:
    sites: dict[str, pd.DataFrame]
    outcomes: list[str]
    events: list[str]
    covariates: list[str]
    criteria: list[str]


def trial(seed: int = 0) -> Network:
    """Four clinics, with skewed outcomes, levels that are rare at one, and gaps of every size."""
    rng, sites = np.random.default_rng(seed), {}
    for index, n in enumerate([205, 240, 185, 170]):
        age, arm, depth = rng.integers(16, 45, n), rng.choice(["A", "B"], n), rng.gamma(5, 0.2, n)
        table = pd.DataFrame({"age": age, "arm": arm, "bmi": np.round(17 + rng.gamma(3, 3.5, n))})
        table["school"] = rng.choice(["long", "mid", "short"], n, p=rng.dirichlet([3, 9, 2]))
        table["insured"] = np.where(rng.random(n) < [0.96, 0.6, 0.8, 0.5][index], "yes", "no")
        table["smokes"] = np.where(rng.random(n) < 0.12, "yes", "no")
        table["teeth"], table["depth"] = 3 + rng.binomial(25, 0.5, n), np.round(2 + depth, 3)
        table["weight"] = np.round(3300 + 8 * age + 400 * rng.standard_t(4, n) - 150 * depth)
        table["later"] = np.round(
            1.8 + depth * np.where(arm == "B", 0.6, 1) + rng.gamma(2, 0.1, n), 3
        )
        table["score"] = np.round(rng.normal(1.4 + 0.1 * index, 0.4, n), 3)
        gaps = {
            "weight": [5, 0, 1, 8],
            "bmi": [7, 9, 0, 50],
            "smokes": [3, 7, 1, 12],
            "later": [30] * 4,
        }
        for column, counts in gaps.items():
            table[column] = table[column].mask(rng.permutation(n) < counts[index])
        sites[f"clinic{index}"] = table
    return Network(
        sites,
        ["weight", "depth", "later", "score"],
        ["I(weight < 3000)", "I(depth > 3)"],
        ["age", "arm", "bmi", "school", "insured", "smokes", "teeth"],
        ["age >= 22", "age < 33", "arm == 'B'", "insured == 'yes'", "bmi >= 23"],
    )


def hospitals(seed: int = 0) -> Network:
    """Seventeen, of 17 to 500 patients, with stays in whole days and yes-or-no covariates."""
    rng, sites = np.random.default_rng(seed), {}
    for index, n in enumerate([17, 60, 500, *rng.integers(90, 400, 14)]):
        x = (rng.random((4, n)) < np.array([[0.5], [0.65], [0.3], [0.6]])).astype(int)
        mean = np.exp(1.1 + np.array([0.95, -0.1, 0.1, 0.35]) @ x + rng.normal(0, 0.1))
        days = np.ceil(mean * rng.lognormal(0, 0.45, n))
        sites[f"h{index}"] = pd.DataFrame(dict(zip(["days", *_STAYS], [days, *x], strict=True)))
    criteria = ["bypass == 1", "male == 0", "urgent == 1", "old == 0"]
    return Network(sites, ["days", "log(days)"], ["I(days > 7)"], _STAYS, criteria)


_STAYS = ["bypass", "male", "old", "urgent"]


def studies(network: Network, count: int, seed: int) -> Iterator[tuple[str, dict[str, Any]]]:
    """One in ten is a Table 1, one fit in seven has site effects, and three in ten a criterion."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        where = [str(rng.choice(network.criteria))] * (rng.random() < 0.3)
        free = [name for name in network.covariates if not where or where[0].split()[0] != name]
        terms = [*rng.permutation(free)[: rng.integers(1, 7)], *["site()"] * (rng.random() < 1 / 7)]
        kind = rng.choice(["table", "binomial", "quantile", "huber", "squared"], p=_KINDS)
        response = rng.choice(network.events if kind == "binomial" else network.outcomes)
        settings = {
            "binomial": {"family": "binomial"},
            "quantile": {"quantile": float(rng.choice([0.1, 0.25, 0.5, 0.5, 0.75, 0.9]))},
            "squared": {"loss": "squared"},
        }.get(kind, {})
        yield (
            str(kind),
            {"formula": f"{response} ~ {' + '.join(terms)}", "where": where, **settings},
        )


_KINDS = [0.1, 0.15, 0.35, 0.2, 0.2]


class Counted(LocalLink):
    exchanges = 0

    def submit(self, message: Any) -> Any:
        self.exchanges += 1
        return super().submit(message)


def guarded(network: Network) -> list[Counted]:
    policy = Policy(columns="all", standing_rule=StandingRule())
    data = network.sites.items()
    return [Counted(Site(name, {"data": from_frame(table)}, policy)) for name, table in data]


@dataclass
class Year:
    asked: int = 0
    refused: list[str] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)
    """Of each fit, the largest distance from the unguarded one, in standard errors."""
    slopes: list[float] = field(default_factory=list)
    """The same without the intercept and the sites' own effects."""
    exact: list[bool] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    ratios: list[float] = field(default_factory=list)
    """Exchanges for each round."""


def run(
    network: Network,
    count: int,
    seed: int,
    links: Sequence[Link] = (),
    tell: Callable[..., None] = lambda *_: None,
) -> Year:
    year, links = Year(count), links or guarded(network)
    data = {name: from_frame(table) for name, table in network.sites.items()}
    for kind, settings in studies(network, count, seed):
        study, federation = Study.parse(settings), Federation(links)
        start, before = time.process_time(), getattr(links[0], "exchanges", 0)
        try:
            result = (describe if kind == "table" else fit)(federation, study)
        except (Refused, Pending) as error:
            year.refused.append(f"{settings}: {error}")
            continue
        year.seconds.append(time.process_time() - start)
        if not isinstance(result, Result):
            year.counts.update(tables=1, exact_tables=result.exact)
            continue
        pooled = fit_local(study, data)
        if result.converged != pooled.converged or result.estimates[0].refused:
            year.refused.append(f"{settings}: no standard errors, or no convergence")
            continue
        year.ratios.append((getattr(links[0], "exchanges", 0) - before) / len(result.rounds))
        distances = _distances(result, pooled)
        own = [name.startswith("site[") for name in result.names]
        year.errors.append(distances.max())
        year.slopes.append(distances[1:][~np.array(own)].max())
        year.exact.append(result.exact)
        tell(settings, result, year, federation)
    return year


def _distances(result: Result, pooled: Result) -> np.ndarray:
    """Where ties leave no standard errors, a least-squares fit's stand in."""
    [ours], [theirs] = result.estimates, pooled.estimates
    errors = np.full(1 + len(theirs.coef), (theirs.scale or 1) / pooled.rows**0.5)
    if theirs.inference:
        errors[theirs.inference.entries] = np.sqrt(theirs.inference.covariance.diagonal())
    return np.abs(np.append(ours.intercept - theirs.intercept, ours.coef - theirs.coef)) / errors


def report(name: str, year: Year) -> None:
    errors, exact = np.array(year.errors), np.array(year.exact)
    row(
        name,
        f"{year.asked - len(year.refused)} of {year.asked}",
        f"{np.mean(errors < EQUAL):.1%}",
        f"{exact.mean():.1%}",
        f"{errors[exact].max():.0e}",
        f"{np.sum(errors > 0.25)}, at most {errors.max():.2f}",
        f"{max(year.slopes):.2f}",
        f"{year.counts['exact_tables']} of {year.counts['tables']}",
        f"{np.mean(year.ratios):.2f}, at most {max(year.ratios):.2f}",
        f"{duration(sum(year.seconds[:50]))}, {duration(sum(year.seconds[-50:]))}",
    )


def main() -> None:
    header(
        *("Network", "Ran", "Fits equal to unguarded", "Called exact", "Their largest error"),
        *("Errors above 0.25", "Largest in a slope", "Exact tables", "Exchanges a round"),
        "First and last 50",
    )
    report("4 clinics", run(trial(), 500, 0))
    report("17 hospitals", run(hospitals(), 200, 0))
