"""How often default 95% intervals hold the truth, for the tests and the benchmarks."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import special, stats

from fedfit.local import fit_local
from fedfit.sources import read
from fedfit_client.data.arrays import Arrays
from fedfit_client.data.design import Design
from fedfit_common.study.definition import Study
from fedfit_server.results.statistics import coefficients

MODELS = {
    "Huber": {},
    "Squared": {"loss": "squared"},
    "Median": {"quantile": 0.5},
    "Quantile 0.9": {"quantile": 0.9},
}


@dataclass(frozen=True)
class Visits(Arrays):
    """`visits` consecutive rows for each patient."""

    visits: int = 5

    def design(self, plan, site):
        return Design.of(self.x, self.y, patients=np.arange(len(self.y)) // self.visits)


def centre(law, model):
    """What the model estimates of this law."""
    return law.ppf(model["quantile"]) if "quantile" in model else law.mean()


def split(x, y):
    cuts = [len(y) // 10, len(y) // 3]
    return [Arrays(*part) for part in zip(np.split(x, cuts), np.split(y, cuts), strict=True)]


def two_groups(law, factor, rows, rng, model):
    """Errors are `factor` times as wide in one group, beside a column with a true slope."""
    x = np.column_stack([rng.random(rows) < 0.4, rng.normal(size=rows)])
    y = x @ [1, 2] + np.where(x[:, 0], factor, 1) * law.rvs(rows, random_state=rng)
    return split(x, y), [1 + (factor - 1) * centre(law, model), 2]


def growing(rng, model):
    x, law = np.column_stack([rng.uniform(0, 2, 1500), rng.normal(size=1500)]), stats.t(3)
    y = x @ [1, -1] + (1 + x[:, 0]) * law.rvs(1500, random_state=rng)
    return split(x, y), [1 + centre(law, model), -1]


def skewed_column(rng, model):
    x = np.column_stack([rng.lognormal(0, 0.6, 300), rng.normal(size=300)])
    y = x @ [1, -1] + (0.2 + x[:, 0]) * rng.normal(size=300)
    return split(x, y), [1 + centre(stats.norm(), model), -1]


def whole_numbers(rows, rng, model):
    """Counts whose mean differs between two groups by an amount that changes with each sample."""
    laws = [stats.nbinom(6, 6 / (6 + mean)) for mean in rng.uniform(2, 9, 2)]
    x = np.column_stack([rng.random(rows) < 0.4, rng.normal(size=rows)])
    y = np.where(x[:, 0], *(law.rvs(rows, random_state=rng) for law in laws))
    return split(x, y.astype(float)), [centre(laws[0], model) - centre(laws[1], model), 0]


def small_level(size, factor, rng, model):
    x = np.column_stack([rng.permutation(300) < size, rng.normal(size=300)])
    y = x @ [1, 2] + np.where(x[:, 0], factor, 1) * rng.normal(size=300)
    return split(x, y), [1 + (factor - 1) * centre(stats.norm(), model), 2]


def few_clusters(count, rng, model):
    """Patients of 30 rows. The first column is the patient's own, and the second varies."""
    patient = np.arange(count).repeat(30)
    x = np.column_stack(
        [patient % 2, rng.normal(size=count)[patient] + rng.normal(size=30 * count)]
    )
    y = x @ [1, 2] + rng.normal(size=count)[patient] + rng.normal(size=30 * count)
    return [Visits(x, y, visits=30)], [1, 2]


def few_sites(count, rng, model):
    """Hospitals of 20 to 200 patients, with their own intercepts and slopes. The first column
    is the hospital's own."""
    sites = []
    for site, rows in enumerate(rng.permutation(np.geomspace(20, 200, count).astype(int))):
        x = np.column_stack([np.full(rows, site % 2), rng.normal() + rng.normal(size=rows)])
        y = x @ [1, 2 + 0.2 * rng.normal()] + 0.5 * rng.normal() + rng.normal(size=rows)
        sites.append(Arrays(x, y))
    return sites, [1, 2]


def oversampled(rows, rng, model):
    """In one group, rows with high errors are likelier to be drawn, which biases a plain fit."""
    x, errors = (
        np.column_stack([rng.random(rows) < 0.4, rng.normal(size=rows)]),
        rng.normal(size=rows),
    )
    chance = special.expit(x[:, 0] * errors.clip(-1.5, 1.5) + x[:, 1].clip(-1, 1) - 1)
    drawn = rng.random(rows) < chance
    weights = 1 / chance[drawn]
    return [Arrays(x[drawn], (x @ [1, 2] + errors)[drawn], weights=weights / weights.mean())], [
        1,
        2,
    ]


SETTINGS = {
    "normal, 200 rows": partial(two_groups, stats.norm(), 1, 200),
    "t(3), 1,000 rows": partial(two_groups, stats.t(3), 1, 1000),
    "lognormal, 1,000 rows": partial(two_groups, stats.lognorm(1), 1, 1000),
    "lognormal, twice as wide in one group, 1,000 rows": partial(
        two_groups, stats.lognorm(1), 2, 1000
    ),
    "the same, 10,000 rows": partial(two_groups, stats.lognorm(1), 2, 10_000),
    "t(3), widening with a column": growing,
    "normal, widening with a skewed column": skewed_column,
    "counts, 300 rows": partial(whole_numbers, 300),
    "counts, 3,000 rows": partial(whole_numbers, 3000),
    "a level of 1 row": partial(small_level, 1, 1),
    "a level of 2 rows": partial(small_level, 2, 1),
    "a level of 5 rows": partial(small_level, 5, 1),
    "a level of 5 rows, three times as wide": partial(small_level, 5, 3),
    "a level of 20 rows, three times as wide": partial(small_level, 20, 3),
    "a level of 50 rows, three times as wide": partial(small_level, 50, 3),
    "5 clusters": partial(few_clusters, 5),
    "10 clusters": partial(few_clusters, 10),
    "20 clusters": partial(few_clusters, 20),
    "5 sites as clusters": partial(few_sites, 5),
    "10 sites as clusters": partial(few_sites, 10),
    "20 sites as clusters": partial(few_sites, 20),
    "weighted, 300 rows": partial(oversampled, 1000),
    "weighted, 3,000 rows": partial(oversampled, 10_000),
}


def draw(rng, model, eta, theta=None):
    """With `theta`, counts are negative binomial."""
    if model.get("family") == "binomial":
        return rng.binomial(1, special.expit(eta - 1))
    excess = rng.gamma(theta, 1 / theta, len(eta)) if theta else 1
    return rng.poisson(np.exp(eta + 1) * excess) if "family" in model else rng.normal(eta)


def independent(rows, theta, rng, model):
    x = np.column_stack([rng.random(rows) < 0.4, rng.normal(size=rows)])
    return split(x, draw(rng, model, x @ [0.5, -0.3], theta).astype(float)), [0.5, -0.3]


def grouped(count, size, theta, rng, model):
    """Groups of `size` rows on average. The first column is the group's own."""
    group = np.arange(count).repeat(rng.integers(1, 2 * size, count))
    table = pd.DataFrame({"group": group, "a": group % 2, "b": rng.normal(size=len(group))})
    eta = 0.5 * table.a - 0.3 * table.b + rng.normal(0, 0.6, count)[group]
    return [read(table.assign(y=draw(rng, model, eta.to_numpy(), theta)))], [0.5, -0.3]


def followed(rows, share, visits, rng, model):
    """About `share` of the rows have an event, on a whole day. A patient has `visits` rows."""
    x = np.column_stack([rng.random(rows) < 0.4, rng.normal(size=rows)])
    event = rng.exponential(100, rows) / np.exp(x @ [0.5, -0.3])
    end = rng.exponential(80 * share / (1 - share), rows)
    table = pd.DataFrame(x, columns=["a", "b"]).assign(id=np.arange(rows), status=event < end)
    table = table.assign(time=np.ceil(np.minimum(event, end))).loc[table.index.repeat(visits)]
    parts = table[table.id % 3 == 0], table[table.id % 3 > 0]
    return [read(part).restrict(None, "id" if visits > 1 else None) for part in parts], [0.5, -0.3]


COX = {"formula": "Surv(time, status) ~ a + b"}
LOGISTIC, POISSON, NEGATIVE = ({"family": f} for f in ("binomial", "poisson", "negative_binomial"))
MIXED = {"formula": "y ~ a + b + (1 | group)"}
PAIRED = {
    "Logistic, 200 rows": (LOGISTIC, partial(independent, 200, None)),
    "Logistic, 2,000 rows": (LOGISTIC, partial(independent, 2000, None)),
    "Poisson, 200 rows": (POISSON, partial(independent, 200, None)),
    "Poisson, overdispersed, 1,000 rows": (POISSON, partial(independent, 1000, 2)),
    "Negative binomial, 200 rows": (NEGATIVE, partial(independent, 200, 2)),
    "Negative binomial, no overdispersion, 1,000 rows": (
        NEGATIVE,
        partial(independent, 1000, None),
    ),
    "Cox, 200 rows, 70% events": (COX, partial(followed, 200, 0.7, 1)),
    "Cox, 500 rows, 8% events": (COX, partial(followed, 500, 0.08, 1)),
    "Cox, 60 patients of 3 like rows": (COX, partial(followed, 60, 0.7, 3)),
    "Mixed least squares, 6 groups of 50": (MIXED, partial(grouped, 6, 50, None)),
    "Mixed least squares, 100 groups of 3": (MIXED, partial(grouped, 100, 3, None)),
    "Mixed logistic, 12 groups of 60": (MIXED | LOGISTIC, partial(grouped, 12, 60, None)),
    "Mixed logistic, 150 groups of 4": (MIXED | LOGISTIC, partial(grouped, 150, 4, None)),
    "Mixed Poisson, 12 groups of 40": (MIXED | POISSON, partial(grouped, 12, 40, None)),
    "Mixed Poisson, overdispersed, 20 groups of 30": (MIXED | POISSON, partial(grouped, 20, 30, 2)),
}
"""The models that need data of their own kind, each with its setting."""


def coverage(setting, model, repeats, seed=0):
    """For each of the two slopes: the share of its intervals that cover, and the share withheld."""
    hits, sample = np.empty((repeats, 2)), SETTINGS.get(setting) or PAIRED[setting][1]
    for repeat in range(repeats):
        sites, truth = sample(np.random.default_rng([seed, repeat]), model)
        study = Study(**model, cluster="site" if "sites as clusters" in setting else None)
        result = fit_local(study, {str(i): site for i, site in enumerate(sites)})
        [estimate] = result.estimates
        for index, row in enumerate(coefficients(result, estimate)[-2:]):
            if row.lower is None:
                assert estimate.no_inference or estimate.inference.withheld
            hits[repeat, index] = (
                np.nan if row.lower is None else row.lower <= truth[index] <= row.upper
            )
    given = np.count_nonzero(~np.isnan(hits), axis=0)
    return np.where(given, np.nansum(hits, axis=0) / np.maximum(given, 1), 1), 1 - given / repeats
