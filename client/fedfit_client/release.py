"""An answer on its way to the door."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from fedfit_common.protocol.envelope import Facts, Sums
from fedfit_common.schema import Array


@dataclass(slots=True)
class Release:
    """`sums` and `facts` may leave. `weights` stay, for the guards: one vector over the design's
    rows for each weighting that the sums reveal."""

    sums: Sums = field(default_factory=dict)
    weights: list[Array] = field(default_factory=list)
    facts: Facts = field(default_factory=dict)


def combine(releases: Iterable[Release]) -> Release:
    """Join the releases of consecutive blocks, holding one block's sums at a time."""
    blocks = iter(releases)
    total = next(blocks)
    weights = [total.weights]
    for release in blocks:
        total.sums = {name: value + release.sums[name] for name, value in total.sums.items()}
        weights.append(release.weights)
    if len(weights) > 1:
        total.weights = [np.concatenate(parts) for parts in zip(*weights, strict=True)]
    return total
