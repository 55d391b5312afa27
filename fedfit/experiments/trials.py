"""One timed fit of arrays, through the same path as every other."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fedfit.estimators.arrays import split
from fedfit.local import federate
from fedfit_common.protocol.envelope import Question
from fedfit_common.protocol.fitting import Gradient
from fedfit_common.schema import Array
from fedfit_common.study.definition import Study
from fedfit_server.analyses.fit import fit
from fedfit_server.federation.federation import Federation
from fedfit_server.federation.links.base import Link
from fedfit_server.federation.rounds import Totals
from fedfit_server.results.result import Estimate

type Record = dict[str, Any]


class Trial(NamedTuple):
    estimate: Estimate
    path: list[tuple[float, Array]]
    """The intercept and coefficients at which all sites gave a gradient, then the estimate's."""
    record: Record


class _Tracing(Federation):
    def __init__(self, links: Sequence[Link]) -> None:
        super().__init__(links)
        self.path: list[tuple[float, Array]] = []

    def exchange(self, questions: list[Question], sites: Sequence[str] | None = None) -> Totals:
        first = questions[0]
        if sites is None and isinstance(first, Gradient) and first.center is not None:
            at = first.at
            self.path.append((at.intercept - float(first.center @ at.coef), at.coef))
        return super().exchange(questions, sites)


def trial(x: Array, y: Array, sites: np.ndarray | None, settings: Record) -> Trial:
    study = Study.parse(settings)
    federation = _Tracing(federate(study, split(x, y, sites)).links)
    start = time.process_time()
    result = fit(federation, study)
    seconds, [estimate] = time.process_time() - start, result.estimates
    record = {"converged": estimate.converged, "rounds": len(result.rounds), "seconds": seconds}
    return Trial(estimate, [*federation.path, (estimate.intercept, estimate.coef)], record)
