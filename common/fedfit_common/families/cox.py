"""Cox's proportional hazards."""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from fedfit_common.errors import DataError
from fedfit_common.families.poisson import Poisson
from fedfit_common.schema import Array

FARTHEST = 100
"""A log relative hazard beyond which nothing changes but the risk of overflow."""


class Cox(Poisson):
    """The logarithm of the hazard is linear, beside a baseline that is profiled out.

    Given that baseline, whether a row ends in the event is a Poisson count.
    """

    title = "Cox"
    aim = "the time to an event, with Surv(time, status) as the response"
    estimand = "the logarithm of the relative hazard"
    ratio = "Hazard ratio"
    binary = timed = True

    kind: Literal["cox"] = "cox"  # type: ignore[assignment]

    def check(self, y: Array) -> None:
        if ((y != 0) & (y != 1)).any():
            raise DataError("a status must be 1 for an event and 0 for censoring")

    def mean(self, eta: Array) -> Array:
        return np.exp(eta.clip(-FARTHEST, FARTHEST))

    def statistics(self, totals: Mapping[str, float], size: int) -> dict[str, float]:
        return {"aic": 2 * totals["nll"] + 2 * size}
