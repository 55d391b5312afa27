"""An answer on its way to the door."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from fedfit_common.protocol.envelope import Facts, Sums
from fedfit_common.schema import Array


@dataclass(slots=True)
class Release:
    """`sums` and `facts` may leave. The rest stays, for the guards."""

    sums: Sums = field(default_factory=dict)
    weights: dict[str, Array] = field(default_factory=dict)
    """For a sum, the weight of each of the design's rows in it."""
    degrees: dict[str, int] = field(default_factory=dict)
    """For a sum, whether its weights multiply no covariate (0), each (1) or each pair (2)."""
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
        total.weights = {
            name: np.hstack([part[name] for part in weights]) for name in total.weights
        }
    return total
