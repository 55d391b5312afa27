"""One timed fit of arrays, through the same path as every other."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fedfit.estimators.arrays import split
from fedfit.local import LocalLink
from fedfit_client.site import Site
from fedfit_common.messages.envelope import Question
from fedfit_common.messages.fitting import Gradient
from fedfit_common.schema import Array
from fedfit_common.study import Study
from fedfit_server.federation import Federation
from fedfit_server.fitting import fit
from fedfit_server.results.result import Estimate
from fedfit_server.rounds import Totals

Record: TypeAlias = dict[str, Any]


class Trial(NamedTuple):
    estimate: Estimate
    path: list[tuple[float, Array]]
    """The intercept and coefficients at which all sites gave a gradient, then the estimate's."""
    record: Record


class _Tracing(Federation):
    path: list[tuple[float, Array]]

    def exchange(self, questions: list[Question], sites: Sequence[str] | None = None) -> Totals:
        first = questions[0]
        if sites is None and isinstance(first, Gradient) and first.center is not None:
            at = first.at
            self.path.append((at.intercept - float(first.center @ at.coef), at.coef))
        return super().exchange(questions, sites)


def trial(x: Array, y: Array, sites: np.ndarray | None, settings: Record) -> Trial:
    links = [LocalLink(Site(name, {"data": data})) for name, data in split(x, y, sites).items()]
    federation = _Tracing(links)
    federation.path = []
    start = time.process_time()
    result = fit(federation, Study.parse(settings))
    seconds, [estimate] = time.process_time() - start, result.estimates
    record = {"converged": estimate.converged, "rounds": len(result.rounds), "seconds": seconds}
    return Trial(estimate, [*federation.path, (estimate.intercept, estimate.coef)], record)
